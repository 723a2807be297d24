"""A density's kernels as typed pointers, so that one cached compilation serves every density.

The public `numba.cfunc` is as fast, but it can only use numba's own cache, which misses changes in
other files (see `caching`) and raises an error where no folder can be written.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numba import config, typeof, types
from numba.core import cgutils
from numba.core.types.function_type import CompileResultWAP
from numba.extending import intrinsic

from linbayes.runtime import Array, compiled

_VECTOR = types.float64[::1]
_ENERGY = types.float64(_VECTOR, types.float64, _VECTOR, _VECTOR)
_MIXER = types.none(_VECTOR, _VECTOR, typeof(np.random.default_rng(0)), _VECTOR)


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
    return _pointer(energy, _ENERGY)


@compiled
def _keep(z: Array, shape: Array, rng: np.random.Generator, precision: Array) -> None:
    """Stand in for the mixer of a density that has none."""


def mixer_pointer(mixer: Callable[..., None] | None) -> Any:
    """Return a density's mixer as a pointer of one type for all densities."""
    return _pointer(mixer or _keep, _MIXER)


def addresses(pointers: Iterable[Any]) -> Any:
    """Return pointers as an array. A tuple of them would be compiled for again at each length."""
    return np.array([0 if config.DISABLE_JIT else each.__wrapper_address__() for each in pointers])


def _at_address(signature: Any) -> Any:
    kind = types.FunctionType(signature)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        function = cgutils.create_struct_proxy(kind)(context, builder)
        function.c_addr = builder.inttoptr(values[0], cgutils.voidptr_t)
        return function._getvalue()

    return intrinsic(lambda _, address: (kind(address), emit))


energy_at, mixer_at = _at_address(_ENERGY), _at_address(_MIXER)
"""In compiled code, return the energy or the mixer at one of those addresses."""
