"""Arrays, compilation and threads, set up alike for the whole package."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from linbayes.progress import watch_compiler

type Array = NDArray[np.float64]

EPSILON = float(np.finfo(float).eps)

# Sums may be reordered so that loops vectorise; infinities and NaN keep their meaning.
_ARITHMETIC = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_blas_lock = threading.Lock()
_blas_limits: list[list[tuple[Any, int]]] = []


def freeze(*values: object) -> None:
    """Make those of the values that are arrays read-only."""
    for value in values:
        if isinstance(value, np.ndarray):
            value.flags.writeable = False


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile with numba on first use, cached on disk and free of the GIL."""
    from numba import njit

    from linbayes.jit import linking
    from linbayes.jit.caching import cache_on_disk

    watch_compiler()
    kernel = njit(nogil=True, pipeline_class=linking.SelfContained, **_ARITHMETIC)(function)
    try:
        cache_on_disk(kernel, function, compiler=(compiled, compilable, linking))
    except RuntimeError:
        _warn_once_of_no_cache()
    return cast(F, kernel)


@cache
def _warn_once_of_no_cache() -> None:
    message = (
        "numba has nowhere to store compiled code, so every process compiles it again. "
        "Set NUMBA_CACHE_DIR to a folder that may be written to."
    )
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def compilable[F: Callable[..., Any]](function: F) -> F:
    """Let compiled code call a function. It gets no wrapper for Python, so it compiles sooner."""
    from numba.extending import register_jitable

    from linbayes.jit.linking import Callee

    register = register_jitable(no_cfunc_wrapper=True, pipeline_class=Callee, **_ARITHMETIC)
    return cast(F, register(function))


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _set_blas_threads(limits: list[tuple[Any, int]]) -> None:
    if not limits:
        return
    for library, threads in limits:
        library.set_num_threads(threads)
    # threadpoolctl now ignores every other thread's limits, until this one leaves such a block.
    with _blas().limit():
        pass


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last of any overlapping callers has left."""
    with _blas_lock:
        libraries = () if _blas_limits else _blas().lib_controllers
        before = [(library, count) for library in libraries if (count := library.num_threads) != 1]
        _blas_limits.append(before)
        _set_blas_threads([(library, 1) for library, _ in before])
    try:
        yield
    finally:
        with _blas_lock:
            _set_blas_threads(_blas_limits.pop())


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
            caller = copy_context()  # which holds its progress bar
            return list(pool.map(lambda item: caller.copy().run(function, item), items))
