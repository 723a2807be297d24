"""Priors on σ, τ and ν, and the normal prior on the intercept or on a term."""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, fields
from math import inf, lgamma, log, pi
from typing import Any

import numpy as np
from scipy import special

from linbayes.arguments import finite, positive
from linbayes.runtime import Array, compilable


@compilable
def log_scale_kernel(log_x: Any, form: Array) -> Any:
    """Return the unnormalised log density of log x.

    Every hyperprior is a·log x − b·x − c/x − d·x² − e·log(1 + f·x²), `form` being (a, ..., f).
    """
    x = np.exp(log_x)
    tails = form[1] * x + form[2] / x + form[3] * x * x + form[4] * np.log1p(form[5] * x * x)
    return form[0] * log_x - tails


@dataclass(frozen=True)
class Hyperprior(ABC):
    """A prior on a positive parameter, in that parameter's units."""

    lower = 0.0

    @property
    def upper(self) -> float:
        """The greatest value that has any density."""
        return inf

    def __post_init__(self) -> None:
        for field in fields(self):
            name = f"{type(self).__name__}'s {field.name}"
            object.__setattr__(self, field.name, positive(name, getattr(self, field.name)))

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{value:.4g}' for value in astuple(self))})"

    @property
    @abstractmethod
    def form(self) -> Array:
        """The coefficients that `log_scale_kernel` takes."""

    @property
    @abstractmethod
    def log_normaliser(self) -> float:
        """The log of the kernel's integral."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Draw independent values."""

    @abstractmethod
    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        """Add the variable to the PyMC model in context.

        Numbers go in as arrays, since PyTensor would take a round float as a float32.
        """

    def log_density_of_log(self, log_x: Any) -> Any:
        """Return the log density of log x, which includes the Jacobian x."""
        inside = (np.exp(log_x) >= self.lower) & (log_x <= log(self.upper))
        return np.where(inside, log_scale_kernel(log_x, self.form) - self.log_normaliser, -np.inf)


@dataclass(frozen=True)
class HalfNormal(Hyperprior):
    """The density ∝ exp(−x²/2s²) on x > 0, with s = `scale`.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Gaussian(scale=lb.HalfNormal(2))
    Gaussian(scale=HalfNormal(scale=2.0))
    """

    scale: float

    @property
    def form(self) -> Array:
        return np.array([1, 0, 0, 0.5 / self.scale**2, 0, 0])

    @property
    def log_normaliser(self) -> float:
        return log(self.scale) + log(pi / 2) / 2

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return self.scale * np.abs(rng.standard_normal(size))

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.HalfNormal(name, sigma=np.array(self.scale), **kwargs)


class _HalfT(Hyperprior):
    nu: float
    scale: float

    @property
    def form(self) -> Array:
        return np.array([1, 0, 0, 0, (self.nu + 1) / 2, 1 / (self.nu * self.scale**2)])

    @property
    def log_normaliser(self) -> float:
        return log(self.scale / 2) + log(self.nu) / 2 + float(special.betaln(0.5, self.nu / 2))

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return self.scale * np.abs(rng.standard_t(self.nu, size))

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.HalfStudentT(name, nu=np.array(self.nu), sigma=np.array(self.scale), **kwargs)


@dataclass(frozen=True)
class HalfStudentT(_HalfT):
    """The density ∝ (1 + x²/νs²)^(−(ν+1)/2) on x > 0, with s = `scale`.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Ridge(scale=lb.HalfStudentT(3, 2))
    Ridge(scale=HalfStudentT(nu=3.0, scale=2.0))
    """

    nu: float
    scale: float


@dataclass(frozen=True)
class HalfCauchy(_HalfT):
    """The density ∝ 1/(1 + x²/s²) on x > 0, with s = `scale`.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Horseshoe(scale=lb.HalfCauchy(0.1))
    Horseshoe(scale=HalfCauchy(scale=0.1))
    """

    nu = 1.0
    scale: float


@dataclass(frozen=True)
class Gamma(Hyperprior):
    """The density ∝ x^(shape − 1) exp(−rate·x).

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.StudentT(nu=lb.Gamma(2, 0.5))
    StudentT(nu=Gamma(shape=2.0, rate=0.5))
    """

    shape: float
    rate: float

    @property
    def form(self) -> Array:
        return np.array([self.shape, self.rate, 0, 0, 0, 0])

    @property
    def _mass(self) -> float:
        return float(special.gammaincc(self.shape, self.rate * self.lower))

    @property
    def log_normaliser(self) -> float:
        return lgamma(self.shape) - self.shape * log(self.rate) + log(self._mass)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        upper_tail = self._mass * (1 - rng.random(size))
        return np.asarray(special.gammainccinv(self.shape, upper_tail) / self.rate)

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.Gamma(name, alpha=np.array(self.shape), beta=np.array(self.rate), **kwargs)


@dataclass(frozen=True)
class GammaAboveOne(Gamma):
    """A gamma density cut off below 1: the default prior on ν."""

    lower = 1.0

    def __str__(self) -> str:
        return f"Gamma({self.shape:.4g}, {self.rate:.4g}), at least 1"

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        import pymc as pm

        whole = pm.Gamma.dist(alpha=np.array(self.shape), beta=np.array(self.rate))
        return pm.Truncated(name, whole, lower=np.array(self.lower), **kwargs)


@dataclass(frozen=True)
class Uniform(Hyperprior):
    """A constant density from 0 to `bound`: σ's default prior where outliers would inflate it."""

    bound: float

    def __str__(self) -> str:
        return f"Uniform(0, {self.bound:.4g})"

    @property
    def upper(self) -> float:
        return self.bound

    @property
    def form(self) -> Array:
        return np.array([1.0, 0, 0, 0, 0, 0])

    @property
    def log_normaliser(self) -> float:
        return log(self.bound)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return self.bound * (1 - rng.random(size))

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.Uniform(name, lower=np.array(0.0), upper=np.array(self.bound), **kwargs)


@dataclass(frozen=True)
class InverseGamma(Hyperprior):
    """The density ∝ x^(−shape − 1) exp(−scale/x). It is put on σ or τ, not on their squares.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Laplace(scale=lb.InverseGamma(3, 2))
    Laplace(scale=InverseGamma(shape=3.0, scale=2.0))
    """

    shape: float
    scale: float

    @property
    def form(self) -> Array:
        return np.array([-self.shape, 0, self.scale, 0, 0, 0])

    @property
    def log_normaliser(self) -> float:
        return lgamma(self.shape) - self.shape * log(self.scale)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return self.scale / rng.standard_gamma(self.shape, size)

    def to_pymc(self, name: str, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.InverseGamma(
            name, alpha=np.array(self.shape), beta=np.array(self.scale), **kwargs
        )


@dataclass(frozen=True)
class Normal:
    """A normal prior in the data's units: on a term's weights, or on the intercept at x = 0.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8], intercept=lb.Normal(5, 0.001))
    >>> round(lb.find_map(model).intercept, 2)
    5.0
    """

    mean: float
    scale: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", finite("Normal's mean", self.mean))
        object.__setattr__(self, "scale", positive("Normal's scale", self.scale))

    def __str__(self) -> str:
        return f"Normal({self.mean:.4g}, {self.scale:.4g})"


type Parameter = float | Hyperprior
"""A positive parameter: fixed at a number, or free under a hyperprior."""


def parameter(name: str, value: object) -> Parameter | None:
    """Check a positive parameter, where None asks for the default prior."""
    if value is None or isinstance(value, Hyperprior):
        return value
    try:
        return positive(name, value)
    except TypeError:
        raise TypeError(
            f"{name} must be a positive number, a hyperprior such as lb.HalfNormal(1), or None "
            f"to learn it; got {value!r}."
        ) from None
