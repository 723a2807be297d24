"""Upgrades, thread limits, and machines that are set up unlike the usual one."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

import linbayes as lb
from linbayes.runtime import single_threaded_blas, thread_map
from tests.catalogue import simulate


def run(script, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        [sys.executable, "-B", "-c", script], env=environment, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return done


def blas_threads():
    return {info["num_threads"] for info in threadpool_info() if "scipy_openblas" in info["prefix"]}


@pytest.fixture
def two_blas_threads():
    """Give BLAS two threads, from a thread that then ends and so has no more say."""

    def limit(limits):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, limits).result()

    with threadpool_limits():  # leaving this ends any say that the main thread had
        before = threadpool_info()
    limit({"blas": 2})
    yield
    with threadpool_limits():
        pass
    limit(before)


def fit():
    lb.sample(lb.Regression(*simulate(30, 2)), seed=0)


def threads_within(context):
    with context():
        return blas_threads()


@pytest.mark.parametrize("context", [lambda: threadpool_limits(1), single_threaded_blas])
def test_another_thread_can_limit_blas_after_a_fit(two_blas_threads, context):
    fit()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads_within, context).result() == {1}
    assert blas_threads() == {2}


def test_overlapping_fits_give_blas_its_threads_back(two_blas_threads):
    second = ExitStack()
    with ThreadPoolExecutor(1) as pool:
        with single_threaded_blas():
            pool.submit(second.enter_context, single_threaded_blas()).result()
        assert blas_threads() == {1}
        pool.submit(second.close).result()
    assert blas_threads() == {2}


def test_a_fit_does_not_bring_back_a_limit_that_ended_meanwhile(two_blas_threads):
    fitting = ExitStack()
    with ThreadPoolExecutor(1) as pool:
        with threadpool_limits(1):
            pool.submit(fitting.enter_context, single_threaded_blas()).result()
        pool.submit(fitting.close).result()
    assert blas_threads() == {2}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity masks here")
def test_one_allowed_core_starts_no_threads():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        used = thread_map(lambda _: threading.get_ident(), range(8))
    finally:
        os.sched_setaffinity(0, allowed)
    assert set(used) == {threading.get_ident()}


MODE = """
import linbayes as lb
model = lb.Regression(range(5), [1, 3, 99, 7, 9], likelihood=lb.Laplace(), prior=lb.Flat())
print(lb.find_map(model).intercept)
"""


@pytest.mark.slow
def test_a_fit_needs_no_folder_for_the_cache(tmp_path):
    (tmp_path / "file").touch()
    only = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    done = run(MODE, NUMBA_CACHE_DIR=tmp_path / "file" / "cache", **only)
    assert float(done.stdout) == pytest.approx(1)
    assert done.stderr.count("RuntimeWarning: numba has nowhere to store") == 1


@pytest.mark.slow
def test_without_the_compiler_all_but_markov_chains_work():
    script = """
import pytest
import linbayes as lb
from tests.catalogue import simulate

X, y = simulate(40, 3)
print(lb.sample(lb.Regression(X, y, prior=lb.Ridge()), seed=0).summary()["mean"].iloc[1])
for noise in lb.Gaussian(scale=1), lb.Huber(scale=1), lb.StudentT(4, scale=1):
    for prior in lb.Lasso(scale=0.5), lb.Bridge(0.5, scale=0.5):
        print(lb.find_map(lb.Regression(X, y, likelihood=noise, prior=prior)).objective)
"""
    refusal = """
with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
    lb.sample(lb.Regression(X, y, likelihood=lb.StudentT()))
"""
    found, expected = run(script + refusal, NUMBA_DISABLE_JIT=1), run(script)
    assert [*map(float, found.stdout.split())] == pytest.approx(
        [*map(float, expected.stdout.split())]
    )


@pytest.mark.slow
def test_blas_with_64_bit_integers():
    """NumPy's own OpenBLAS has such integers, and stands in for SciPy's."""
    paths = [info["filepath"] for info in threadpool_info() if "openblas64_" in info["filepath"]]
    if not paths:
        pytest.skip("no BLAS with 64-bit integers here")
    script = f"""
import ctypes, numba.extending, numpy as np

def address(module, name):
    return ctypes.cast(ctypes.CDLL({paths[0]!r})[f"scipy_{{name}}_64_"], ctypes.c_void_p).value

numba.extending.get_cython_function_address = address
from linbayes.jit import linalg

@numba.njit
def factor(rows):
    gram, product = np.zeros((40, 40)), np.empty((50, 50))
    linalg.add_gram(gram, rows, False)
    linalg.multiply(product, rows, rows, 1.0, 0.0)
    return linalg.cholesky(gram), gram, product, linalg.triangulate(rows.copy())

rows = np.random.default_rng(0).normal(size=(50, 40))
accurate, root, product, other = factor(rows)
assert accurate and np.allclose(product, rows @ rows.T)
assert np.allclose(np.triu([root, other]), np.linalg.cholesky(rows.T @ rows).T)
"""
    run(script)


PACKAGE = {
    "kernel": """
from linbayes.runtime import compiled
from upgraded import callee

@compiled
def kernel(pair):
    return callee.scaled(pair.left)
""",
    "callee": """
from linbayes.runtime import compilable
from upgraded.facts import FACTOR

@compilable
def scaled(x):
    return FACTOR * x + 0

def unrelated():
    return "old"
""",
    "facts": """
from typing import NamedTuple

FACTOR = 10

class Pair(NamedTuple):
    left: float; right: float
""",
}
CALL = """
from upgraded.facts import Pair
from upgraded.kernel import kernel
{}
print(kernel(Pair(left=1.0, right=2.0)), "compiled" if kernel.stats.cache_misses else "cached")
"""


@pytest.mark.slow
def test_a_kernel_is_compiled_again_exactly_when_its_source_changes(tmp_path):
    folder = tmp_path / "upgraded"
    folder.mkdir()
    for name, source in PACKAGE.items():
        (folder / f"{name}.py").write_text(source)

    def after(name, old, new, meanwhile=""):
        path = folder / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))
        search = os.pathsep.join([str(tmp_path), *sys.path])
        done = run(CALL.format(meanwhile), PYTHONPATH=search, NUMBA_CACHE_DIR=tmp_path / "cache")
        return done.stdout.strip()

    assert after("callee", "", "") == "10.0 compiled"
    assert after("callee", "old", "new") == "10.0 cached"
    assert after("callee", "+ 0", "+ 1") == "11.0 compiled"
    assert after("facts", "left: float; right", "right: float; left") == "11.0 compiled"
    # A process that was running during an upgrade must not leave its old code for the next.
    facts = str(folder / "facts.py")
    upgrade = f"text = open({facts!r}).read(); open({facts!r}, 'w').write(text.replace('20', '30'))"
    assert after("facts", "10", "20", meanwhile=upgrade) == "21.0 compiled"
    assert after("facts", "", "") == "31.0 compiled"
