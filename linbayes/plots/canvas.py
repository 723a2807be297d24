"""What every plot shares: its axes, and the user's names shown as plain text."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(name: object) -> str:
    """Return a name as text that matplotlib shows as written, not as mathematics."""
    return str(name).replace("$", r"\$")


def label(ax: Axes, x: object = None, y: object = None, title: object = None) -> None:
    """Name the axes and the plot, in plain text."""
    for name, setter in ((x, ax.set_xlabel), (y, ax.set_ylabel), (title, ax.set_title)):
        if name is not None:
            setter(plain(name))


def dates(ax: Axes) -> None:
    """Show the x axis, of days since 1970, as dates that are turned so as not to overlap."""
    ax.xaxis_date()
    ax.tick_params("x", rotation=30)


def legend(ax: Axes, entries: dict[Any, Any], title: object = None, beside: bool = False) -> None:
    """Add a legend from names to artists, in plain text. A name may begin with an underscore."""
    heading = None if title is None else plain(title)
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    names = list(map(plain, entries))
    ax.legend(list(entries.values()), names, title=heading, frameon=False, **place)
