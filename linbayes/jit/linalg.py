"""Linear algebra in place, for compiled code.

Products of matrices go to SciPy's BLAS and LAPACK, bound by name because numba can cache that.
numba's own `np.dot` and `np.linalg` copy their arrays and ignore symmetry, which makes Gibbs
sampling of 100 or more columns about 1.4 times slower. The other operations are loops, because
OpenBLAS takes one global lock for its workspace, at which small chains would queue.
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
_SMALL = 32


def _routine(library: str, name: str) -> Any:
    """Bind a Fortran routine that takes a tuple of arrays, floats and integers.

    Integers go in as 64 bits, which suits both builds of SciPy: a routine that wants 32 bits, or a
    letter, reads the low bytes. One that is read back must therefore start at zero.
    """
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
                else:
                    wide = context.cast(builder, value, kind, types.int64)
                    pointer = cgutils.alloca_once_value(builder, wide)
                pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
            shape = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [p.type for p in pointers])
            builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), pointers)
            return context.get_dummy_value()

        return types.none(arguments), emit

    return intrinsic(typed)


_gemm, _syrk = _routine("blas", "dgemm"), _routine("blas", "dsyrk")
_potrf, _gelq2 = _routine("lapack", "dpotrf"), _routine("lapack", "dgelq2")


@compilable
def assign(out: Array, values: Array) -> None:
    """Copy a vector. Assigning to a slice takes far longer to compile."""
    for i in range(out.size):
        out[i] = values[i]


@compilable
def add_product(out: Any, factor: float, matrix: Any, vector: Any) -> None:
    """out += factor·matrix·vector, in the arrays' own precision, four rows at a time."""
    (rows, columns), zero = matrix.shape, out.dtype.type(0)
    for i in range(0, rows - 3, 4):
        a = b = c = d = zero
        for j in range(columns):
            a += matrix[i, j] * vector[j]
            b += matrix[i + 1, j] * vector[j]
            c += matrix[i + 2, j] * vector[j]
            d += matrix[i + 3, j] * vector[j]
        out[i] += factor * a
        out[i + 1] += factor * b
        out[i + 2] += factor * c
        out[i + 3] += factor * d
    for i in range(rows - rows % 4, rows):
        a = zero
        for j in range(columns):
            a += matrix[i, j] * vector[j]
        out[i] += factor * a


@compilable
def add_transposed(out: Any, factor: float, matrix: Any, vector: Any) -> None:
    """out += factor·matrixᵀ·vector, likewise."""
    (rows, columns), scale = matrix.shape, out.dtype.type(factor)
    for i in range(0, rows - 3, 4):
        a, b = scale * vector[i], scale * vector[i + 1]
        c, d = scale * vector[i + 2], scale * vector[i + 3]
        for j in range(columns):
            first = a * matrix[i, j] + b * matrix[i + 1, j]
            out[j] += first + c * matrix[i + 2, j] + d * matrix[i + 3, j]
    for i in range(rows - rows % 4, rows):
        a = scale * vector[i]
        for j in range(columns):
            out[j] += a * matrix[i, j]


@compilable
def multiply(out: Array, left: Array, right: Array, factor: float, kept: float) -> None:
    """Write factor·left·rightᵀ + kept·out to the leading rows and columns of out."""
    (rows, inner), columns = left.shape, len(right)
    operands = columns, rows, inner, factor, right, inner, left, inner, kept, out, out.shape[1]
    _gemm((_TRANSPOSED, _PLAIN) + operands)  # noqa: RUF005  (numba cannot unpack here)


@compilable
def add_gram(out: Array, matrix: Array, of_rows: bool) -> None:
    """Add the inner products of the matrix's columns, or of its rows, to one triangle of out."""
    rows, columns = matrix.shape
    letter, size, inner = (_TRANSPOSED, rows, columns) if of_rows else (_PLAIN, columns, rows)
    _syrk((_LOWER, letter, size, inner, 1.0, matrix, columns, 1.0, out, size))


@compilable
def _small_cholesky(matrix: Array) -> None:
    """Fill both triangles, so that every sum runs along rows. A failure leaves NaN."""
    size = len(matrix)
    for i in range(size):
        inverse = 0.0
        for j in range(np.uint64(i), np.uint64(size)):  # unsigned: no test for negative indices
            total = matrix[i, j]
            for k in range(i):
                total -= matrix[i, k] * matrix[j, k]
            if j == i:
                inverse = 1 / np.sqrt(total)
            matrix[i, j] = matrix[j, i] = total * inverse


@compilable
def cholesky(matrix: Array) -> bool:
    """Overwrite one triangle with L, where LLᵀ is the matrix; return whether L is accurate."""
    size = len(matrix)
    least, failed = np.empty(size), np.empty(1, np.int64)
    for i in range(size):
        least[i] = 1e-10 * matrix[i, i]
    failed[0] = 0
    if size > _SMALL:
        _potrf((_LOWER, size, matrix, size, failed))
    else:
        _small_cholesky(matrix)
    accurate = failed[0] == 0
    for i in range(size):
        accurate &= matrix[i, i] ** 2 > least[i]
    return bool(accurate)


@compilable
def triangulate(stack: Array) -> Array:
    """Return L with LLᵀ = stackᵀ·stack by Householder reflections, overwriting the stack."""
    rows, size = stack.shape
    _gelq2((size, rows, stack, size, np.empty(size), np.empty(size), np.empty(1, np.int64)))
    root = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            root[i, j] = stack[i, j] if stack[i, i] > 0 else -stack[i, j]
    return root


@compilable
def tridiagonalise(matrix: Array) -> tuple[Array, Array]:
    """Return the diagonal of QᵀAQ and the entries beside it, then 0. Q leaves the first axis alone.

    Householder's reflections overwrite the symmetric matrix A.
    """
    size = len(matrix)
    diagonal, beside, image = np.empty(size), np.zeros(size), np.empty(size)
    for k in range(size):
        diagonal[k], v, square = matrix[k, k], matrix[k, k + 1 :], 0.0
        for i in range(v.size):
            square += v[i] * v[i]
        if square == 0:
            continue
        beside[k] = -np.copysign(np.sqrt(square), v[0])
        factor, along = 1 / (square - beside[k] * v[0]), 0.0
        v[0] -= beside[k]
        for i in range(v.size):
            row, total = matrix[k + 1 + i, k + 1 :], 0.0
            for j in range(v.size):
                total += row[j] * v[j]
            image[i] = factor * total
            along += image[i] * v[i]
        for i in range(v.size):
            image[i] -= factor * along / 2 * v[i]
        for i in range(v.size):
            row = matrix[k + 1 + i, k + 1 :]
            for j in range(v.size):
                row[j] -= v[i] * image[j] + image[i] * v[j]
    return diagonal, beside


@compilable
def solve(root: Array, vector: Array, transposed: bool) -> None:
    """Overwrite the vector with L⁻¹·vector or L⁻ᵀ·vector."""
    size = len(root)
    for step in range(size):
        i = size - 1 - step if transposed else step
        row, rest = root[i, i + 1 :], vector[i + 1 : size]
        if transposed:
            total = vector[i]
            for j in range(rest.size):
                total -= row[j] * rest[j]
            vector[i] = total / root[i, i]
        else:
            value = vector[i] = vector[i] / root[i, i]
            for j in range(rest.size):
                rest[j] -= value * row[j]
