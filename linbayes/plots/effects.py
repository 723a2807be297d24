"""The regression along one input, with the others held."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linbayes.arguments import probability
from linbayes.inference.results.questions.back_transform import asked_for
from linbayes.inference.results.questions.scenarios import check_inputs
from linbayes.models.data.tables import listed
from linbayes.models.dataset import Dataset
from linbayes.plots import canvas
from linbayes.plots.bands import colors_of, draw_bands, draw_intervals, read_bands
from linbayes.plots.fits import is_prior, named_fits, predicted, thinned
from linbayes.plots.groups import draw_levels, lined_grouping, varies_within

_MOST_GROUPS = 10
_PRIOR_CURVES = 15
_DASHES = ("-", "--", ":", "-.")


def _groups(column: pd.Series[Any], categorical: bool) -> tuple[list[Any], Any]:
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
    return f"{value:.{4 if abs(value) < 1e3 else 7}g}" if isinstance(value, float) else value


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


@dataclass(frozen=True, eq=False)
class _Inputs:
    """The fits' training inputs, the levels of the categorical ones, and where each is held."""

    frame: pd.DataFrame
    levels: dict[str, Any]
    dates: set[str]
    held: dict[str, Any]

    @classmethod
    def of(cls, datasets: list[Dataset], at: Mapping[str, Any]) -> _Inputs:
        levels, held, frames = dict[str, Any](), dict[str, Any](), []
        for data in reversed(datasets):
            data.rows.whole("An effect plot")
            kinds = data.design.reader.kinds or {}
            flags = [name for name in data.design.inputs if kinds.get(name) == "boolean"]
            frames.append(data.inputs.astype(dict.fromkeys(flags, bool)))
            levels |= dict.fromkeys(flags, (False, True)) | data.design.levels
            for name in data.design.inputs:
                column = frames[-1][name]
                if name not in levels and column.dtype == float and set(column.unique()) == {0, 1}:
                    levels[name] = (0, 1)
                    frames[-1][name] = column = column.astype(int)
                common = name in levels or column.dtype == "category"
                held[name] = column.mode().iloc[0] if common else column.quantile(0.5, "lower")
        dates = {name for data in datasets for name in data.design.dates}
        return cls(frames[-1], levels, dates, held | dict(at))

    def along(self, x: str, values: Any, fixed: dict[str, Any]) -> pd.DataFrame:
        """Return rows with the values of x, and the others held."""
        return pd.DataFrame(self.held | fixed | {x: values})

    def shown(self, name: str, value: Any) -> Any:
        return _group_name(value, name in self.dates and isinstance(value, float))


def _grid(seen: Any) -> Any:
    """Rows are dense where a basis has its detail, so their quantiles join an even grid."""
    even = np.linspace(seen.min(), seen.max(), 400)
    return np.union1d(even, np.quantile(seen, np.linspace(0, 1, 400), method="nearest"))


def _set_x_axis(ax: Axes, inputs: _Inputs, x: str) -> None:
    column = inputs.frame[x]
    if (levels := inputs.levels.get(x)) is not None:
        crowded = sum(map(len, map(str, levels))) > 0.7 * canvas.letters_across(ax)
        turned: Any = {"rotation": 45, "ha": "right"} if crowded else {}
        ax.set_xticks(range(len(levels)), list(map(canvas.plain, levels)), **turned)
        ax.set_xlim(-0.5, 1.3 * len(levels) - 0.5)  # with room for the legend
    elif x in inputs.dates:
        canvas.dates(ax)
    elif column.min() > 0 and column.max() > max(10 * inputs.held[x], 50 * column.min()):
        ax.set_xscale("log")  # or nearly all the rows would lie on the axis


def _partial_residuals(
    fit: Any, inputs: _Inputs, x: str, rows: Any, fixed: dict[str, Any]
) -> tuple[Any, Any]:
    """Return some rows' x, and their residuals added to the curve."""
    own = inputs.frame.iloc[rows]
    residuals = fit.model.data.response[rows] - fit.estimate(own, groups=False).to_numpy()
    curve = fit.estimate(inputs.along(x, column := np.asarray(own[x]), fixed), groups=False)
    return column, curve.to_numpy() + residuals


def effect(
    fit: Any,
    x: str,
    by: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    points: bool = True,
    bands: Any = "auto",
    back_transform: bool = False,
    color: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the regression along one input, with its credible and predictive bands.

    The other inputs are held at their median, or their commonest level, as the title says, and the
    weight at its median. With group terms the curve and its credible band are the population's,
    and up to 100 levels of the first grouping have a thin line each.

    Parameters
    ----------
    fit : a result, a dict of results by name, or a model
        A mode has no bands. A model shows what its priors imply, with some curves from them.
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
        Show up to 2,000 rows as partial residuals: each row's residual, from the first fit, added
        to the curve. With no other inputs, those are the data themselves. Gross outliers are
        triangles at the edge.
    bands : "credible", "predictive", "both" or None
        By default both, or for several fits only the credible ones.
    back_transform : bool
        Draw y in its own units, if the formula takes its log or square root.
    color : a colour, or a list with one for each curve, optional
    label : str, optional
        The curve's name in the legend, which keeps the names that `ax` already has.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> ax = lb.plots.effect(lb.gaussian_posterior(model), "x0")
    """
    fits, at, prob = named_fits("fit", fit, label), dict(at or {}), probability("prob", prob)
    first, bands = next(iter(fits.values())), read_bands(bands, len(fits))
    design, back = first.model.data.design, asked_for(first.model.data.design, back_transform)
    grouping, by = lined_grouping(design, x, by, at)
    named = [x, *([] if by is None else [by]), *at]
    inputs = _Inputs.of([each.model.data for each in fits.values()], at)
    check_inputs(design, [name for name in named if name not in at or name not in inputs.held])
    if len(set(named)) < len(named):
        raise ValueError(f"x, by and at must name different inputs, got {listed(named)}.")
    if grouping is not None:
        labels = design.groupings[grouping].columns
        grouping = grouping if varies_within(inputs.frame, x, labels) else None
    values, codes = [None], np.zeros(len(inputs.frame), int)
    if by is not None:
        values, codes = _groups(inputs.frame[by], by in inputs.levels)
    levels = pd.Index(inputs.levels[x]) if x in inputs.levels else None
    ax, dots, entries, keys = canvas.axes(ax), [], dict[Any, Any](), dict[Any, Any]()
    shown, total = thinned(len(codes))[: None if points else 0], len(values) * len(fits)
    colors = colors_of(ax, color, len(fits) if by is None else len(values))
    for i, value in enumerate(values):
        fixed = {} if by is None else {by: value}
        for j, (name, each) in enumerate(fits.items()):
            shade = colors[j if by is None else i]
            if levels is None:
                places = _grid(inputs.frame[x].to_numpy()[codes == i])
            else:
                places = (
                    np.arange(len(levels)) + 0.7 * (i * len(fits) + j - (total - 1) / 2) / total
                )
            rows = inputs.along(x, places if levels is None else levels, fixed)
            table = predicted(each, rows, prob, bands, back_transform)
            own = (draw_bands if levels is None else draw_intervals)(ax, places, table, prob, shade)
            if levels is None and by is not None:
                own["estimate"].set_linestyle(_DASHES[j % len(_DASHES)])
            if is_prior(each) and levels is None and total == 1:
                curves = each.predictive_draws(
                    rows, _PRIOR_CURVES, noise=False, seed=0, groups=False
                )
                lines = ax.plot(places, back(curves) if back else curves, color=shade, lw=0.5)
                own["prior curves"] = lines[0]
            elif grouping is not None and total == 1 and not is_prior(each):
                own |= draw_levels(ax, each, grouping, places, rows, back)
            parts = [
                x for x in (name, None if by is None else inputs.shown(by, value)) if x is not None
            ]
            unnamed = "prior centre" if is_prior(each) else "estimate"
            entries[", ".join(map(str, parts)) or unnamed] = own.pop("estimate")
            keys = own | keys
        if (some := shown[codes[shown] == i]).size:
            place, heights = _partial_residuals(first, inputs, x, some, fixed)
            if levels is not None:
                jitter = np.random.default_rng(i).uniform(-0.15, 0.15, len(place)) / len(values)
                middle = 0.7 * (i - (len(values) - 1) / 2) / len(values)
                place = levels.get_indexer(pd.Index(place)) + middle + jitter
            plain = len(values) == 1 and (len(fits) > 1 or is_prior(first))
            shade = "0.2" if plain else colors[i]
            dots.append((place, back(heights) if back else heights, shade))
    _scatter(ax, dots)
    _set_x_axis(ax, inputs, x)
    canvas.label(ax, x, back.name if back else design.response)
    used = (name for each in fits.values() for name in each.model.data.design.population.inputs)
    others = [name for name in dict.fromkeys([*at, *used]) if name not in (x, by)]
    canvas.note(ax, "At", [f"{name} = {inputs.shown(name, inputs.held[name])}" for name in others])
    canvas.legend(ax, entries | keys, by, keep=label is not None)
    return ax
