"""A density's kernels as typed pointers, so that one cached compilation serves every density.

The public `numba.cfunc` is as fast, but it can only use numba's own cache, which misses changes in
other files (see `caching`) and raises an error where no folder can be written.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import config, typeof, types
from numba.core.types.function_type import CompileResultWAP

from linbayes.runtime import Array, compiled

_VECTOR = types.float64[::1]


@cache
def _pointer(kernel: Any, signature: Any) -> Any:
    if config.DISABLE_JIT:
        return kernel
    kernel.compile(signature)
    pointer = CompileResultWAP(kernel.overloads[signature.args])
    pointer._numba_type_ = typeof(pointer)  # or numba works it out again at every call
    return pointer


def energy_pointer(energy: Callable[..., float]) -> Any:
    """Return a density's energy as a pointer of one type for all densities."""
    return _pointer(energy, types.float64(_VECTOR, types.float64, _VECTOR, _VECTOR))


@compiled
def _keep(z: Array, shape: Array, rng: np.random.Generator, precision: Array) -> None:
    """Stand in for the mixer of a density that has none."""


def mixer_pointer(mixer: Callable[..., None] | None) -> Any:
    """Return a density's mixer as a pointer of one type for all densities."""
    generator = typeof(np.random.default_rng(0))
    return _pointer(mixer or _keep, types.none(_VECTOR, _VECTOR, generator, _VECTOR))
