"""SciPy's BLAS and LAPACK, for compiled code to call in place.

Routines are bound by name, because numba can cache that.
The arrays are C-ordered, so Fortran sees their transposes: its lower triangle is NumPy's upper.
"""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from linbayes.runtime import Array, compilable

_LOWER, _PLAIN, _TRANSPOSED = b"LNT"


def _routine(library: str, name: str) -> Any:
    """Bind a Fortran routine that takes a tuple of arrays, floats and 32-bit integers."""
    symbol = f"linbayes_{name}"
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    binding.add_symbol(symbol, address)

    def typed(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointers = []
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, *values), strict=True):
                if isinstance(kind, types.Array):
                    pointer = context.make_array(kind)(context, builder, value).data
                elif isinstance(kind, types.Float):
                    pointer = cgutils.alloca_once_value(builder, value)
                else:  # a letter is read from the integer's low byte
                    narrow = context.cast(builder, value, kind, types.int32)
                    pointer = cgutils.alloca_once_value(builder, narrow)
                pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
            shape = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [p.type for p in pointers])
            builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), pointers)
            return context.get_dummy_value()

        return types.none(arguments), emit

    return intrinsic(typed)


_gemv, _gemm = _routine("blas", "dgemv"), _routine("blas", "dgemm")
_single_gemv = _routine("blas", "sgemv")
_syrk, _trsv = _routine("blas", "dsyrk"), _routine("blas", "dtrsv")
_potrf, _gelq2 = _routine("lapack", "dpotrf"), _routine("lapack", "dgelq2")


@compilable
def add_product(out: Array, factor: float, matrix: Array, vector: Array) -> None:
    """out += factor·matrix·vector."""
    rows, columns = matrix.shape
    _gemv((_TRANSPOSED, columns, rows, factor, matrix, columns, vector, 1, 1.0, out, 1))


@compilable
def add_transposed(out: Array, factor: float, matrix: Array, vector: Array) -> None:
    """out += factor·matrixᵀ·vector."""
    rows, columns = matrix.shape
    _gemv((_PLAIN, columns, rows, factor, matrix, columns, vector, 1, 1.0, out, 1))


@compilable
def single_product(out: Any, matrix: Any, vector: Any, transposed: bool) -> None:
    """Write matrix·vector or matrixᵀ·vector, all in single precision."""
    (rows, columns), one, zero = matrix.shape, np.float32(1), np.float32(0)
    letter = _PLAIN if transposed else _TRANSPOSED
    _single_gemv((letter, columns, rows, one, matrix, columns, vector, 1, zero, out, 1))


@compilable
def multiply(out: Array, left: Array, right: Array) -> None:
    """Write left·rightᵀ to the leading rows and columns of out."""
    (rows, inner), columns = left.shape, len(right)
    operands = columns, rows, inner, 1.0, right, inner, left, inner, 0.0, out, out.shape[1]
    _gemm((_TRANSPOSED, _PLAIN) + operands)  # noqa: RUF005  (numba cannot unpack here)


@compilable
def add_gram(out: Array, matrix: Array, of_rows: bool) -> None:
    """Add the inner products of the matrix's columns, or of its rows, to one triangle of out."""
    rows, columns = matrix.shape
    letter, size, inner = (_TRANSPOSED, rows, columns) if of_rows else (_PLAIN, columns, rows)
    _syrk((_LOWER, letter, size, inner, 1.0, matrix, columns, 1.0, out, size))


@compilable
def cholesky(matrix: Array) -> bool:
    """Overwrite one triangle with L, where LLᵀ is the matrix; return whether L is accurate."""
    size = len(matrix)
    least, failed = np.empty(size), np.empty(1, np.int32)
    for i in range(size):
        least[i] = 1e-10 * matrix[i, i]
    _potrf((_LOWER, size, matrix, size, failed))
    accurate = failed[0] == 0
    for i in range(size):
        accurate &= matrix[i, i] ** 2 > least[i]
    return bool(accurate)


@compilable
def triangulate(stack: Array) -> Array:
    """Return L with LLᵀ = stackᵀ·stack by Householder reflections, overwriting the stack."""
    rows, size = stack.shape
    _gelq2((size, rows, stack, size, np.empty(size), np.empty(size), np.empty(1, np.int32)))
    root = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            root[i, j] = stack[i, j] if stack[i, i] > 0 else -stack[i, j]
    return root


@compilable
def solve(root: Array, vector: Array, transposed: bool) -> None:
    """Overwrite the vector with L⁻¹·vector or L⁻ᵀ·vector."""
    size = len(root)
    _trsv((_LOWER, _TRANSPOSED if transposed else _PLAIN, _PLAIN, size, root, size, vector, 1))
