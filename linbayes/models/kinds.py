"""Columns that are not of the kind they should be: mistyped ones, and those of later rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from linbayes.models.tables import Level, Table, as_level, is_date, listed, zone_of

_NUMBER_AS_TEXT = re.compile(r"[-+−(]?[$€£¥]?\s*[.,]?\d[\d\s.,'_]*([eE][-+]?\d+)?\s*[%$€£¥)]?")
_DATE_AS_TEXT = re.compile(r"\d{1,4}[-/]\d{1,2}[-/]\d{1,4}([ T].*)?")


def refuse_mistyped(name: str, levels: Sequence[Level]) -> None:
    """Refuse a column of text whose values are nearly all numbers or dates."""
    for pattern, meant, remedy in (
        (_NUMBER_AS_TEXT, "numbers", "pd.to_numeric, after removing units and separators"),
        (_DATE_AS_TEXT, "dates", "pd.to_datetime"),
    ):
        alike = [level for level in levels if pattern.fullmatch(str(level).strip())]
        if len(alike) > 0.7 * len(levels):
            raise ValueError(
                f"The column {name!r} holds {meant} as text, such as {listed(alike[:3])}. "
                f"Convert it by {remedy}. If they are labels, use .astype('category'), or "
                "C(...) in a formula."
            )


def conform(table: Table, kinds: Mapping[str, str]) -> Table:
    """Hold further rows to the kinds of column that the model was fitted on."""
    for name in (name for name in kinds if kinds[name] == "text" and name not in table.levels):
        if name in table.names and (found := pd.Index(table.column(name)).dropna().unique()).size:
            raise ValueError(
                f"The column {name!r} holds numbers, such as {listed(found[:3])}, where the "
                "model expects text. Give it the levels that the model was fitted on."
            )
    for name, kind in list(table.kinds.items()):
        fitted = kinds.get(name, "number")
        if is_date(kind) and not is_date(fitted):
            raise ValueError(
                f"The column {name!r} holds dates, but did not in the fit. Convert it."
            )
        zones = {zone_of(kind), zone_of(fitted)}
        if is_date(kind) and None in zones and zones - {None, "UTC"}:
            raise ValueError(
                f"The column {name!r} has the time zone {zone_of(kind)}, but had "
                f"{zone_of(fitted)} in the fit. Use .dt.tz_localize({zone_of(fitted)!r})."
            )
        if name in table.levels and fitted not in ("text", "category"):
            levels = table.levels[name]
            if text := [level for level in levels if isinstance(level, str)]:
                raise ValueError(
                    f"The column {name!r} holds text, such as {listed(text[:3])}, where the "
                    f"model expects a {fitted}. Convert it."
                )
            table.values[:, table.names.index(name)] = np.asarray(table.column(name), dtype=float)
            del table.levels[name], table.kinds[name]
    for name in table.names:
        if kinds.get(name) == "category" and name not in table.levels:
            table = _categorised(table, name)
    return table


def _categorised(table: Table, name: str) -> Table:
    """Take a column's numbers as the labels of categories."""
    codes, labels = pd.factorize(table.column(name), sort=True)
    values = table.values.copy()
    values[:, table.names.index(name)] = np.where(codes < 0, np.nan, codes)
    kinds, levels = {name: "category"}, {name: tuple(map(as_level, labels))}
    return replace(table, values=values, kinds=table.kinds | kinds, levels=table.levels | levels)
