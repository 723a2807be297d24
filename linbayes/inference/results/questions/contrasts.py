"""`contrast` and `slope`: which change to make to an input, and the table of its effect."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linbayes.arguments import choice, probability, refuse_if_large
from linbayes.exceptions import DataWarning, warn
from linbayes.inference.results.questions.averages import Change, Linear, Terms
from linbayes.inference.results.questions.back_transform import asked_for
from linbayes.inference.results.questions.scenarios import (
    Cells,
    as_given,
    cells_of,
    check_inputs,
    with_value,
)
from linbayes.models.data.tables import as_level, listed
from linbayes.models.design.factors import Column
from linbayes.progress import progress
from linbayes.runtime import Array

_STEP = 3e-5
"""Central differences over this share of an input's sd err by about 1e-9."""
_DRAWS = 4000


def draws_table(values: Array, prob: float) -> dict[str, Any]:
    """Return the columns of the answer, given its draws along the last axis."""
    lower, upper = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
    moments = {"estimate": values.mean(axis=1), "sd": values.std(axis=1, ddof=1)}
    return moments | {"ci_lower": lower, "ci_upper": upper, "p_positive": (values > 0).mean(axis=1)}


def with_new_levels(effects: Sequence[Array], roots: Sequence[Array], counts: Any) -> list[Array]:
    """Extend draws of each grouping's effects to `counts` levels, by draws from the population."""
    rng, found = np.random.default_rng(0), []
    for own, root, count in zip(effects, roots, counts, strict=True):
        white = rng.standard_normal((len(own), count - own.shape[1], own.shape[2]))
        found.append(np.concatenate([own, white @ root.mT], axis=1) if white.size else own)
    return found


@dataclass(frozen=True)
class Question:
    """The arguments that `contrast` and `slope` share."""

    fit: Any
    x: str
    by: str | Sequence[str] | None
    over: Any
    at: Mapping[str, Any] | None
    prob: float
    back_transform: bool
    groups: bool
    pairwise: bool

    def __post_init__(self) -> None:
        self.fit.point  # noqa: B018  (a path has none, and says so)
        if not isinstance(self.at, Mapping | None):
            raise TypeError(f"at must be a dict from inputs to values, got {self.at!r:.60}.")
        check_inputs(self.fit.model.data.design, [self.x, *(self.at or ())])
        probability("prob", self.prob)
        choice("groups", self.groups, True, False)
        choice("pairwise", self.pairwise, True, False)

    @property
    def terms(self) -> Terms:
        """The terms that the answer depends on."""
        name = None if self.back_transform else self.x
        return Terms.of(self.fit.model.data.design, self.groups, name)

    def answer(
        self, terms: Terms, needed: Any, label: str, names: list[str], change: Callable[..., Change]
    ) -> pd.DataFrame:
        """Tabulate `change(cells, k)` for the k-th of the names, in each cell and at each `at`."""
        data, at = self.fit.model.data, dict(self.at or {})
        tables, keys, order = [], [], list[int]()
        by = [self.by] if isinstance(self.by, str) else list(self.by or ())
        if both := set(by) & set(at):
            raise ValueError(f"by and at both name {listed(both)}. Give at a list of its values.")
        grids = {name: list(values) for name, values in at.items() if np.ndim(values)}
        if not all(grids.values()):
            raise ValueError("at has an empty list of values. Give at least one.")
        for values in product(*grids.values()):
            point = dict(zip(grids, values, strict=True))
            cells = cells_of(data, needed, by, self.over, at | point)
            size = len(cells.labels) ** (1 + self.pairwise) * (2 * _DRAWS + data.design.width)
            refuse_if_large(f"{len(cells.labels):,} values of by", size, 2, "Put them in bins.")
            labels, combined = cells.labels, sparse.eye_array(len(cells.labels), format="csr")
            if self.pairwise:
                labels, combined = _pairs(labels[by])
            for k, name in enumerate(names):
                index = labels.assign(**point).assign(**{label: name})
                keys.append(index[list(dict.fromkeys([*point, *by, label]))])
                tables.append(self._table(terms, cells, change(cells, k), combined))
            # A cell's rows are put together.
            place = len(order) + np.arange(len(names) * len(labels)).reshape(len(names), -1)
            order += place.T.ravel().tolist()
        index = pd.concat(keys, ignore_index=True)
        table = pd.concat(tables).set_index([index[name] for name in index]).iloc[order]
        return table.droplevel(-1) if index.shape[1] > 1 and label == "slope" else table

    def _table(self, terms: Terms, cells: Cells, change: Change, combined: Any) -> pd.DataFrame:
        """Tabulate some linear combinations of the cells' answers."""
        fit, terms = self.fit, terms.with_levels_of(change[:2])
        back = asked_for(terms.whole, self.back_transform)
        if back is None or fit.model.aliased:
            columns, offset, each = terms.linear(cells, change)
            linear = Linear(combined @ columns, combined @ offset, [combined @ x for x in each])
            _warn_if_unidentified(fit.model, linear)
        if back is None:
            return pd.DataFrame(fit._linear_answer(linear, self.prob))
        working, effects, roots = fit._joint_draws(_DRAWS)
        if terms.groupings:
            effects = with_new_levels(effects, roots, [x for x, _ in terms.design.shapes])
        with progress("Averaging", len(cells.table), " rows") as bar:
            values = combined @ terms.transformed(cells, change, back, working, effects, bar)
        one = {"estimate": values[:, 0]}
        return pd.DataFrame(draws_table(values, self.prob) if fit.has_intervals else one)


def _pairs(labels: pd.DataFrame) -> tuple[pd.DataFrame, Any]:
    """Return the names of each later cell less each earlier one, and the matrix that subtracts."""
    if len(labels) < 2:
        raise ValueError("pairwise=True compares the values of by=, which must have at least two.")
    (earlier, later), text = np.triu_indices(len(labels), 1), labels.astype(object).map(str)
    names = text.iloc[later].reset_index(drop=True) + " - " + text.iloc[earlier].to_numpy()
    cells = sparse.eye_array(len(labels), format="csr")
    return names, cells[later] - cells[earlier]


def _warn_if_unidentified(model: Any, linear: Linear) -> None:
    if model.aliased:
        aliasing = model.problem.aliasing
        if (broken := aliasing.broken_by(aliasing.centre + linear.columns).any(axis=0)).any():
            warn(
                f"The training rows cannot identify this change: in them "
                f"{listed(np.array(model.aliased)[broken])} is constant or follows other columns, "
                "and its effect is taken as 0. Remove one of the terms that go together.",
                DataWarning,
            )


def _levels(data: Any, x: str) -> list[Any]:
    """Return the values to compare by default: all the levels, or a number's only two."""
    design = data.design
    if x in design.levels:
        return list(design.levels[x])
    if (design.reader.kinds or {}).get(x) == "boolean":
        return [False, True]
    seen = () if data.table is None else np.sort(pd.unique(np.asarray(data.table.column(x))))
    if len(seen) != 2:
        raise ValueError(
            f"{x!r} is not a factor, so say which values to compare, as in "
            f"contrast({x!r}, (30, 40)). For the change per unit, use slope({x!r})."
        )
    return [as_level(v) if isinstance(v, float) else v for v in as_given(design, x, seen)]


def contrast(question: Question, values: Any) -> pd.DataFrame:
    """Return the table of `Result.contrast`."""
    data, x, terms = question.fit.model.data, question.x, question.terms
    if x in (question.at or ()):
        raise ValueError(f"at names {x!r}, which the contrast sets. Give its values as values=.")
    values = _levels(data, x) if values is None else values
    if not np.ndim(values) or len(values) < 2:
        raise ValueError(f"values must list at least two values of {x!r}, got {values!r:.60}.")
    (first, *others), reader = values, data.design.reader

    def change(cells: Cells, k: int) -> Change:
        return Change(*(with_value(reader, cells.table, x, v) for v in (first, others[k])))

    names = [f"{other} - {first}" for other in others]
    return question.answer(terms, set(terms.design.inputs) - {x}, "contrast", names, change)


def _differences(cells: Cells, x: str, seen: Array, step: float) -> Change:
    """Move x a little each way. A positive x, which may be logged, moves by a share of itself."""
    table, place = cells.table, cells.table.names.index(x)
    values = table.values[:, place]
    half = np.full(len(values), seen.std() or abs(seen[0]) or 1)
    half = step * (np.minimum(half, values) if min(seen.min(), values.min()) > 0 else half)
    below, above = (replace(table, values=table.values.copy()) for _ in range(2))
    below.values[:, place], above.values[:, place] = values - half, values + half
    return Change(below, above, 1 / (above.values[:, place] - below.values[:, place]))


def slope(question: Question) -> pd.DataFrame:
    """Return the table of `Result.slope`."""
    data, x, terms = question.fit.model.data, question.x, question.terms
    design, reader = terms.design, data.design.reader
    labels = {name for grouping in data.design.groupings for name in grouping.columns}
    flag = (reader.kinds or {}).get(x) == "boolean"
    if x in design.levels or flag or x in reader.labels or (x in labels and question.groups):
        raise ValueError(f"{x!r} has levels, and so no slope. Use contrast({x!r}).")
    own = [f for i, f in enumerate(design.factors) if x in design.inputs_of([i])]
    if all(isinstance(f.source, Column) for f in own) and not question.back_transform:
        # Every column is then straight in x.
        def unit(cells: Cells, _: int) -> Change:
            return Change(*(with_value(reader, cells.table, x, v) for v in (0.0, 1.0)))

        return question.answer(terms, set(design.inputs) - {x}, "slope", [x], unit)
    # A step past the last row is no extrapolation to warn of.
    quiet = tuple(replace(factor, warns=False) for factor in design.factors)
    terms = replace(terms, design=replace(design, factors=quiet))

    def change(cells: Cells, _: int) -> Change:
        seen = (data.table or cells.table).column(x)
        near, far = (_differences(cells, x, seen, step) for step in (_STEP, 2 * _STEP))
        if any(f.kind == "plain" and hasattr(f.source, "inputs") for f in own):
            _refuse_jumps(x, terms.with_levels_of([cells.table]), cells, near, far)
        return near

    return question.answer(terms, design.inputs, "slope", [x], change)


def _refuse_jumps(x: str, terms: Terms, cells: Cells, near: Change, far: Change) -> None:
    """At a jump or an infinite slope, a quotient of differences depends on the step."""
    remedy = f"Compare two values by contrast({x!r}, (a, b)), or choose other rows by at= or over=."
    try:
        one, other = (np.column_stack(terms.linear(cells, each)[:2]) for each in (near, far))
    except ValueError as error:
        raise ValueError(f"The regression has no slope in {x!r} at some rows. {remedy}") from error
    sizes = np.abs(one).max(axis=0)
    if (np.abs(one - other) > 0.2 * sizes + 1e-9 * np.max(near.factors)).any():
        raise ValueError(f"The regression jumps at some rows' {x!r}, so it has no slope. {remedy}")
