"""Least squares under a|u| + c·u²/2, solved exactly by an active-set method.

The non-zero weights, with their signs fixed, solve a linear system whose Cholesky factor is
updated as weights enter and leave (Osborne, Presnell and Turlach 2000). Along a path the factor
carries over, and only the columns near their threshold are watched between full checks.
"""

import numpy as np
from numpy.typing import NDArray

from linbayes.runtime import Array, compiled

type Index = NDArray[np.int64]

_DEPENDENT = 1e-13
_BATCH = 24


@compiled
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@compiled
def _subtract(target: Array, factor: float, source: Array, count: int) -> None:
    for i in range(count):
        target[i] -= factor * source[i]


@compiled
def _forward(L: Array, x: Array, count: int) -> None:
    for i in range(count):
        x[i] = (x[i] - _dot(L[i], x, i)) / L[i, i]


@compiled
def _backward(L: Array, x: Array, count: int) -> None:
    for i in range(count - 1, -1, -1):
        x[i] /= L[i, i]
        _subtract(x, x[i], L[i], i)


@compiled
def _remove(L: Array, active: Index, pull: Array, position: int, count: int) -> None:
    """Delete one of `count` active columns, and restore the triangle by rotations."""
    cosine, sine = np.empty(count), np.empty(count)
    for i in range(position, count - 1):
        active[i], pull[i] = active[i + 1], pull[i + 1]
        row, old = L[i], L[i + 1]
        for j in range(position):
            row[j] = old[j]
        carried = old[position]
        for j in range(position, i):
            row[j] = cosine[j] * carried + sine[j] * old[j + 1]
            carried = cosine[j] * old[j + 1] - sine[j] * carried
        row[i] = np.hypot(carried, old[i + 1])
        cosine[i], sine[i] = carried / row[i], old[i + 1] / row[i]


@compiled
def _advance(
    u: Array, sign: Array, active: Index, step: Array, count: int, length: float
) -> tuple[int, float]:
    """Move along `step` until a weight reaches zero; return its position (or −1) and how far."""
    blocker = -1
    for i in range(count):
        j = active[i]
        if step[i] * sign[j] < 0 and -u[j] / step[i] <= length:
            blocker, length = i, max(0.0, -u[j] / step[i])
    if length < np.inf:
        for i in range(count):
            u[active[i]] += length * step[i]
    if blocker >= 0:
        u[active[blocker]] = sign[active[blocker]] = 0.0
    return blocker, length


@compiled
def _extend(X: Array, L: Array, active: Index, count: int, j: int, diagonal: float) -> float:
    """Write column j's row of the factor, and return its squared pivot."""
    row = L[count]
    for i in range(count):
        row[i] = _dot(X[active[i]], X[j], X.shape[1])
    _forward(L, row, count)
    return diagonal - _dot(row, row, count)


@compiled
def _restart(
    X: Array, L: Array, u: Array, sign: Array, active: Index, l2: Array, factor: float
) -> int:
    """Factor the non-zero weights afresh, zeroing any that do not fit; return how many remain."""
    chosen, total, count = np.zeros(len(u), np.int64), 0, 0
    for j in range(len(u)):
        sign[j] = 0.0
        if u[j] != 0 and total < len(L) - 1:
            chosen[total] = j
            total += 1
        else:
            u[j] = 0.0
    columns, places = np.zeros((total, X.shape[1])), np.zeros(total, np.int64)
    for k in range(total):
        _subtract(columns[k], -1.0, X[chosen[k]], X.shape[1])
    gram = np.dot(columns, columns.T)
    for k in range(total):
        j, row = chosen[k], L[count]
        for i in range(count):
            row[i] = gram[k, places[i]]
        _forward(L, row, count)
        diagonal = gram[k, k] + factor * l2[j]
        pivot = diagonal - _dot(row, row, count)
        if pivot > _DEPENDENT * diagonal:
            row[count], active[count], places[count], sign[j] = np.sqrt(pivot), j, k, np.sign(u[j])
            count += 1
        else:
            u[j] = 0.0
    return count


@compiled
def _descend(
    L: Array, u: Array, sign: Array, active: Index, pull: Array, step: Array, count: int
) -> int:
    """Minimise over the active weights, dropping those that reach zero; return how many remain."""
    while count:
        for i in range(count):
            step[i] = pull[i]
        _forward(L, step, count)
        _backward(L, step, count)
        blocker, length = _advance(u, sign, active, step, count, 1.0)
        if blocker < 0:
            break
        for i in range(count):
            pull[i] *= 1 - length
        _remove(L, active, pull, blocker, count)
        count -= 1
    return count


@compiled
def solve_path(
    X: Array, c: Array, l1: Array, l2: Array, factors: Array, start: Array, capacity: int
) -> tuple[Array, int]:
    """Minimise ½‖c − Xᵀu‖² + λ Σ (l1·|u| + l2·u²/2) for each λ of `factors` in turn.

    X has a row for each weight. Returns a row of u for each λ, and how many were solved before
    more than `capacity` weights were non-zero.
    """
    size, n = X.shape
    path = np.zeros((len(factors), size))
    u, sign, g, norm = start.copy(), np.zeros(size), np.zeros(size), np.zeros(size)
    L = np.empty((capacity + 1, capacity + 1))
    active, watched = np.zeros(capacity + 1, np.int64), np.zeros(size, np.int64)
    pull, step, excess = np.zeros(capacity + 1), np.zeros(capacity + 1), np.zeros(size)
    r, before, seen = c.copy(), c.copy(), np.zeros(size)
    curved = False
    for j in range(size):
        norm[j], g[j] = np.sqrt(_dot(X[j], X[j], n)), _dot(X[j], c, n)
        curved = curved or l2[j] > 0
    noise = 1e-15 * np.sqrt(_dot(c, c, n))
    count, travelled = 0, 0.0

    for index in range(len(factors)):
        factor = factors[index]
        if index == 0 or curved:
            # The factor depends on λ through l2, so it is built anew from the last solution.
            count = _restart(X, L, u, sign, active, l2, factor)
        # Tibshirani's strong rule picks the columns to watch.
        bar = factor if index == 0 else min(factor, 2 * factor - factors[index - 1])
        watching = 0
        for j in range(size):
            if sign[j] != 0 or abs(g[j]) > bar * l1[j]:
                watched[watching] = j
                watching += 1
        stale, moved, repairs = True, index == 0 or curved, 0
        for _ in range(50 + 20 * capacity):
            if moved:
                for i in range(n):
                    r[i] = c[i]
                for i in range(count):
                    _subtract(r, u[active[i]], X[active[i]], n)
            if stale:
                for i in range(count):
                    j = active[i]
                    if moved:
                        g[j] = _dot(X[j], r, n)
                    pull[i] = g[j] - factor * (l1[j] * sign[j] + l2[j] * u[j])
                count = _descend(L, u, sign, active, pull, step, count)
                stale, moved = False, True
                continue
            found = 0
            for k in range(watching):
                j = watched[k]
                excess[k] = 0.0
                if sign[j] == 0:
                    g[j], seen[j] = _dot(X[j], r, n), -np.inf
                    over = abs(g[j]) - factor * l1[j] * (1 + 1e-13)
                    if over > noise * norm[j]:
                        excess[k] = over / norm[j]
                        found += 1
            if not found:
                # Rounding builds up in the factor, so the active weights are checked as well.
                size_of_fit = 0.0
                for i in range(count):
                    size_of_fit += (norm[active[i]] * u[active[i]]) ** 2
                slack = 8 * noise + 8e-15 * np.sqrt(size_of_fit)
                for i in range(count):
                    j = active[i]
                    g[j] = _dot(X[j], r, n)
                    wanted = factor * (l1[j] * sign[j] + l2[j] * u[j])
                    stale = stale or abs(g[j] - wanted) > 1e-11 * abs(wanted) + slack * norm[j]
                if stale:
                    moved, repairs = False, repairs + 1
                    if repairs > 6:
                        return path, index
                    continue
                # A column whose product with r cannot have reached its threshold is skipped.
                _subtract(before, 1.0, r, n)
                travelled += np.sqrt(_dot(before, before, n))
                for i in range(n):
                    before[i] = r[i]
                for k in range(watching):
                    seen[watched[k]] = np.inf
                for j in range(size):
                    if seen[j] == np.inf:
                        seen[j] = travelled
                    elif abs(g[j]) + norm[j] * (travelled - seen[j]) > factor * l1[j]:
                        g[j], seen[j] = _dot(X[j], r, n), travelled
                        if abs(g[j]) - factor * l1[j] * (1 + 1e-13) > noise * norm[j]:
                            watched[watching] = j
                            watching += 1
                            found += 1
                if not found:
                    break
                moved = False
                continue

            for i in range(count):
                pull[i] = 0.0
            for entered in range(min(found, _BATCH)):
                k = 0
                for other in range(watching):
                    if excess[other] > excess[k]:
                        k = other
                j, excess[k] = watched[k], 0.0
                if count == capacity:
                    return path, index
                diagonal = norm[j] ** 2 + factor * l2[j]
                pivot = _extend(X, L, active, count, j, diagonal)
                if pivot <= _DEPENDENT * diagonal or (count >= n and not curved):
                    if entered:
                        break
                    # The column is a mix of the active ones: trade them for it until one runs out.
                    for i in range(count):
                        step[i] = -np.sign(g[j]) * L[count, i]
                    _backward(L, step, count)
                    blocker, length = _advance(u, sign, active, step, count, np.inf)
                    if blocker < 0:
                        return path, index
                    _remove(L, active, pull, blocker, count)
                    count -= 1
                    u[j], stale = length * np.sign(g[j]), True
                    pivot = max(_extend(X, L, active, count, j, diagonal), 1e-15 * diagonal)
                L[count, count], active[count], sign[j] = np.sqrt(pivot), j, np.sign(g[j])
                pull[count] = g[j] - factor * l1[j] * sign[j]
                count += 1
                if stale:
                    break
            if not stale:
                count = _descend(L, u, sign, active, pull, step, count)
            moved = True
        else:
            return path, index
        for j in range(size):
            path[index, j] = u[j]
    return path, len(factors)
