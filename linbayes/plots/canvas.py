"""What every plot shares: its axes, and the user's names shown as plain text."""

from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.lines import Line2D


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(name: object) -> str:
    """Return a name as text that matplotlib shows as written, not as mathematics."""
    return str(name).replace("$", r"\$")


def letters_across(ax: Axes, side: int = 0) -> int:
    """Return about how many letters fit across the axes or, with `side=1`, up them."""
    return int(ax.bbox.size[side] / ax.figure.dpi * 135 / plt.rcParams["font.size"])


def _wrapped(name: object, width: int) -> str:
    text = str(name)
    return plain(text if len(text) <= width else fill(text, max(width, 12), break_long_words=False))


def label(ax: Axes, x: object = None, y: object = None, title: object = None) -> None:
    """Name the axes and the plot, in plain text that is wrapped to their size."""
    wide, high = letters_across(ax), letters_across(ax, 1)
    parts = (x, ax.set_xlabel, wide + 6), (y, ax.set_ylabel, high + 6), (title, ax.set_title, wide)
    for name, setter, width in parts:
        if name is not None:
            setter(_wrapped(name, width))


def note(ax: Axes, opening: str, items: list[str]) -> None:
    """Give as many of the items as two lines hold, as a small title, unless there is a title."""
    width, shown = int(1.15 * letters_across(ax)), len(items)
    while shown > 1 and len(", ".join(items[:shown])) > 2 * width - 25:
        shown -= 1
    text = "\0".join(items[:shown]) + f"\0and {len(items) - shown:,} more" * (shown < len(items))
    # Lines break between the items only.
    text = fill(text.replace(" ", "\1").replace("\0", ", "), width - 3, break_long_words=False)
    if items and not ax.get_title():
        ax.set_title(plain(f"{opening} {text}".replace("\1", " ")), size="small", color="0.35")


def dates(ax: Axes) -> None:
    """Show the x axis, of days since 1970, as dates that are turned so as not to overlap."""
    ax.xaxis_date()
    ax.tick_params("x", rotation=30)


def legend(
    ax: Axes,
    entries: dict[Any, Any],
    title: object = None,
    beside: bool = False,
    keep: bool = False,
) -> None:
    """Add a legend from names to artists, in plain text. A name may begin with an underscore.

    With `keep`, the entries of an earlier legend stay. In small axes it is smaller.
    """
    small, width = letters_across(ax) < 50, letters_across(ax)
    shown = {_wrapped(name, width if beside else width * 2 // 3): x for name, x in entries.items()}
    if keep and (old := ax.get_legend()):
        shown = (
            dict(zip((x.get_text() for x in old.texts), old.legend_handles, strict=True)) | shown
        )
        shown = dict(sorted(shown.items(), key=lambda entry: not isinstance(entry[1], Line2D)))
    style: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    if small:
        style |= {"fontsize": "x-small", "title_fontsize": "x-small", "handlelength": 1.2}
        style |= {"labelspacing": 0.2, "handletextpad": 0.4, "borderaxespad": 0.2}
    heading = None if title is None else plain(title)
    ax.legend(
        list(shown.values()), list(shown), title=heading, edgecolor="none", framealpha=0.6, **style
    )
