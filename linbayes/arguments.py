"""Checks of scalar arguments and sizes, with errors that give the name, the range and the value."""

import math
from copy import copy
from numbers import Integral, Real
from typing import Any

import numpy as np


def finite(name: str, value: object) -> float:
    """Return a finite real number as a float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}.")
    return float(value)


def positive(name: str, value: object) -> float:
    """Return a finite number above zero as a float."""
    number = finite(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be positive, got {value}.")
    return number


def probability(name: str, value: object) -> float:
    """Return a number strictly between 0 and 1 as a float."""
    number = finite(name, value)
    if not 0 < number < 1:
        raise ValueError(f"{name} must be strictly between 0 and 1, got {value}.")
    return number


def count(name: str, value: object, least: int = 1) -> int:
    """Return a whole number of at least `least` as an int."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def choice(name: str, value: object, *options: object) -> None:
    """Refuse a value that is not one of the options."""
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")


def generator(seed: Any) -> np.random.Generator:
    """Return the generator for a seed. A SeedSequence is copied, as spawning would advance it."""
    return np.random.default_rng(copy(seed) if isinstance(seed, np.random.SeedSequence) else seed)


def refuse_if_large(what: str, cells: int, gigabytes: int, remedy: str) -> None:
    """Refuse a result of so many numbers if it would take more memory than its limit."""
    if 8 * cells > gigabytes * 10**9:
        raise ValueError(
            f"{what} would take {8e-9 * cells:,.1f} GB, past the limit of {gigabytes} GB. {remedy}"
        )
