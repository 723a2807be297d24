"""Plots of a fit against its own rows: one predictor's effect, and the residuals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linbayes.arguments import positive, probability
from linbayes.models.data.tables import listed
from linbayes.plots import canvas
from linbayes.plots.bands import draw_bands, draw_intervals
from linbayes.plots.fits import need_fit, predicted
from linbayes.plots.groups import draw_levels, lined_grouping

_MOST_POINTS = 2_000
_MOST_GROUPS = 10
_MOST_LABELS = 8


def _thinned(rows: int) -> Any:
    return np.random.default_rng(0).choice(rows, min(rows, _MOST_POINTS), replace=False)


def _groups(column: "pd.Series[Any]", categorical: bool) -> tuple[list[Any], Any]:
    """Return the values to draw a curve at, and the position of each row's nearest one."""
    codes, values = pd.factorize(column, sort=True)
    if len(values) <= (_MOST_GROUPS if categorical else 5):
        return list(values), codes
    if categorical:
        raise ValueError(
            f"by={column.name!r} has {len(values)} levels, and at most {_MOST_GROUPS} can be told "
            "apart. Plot it as the predictor, or hold one level with at={...}."
        )
    chosen = np.unique(np.quantile(column, [0.1, 0.5, 0.9], method="nearest"))
    return list(chosen), np.abs(column.to_numpy()[:, None] - chosen).argmin(axis=1)


def _group_name(value: Any, is_date: bool) -> Any:
    if is_date:
        return str(pd.to_datetime(value, unit="D").round("s")).removesuffix(" 00:00:00")
    return f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e3 else value


def _scatter(ax: Axes, dots: list[tuple[Any, Any, str]]) -> None:
    """Add points to the curves. Any so far off as to flatten them is marked at the edge instead."""
    if not dots:
        return
    bulk = np.quantile(np.concatenate([y for _, y, _ in dots]), [0.1, 0.9])
    span = np.append(bulk, ax.dataLim.intervaly)
    low, high = span.min() - 2 * np.ptp(span), span.max() + 2 * np.ptp(span)
    for x, y, color in dots:
        inside = (low <= y) & (y <= high)
        ax.scatter(x[inside], y[inside], s=9, color=color, alpha=0.45, linewidth=0)
        for far, edge, marker in ((y < low, 0.015, "v"), (y > high, 0.985, "^")):
            if far.any():
                heights, frame = np.full(far.sum(), edge), ax.get_xaxis_transform()
                ax.plot(x[far], heights, marker, color=color, transform=frame)


def effect(
    fit: Any,
    x: str,
    by: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    points: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the regression along one input, with its credible and predictive bands.

    The other inputs are held at their median, or their commonest level, and the weight at its
    median. With group terms the curve and its credible band are the population's, and up to 100
    levels of the first grouping have a thin line each.

    Parameters
    ----------
    fit : any result
        A mode has no bands.
    x : str
        An input column, numeric or categorical, as named in the data.
    by : str, optional
        Another input. Each of its levels gets a curve; a numeric one is taken at its 10th, 50th
        and 90th percentiles. Or the grouping whose levels get the lines.
    at : dict, optional
        Values at which to hold other inputs.
    prob : float
        The probability of the bands.
    points : bool
        Show up to 2,000 rows as partial residuals: each row's residual added to the curve. With
        no other inputs, those are the data themselves. Gross outliers are triangles at the edge.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> ax = lb.plots.effect(lb.gaussian_posterior(model), "x0")
    """
    need_fit("fit", fit)
    data, design, at = fit.model.data, fit.model.data.design, dict(at or {})
    inputs, batch, prob = data.inputs, data.rows.whole("An effect plot"), probability("prob", prob)
    grouping, by = lined_grouping(design, x, by, at)
    named = [x, *([] if by is None else [by]), *at]
    if absent := [name for name in named if name not in design.inputs]:
        raise ValueError(f"The model has no input {listed(absent)}. It has {listed(inputs, 20)}.")
    if len(set(named)) < len(named):
        raise ValueError(f"x, by and at must name different inputs, got {listed(named)}.")
    flags = [name for name, kind in (design.reader.kinds or {}).items() if kind == "boolean"]
    inputs = inputs.astype({name: bool for name in flags if name in inputs})
    known = dict.fromkeys(flags, (False, True)) | design.levels
    typical = {
        name: column.mode().iloc[0] if name in known else column.quantile(0.5, "lower")
        for name, column in inputs.items()
    }

    def along(values: Any, fixed: dict[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(typical | at | fixed | {x: values})

    values: list[Any] = [None]
    codes = np.zeros(len(inputs), int)
    if by is not None:
        values, codes = _groups(inputs[by], by in known)
    entries: dict[Any, Any] = {}
    ax, dots = canvas.axes(ax), []
    levels = pd.Index(known[x]) if x in known else None
    shown = _thinned(len(inputs))[: None if points else 0]
    residual = batch.y[shown] - fit.estimate(inputs.iloc[shown], groups=False).to_numpy()
    for i, value in enumerate(values):
        fixed, color = {} if by is None else {by: value}, f"C{i}"
        own = codes[shown] == i
        place = column = np.asarray(inputs[x].iloc[shown[own]])
        if levels is None:
            # Rows are dense where a basis has its detail, so their quantiles join the grid.
            seen = inputs[x].to_numpy()[codes == i]
            grid = np.linspace(seen.min(), seen.max(), 400)
            grid = np.union1d(grid, np.quantile(seen, np.linspace(0, 1, 400), method="nearest"))
            artists = draw_bands(ax, grid, predicted(fit, along(grid, fixed), prob), prob, color)
            if grouping is not None:
                artists |= draw_levels(ax, fit, grouping, grid, along(grid, fixed))
        else:
            spots = np.arange(len(levels)) + 0.7 * (i - (len(values) - 1) / 2) / len(values)
            table = predicted(fit, along(levels, fixed), prob)
            artists = draw_intervals(ax, spots, table, prob, color)
            if grouping is not None:
                artists |= draw_levels(ax, fit, grouping, spots, along(levels, fixed))
            jitter = np.random.default_rng(i).uniform(-0.15, 0.15, len(column)) / len(values)
            place = spots[levels.get_indexer(pd.Index(column))] + jitter
        if own.any():
            curve = fit.estimate(along(column, fixed), groups=False).to_numpy()
            dots.append((place, curve + residual[own], color))
        name = _group_name(value, by in design.dates)
        entries |= artists if by is None else {name: artists["estimate"]}
    _scatter(ax, dots)
    if by is not None:
        entries |= {name: artist for name, artist in artists.items() if name != "estimate"}
    if levels is not None:
        turned = {"rotation": 45, "ha": "right"} if sum(map(len, map(str, levels))) > 50 else {}
        ax.set_xticks(range(len(levels)), list(map(canvas.plain, levels)), **turned)  # type: ignore[arg-type]
        ax.set_xlim(-0.5, 1.3 * len(levels) - 0.5)  # with room for the legend
    elif x in design.dates:
        canvas.dates(ax)
    elif inputs[x].min() > 0 and inputs[x].max() > max(10 * typical[x], 50 * inputs[x].min()):
        ax.set_xscale("log")  # or nearly all the rows would lie on the axis
    canvas.label(ax, x, design.response)
    canvas.legend(ax, entries, by)
    return ax


def _name_points(ax: Axes, named: list[tuple[Any, tuple[float, float]]]) -> None:
    """Write each name beside its point, inside the axes, unless it would cover an earlier one."""
    ax.autoscale_view()
    taken: list[Any] = []
    for name, spot in named:
        for shift, side in ((5, "left"), (-5, "right")):
            style: dict[str, Any] = {"fontsize": "small", "ha": side, "va": "center"}
            text = ax.annotate(
                canvas.plain(name), spot, (shift, 0), textcoords="offset points", **style
            )
            box = text.get_window_extent()
            if not box.count_overlaps(taken) and (side == "right" or box.x1 < ax.bbox.x1):
                taken.append(box)
                break
            text.remove()


def residuals(fit: Any, *, threshold: float = 3.0, ax: Axes | None = None) -> Axes:
    """Plot the standardised residuals against the fitted values, with outliers marked.

    The unit is that of `Posterior.outlier_scores`; for other results, the residuals' MAD/0.6745.
    Rows beyond `threshold` are marked, and the eight farthest carry their index where there is
    room. Of the other rows, up to 2,000 are shown.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> ax = lb.plots.residuals(lb.find_map(model))
    """
    need_fit("fit", fit)
    data, threshold = fit.model.data, positive("threshold", threshold)
    data.rows.whole("A residual plot")
    fitted, z = fit.estimate().to_numpy(), fit.standardized_residuals().to_numpy()
    far = np.abs(z) > threshold
    near = np.flatnonzero(~far)[_thinned(int(np.sum(~far)))]

    ax = canvas.axes(ax)
    ax.axhspan(-threshold, threshold, color="0.95", zorder=0)
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.scatter(fitted[near], z[near], s=14, color="C0", alpha=0.6, linewidth=0)
    ax.scatter(fitted[far], z[far], s=24, color="C3", marker="x")
    if np.abs(z).max() > 10 * threshold:
        ax.set_yscale("symlog", linthresh=threshold, linscale=2)
    farthest = np.argsort(-np.abs(z))[: min(_MOST_LABELS, np.count_nonzero(far))]
    _name_points(ax, [(data.index[row], (fitted[row], z[row])) for row in farthest])
    title = f"{np.count_nonzero(far):,} of {len(z):,} rows lie beyond ±{threshold:g}"
    canvas.label(ax, f"Fitted {data.design.response}", "Residual, in robust sds", title)
    return ax
