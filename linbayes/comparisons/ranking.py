"""Models ranked by how well they predict rows left out."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr

import linbayes as lb
from linbayes.exceptions import warn
from linbayes.inference.results.elpd import KFold, Score, Scored
from linbayes.inference.results.scores import same_values
from linbayes.runtime import Array


class Ranking(pd.DataFrame):
    """A table that prints its main columns, rounded. It holds them all, unrounded."""

    def _shown(self) -> pd.DataFrame:
        digits = {"elpd": 1, "se": 1, "elpd_diff": 1, "dse": 1, "p": 1, "weight": 2}
        table = pd.DataFrame(self)
        notes = [name for name in table.filter(["diag_elpd"]) if any(table[name].dropna())]
        hidden = {"rank", "p_worse", "diag_diff", "diag_elpd", *digits}
        shown = [*table.filter(list(digits)), *notes, *(x for x in table if x not in hidden)]
        return table[shown].round(digits)

    def __repr__(self) -> str:
        return repr(self._shown())

    def _repr_html_(self) -> str:
        return self._shown().to_html()


def compare(fits: Mapping[Any, Any]) -> pd.DataFrame:
    """Rank fits of the same rows by their cross-validated log predictive density, best first.

    If the responses differ by a log or a square root in the formula, all the densities are of the
    untransformed one, by the Jacobian.

    Parameters
    ----------
    fits : dict
        Two or more results of `sample`, `loo` or `kfold`, by name. Those of `gaussian_posterior`
        may be among them; their leave-one-out holds σ/τ, which flatters a learned τ a little on
        few rows.

    Returns
    -------
    DataFrame
        ArviZ's table, unrounded. `elpd_diff` is the shortfall from the best, at most 0, and `dse`
        its standard error. `weight` is the stacking weight.

    Examples
    --------
    >>> import numpy as np
    >>> import linbayes as lb
    >>> x = np.linspace(0, 1, 100)
    >>> y = x**2 + np.random.default_rng(0).normal(0, 0.03, 100)
    >>> models = {k: lb.Regression(x, y, basis=lb.Polynomial(k)) for k in (1, 2)}
    >>> list(lb.comparisons.compare({k: lb.sample(m, seed=1) for k, m in models.items()}).index)
    [2, 1]
    """
    if not isinstance(fits, Mapping):
        raise TypeError(f"fits must be a dict from names to fits, got {type(fits).__name__}.")
    if len(fits) < 2:
        raise ValueError(f"compare needs at least two fits, got {len(fits)}.")
    for name, fit in fits.items():
        if not isinstance(fit, lb.Posterior | lb.GaussianPosterior | Score):
            raise TypeError(
                f"The fit {name!r} must come from lb.sample or lb.gaussian_posterior, or from "
                f"their loo() or kfold(); got {type(fit).__name__}."
            )
    names = list(fits)
    if len({isinstance(fit, KFold) for fit in fits.values()}) > 1:
        raise ValueError(
            "Some of the fits are k-fold scores and some are not, and those are trained on "
            "different numbers of rows. Pass the kfold() of each, with the same seed."
        )
    shifts = _log_jacobians(
        {x: f.scored if isinstance(f, Score) else Scored.of(f.model.data) for x, f in fits.items()}
    )
    scores = {str(i): _score(name, fits[name], shifts[name]) for i, name in enumerate(names)}
    # ArviZ's own stacking gives equal weights once any row's densities underflow.
    table: pd.DataFrame = arviz_stats.compare(scores, method="pseudo-bma", round_to="none")
    table["weight"] = _stacking(np.column_stack([scores[key].elpd_i for key in table.index]))
    return Ranking(
        table.set_axis(pd.Index([names[int(i)] for i in table.index], tupleize_cols=False))
    )


def _stacking(log_densities: Array) -> Array:
    """Return the weights w that maximise Σᵢ log Σₖ wₖpᵢₖ (Yao et al. 2018), from log p.

    Less N·Σw, that has its maximum at Σw = 1. Newton's method follows it as a log barrier fades.
    """
    count, size = log_densities.shape
    densities = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    weights = np.full(size, 1 / size)
    for barrier in count * np.geomspace(0.1, 1e-12, 100):
        shares = densities * weights / (densities @ weights)[:, None]
        gradient = shares.sum(axis=0) - count * weights + barrier
        step = np.linalg.solve(shares.T @ shares + barrier * np.eye(size), gradient)
        weights *= 1 + step / max(1.0, -2 * step.min())
    return np.asarray(weights / weights.sum())


def _mismatch(one: Scored, other: Scored) -> str:
    if (count := len(one.values)) != len(other.values):
        return f"have different rows ({count:,} and {len(other.values):,})"
    # Arrays have no labels of their own, so their rows are known by their responses alone.
    labelled = not any(each.labels.equals(pd.RangeIndex(count)) for each in (one, other))
    if labelled and not one.labels.equals(other.labels):
        return "have different rows"
    if same_values(one.values, other.values):
        return ""
    if one.name == other.name:
        return "have different responses or different rows"
    return f"have different responses ({one.name!r} and {other.name!r})"


def _log_jacobians(responses: dict[Any, Scored]) -> dict[Any, Any]:
    """Return what makes each fit's log densities those of the response that all share."""
    first = next(iter(responses))
    if not any(_mismatch(responses[first], other) for other in responses.values()):
        return dict.fromkeys(responses, 0.0)
    plain = {k: x._replace(values=x.back(x.values)) if x.back else x for k, x in responses.items()}
    for name, other in plain.items():
        if fault := _mismatch(plain[first], other):
            raise ValueError(
                f"The fits {first!r} and {name!r} {fault}, so their predictive densities cannot "
                "be compared. Fit both to the same response, on the same rows in the same order. "
                "Write any log or square root of it in the formula."
            )
    found = {k: -x.back.log_slope(x.values) if x.back else 0.0 for k, x in responses.items()}
    for name in (name for name, values in found.items() if not np.isfinite(values).all()):
        raise ValueError(
            f"The fit {name!r} takes the square root of 0, where its density in the other fits' "
            "units is infinite. Compare fits of the same response."
        )
    return found


def _score(name: object, fit: Any, log_jacobian: Any) -> Any:
    """Return a fit's score as ArviZ takes it, with the rows known by position."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        score = fit if isinstance(fit, Score) else fit.loo()
    for warning in caught:
        warn(f"In the fit {name!r}: {warning.message}", warning.category)
    found: Any = score
    if not np.isfinite(found.elpd):
        raise ValueError(f"The fit {name!r} cannot predict some rows. Give it a proper prior.")
    each = np.asarray(found.elpd_i) + log_jacobian
    se = float(np.sqrt(len(each) * each.var(ddof=1)))
    return replace(found, elpd=float(each.sum()), se=se, elpd_i=xr.DataArray(each, dims="obs"))
