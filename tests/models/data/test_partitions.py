import os
import pickle
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import linbayes as lb
from tests.catalogue import simulate
from tests.models.samples import CUTS, FORMULA, assert_same_data, sorted_table

DATA = sorted_table()
X, Y, W = DATA[["x", "z"]].to_numpy(), DATA.y.to_numpy(), DATA.w.to_numpy()
SIZES = tuple(np.diff(CUTS).tolist())


def frame(data=DATA):
    return dd.from_delayed([dask.delayed(data[a:b]) for a, b in pairwise(CUTS)], meta=data[:0])


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Without the dashboard, the scheduler still serves its health checks; keep them on loopback.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=quiet, **options) as made:
        yield made


@pytest.mark.parametrize("basis", [None, lb.Polynomial(2), lb.Spline(5)])
def test_arrays_equal_memory_however_they_are_cut(basis):
    lazy = da.from_array(X, (SIZES, 1)), da.from_array(Y, 77)
    model = lb.Regression(*lazy, weights=W, basis=basis)
    assert_same_data(model, lb.Regression(X, Y, weights=W, basis=basis))


def test_arrays_of_unknown_length():
    inputs, y = da.from_array(X[:, 0], 50), da.from_array(Y, 50)
    assert_same_data(lb.Regression(inputs[y > 3], y[y > 3]), lb.Regression(X[Y > 3, 0], Y[Y > 3]))


def test_frames_equal_memory():
    lazy = frame()
    model = lb.Regression(lazy[["x", "g"]], lazy.y, weights=lazy.w)
    assert_same_data(model, lb.Regression(DATA[["x", "g"]], DATA.y, weights=DATA.w))
    model = lb.Regression.from_formula(FORMULA, lazy, weights="w")
    lazy["x"] = 0.0
    expected = lb.Regression.from_formula(FORMULA, DATA, weights="w")
    assert_same_data(pickle.loads(pickle.dumps(model)), expected)


def test_a_folder_of_parquet_files(tmp_path):
    frame().to_parquet(tmp_path)
    model = lb.Regression.from_formula(FORMULA, dd.read_parquet(tmp_path))
    assert_same_data(model, lb.Regression.from_formula(FORMULA, DATA))


def declared_three_ways(**options):
    """The model in memory, in chunks and on Dask."""
    formula, chunks = "y ~ g + x + scale(z)", [DATA[a:b] for a, b in pairwise(CUTS)]
    yield lb.Regression.from_formula(formula, DATA, **options)
    yield lb.Regression.from_chunks(lambda: chunks, formula=formula, **options)
    yield lb.Regression.from_formula(formula, frame(), **options)


def test_closed_forms_equal_memory():
    expected, *others = map(lb.gaussian_posterior, declared_three_ways(prior=lb.Ridge()))
    for exact in others:
        assert_allclose(exact.mean, expected.mean, rtol=1e-9)
        assert_allclose(exact.cov, expected.cov, rtol=1e-9)
        assert_allclose(exact.log_evidence, expected.log_evidence, rtol=1e-9)


@pytest.mark.parametrize("likelihood", [lb.Gaussian(scale=1), lb.Huber(scale=1)], ids=str)
def test_modes_equal_memory(likelihood):
    models = declared_three_ways(likelihood=likelihood, prior=lb.Lasso(scale=0.1))
    expected, *others = (lb.find_map(model).objective for model in models)
    assert_allclose(others, expected, rtol=1e-8)


def test_draws_equal_memory():
    models = declared_three_ways(prior=lb.Lasso())
    expected, *others = (lb.sample(model, seed=i).summary() for i, model in enumerate(models))
    for found in others:
        error = np.sqrt(sum(part["sd"] ** 2 / part["ess_bulk"] for part in (found, expected)))
        assert (abs(found["mean"] - expected["mean"]) < 4 * error).all()


def test_faults_are_named():
    with pytest.raises(ValueError, match=r"In partition 4 .*1 in 'x'"):
        lb.Regression.from_formula("y ~ x", frame(DATA.assign(x=DATA.x.where(DATA.index != 99))))
    with pytest.raises(ValueError, match="lengths differ"):
        lb.Regression(da.from_array(X), da.from_array(Y[1:]))
    with pytest.raises(ValueError, match="same 6 partitions"):
        lb.Regression(frame()[["x"]], Y)
    with pytest.raises(TypeError, match="y is lazy"):
        lb.Regression(X, da.from_array(Y))


@pytest.mark.slow
def test_the_users_cluster_does_the_work(cluster):
    with Client(cluster) as client:
        model = lb.Regression.from_formula(FORMULA, frame(), weights="w")
        assert_same_data(model, lb.Regression.from_formula(FORMULA, DATA, weights="w"))
        used = model.data.rows.reduce(lambda _: {os.getpid()}, set.union, "Asking")
        assert used <= set(client.run(os.getpid).values())
        with pytest.raises(ValueError, match=r"In partition 5 .*infinite"):
            lb.Regression.from_formula("y ~ x", frame(DATA.replace(Y[-1], np.inf)))


def test_ending_a_worker_mid_fit_changes_nothing(cluster, tmp_path):
    marker, here = tmp_path / "ended", os.getpid()

    def end_once(batch, block_id=None):
        if block_id == (4, 0) and os.getpid() != here and not marker.exists():
            marker.touch()
            os._exit(1)
        return batch

    inputs, y = da.from_array(X, (SIZES, 2)), da.from_array(Y, (SIZES,))
    with Client(cluster):
        calm = lb.Regression(inputs, y)
        model = lb.Regression(inputs.map_blocks(end_once, meta=X[:0]), y)
        assert marker.exists()
        assert_allclose(model.data.summary.plain.root, calm.data.summary.plain.root, rtol=0)
        assert_same_data(model, lb.Regression(X, Y))


@pytest.mark.slow
def test_robust_draws_from_passes_survive_the_end_of_a_worker(cluster, tmp_path, monkeypatch):
    armed, here = tmp_path / "armed", os.getpid()

    def end_if_armed(batch, block_id=None):
        if block_id == (3, 0) and os.getpid() != here and armed.exists():
            armed.unlink()
            os._exit(1)
        return batch

    inputs, y = simulate(6000, 2, nu=3)
    inputs, y, sizes = inputs[y.argsort()], np.sort(y), (10, 0, 2990, 3000)
    expected = lb.sample(lb.Regression(inputs, y, likelihood=lb.StudentT()), seed=0).summary()
    monkeypatch.setattr("linbayes.inference.sampling.driver._GATHERED_CELLS", 0)
    lazy = da.from_array(inputs, (sizes, 2)).map_blocks(end_if_armed, meta=inputs[:0])
    with Client(cluster):
        model = lb.Regression(lazy, da.from_array(y, (sizes,)), likelihood=lb.StudentT())
        calm = lb.sample(model, seed=1)
        armed.touch()
        assert_allclose(lb.sample(model, seed=1).stacked(), calm.stacked(), rtol=1e-9)
    assert not armed.exists()
    found = calm.summary()
    error = np.sqrt(sum(part["sd"] ** 2 / part["ess_bulk"] for part in (found, expected)))
    assert (abs(found["mean"] - expected["mean"]) < 4 * error).all()
