"""Each density's loss, stated afresh in cvxpy from its public parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

import linbayes as lb
from linbayes.runtime import Array


@dataclass
class Argument:
    """The vector z = unit·x that a loss is applied to, where the solver sees x, of order 1.

    `x` is a cvxpy expression, or an array when the loss is only evaluated. `at` is z at the
    estimate under test, where a loss that is not convex is replaced by its majorant. The methods
    take their factors as arguments because cvxpy's time goes by the number of nodes.
    """

    x: Any
    unit: Any
    at: Array
    constraints: list[Any] = field(default_factory=list)

    @property
    def known(self) -> bool:
        return isinstance(self.x, np.ndarray)

    @property
    def expression(self) -> Any:
        """z itself."""
        return cp.multiply(self.unit, self.x)

    def power(self, q: float, factor: Any = 1.0) -> Any:
        """Return factor·|z|^q, for q ≥ 1."""
        if self.known:
            return factor * np.abs(self.unit * self.x) ** q
        if q == 2:
            raised = cp.square(self.x)
        else:
            raised = cp.abs(self.x) if q == 1 else cp.power(cp.abs(self.x), q, approx=False)
        return cp.multiply(factor * self.unit**q, raised)

    def split(self, above: float, below: float) -> Any:
        """Return above·z⁺ + below·z⁻, with z⁺ − z⁻ = z and z⁺, z⁻ ≥ 0: a linear programme."""
        if self.known:
            return self.unit * np.maximum(above * self.x, -below * self.x)
        plus, minus = cp.Variable(self.x.shape), cp.Variable(self.x.shape)
        self.constraints += [plus - minus == self.x, plus >= 0, minus >= 0]
        return cp.multiply(above * self.unit, plus) + cp.multiply(below * self.unit, minus)


def _student_t(density: Any, z: Argument) -> Any:
    """The tangent in z² to (ν + 1)/2 · log(1 + z²/ν), which is concave in z²."""
    nu, square = density.nu, z.at**2
    slope = (nu + 1) / 2 / (nu + square)
    return z.power(2, slope) + ((nu + 1) / 2 * np.log1p(square / nu) - slope * square)


def _bridge(density: Any, z: Argument) -> Any:
    """|z|^q, or for q < 1 its tangent in |z|, which is vertical at 0 and holds a zero there."""
    q, size = density.q, np.abs(z.at)
    if q >= 1:
        return z.power(q)
    if not size.all():
        z.constraints.append(z.x[size == 0] == 0)
    slope = q * np.where(size > 0, size, np.inf) ** (q - 1)
    return z.power(1, slope) + (1 - q) * size**q


def _elastic_net(density: Any, z: Argument) -> Any:
    return z.power(1, density.l1_ratio) + z.power(2, (1 - density.l1_ratio) / 2)


type Loss = Callable[[Any, Argument], Any]

LOSSES: dict[type, Loss] = {
    lb.Gaussian: lambda density, z: z.power(2, 0.5),
    lb.Laplace: lambda density, z: z.split(1, 1),
    lb.StudentT: _student_t,
    lb.Huber: lambda density, z: z.unit**2 / 2 * cp.huber(z.x, density.delta / z.unit),
    lb.Quantile: lambda density, z: z.split(density.q, 1 - density.q),
    lb.Logistic: lambda density, z: 2 * cp.logistic(z.expression) - z.expression - np.log(4),
    lb.Flat: lambda density, z: 0 * z.x,
    lb.WeaklyInformative: lambda density, z: z.power(2, 0.5),
    lb.Ridge: lambda density, z: z.power(2, 0.5),
    lb.Lasso: lambda density, z: z.power(1),
    lb.ElasticNet: _elastic_net,
    lb.Bridge: _bridge,
}
"""The loss of each z, by the class of the density."""


def loss_of(density: object) -> Loss:
    """Look up a density's entry, or that of the class that it derives from."""
    for kind in type(density).__mro__:
        if kind in LOSSES:
            return LOSSES[kind]
    raise ValueError(
        f"check_map has no cvxpy statement of {density!r}. "
        "Add one to linbayes.comparisons.losses.LOSSES."
    )
