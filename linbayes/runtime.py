"""Arrays, compilation, threads and progress bars, set up alike for the whole package."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]

EPSILON = float(np.finfo(float).eps)

# Sums may be reordered so that loops vectorise; infinities and NaN keep their meaning.
_ARITHMETIC = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


def freeze(*values: object) -> None:
    """Make those of the values that are arrays read-only."""
    for value in values:
        if isinstance(value, np.ndarray):
            value.flags.writeable = False


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile with numba on first use, cached on disk and free of the GIL."""
    from numba import njit

    from linbayes.linking import SelfContained

    jit = njit(cache=True, nogil=True, pipeline_class=SelfContained, **_ARITHMETIC)
    return cast(F, jit(function))


def compilable[F: Callable[..., Any]](function: F) -> F:
    """Let compiled code call a function. It gets no wrapper for Python, so it compiles sooner."""
    from numba.extending import register_jitable

    from linbayes.linking import Callee

    register = register_jitable(no_cfunc_wrapper=True, pipeline_class=Callee, **_ARITHMETIC)
    return cast(F, register(function))


@cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last of any overlapping callers has left."""
    with _blas_lock:
        libraries = () if _blas_limits else _blas_libraries()
        _blas_limits.append([(library, library.get_num_threads()) for library in libraries])
        for library in libraries:
            library.set_num_threads(1)
    try:
        yield
    finally:
        with _blas_lock:
            for library, threads in _blas_limits.pop():
                library.set_num_threads(threads)


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map[A, B](
    function: Callable[[A], B], items: Iterable[A], threads: int | None = None
) -> list[B]:
    """Apply a function that frees the GIL to each item, in threads, and keep the order."""
    items = list(items)
    workers = min(threads or cores(), len(items))
    with single_threaded_blas():
        if workers <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(function, items))


def progress(label: str, total: int | None, unit: str, show: bool = True) -> Any:
    """Return a tqdm bar that appears only once the work has lasted two seconds."""
    from tqdm import tqdm

    return tqdm(desc=label, total=total, unit=unit, delay=2, leave=False, disable=not show)
