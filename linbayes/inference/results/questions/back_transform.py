"""Undoing the log or the square root that a formula takes of its response."""

import ast
import re
from dataclasses import dataclass, replace
from math import log
from typing import Any

import numpy as np
from scipy import special

from linbayes.arguments import choice
from linbayes.models.design.matrix import Design
from linbayes.runtime import Array

_RATES = {"log": 1.0, "log1p": 1.0, "log2": log(2), "log10": log(10)}


@dataclass(frozen=True)
class BackTransform:
    """y = scale·f(rate·z + level) + shift, where z is the response and f is exp or a square.

    A square is taken as 0 below 0, so that y never falls as z rises. `name` is y's.
    """

    name: str
    square: bool
    rate: float
    level: float
    scale: float
    shift: float

    def __call__(self, z: Any) -> Any:
        return self.mean(z, 0.0)

    def mean(self, z: Any, variance: Any) -> Any:
        """Return the mean of y, if the response is normal about z."""
        u, variance = self.rate * z + self.level, self.rate**2 * variance
        with np.errstate(all="ignore"):
            if not self.square:
                values = np.exp(u + variance / 2)
            elif not np.any(variance):
                values = np.maximum(u, 0) ** 2
            else:
                t = u / np.sqrt(np.maximum(variance, 1e-300))
                values = (u**2 + variance) * special.ndtr(t)
                values += u * np.sqrt(variance / (2 * np.pi)) * np.exp(-t * t / 2)
        return self.scale * values + self.shift

    def log_slope(self, z: Array) -> Array:
        """Return log dy/dz."""
        u = self.rate * z + self.level
        with np.errstate(divide="ignore"):
            return np.asarray((np.log(2 * u) if self.square else u) + log(self.scale * self.rate))


def _call(node: ast.expr) -> tuple[str, ast.expr]:
    """Return the name of a call with one argument, and that argument; or else no name."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [argument], []):
            return name, argument
    return "", node


def _unscaled(node: ast.expr) -> tuple[ast.expr, float, float]:
    """Return x, a > 0 and b, such that x is a·node + b, with as few numbers left in x as can be."""
    match node:
        case ast.BinOp(ast.Constant() as number, ast.Add() | ast.Mult() as either, x):
            node = ast.BinOp(x, either, number)
    match node:
        case ast.BinOp(x, ast.Add() | ast.Sub() as sign, ast.Constant(int(c) | float(c))):
            a, b = 1.0, -c if isinstance(sign, ast.Add) else c
        case ast.BinOp(x, ast.Mult() | ast.Div() as op, ast.Constant(int(c) | float(c))) if c > 0:
            a, b = 1 / c if isinstance(op, ast.Mult) else c, 0.0
        case ast.Call(ast.Name("I"), [x]):
            a, b = 1.0, 0.0
        case _:
            return node, 1.0, 0.0
    inner, scale, shift = _unscaled(x)
    return inner, scale * a, scale * b + shift


def find_back_transform(design: Design) -> BackTransform | None:
    """Return the map from the response to the value whose log or root it is, if it is one."""
    source: Any = design.outcome and design.outcome.source
    if not hasattr(source, "code"):
        return None
    outer, rate, level = _unscaled(ast.parse(source.code, mode="eval").body)
    function, argument = _call(outer)
    if function not in (*_RATES, "sqrt"):
        return None
    inner, scale, shift = _unscaled(argument)
    name = re.sub(r"\b_(\d+)\b", lambda match: source.inputs[int(match[1])], ast.unparse(inner))
    base = _RATES.get(function, 1.0)
    found = BackTransform(name, function == "sqrt", base * rate, base * level, scale, shift)
    return replace(found, shift=shift - scale) if function == "log1p" else found


def asked_for(design: Design, back_transform: bool) -> BackTransform | None:
    """Check the argument `back_transform`, and return the map if it is True."""
    choice("back_transform", back_transform, True, False)
    found = find_back_transform(design) if back_transform else None
    if back_transform and found is None:
        raise ValueError(
            "back_transform=True needs a formula whose response is np.log(y), log1p, log2, log10 "
            f"or sqrt, but the response is {design.response!r}. Leave it out, or write the "
            "transform in the formula."
        )
    return found
