"""Plots of a regularisation path, its cross-validation, and the progress of gradient descent."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linbayes.inference.learning import named
from linbayes.inference.modes.path import RegularizationPath
from linbayes.models.design.terms import smooth_columns
from linbayes.plots.canvas import axes, label, legend
from linbayes.plots.fits import column_sds

_NAMED_TERMS = 10


def _order(result: RegularizationPath) -> Any:
    if not isinstance(result, RegularizationPath):
        raise TypeError(
            f"result must come from lb.regularization_path(model), got {type(result).__name__}."
        )
    return np.argsort(result.penalties)


def _penalty_axis(ax: Axes, result: RegularizationPath) -> dict[str, Any]:
    """Scale the axis of λ, and mark the penalties that cross-validation chose."""
    positive = result.penalties[result.penalties > 0]
    if len(positive) == len(result.penalties):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=positive.min())
    chosen = {"best": (result.best, "--"), "sparsest": (result.sparsest, ":")}
    return {
        name: ax.axvline(penalty, color="black", linewidth=0.9, linestyle=style)
        for name, (penalty, style) in chosen.items()
        if penalty is not None
    }


def path(result: RegularizationPath, *, standardize: bool = False, ax: Axes | None = None) -> Axes:
    """Draw each weight against the penalty, and name the ten with the largest effects.

    The weights of smooths are left out, unless the penalty acts on them.

    Parameters
    ----------
    result : RegularizationPath
    standardize : bool
        Multiply each weight by its column's sd, so that all are in the units of y.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0, 3, 4, 3, 0, -2, -4, -3], basis=lb.GaussianBasis(4))
    >>> ax = lb.plots.path(lb.regularization_path(model))
    """
    order, model = _order(result), result.model
    values = result.coefs.to_numpy()[order]
    effects = values * column_sds(model)
    x, shown = result.penalties[order], effects if standardize else values
    ranked = np.argsort(-np.abs(shown).max(axis=0), kind="stable")
    for block in model.assumptions.blocks:
        if not block.penalised:
            ranked = ranked[
                ~(np.isin(ranked, block.columns) & smooth_columns(model.data.design)[ranked])
            ]
    ax = axes(ax, (7.2, 4.2))
    # Weights that never leave zero would all draw the same line.
    rest = [j for j in ranked[_NAMED_TERMS:] if values[:, j].any()]
    ax.axhline(0, color="0.75", linewidth=0.8)
    ax.plot(x, shown[:, rest], color="0.75", linewidth=0.8)
    entries = {model.terms[j]: ax.plot(x, shown[:, j])[0] for j in ranked[:_NAMED_TERMS]}
    marks = {f"{name} penalty": line for name, line in _penalty_axis(ax, result).items()}
    legend(ax, entries | marks, beside=True)
    label(ax, "penalty", "weight × sd of its column" if standardize else "weight")
    return ax


def cv_curve(result: RegularizationPath, *, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated error ± one standard error, with the best and sparsest penalties.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0, 3, 4, 3, 0, -2, -4, -3], basis=lb.GaussianBasis(4))
    >>> ax = lb.plots.cv_curve(lb.regularization_path(model, cv=4))
    """
    order = _order(result)
    if result.cv_error is None or result.cv_se is None:
        raise ValueError("The path was not cross-validated. Pass cv=10 to regularization_path.")
    x, error, spread = result.penalties[order], result.cv_error[order], result.cv_se[order]
    ax = axes(ax)
    (line,) = ax.plot(x, error)
    ax.fill_between(x, error - spread, error + spread, color=line.get_color(), alpha=0.2, lw=0)
    legend(ax, _penalty_axis(ax, result))
    label(ax, "penalty", "cross-validated error")
    return ax


def descent(estimates: Any, *, optimum: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw the objective after each step of gradient descent, or each epoch of SGD.

    Parameters
    ----------
    estimates : Estimate, or a list or a dict of them
        From `find_map(solver="gd")` or `"sgd"`.
    optimum : float, optional
        The least objective, such as `find_map(model).objective`. The excess over it is drawn
        instead, which shows the rate of convergence.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> ax = lb.plots.descent(lb.find_map(model, solver="gd"))
    """
    histories = {name: getattr(item, "history", None) for name, item in named(estimates).items()}
    if any(history is None for history in histories.values()):
        raise ValueError('There is no history to draw. Fit with find_map(model, solver="gd").')
    ax = axes(ax)
    entries = {
        name: ax.plot(np.asarray(history) - (optimum or 0))[0]
        for name, history in histories.items()
    }
    ax.set_yscale("log", nonpositive="mask")
    if len(entries) > 1:
        legend(ax, entries)
    label(ax, "step or epoch", "objective" if optimum is None else "objective above the optimum")
    return ax
