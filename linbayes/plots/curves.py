"""Plots along a single input: the basis functions, the fit and the equivalent kernel."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linbayes.arguments import count
from linbayes.inference.analytic.posterior import GaussianPosterior
from linbayes.models.families.gaussian import Ridge
from linbayes.models.regression import Regression
from linbayes.plots.bands import draw_bands
from linbayes.plots.canvas import axes, dates, label, legend
from linbayes.plots.fits import need_fit, predicted
from linbayes.runtime import Array

_LEGEND_ENTRIES = 5
_VECTOR_POINTS = 5_000


def _rows(model: Regression, grid: Any, points: int = 400) -> tuple[Array, pd.DataFrame]:
    """Return sorted values of the one input, by default over its training range, and as rows."""
    design = model.data.design
    if len(design.inputs) != 1 or design.inputs[0] in design.levels:
        raise ValueError(
            f"This plot needs a model of one numeric input, but it has {list(design.inputs)!r:.200}"
            ". Use lb.plots.effect to draw one input with the others held typical."
        )
    name = design.inputs[0]
    if grid is None:
        model.data.rows.whole("A plot without grid=")
        seen = model.data.inputs[name]
        grid = np.linspace(seen.min(), seen.max(), points)
    x = np.sort(design.reader.new_rows(np.atleast_1d(grid)).values[:, 0])
    return x, pd.DataFrame({name: x})


def _label(ax: Axes, model: Regression, y: str) -> None:
    design = model.data.design
    if design.dates:
        dates(ax)
    label(ax, design.inputs[0], y)


def basis_functions(model: Any, grid: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw each column of Φ against the one input.

    Parameters
    ----------
    model : Regression, a result, or a basis
    grid : array, optional
        The input's values: by default its training range, or −1 to 1 for a basis alone.

    Examples
    --------
    >>> import linbayes as lb
    >>> ax = lb.plots.basis_functions(lb.GaussianBasis(9))
    """
    model = getattr(model, "model", model)
    if not isinstance(model, Regression):
        x = pd.Series(np.linspace(-1, 1, 400) if grid is None else np.ravel(grid), name="x")
        model = Regression(x, np.zeros(len(x)), basis=model, prior=Ridge(scale=1.0))
    values, rows = _rows(model, grid)
    design = model.data.design
    phi = design.matrix(rows)[0]
    if design.expansion is not None:
        phi = np.linalg.solve(design.expansion[1:, 1:].T, (phi - design.expansion[0, 1:]).T).T
    ax = axes(ax)
    lines = ax.plot(values, phi)
    if len(lines) <= _LEGEND_ENTRIES:
        legend(ax, dict(zip(design.terms, lines, strict=True)))
    _label(ax, model, "basis function")
    return ax


def fit(
    result: Any,
    grid: Any = None,
    *,
    prob: float = 0.95,
    curves: int = 5,
    seed: Any = None,
    color: Any = "C0",
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows and the fit over one input, with its bands and curves from the posterior.

    The line and bands are `result.predict` at the grid, unsmoothed. A mode has only the line.
    With weights, the predictive band is for a row of the median weight.

    Parameters
    ----------
    result : GaussianPosterior, Posterior, Estimate or PrincipalComponents
    grid : array, optional
        The input's values, by default 400 over its training range.
    prob : float
        The probability of the credible and predictive bands.
    curves : int
        How many regression functions to draw from the posterior, using `seed`.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0, 3, 4, 3, 0, -2, -4, -3], basis=lb.GaussianBasis(4))
    >>> ax = lb.plots.fit(lb.gaussian_posterior(model), seed=0)
    """
    need_fit("result", result)
    model = result.model
    x, rows = _rows(model, grid)
    table = predicted(result, rows, prob)
    sampled = count("curves", curves, 0) and result.has_intervals
    ax = axes(ax)
    entries = draw_bands(ax, x, table, prob, color)
    if sampled:
        drawn = result.curves(rows, curves, seed)
        entries["sampled curves"] = ax.plot(x, drawn, color=color, alpha=0.6, linewidth=0.6)[0]
    if model.data.rows.in_memory:
        y = model.data.rows.whole("Plotting the rows").y
        many = len(y) > _VECTOR_POINTS
        size = np.clip(3000 / len(y), 1, 16)
        style: Any = {"color": "0.15", "lw": 0, "rasterized": many, "zorder": 0 if many else 2}
        entries["data"] = ax.scatter(model.data.inputs.iloc[:, 0], y, size, **style)
    legend(ax, entries)
    _label(ax, model, model.data.design.response)
    return ax


def _closed_form(exact: Any) -> Regression:
    if not isinstance(exact, GaussianPosterior):
        raise TypeError(
            f"The kernel belongs to lb.gaussian_posterior(model), got {type(exact).__name__}."
        )
    return exact.model


def kernel_slices(
    exact: GaussianPosterior, at: Any = None, grid: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the equivalent kernel κ(x, x′) against x′: how much a response there counts at x.

    Parameters
    ----------
    at : numbers, optional
        The values of x, by default three across the grid.
    grid : array, optional
        The values of x′, by default over the training range.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0, 3, 4, 3, 0, -2, -4, -3], basis=lb.GaussianBasis(4))
    >>> ax = lb.plots.kernel_slices(lb.gaussian_posterior(model), at=[2, 5])
    """
    model = _closed_form(exact)
    x, rows = _rows(model, grid)
    points, chosen = _rows(model, np.quantile(x, [0.2, 0.5, 0.8]) if at is None else at)
    kernel = exact.equivalent_kernel(chosen, rows)
    ax = axes(ax)
    lines = ax.plot(x, kernel.T)
    ax.axhline(0, color="0.7", linewidth=0.6, zorder=0)
    for point, line in zip(points, lines, strict=True):
        ax.axvline(point, color=line.get_color(), linewidth=0.8, linestyle=":")
    _label(ax, model, "equivalent kernel")
    return ax


def kernel_heatmap(exact: GaussianPosterior, grid: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the equivalent kernel κ(x, x′) over a grid, by default the training range.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0, 3, 4, 3, 0, -2, -4, -3], basis=lb.GaussianBasis(4))
    >>> ax = lb.plots.kernel_heatmap(lb.gaussian_posterior(model))
    """
    model = _closed_form(exact)
    x, rows = _rows(model, grid, 200)
    kernel = exact.equivalent_kernel(rows, rows).to_numpy()
    ax = axes(ax, (5.2, 4.2))
    # The kernel soars at the ends of the range, which would wash out the rest.
    limit = min(np.abs(kernel).max(), 2 * np.median(kernel.diagonal()))
    mesh = ax.pcolormesh(x, x, kernel, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True)
    extend = "max" if kernel.max() > limit else "neither"
    ax.figure.colorbar(mesh, ax=ax, label="equivalent kernel", extend=extend)
    if model.data.design.dates:
        ax.yaxis_date()
    _label(ax, model, model.data.design.inputs[0])
    return ax
