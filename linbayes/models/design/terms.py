"""Which of a design's columns belong to each term, to each smooth and to each `Spline`."""

import ast
import re
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from linbayes.models.design.groups import split_outside_brackets
from linbayes.models.design.matrix import Design, crossed
from linbayes.models.design.splines import bsplines
from linbayes.runtime import Array


class Smooth(NamedTuple):
    """One curve's name, with its unshrunk `linear` and its `rough` columns.

    `multiplied` says that it is the varying coefficient of a number, as in `s(x):z`.
    """

    name: str
    linear: Any
    rough: Any
    multiplied: bool


def smooths(design: Design) -> list[Smooth]:
    """Return the curves. A smooth that is crossed with other factors has one for each column."""
    found = []
    for item, labels, columns in design.layout:
        factors = [design.factors[i] for i, _ in item]
        places = [place for place, factor in enumerate(factors) if factor.kind == "smooth"]
        if len(places) > 1:
            raise ValueError(
                f"The term {':'.join(factor.name for factor in factors)!r} multiplies smooths. "
                "For a smooth surface, write s(x, z)."
            )
        for place in places:
            own = factors.pop(place)
            named = [*labels[:place], (own.name,), *labels[place + 1 :]]
            grid = np.moveaxis(columns.reshape([*map(len, labels)], order="F"), place, 0)
            rough, numeric = np.array(own.groups, bool), any(not f.levels for f in factors)
            curves = grid.reshape(len(rough), -1, order="F").T
            for parts, curve in zip(crossed(named), curves, strict=True):
                found.append(Smooth(":".join(parts), curve[~rough], curve[rough], numeric))
    return found


def smooth_columns(design: Design) -> Any:
    """Flag the columns that belong to smooths."""
    flags = np.zeros(design.width, bool)
    for smooth in smooths(design):
        flags[smooth.linear] = flags[smooth.rough] = True
    return flags


def spline_bases(design: Design) -> Iterator[tuple[Any, Array]]:
    """Yield the columns of each input's `Spline`, and `bsplines.roughness_basis` on them."""
    for item, _, columns in design.layout:
        factor = design.factors[item[0][0]]
        if len(item) == 1 and factor.kind == "spline":
            for position, own in enumerate(columns.reshape(max(factor.groups) + 1, -1)):
                if (degree := min(len(own), 3)) > 1:
                    inner = factor.state[-1][position] if len(own) > 3 else []
                    yield own, bsplines.roughness_basis(bsplines.clamped(inner, degree), degree)[1:]


def split_by(code: str) -> tuple[str, str | None]:
    """Return `s(x, by=g)` as `s(x)` and `g`, and other code as it is."""
    quoted = re.findall("`[^`]*`", code)
    for number, name in enumerate(quoted):
        code = code.replace(name, f"_name{number}_")
    smooth, by = _split_by(code)

    def restored(text: str) -> str:
        return re.sub(r"_name(\d+)_", lambda match: quoted[int(match[1])], text)

    return restored(smooth), by and restored(by)


def _split_by(code: str) -> tuple[str, str | None]:
    try:
        call = ast.parse(code, mode="eval").body
    except SyntaxError:
        return code, None
    if isinstance(call, ast.Call) and ast.unparse(call.func) == "s":
        for option in call.keywords:
            if option.arg == "by":
                call.keywords.remove(option)
                named = isinstance(option.value, ast.Constant)
                return ast.unparse(call), str(
                    (ast.literal_eval if named else ast.unparse)(option.value)
                )
    return code, None


def _plain(name: str) -> str:
    """Return a factor's name without what users spell in several ways."""
    return re.sub(r"[\s`]", "", name).replace('"', "'")


def term_columns(design: Design) -> dict[tuple[str, ...], Any]:
    """Return the columns of each term, by the names of its factors."""
    found: dict[tuple[str, ...], list[int]] = {}
    for position, (item, _, columns) in enumerate(design.layout):
        factors = design.sources[position] if design.sources else [i for i, _ in item]
        found.setdefault(tuple(design.factors[i].name for i in factors), []).extend(columns)
    return found


def find_columns(design: Design, key: str) -> list[int]:
    """Return the columns of a term as the formula has it, or the column so named, or none."""
    terms = {frozenset(map(_plain, names)): own for names, own in term_columns(design).items()}

    def of_term(text: str) -> list[int]:
        code, by = split_by(text.strip())
        spellings = (
            [[code, by], [code, f"C({by})"]] if by else [[text], split_outside_brackets(text, ":")]
        )
        matches = (terms.get(frozenset(map(_plain, names))) for names in spellings)
        return next(filter(None, matches), [])

    if own := of_term(key):
        return own
    if key in design.terms:
        return [design.terms.index(key)]
    if own := [j for j, name in enumerate(design.terms) if _plain(name) == _plain(key)]:
        return own
    for smooth in smooths(design):
        if _plain(smooth.name) == _plain(key):
            return [*smooth.linear, *smooth.rough]
    if design.formula is None and key in design.inputs:  # the columns of its basis
        return [j for j, name in enumerate(design.terms) if f"({key})[" in name]
    factors = split_outside_brackets(key, "*")
    sizes = range(1, len(factors) + 1)
    each = [of_term(":".join(some)) for size in sizes for some in combinations(factors, size)]
    return [j for own in each for j in own] if all(each) else []
