"""Helpers that the plots share: checking that an argument is a fit, and predicting from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from linbayes.inference.results.result import Result
from linbayes.models.data.tables import listed
from linbayes.models.defaults import typical_weight
from linbayes.models.regression import Regression
from linbayes.runtime import Array


def need_fit(name: str, fit: object, alternative: str = "") -> Array:
    """Return a fit's `point`, and refuse an argument that is not a single fit."""
    if not isinstance(fit, Result):
        raise TypeError(
            f"{name} must be a fit, such as lb.sample(model){alternative}; "
            f"got {type(fit).__name__}."
        )
    return fit.point


def predicted(fit: Any, rows: pd.DataFrame, prob: float) -> pd.DataFrame:
    """Return the population's `estimate` and any bands, for rows of the median weight."""
    if not fit.has_intervals:
        return pd.DataFrame({"estimate": fit.estimate(rows, groups=False)})
    weight = typical_weight(fit.model.data)
    table: pd.DataFrame = fit.predict(rows, prob, weights=weight, groups=False)
    # Rows scatter about their level's line, so the population's predictive band would mislead.
    return table.iloc[:, :3] if fit.model.data.design.groupings else table


def column_sds(model: Regression) -> Array:
    """Return the standard deviation of each column of Φ, as its weight is reported."""
    root, expansion = model.data.summary.plain.root[:, :-1], model.data.design.expansion
    if expansion is not None:
        root = np.linalg.solve(expansion[1:, 1:].T, root.T).T
    return np.asarray(np.linalg.norm(root, axis=0) / np.sqrt(model.problem.count))


def chosen(argument: str, wanted: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the names that an argument asks for: one or more, all of them known."""
    names = list(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted))
    if not names or (absent := [name for name in names if name not in known]):
        got = listed(absent) if names else "none"
        raise ValueError(f"{argument} must be among {listed(known, 20)}; got {got}.")
    return names
