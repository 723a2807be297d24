"""Cluster labels for robust intervals: pairing them with the rows, and summing by cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from linbayes.models.data.chunks import Chunks, StreamedRows, Tally, add_tallies, visit_chunk
from linbayes.models.data.functions import Function
from linbayes.models.data.records import Records, Selection, aligned_positions
from linbayes.models.data.rows import Batch
from linbayes.models.data.tables import as_sheet, is_lazy, is_range, listed, names_of
from linbayes.models.dataset import Dataset
from linbayes.models.design.matrix import Design

type Summands = Callable[[Batch], Any]
"""Maps a batch to a matrix with one row of summands for each of its rows."""

_CELLS_PER_STEP = 1_000_000


@dataclass(frozen=True)
class Clusters:
    """`sums(summands)` returns a row for each cluster: the sum of its rows' summands."""

    sums: Callable[[Summands], Any]


def _column(table: Any, name: str, argument: str = "cluster") -> Any:
    if name not in (names := names_of(table)):
        raise ValueError(
            f"{argument} names the column {name!r}, but the table has only {listed(names)}. "
            + (
                "Pass rows that have it as over=."
                if argument == "by"
                else "Pass the labels themselves, one for each row."
            )
        )
    position = names.index(name)
    return table[table.columns[position]] if hasattr(table, "columns") else table[:, position]


def _positions(labels: pd.Index, by_index: bool, index: pd.Index, rows: Selection | None) -> Any:
    """Return the position among the labels of each row in `index`, or None if that is uncertain.

    `labels` is the labels' own index, which counts only with `by_index`. They may be given for
    the rows in use, or for all the rows of the user's table.
    """
    if not by_index or (rows is not None and rows.index_given is None):
        if len(labels) == len(index):
            return slice(None)
        return rows.positions if rows is not None and len(labels) == rows.count_given else None
    if labels.equals(index):
        return slice(None)
    if rows is None:
        # The index may be the row numbers of an array, which say nothing about a Series's index.
        unsure = not is_range(labels) and index.isin(range(len(labels))).all()
        return None if unsure else aligned_positions(labels, index)
    if labels.equals(rows.index_given):
        return rows.positions
    if not (labels.is_unique and cast(pd.Index, rows.index_given).is_unique):
        return None
    found = labels.get_indexer(index)
    return found if found.min() >= 0 else None


def _paired(labels: Any, index: pd.Index, rows: Selection | None, argument: str = "cluster") -> Any:
    """Return each row's label: by index if both sides have one, and else by position."""
    sheet = as_sheet(labels, argument)
    if sheet.shape[1] != 1:
        raise ValueError(
            f"{argument} must be one column of labels, got the shape {sheet.shape}. Join several "
            "columns into one, as by table.groupby([...]).ngroup()."
        )
    column = pd.DataFrame(sheet).iloc[:, 0]
    by_index = isinstance(labels, pd.Series | pd.DataFrame)
    if (positions := _positions(column.index, by_index, index, rows)) is None:
        raise ValueError(
            f"The {len(column):,} labels of {argument} cannot be paired with the model's "
            f"{len(index):,} rows. Give an array with one label for each of these rows, in their "
            "order, or a Series with exactly their index."
        )
    column = column.iloc[positions]
    if (null := column.isna().to_numpy()).any():
        raise ValueError(
            f"{argument} has no label for the rows {listed(index[null])}. Give each one."
        )
    return column.to_numpy()


def _sum_by(labels: Any, values: Any) -> pd.DataFrame:
    codes, names = pd.factorize(labels)
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return pd.DataFrame(members @ values, pd.Index(names, tupleize_cols=False))


def _merge(*parts: pd.DataFrame) -> pd.DataFrame:
    both = pd.concat(parts)
    return _sum_by(both.index, both.to_numpy())


def _sum_batch(labels: Any, batch: Batch, summands: Summands) -> pd.DataFrame:
    step = max(1, _CELLS_PER_STEP // (batch.phi.shape[1] + 1))
    parts = zip(range(0, len(labels), step), batch.split(step), strict=True)
    return _merge(*(_sum_by(labels[i : i + step], summands(part.dense)) for i, part in parts))


def _labelled_chunks(rows: StreamedRows, cluster: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each chunk's inputs, response and weights, and then its labels."""
    start = 0
    for parts in rows.chunks():
        sheet = as_sheet(parts[0], "X")
        stop = start + len(sheet)
        labels = _column(sheet, cluster) if isinstance(cluster, str) else cluster[start:stop]
        yield *parts, pd.Series(labels).array
        start = stop


def _sum_stream(design: Design, source: Chunks, summands: Summands) -> Any:
    def visit(position: int, parts: tuple[Any, ...]) -> Tally:
        def sums(records: Records) -> pd.DataFrame:
            labels = _paired(parts[3], records.table.index, records.selection)
            return _sum_batch(labels, design.batch(records), summands)

        return visit_chunk(design.reader, sums, source.noun, position, parts[:3])

    tally = source.reduce(visit, partial(add_tallies, _merge), "Summing the clusters")
    return tally.value.to_numpy()


def _in_chunk_order(labels: pd.Series, rows: StreamedRows) -> Any:
    """Return a Series in the order of the chunks' index, if they have one. This takes a pass."""
    read = partial(rows.design.reader.records, copy=False)
    selections: Any = (read(*parts).selection for parts in rows.chunks())
    indexes = [selection.index_given for selection in selections]
    if any(index is None for index in indexes):
        return labels
    if (positions := aligned_positions(labels.index, indexes[0].append(indexes[1:]))) is None:
        raise ValueError(
            "The index of cluster cannot be aligned with that of the chunks. Give both the same "
            "index, or pass cluster.to_numpy() to pair rows by position."
        )
    return labels.iloc[positions]


def _labelled_source(data: Dataset, rows: StreamedRows, cluster: Any) -> Chunks:
    """Return the source of the rows, with their labels as a fourth part of each chunk."""
    if type(rows.source) is not Chunks:
        partitions: Any = rows.source
        X, y, weights = partitions.collections
        if isinstance(cluster, str):
            cluster = _column(X if data.origin.table is None else data.origin.table, cluster)
        return partitions.of(X, y, weights, cluster=cluster)  # type: ignore[no-any-return]
    if isinstance(cluster, pd.Series):
        cluster = _in_chunk_order(cluster, rows)
    total = rows.expected.kept + rows.expected.dropped
    if not isinstance(cluster, str) and (is_lazy(cluster) or np.shape(cluster) != (total,)):
        raise ValueError(
            f"cluster must name a column of the chunks, or have one label for each of their "
            f"{total:,} rows; got the shape {np.shape(cluster)}."
        )
    cluster = cluster if isinstance(cluster, str) else pd.Series(cluster).array
    source = Chunks(Function(partial(_labelled_chunks, rows, cluster)))
    next(source.open())  # refuses a wrong name before any sampling
    return source


def read_clusters(data: Dataset, cluster: Any) -> Clusters:
    """Pair labels, or a column of the model's table, with the model's rows."""
    if isinstance(cluster, pd.MultiIndex):
        # One number for each distinct tuple. A tuple with a missing part is a missing label.
        cluster = np.where(np.min(cluster.codes, axis=0) < 0, np.nan, cluster.factorize()[0])
    if isinstance(data.rows, StreamedRows):
        source = _labelled_source(data, data.rows, cluster)
        return Clusters(partial(_sum_stream, data.design, source))
    batch, codes = data.rows.whole("cluster"), pd.factorize(row_labels(data, cluster, "cluster"))[0]
    return Clusters(lambda summands: _sum_batch(codes, batch, summands).to_numpy())


def row_labels(data: Dataset, labels: Any, argument: str) -> Any:
    """Pair labels, or a column of the model's table, with rows in memory."""
    data.rows.whole(argument)
    assert data.index is not None
    table, selection = data.origin
    if isinstance(labels, str) and (table is None or selection is None):
        labels = _column(data.inputs, labels, argument)
    elif isinstance(labels, str) and selection:
        labels = pd.Series(_column(table, labels, argument)).array[selection.positions]
    return _paired(labels, data.index, selection, argument)
