"""Group terms such as `(x|g)`: reading them from a formula, and numbering each row's level."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linbayes.models.data.tables import Table, as_level
from linbayes.models.design.surveys import Levels


class GroupTerm(NamedTuple):
    """The formula of the `effects`, the grouping's `columns`, and whether the effects correlate."""

    effects: str
    columns: tuple[str, ...]
    correlated: bool


def split_outside_brackets(text: str, sign: str) -> list[str]:
    """Split at a sign, where it is outside all brackets and quotes."""
    parts, depth, quote = [""], 0, ""
    for letter in text:
        if letter in "`'\"" and quote in ("", letter):
            quote = "" if quote else letter
        depth += 0 if quote else (letter in "([{") - (letter in ")]}")
        if letter == sign and not (depth or quote):
            parts.append("")
        else:
            parts[-1] += letter
    return parts


def read_group_terms(text: str) -> list[GroupTerm]:
    """Return what `x|a/b` or `x||a:b` stands for, or nothing if the text has no bar."""
    effects, *rest = split_outside_brackets(text, "|")
    if not rest:
        return []
    nested = [[name.strip() for name in part.split(":")] for part in rest[-1].split("/")]
    names = [name for part in nested for name in part]
    if "".join(rest[:-1]) or len(rest) > 2 or not all(re.fullmatch(r"[\w.]+", x) for x in names):
        raise ValueError(
            f"Cannot read the group term ({text}). After the bar, name columns, joined by : or / "
            "if there are several. They are taken as labels, whatever their type."
        )
    ends = np.cumsum([len(part) for part in nested])
    return [GroupTerm(effects.strip(), tuple(names[:end]), len(rest) == 1) for end in ends]


def take_group_terms(formula: str) -> tuple[str, list[GroupTerm]]:
    """Return the formula without its group terms, and those."""
    response, tilde, right = formula.partition("~")
    ordinary, found = [], []
    for part in split_outside_brackets(right, "+"):
        term, *removed = split_outside_brackets(part, "-")
        bracketed = re.fullmatch(r"\s*\((.*)\)\s*", term, re.DOTALL)
        found += (own := read_group_terms(bracketed[1]) if bracketed else [])
        if removed or not own:
            ordinary.append("-".join(["1" if own else term, *removed]))
    return (response + tilde + ("+".join(ordinary) or "1") if found else formula), found


def labels_in(table: Table, columns: tuple[str, ...]) -> tuple[Any, list[Any]]:
    """Return a code for each row, and the labels of the codes: tuples, for several columns."""
    codes, labels = np.zeros(len(table), np.intp), list[tuple[Any, ...]]([()])
    for name in columns:
        own, values = pd.factorize(table.values[:, table.names.index(name)], sort=True)
        known = table.levels.get(name)
        if np.abs(values).max(initial=0) >= 2**53:
            raise ValueError(
                f"The grouping column {name!r} has numbers too long to be told apart as floats. "
                "Read them as text, as by dtype=str."
            )
        found = [known[int(x)] if known else as_level(x) for x in values.tolist()]
        codes, pairs = pd.factorize(codes * len(found) + own, sort=True)
        labels = [
            (*labels[pair // len(found)], found[pair % len(found)]) for pair in pairs.tolist()
        ]
    return codes, labels if len(columns) > 1 else [label for (label,) in labels]


def _as_text(label: Any) -> str:
    return ":".join(map(str, label)) if isinstance(label, tuple) else str(label)


def find_levels(columns: tuple[str, ...], scan: Any) -> tuple[Any, ...]:
    """Return the labels that occur in some columns, by one pass of a `Scan`."""

    def levels(table: Table) -> Levels:
        labels = tuple(labels_in(table, columns)[1])
        return Levels(labels, frozenset(labels))

    return tuple(scan(levels, Levels.merge).declared)


@dataclass(frozen=True, eq=False)
class Grouping:
    """The levels of some `columns`, each of which has its own weight for each of the `terms`.

    `products` make the terms' columns from the design's factors; the empty one is the intercept.
    The terms at the positions in each of `sets` are correlated, and `keys` has the formula of each
    set's effects.
    """

    columns: tuple[str, ...]
    levels: tuple[Any, ...]
    terms: tuple[str, ...]
    products: tuple[Any, ...]
    sets: tuple[tuple[int, ...], ...]
    keys: tuple[str, ...]

    @property
    def name(self) -> str:
        """The columns, as a formula joins them."""
        return ":".join(self.columns)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of levels and of terms."""
        return len(self.levels), len(self.terms)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {level: position for position, level in enumerate(self.levels)}

    @cached_property
    def level_names(self) -> list[Any]:
        """The levels, with those of several columns joined by colons."""
        return [_as_text(x) if isinstance(x, tuple) else x for x in self.levels]

    @cached_property
    def sd_names(self) -> list[str]:
        """The name of each term's standard deviation."""
        return [f"sd({self.name}: {term})" for term in self.terms]

    @cached_property
    def correlations(self) -> dict[str, tuple[int, int]]:
        """The two terms of each correlation, the later first, by its name."""
        pairs = [(i, j) for own in self.sets for i in own for j in own if j < i]
        return {f"cor({self.name}: {self.terms[j]}, {self.terms[i]})": (i, j) for i, j in pairs}

    def codes(self, table: Table) -> Any:
        """Return each row's position among the levels. Each new level has its own, below 0."""
        codes, labels = labels_in(table, self.columns)
        places = [self._positions.get(label, -1 - k) for k, label in enumerate(labels)]
        new = {_as_text(x): x for x, place in zip(labels, places, strict=True) if place < 0}
        for level in self.levels if new else ():
            if (text := _as_text(level)) in new:
                raise ValueError(
                    f"{self.name!r} has the label {new[text]!r}, where the model knows {level!r}. "
                    "Give the column the type that it had in training."
                )
        return np.array(places, np.intp)[codes]
