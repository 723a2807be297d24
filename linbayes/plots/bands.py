"""Predictions with their credible and predictive bands, along a curve or at separate places."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_rgb

from linbayes.arguments import choice

_BANDS = {"both": ("ci", "pi"), "credible": ("ci",), "predictive": ("pi",), None: ()}


def read_bands(bands: Any, fits: int) -> tuple[str, ...]:
    """Check the argument `bands`, and return the prefixes of their columns."""
    choice("bands", bands, "auto", *_BANDS)
    return _BANDS[("both" if fits == 1 else "credible") if bands == "auto" else bands]


def colors_of(ax: Axes, color: Any, count: int) -> list[Any]:
    """Check the argument `color`, and return one for each curve; by default the next unused."""
    if color is None:
        used = {to_rgb(line.get_color()) for line in ax.lines}
        cycle = sorted((f"C{i}" for i in range(10)), key=lambda each: to_rgb(each) in used)
        return [cycle[i % len(cycle)] for i in range(count)]
    colors = [color] * count if is_color_like(color) or not np.ndim(color) else list(color)
    if len(colors) != count or not all(map(is_color_like, colors)):
        raise ValueError(f"color must be a colour or a list of {count}, got {color!r:.60}.")
    return colors


def draw_bands(ax: Axes, x: Any, table: pd.DataFrame, prob: float, color: Any) -> dict[str, Any]:
    """Draw a table of predictions over x, unsmoothed, and return the artists by name.

    A band whose columns are absent is left out.
    """
    x = np.asarray(x)
    artists: dict[str, Any] = {}
    (artists["estimate"],) = ax.plot(x, table["estimate"].to_numpy(), color=color, zorder=3)
    for prefix, name, alpha in (("ci", "credible", 0.3), ("pi", "predictive", 0.12)):
        if f"{prefix}_lower" in table:
            lower, upper = table[[f"{prefix}_lower", f"{prefix}_upper"]].to_numpy().T
            band = ax.fill_between(x, lower, upper, color=color, alpha=alpha, linewidth=0)
            artists[f"{100 * prob:g}% {name}"] = band
    return artists


def draw_intervals(
    ax: Axes, x: Any, table: pd.DataFrame, prob: float, color: Any
) -> dict[str, Any]:
    """Draw a table of predictions at separate positions, as `draw_bands` does along a curve."""
    color = tuple(0.65 * part for part in to_rgb(color))  # to stand out from a crowd of points
    style: dict[str, Any] = {"color": color, "markerfacecolor": "white", "zorder": 3}
    artists: dict[str, Any] = {"estimate": ax.plot(x, table["estimate"], "o", **style)[0]}
    for prefix, name, width in (("ci", "credible", 4), ("pi", "predictive", 1)):
        if f"{prefix}_lower" in table:
            bounds = table[f"{prefix}_lower"], table[f"{prefix}_upper"]
            artists[f"{100 * prob:g}% {name}"] = ax.vlines(x, *bounds, color=color, linewidth=width)
    return artists
