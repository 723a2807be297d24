"""Plots of group effects: the levels in order, and each level's line."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linbayes.models.design.matrix import Design
from linbayes.models.groups.crossed import by_grouping
from linbayes.plots import canvas
from linbayes.plots.fits import chosen, need_fit

_MOST_NAMED = 40
_MOST_LINES = 100


def lined_grouping(
    design: Design, x: str, by: str | None, at: Iterable[str]
) -> tuple[int | None, str | None]:
    """Return the position of the grouping whose levels get lines, and what is left of `by`."""
    names = [grouping.name for grouping in design.groupings]
    labels = {name for g in design.groupings for name in g.columns} - set(design.population.inputs)
    if by in names and by not in design.population.inputs:
        position, by = names.index(by), None
    else:
        position = 0 if names and by is None else -1
    for name in labels & {x, by, *at}:
        raise ValueError(
            f"{name!r} only labels the levels of a grouping. Draw their lines with by= one of "
            f"{names}, or their effects by lb.plots.group_effects."
        )
    return None if position < 0 else position, by


def varies_within(inputs: pd.DataFrame, x: str, labels: Iterable[str]) -> bool:
    """Return whether any level has two values of x. If none has, its line would be made up."""
    return bool(inputs[x].groupby([inputs[name] for name in labels]).nunique().max() > 1)


def draw_levels(
    ax: Axes, fit: Any, position: int, x: Any, rows: pd.DataFrame, back: Any
) -> dict[str, Any]:
    """Draw the regression at some rows for each level of a grouping; return an artist by name."""
    design, effects = fit.model.data.design, fit.point_effects[position]
    groups = design.groups(design.reader.new_rows(rows))
    columns = list(by_grouping(groups, design.shapes))[position][1]
    shown = np.random.default_rng(0).permutation(len(effects))[:_MOST_LINES]
    curves = fit.estimate(rows, groups=False).to_numpy()[:, None] + columns @ effects[shown].T
    lines = ax.plot(
        x, back(curves) if back else curves, color="0.35", linewidth=0.6, alpha=0.5, zorder=1
    )
    some = f"{len(shown)} of {len(effects):,}" if len(shown) < len(effects) else "each"
    return {f"{some} {design.groupings[position].name}": lines[0]}


def group_effects(
    fit: Any,
    grouping: str | None = None,
    term: str | None = None,
    *,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the levels' effects in order of size, with credible intervals. Up to 40 are named.

    `grouping` and `term` are by default the first ones.

    Examples
    --------
    >>> import linbayes as lb, pandas as pd
    >>> rows = pd.DataFrame({"y": [1, 2, 5, 7, 3, 4, 9, 8], "g": list("aabbccdd")})
    >>> model = lb.Regression.from_formula("y ~ (1|g)", rows)
    >>> ax = lb.plots.group_effects(lb.gaussian_posterior(model))
    """
    need_fit("fit", fit)
    design = fit.model.data.design
    if not design.groupings:
        raise ValueError("The model has no group terms. Add one to its formula, as in (1|g).")
    grouping = design.groupings[0].name if grouping is None else grouping
    table = fit.group_effects(grouping, prob)
    terms = list(table.index.unique("term"))
    (term,) = chosen("term", [terms[0] if term is None else term], terms)
    table = table.xs(term, level="term").sort_values("mean")
    heights, few = np.arange(len(table)), len(table) <= _MOST_NAMED
    ax = canvas.axes(ax, (6.4, 1.2 + 0.2 * len(table)) if few else (6.4, 5))
    ax.axvline(0, color="0.6", linewidth=0.8)
    if fit.has_intervals:
        style: Any = {"linewidth": 1.2, "alpha": 1 if few else 0.35, "rasterized": not few}
        ax.hlines(heights, table["ci_lower"], table["ci_upper"], color="C0", **style)
    ax.plot(table["mean"], heights, "o", color="C0", markersize=4 if few else 1.5)
    if few:
        ax.set_yticks(heights, list(map(canvas.plain, table.index)))
    what = design.response if term == "intercept" else f"the weight of {term}"
    if term == "intercept" and len(terms) > 1:
        what = f"the intercept of {what}"
    note = f", with {100 * prob:g}% credible interval" * fit.has_intervals
    canvas.label(ax, f"Effect on {what}{note}", grouping if few else f"Rank of {grouping}")
    return ax
