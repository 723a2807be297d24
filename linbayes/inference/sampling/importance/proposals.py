"""Independent proposals in whitened coordinates ξ: θ's entries first, and then the log scales'.

Most are normal for θ, and logistic for the log scales, whose posterior is skewed. A few are from a
multivariate t, which bounds the weights in the tails.
"""

from math import lgamma

import numpy as np

from linbayes.runtime import Array, compiled

_WIDE_SHARE, _WIDE_DOF = 0.03, 4
_LOGISTIC = 0.58
"""The scale of a logistic law whose variance is a little over 1."""


@compiled
def propose(white: Array, size: int, given: int, rng: np.random.Generator) -> Array:
    """Fill all but the first `given` rows of ξ; return each row's log density and squared length.

    `size` is the length of θ.
    """
    (count, width), found = white.shape, np.empty((2, len(white)))
    power = (_WIDE_DOF + width) / 2
    level = np.log(1 - _WIDE_SHARE) - size / 2 * np.log(2 * np.pi)
    wide_level = np.log(_WIDE_SHARE) + lgamma(power) - lgamma(_WIDE_DOF / 2)
    wide_level -= width / 2 * np.log(_WIDE_DOF * np.pi)
    for i in range(count):
        row, spread = white[i], 0.0
        if i >= given:
            if rng.random() < _WIDE_SHARE:
                for _ in range(_WIDE_DOF):
                    spread += rng.standard_normal() ** 2 / _WIDE_DOF
            normals, factor = (width, 1 / np.sqrt(spread)) if spread else (size, 1.0)
            for j in range(normals):
                row[j] = factor * rng.standard_normal()
            for j in range(normals, width):
                row[j] = _LOGISTIC * np.log(1 / rng.random() - 1)
        squares, logistic = 0.0, 1.0
        for j in range(size):
            squares += row[j] * row[j]
        core = level - squares / 2
        for j in range(size, width):
            odds = np.exp(-abs(row[j]) / _LOGISTIC)
            squares, logistic = (
                squares + row[j] * row[j],
                logistic * odds / (1 + odds) ** 2 / _LOGISTIC,
            )
        core += np.log(logistic)
        wide = wide_level - power * np.log(1 + squares / _WIDE_DOF)
        found[0, i], found[1, i] = max(core, wide) + np.log(1 + np.exp(-abs(core - wide))), squares
    return found
