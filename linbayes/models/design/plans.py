"""A `Plan` holds the terms that the user asked for. Fitting it to the rows gives a `Design`.

The steps are the same for rows in memory and in chunks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from linbayes.models.data.column_checks import list_texts, refuse_mistyped, refuse_near_duplicates
from linbayes.models.data.functions import Function
from linbayes.models.data.records import Reader
from linbayes.models.data.tables import Level, Table, as_sheet, is_date, is_named, names_of
from linbayes.models.design.bases import Basis, Polynomial
from linbayes.models.design.expressions import Expression, dependence_on_rows
from linbayes.models.design.factors import Column, Expanded, Factor, Mapped, Scan, fit_factors
from linbayes.models.design.groups import Grouping, GroupTerm, find_levels
from linbayes.models.design.matrix import Design, Product
from linbayes.models.design.surveys import Levels

type Part = str | Factor
"""A factor of a term: the name of a column, or something computed."""

_INPUTS_PROBED = 8
_MOST_CURVES = 60


class PlannedGroup(NamedTuple):
    """A group term, with the terms of its effects, and whether they have an intercept."""

    term: GroupTerm
    terms: Sequence[Sequence[Part]]
    intercept: bool


@dataclass(frozen=True)
class Plan:
    """An unfitted design. Without `terms`, they are the inputs, expanded by any `basis`.

    `by` has the smooths that vary by the levels of a column or a factor, and that column or factor.
    """

    reader: Reader
    response: str
    intercept: bool
    terms: Sequence[Sequence[Part]] | None = None
    outcome: Part | None = None
    formula: str | None = None
    by: Sequence[tuple[Part, Part]] = ()
    groups: Sequence[PlannedGroup] = ()
    offsets: Sequence[Part] = ()
    basis: Basis | Mapped | None = None
    centre: bool = False

    def fit(self, first: Table, scan: Scan) -> Design:
        """Fit the design. `first` holds some of the rows, and `scan` makes a pass over all."""
        reader = replace(self.reader, kinds=dict(first.kinds))
        if self.terms is None and self.basis is None and not first.levels:
            return Design(reader, self.response, self.intercept, {})
        terms = self._terms_from_inputs(first) if self.terms is None else self.terms
        terms = _with_levels_of_smooths(terms, self.by, first)
        outcome = [] if self.outcome is None else [self.outcome]
        # Each categorical input is fitted as a factor too, used or not, to collect its levels.
        labels = {name for group in self.groups for name in group.term.columns}
        varying = [term for group in self.groups for term in group.terms]
        used = _unconverted([*terms, *varying, self.offsets], outcome)
        categorical = [
            x for x in reader.inputs if x in first.levels and (x in used or x not in labels)
        ]
        parts = [*dict.fromkeys(chain(*terms, *varying, categorical, self.offsets))]
        unconverted = [name for name in used if name in first.levels]

        fitted = _fit_parts(parts + outcome, first, scan, unconverted)
        factors, response = fitted[: len(parts)], fitted[-1] if outcome else None
        position = {part: i for i, part in enumerate(parts)}
        offsets = tuple(position[part] for part in self.offsets)
        _check_one_number("response", response)
        for i in offsets:
            _check_one_number("offset", factors[i])
        for term in terms[len(terms) - len(self.by) :]:
            _check_curves(*(factors[position[part]] for part in term))
        levels = {name: factors[position[name]].levels or () for name in categorical}
        _check_levels({x: levels.get(x, first.levels[x]) for x in unconverted}, first, factors)
        for factor in fitted:
            _refuse_dependence_on_rows(factor, first)

        levels |= {x: item.levels or () for item in factors if (x := _categorised_input(item))}
        numbered = [[position[part] for part in term] for term in terms]
        products, sources = _full_rank(numbered, factors, self.intercept)
        known = reader, self.response, self.intercept, levels
        design = Design(*known, factors, products, response, self.formula, sources, (), offsets)
        if not self.groups:
            return design
        return replace(design, groupings=_fit_groupings(self.groups, design, position, scan))

    def _terms_from_inputs(self, first: Table) -> list[list[Part]]:
        """Expand the numeric inputs by the basis, and take the others as they are."""
        inputs, basis = self.reader.inputs, self.basis
        if basis is None:
            return [[name] for name in inputs]
        if isinstance(basis, Mapped):
            return [[Factor("basis", basis)]]
        others = [name for name in inputs if not is_date(first.kinds.get(name, "date"))]
        if not (numeric := tuple(name for name in inputs if name not in others)):
            raise ValueError(f"basis={basis!r} needs a numeric column in X, and there is none.")
        centred = self.centre and self.intercept and isinstance(basis, Polynomial)
        expanded = Factor(f"{type(basis).__name__} basis", Expanded(basis, numeric, centred))
        parts: list[Part] = [expanded, *others]
        return [[part] for part in parts]


def plan_arrays(
    X: Any, y: Any, *, basis: Any, intercept: bool, weights: Any, missing: str, centre: bool
) -> Plan:
    """Plan a model of y on the columns of X, of which `weights` may name one."""
    sheet = as_sheet(X, "X")
    column = weights if isinstance(weights, str) else None
    inputs = tuple(name for name in names_of(sheet) if name != column)
    reader = Reader(inputs, is_named(sheet), missing, weights=column)
    if isinstance(basis, type) or not (callable(basis) or isinstance(basis, Basis | None)):
        raise TypeError(
            f"basis must be one such as lb.Polynomial(3), or a function from X to its columns; "
            f"got {basis!r}."
        )
    if callable(basis):
        form = "vector" if np.ndim(X) == 1 else "matrix" if type(sheet) is np.ndarray else "frame"
        basis = Mapped(Function(basis), inputs, form)
    labels = list(y.columns) if hasattr(type(y), "columns") else [getattr(y, "name", None)]
    response = labels[0] if labels and isinstance(labels[0], str) and labels[0] else "y"
    return Plan(reader, response, intercept, basis=basis, centre=centre)


def _with_levels_of_smooths(
    terms: Sequence[Sequence[Part]], pairs: Sequence[tuple[Part, Part]], first: Table
) -> list[list[Part]]:
    """Add `s(x, by=g)` as `g + s(x):g`. The curves sum to zero, so g must give their heights."""
    found, crossed = [list(term) for term in terms], []
    for smooth, by in pairs:
        alone, labels = [term[0] for term in found if len(term) == 1], by
        if isinstance(by, str):
            own = by if by in first.levels else Factor(f"C({by})", Expression("C(_0)", (by,), {}))
            stated = (x for x in alone if isinstance(x, Factor) and _categorised_input(x) == by)
            labels = next(stated, own)
        found += [[labels]] * (by not in alone and labels not in alone)
        crossed.append([smooth, labels])
    return found + crossed


def _fit_groupings(
    groups: Sequence[PlannedGroup], design: Design, position: dict[Part, int], scan: Scan
) -> tuple[Grouping, ...]:
    """Join the group terms that have the same grouping, and find its levels."""
    found: dict[frozenset[str], Grouping] = {}
    for term, terms, intercept in groups:
        numbered = [[position[part] for part in each] for each in terms]
        products = ((),) * intercept + _full_rank(numbered, design.factors, intercept)[0]
        names = tuple(name or "intercept" for name in design.names(products))
        if (key := frozenset(term.columns)) not in found:
            found[key] = Grouping(term.columns, find_levels(term.columns, scan), (), (), (), ())
            for name in term.columns[: len(key) == 1]:
                refuse_near_duplicates(name, found[key].levels, case=False)
        old = found[key]
        if repeated := [name for name in names if name in old.terms]:
            raise ValueError(
                f"The formula gives each {old.name!r} its own {repeated[0]!r} twice. For effects "
                f"that are not correlated, write (1|{old.name}) + (0 + x|{old.name})."
            )
        own = range(len(old.terms), len(old.terms) + len(names))
        sets = (tuple(own),) if term.correlated else tuple((j,) for j in own)
        more = old.terms + names, old.products + products, old.sets + sets
        found[key] = Grouping(
            old.columns, old.levels, *more, old.keys + (term.effects,) * len(sets)
        )
    return tuple(found.values())


def _check_curves(smooth: Factor, by: Factor) -> None:
    if (levels := len(by.levels or ())) > _MOST_CURVES:
        name = _categorised_input(by) or by.name
        raise ValueError(
            f"by={name} has {levels:,} levels, and at most {_MOST_CURVES} can each have a curve. "
            f"For a slope of the number {name} that varies smoothly, write {smooth.name}:{name}."
        )


def _unconverted(terms: Sequence[Sequence[Part]], outcome: Sequence[Part]) -> list[str]:
    """Return the columns that some term uses as they are, without cleaning or converting."""
    parts = [part for term in terms for part in term]
    names = [part for part in parts if isinstance(part, str)]
    for source in (part.source for part in (*parts, *outcome) if isinstance(part, Factor)):
        if isinstance(source, Expression) and not source.converts:
            names += source.inputs
    return list(dict.fromkeys(names))


def _as_factor(part: Part, first: Table, scan: Scan) -> Factor:
    """Return a part as an unfitted factor that knows the kinds of its columns."""
    if isinstance(part, str):
        return Factor(part, Column(part, part in first.levels))
    source = part.source
    if isinstance(source, Expression):
        source = source.with_kinds(first.kinds)
    elif isinstance(source, Mapped):
        found = {x: scan(partial(Levels.declared_in, name=x), Levels.merge) for x in first.levels}
        source = replace(source, levels={name: item.declared for name, item in found.items()})
    return replace(part, source=source)


def _fit_parts(parts: list[Part], first: Table, scan: Scan, raw: list[str]) -> tuple[Factor, ...]:
    """Fit each part. If that fails, numbers or dates held as text in `raw` are the likely cause."""
    factors = [_as_factor(part, first, scan) for part in parts]
    try:
        return fit_factors(factors, first.sample(), scan)
    except ValueError:
        for name in (name for name in raw if first.kinds[name] == "text"):
            refuse_mistyped(name, first.levels[name])
        raise


def _check_one_number(role: str, factor: Factor | None) -> None:
    if factor and (factor.levels is not None or len(factor.groups) != 1):
        raise ValueError(
            f"The {role} {factor.name!r} must be one numeric column, but it gives "
            f"{list_texts(factor.levels or factor.labels or ())}. Convert it to numbers."
        )


def _check_levels(raw: dict[str, Sequence[Level]], first: Table, factors: Sequence[Factor]) -> None:
    """Refuse levels that look like mistakes, in unconverted columns and in computed factors."""
    for name, levels in raw.items():
        if text := first.kinds[name] == "text":
            refuse_mistyped(name, levels)
        refuse_near_duplicates(name, levels, case=text)
    for factor in factors:
        if factor.levels and isinstance(factor.source, Expression):
            refuse_near_duplicates(factor.name, factor.levels, case=False)


def _categorised_input(factor: Factor) -> str | None:
    return factor.source.categorised if isinstance(factor.source, Expression) else None


def _extremes(column: Any) -> tuple[int, int, int]:
    """Return a row with the least value, one with the greatest, and one with the next greatest."""
    least, greatest = column.argmin(), column.argmax()
    return least, greatest, np.where(column < column[greatest], column, column[least]).argmax()


def _refuse_dependence_on_rows(factor: Factor, table: Table) -> None:
    """Refuse a factor such as x − x.mean(), which would mean something else for new rows.

    A few rows are evaluated together and then separately, and must give the same values. They
    include each input's extremes, the only rows that reveal capping or scaling by the maximum.
    """
    if not isinstance(factor.source, Expression | Mapped) or _categorised_input(factor):
        return
    if factor.kind == "smooth" and factor.name.count("(") == 1 and "." not in factor.name:
        return  # it calls nothing but s
    columns = [table.values[:, table.names.index(x)] for x in factor.source.inputs[:_INPUTS_PROBED]]
    extremes = sorted({row for column in columns for row in _extremes(column)})
    sample = table.take(np.array([*extremes, *table.spaced_rows]))
    last = len(sample) - 1
    alone = [[row, row] for row in (*range(len(extremes)), last)]
    together = factor.evaluate(sample)[0].values
    numeric = factor.levels is None
    tolerance = 1e-5 * np.abs(np.nan_to_num(together, posinf=0, neginf=0)).max(0) if numeric else 0
    for rows in (*alone, list(range(last, last // 2 - 1, -1))):
        apart = factor.evaluate(sample.take(rows))[0].values
        before, after = np.asarray(together)[rows], np.asarray(apart)
        if before.shape != after.shape or not np.all(
            np.isclose(before, after, 0, tolerance, equal_nan=True) if numeric else before == after
        ):
            raise dependence_on_rows(factor.name)


def _full_rank(
    terms: Sequence[Sequence[int]], factors: Sequence[Factor], intercept: bool
) -> tuple[tuple[Product, ...], tuple[tuple[int, ...], ...]]:
    """Return the products, and the term of each: it adds what earlier ones do not span (patsy).

    A factor's full coding spans its reduced coding and a constant. So each term is split into
    pieces in which every such factor is reduced or absent. Pieces that earlier terms span are
    dropped, and the others are joined into full codings where possible.
    """
    spanned: set[frozenset[tuple[int, bool]]] = {frozenset()} if intercept else set()
    products, sources = [], []
    for term in terms:
        choices = [[(i, True), None] if factors[i].reduced else [(i, False)] for i in term]
        pieces = [frozenset(filter(None, choice)) for choice in product(*choices)]
        joined: list[frozenset[tuple[int, bool]]] = []
        for piece in sorted((piece for piece in pieces if piece not in spanned), key=len):
            while found := [
                (other, i) for other in joined for i in term if other | {(i, True)} == piece
            ]:
                other, i = found[0]
                joined.remove(other)
                piece = other | {(i, False)}
            joined.append(piece)
        spanned.update(pieces)
        products += [tuple(sorted(piece, key=lambda key: term.index(key[0]))) for piece in joined]
        sources += [tuple(term)] * len(joined)
    return tuple(products), tuple(sources)
