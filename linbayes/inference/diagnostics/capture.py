"""Warnings about a robust fit that a few rows, or one tied value, have taken over."""

from typing import Any

import numpy as np

from linbayes.exceptions import DataWarning, warn
from linbayes.models.regression import Regression
from linbayes.models.scaling import whitened_columns
from linbayes.runtime import Array
from linbayes.triangles import length

_FEW_TIES = 10
_FEW_OUTLIERS = 5
_REMOTE = 10.0
"""A value is remote at this many of the other rows' standard deviations."""


def name_ties(model: Regression, value: float, count: int) -> str:
    """Say how many rows share a value of the response."""
    response = model.data.design.response
    return f"{count:,} of {model.problem.count:,} rows are tied at {response} = {value:.10g}"


def warn_if_captured(model: Regression, working: Array) -> None:
    """Warn if the fit with these coefficients lies on ties, or on rows with a wild x."""
    _warn_of_ties(model, working)
    _warn_of_remote_rows(model, working)
    _warn_of_bent_curves(model, working)


def _warn_of_ties(model: Regression, working: Array) -> None:
    """Warn if a loss with a kink has put the whole fit on one value that many rows share."""
    ties = [tie for tie in model.screening.ties if _FEW_TIES <= tie[1] < model.problem.count]
    if not ties or model.likelihood.kink == (0, 0):
        return
    moments = model.problem.bulk.plain
    variation = length(moments.root[:, :-1] @ working[1:]) / np.sqrt(moments.weight)
    off = np.hypot(np.transpose(ties)[0] - working[0] - moments.mean[:-1] @ working[1:], variation)
    if off.min() <= 0.1 * moments.sd[-1]:
        warn(
            f"{name_ties(model, *ties[off.argmin()])}, and the fit lies on these ties, where a "
            "quantile does not move with the inputs. Its weights and intervals then say little "
            "about their effects. Use lb.Gaussian() for the mean, or a quantile off the ties.",
            DataWarning,
        )


def _local(model: Regression) -> Any:
    """Flag the columns of smooth curves, on which a remote row acts only where it lies."""
    return whitened_columns(model.data.design, model.assumptions.rotations)


def _warn_of_remote_rows(model: Regression, working: Array) -> None:
    """Warn if a robust fit passes through rows with a wild x, which outweigh all the others.

    Robust noise discounts a row only where that is likelier than following it, and a convex loss
    never does. The fit is then right for the model, but is not that of the bulk of the rows.
    """
    if (outliers := model.screening.outliers) is None or not model.problem.width:
        return
    rows, bulk = outliers.remote, outliers.bulk.weighted
    residuals = (rows.y - working[0] - rows.phi @ working[1:]) * np.sqrt(rows.precisions)
    rows = rows.take(np.abs(residuals) < np.abs(outliers.remote_residuals) / 2)
    squares = rows.precisions[:, None] * (rows.phi - bulk.mean[:-1]) ** 2
    squares *= np.abs(rows.phi - bulk.mean[:-1]) > _REMOTE * bulk.sd[:-1]
    scatter = bulk.weight * bulk.sd[:-1] ** 2
    shares = np.divide(squares.sum(axis=0), scatter, np.zeros(len(scatter)), where=scatter > 0)
    shares[_local(model)] = 0
    if shares[j := shares.argmax()] > 1:
        warn(
            f"{model.terms[j]!r} is {rows.phi[squares[:, j].argmax(), j]:.6g} in a row, while its "
            f"mean is otherwise {bulk.mean[j]:.3g} and its sd {bulk.sd[j]:.3g}. The fit passes "
            "through such remote rows, so they set its weight, and the other rows "
            "hardly count. If the value is an error or a code for a gap, leave those rows out; if "
            "not, transform the column, as by a log.",
            DataWarning,
        )


def _warn_of_bent_curves(model: Regression, working: Array) -> None:
    """Warn if a curve leaves the other rows' range for an outlier that has too few neighbours."""
    if (outliers := model.screening.outliers) is None or not _local(model).any():
        return
    rows, bulk = outliers.remote, outliers.bulk.weighted
    fitted = working[0] + rows.phi @ working[1:]
    moves = np.abs(outliers.remote_residuals / np.sqrt(rows.precisions)) - np.abs(rows.y - fitted)
    if moves.max(initial=0) > _REMOTE * bulk.sd[-1]:
        warn(
            f"The curve bends towards a row with {model.data.design.response} = "
            f"{rows.y[moves.argmax()]:.6g}, a gross outlier with too few neighbours to hold it "
            "back. If the value is an error or a code for a gap, leave that row out. If not, "
            "transform the input, as by a log, so that it has neighbours.",
            DataWarning,
        )


def warn_of_uneven_noise(model: Regression) -> None:
    """Warn if the outliers gather where one column varies, so that σ says little about its rows."""
    outliers = model.screening.outliers
    if outliers is None or outliers.count < _FEW_OUTLIERS or len(outliers.remote.y):
        return
    parts = outliers.bulk.weighted, outliers.summary.weighted
    bulk, whole = (part.weight * part.sd[:-1] ** 2 for part in parts)
    shares = 1 - np.divide(bulk, whole, np.ones(len(whole)), where=whole > 0)
    shares[_local(model)] = 0
    if shares.max(initial=0) > 0.3 + outliers.count / model.problem.count:
        warn(
            f"The {outliers.count:,} gross outliers hold {shares.max():.0%} of the variation in "
            f"{model.terms[shares.argmax()]!r}, so the noise is far larger there, and the model's "
            'intervals are too narrow. Use intervals="robust", weights, or a transformed response.',
            DataWarning,
        )
