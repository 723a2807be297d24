"""The protocol of every kind of result: all that plots, prediction and storage may ask of one."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from html import escape
from os import PathLike
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from linbayes.arguments import choice, probability
from linbayes.inference.results.prediction import over_rows, regression
from linbayes.inference.results.residuals import residuals
from linbayes.models.assumptions import Assumptions
from linbayes.models.design.matrix import Design
from linbayes.models.design.terms import smooth_columns
from linbayes.models.regression import Regression
from linbayes.models.resistant import NORMAL_MAD
from linbayes.runtime import Array, freeze


@lru_cache(maxsize=8)
def _index(labels: tuple[str, ...]) -> pd.Index:
    return pd.Index(labels, name="term")


def term_index(labels: Iterable[str]) -> pd.Index:
    """Return the labels as an index. Making one anew takes a tenth of a small fit."""
    return _index(tuple(labels)).view()


def effect_labels(design: Design) -> list[str]:
    """Return a name for each group effect, such as "Subject[308]: Days"."""
    return [
        f"{g.name}[{level}]: {term}"
        for g in design.groupings
        for level in g.level_names
        for term in g.terms
    ]


def listed_rows(count: int, model: Regression) -> Any:
    """Flag the rows of a table that begins with the coefficients, except for smooths' weights."""
    hidden = np.flatnonzero(smooth_columns(model.data.design))
    return ~np.isin(np.arange(count) - model.problem.first, hidden)


def tabulate(table: pd.DataFrame, model: Regression, all: bool) -> pd.DataFrame:
    """Finish a summary: add the column `aliased` if any term is, and show smooths only if asked."""
    choice("all", all, True, False)
    if aliased := model.assumptions.aliased:
        table["aliased"] = np.isin(np.arange(len(table)) - model.problem.first, aliased)
    shown = listed_rows(len(table), model)
    return table if all or shown.all() else table[shown]


def learned_taus(assumed: Assumptions, learned: dict[str, float]) -> tuple[Any, dict[str, float]]:
    """Return the scale named `tau`, if there is one, and the other blocks' learned scales."""
    named = (b for b in assumed.blocks if b.name == "tau" and isinstance(b.tau, float))
    fixed = (block.tau for block in named if block.has_one_scale or len(assumed.blocks) == 1)
    others = {name: x for name, x in learned.items() if name not in ("sigma", "nu", "tau")}
    return learned.get("tau", next(fixed, None)), others


def robust_sd(values: Any) -> float:
    """Return the MAD/0.6745 or, if most values tie, their mean distance from the median."""
    gaps = np.abs(values - np.median(values))
    return float(np.median(gaps) / NORMAL_MAD or np.mean(gaps) or 1)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """An immutable fit of `model`. Its dataclass fields are all that is saved or pickled.

    Every kind has `point`, and the rest follows from it. A kind that `has_intervals` also has
    `summary`, takes `prob` and `weights` in `predict`, and draws `curves`.
    """

    model: Regression
    has_intervals: ClassVar[bool] = False

    @property
    def point(self) -> Array:
        """The one best fit: the intercept, then the weights on the design's working columns."""
        raise NotImplementedError

    @property
    def _learned(self) -> dict[str, Any]:
        """The value of each free scale, or None for one that the fit does not use."""
        return {}

    @property
    def scales(self) -> "pd.Series[float]":
        """σ, any ν, and the scale of each shrinkage prior and smooth; for draws, their means."""
        return pd.Series(self.model.assumptions.scales(self._learned), dtype=float, name="scale")

    @property
    def point_effects(self) -> tuple[Array, ...]:
        """The group effects that go with `point`: levels × terms for each grouping."""
        return ()

    def _effect_columns(self, position: int, prob: float) -> dict[str, Any]:
        """Return the columns of `group_effects` for one grouping."""
        return {"mean": self.point_effects[position].ravel()}

    def group_effects(self, grouping: str, prob: float = 0.95) -> pd.DataFrame:
        """Return the summary of a grouping's effects, indexed by level and term."""
        known = self.model.data.design.groupings
        if grouping not in (names := [each.name for each in known]):
            raise ValueError(f"The model has no grouping {grouping!r}. It has {names or 'none'}.")
        own = known[position := names.index(grouping)]
        index = pd.MultiIndex.from_product([own.level_names, own.terms], names=["level", "term"])
        return pd.DataFrame(self._effect_columns(position, probability("prob", prob)), index)

    def _with_effects(self, table: pd.DataFrame, prob: float) -> pd.DataFrame:
        """Return a summary with a row for each group effect after its own."""
        design = self.model.data.design
        parts = [self.group_effects(grouping.name, prob) for grouping in design.groupings]
        if not parts:
            return table
        effects = pd.concat(parts).set_axis(effect_labels(design))
        return pd.concat([table, effects.assign(aliased=False)[table.columns]])

    def estimate(self, new: Any = None, *, groups: bool = True) -> Any:
        """Return the regression function of `point` at new rows, or the training rows.

        `groups=False` leaves out the group effects, as does a new level.
        """
        rows = self.model.data if new is None else new
        function = partial(regression, self.point, effects=self.point_effects)
        return over_rows(self.model.problem, rows, function, groups=groups)

    def predict(self, new: Any = None, *, groups: bool = True) -> Any:
        """Return the regression function at new rows, or the training rows, as a Series."""
        return self.estimate(new, groups=groups)

    def curves(self, new: Any, n: int = 20, seed: Any = None) -> Any:
        """Return n draws of the regression function at new rows, one to a column."""
        raise TypeError(f"A {type(self).__name__} has no posterior to draw curves from.")

    def _residuals(self) -> "pd.Series[float]":
        data = self.model.data
        batch = data.rows.whole("Scoring each row")
        return pd.Series(residuals(self.point, batch, self.point_effects), data.index)

    def standardized_residuals(self) -> "pd.Series[float]":
        """Return the training rows' √weight × residual, less its median, in robust sds."""
        values = self._residuals()
        return (values - values.median()) / robust_sd(values)

    def save(self, path: str | PathLike[str], *, rows: bool = True) -> None:
        """Write the fit to one NetCDF file, atomically. `linbayes.load` reads it back.

        The file holds the training rows if they are in memory. `rows=False` leaves them out; the
        loaded fit then still predicts and summarises.
        """
        from linbayes.inference.storage.files import save

        save(self, path, rows=rows)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.values():
            parts = value.values() if isinstance(value, dict) else value
            freeze(*parts if isinstance(value, dict | tuple) else [value])
        self.__dict__.update(state)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
