"""The residuals against the fitted values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from linbayes.arguments import positive
from linbayes.plots import canvas
from linbayes.plots.fits import need_fit, thinned

_MOST_LABELS = 8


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
    near = np.flatnonzero(~far)[thinned(int(np.sum(~far)))]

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
