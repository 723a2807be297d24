"""Checks that what a file holds is what its classes declare."""

from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np

from linbayes.inference.results.result import Result
from linbayes.models.families.hyperpriors import Parameter

_annotations: Any = cache(get_type_hints)


def _conforms(value: Any, hint: Any) -> bool:
    """Return whether a value has the annotated type. What cannot be told passes."""
    if hint is Parameter and isinstance(value, int | float):
        return bool(0 < value < np.inf)
    if isinstance(hint, TypeAliasType):
        return _conforms(value, hint.__value__)
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if isinstance(kind, TypeAliasType):
        return _conforms(value, kind)
    if _is_union(hint):
        return any(_conforms(value, part) for part in parts)
    if kind is Any or not isinstance(kind, type):
        return True
    if getattr(kind, "_is_protocol", False):
        return all(hasattr(value, name) for name in vars(kind) if not name.startswith("_"))
    return isinstance(value, int | float if kind is float else kind) and _items_conform(
        value, parts
    )


def _items_conform(value: Any, parts: tuple[Any, ...]) -> bool:
    """Return whether a container's items have the types in its annotation's brackets."""
    if isinstance(value, dict):
        return all(_items_conform(pair, parts) for pair in value.items())
    if not isinstance(value, tuple | list):
        return True
    if isinstance(value, list) or ... in parts:
        parts = parts[:1] * len(value)
    parts = parts or tuple(_annotations(type(value)).values())  # a named tuple's
    return not parts or (len(parts) == len(value) and all(map(_conforms, value, parts)))


def check_fields(made: Any) -> None:
    """Refuse a dataclass with a field of the wrong type, or one that its constructor refuses."""
    kind: Any = type(made)
    for item in fields(made):
        value, hint = getattr(made, item.name), _annotations(kind)[item.name]
        if not _conforms(value, hint):
            found = value if isinstance(value, int | float | str | None) else type(value)
            wanted = " or ".join(map(_name, get_args(hint) if _is_union(hint) else [hint]))
            raise ValueError(f"{kind.__name__}'s {item.name} must be {wanted}, got {_name(found)}")
    if hasattr(made, "__post_init__"):
        made.__post_init__()


def _is_union(hint: Any) -> bool:
    return get_origin(hint) in (Union, UnionType)


def _name(thing: Any) -> str:
    if thing is Parameter:
        return "a positive number or a hyperprior"
    if thing is type(None):
        return "None"
    return str(thing.__name__) if isinstance(thing, type) else f"{thing!r:.60}"


def check_fit(result: Result) -> None:
    """Refuse a fit whose numbers are out of range, or do not match its model."""
    model, held = result.model, vars(result)
    draws = held.get("scales", {})
    for name, value in (held | draws).items():
        is_scale = name in ("sigma", "tau", "nu", "dof", "penalty", "penalties")
        if is_scale and value is not None and not np.all(value >= 0):
            raise ValueError(f"its {name} must be zero or more, got {np.min(value)}")
    if "scales" in held and (absent := model.assumptions.free.keys() - draws.keys()):
        raise ValueError(f"it has no draws of {sorted(absent)}, which its model leaves free")
    width = 1 + len(model.terms)
    for name in held.keys() & {"working", "model_working", "coefficients"}:
        if held[name] is None:
            continue
        if held[name].shape[-1:] != (width,) or not np.isfinite(held[name]).all():
            raise ValueError(f"it must hold {width} finite coefficients, an intercept included")
    try:
        model.problem.working(np.zeros(model.problem.size))
    except (ValueError, IndexError):
        raise ValueError("the arrays of its model differ in their number of columns") from None
