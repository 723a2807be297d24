"""Checks that what a file holds is what its classes declare."""

from functools import cache
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np

from linbayes.models.families.hyperpriors import Parameter

_annotations: Any = cache(get_type_hints)


def _conforms(value: Any, hint: Any) -> bool:
    """Return whether a value has the annotated type. What cannot be told passes."""
    if hint is Parameter and isinstance(value, int | float):
        return bool(0 < value < np.inf)
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if isinstance(kind, TypeAliasType):
        return _conforms(value, kind.__value__)
    if kind is Union:
        return any(_conforms(value, part) for part in parts)
    if kind is Any or not isinstance(kind, type):
        return True
    if getattr(kind, "_is_protocol", False):
        return all(hasattr(value, name) for name in vars(kind) if not name.startswith("_"))
    accepted = int | float if kind is float else kind
    return isinstance(value, accepted) and _items_conform(value, parts)


def _items_conform(value: Any, parts: tuple[Any, ...]) -> bool:
    """Return whether a container's items have the types in its annotation's brackets."""
    if isinstance(value, dict):
        return all(_items_conform(pair, parts) for pair in value.items())
    if not isinstance(value, tuple | list):
        return True
    if isinstance(value, list) or ... in parts:
        parts = parts[:1] * len(value)
    return not parts or (
        len(parts) == len(value) and all(map(_conforms, value, parts, strict=True))
    )


def check_field(kind: type, field: str, value: Any, path: str) -> None:
    """Refuse a value that is not of the type of a class's field. `path` names it in the file."""
    if not _conforms(value, hint := _annotations(kind)[field]):
        found = value if isinstance(value, int | float | str | None) else type(value)
        wanted = " or ".join(map(_name, get_args(hint) if get_origin(hint) is Union else [hint]))
        raise ValueError(f"{path} must be {wanted}, got {_name(found)}")


def _name(thing: Any) -> str:
    if thing is Parameter:
        return "a positive number or a hyperprior"
    if thing is type(None):
        return "None"
    return str(thing.__name__) if isinstance(thing, type) else f"{thing!r:.60}"
