"""Plots along a single input: the basis functions, the fit and the equivalent kernel."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linbayes.arguments import count
from linbayes.inference.analytic.posterior import GaussianPosterior
from linbayes.models.families.gaussian import Ridge
from linbayes.models.regression import Regression
from linbayes.plots import canvas
from linbayes.plots.bands import colors_of, draw_bands, read_bands
from linbayes.plots.canvas import axes, dates, legend
from linbayes.plots.fits import named_fits, predicted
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
    canvas.label(ax, design.inputs[0], y)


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
    curves: int | None = None,
    seed: Any = None,
    bands: Any = "auto",
    color: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows and the fit over one input, with its bands and curves from the posterior.

    The line and bands are `result.predict` at the grid, unsmoothed. A mode has only the line.
    With weights, the predictive band is for a row of the median weight.

    Parameters
    ----------
    result : a result, a dict of results by name, or a model for its priors
    grid : array, optional
        The input's values, by default 400 over its training range.
    prob : float
        The probability of the credible and predictive bands.
    curves : int, optional
        How many regression functions to draw from the posterior, using `seed`: by default 5, or
        for several fits none.
    bands, color, label
        As in `effect`.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0, 3, 4, 3, 0, -2, -4, -3], basis=lb.GaussianBasis(4))
    >>> ax = lb.plots.fit(lb.gaussian_posterior(model), seed=0)
    """
    fits = named_fits("result", result, label)
    model, ax = next(iter(fits.values())).model, axes(ax)
    (x, rows), bands = _rows(model, grid), read_bands(bands, len(fits))
    curves = 5 * (len(fits) == 1) if curves is None else count("curves", curves, 0)
    entries, keys = dict[Any, Any](), dict[Any, Any]()
    for (name, each), shade in zip(fits.items(), colors_of(ax, color, len(fits)), strict=True):
        _rows(each.model, x)  # refuses a model of several inputs
        rows = rows.set_axis(each.model.data.design.inputs, axis=1)
        own = draw_bands(ax, x, predicted(each, rows, prob, bands, False), prob, shade)
        if curves and each.has_intervals:
            drawn = each.curves(rows, curves, seed)
            own["sampled curves"] = ax.plot(x, drawn, color=shade, alpha=0.6, linewidth=0.6)[0]
        entries["estimate" if name is None else name], keys = own.pop("estimate"), own | keys
    entries |= keys
    if model.data.rows.in_memory:
        y = model.data.response
        many = len(y) > _VECTOR_POINTS
        size = np.clip(3000 / len(y), 1, 16)
        style: Any = {"color": "0.15", "lw": 0, "rasterized": many, "zorder": 0 if many else 2}
        entries["data"] = ax.scatter(model.data.inputs.iloc[:, 0], y, size, **style)
    legend(ax, entries, keep=label is not None)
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
