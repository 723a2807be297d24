"""Helpers that the plots share: checking that an argument is a fit, and predicting from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linbayes.inference.posterior import Posterior
from linbayes.inference.results.prior import prior_draws
from linbayes.inference.results.questions.back_transform import asked_for
from linbayes.inference.results.result import Result
from linbayes.models.data.tables import listed
from linbayes.models.defaults import typical_weight
from linbayes.models.regression import Regression
from linbayes.runtime import Array

_MOST_POINTS = 2_000


def need_fit(name: str, fit: object, alternative: str = "") -> Array:
    """Return a fit's `point`, and refuse an argument that is not a single fit."""
    if not isinstance(fit, Result):
        raise TypeError(
            f"{name} must be a fit, such as lb.sample(model){alternative}; "
            f"got {type(fit).__name__}."
        )
    return fit.point


def from_prior(model: Regression) -> Posterior:
    """Return draws from a model's priors, which predict as a posterior's do."""
    return Posterior.of(prior_draws(model, (2, 1000), np.random.default_rng(0), mirrored=True))


def is_prior(fit: object) -> bool:
    """Return whether a fit came from `from_prior`."""
    return getattr(fit, "sampler", None) == "prior"


def named_fits(argument: str, fits: Any, label: Any) -> dict[Any, Any]:
    """Return a fit or a dict of them as a dict. A model stands for its priors."""
    if isinstance(fits, Mapping) and (label is not None or not fits):
        raise ValueError(f"{argument} is a dict, so it needs a fit by each name, and no label.")
    given = fits if isinstance(fits, Mapping) else {label: fits}
    found = {k: from_prior(x) if isinstance(x, Regression) else x for k, x in given.items()}
    for fit in found.values():
        need_fit(argument, fit, ", a dict of fits or a model")
    return found


def thinned(rows: int) -> Any:
    """Return the positions of as many rows as are worth drawing."""
    return np.random.default_rng(0).choice(rows, min(rows, _MOST_POINTS), replace=False)


def predicted(
    fit: Any, rows: pd.DataFrame, prob: float, bands: Sequence[str], back_transform: bool
) -> pd.DataFrame:
    """Return the population's `estimate` and those `bands` that it has, at the median weight."""
    design = fit.model.data.design
    back = asked_for(design, back_transform and is_prior(fit))
    options = {"groups": False, "back_transform": back_transform and not back}
    rows = rows[list(design.inputs)]
    if not fit.has_intervals:
        return pd.DataFrame({"estimate": fit.estimate(rows, **options)})
    table: pd.DataFrame = fit.predict(rows, prob, weights=typical_weight(fit.model.data), **options)
    # Rows scatter about their level's line, so the population's predictive band would mislead.
    kept = [band for band in bands if band == "ci" or not design.groupings]
    table = table[["estimate", *(f"{band}_{end}" for band in kept for end in ("lower", "upper"))]]
    return back(table) if back else table  # a prior's exponential has no mean to speak of


def column_sds(model: Regression) -> Array:
    """Return the standard deviation of each column of Φ, as its weight is reported."""
    root, expansion = model.data.summary.plain.root[:, :-1], model.data.design.expansion
    if expansion is not None:
        root = np.linalg.solve(expansion[1:, 1:].T, root.T).T
    return np.asarray(np.linalg.norm(root, axis=0) / np.sqrt(model.problem.count))


def chosen(argument: str, wanted: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the names that an argument asks for: one or more, all of them known."""
    names = list(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted))
    if not names or (absent := [name for name in names if name not in known]):
        got = listed(absent) if names else "none"
        raise ValueError(f"{argument} must be among {listed(known, 20)}; got {got}.")
    return names
