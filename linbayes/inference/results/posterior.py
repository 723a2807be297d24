"""Draws from a model's posterior, and what follows from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import Any, Self

import numpy as np
import pandas as pd

from linbayes.arguments import count, probability
from linbayes.inference.diagnostics.convergence import Diagnostics, diagnose
from linbayes.inference.results import export, predictive, scores
from linbayes.inference.results.quantiles import sorted_bounds
from linbayes.inference.results.result import Result, mark_aliased
from linbayes.models.families.base import Likelihood
from linbayes.models.regression import Regression
from linbayes.runtime import Array


def _frozen(values: Any) -> Any:
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """Draws from the posterior of `model`, as `linbayes.sample` returns them.

    Attributes
    ----------
    working : array, chain × draw × (1 + M)
        The intercept and weights on the design's working columns. `draws` has them on Φ.
    scales : dict
        The draws, chain × draw, of each of sigma, nu and tau that is a variable.
    sampler : str
        The method that made the draws.
    stats : dict
        What the sampler recorded, such as `diverging`.
    model_working : array or None
        The model's own draws, where `working` has been mapped to the sandwich covariance.
    clusters : int or None
        The number of clusters that the sandwich allows for.
    residual_quantiles : array or None
        The source of predictive noise, where the likelihood does not describe the noise.
    """

    working: Array
    scales: dict[str, Array]
    sampler: str
    stats: dict[str, Any]
    model_working: Array | None = None
    clusters: int | None = None
    residual_quantiles: Array | None = None

    @classmethod
    def from_theta(
        cls,
        model: Regression,
        theta: Array,
        scales: dict[str, Array],
        sampler: str,
        stats: dict[str, Any] | None = None,
    ) -> Self:
        """Build from draws of θ, chain × draw × size. Entries for fixed scales are left out."""
        working = _frozen(model.problem.working(theta))
        free = {name: _frozen(np.array(scales[name], float)) for name in model.assumptions.free}
        held = {
            name: _frozen(value) if isinstance(value, np.ndarray) else value
            for name, value in (stats or {}).items()
        }
        return cls(model, working, free, sampler, held)

    @property
    def intervals(self) -> str:
        """Which covariance the draws have: the "model"'s own, or the "robust" sandwich."""
        return "model" if self.model_working is None else "robust"

    @property
    def unadjusted(self) -> Self:
        """The model's own posterior, which `intervals="model"` gives."""
        if self.model_working is None:
            return self
        return replace(self, working=self.model_working, model_working=None, clusters=None)

    @cached_property
    def _reported(self) -> Array:
        return np.asarray(_frozen(self.model.problem.reported(self.working)))

    @property
    def draws(self) -> dict[str, Array]:
        """Each variable's draws in the data's units: chain × draw, and × term for `w`."""
        design = self.model.data.design
        intercept = {"intercept": self._reported[..., 0]} if design.intercept else {}
        weights = {"w": self._reported[..., 1:]} if design.terms else {}
        return intercept | weights | self.scales

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A distinct name for the intercept, each term and each free scale, in that order.

        A term named like a variable, such as "sigma", appears as "w[sigma]".
        """
        return (*self.model.data.design.labels(("sigma", "nu", "tau")), *self.scales)

    def stacked(self) -> Array:
        """Return all the variables as one array, chain × draw × label."""
        return np.concatenate([np.atleast_3d(part) for part in self.draws.values()], axis=2)

    @property
    def varying(self) -> Any:
        """Whether each of `labels` is a variable, as against an aliased term."""
        positions = np.arange(len(self.labels)) - self.model.problem.first
        return ~np.isin(positions, self.model.assumptions.aliased)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The bulk ESS, tail ESS and R̂ of each of `labels`. An aliased term's are perfect."""
        found = diagnose(self.stacked())
        if self.model.assumptions.aliased:
            for values, perfect in zip(found, (len(self.flat), len(self.flat), 1), strict=True):
                values[~self.varying] = perfect
        return Diagnostics(*map(_frozen, found))

    @property
    def flat(self) -> Array:
        """`working` with the chains end to end: draws × (1 + M)."""
        return self.working.reshape(-1, self.working.shape[2])

    def noise(self, chosen: Any = slice(None)) -> tuple[Array, Likelihood]:
        """Return σ for each of the chosen rows of `flat`, and the likelihood at their ν."""
        sigma: Any = self.scales.get("sigma", self.model.assumptions.sigma)
        density = self.model.likelihood
        if "nu" in self.scales:
            density = density.given(self.scales["nu"].ravel()[chosen])
        return np.broadcast_to(sigma, self.working.shape[:2]).ravel()[chosen], density

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return a table with a row for the intercept, each term and each free scale.

        Its columns are `mean`, `sd`, `ci_lower` and `ci_upper` (the equal-tailed interval of
        probability `prob`), `ess_bulk`, `ess_tail` and `r_hat`; and `aliased`, if any term is.
        """
        values = np.ascontiguousarray(self.stacked().reshape(len(self.flat), -1).T)
        lower, upper = sorted_bounds(values, probability("prob", prob)).T
        moments = {"mean": values.mean(axis=1), "sd": values.std(axis=1, ddof=1)}
        columns = moments | {"ci_lower": lower, "ci_upper": upper} | self.diagnostics._asdict()
        return mark_aliased(pd.DataFrame(columns, list(self.labels)), self.model)

    def predict(self, new: Any = None, prob: float = 0.95, *, weights: Any = None) -> Any:
        """Predict new rows, with equal-tailed intervals. The same rows always give the same answer.

        Parameters
        ----------
        new : array or table, optional
            The rows, as the model was given them; by default the training rows. Any number of them
            is worked through in batches, and Dask's give a lazy result.
        prob : float
            The probability of each interval.
        weights : number, array or the name of a column, optional
            Precisions: a new observation has the noise scale σ/√weight. By default they are the
            table's own, if it has the model's column of weights, and else the median weight.

        Returns
        -------
        DataFrame
            On the rows' index: `estimate`, the posterior mean of the regression function;
            `ci_lower` and `ci_upper`, its interval; `pi_lower` and `pi_upper`, that of a new
            observation.
        """
        rows = self.model.data if new is None else new
        return predictive.intervals(self, rows, probability("prob", prob), weights)

    def predictive_draws(
        self,
        new: Any = None,
        draws: int | None = None,
        *,
        noise: bool = True,
        weights: Any = None,
        seed: Any = None,
    ) -> pd.DataFrame:
        """Simulate new observations: a table on the rows' index with a column for each draw.

        A column comes from one posterior draw, so sums and differences of rows are right too.
        More than 2 GB is refused.

        Parameters
        ----------
        new, weights
            As in `predict`.
        draws : int, optional
            By default one for each posterior draw, in order.
        noise : bool
            False gives draws of the regression function.
        seed : int or Generator, optional
        """
        rows = self.model.data if new is None else new
        size = len(self.flat) if draws is None else count("draws", draws)
        return predictive.simulate(self, rows, size, noise, weights, seed)

    def loo(self, *, progressbar: bool = True) -> Any:
        """Estimate the leave-one-out log density by PSIS (Vehtari et al. 2017), as `az.loo` does.

        The rows are worked through in batches, so memory does not grow with rows × draws.

        Returns
        -------
        arviz.ELPDData
            With `elpd`, `se`, `p`, and `elpd_i` and `pareto_k` by row.
        """
        return scores.loo(self.unadjusted, progressbar)

    def outlier_scores(self) -> "pd.Series[float]":
        """Return how far each training row lies from the fit, in robust standard deviations.

        The score is 0.6745·|√weight·r − m|/d, with r the mean residual, and m and d the median and
        MAD of the fitted noise. Under normal noise 3 in 1,000 rows score above 3. Use a robust
        likelihood: outliers inflate a Gaussian fit's σ, and so hide each other.
        """
        return scores.standardized_residuals(self).abs().rename("outlier_score")

    def r2(self) -> "pd.Series[float]":
        """Return the draws of the Bayesian R² = var(μ)/(var(μ) + var(y − μ)) (Gelman et al. 2019).

        The variances are over the training rows, with their weights.
        """
        return scores.r2(self)

    def to_arviz(
        self, log_likelihood: bool = False, predictive: bool = False, *, seed: Any = None
    ) -> Any:
        """Return an `xarray.DataTree` that ArviZ takes as it is.

        `log_likelihood` and `predictive` each add a group of rows × draws values for the training
        rows, and are refused above 2 GB. `seed` is for the predictive draws.
        """
        return export.to_arviz(self, log_likelihood, predictive, seed)

    def _display(self) -> tuple[str, pd.DataFrame]:
        chains, length, _ = self.working.shape
        model = self.model
        heading = (
            f"Posterior of {model.data.design.response}: {model.likelihood!r} noise, "
            f"{type(model.prior).__name__} prior, {model.problem.count:,} rows\n"
            f"{chains} x {length:,} draws by {self.sampler}; 95% {self.intervals} intervals"
            + (f", for {self.clusters:,} clusters" if self.clusters else "")
        )
        table = self.summary()
        styles = {"ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}", "aliased": "{}"}
        return heading, table.apply(lambda part: part.map(styles.get(part.name, "{:.5g}").format))

    def __repr__(self) -> str:
        heading, table = self._display()
        return f"{heading}\n{table.to_string(max_rows=40)}"

    def _repr_html_(self) -> str:
        heading, table = self._display()
        return f"<pre>{escape(heading)}</pre>{table.to_html(max_rows=40)}"
