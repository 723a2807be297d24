"""Averages of the change in the regression function between two versions of some rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from linbayes.inference.results.prediction import regression
from linbayes.inference.results.questions.back_transform import BackTransform
from linbayes.inference.results.questions.scenarios import Cells
from linbayes.models.data.tables import Table
from linbayes.models.design.groups import labels_in
from linbayes.models.design.matrix import Design
from linbayes.models.groups.crossed import indicators
from linbayes.runtime import Array, thread_map

_CELLS_ENCODED, _CELLS_PER_TASK = 2_000_000, 100_000


class Change(NamedTuple):
    """Each row goes from `before` to `after`, and its change counts `factors` times its share."""

    before: Table
    after: Table
    factors: Any = 1.0


class Linear(NamedTuple):
    """For each cell: `columns`·weights + `offset` + the sum over the groupings of `effects`·u.

    `effects` has a sparse matrix for each grouping, whose new levels follow the known ones.
    """

    columns: Array
    offset: Array
    effects: list[Any]


@dataclass(frozen=True, eq=False)
class Terms:
    """Some terms as a `design` of their own, with the whole's `columns` and `groupings` in it."""

    whole: Design
    design: Design
    columns: Any
    groupings: list[int]

    @classmethod
    def of(cls, whole: Design, groups: bool, name: str | None = None) -> Terms:
        """Return the terms that use an input, or all. Their bases do not warn of extrapolation."""

        def uses(factors: Sequence[int], labels: Sequence[str] = ()) -> bool:
            return name is None or name in {*whole.inputs_of(factors), *labels}

        if whole.products is None:
            names = whole.inputs if name is None else (name,)
            design = replace(whole, reader=whole.reader.only(names))
            return cls(whole, design, [whole.inputs.index(x) for x in names], [])
        layout = [each for each in whole.layout if uses([i for i, _ in each[0]])]
        groupings = [
            g
            for g, own in enumerate(whole.groupings)
            if groups and uses([i for item in own.products for i, _ in item], own.columns)
        ]
        design = whole.only(
            [item for item, *_ in layout],
            [whole.groupings[g] for g in groupings],
            [i for i in whole.offsets if uses([i])],
        )
        return cls(whole, design, [j for *_, own in layout for j in own], groupings)

    def with_levels_of(self, tables: Sequence[Table]) -> Terms:
        """Return the terms with the new levels of some rows after each grouping's own."""
        groupings = []
        for grouping in self.design.groupings:
            levels = dict.fromkeys(grouping.levels)
            for table in tables:
                grouping.codes(table)  # refuses a known label of another type
                levels |= dict.fromkeys(labels_in(table, grouping.columns)[1])
            groupings.append(replace(grouping, levels=tuple(levels)))
        return replace(self, design=replace(self.design, groupings=tuple(groupings)))

    def _encoded(self, cells: Cells, change: Change) -> Iterator[tuple[Any, list[Any]]]:
        """Yield, by batches of rows, the matrix that averages them and both versions' parts."""
        design, shares = self.design, cells.shares * change.factors
        step = max(1, _CELLS_ENCODED // (1 + design.width))
        for rows in (slice(start, start + step) for start in range(0, len(shares), step)):
            tables = [table.take(rows).select(design.inputs) for table in change[:2]]
            parts = shares[rows], cells.codes[rows], np.arange(len(tables[0]) + 1)
            mean = sparse.csc_array(parts, (len(cells.labels), len(tables[0])))
            yield mean, [(design.columns(x), design.offset(x), design.groups(x)) for x in tables]

    def linear(self, cells: Cells, change: Change) -> Linear:
        """Return each cell's mean change as a linear function of the weights and effects."""
        size, design = len(cells.labels), self.design
        columns, offset = np.zeros((size, self.whole.width)), np.zeros(size)
        joined = sparse.csr_array((size, sum(design.effect_counts)))
        for mean, (before, after) in self._encoded(cells, change):
            columns[:, self.columns] += mean @ (after[0] - before[0])
            offset += mean @ (after[1] - before[1])
            if design.groupings:
                first, second = (indicators(x[2], design.shapes) for x in (before, after))
                joined += mean @ (second - first)
        effects = [sparse.csr_array((size, count)) for count in self.whole.effect_counts]
        ends = np.cumsum([0, *design.effect_counts])
        for k, g in enumerate(self.groupings):
            effects[g] = joined[:, ends[k] : ends[k + 1]]
        return Linear(columns, offset, effects)

    def transformed(
        self,
        cells: Cells,
        change: Change,
        back: BackTransform,
        working: Array,
        effects: Any,
        bar: Any,
    ) -> Array:
        """Return each cell's mean change in y under each draw. These must be all the terms."""
        shape, step = (len(cells.labels), len(working)), 1 + _CELLS_PER_TASK // len(working)
        total = np.zeros(shape)
        for mean, versions in self._encoded(cells, change):
            rows = [(phi if x is None else np.hstack([phi, x]), at) for phi, at, x in versions]

            def part(first: int, mean: Any = mean, rows: Any = rows) -> Array:
                found = np.zeros(shape)
                for start in range(first * step, mean.shape[1], 4 * step):
                    some = slice(start, start + step)
                    before, after = (
                        back(regression(working, phi[some], effects=effects) + at[some, None])
                        for phi, at in rows
                    )
                    found += mean[:, some] @ (after - before)
                    bar.update(len(after))
                return found

            total += sum(thread_map(part, range(4)))
        return total
