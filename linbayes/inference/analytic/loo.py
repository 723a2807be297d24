"""Exact leave-one-out predictions from a single fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from linbayes.exceptions import DataWarning, warn
from linbayes.inference.analytic.conditional import Conditional
from linbayes.inference.prediction import in_blocks
from linbayes.models.dataset import Dataset
from linbayes.models.rows import Block
from linbayes.models.tables import listed
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """Each row as predicted from all the others. The totals are named as in ArviZ.

    With the residual rᵢ and the leverage hᵢ of the full fit, row i's prediction misses by
    rᵢ/(1 − hᵢ), and has the variance σ²/(weightᵢ(1 − hᵢ)).

    Attributes
    ----------
    estimate, residual, sd : Series
        The prediction, y minus it, and its standard deviation, noise included.
    elpd_i : Series
        The normal log density of each y.
    elpd, se : float
        Their sum, and its standard error.
    p : float
        The effective number of parameters: how far `elpd` falls short of the full fit's.
    mse : float
        The weighted mean of the squared residuals.
    """

    estimate: pd.Series
    residual: pd.Series
    sd: pd.Series
    elpd_i: pd.Series
    elpd: float
    se: float
    p: float
    mse: float

    def __repr__(self) -> str:
        return (
            f"Exact leave-one-out, {len(self.elpd_i):,} rows\n"
            f"elpd = {self.elpd:.2f} (se {self.se:.2f}), p = {self.p:.2f}, mse = {self.mse:.4g}"
        )


def training_residuals(normal: Conditional, block: Block) -> Array:
    """Return √weight × residual and 1 − leverage of the training rows."""

    def part(rows: slice) -> Array:
        return np.column_stack(normal.residuals(*normal.problem.standardize(block.take(rows))))

    return in_blocks(part, len(block.y), 3 * normal.problem.size).T


def leave_one_out(normal: Conditional, data: Dataset) -> LeaveOneOut:
    """Predict each training row from the others."""
    block = data.rows.whole("Leave-one-out")
    assert data.index is not None
    scaled, slack = training_residuals(normal, block)
    if not normal.sigma:
        raise ValueError(
            "Leave-one-out densities do not exist at sigma = 0. "
            "State the noise with lb.Gaussian(scale=...)."
        )
    if (alone := slack == 0).any():
        warn(
            f"The rows {listed(data.index[alone])} each determine a coefficient alone, so the "
            "others cannot predict them and elpd is -inf. A proper prior avoids this.",
            DataWarning,
        )
    root = np.ones(len(slack)) if block.weights is None else np.sqrt(block.weights)
    noise = normal.sigma / root

    def log_density(error: Array, sd: Array) -> Array:
        return np.asarray(-0.5 * (error / sd) ** 2 - np.log(np.sqrt(2 * np.pi) * sd))

    with np.errstate(divide="ignore", invalid="ignore"):
        residual, sd = scaled / root / slack, noise / np.sqrt(slack)
        pointwise = np.where(alone, -np.inf, log_density(residual, sd))
        se = float(np.sqrt(len(pointwise) * pointwise.var(ddof=int(len(pointwise) > 1))))
    fitted = log_density(scaled / root, noise * np.sqrt(2 - slack)).sum()
    columns = {"estimate": block.y - residual, "residual": residual, "sd": sd, "elpd_i": pointwise}
    series = {
        name: pd.Series(values, data.index, name=name, copy=False)
        for name, values in columns.items()
    }
    elpd, mse = float(pointwise.sum()), float(np.average(residual**2, weights=block.weights))
    return LeaveOneOut(**series, elpd=elpd, se=se, p=float(fitted - elpd), mse=mse)
