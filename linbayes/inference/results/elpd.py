"""Cross-validated scores, as ArviZ's records. ArviZ is slow to load, so import this late."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from linbayes.inference.results.questions.back_transform import BackTransform, find_back_transform
from linbayes.models.dataset import Dataset
from linbayes.runtime import Array


class Scored(NamedTuple):
    """The response that a score is of, which `compare` checks."""

    name: str
    values: Array
    labels: Any
    back: BackTransform | None

    @classmethod
    def of(cls, data: Dataset) -> Scored:
        """Return that of a model's rows."""
        data.rows.whole("Cross-validation")
        return cls(
            data.design.response, data.response, data.index, find_back_transform(data.design)
        )


@dataclass(kw_only=True, repr=False)
class Score:
    """What the records have besides ArviZ's fields."""

    scored: Scored

    @classmethod
    def of(cls, data: Dataset, elpd_i: Any, **more: Any) -> Self:
        """Total each row's log density. Arrays by row get the dimension `obs`."""
        with np.errstate(invalid="ignore"):
            se = np.sqrt(len(elpd_i) * np.var(np.asarray(elpd_i), ddof=int(len(elpd_i) > 1)))
        known: dict[str, Any] = {"elpd": float(elpd_i.sum()), "se": float(se), "elpd_i": elpd_i}
        known |= {"n_data_points": len(elpd_i), "scale": "log", "n_samples": 0, "warning": False}
        known |= {"good_k": None, "scored": Scored.of(data)}
        for name, value in (known := known | more).items():
            if isinstance(value, np.ndarray):
                known[name] = xr.DataArray(value, {"obs": data.observations}, name="y")
        return cls(**known)


@dataclass(kw_only=True, repr=False)
class LOO(Score, ELPDDataLOO):  # type: ignore[misc]
    """PSIS, with `refitted` flags for the rows that were refitted. Their `pareto_k` is 0."""

    refitted: Any = None

    def _header(self) -> str:
        count = int(self.refitted.sum())
        return str(super()._header()) + f"\n{count} refitted for a high Pareto k." * bool(count)


@dataclass(kw_only=True, repr=False)
class KFold(Score, ELPDDataLOOKFold):  # type: ignore[misc]
    """k-fold cross-validation, with the number of each row's fold in `folds`."""

    folds: Any = None


@dataclass(kw_only=True, repr=False)
class ClosedFormLOO(Score, ELPDDataLOO):  # type: ignore[misc]
    """Each row as predicted from all the others, by the closed form.

    Attributes
    ----------
    estimate, residual, sd : Series
        The prediction, y minus it, and its standard deviation given σ, noise included. That is
        the scale of the t.
    dof : Series
        The t's degrees of freedom; infinite if σ was given.
    elpd_i : Series
        The log density of each y.
    elpd, se : float
        Their sum, and its standard error.
    p : float
        The effective number of parameters: how far `elpd` falls short of the full fit's.
    mse : float
        The weighted mean of the squared residuals.
    """

    estimate: pd.Series
    residual: pd.Series
    sd: pd.Series
    dof: pd.Series
    mse: float

    def __str__(self) -> str:
        return (
            f"Closed-form leave-one-out, {len(self.elpd_i):,} rows\n"
            f"elpd = {self.elpd:.2f} (se {self.se:.2f}), p = {self.p:.2f}, mse = {self.mse:.4g}"
        )
