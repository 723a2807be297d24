"""Labels of rows that are not independent, and sums over the rows of each label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linbayes.models.data.chunks import (
    Chunks,
    StreamedRows,
    Tally,
    add_tallies,
    unpack,
    visit_chunk,
)
from linbayes.models.data.records import Reader, Records
from linbayes.models.data.rows import Batch
from linbayes.models.data.tables import as_sheet, is_lazy, listed, names_of
from linbayes.models.dataset import Dataset
from linbayes.models.design.factors import Function

type Terms = Callable[[Batch], Any]
"""From some rows to a row of numbers for each."""

_CELLS_PER_STEP = 1_000_000


@dataclass(frozen=True)
class Clusters:
    """`sums(terms)` returns a row for each cluster: the sum of its rows' terms."""

    sums: Callable[[Terms], Any]


def _column(table: Any, name: str) -> Any:
    if name not in (names := names_of(table)):
        raise ValueError(
            f"cluster names the column {name!r}, but the model's table has only {listed(names)}. "
            "Pass the labels themselves, one for each row."
        )
    return (
        table[table.columns[names.index(name)]]
        if hasattr(table, "columns")
        else table[:, names.index(name)]
    )


def _paired(labels: Any, index: pd.Index, reader: Reader) -> Any:
    """Return each row's label: by index if both sides have one, and else by position."""
    sheet = as_sheet(labels, "cluster")
    if sheet.shape[1] != 1:
        raise ValueError(
            f"cluster must be one column of labels, got the shape {sheet.shape}. Join several "
            "columns into one, as by table.groupby([...]).ngroup()."
        )
    column = pd.DataFrame(sheet).iloc[:, 0]
    numbered = index.equals(pd.RangeIndex(len(index)))
    labelled = isinstance(labels, pd.Series | pd.DataFrame) and (reader.named or not numbered)
    # Rows that were dropped for missing values are found by their index.
    if not column.index.equals(index) and (labelled or len(column) != len(index)):
        known = column.index.is_unique and (labelled or reader.missing == "drop")
        if not known or (places := column.index.get_indexer(index)).min() < 0:
            raise ValueError(
                f"The {len(column):,} labels of cluster cannot be paired with the model's "
                f"{len(index):,} rows. Give one for each row, or a Series with the table's index, "
                "which must be unique if rows were dropped."
            )
        column = column.iloc[places]
    if (gaps := column.isna().to_numpy()).any():
        raise ValueError(f"cluster has no label for the rows {listed(index[gaps])}. Give each one.")
    return column.to_numpy()


def _sum_by(labels: Any, values: Any) -> pd.DataFrame:
    codes, names = pd.factorize(labels)
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return pd.DataFrame(members @ values, pd.Index(names, tupleize_cols=False))


def _merge(*parts: pd.DataFrame) -> pd.DataFrame:
    both = pd.concat(parts)
    return _sum_by(both.index, both.to_numpy())


def _sum_batch(labels: Any, batch: Batch, terms: Terms) -> pd.DataFrame:
    step = max(1, _CELLS_PER_STEP // (batch.phi.shape[1] + 1))
    parts = zip(range(0, len(labels), step), batch.split(step), strict=True)
    return _merge(*(_sum_by(labels[i : i + step], terms(part)) for i, part in parts))


def _labelled_chunks(rows: StreamedRows, cluster: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each chunk's inputs, response and weights, and then its labels."""
    start, reader = 0, rows.design.reader
    for chunk in rows.source.open():
        if (parts := unpack(chunk, bool(reader.outputs))) is None:
            continue
        sheet = as_sheet(parts[0], "X")
        if isinstance(cluster, str):
            yield *parts, _column(sheet, cluster)
        else:
            index = sheet.index if isinstance(sheet, pd.DataFrame) else None
            yield *parts, pd.Series(cluster[start : start + len(sheet)], index)
            start += len(sheet)


def _sum_stream(rows: StreamedRows, source: Chunks, terms: Terms) -> Any:
    design = rows.design

    def visit(position: int, parts: tuple[Any, ...]) -> Tally:
        def sums(records: Records) -> pd.DataFrame:
            labels = _paired(parts[3], records.table.index, design.reader)
            return _sum_batch(labels, design.batch(records), terms)

        chunk = parts[0] if design.reader.outputs and parts[2] is None else parts[:3]
        return visit_chunk(design.reader, sums, source.noun, position, chunk)

    return source.reduce(
        visit, partial(add_tallies, _merge), "Summing the clusters"
    ).value.to_numpy()


def _labelled_source(data: Dataset, rows: StreamedRows, cluster: Any) -> Chunks:
    """Return the source of the rows, with their labels as a fourth part of each chunk."""
    if type(rows.source) is not Chunks:
        from linbayes.models.data.partitions import with_labels

        if isinstance(cluster, str):
            cluster = _column(data.origin, cluster)
        return with_labels(rows.source, cluster)
    total = rows.expected.kept + rows.expected.dropped
    if not isinstance(cluster, str) and (is_lazy(cluster) or np.shape(cluster) != (total,)):
        raise ValueError(
            f"cluster must name a column of the chunks, or have one label for each of their "
            f"{total:,} rows; got the shape {np.shape(cluster)}."
        )
    cluster = cluster if isinstance(cluster, str) else np.asarray(cluster)
    source = Chunks(Function(partial(_labelled_chunks, rows, cluster)))
    next(source.open())  # refuses a wrong name before any sampling
    return source


def read_clusters(data: Dataset, cluster: Any) -> Clusters:
    """Pair labels, or a column of the model's table, with the model's rows."""
    if isinstance(data.rows, StreamedRows):
        return Clusters(partial(_sum_stream, data.rows, _labelled_source(data, data.rows, cluster)))
    batch = data.rows.whole("cluster")
    assert data.index is not None
    if isinstance(cluster, str):
        cluster = _column(data.inputs if data.origin is None else data.origin, cluster)
    codes = pd.factorize(_paired(cluster, data.index, data.design.reader))[0]
    return Clusters(lambda terms: _sum_batch(codes, batch, terms).to_numpy())
