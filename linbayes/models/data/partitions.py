"""Dask arrays and DataFrames as a source of chunks, one for each partition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import batched
from typing import Any, cast

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback

from linbayes.models.data.chunks import Chunks, Merge, Tally
from linbayes.models.data.functions import Function
from linbayes.models.data.tables import is_lazy
from linbayes.progress import progress

_FAN_IN = 8
_SHUFFLES = ("diskshuffle-", "shuffle-transfer-", "hash-join-transfer-")


@dataclass(frozen=True)
class Partitions(Chunks):
    """Chunks whose `function` returns a delayed (X, y, weights) for each partition."""

    noun = "partition"

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any, **more: Any) -> Partitions:
        """Pair the partitions of X with those of the response, the weights and `more` columns."""
        if isinstance(X, da.Array) and X.ndim not in (1, 2):
            raise ValueError(f"X must have one or two dimensions, got the shape {X.shape}.")
        return cls(Function(partial(in_step, *aligned(X, y=y, weights=weights, **more))))

    @property
    def collections(self) -> Any:
        """The Dask collections X, y and weights. The last two may be None."""
        return cast(partial[Any], self.function.call).args

    def open(self) -> Iterator[Any]:
        return (dask.compute(*parts) for parts in self.function.call())

    def reduce(
        self, visit: Callable[[int, Any], Tally], add: Merge, label: str, opened: Any = None
    ) -> Tally:
        # Each function is wrapped once, so that Dask does not hash its closure for every task.
        leaf = dask.delayed(lambda position, *parts: visit(position, parts), "pass", pure=False)
        join = dask.delayed(lambda *tallies: reduce(add, tallies), "merge", pure=False)
        level = leaves = [leaf(i, *parts) for i, parts in enumerate(self.function.call())]
        while len(level) > 1:
            level = [join(*group) for group in batched(level, _FAN_IN, strict=False)]
        client = getattr(get_scheduler(collections=level), "__self__", None)
        with progress(label, len(leaves), " partitions") as bar:
            if client is None:
                keys = {task.key for task in leaves}
                count = Callback(posttask=lambda key, *_: bar.update(key in keys))
                total = level[0].compute(callbacks=[count._callback], optimize_graph=False)
            else:
                total = _on_cluster(client, leaves, level[0], bar)
        return total  # type: ignore[no-any-return]


def _on_cluster(client: Any, leaves: list[Any], root: Any, bar: Any) -> Any:
    from distributed import as_completed

    futures = client.compute([*leaves, root])
    total, finishing = futures[-1], as_completed(futures[:-1], loop=client.loop)
    del futures
    for future in finishing:
        if future.status == "error":
            future.result()
        bar.update()
    return total.result()


def aligned(X: Any, **columns: Any) -> list[Any]:
    """Return copies of X and of each column, cut into the same partitions, for `in_step`."""
    X = X.rechunk({1: -1}).copy() if isinstance(X, da.Array) and X.ndim == 2 else X.copy()
    collections = [X, *(_partitioned_like(X, name, values) for name, values in columns.items())]
    # Dask optimises DataFrames and their columns into one graph, but an array's graph is fixed.
    if any(isinstance(item, da.Array) for item in collections):
        parts = [part for part in in_step(*collections)[0] if part is not None]
        if len(parts) > 1 and len(set(map(_shuffles, parts))) > 1:
            raise ValueError(
                "The rows cannot be paired: Dask would shuffle the inputs and the columns apart, "
                "as after a merge or a sort. Pass the DataFrame's columns instead of arrays, or "
                "persist() the DataFrame before making arrays of it."
            )
    return collections


def _shuffles(part: Any) -> frozenset[str]:
    """Return the names of the steps that leave a partition's rows in no fixed order."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in part.dask}
    return frozenset(name for name in names if name.startswith(_SHUFFLES))


def _partitioned_like(X: Any, name: str, values: Any) -> Any:
    """Return a column cut into the same partitions as X."""
    if values is None or isinstance(values, str):
        return None
    if isinstance(X, da.Array) and not np.isnan(X.shape[0]):
        lengths = X.chunks[0]
    elif is_lazy(values) and values.npartitions == X.npartitions:
        return values.copy()
    elif is_lazy(values) and (isinstance(X, da.Array) or isinstance(values, da.Array)):
        lengths = dask.compute(*(dask.delayed(len)(part) for (part,) in in_step(X, fuse=False)))
    else:
        raise ValueError(
            f"{name} must be a Dask column with the same {X.npartitions} partitions as X. "
            "Take both from one Dask DataFrame."
        )
    if not is_lazy(values):
        values = da.from_array(np.array(values), name=False)
    elif not isinstance(values, da.Array) or np.isnan(values.shape[0]):
        values = da.asarray(values).copy().compute_chunk_sizes()
    if values.shape[:1] != (sum(lengths),):
        raise ValueError(
            f"The lengths differ: X has {sum(lengths):,} rows and {name} has the shape "
            f"{values.shape}. Give one value for each row."
        )
    return values.rechunk((lengths, *[-1] * (values.ndim - 1))).copy()


def in_step(*collections: Any, fuse: bool = True) -> list[tuple[Any, ...]]:
    """Return each partition's delayed part of every collection, and None for what is None.

    Dask fuses small files into one partition by the share of their columns that it reads. That
    would cut several collections differently, so `fuse` applies only to a lone one.
    """
    given = {i: item for i, item in enumerate(collections) if item is not None}
    tables = {i: item for i, item in given.items() if not isinstance(item, da.Array)}
    # Without graph optimisation, tasks that several arrays share are computed once.
    parts = {i: given[i].to_delayed(optimize_graph=False).ravel() for i in given.keys() - tables}
    with dask.config.set({} if fuse and len(given) == 1 else {"optimization.tune.active": False}):
        if tables:
            # One graph runs a merge once. Separate runs would each order its rows differently.
            first, *others = tables.values()
            joined = first.map_partitions(
                _gather, *others, meta=first._meta, enforce_metadata=False
            )
            together = joined.to_delayed()
            parts |= {i: [part[k] for part in together] for k, i in enumerate(tables)}
    absent = [None] * len(parts[0])
    return list(zip(*(parts.get(i, absent) for i in range(len(collections))), strict=True))


def _gather(*parts: Any) -> tuple[Any, ...]:
    return parts
