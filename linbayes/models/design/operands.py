"""The columns that a formula's Python works on: Series that know their kind from training.

A formula needs more than pandas's own dtypes allow: booleans add up as 0 and 1, and dates are
numbers of days in `Spline(day, 5)` or `np.log(end - start)`. So its booleans and dates are floats
that also have the logical and date operations.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.tables import Level, is_date, listed, zone_of
from linbayes.models.design.factors import with_levels


def _ranked(values: Any, levels: tuple[Level, ...]) -> Any:
    """Return a Series as categories in the order of `levels`, and refuse any other level."""
    values = with_levels(values, levels)
    if unseen := values.cat.categories[len(levels) :].tolist():
        raise ValueError(
            f"{values.name!r} has the level {listed(unseen)}, which has no place in the order "
            f"{listed(levels)}. Recode or leave out those rows"
        )
    return values


def _days(dates: Any, zone: str | None = None) -> Any:
    """Return ISO 8601 dates in the time zone as days from 1970. Numbers and None pass through."""
    if dates is None or np.asarray(dates).dtype.kind in "fiub":
        return dates
    moments = pd.to_datetime(dates, format="ISO8601", errors="coerce")
    if np.any(pd.isna(moments)):
        raise ValueError(f"{dates!r:.80} must be dates written as 'YYYY-MM-DD'")
    moments = moments if moments.tz else moments.tz_localize(zone or "UTC")
    return (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


def _dates(days: Any, zone: str | None = None) -> Any:
    """Return days from 1970 as dates in the time zone."""
    dates = (pd.Series(days) * 86_400_000).round().astype("int64").astype("datetime64[ms]")
    return dates if zone is None else dates.dt.tz_localize("UTC").dt.tz_convert(zone)


def _operator(name: str) -> Any:
    """Return the Series operator of that name, applied to what `_operands` makes of both sides."""
    return lambda self, other: getattr(pd.Series, name)(*self._operands(other, name))


class _Compared(pd.Series):
    __eq__, __ne__ = _operator("__eq__"), _operator("__ne__")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("__lt__", "__le__", "__gt__", "__ge__"))


class _Booleans(pd.Series):
    """Floats 0 and 1, which act as booleans under ~, & and |."""

    __and__ = __rand__ = _operator("__and__")
    __or__ = __ror__ = _operator("__or__")

    def __invert__(self) -> Any:  # type: ignore[misc]
        return self == 0

    def _operands(self, other: Any, operator: str) -> tuple[Any, Any]:
        return self != 0, other != 0 if isinstance(other, _Booleans) else other


class _Dates(_Compared):
    """Days from 1970, which have `.dt` and compare with dates. Arithmetic keeps the class."""

    zone: str | None = None
    # Just above a Series's 3000, so that `duration + day` is a date too.
    __pandas_priority__ = 3001

    @property
    def _constructor(self) -> type:
        return type(self)

    @property
    def dt(self) -> Any:  # type: ignore[override]
        return _dates(self, self.zone).dt

    def _in_days(self, other: Any) -> Any:
        return _days(other, self.zone) if self.dtype.kind == "f" else other

    def _operands(self, other: Any, operator: str) -> tuple[Any, Any]:
        return self, self._in_days(other)

    def isin(self, values: Any) -> Any:
        return super().isin(self._in_days(values))

    def clip(self, lower: Any = None, upper: Any = None, **options: Any) -> Any:
        return super().clip(self._in_days(lower), self._in_days(upper), **options)


@cache
def _dates_in(zone: str | None) -> type:
    """Return a class for each time zone, since pandas hands on only the class to every result."""
    return type("Dates", (_Dates,), {"zone": zone})


class _Labels(_Compared):
    """Text, which is ordered by spelling, or a category, which is ordered as declared."""

    is_text = True
    training_levels: Any = None

    @property
    def cat(self) -> Any:  # type: ignore[override]
        return _ranked(self, self.training_levels()).cat

    def _comparable(self, ordered: bool) -> Any:
        if ordered and not self.is_text:
            return _ranked(self, self.training_levels())
        return self.astype(object)

    def _operands(self, other: Any, operator: str) -> tuple[Any, Any]:
        ordered = operator not in ("__eq__", "__ne__")
        if not ordered and np.isscalar(other):
            return self, other  # far faster on the codes than on the text
        other = other._comparable(ordered) if isinstance(other, _Labels) else other
        return self._comparable(ordered), other

    def clip(self, *bounds: Any, **options: Any) -> Any:
        return self._comparable(ordered=True).clip(*bounds, **options)

    def map(self, *arguments: Any, **options: Any) -> Any:
        # pandas would return categories even where the new values are numbers.
        return self.astype(object).map(*arguments, **options)


def typed(levels: Callable[[str], tuple[Level, ...]], values: Any, kind: str) -> Any:
    """Return a table's column as its training `kind`. `levels` is called only if it is needed."""
    if kind == "boolean":
        return _Booleans(values)
    if is_date(kind):
        return _dates_in(zone_of(kind))(values)
    column: Any = _Labels(values)
    column.is_text, column.training_levels = kind == "text", partial(levels, values.name)
    return column


def call_on_columns(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call a user's function, with labels as pandas categories that have every training level."""

    def given(value: Any) -> Any:
        if isinstance(value, _Labels):
            return with_levels(pd.Series(value), value.training_levels())
        return value

    return function(*map(given, arguments), **{k: given(v) for k, v in options.items()})


OLDER_CALLS = {
    "_days": _days,
    "_dates": _dates,
    "_plain": lambda values: values.astype(object),
    "_flags": lambda values: values != 0,
    "_levels": with_levels,
    "_ranked": _ranked,
}
"""Formulas in older saved files call these on untyped columns."""
