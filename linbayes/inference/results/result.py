"""The protocol of every kind of result: all that plots, prediction and storage may ask of one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from html import escape
from os import PathLike
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from linbayes.arguments import choice, probability
from linbayes.inference.results.prediction import over_rows, regression
from linbayes.inference.results.questions import contrasts
from linbayes.inference.results.questions.averages import Linear
from linbayes.inference.results.questions.back_transform import asked_for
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
    def scales(self) -> pd.Series[float]:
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

    def estimate(
        self, new: Any = None, *, groups: bool = True, back_transform: bool = False
    ) -> Any:
        """Return the regression function of `point` at new rows, or the training rows.

        `groups=False` leaves out the group effects, as does a new level.
        """
        return self._evaluate(self.point, self.point_effects, new, groups, back_transform)

    def _evaluate(
        self,
        working: Array,
        effects: Any,
        new: Any,
        groups: bool,
        back_transform: bool,
        **options: Any,
    ) -> Any:
        back = asked_for(self.model.data.design, back_transform)
        rows = self.model.data if new is None else new
        function = partial(regression, working, effects=effects)
        then = None if back is None else lambda values, *_: back(values)
        found = over_rows(self.model.problem, rows, function, groups=groups, then=then, **options)
        return found.rename(back.name) if back and found.ndim == 1 else found

    def predict(self, new: Any = None, *, groups: bool = True, back_transform: bool = False) -> Any:
        """Return the regression function at new rows, or the training rows, as a Series.

        `back_transform=True` undoes a log or a square root of the response.
        """
        return self.estimate(new, groups=groups, back_transform=back_transform)

    def contrast(
        self,
        x: str,
        values: Sequence[Any] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        over: Any = None,
        at: Mapping[str, Any] | None = None,
        prob: float = 0.95,
        back_transform: bool = False,
        groups: bool = True,
        pairwise: bool = False,
    ) -> pd.DataFrame:
        """Return the average change in the regression when every row's x is set to other values.

        Parameters
        ----------
        x : str
            An input, as named in the table. It acts through every term that uses it.
        values : sequence, optional
            Each is compared with the first. By default a factor's levels, or x's only two values.
        by : name or names, optional
            Columns within whose values to average.
        over : table, optional
            The rows to average over, all alike; by default the training rows.
        at : dict, optional
            Values that override other inputs. A list of values gives an answer for each.
        prob : float
            The probability of the equal-tailed interval.
        back_transform : bool
            Give the change in y's own units, if the formula takes its log or square root.
        groups : bool
            False leaves out the group effects, so that the answer is the population's.
        pairwise : bool
            Give the differences between the answers for each two values of `by`.

        Returns
        -------
        DataFrame
            `estimate`, `sd`, `ci_lower`, `ci_upper`, and `p_positive`, the probability that the
            change is above zero. A mode has only `estimate`.

        Examples
        --------
        >>> import linbayes as lb
        >>> rows = {"y": [1.0, 1.2, 0.8, 3.1, 2.9, 3.0], "g": list("aaabbb")}
        >>> model = lb.Regression.from_formula("y ~ g", rows, prior=lb.Flat())
        >>> lb.gaussian_posterior(model).contrast("g").estimate.round(2).to_dict()
        {'b - a': 2.0}
        """
        question = contrasts.Question(self, x, by, over, at, prob, back_transform, groups, pairwise)
        return contrasts.contrast(question, values)

    def slope(
        self,
        x: str,
        *,
        by: str | Sequence[str] | None = None,
        over: Any = None,
        at: Mapping[str, Any] | None = None,
        prob: float = 0.95,
        back_transform: bool = False,
        groups: bool = True,
        pairwise: bool = False,
    ) -> pd.DataFrame:
        """Return the average derivative of the regression in a numeric input; for a date, per day.

        The arguments and the table are those of `contrast`, and `at` may also set x itself.

        Examples
        --------
        >>> import linbayes as lb
        >>> rows = {"x": [0, 1, 2, 3, 4], "y": [0.0, 1.01, 3.99, 9.0, 16.01]}
        >>> model = lb.Regression.from_formula("y ~ I(x**2)", rows, prior=lb.Flat())
        >>> lb.gaussian_posterior(model).slope("x", at={"x": [1, 3]}).estimate.round(1).tolist()
        [2.0, 6.0]
        """
        return contrasts.slope(
            contrasts.Question(self, x, by, over, at, prob, back_transform, groups, pairwise)
        )

    def _joint_draws(self, size: int) -> tuple[Array, list[Array], list[Array]]:
        """Return `point`, the effects and each grouping's Λ, along a first axis of draws.

        A fit that holds no draws makes `size` of them, or gives its one point.
        """
        effects = [own[None] for own in self.point_effects]
        return self.point[None], effects, [np.zeros((1, *x.shape[-1:] * 2)) for x in effects]

    def _linear_answer(self, linear: Linear, prob: float) -> dict[str, Any]:
        """Return the columns of a contrast that is linear in the weights and the effects."""
        working, effects, roots = self._joint_draws(1)
        counts = [
            x.shape[1] // own.shape[2] for x, own in zip(linear.effects, effects, strict=True)
        ]
        values = linear.columns @ working[:, 1:].T + linear.offset[:, None]
        extended = contrasts.with_new_levels(effects, roots, counts)
        for columns, own in zip(linear.effects, extended, strict=True):
            used = np.unique(columns.indices)
            values += columns[:, used] @ own.reshape(len(own), -1)[:, used].T
        one = {"estimate": values[:, 0]}
        return contrasts.draws_table(values, prob) if len(working) > 1 else one

    def curves(self, new: Any, n: int = 20, seed: Any = None) -> Any:
        """Return n draws of the regression function at new rows, one to a column."""
        raise TypeError(f"A {type(self).__name__} has no posterior to draw curves from.")

    def _residuals(self) -> pd.Series[float]:
        data = self.model.data
        batch = data.rows.whole("Scoring each row")
        parts = batch.reduce(lambda x: [residuals(self.point, x, self.point_effects)], list.__add__)
        return pd.Series(np.concatenate(parts), data.index)

    def standardized_residuals(self) -> pd.Series[float]:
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
