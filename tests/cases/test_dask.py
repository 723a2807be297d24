"""Dask plans each collection on its own, so inputs and response need not come in step."""

from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import linbayes as lb
from tests.models.data.test_partitions import cluster  # noqa: F401

ROWS, INPUTS = 4000, ["x", "v", "a", "b", "c"]
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(ROWS, 5)), columns=INPUTS).assign(k=range(ROWS))
DATA["w"] = RNG.uniform(0.2, 5, ROWS)
DATA["y"] = 2 * DATA.x - DATA.v + RNG.normal(size=ROWS) / np.sqrt(DATA.w)


def fit(X, y, weights=None):
    return lb.gaussian_posterior(lb.Regression(X, y, weights=weights, prior=lb.Flat()))


@pytest.fixture(scope="module")
def expected():
    return fit(DATA[INPUTS], DATA.y, DATA.w)


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    on_cluster = request.param == "cluster"
    with Client(request.getfixturevalue("cluster")) if on_cluster else nullcontext():
        yield


@pytest.fixture
def merged(scheduler):
    """Within each partition, the rows come in an order that differs from run to run."""
    left = dd.from_pandas(DATA[["k", "x", "a", "b", "c"]].sample(frac=1, random_state=0), 8, False)
    return left.merge(dd.from_pandas(DATA[["k", "v", "w", "y"]], 6), on="k")


@pytest.fixture
def files(scheduler, tmp_path):
    """Dask joins files into partitions: the fewer columns it reads, the more files to each."""
    dd.from_pandas(DATA, 9).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


@pytest.fixture(params=["merged", "files"])
def table(request, scheduler):
    return request.getfixturevalue(request.param)


@pytest.mark.slow
def test_columns_of_one_table_stay_paired(table, expected):
    assert_allclose(fit(table[INPUTS], table.y, table.w).mean, expected.mean)
    formula = "y ~ " + " + ".join(INPUTS)
    model = lb.Regression.from_formula(formula, table, weights=table.w, prior=lb.Flat())
    assert_allclose(lb.gaussian_posterior(model).mean, expected.mean)


def test_columns_that_are_filtered_apart_stay_paired(table):
    found, kept = fit(table.x[table.v > 0], table.y[table.v > 0]), DATA[DATA.v > 0]
    assert_allclose(found.mean, fit(kept.x, kept.y).mean)


def test_slices_of_one_array_stay_paired(table, expected):
    array = table[[*INPUTS, "y", "w"]].to_dask_array()
    assert_allclose(fit(array[:, :5], array[:, 5], array[:, 6]).mean, expected.mean)


def as_arrays(which, *columns):
    return [c.to_dask_array() if i in which else c for i, c in enumerate(columns)]


@pytest.mark.parametrize("which", [(0, 1, 2), (0,), (1,)], ids=str)
def test_arrays_made_from_files_are_cut_to_match(files, expected, which):
    columns = as_arrays(which, files[INPUTS], files.y, files.w)
    assert_allclose(fit(*columns).mean, expected.mean)


@pytest.mark.parametrize("which", [(0, 1, 2), (0,), (2,)], ids=str)
def test_arrays_that_are_shuffled_apart_are_refused(merged, which):
    with pytest.raises(ValueError, match=r"shuffle.*persist"):
        fit(*as_arrays(which, merged[INPUTS], merged.y, merged.w))


def test_an_array_of_a_whole_merge_is_refused_beside_one_of_its_columns(merged):
    with pytest.raises(ValueError, match=r"shuffle.*persist"):
        fit(merged.values[:, 1:3], merged.y)


def test_arrays_of_a_persisted_merge_stay_paired(merged, expected):
    held = merged.persist()
    assert_allclose(fit(held[INPUTS].values, held.y.values, held.w.values).mean, expected.mean)


def assert_predicts(expected, lazy):
    found, wanted = lazy.compute(), expected.predict(DATA[INPUTS], weights=DATA.w)
    assert_allclose(found.sort_values("estimate"), wanted.sort_values("estimate"))


@pytest.mark.slow
def test_new_rows_keep_their_weights(table, expected):
    assert_predicts(expected, expected.predict(table[INPUTS], weights=table.w))


@pytest.mark.parametrize("which", [(0, 1), (0,), (1,)], ids=str)
def test_new_arrays_keep_their_weights(files, expected, which):
    new, weights = as_arrays(which, files[INPUTS], files.w)
    assert_predicts(expected, expected.predict(new, weights=weights))


def test_new_rows_refuse_weights_that_cannot_be_paired(merged, expected):
    with pytest.raises(ValueError, match=r"shuffle.*persist"):
        expected.predict(merged[INPUTS].values, weights=merged.w.values)
    with pytest.raises(ValueError, match="same 8 partitions"):
        expected.predict(merged[INPUTS], weights=merged.w.repartition(npartitions=1))
