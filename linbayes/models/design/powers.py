"""Monomials of several inputs, and the exact arithmetic that ill-conditioned ones need.

A monomial is the sorted tuple of its inputs' positions: (0, 0, 1) is x₀²x₁. In a list of them,
each comes after the one that lacks its last input.
"""

from collections import defaultdict
from fractions import Fraction

import numpy as np

from linbayes.runtime import Array
from linbayes.triangles import two_product, two_sum

type Monomials = list[tuple[int, ...]]


def powers(x: Array, monomials: Monomials) -> Array:
    """Return each monomial of each row."""
    inputs, columns = np.ascontiguousarray(x.T), np.empty((len(monomials), len(x)))
    known: dict[tuple[int, ...], Array] = {(): np.ones(len(x))}
    for monomial, column in zip(monomials, columns, strict=True):
        known[monomial] = np.multiply(known[monomial[:-1]], inputs[monomial[-1]], out=column)
    return columns.T


def power_errors(x: Array, origin: Array, monomials: Monomials) -> Array:
    """Return the exact monomials of x − origin less `powers(x - origin, monomials)`."""
    shifted, lost = two_sum(x, -origin)
    known: dict[tuple[int, ...], tuple[Array, Array]] = {(): (np.ones(len(x)), np.zeros(len(x)))}
    for monomial in monomials:
        value, error = known[monomial[:-1]]
        factor, factor_error = shifted[:, monomial[-1]], lost[:, monomial[-1]]
        product, rounding = two_product(value, factor)
        known[monomial] = product, rounding + (value * factor_error + error * factor)
    return np.column_stack([known[monomial][1] for monomial in monomials])


def multiply_out(origin: Array, monomials: Monomials) -> dict[tuple[int, int], Fraction]:
    """Return the coefficient of raw monomial i in monomial j of x − origin, by (i, j).

    Both count from 1, and 0 is the constant.
    """
    position = {monomial: i for i, monomial in enumerate([(), *monomials])}
    known: dict[tuple[int, ...], dict[tuple[int, ...], Fraction]] = {(): {(): Fraction(1)}}
    for monomial in monomials:
        last, shift = monomial[-1], Fraction(float(origin[monomial[-1]]))
        terms = known.setdefault(monomial, defaultdict(Fraction))
        for raw, coefficient in known[monomial[:-1]].items():
            terms[(*raw, last)] += coefficient
            terms[raw] -= coefficient * shift
    return {
        (position[raw], position[monomial]): coefficient
        for monomial, terms in known.items()
        for raw, coefficient in terms.items()
    }
