"""The loop behind every `predict`: read new rows, and apply a function to them in batches."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, cast

import numpy as np
import pandas as pd

from linbayes.arguments import choice
from linbayes.exceptions import DataWarning, warn
from linbayes.models.data.records import read_vector
from linbayes.models.data.tables import as_sheet, is_lazy, listed, names_of, read_table
from linbayes.models.dataset import Dataset
from linbayes.models.design.matrix import Design
from linbayes.models.groups.crossed import by_grouping
from linbayes.models.problem import Problem
from linbayes.progress import progress
from linbayes.runtime import Array, thread_map

INTERVAL_COLUMNS = ("estimate", "ci_lower", "ci_upper", "pi_lower", "pi_upper")

type RowFunction = Callable[[Array, Array | None], Array]
type Finish = Callable[[Array, Array, Array | None], Array]

_CELLS_PER_TASK = 500_000
_CELLS_ENCODED = 4_000_000


def regression(
    working: Array,
    phi: Array,
    weights: Array | None = None,
    effects: Sequence[Array] = (),
    fresh: Sequence[Array] = (),
) -> Array:
    """Return the regression function at each row; a column each if `working` has several rows.

    If Φ is followed by `Batch.groups`, each grouping's `effects` are added. A new level has none,
    or else that grouping's `fresh` ones, which have no axis of levels.
    """
    width = working.shape[-1] - 1
    values = np.asarray(working[..., 0] + phi[:, :width] @ working[..., 1:].T)
    groups = by_grouping(phi[:, width:], [own.shape for own in effects] * (phi.shape[1] > width))
    for g, (codes, columns) in enumerate(groups):
        own = effects[g].take(codes.clip(0), axis=-2)
        own[..., codes < 0, :] = fresh[g][..., None, :] if fresh else 0
        values += np.einsum("...ij,ij->i...", own, columns)
    return values


def in_batches(function: Callable[[slice], Array], rows: int, width: int) -> Array:
    """Stack a function of consecutive slices of rows, each of which needs `width` cells of work.

    The slices run in threads, and depend on the shape only.
    """
    step = max(1, _CELLS_PER_TASK // max(width, 1))
    if rows <= step:
        return function(slice(0, rows))
    parts = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
    # Starting threads costs as much as a slice or two.
    return np.concatenate(thread_map(function, parts, 1 if len(parts) < 4 else None))


def over_rows(
    problem: Problem,
    new: Any,
    function: RowFunction,
    *,
    columns: Sequence[Any] | None = None,
    noisy: bool = False,
    weights: Any = None,
    width: int = 1,
    groups: bool = True,
    offset: bool = True,
    then: Finish | None = None,
) -> Any:
    """Evaluate a function of each new row in bounded memory, on the rows' own index.

    Parameters
    ----------
    problem : Problem
        Its design turns the rows into working columns.
    new : array, table or Dataset
        The rows. Dask's give a lazy result with the same partitions. A model's `data` stands for
        its training rows, with their own weights.
    function : callable
        From a batch's working columns and its weights (or None) to one value or one row of values
        for each of its rows. It must be pure, safe in threads and picklable by cloudpickle.
    columns : names, optional
        The labels of a DataFrame. Without them the result is a Series, named after the response.
    noisy : bool
        Whether `function` uses the weights.
    weights : number, array, Series or the name of a column, optional
        The precision of each new row. By default it is the table's own, if it has the model's
        column of weights, and else the median of the training rows'.
    width : int
        How many numbers `function` holds for each row, which sets the size of a batch.
    groups : bool
        Whether the working columns are followed by those of any group terms.
    offset : bool
        Whether to add each row's offset to its values.
    then : callable, optional
        From those values, and the arguments of `function`, to the result's own.
    """
    choice("groups", groups, True, False)
    design = problem.design if groups else problem.design.population
    evaluate = partial(
        _evaluate,
        problem,
        design,
        partial(_finished, function, then),
        columns,
        width,
        noisy,
        offset,
        is_lazy(new),
    )
    if is_lazy(new):
        empty = _label(problem.design, columns, None, pd.RangeIndex(0))
        return _lazily(evaluate, new, weights, empty)
    return evaluate(new, weights)


def _label(design: Design, columns: Sequence[Any] | None, values: Any, index: Any) -> Any:
    if columns is None:
        return pd.Series(values, index, dtype=float, name=design.response, copy=False)
    return pd.DataFrame(values, index, list(columns), dtype=float, copy=False)


def _finished(
    function: RowFunction,
    then: Finish | None,
    phi: Array,
    weights: Array | None,
    offset: Array | None,
) -> Array:
    values = function(phi, weights)
    if offset is not None:
        values = (values.T + offset).T
    return values if then is None else then(values, phi, weights)


def _evaluate(
    problem: Problem,
    design: Design,
    function: Callable[..., Array],
    columns: Sequence[Any] | None,
    width: int,
    noisy: bool,
    offset: bool,
    lazy: bool,
    new: Any,
    weights: Any,
) -> Any:
    phi, unidentified = None, []
    if isinstance(new, Dataset):
        phi, _, precisions, _ = new.rows.whole("Predicting the training rows")
        table, new = new.table, new.inputs
        assert table is not None
    else:
        table, precisions = design.reader.new_rows(new), None
        if weights is None and noisy:
            weights = _usual_weights(problem, new)
    if weights is not None:
        precisions = _read_weights(weights, new, table.index)
    values = np.empty(len(table) if columns is None else (len(table), len(columns)))

    offsets = design.offset(table) if offset and design.offsets else None

    def apply(batch: Array, given: list[Array | None], rows: slice) -> Array:
        found = function(batch[rows], *(None if x is None else x[rows] for x in given))
        bar.update(len(found))
        return found

    # Rows are encoded outside the threads, since that may run the user's own code.
    step = max(1, _CELLS_ENCODED // (1 + design.width + values[:1].size))
    # Dask's partitions would each draw a bar, and a single batch takes less time than starting one.
    show = not lazy and len(table) * (width + design.width) > _CELLS_PER_TASK
    with progress("Predicting", len(table), " rows", show) as bar:
        for start in range(0, len(table), step):
            rows = slice(start, start + step)
            batch = design.columns(table.take(rows)) if phi is None else np.asarray(phi[rows])
            if phi is None and problem.assumptions.aliased:
                unidentified.append(problem.aliasing.broken_by(batch))
            if design.groupings:
                batch = np.column_stack([batch, cast(Array, design.groups(table.take(rows)))])
            part = partial(
                apply, batch, [None if x is None else x[rows] for x in (precisions, offsets)]
            )
            values[rows] = in_batches(part, len(batch), width + design.width)
    if unidentified:
        _warn_if_unidentified(problem, np.concatenate(unidentified), table.index)
    return _label(design, columns, values, table.index.copy())


def _warn_if_unidentified(problem: Problem, broken: Any, index: pd.Index) -> None:
    if broken.any():
        columns = compress(problem.assumptions.aliased, broken.any(axis=0))
        terms = [problem.design.terms[j] for j in columns]
        warn(
            f"The training rows cannot identify the prediction for the rows "
            f"{listed(index[broken.any(axis=1)])}: there {listed(terms)} does not follow the other "
            "columns as it did in training, and its effect is taken as 0. Add training rows like "
            "these, or remove the term.",
            DataWarning,
        )


def _usual_weights(problem: Problem, new: Any) -> Any:
    """Return the name of the table's own column of weights, or else the training rows' median."""
    name, typical = problem.design.reader.weights, problem.assumptions.typical_weight
    if typical is None or name is None:
        return typical
    if isinstance(new, pd.Series) and name in new.index:
        return new[name]
    return name if name in names_of(as_sheet(new, "The new data")) else typical


def _read_weights(weights: Any, new: Any, index: pd.Index) -> Array:
    """Return one positive precision for each new row."""
    if isinstance(weights, str):
        weights = read_table(as_sheet(new, "The new data"), [weights], copy=False).column(weights)
    elif np.ndim(weights) == 0:
        weights = np.full(len(index), weights)
    labelled = isinstance(new, pd.DataFrame | pd.Series)
    values = read_vector("weights", weights, index, labelled, copy=False)
    if (bad := ~(np.isfinite(values) & (values > 0))).any():
        raise ValueError(
            f"weights must be positive and finite, but are not in the rows {listed(index[bad])}."
        )
    return values


def _lazily(evaluate: Callable[[Any, Any], Any], new: Any, weights: Any, empty: Any) -> Any:
    """Return a Dask table with a partition for each of `new`'s."""
    import dask
    import dask.array as da
    import dask.dataframe as dd

    from linbayes.models.data.partitions import aligned, in_step

    alike = is_lazy(weights)
    if not (alike or np.ndim(weights) == 0):
        raise TypeError(
            "With Dask rows, weights must be a number, the name of a column, or a Dask column "
            "with the same partitions."
        )
    new, column = aligned(new, weights=weights if alike else None)
    if isinstance(new, da.Array):
        starts = np.cumsum([0, *new.chunks[0][:-1]])
    else:
        empty, starts = empty.set_axis(new._meta.index), np.full(new.npartitions, np.nan)
        if not isinstance(column, da.Array):
            return new.map_partitions(
                lambda part, given: evaluate(part, given), weights, meta=empty
            )

    def placed(part: Any, row_weights: Any, start: float) -> Any:
        result = evaluate(part, row_weights)
        return result if np.isnan(start) else result.set_axis(result.index + int(start))

    task = dask.delayed(placed)
    tasks = [
        task(part, row_weights if alike else weights, start)
        for (part, row_weights), start in zip(in_step(new, column), starts, strict=True)
    ]
    return dd.from_delayed(tasks, meta=empty)
