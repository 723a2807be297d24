"""The mergeable cross-products of group effects' columns: all that Gaussian noise needs of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from linbayes.models.data.rows import Batch
from linbayes.runtime import Array

type Shapes = Sequence[tuple[int, ...]]
"""The numbers of levels and of terms of each grouping."""


def by_grouping(groups: Array, shapes: Shapes) -> Iterator[tuple[Any, Array]]:
    """Yield each grouping's codes and columns, from `Batch.groups`."""
    start = 0
    for *_, terms in shapes:
        yield groups[:, start].astype(np.intp), groups[:, start + 1 : start + 1 + terms]
        start += 1 + terms


def indicators(groups: Array, shapes: Shapes) -> Any:
    """Return the effects' columns as a sparse matrix: by grouping, level and then term.

    A row of a new level has zeros for that grouping.
    """
    places, values, start = [], [], 0
    for (codes, columns), (levels, terms) in zip(by_grouping(groups, shapes), shapes, strict=True):
        places.append(start + terms * codes.clip(0)[:, None] + np.arange(terms))
        values.append(columns * (codes >= 0)[:, None])
        start += levels * terms
    entries = np.hstack(values)
    starts = entries.shape[1] * np.arange(len(groups) + 1)
    return sparse.csr_array(
        (entries.ravel(), np.hstack(places).ravel(), starts), (len(groups), start)
    )


def weighted_indicators(batch: Batch, shapes: Shapes) -> Any:
    """Return a batch's `indicators`, each row times the square root of its weight."""
    assert batch.groups is not None
    return (indicators(batch.groups, shapes) * np.sqrt(batch.precisions)[:, None]).tocsr()


def split_by_grouping(effects: Array, shapes: Shapes) -> list[Array]:
    """Split a last axis of all the effects into levels × terms for each grouping."""
    parts = np.split(effects, np.cumsum(np.prod(shapes, axis=1))[:-1], axis=-1)
    return [x.reshape(*x.shape[:-1], *shape) for x, shape in zip(parts, shapes, strict=True)]


@dataclass(frozen=True, eq=False)
class Crossed:
    """With U the effects' columns: UᵀWU in compressed rows, and `sums` = UᵀW[1, Φ, y].

    Φ and y are taken about the summary's weighted mean.
    """

    values: Array
    places: Any
    starts: Any
    sums: Array

    @classmethod
    def of(cls, shapes: Shapes, mean: Array, batch: Batch) -> Crossed:
        """Sum over a batch."""
        assert batch.groups is not None
        columns = indicators(batch.groups, shapes)
        weighted = (
            columns if batch.weights is None else columns * batch.weights[:, None]
        ).T.tocsr()
        others = np.column_stack([np.ones(len(batch.y)), batch.phi - mean[:-1], batch.y - mean[-1]])
        gram = weighted @ columns
        return cls(gram.data, gram.indices, gram.indptr, weighted @ others)

    @property
    def gram(self) -> Any:
        """UᵀWU."""
        return sparse.csr_array(
            (self.values, self.places, self.starts), (len(self.sums),) * 2, copy=True
        )

    def merge(self, other: Crossed) -> Crossed:
        """Return the sums over both sets of rows."""
        gram = self.gram + other.gram
        return Crossed(gram.data, gram.indices, gram.indptr, self.sums + other.sums)
