"""Functions of new rows, evaluated block by block: the driver of every `predict`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.dataset import Dataset
from linbayes.models.design import Design
from linbayes.runtime import Array, thread_map

INTERVAL_COLUMNS = ("estimate", "ci_lower", "ci_upper", "pi_lower", "pi_upper")

type RowFunction = Callable[[Array, Array | None], Array]

_CELLS_PER_TASK = 500_000
_CELLS_ENCODED = 4_000_000


def in_blocks(function: Callable[[slice], Array], rows: int, width: int) -> Array:
    """Stack a function of consecutive slices of rows, each of which needs `width` cells of work.

    The slices run in threads, and depend on the shape only.
    """
    step = max(1, _CELLS_PER_TASK // max(width, 1))
    if rows <= step:
        return function(slice(0, rows))
    parts = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
    return np.concatenate(thread_map(function, parts))


def over_rows(
    design: Design,
    new: Any,
    function: RowFunction,
    *,
    columns: Sequence[Any] | None = None,
    weights: Any = None,
    width: int = 1,
) -> Any:
    """Evaluate a function of each new row in bounded memory, on the rows' own index.

    Parameters
    ----------
    design : Design
        Turns the rows into working columns.
    new : array, table or Dataset
        The rows. Dask's give a lazy result with the same partitions. A model's `data` stands for
        its training rows, with their own weights.
    function : callable
        From a block's working columns and its weights (or None) to one value or one row of values
        for each of its rows. It must be pure, safe in threads and picklable by cloudpickle.
    columns : names, optional
        The labels of a DataFrame. Without them the result is a Series, named after the response.
    weights : number, array, Series or the name of a column, optional
        The precision of each new row.
    width : int
        How many numbers `function` holds for each row, which sets the size of a block.
    """
    evaluate = partial(_evaluate, design, function, columns, width)
    if type(new).__module__.startswith("dask"):
        return _lazily(evaluate, new, weights, _label(design, columns, None, pd.RangeIndex(0)))
    return evaluate(new, weights)


def _label(design: Design, columns: Sequence[Any] | None, values: Any, index: Any) -> Any:
    if columns is None:
        return pd.Series(values, index, dtype=float, name=design.response, copy=False)
    return pd.DataFrame(values, index, list(columns), dtype=float, copy=False)


def _evaluate(
    design: Design,
    function: RowFunction,
    columns: Sequence[Any] | None,
    width: int,
    new: Any,
    weights: Any,
) -> Any:
    def apply(phi: Array, weights: Array | None) -> Array:
        def part(rows: slice) -> Array:
            return function(phi[rows], None if weights is None else weights[rows])

        return in_blocks(part, len(phi), width + phi.shape[1])

    if isinstance(new, Dataset):
        block = new.rows.whole("Predicting the training rows")
        held = block.weights if weights is None else row_weights(weights, new.inputs, new.index)
        return _label(design, columns, apply(block.phi, held), new.index)

    step = max(1, _CELLS_ENCODED // (len(design.terms) + 1))
    rows = (getattr(new, "shape", None) or [0])[0]
    if len(getattr(new, "shape", ())) == 1 and len(design.inputs) > 1:
        rows = 0  # one row, not a column to be cut up
    if rows <= step:
        phi, index = design.matrix(new)
        precisions = row_weights(weights, new, index)
        return _label(design, columns, apply(phi, precisions) if len(phi) else None, index)

    labelled = isinstance(new, pd.DataFrame | pd.Series)
    index = new.index if labelled else pd.RangeIndex(rows)
    precisions = row_weights(weights, new, index)
    values = np.empty(rows if columns is None else (rows, len(columns)))
    for start in range(0, rows, step):
        cut = slice(start, start + step)
        phi, _ = design.matrix(new.iloc[cut] if labelled else new[cut])
        values[cut] = apply(phi, None if precisions is None else precisions[cut])
    return _label(design, columns, values, index)


def row_weights(weights: Any, new: Any, index: Any) -> Array | None:
    """Return one positive precision for each new row."""
    if weights is None:
        return None
    if isinstance(weights, str):
        if weights not in getattr(new, "columns", new if isinstance(new, dict) else ()):
            raise ValueError(f"weights={weights!r} is not a column of the new rows.")
        weights = np.asarray(new[weights])
    if isinstance(weights, pd.Series) and isinstance(new, pd.DataFrame | pd.Series):
        if not weights.index.equals(index):
            if not (weights.index.is_unique and index.isin(weights.index).all()):
                raise ValueError(
                    "The index of weights does not match that of the new rows. Align them, or "
                    "pass weights.to_numpy() to match by position."
                )
            weights = weights.reindex(index)
    values = np.asarray(weights, float)
    if values.shape not in ((), (len(index),)):
        raise ValueError(
            f"weights has the shape {values.shape} for {len(index)} new rows. "
            "Give one number, or one for each row."
        )
    if faults := np.count_nonzero(~(np.isfinite(values) & (values > 0))):
        raise ValueError(f"weights must be positive and finite, but {faults} of them are not.")
    return np.broadcast_to(values, len(index))


def _lazily(evaluate: Callable[[Any, Any], Any], new: Any, weights: Any, empty: Any) -> Any:
    """Return a Dask table with a partition for each of `new`'s."""
    import dask
    import dask.array as da
    import dask.dataframe as dd

    alike = dask.is_dask_collection(weights)
    if not (alike or np.ndim(weights) == 0):
        raise TypeError(
            "With Dask rows, weights must be a number, the name of a column, or a Dask column "
            "with the same partitions."
        )
    if not isinstance(new, da.Array):
        meta = empty.set_axis(new._meta.index)
        return new.map_partitions(lambda part, held: evaluate(part, held), weights, meta=meta)

    def placed(part: Any, held: Any, start: float) -> Any:
        result = evaluate(part, held)
        return result if np.isnan(start) else result.set_axis(result.index + int(start))

    new = new.rechunk({1: -1}) if new.ndim > 1 else new
    starts = np.cumsum([0, *new.chunks[0]])
    known = not np.isnan(starts[-1])
    parts = new.to_delayed().ravel()
    if alike:
        held = (weights.rechunk(new.chunks[:1]) if known else weights).to_delayed()
    else:
        held = [weights] * len(parts)
    task = dask.delayed(placed)
    tasks = [task(*each) for each in zip(parts, held, starts[:-1], strict=True)]
    return dd.from_delayed(tasks, meta=empty)
