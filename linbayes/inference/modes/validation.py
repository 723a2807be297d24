"""Cross-validation of a sequence of penalties."""

from collections.abc import Iterable, Iterator
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from linbayes import arguments
from linbayes.inference.analytic.conditional import Conditional
from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.grid import gross_size
from linbayes.inference.modes.penalties import follow, ridge_posteriors
from linbayes.inference.modes.solvers.objective import ScaledLoss
from linbayes.inference.results.prediction import in_batches
from linbayes.models.problem import Problem
from linbayes.models.regression import Regression
from linbayes.progress import progress
from linbayes.runtime import Array

type Fold = tuple[Any, Any]


def folds(model: Regression, cv: Any, seed: Any) -> list[Fold]:
    """Return the training and test positions of each fold; None trains on all other rows."""
    batch = model.data.rows.whole("Cross-validation")
    count = len(batch.y)
    if isinstance(cv, str):
        arguments.choice("cv", cv, "loo")
        cv = count
    if isinstance(cv, Integral):
        if arguments.count("cv", cv, least=2) > count:
            raise ValueError(f"cv asks for {cv} folds of {count} rows. Use at most {count}.")
        tests = np.array_split(np.random.default_rng(seed).permutation(count), int(cv))
        return [(None, np.sort(test)) for test in tests]
    if not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            'cv must be a number of folds, "loo", a scikit-learn splitter or (train, test) pairs '
            f"of positions; got {cv!r}."
        )
    pairs = cv.split(batch.phi, batch.y) if hasattr(cv, "split") else cv
    positions = np.arange(count)
    try:
        found = [(positions[np.asarray(a)], positions[np.asarray(b)]) for a, b in pairs]
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"cv must yield (train, test) pairs of row positions: {error}") from None
    if len(found) < 2 or not all(len(train) and len(test) for train, test in found):
        raise ValueError("cv must yield at least two folds, each with training and test rows.")
    return found


def _mean_and_error(errors: Array, sizes: Array) -> tuple[Array, Array]:
    """Return the mean over the rows, and its standard error, from the mean of each fold."""
    mean = sizes @ errors / sizes.sum()
    return mean, np.sqrt(sizes @ (errors - mean) ** 2 / sizes.sum() / (len(sizes) - 1))


def held_out(
    model: Regression, scales: Scales, penalties: Array, splits: list[Fold]
) -> tuple[Array, float]:
    """Return a row of predictions for each penalty, fold after fold, and the largest gap."""
    count, ends = model.problem.count, np.cumsum([len(test) for _, test in splits])
    predictions, gap = np.empty((len(penalties), ends[-1])), 0.0
    with progress("Cross-validating", len(splits), "fold") as bar:
        for (train, test), end in zip(splits, ends, strict=True):
            fold = model.take(np.delete(np.arange(count), test) if train is None else train)
            thetas, worst = follow(Fitting(fold), scales, penalties)
            working, gap = fold.problem.working(thetas), max(gap, worst)
            phi, _ = fold.data.design.matrix(model.data.inputs.iloc[test])
            predictions[:, end - len(test) : end] = working[:, :1] + working[:, 1:] @ phi.T
            bar.update()
    return predictions, gap


def held_out_error(
    fitting: Fitting, scales: Scales, predictions: Array, splits: list[Fold]
) -> tuple[Array, Array]:
    """Return each penalty's mean error, and its standard error, from what `held_out` predicts."""
    tests = [test for _, test in splits]
    batch, rows = fitting.model.data.rows.whole("Cross-validation"), np.concatenate(tests)
    y, root = batch.y[rows], 1.0 if batch.weights is None else np.sqrt(batch.weights[rows])
    loss = fitting.objective(scales).loss
    if loss.quadratic:
        losses = y - predictions
        losses *= root
        losses *= losses
    else:
        losses = _robust_losses(loss, y, predictions, root, fitting.floor)
    sizes = np.array([len(test) for test in tests])
    errors = np.add.reduceat(losses, np.cumsum(sizes) - sizes, axis=1) / sizes
    return _mean_and_error(errors.T, sizes)


def _robust_losses(
    loss: ScaledLoss, y: Array, predictions: Array, root: Any, floor: float
) -> Array:
    """Return each row's loss at each penalty, less the constant share of the gross outliers.

    That share says nothing about the penalty, but would be most of the standard error. So each
    such row's losses are shifted to equal the other rows' mean at the best penalty.
    """
    weights = np.broadcast_to(root**2, y.shape)
    low, high = predictions.min(axis=0), predictions.max(axis=0)
    # Far out a convex loss is straight, so moving y in changes it by a constant, and saves digits.
    usual = gross_size(root * np.maximum(y - low, high - y), floor, weights)
    margin = 1e3 * max(usual, loss.scale) / root
    y = y.clip(low - margin, high + margin)
    losses = np.empty(predictions.shape)
    for row, predicted in zip(losses, predictions, strict=True):
        row[:] = loss.value(root * (y - predicted))
    # A loss that levels off lets the fit ignore a row, so that row must not choose the fit either.
    convex = loss.density.convex
    best = np.argmin(losses.mean(axis=1) if convex else np.median(losses, axis=1))
    sizes = root * np.abs(y - predictions[best])
    gross = sizes > gross_size(sizes, floor, weights)
    changes = losses[:, gross] - losses[best, gross] if convex else 0.0
    losses[:, gross] = losses[best, ~gross].mean() + changes
    return losses


def has_exact_loo(model: Regression) -> bool:
    """Return whether the fit is linear in y, by a map that one decomposition gives for every λ."""
    linear = model.assumptions.closed_form and not model.assumptions.flat
    return linear and not model.problem.prior_rows and model.problem.count > 2


def _posteriors(problem: Problem, scales: Scales, penalties: Array) -> Iterator[Conditional]:
    """Yield the posteriors whose means are the modes: one for all penalties, or one for each."""
    blocks = problem.assumptions.blocks
    if len(blocks) == 1:
        yield ridge_posteriors(problem, scales.sigma, penalties)
        return
    held = [
        tau and tau / scales.held_weight**0.5
        for tau in problem.assumptions.taus({block.name: 1.0 for block in blocks} | scales.taus)
    ]
    for penalty in penalties.tolist():
        own = penalty**-0.5 if penalty else None
        taus = [own if block.penalised else tau for block, tau in zip(blocks, held, strict=True)]
        yield Conditional.at(problem, scales.sigma, taus)


def leave_one_out(model: Regression, scales: Scales, penalties: Array) -> tuple[Array, Array]:
    """Return the mean of (rᵢ/(1 − hᵢ))² for each ridge penalty, and its standard error."""
    batch, count = model.data.rows.whole("Cross-validation"), model.problem.count

    def part(normal: Conditional, cut: slice) -> Array:
        residuals, slack = normal.residuals(*normal.problem.standardize(batch.take(cut).dense))
        squares = np.atleast_2d(residuals / np.maximum(slack, 1e-50)) ** 2
        return np.stack([squares.sum(axis=1), (squares**2).sum(axis=1)])[None]

    sums = [
        in_batches(partial(part, normal), count, len(penalties) + len(normal.spectrum.values))
        for normal in _posteriors(model.problem, scales, penalties)
    ]
    mean, second = np.hstack([each.sum(axis=0) for each in sums]) / count
    return mean, np.sqrt(np.maximum(second - mean**2, 0) / (count - 1))
