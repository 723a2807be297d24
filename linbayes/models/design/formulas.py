"""Parses a formula into a `Plan`, and refuses mistakes that formulaic would accept, as `x^2`."""

import keyword
import re
from itertools import chain
from typing import Any

from linbayes.models.data.records import Reader
from linbayes.models.design.expressions import (
    Binder,
    Expression,
    find_column,
    is_shadowed,
    spellings,
)
from linbayes.models.design.factors import Factor
from linbayes.models.design.groups import GroupTerm, take_group_terms
from linbayes.models.design.plans import Part, Plan, PlannedGroup
from linbayes.models.design.terms import split_by

_QUOTED = re.compile(r"""`([^`]*)`|"[^"]*"|'[^']*'""")
_ALIAS = re.compile(r"_quoted\d+_")


def plan_formula(
    formula: str, names: tuple[str, ...], *, intercept: bool, weights: Any, missing: str
) -> Plan:
    """Plan a model by a formula on the named columns, of which `weights` may name one."""
    if not isinstance(formula, str):
        raise TypeError(f'formula must be text such as "y ~ x + z", got {formula!r:.80}.')
    columns, aliases = spellings(names), dict[str, str]()

    # Any name may stand in backticks, so each gets an alias that Python can parse.
    def alias(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        name = find_column(match[1], columns)
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return name
        return aliases.setdefault(name, f"_quoted{len(aliases)}_")

    text, group_terms = take_group_terms(_QUOTED.sub(alias, formula))
    quoted = {short: name for name, short in aliases.items()}
    columns |= quoted
    parts: dict[str, Part] = {}

    def computed(code: str) -> Part:
        if code not in parts:
            name = _ALIAS.sub(lambda match: f"`{quoted[match[0]]}`", code)
            parts[code] = Factor(name, Binder(columns).bind(code))
        return parts[code]

    def part(factor: Any) -> Part:
        code, method = factor.expr, factor.eval_method.value
        if method == "literal":
            raise ValueError(f"The formula has the bare number {code}. Write I({code} * x).")
        if _is_offset(code):
            raise ValueError(f"{code} must be a term of its own, as in y ~ x + offset(a * b).")
        if _by(code):
            raise ValueError(f"{code} cannot be part of an interaction. Write s(x):g:h.")
        return find_column(code, columns) if method == "lookup" else computed(code)

    def labels(code: str) -> Part:
        if code in columns or code.isidentifier():
            return find_column(code, columns)
        return computed(code if code.startswith("C(") else f"C({code})")

    def planned(term: GroupTerm) -> PlannedGroup:
        effects = _parse(formula, f"{text.partition('~')[0]} ~ {term.effects}", columns, [])[1]
        terms = [[part(factor) for factor in each.factors] for each in effects if each != "1"]
        if not effects:
            raise ValueError(f"The formula {formula!r} has a group term without any effect.")
        names = tuple(find_column(name, columns) for name in term.columns)
        key = _ALIAS.sub(lambda match: quoted[match[0]], term.effects)
        return PlannedGroup(
            GroupTerm(key, names, term.correlated), terms, len(terms) < len(effects)
        )

    groups = [planned(term) for term in group_terms]
    grouping = [name for group in groups for name in group.term.columns]
    left, right, dotted = _parse(formula, text, columns, [])
    if len(left) != 1 or len(left[0].factors) != 1:
        raise ValueError(
            f"The formula {formula!r} must have one response. For arithmetic, write I(a - b) ~ x."
        )
    outcome = part(left[0].factors[0])
    outputs, column = _inputs([outcome]), weights if isinstance(weights, str) else None
    if not outputs:
        raise ValueError(f"The response of {formula!r} must use a column of the table.")
    known = [t for t in right if t.degree == 1 and _is_offset(t.factors[0].expr)]
    offsets = [computed(term.factors[0].expr) for term in known]
    if dotted:
        taken = *outputs, column, *grouping, *_inputs(offsets)
        rest = [aliases.get(name, name) for name in names if name not in taken]
        right = _parse(formula, text, columns, rest)[1]
    right = [term for term in right if term not in known]
    ordered = sorted((term for term in right if term != "1"), key=lambda term: term.degree)
    varying = {
        term: pair for term in ordered if term.degree == 1 and (pair := _by(term.factors[0].expr))
    }
    by = [(computed(smooth), labels(code)) for smooth, code in varying.values()]
    terms = [[part(factor) for factor in term.factors] for term in ordered if term not in varying]
    if [outcome] in terms:
        raise ValueError(f"The formula {formula!r} has its response on both sides. Remove one.")
    used = [*chain(*terms, *by, *(term for group in groups for term in group.terms), offsets)]
    inputs = _inputs([*used, *grouping])
    only_labels = tuple(name for name in inputs if name not in _inputs([*used, outcome]))
    response = outcome if isinstance(outcome, str) else outcome.name
    reader = Reader(inputs, True, missing, outputs, column, labels=only_labels)
    intercept = intercept and len(ordered) < len(right)
    return Plan(reader, response, intercept, terms, outcome, formula, by, groups, offsets)


def _is_offset(code: str) -> bool:
    return code.startswith("offset(") and not is_shadowed("offset")


def _by(code: str) -> tuple[str, str] | None:
    """Return `s(x, by=g)` as the code of `s(x)` and of `g`, and None for any other factor."""
    smooth, by = split_by(code) if code.startswith("s(") else (code, None)
    return None if by is None or is_shadowed("s") else (smooth, by)


def _inputs(parts: list[Part]) -> tuple[str, ...]:
    names: list[str] = []
    for part in parts:
        if isinstance(part, str):
            names.append(part)
        elif isinstance(part.source, Expression):
            names += part.source.inputs
    return tuple(dict.fromkeys(names))


def _parse(
    formula: str, text: str, columns: dict[str, str], rest: list[str]
) -> tuple[list[Any], list[Any], bool]:
    """Return the terms of both sides, with "." standing for `rest`, and whether there is one."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags={"twosided"})
    context = {"__formulaic_variables_available__": rest}
    try:
        tree = parser.get_ast(text, context=context)
        if _symbol(tree) != "~" or len(tree.args) != 2:
            raise ValueError(f'The formula {formula!r} has no response. Write it as "y ~ x".')
        dotted = _check(tree, columns)
        sides = parser.get_terms(text, context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        if isinstance(error, SyntaxError):
            reason = "It holds invalid Python. Put a name such as `class` in backticks."
            reason = "For R's as.factor(x), write C(x)." if "as.factor(" in text else reason
        elif reason.startswith("Numeric literals"):
            reason = "It has a bare number. Put arithmetic inside I(), as in I(2 * x)."
        elif reason.startswith("Operator `|`"):
            reason = "A group term stands in brackets of its own, as in y ~ x + (1|g)."
        raise ValueError(f"Cannot read the formula {formula!r}. {reason}") from error
    return list(sides.lhs), list(sides.rhs), dotted


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


def _check(tree: Any, columns: dict[str, str]) -> bool:
    """Refuse unknown names, and `x^2`, which would mean x. Return whether there is a "."."""
    nodes, dotted = [tree], False
    while nodes:
        node = nodes.pop()
        if (symbol := _symbol(node)) is None:
            if node.kind.value == "name":
                find_column(node.token, columns)
            continue
        operands = [item.token for item in node.args if _symbol(item) is None]
        power = symbol in ("^", "**") and _symbol(node.args[0]) in (None, ":")
        if power or (symbol in ("*", ":") and len(operands) == 2 and len(set(operands)) == 1):
            name = "x" if _symbol(node.args[0]) else operands[0]
            name = _ALIAS.sub(lambda match: f"`{columns[match[0]]}`", name)
            exponent = operands[-1] if power and operands else 2
            raise ValueError(
                f"In a formula, {symbol} crosses terms, and {name} crossed with itself is just "
                f"{name}. For the power, write I({name}**{exponent})."
            )
        dotted |= symbol == "."
        nodes += node.args
    return dotted
