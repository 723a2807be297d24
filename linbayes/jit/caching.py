"""A cache of machine code that notices a change in anything that was compiled into it.

numba's own looks only at the kernel's file, although the code also holds the functions, constants
and records that the kernel reaches in other files. These are described as they are in memory, since
their files may have been replaced while the process was running. Without this, an upgrade could
leave stale machine code in use.
"""

from collections.abc import Iterator
from hashlib import sha256
from inspect import getmodule
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import _Intrinsic, is_jitted


class SourceCache(FunctionCache):  # type: ignore[misc]
    """The cache of one kernel. `compiler` holds the functions and modules that compile it."""

    def __init__(self, function: Any, compiler: tuple[Any, ...]) -> None:
        super().__init__(function)
        self._sources = function, compiler

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba loads before it compiles, by when all that the kernel names has been defined.
        packages = {"linbayes", _package(self._py_func)}
        description = "\n".join(_Source(packages).describe(self._sources))
        # An index of another version is dropped unread: it may name records that are gone.
        self._cache_file._version = numba.__version__, sha256(description.encode()).digest()
        return super().load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        arguments = getattr(signature, "args", signature)
        return super()._index_key(signature, codegen), _fields(arguments)


def cache_on_disk(kernel: Any, function: Any, compiler: tuple[Any, ...]) -> None:
    """Give a function's kernel a `SourceCache`. Raise RuntimeError if no folder can be written."""
    kernel._cache = SourceCache(function, compiler)


def _fields(kinds: Any) -> tuple[Any, ...]:
    """Return the field names of the records among some types, which numba does not compare."""
    tuples = [kind for kind in kinds if isinstance(kind, numba.types.BaseTuple)]
    return tuple((tuple(getattr(kind, "fields", ())), _fields(kind.types)) for kind in tuples)


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return str(name).partition(".")[0]


def _names(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that some code, or any within it, looks up."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class _Source:
    """Describes values, following their references as far as they stay within some packages."""

    def __init__(self, packages: set[str]) -> None:
        self.packages = packages
        self.seen: set[Any] = set()

    def describe(self, value: Any) -> Iterator[str]:
        """Yield text that is the same in every process, unless the value's source has changed."""
        value = value.py_func if is_jitted(value) else value
        parts: Any = ()
        if value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
            yield repr(value)
        elif isinstance(value, np.ndarray):
            parts = str(value.dtype), value.shape, value.tobytes()
        elif isinstance(value, tuple | dict):
            yield str(len(value))
            parts = value.items() if isinstance(value, dict) else value
        elif isinstance(value, set | frozenset):
            parts = sorted(value, key=repr)
        elif isinstance(value, CodeType):
            parts = value.co_code, value.co_names, value.co_varnames, value.co_consts
        elif isinstance(value, _Intrinsic):
            # Its module may register more code, which numba finds by type and not by name.
            parts = value._defn, getmodule(value._defn)
        elif callable(value) or isinstance(value, ModuleType):
            # Once PyTensor has imported `numba.types`, that is an alias with another name.
            module = isinstance(value, ModuleType)
            yield _package(value) if module else str(getattr(value, "__name__", None))
            written = isinstance(value, FunctionType | type | ModuleType)
            if written and _package(value) in self.packages and value not in self.seen:
                self.seen.add(value)
                parts = self._parts(value)
        for part in parts:
            yield from self.describe(part)

    def _parts(self, value: Any) -> Iterator[Any]:
        if not isinstance(value, FunctionType):
            # Leave out what Python adds to a module or class, such as its file's path.
            yield {name: item for name, item in vars(value).items() if not name.startswith("__")}
            return
        yield value.__code__, value.__defaults__
        yield from (cell.cell_contents for cell in value.__closure__ or ())
        names, spaces = dict.fromkeys(_names(value.__code__)), [value.__globals__]
        for space in spaces:
            for item in (space[name] for name in names if name in space):
                if not (isinstance(item, ModuleType) and _package(item) in self.packages):
                    yield item
                elif all(vars(item) is not known for known in spaces):
                    spaces.append(vars(item))  # of a module, only the named members count
