"""What the plots read from a fit of any kind."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linbayes.inference.analytic.components import PrincipalComponents
from linbayes.inference.analytic.posterior import GaussianPosterior
from linbayes.inference.modes.path import RegularizationPath
from linbayes.inference.results.posterior import Posterior
from linbayes.inference.results.prediction import over_rows, regression
from linbayes.inference.results.result import Result
from linbayes.models.data.tables import listed
from linbayes.models.defaults import typical_weight
from linbayes.models.regression import Regression
from linbayes.runtime import Array


def need_fit(name: str, fit: object, alternative: str = "") -> None:
    """Refuse an argument that is not a single fit."""
    if isinstance(fit, RegularizationPath):
        raise TypeError(
            f"{name} must be a single fit, and a RegularizationPath has one for each penalty. "
            "Choose one with lb.find_map(path.model, penalty=...), or draw them all with "
            "lb.plots.path(path)."
        )
    if not isinstance(fit, Result | PrincipalComponents):
        raise TypeError(
            f"{name} must be a fit, such as lb.sample(model){alternative}; "
            f"got {type(fit).__name__}."
        )


def has_intervals(fit: object) -> bool:
    """Return whether a fit is a posterior, as against a single point."""
    return isinstance(fit, Posterior | GaussianPosterior)


def predicted(fit: Any, rows: pd.DataFrame | None = None, prob: float = 0.95) -> pd.DataFrame:
    """Return the `estimate` and any bands, at the median weight, by default for the fit's rows."""
    if not has_intervals(fit):
        return pd.DataFrame({"estimate": fit.predict(rows)})
    table: pd.DataFrame = fit.predict(rows, prob, weights=typical_weight(fit.model.data))
    return table


def estimated(fit: Any, rows: pd.DataFrame) -> Array:
    """Return the estimate alone, which for draws costs far less than its bands."""
    if not isinstance(fit, Posterior):
        return predicted(fit, rows)["estimate"].to_numpy()
    mean = partial(regression, fit.flat.mean(axis=0))
    return np.asarray(over_rows(fit.model.problem, rows, mean))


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
