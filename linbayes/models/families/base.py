"""What every likelihood and prior states about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from linbayes.models.families.hyperpriors import Hyperprior, Parameter, parameter
from linbayes.runtime import Array

type Energy = Callable[[Array, float, Array, Array], float]
type Mixer = Callable[[Array, Array, np.random.Generator, Array], None]
type Size = int | tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Density(ABC):
    """A density exp(−loss(z))/Z of a standardised residual or weight z, with its mode at 0.

    Solvers and samplers read only the facts declared here, so a new density works with all.
    """

    def __repr__(self) -> str:
        given = sorted(fields(self), key=lambda item: item.kw_only is True)
        shown = [(item.name, getattr(self, item.name), item.default) for item in given]
        arguments = [f"{name}={value!r}" for name, value, default in shown if value != default]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _set(self, name: str, check: Callable[[str, Any], object]) -> None:
        """Replace a field by its checked value."""
        value = check(f"{type(self).__name__}'s {name}", getattr(self, name))
        object.__setattr__(self, name, value)

    @abstractmethod
    def loss(self, z: Any, xp: Any = np) -> Any:
        """Return the loss of each z, zero at 0. `xp` is NumPy or `pytensor.tensor`."""

    @property
    @abstractmethod
    def log_normaliser(self) -> Any:
        """log Z."""

    @property
    @abstractmethod
    def energy(self) -> Energy:
        """The compiled `energy(values, factor, shape, slope)`, for inner loops.

        At z = factor·values it returns Σ loss(z), plus the part of log Z that a free shape
        parameter moves, and writes each loss′(z) to `slope`.
        """

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        """Draw independent values of z."""

    @property
    def shape(self) -> Array:
        """The shape parameters, as the compiled functions take them."""
        return np.zeros(1)

    @property
    def mixer(self) -> Mixer | None:
        """The compiled `mixer(z, shape, rng, precision)`, if the density is a normal mixture.

        It draws each latent precision p given z, such that z given p has the density
        ∝ exp(−p·z²/2 − tilt·z). If ν can be free, an empty z asks for draws from p's prior.
        """
        return None

    @property
    def tilt(self) -> float:
        """The slope of the loss's linear part, which is zero for a symmetric density."""
        return float(self.slope(np.array([-1.0, 1.0])).mean())

    @property
    def quadratic(self) -> bool:
        """Whether the loss is z²/2."""
        return False

    @property
    def elastic(self) -> tuple[float, float] | None:
        """(a, c) if the loss is a|z| + c·z²/2, which has faster solvers."""
        return (0.0, 1.0) if self.quadratic else None

    @property
    def normal_sd(self) -> float | None:
        """The standard deviation of z if the density is normal, and otherwise None."""
        absolute, square = self.elastic or (0.0, 0.0)
        return float(square**-0.5) if square and not absolute else None

    @property
    def convex(self) -> bool:
        """Whether the loss is convex."""
        return True

    @property
    def kink(self) -> tuple[float, float]:
        """The slopes just left and right of 0. Elsewhere the slope is continuous."""
        return 0.0, 0.0

    @property
    def knots(self) -> tuple[float, ...] | None:
        """The points between which the loss is quadratic, if it is. They speed up tall data."""
        return None

    @property
    def tail_slopes(self) -> tuple[float, float]:
        """The limits of the slope as z goes to −∞ and ∞."""
        return -np.inf, np.inf

    def slope(self, z: Array) -> Array:
        """Return loss′(z); at a kink, a value between the two slopes."""
        z = np.asarray(z, float)
        values, slope = z.ravel(), np.empty(z.shape)
        # numba would compile a second version for read-only values.
        values = values if values.flags.writeable else values.copy()
        self.energy(values, 1.0, self.shape, slope.ravel())
        return slope

    def curvature(self, z: Array) -> Array:
        """Return loss″(z) away from any kink; by differences, unless the density knows better."""
        step = 1e-5 * np.maximum(np.abs(z), 1e-3)
        return (self.slope(z + step) - self.slope(z - step)) / (2 * step)

    @property
    def typical(self) -> float:
        """A rough median of |z|."""
        return float(np.median(np.abs(self.draw(np.random.default_rng(0), 101))))

    def log_density(self, z: Any, xp: Any = np) -> Any:
        """Return the normalised log density of each z."""
        return -self.loss(z, xp) - self.log_normaliser

    def to_pymc(self, name: str, center: Any, scale: Any, **kwargs: Any) -> Any:
        """Add the variable center + scale·z to the PyMC model in context."""
        import pymc as pm
        import pytensor.tensor as pt

        def logp(value: Any, center: Any, scale: Any) -> Any:
            return self.log_density((value - center) / scale, pt) - pt.log(scale)

        def random(center: Any, scale: Any, rng: Any = None, size: Any = None) -> Any:
            size = np.broadcast(center, scale).shape if size is None else tuple(size)
            return center + scale * self.draw(rng, size)

        def support_point(variable: Any, size: Any, center: Any, scale: Any) -> Any:
            # Off the mode, where a cusp has no gradient.
            return pt.zeros_like(variable) + center + scale / 8

        functions = {"logp": logp, "random": random, "support_point": support_point}
        return pm.CustomDist(
            name, center, scale, class_name=type(self).__name__, **functions, **kwargs
        )


@dataclass(frozen=True, repr=False)
class Likelihood(Density):
    """The density of z = (y − μ)/σ. `scale` is σ: a number, a hyperprior or None to learn it."""

    scale: Parameter | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set("scale", parameter)

    @property
    def nu_prior(self) -> Hyperprior | None:
        """The prior on ν, the first shape parameter, if there is one and it is free."""
        return None

    def given(self, nu: Any) -> Self:
        """Return the density at a value of its free ν: a number, an array or a PyMC variable."""
        return self

    @property
    def robust(self) -> bool:
        """Whether the influence of a row on the fit is bounded, however far off its y is."""
        return bool(np.isfinite(self.tail_slopes).all())

    @property
    def describes_noise(self) -> bool:
        """Whether the density is a claim about the noise, and not only a way to pick out μ."""
        return True

    @property
    def scale_from_mad(self) -> bool:
        """Whether `find_map` takes a free σ from the median absolute residual."""
        return False

    @property
    def scale_free(self) -> bool:
        """Whether σ only multiplies the loss, so that a penalty can absorb it."""
        return self.quadratic or (self.convex and self.kink == self.tail_slopes)


@dataclass(frozen=True, repr=False)
class Prior(Density):
    """The density of z = w/τ for each weight."""

    @property
    def proper(self) -> bool:
        """Whether the density integrates to 1."""
        return True

    @property
    def has_mode(self) -> bool:
        """Whether the density is bounded, so that the posterior has a mode."""
        return True

    @property
    def has_local_scales(self) -> bool:
        """Whether `to_pymc` gives each weight a random scale of its own, under a normal."""
        return False

    def center(self, terms: tuple[str, ...]) -> Array:
        """Return each weight's prior location."""
        return np.zeros(len(terms))

    def term_scales(self, terms: tuple[str, ...]) -> Array | None:
        """Return the fixed τ of each weight, if they were given one by one."""
        return None


@dataclass(frozen=True, repr=False)
class ShrinkagePrior(Prior):
    """A prior on each column's own weight. `scale` is τ: a number, a hyperprior or None."""

    scale: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set("scale", parameter)


@dataclass(frozen=True, repr=False)
class InvariantPrior(Prior):
    """A prior on orthogonalised columns, the same for any basis of their span."""

    @abstractmethod
    def fixed_scale(self, spread: float) -> float | None:
        """Return τ for a response of the given spread, or None if there is no τ."""
