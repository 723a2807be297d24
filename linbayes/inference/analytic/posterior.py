"""The closed-form posterior of a Gaussian regression."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from linbayes.arguments import choice, count, probability, refuse_if_large
from linbayes.exceptions import DataWarning, warn
from linbayes.inference.analytic import coefficients, kernel
from linbayes.inference.analytic.conditional import Conditional
from linbayes.inference.analytic.exact_fits import perfect_fit, repeated_rows
from linbayes.inference.analytic.groups.marginal import GroupedMarginal
from linbayes.inference.analytic.groups.normal import GroupedNormal
from linbayes.inference.analytic.loo import leave_one_out, training_residuals
from linbayes.inference.analytic.scales.evidence import learned_scales
from linbayes.inference.analytic.scales.marginal import Marginal
from linbayes.inference.analytic.scales.multiscale import Multiscale
from linbayes.inference.analytic.spectrum import decompose
from linbayes.inference.diagnostics.smoothness import warn_if_too_stiff
from linbayes.inference.results.folds import kfold
from linbayes.inference.results.prediction import INTERVAL_COLUMNS, over_rows, regression
from linbayes.inference.results.questions.averages import Linear
from linbayes.inference.results.questions.back_transform import BackTransform, asked_for
from linbayes.inference.results.result import Result, learned_taus, tabulate, term_index
from linbayes.inference.results.scores import t_log_density
from linbayes.models.data.rows import Batch
from linbayes.models.defaults import revive
from linbayes.models.problem import Problem
from linbayes.models.regression import Regression, check_model, refuse_groups
from linbayes.progress import shows_progress
from linbayes.runtime import Array, single_threaded_blas

# On wide data N − effective_dof can be near 0, where t's quantiles explode. This is the ν of
# σ's default prior, which is all that is then known of σ.
_LEAST_DOF = 3.0


@dataclass(frozen=True, eq=False, repr=False)
class GaussianPosterior(Result):
    """The posterior N(m_N, S_N) of the coefficients, as `linbayes.gaussian_posterior` returns it.

    Attributes
    ----------
    sigma : float
        The noise's standard deviation.
    tau : float or None
        The prior's scale. None under `Flat()`, and for a `Ridge` with a scale for each term.
        `scales` has this and those of any other blocks.
    dof : float
        The degrees of freedom of the intervals' t distribution; infinite if σ was given.
    """

    sigma: float
    tau: float | None
    dof: float
    other_scales: dict[str, float] = field(default_factory=dict)
    has_intervals = True

    @property
    def _learned(self) -> dict[str, Any]:
        return {"sigma": self.sigma, "tau": self.tau} | self.other_scales

    @cached_property
    def _normal(self) -> Any:
        if (crossed := self.model.data.crossed) is not None:
            scales = self.model.assumptions.scales(self._learned)
            return GroupedNormal(GroupedMarginal(self.model.problem, crossed), scales)
        taus = self.model.assumptions.taus(self._learned)
        return Conditional.at(self.model.problem, self.sigma, taus)

    @property
    def _labels(self) -> pd.Index:
        return term_index(self.model.data.design.labels())

    def _reported(self, theta: Array) -> Array:
        problem: Problem = self._normal.problem
        return problem.reported(problem.working(theta))[..., 1 - problem.first :]

    @property
    def point(self) -> Array:
        return np.asarray(self._normal.problem.working(self._normal.mean))

    @property
    def point_effects(self) -> tuple[Array, ...]:
        return tuple(self._normal.effects) if self.model.data.design.groupings else ()

    def _intervals(self, mean: Any, sd: Any, prob: float) -> dict[str, Any]:
        half = self._quantile(prob) * sd
        return {"mean": mean, "sd": sd, "ci_lower": mean - half, "ci_upper": mean + half}

    def _effect_columns(self, position: int, prob: float) -> dict[str, Any]:
        normal = self._normal
        return self._intervals(
            normal.effects[position].ravel(), normal.effect_sds[position].ravel(), prob
        )

    @property
    def mean(self) -> pd.Series:
        """m_N = βS_NΦᵀt, the intercept first."""
        return pd.Series(self._reported(self._normal.mean), self._labels, name="mean")

    @property
    def sd(self) -> pd.Series:
        """The square roots of S_N's diagonal, found without forming S_N."""
        return pd.Series(np.sqrt(coefficients.variances(self._normal)), self._labels, name="sd")

    @cached_property
    def _cov(self) -> pd.DataFrame:
        values = coefficients.covariance(self._normal)
        return pd.DataFrame(values, self._labels, self._labels, copy=False)

    @property
    def cov(self) -> pd.DataFrame:
        """S_N = (αI + βΦᵀΦ)⁻¹, the intercept first. Refused past 5,000 coefficients."""
        return self._cov.copy(deep=False)

    @property
    def log_evidence(self) -> float:
        """log p(y | σ, τ), the coefficients integrated out.

        A flat density counts as 1 in the data's units. So models can be compared if all have a
        flat intercept or none has, but not under `Flat()` weights.
        """
        if self.model.data.design.groupings:
            return float(self._normal.log_evidence)
        marginal, normal = Marginal.of(self.model.problem), self._normal
        if not self.sigma and (normal.spectrum.spare or not normal.tau):
            return np.inf
        if len(taus := self.model.assumptions.taus(self._learned)) > 1:
            return Multiscale(self.model.problem).log_evidence(self.sigma, taus)
        sigma = np.array([self.sigma or 1e-30 * normal.tau * normal.spectrum.values.min()])
        tau = None if normal.tau is None else np.array([normal.tau or 1e-100 * self.sigma])
        return float(marginal.log_evidence(sigma, tau)[0])

    @property
    def effective_dof(self) -> float:
        """Σ dⱼ²/(dⱼ² + λ), plus 1 for a flat intercept: the trace of the hat matrix."""
        return float(self._normal.effective_dof)

    def _by_direction(self, values: Array, name: str) -> pd.Series:
        problem = self.model.problem
        length = min(problem.count, problem.size - problem.first)
        padded = np.pad(values[problem.first :], (0, length + problem.first - len(values)))
        return pd.Series(padded, pd.RangeIndex(1, length + 1, name="direction"), name=name)

    @property
    def singular_values(self) -> pd.Series:
        """The dⱼ, largest first, of the centred columns as the prior sees them."""
        refuse_groups(self.model, "singular_values", "See effective_dof.")
        return self._by_direction(self._normal.spectrum.values, "singular_value")

    @property
    def shrinkage(self) -> pd.Series:
        """dⱼ²/(dⱼ² + λ): the share of least squares that each principal direction keeps."""
        refuse_groups(self.model, "shrinkage", "See effective_dof.")
        return self._by_direction(self._normal.shrinkage, "shrinkage")

    @property
    def leverage(self) -> pd.Series:
        """The diagonal of the hat matrix, κ(xᵢ, xᵢ), for each training row."""
        _, slack = training_residuals(self._normal, self.model.data.rows.whole("Leverage"))
        return pd.Series(1 - slack, self.model.data.index, name="leverage")

    def _quantile(self, prob: float) -> float:
        return float(-special.stdtrit(self.dof, (1 - probability("prob", prob)) / 2))

    def summary(self, prob: float = 0.95, *, all: bool = False) -> pd.DataFrame:
        """Return each coefficient's mean, sd and equal-tailed interval of probability `prob`.

        `all=True` adds the weights of smooths, and the group effects.
        """
        table = tabulate(pd.DataFrame(self._intervals(self.mean, self.sd, prob)), self.model, all)
        return self._with_effects(table, prob) if all else table

    @shows_progress("Predicting")
    def predict(
        self,
        new: Any = None,
        prob: float = 0.95,
        *,
        weights: Any = None,
        groups: bool = True,
        back_transform: bool = False,
        progressbar: bool = True,
    ) -> Any:
        """Return the regression function and a new observation's interval at each new row.

        The function has the mean m_Nᵀφ and the variance φᵀS_Nφ; an observation adds σ²/weight.

        Parameters
        ----------
        new : array or table, optional
            The rows, by default the training rows. Dask's give a lazy result.
        prob : float
            The probability of the equal-tailed intervals.
        weights : number, array or the name of a column, optional
            The new rows' precisions; by default as in `Posterior.predict`.
        groups, back_transform, progressbar : bool
            As in `Posterior.predict`.

        Returns
        -------
        DataFrame
            `estimate`, `ci_lower`, `ci_upper`, `pi_lower` and `pi_upper`, on the rows' index.
        """
        data, normal = self.model.data, self._normal
        function = partial(_intervals, normal, self._quantile(prob))
        options: dict[str, Any] = {
            "columns": INTERVAL_COLUMNS,
            "weights": weights,
            "width": 3 * normal.width,
            "groups": groups,
        }
        if back := asked_for(data.design, back_transform):
            options["columns"] += ("mean",)
            options["then"] = partial(_in_own_units, back, self._quantile(prob))
        return over_rows(
            normal.problem, data if new is None else new, function, noisy=True, **options
        )

    def _joint_draws(self, size: int) -> tuple[Array, list[Array], list[Array]]:
        normal, rng = self._normal, np.random.default_rng(0)
        grouped = self.model.data.design.groupings
        theta, effects = (
            normal.draw_jointly(size // 2, rng) if grouped else (self._draw(size // 2, rng), ())
        )
        # Mirrored pairs have the exact mean, and a shared χ² gives them the t of the intervals.
        widths = np.sqrt(self.dof / rng.chisquare(self.dof, size // 2)) if self.dof < np.inf else 1
        parts = zip(
            (normal.problem.working(theta), *effects),
            (self.point, *self.point_effects),
            strict=True,
        )
        working, *effects = (
            mean + np.concatenate([step := ((x - mean).T * widths).T, -step]) for x, mean in parts
        )
        return working, effects, [root[None] for root in normal.roots] if grouped else []

    def _linear_answer(self, linear: Linear, prob: float) -> dict[str, Any]:
        normal, problem = self._normal, self._normal.problem
        mean = linear.columns @ self.point[1:] + linear.offset
        rows = np.pad(problem.scaling.columns(linear.columns), ((0, 0), (problem.first, 0)))
        if linear.effects:
            parts = list(
                zip(linear.effects, problem.design.effect_counts, normal.roots, strict=True)
            )
            known = sparse.hstack([columns[:, :size] for columns, size, _ in parts], "csr")
            mean += known @ np.concatenate(normal.effects, axis=None)
            variance = normal.joint_variance(rows, known)
            for columns, size, root in parts:
                new = columns[:, size:].toarray().reshape(len(rows), -1, len(root))
                variance += np.square(new @ root).sum(axis=(1, 2))
        else:
            variance = normal.variance(rows)
        sd, t = np.sqrt(variance), np.where(mean > 0, np.inf, -np.inf)
        table = self._intervals(mean, sd, prob)
        positive = special.stdtr(self.dof, np.divide(mean, sd, out=t, where=sd > 0))
        return {"estimate": table.pop("mean"), **table, "p_positive": positive}

    def _draw(self, n: int, seed: Any) -> Array:
        cells = count("n", n) * self.model.problem.size
        refuse_if_large("The draws", cells, 4, "Ask for fewer at a time.")
        return np.asarray(self._normal.draw(n, np.random.default_rng(seed)))

    def draw(self, n: int = 1000, seed: Any = None) -> pd.DataFrame:
        """Return n independent draws from N(m_N, S_N), one to a row."""
        values = self._reported(self._draw(n, seed))
        return pd.DataFrame(values, pd.RangeIndex(n, name="draw"), self._labels, copy=False)

    def curves(self, new: Any, n: int = 20, seed: Any = None) -> Any:
        """Return the regression function at new rows under `draw(n, seed)`, one to a column."""
        normal, rng = self._normal, np.random.default_rng(seed)
        grouped = self.model.data.design.groupings
        theta, effects = (
            normal.draw_jointly(count("n", n), rng) if grouped else (self._draw(n, rng), ())
        )
        values = partial(regression, normal.problem.working(theta), effects=effects)
        return over_rows(self.model.problem, new, values, columns=range(n), width=n)

    def equivalent_kernel(self, new: Any, against: Any = None) -> pd.DataFrame:
        """Return κ(x, x′) = βφ(x)ᵀS_Nφ(x′), with a row for each x in `new`.

        The columns are the rows x′ of `against`, or by default the training rows, each times its
        weight. Then κ @ y is the prediction, if the prior's mean is zero, and with a flat
        intercept each row sums to 1.
        """
        refuse_groups(self.model, "equivalent_kernel", "See leverage.")
        return kernel.equivalent_kernel(self._normal, self.model.data, new, against)

    def loo(self) -> Any:
        """Return each row's prediction from the others; an estimated σ leaves the row out too.

        The result is an `arviz.ELPDData`, which also has `mse` and, by row, `estimate`, `residual`,
        `sd` and `dof`.
        """
        from linbayes.inference.results.elpd import ClosedFormLOO

        return ClosedFormLOO.of(self.model.data, **leave_one_out(self._normal, self.model))

    def _log_densities(self, batch: Batch) -> Array:
        mean, variance = self._normal.moments(batch.joined)
        sd = np.sqrt(variance + self.sigma**2 / batch.precisions)
        return t_log_density(batch.y - mean, sd, self.dof)

    def kfold(
        self, k: int = 10, groups: Any = None, seed: Any = None, *, progressbar: bool = True
    ) -> Any:
        """Cross-validate by k refits, as `Posterior.kfold` does."""

        def refit(model: Regression, batch: Batch, _: Any) -> Array:
            return gaussian_posterior(model)._log_densities(batch)

        return kfold(self.model, self._log_densities, refit, k, groups, seed, progressbar)

    def update(self, X: Any, y: Any = None, *, weights: Any = None) -> Self:
        """Return the posterior after further rows; for a formula, X is a table that holds y.

        The scales, prior, basis and standardisation are held, and so is `dof`, because the new
        rows do not change σ. The result is the same however the rows are split into batches.
        An aliased column gets a weight once the rows identify it.
        """
        refuse_groups(self.model, "update", "Declare the model on all the rows.")
        data = self.model.data.extend(X, y, weights)
        return replace(self, model=Regression.assemble(data, revive(self.model.assumptions, data)))

    def __repr__(self) -> str:
        facts = {"sigma": self.sigma, "tau": self.tau, **self.other_scales}
        facts["effective dof"] = self.effective_dof
        listed = ", ".join(f"{k} = {value:.4g}" for k, value in facts.items() if value is not None)
        table = self.summary().to_string(float_format="{:.4g}".format, max_rows=30)
        model = self.model
        return (
            f"Gaussian posterior of {model.data.design.response} under "
            f"{model.assumptions.description:.60}, {model.problem.count:,} rows\n{listed}\n{table}"
        )


def _intervals(normal: Conditional, quantile: float, phi: Array, weights: Array | None) -> Array:
    estimate, variance = normal.moments(phi)
    credible = quantile * np.sqrt(variance)
    noisy = quantile * np.sqrt(variance + normal.sigma**2 / (1 if weights is None else weights))
    bounds = estimate - credible, estimate + credible, estimate - noisy, estimate + noisy
    return np.column_stack([estimate, *bounds])


def _in_own_units(back: BackTransform, quantile: float, bands: Array, *_: Any) -> Array:
    """Transform the bounds, and add the means of the function and of a new observation."""
    variances = ((bands[:, [2, 4]] - bands[:, :1]) / quantile) ** 2
    means = back.mean(bands[:, :1], variances)
    return np.column_stack([means[:, 0], back(bands[:, 1:]), means[:, 1]])


@shows_progress("Solving")
def gaussian_posterior(
    model: Regression, *, evidence_only: bool = False, progressbar: bool = True
) -> GaussianPosterior:
    """Return the closed-form posterior for Gaussian noise with a flat or normal prior.

    S_N⁻¹ = αI + βΦᵀΦ and m_N = βS_NΦᵀt, with α = 1/τ² and β = 1/σ² (Bishop 2006, §3.3). Free
    scales are held at the global maximum of evidence × hyperprior over (log σ, log τ). It takes
    min(N, M)²·max(N, M) time and NM memory, and for chunked data no pass over the rows.

    Parameters
    ----------
    model : Regression
        With `Gaussian` noise, and any mix of flat and normal priors: `Flat`, `WeaklyInformative`,
        `Normal`, `Ridge`, `Bridge(2)` and smooths.
    evidence_only : bool
        Leave out the hyperpriors, as is always done under `prior=Flat()`, which gives REML. The
        maximum is often at σ = 0 on wide data or τ = 0 on weak data, with intervals of no width.
    progressbar : bool
        Whether a call that lasts over two seconds shows a bar.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression([1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1], prior=lb.Flat())
    >>> lb.gaussian_posterior(model).mean.round(2).to_dict()
    {'intercept': 0.05, 'x0': 1.99}
    """
    check_model(model)
    choice("evidence_only", evidence_only, True, False)
    problem, assumed, free = model.problem, model.assumptions, model.assumptions.free
    if not assumed.closed_form:
        raise ValueError(
            f"{model.likelihood!r} noise with the prior {assumed.description} has no closed form, "
            "which needs Gaussian noise with Flat, WeaklyInformative, Normal or Ridge. Use "
            "lb.sample(model)."
        )
    uninformed = evidence_only or assumed.restricted
    if "sigma" in free and uninformed and problem.count <= problem.flat:
        raise ValueError(
            f"There are only as many rows as coefficients ({problem.count}), which leaves none to "
            "estimate sigma. Fix it with lb.Gaussian(scale=...), or use lb.Ridge()."
        )
    if model.data.crossed is not None:
        return _with_groups(model, GroupedMarginal(problem, model.data.crossed), not uninformed)
    learned = learned_scales(problem, hyperpriors=not evidence_only)
    sigma: Any = learned.get("sigma", assumed.sigma)
    tau, others = learned_taus(assumed, learned)
    if not sigma and decompose(problem).spare + (tau == 0):
        remedy = repeated_rows(model) or "If there is noise, state it with lb.Gaussian(scale=...)."
        warn(
            f"{perfect_fit(model)}, so sigma is 0 and intervals have no width. {remedy}",
            DataWarning,
        )
    elif not sigma or tau == 0:
        warn(
            f"The evidence is greatest at {'tau' if sigma else 'sigma'} = 0, where some intervals "
            "have no width. Leave out evidence_only=True to let the hyperpriors keep it from 0.",
            DataWarning,
        )
    dof = np.inf
    if "sigma" in free:
        dof = problem.count - Conditional.at(problem, sigma, assumed.taus(learned)).effective_dof
        dof = dof if problem.count > problem.size else max(dof, _LEAST_DOF)
    by_term = not (assumed.invariant or "tau" in assumed.scales(learned))
    exact = GaussianPosterior(model, sigma, None if by_term else tau, dof, others)
    warn_if_too_stiff(exact)
    return exact


def _with_groups(
    model: Regression, marginal: GroupedMarginal, hyperpriors: bool
) -> GaussianPosterior:
    assumed, rows = model.assumptions, model.problem.count
    with single_threaded_blas():
        learned = marginal.learned(hyperpriors)
        normal = GroupedNormal(marginal, assumed.scales(learned))
        tau, others = learned_taus(assumed, learned)
        dof = max(rows - normal.effective_dof, _LEAST_DOF) if "sigma" in learned else np.inf
    exact = GaussianPosterior(
        model, normal.sigma, tau if "tau" in normal.scales else None, dof, others
    )
    vars(exact)["_normal"] = normal  # so that the rows are not factored again
    warn_if_too_stiff(exact)
    return exact
