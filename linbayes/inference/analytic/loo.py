"""Leave-one-out predictions from a single fit.

With the residual rᵢ and the leverage hᵢ of the full fit, row i's prediction errs by
rᵢ/(1 − hᵢ). If σ was given, the prediction is normal with the variance σ²/(weightᵢ(1 − hᵢ)).

If σ was estimated, the row is left out of σ too, with λ = σ²/τ² held. Let n be the penalised
sum of squares over σ², which under a weak prior is N − coefficients, and zᵢ the error over the
normal's sd. The prediction is then Student's t with n − 1 degrees of freedom, and
σ²(n − zᵢ²)/(n − 1) in the place of σ².
"""

from typing import Any

import numpy as np
import pandas as pd

from linbayes.exceptions import DataWarning, warn
from linbayes.inference.analytic.conditional import Conditional
from linbayes.inference.analytic.groups.normal import GroupedNormal
from linbayes.inference.analytic.scales.evidence import learned_scales
from linbayes.inference.results.prediction import in_batches
from linbayes.inference.results.scores import t_log_density
from linbayes.models.data.rows import Batch
from linbayes.models.data.tables import listed
from linbayes.models.regression import Regression
from linbayes.runtime import Array

# A row that leaves the others less than this share of the misfit has the scales fitted without it.
_DOMINANT, _MOST_REFITS = 0.1, 5


def training_residuals(normal: Conditional, batch: Batch) -> Array:
    """Return √weight × residual and 1 − leverage of the training rows."""

    def part(rows: slice) -> Array:
        some = batch.take(rows).dense
        if some.groups is None:
            return np.column_stack(normal.residuals(*normal.problem.standardize(some)))
        (mean, variance), weights = normal.moments(some.joined), some.precisions
        return np.column_stack(
            [np.sqrt(weights) * (some.y - mean), 1 - weights * variance / normal.sigma**2]
        )

    return in_batches(part, len(batch.y), 3 * normal.width).T


def _weak(normal: Conditional) -> bool:
    """Return whether the coefficients' priors are too weak to say anything of σ."""
    if (problem := normal.problem).design.groupings:
        return False
    weak = problem.assumptions.invariant and normal.spectrum.spare > 1
    return (weak or normal.tau is None) and not problem.prior_rows


def _sigma_dof(normal: Conditional | GroupedNormal) -> float:
    """Return n: the penalised sum of squares over σ², which is how many rows σ rests on."""
    problem, theta = normal.problem, normal.mean
    if isinstance(normal, GroupedNormal):
        return max(normal.misfit, 2.0)
    if _weak(normal):
        return float(normal.spectrum.spare)
    rows, target = problem.reduced
    residual, u = target - rows @ theta, theta[problem.first :]
    misfit = (residual @ residual + normal.penalty * (u @ u)) / normal.sigma**2
    misfit += 2 * problem.prior_rows.loss(theta)
    # Where the other rows say next to nothing of σ, its prior does, which by default has ν = 3.
    return max(float(misfit), 2.0 if normal.spectrum.spare > 1 else 4.0)


def _refitted(model: Regression, row: int, weight: float) -> tuple[float, float]:
    """Return the sd and dof of a row's prediction, with the scales fitted to the other rows."""
    others = model.take(np.delete(np.arange(model.problem.count), row))
    learned = learned_scales(others.problem)
    normal = Conditional.at(others.problem, learned["sigma"], others.assumptions.taus(learned))
    if not normal.sigma:
        return 0.0, np.inf
    phi, _ = others.data.design.matrix(model.data.inputs.iloc[[row]])
    variance = normal.variance(normal.problem.features(phi)[0])[0] + normal.sigma**2 / weight
    return float(np.sqrt(variance)), _sigma_dof(normal)


def leave_one_out(normal: Conditional, model: Regression) -> dict[str, Any]:
    """Predict each training row from the others, and return the fields of `ClosedFormLOO`."""
    batch, index = model.data.rows.whole("Leave-one-out"), model.data.index
    assert index is not None
    scaled, slack = training_residuals(normal, batch)
    if not normal.sigma:
        raise ValueError(
            "Leave-one-out densities do not exist at sigma = 0. "
            "State the noise with lb.Gaussian(scale=...)."
        )
    if (alone := slack == 0).any():
        warn(
            f"The rows {listed(index[alone])} each determine a coefficient alone, so the "
            "others cannot predict them and elpd is -inf. A proper prior avoids this.",
            DataWarning,
        )
    root = np.ones(len(slack)) if batch.weights is None else np.sqrt(batch.weights)
    sigma, n = normal.sigma, _sigma_dof(normal) if "sigma" in model.assumptions.free else np.inf
    if np.isfinite(n) and _weak(normal):
        sigma = float(np.sqrt(scaled @ scaled / n))
    noise = sigma / root
    dof = np.full(len(slack), n - 1)
    refits: list[int] = []

    with np.errstate(divide="ignore", invalid="ignore"):
        residual, sd = scaled / root / slack, noise / np.sqrt(slack)
        if n == 1:
            sd = np.zeros(len(sd))
        elif np.isfinite(n):
            share = np.where(alone, 1.0, np.maximum(1 - (residual / sd) ** 2 / n, 0))
            sd *= np.sqrt(share * n / (n - 1))
            # Here the subtraction cancels, and the row has set τ and the default priors as well.
            dominant = np.flatnonzero((share < _DOMINANT) & (batch.groups is None))
            refits = dominant[np.argsort(share[dominant])[:_MOST_REFITS]].tolist()
        pointwise = t_log_density(residual, sd, n - 1)
        for row in refits:
            sd[row], dof[row] = _refitted(model, row, root[row] ** 2)
            pointwise[row] = t_log_density(residual[row], sd[row], dof[row])
        pointwise[alone | (sd == 0)] = -np.inf
    if not sd.all():
        warn(
            f"Without any one of the rows {listed(index[sd == 0])} the others are fitted exactly, "
            "so sigma is 0 and elpd is -inf. State the noise with lb.Gaussian(scale=...).",
            DataWarning,
        )
    fitted = t_log_density(scaled / root, noise * np.sqrt(2 - slack), n).sum()
    columns = {
        "estimate": model.data.response - residual,
        "residual": residual,
        "sd": sd,
        "dof": dof,
    }
    series = {
        name: pd.Series(values, index, name=name, copy=False)
        for name, values in (columns | {"elpd_i": pointwise}).items()
    }
    mse = float(np.average(residual**2, weights=batch.weights))
    return series | {"p": float(fitted - pointwise.sum()), "mse": mse}
