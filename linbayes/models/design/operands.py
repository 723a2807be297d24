"""Rewrites a formula's Python so that booleans, dates and categories act as they do in pandas.

A table holds booleans and dates as floats, and its levels are only those of its own rows. The
rewritten code spells out what it needs of the training rows, so it is all that has to be saved.
"""

import ast
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.tables import Level, is_date, listed, zone_of
from linbayes.models.design.factors import with_levels


def _ranked(values: Any, levels: tuple[Level, ...]) -> Any:
    values = with_levels(values, levels)
    if unseen := values.cat.categories[len(levels) :].tolist():
        raise ValueError(
            f"{values.name!r} has the level {listed(unseen)}, which has no place in the order "
            f"{listed(levels)}. Recode or leave out those rows"
        )
    return values


def _days(dates: Any, zone: str | None = None) -> Any:
    """Return a date, or several, read in the zone, as days from 1970. Numbers are that already."""
    if np.asarray(dates).dtype.kind in "fiub":
        return dates
    moments = pd.to_datetime(dates, format="ISO8601", errors="coerce")
    if np.any(pd.isna(moments)):
        raise ValueError(f"{dates!r:.80} must be dates written as 'YYYY-MM-DD'")
    moments = moments if moments.tz else moments.tz_localize(zone or "UTC")
    return (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


def _dates(days: Any, zone: str | None = None) -> Any:
    """Return days from 1970 as dates, by the zone's clocks."""
    dates = (days * 86_400_000).round().astype("int64").astype("datetime64[ms]")
    return dates if zone is None else dates.dt.tz_localize("UTC").dt.tz_convert(zone)


HELPERS = {
    "_days": _days,
    "_dates": _dates,
    "_plain": lambda values: values.astype(object),
    "_flags": lambda values: values != 0,
    "_levels": with_levels,
    "_ranked": _ranked,
}
"""The calls that are written into the code. Saved files hold these names."""


def call(helper: str, *arguments: ast.expr) -> ast.expr:
    """Return the syntax of a call."""
    return ast.Call(ast.Name(helper), list(arguments), [])


@dataclass
class Operands(ast.NodeTransformer):
    """Adapts bound code to its columns.

    `columns` gives the column behind each name in the code, `kinds` is a table's, `levels` returns
    a column's training levels, and `functions` names the user's own.
    """

    columns: Mapping[str, str]
    kinds: Mapping[str, str]
    levels: Callable[[str], tuple[Level, ...]]
    functions: Collection[str]

    def _kind(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Name) and node.id in self.columns:
            return self.kinds.get(self.columns[node.id])
        return None

    def _dated(self, nodes: Iterable[ast.AST]) -> ast.expr | None:
        """Return the syntax of the time zone of the first column of dates, if there is one."""
        kinds = [kind for kind in map(self._kind, nodes) if is_date(kind)]
        return ast.Constant(zone_of(kinds[0])) if kinds else None

    def _leveled(self, helper: str, node: ast.expr) -> ast.expr:
        if self._kind(node) not in ("text", "category"):
            return node
        levels = self.levels(self.columns[ast.unparse(node)])
        return call(helper, node, ast.Tuple([ast.Constant(level) for level in levels]))

    def _comparable(self, node: ast.expr, ordered: bool) -> ast.expr:
        """Text is ordered by its spelling, and a category as it was declared."""
        if ordered and self._kind(node) == "category":
            return self._leveled("_ranked", node)
        return call("_plain", node) if self._kind(node) in ("text", "category") else node

    def _logical(self, node: ast.expr) -> ast.expr:
        return call("_flags", node) if self._kind(node) == "boolean" else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Invert):
            node.operand = self._logical(node.operand)
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitAnd | ast.BitOr):
            node.left, node.right = self._logical(node.left), self._logical(node.right)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        ordered = not isinstance(node.ops[0], ast.Eq | ast.NotEq)
        if zone := self._dated(sides):
            sides = [call("_days", side, zone) for side in sides]
        # Equality with a constant needs no help, and is far faster on codes than on text.
        elif ordered or not any(isinstance(side, ast.Constant) for side in sides):
            sides = [self._comparable(side, ordered) for side in sides]
        return ast.Compare(sides[0], node.ops, sides[1:])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.value = self.visit(node.value)
        match node.attr:
            case "dt" if zone := self._dated(ast.walk(node)):
                node.value = call("_dates", node.value, zone)
            case "dt":
                names = [x for x in self.columns.values() if not is_date(self.kinds.get(x))]
                raise ValueError(
                    f"The formula takes .dt of {listed(names)}, which does not hold dates. "
                    "Convert it by pd.to_datetime. A duration is already a number of days."
                )
            case "map":
                # Mapped to numbers, categories would stay categories.
                node.value = call("_plain", node.value)
            case "cat":
                node.value = self._leveled("_ranked", node.value)
            case "between" | "clip":
                node.value = self._comparable(node.value, ordered=True)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func:
            case ast.Attribute(day, "between" | "clip" | "isin") if zone := self._dated([day]):
                node.args[:2] = [call("_days", argument, zone) for argument in node.args[:2]]
                for keyword in node.keywords:
                    if keyword.arg != "inclusive":
                        keyword.value = call("_days", keyword.value, zone)
            case ast.Name(name) | ast.Attribute(ast.Name("pd"), name) if (
                name in self.functions or name == "get_dummies"
            ):
                node.args = [self._leveled("_levels", argument) for argument in node.args]
                for keyword in node.keywords:
                    keyword.value = self._leveled("_levels", keyword.value)
        return self.generic_visit(node)
