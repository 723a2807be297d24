import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import linbayes as lb
from linbayes.inference.results.prediction import over_rows
from tests.catalogue import simulate

X, Y = simulate(40, 2)
TABLE = pd.DataFrame(X, columns=["a", "b"], index=np.arange(40)[::-1] + 100)
MODEL = lb.Regression(TABLE, Y, weights=np.arange(1.0, 41))


def weighted_sum(phi, weights):
    return phi @ [1.0, 2.0] * (1 if weights is None else weights)


def test_blocks_keep_the_order_and_the_index():
    new = TABLE.set_axis(["same"] * 40)
    result = over_rows(MODEL.problem, new, weighted_sum, weights=np.arange(1, 41), width=70_000)
    pd.testing.assert_series_equal(
        result, (new.a + 2 * new.b) * np.arange(1, 41), check_names=False
    )


@pytest.mark.parametrize("form", [np.asarray, pl.from_pandas, lambda table: table.to_dict("list")])
def test_rows_without_labels_are_numbered(form):
    result = over_rows(MODEL.problem, form(TABLE), lambda phi, _: phi, columns=["a", "b"])
    pd.testing.assert_frame_equal(result, TABLE.reset_index(drop=True))


def test_no_rows_give_an_empty_table():
    assert over_rows(MODEL.problem, TABLE[:0], lambda phi, _: phi, columns=["a", "b"]).shape == (
        0,
        2,
    )


def test_training_rows_keep_their_weights():
    result = over_rows(MODEL.problem, MODEL.data, weighted_sum)
    np.testing.assert_allclose(result, X @ [1, 2] * np.arange(1, 41))
    assert result.index.equals(TABLE.index)


def test_weights_may_be_a_number_a_column_or_a_shuffled_series():
    new = TABLE.assign(n=np.arange(1, 41))
    plain = over_rows(MODEL.problem, new, weighted_sum)
    for weights, factor in [(3, 3), ("n", new.n), (new.n.sort_index(), new.n)]:
        np.testing.assert_allclose(
            over_rows(MODEL.problem, new, weighted_sum, weights=weights), plain * factor
        )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (0, "positive"),
        (np.nan, "finite"),
        ([1, 2], "lengths"),
        ("n", "'n'"),
        (pd.Series(Y**2), "index"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        over_rows(MODEL.problem, TABLE, weighted_sum, weights=weights)


def test_a_wide_basis_is_never_built_whole():
    problem = lb.Regression(X[:, 0], Y, basis=lb.GaussianBasis(200)).problem
    new = np.linspace(-1, 1, 150_000)
    tracemalloc.start()
    result = over_rows(problem, new, lambda phi, _: phi[:, 100])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200 * len(new) / 2
    np.testing.assert_allclose(result[::999], problem.design.matrix(new[::999])[0][:, 100])


def test_dask_tables_are_lazy_and_keep_their_partitions():
    table, calls = TABLE.sort_index().assign(n=np.arange(1, 41)), []
    lazy = dd.from_pandas(table, npartitions=3)

    def counted(phi, weights):
        calls.append(len(phi))
        return weighted_sum(phi, weights)

    assert over_rows(MODEL.problem, lazy, counted).npartitions == 3
    assert not calls
    expected = over_rows(MODEL.problem, table, weighted_sum, weights="n")
    for weights in ("n", lazy.n):
        result = over_rows(MODEL.problem, lazy, weighted_sum, weights=weights)
        pd.testing.assert_series_equal(result.compute(), expected)
    with pytest.raises(TypeError, match="Dask column"):
        over_rows(MODEL.problem, lazy, weighted_sum, weights=np.ones(40))


def test_dask_arrays_may_have_uneven_and_empty_chunks():
    lazy, weights = da.from_array(X, chunks=((7, 0, 33), (1, 1))), np.arange(1.0, 41)
    result = over_rows(MODEL.problem, lazy, weighted_sum, weights=da.from_array(weights, chunks=9))
    assert result.npartitions == 3
    pd.testing.assert_series_equal(result.compute(), pd.Series(X @ [1, 2] * weights, name="y"))
