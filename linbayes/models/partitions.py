"""Dask arrays and DataFrames as chunks. Dask does all the scheduling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import batched
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback

from linbayes.models.chunks import Chunks, Merge, Tally
from linbayes.models.factors import Function
from linbayes.models.tables import is_lazy
from linbayes.runtime import progress

_FAN_IN = 8


@dataclass(frozen=True)
class Partitions(Chunks):
    """A function that returns a delayed (X, y, weights) for each partition."""

    noun = "partition"

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any) -> "Partitions":
        """Pair the partitions of X with those of the response and the weights."""
        if isinstance(X, da.Array) and X.ndim not in (1, 2):
            raise ValueError(f"X must have one or two dimensions, got the shape {X.shape}.")
        X = X.rechunk({1: -1}).copy() if isinstance(X, da.Array) and X.ndim == 2 else X.copy()
        aligned = _aligned("y", y, X), _aligned("weights", weights, X)
        return cls(Function(partial(_delayed, X, *aligned)))

    def open(self) -> Iterator[Any]:
        return (dask.compute(*parts) for parts in self.function.call())

    def reduce(
        self, visit: Callable[[int, Any], Tally], add: Merge, label: str, opened: Any = None
    ) -> Tally:
        # Wrapped once, the functions and what they hold are not searched or hashed for each task.
        leaf = dask.delayed(lambda position, *parts: visit(position, parts), "pass", pure=False)
        join = dask.delayed(lambda *tallies: reduce(add, tallies), "merge", pure=False)
        level = leaves = [leaf(i, *parts) for i, parts in enumerate(self.function.call())]
        while len(level) > 1:
            level = [join(*group) for group in batched(level, _FAN_IN)]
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


def _aligned(name: str, values: Any, X: Any) -> Any:
    """Return a column cut into the same partitions as X."""
    if values is None or isinstance(values, str):
        return None
    if isinstance(X, da.Array) and not np.isnan(X.shape[0]):
        if not is_lazy(values):
            values = da.from_array(np.array(values), name=False)
        elif not isinstance(values, da.Array) or np.isnan(values.shape[0]):
            values = da.asarray(values).copy().compute_chunk_sizes()
        if values.shape[:1] != X.shape[:1]:
            raise ValueError(
                f"The lengths differ: X has {X.shape[0]:,} rows and {name} has the shape "
                f"{values.shape}. Give one value for each row."
            )
        return values.rechunk((X.chunks[0], *[-1] * (values.ndim - 1))).copy()
    if not is_lazy(values) or values.npartitions != X.npartitions:
        raise ValueError(
            f"{name} must be a Dask column with the same {X.npartitions} partitions as X. "
            "Take both from one Dask DataFrame."
        )
    return values.copy()


def _delayed(*collections: Any) -> list[tuple[Any, ...]]:
    def parts(collection: Any) -> Any:
        if collection is None:
            return [None] * collections[0].npartitions
        if isinstance(collection, da.Array):
            # Left unfused, the work that X and y share is done once.
            return collection.to_delayed(optimize_graph=False).ravel()
        return collection.to_delayed()

    return list(zip(*map(parts, collections), strict=True))
