"""A regression curve with its credible and predictive bands."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes


def draw_bands(
    ax: Axes, x: Any, predicted: pd.DataFrame | pd.Series, prob: float, color: Any = "C0"
) -> dict[str, Any]:
    """Draw the output of a result's `predict` over x, unsmoothed, and return the artists by name.

    A Series, which a mode gives, is a line alone. A band whose columns are absent is left out.
    """
    table = predicted.to_frame("estimate") if isinstance(predicted, pd.Series) else predicted
    x = np.asarray(x)
    artists: dict[str, Any] = {}
    (artists["estimate"],) = ax.plot(x, table["estimate"].to_numpy(), color=color, zorder=3)
    for prefix, name, alpha in (("ci", "credible", 0.3), ("pi", "predictive", 0.12)):
        if f"{prefix}_lower" in table:
            lower, upper = table[[f"{prefix}_lower", f"{prefix}_upper"]].to_numpy().T
            band = ax.fill_between(x, lower, upper, color=color, alpha=alpha, linewidth=0)
            artists[f"{100 * prob:g}% {name}"] = band
    return artists
