"""A change of variables that bends a normal law to follow the long upper tail of ν.

The likelihood is nearly normal in 1/ν, so in log ν it levels off, and only the prior ends the tail.
σ and θ move with 1/ν too. Proposals that were straight in log ν would seldom reach that tail.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from linbayes.inference.sampling.importance.terms import differences
from linbayes.inference.sampling.importance.variational import Energy, JointNormal
from linbayes.inference.sampling.kernels.state import NU
from linbayes.runtime import Array

_GRID = np.sinh(np.linspace(-2.5, 3.5, 121))
"""Steps in log ν, in sds of the normal law."""
_LEAST_TAIL = 1e-4


def _inverse_step(step: Array) -> Array:
    """Return the fall in 1/ν, as a share of the centre's, for a step in log ν."""
    return np.asarray(-np.expm1(-step))


@dataclass(frozen=True, eq=False)
class Bend:
    """Maps steps of log ν from `straight` to `bent`, linearly between them, and shears the rest."""

    entry: int
    centre: float
    straight: Array
    bent: Array
    slopes: Array
    """The regression of each entry of a point on log ν, under the normal law."""

    @classmethod
    def of(cls, energy: Energy, law: JointNormal) -> Self:
        """Match the law's quantiles to those of ν's prior times a normal likelihood in 1/ν."""
        entry = law.size + NU
        covariances = law.padded_root[:, entry] @ law.padded_root
        centre, sd = law.centre[entry], covariances[entry] ** 0.5
        prior = partial(energy.of_scale, NU)
        # The likelihood is the one that gives the law's own mode and curvature.
        slope, curvature = differences(prior, law.centre[[entry]], [0])[0]
        precision, steps = max(sd**-2 - slope - curvature, abs(slope)), sd * _GRID
        fall = _inverse_step(middles := (steps[1:] + steps[:-1]) / 2)
        energies = prior(centre + middles) + fall * (precision * fall / 2 - slope)
        masses = np.cumsum(np.diff(steps) * (np.exp(energies.min() - energies) + 1e-9))
        shares = masses / masses[-1]
        kept = np.abs(shares - 0.5) < 0.5 - _LEAST_TAIL
        straight, bent = (
            np.r_[each[0] - 1e3, each, each[-1] + 1e3]
            for each in (sd * ndtri(shares[kept]), steps[1:][kept])
        )
        return cls(entry, centre, straight, bent, covariances / sd**2)

    def apply(self, points: Array) -> Array:
        """Bend the points in place, and return the log of the Jacobian at each."""
        before = points[:, self.entry] - self.centre
        piece = self.straight[1:-1].searchsorted(before)
        stretch = (np.diff(self.bent) / np.diff(self.straight))[piece]
        after = self.bent[piece] + stretch * (before - self.straight[piece])
        points += (_inverse_step(after) - before)[:, None] * self.slopes
        points[:, self.entry] = self.centre + after
        return np.asarray(np.log(stretch))

    def undo(self, point: Array) -> Array:
        """Return the point that `apply` takes to this one."""
        after = point[self.entry] - self.centre
        before = np.interp(after, self.bent, self.straight)
        straight: Array = point - (_inverse_step(after) - before) * self.slopes
        straight[self.entry] = self.centre + before
        return straight
