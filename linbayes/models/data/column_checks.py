"""Checks on columns: numbers or dates held as text, and new rows unlike the training rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from linbayes.models.data.tables import Level, Sheet, Table, as_level, is_date, listed, zone_of

_MONEY = r"(?:[A-Z]{0,2}[$¢-¥₠-₿]|USD|EUR|GBP|CHF)"
_DIGITS = r"[.,]?\d[\d\s.,'’_]*(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"[-+−(]?{_MONEY}?[-−]?\s*{_DIGITS}\s*(?:{_MONEY}|[%)])?")
_MEASURE = re.compile(rf"[<>~]?\s*[-+−]?{_DIGITS}\s*(\D{{0,8}})")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE = re.compile(
    r"(?:\d{1,4}[-/]\d{1,2}[-/]\d{1,4}|\d\d?\.\d\d?\.(?:\d\d){1,2}|\d{4}-(?:0[1-9]|1[0-2])"
    rf"|(?:\d\d?[-/ ]?)?{_MONTH}[-/ ]?(?:\d\d?,? )?(?:\d\d){{1,2}})(?:[ T]\d.*)?",
    re.IGNORECASE,
)
_TIME = re.compile(r"\d+:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?", re.IGNORECASE)
_MISSING_MARKS = {"?", ".", "..", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_FEW_MEASURES = 12
"""Up to this many distinct values with a unit, such as "5 mg", are accepted as levels."""


def list_texts(texts: Sequence[Level]) -> str:
    """List three values of a text column for a message, those that are not numbers first."""
    plain = pd.notna(pd.to_numeric(np.array(texts, dtype=object), errors="coerce"))
    return listed([texts[i] for i in np.argsort(plain, kind="stable")[:3]])


def _intended_type(texts: Sequence[str]) -> tuple[str, str] | None:
    """If most texts are numbers, dates or times, return which, and how to convert them."""
    numbers = "numbers", "pd.to_numeric, after removing units, separators and marks for gaps"
    most = 0.7 * len(texts)
    for pattern, intended in (
        (_DATE, ("dates", "pd.to_datetime")),
        (_TIME, ("times", "pd.to_timedelta, from hh:mm:ss")),
        (_NUMBER, numbers),
    ):
        if sum(1 for text in texts if pattern.fullmatch(text)) > most:
            return intended
    units = Counter(match[1] for text in texts if (match := _MEASURE.fullmatch(text)))
    return numbers if max(units.values(), default=0) > max(most, _FEW_MEASURES) else None


def refuse_mistyped(name: str, levels: Sequence[Level]) -> None:
    """Refuse a column of text whose values are nearly all numbers, dates or times."""
    texts = [text for level in levels if (text := str(level).strip()).lower() not in _MISSING_MARKS]
    if intended := _intended_type(texts):
        raise ValueError(
            f"The column {name!r} holds {intended[0]} as text, such as {list_texts(levels)}. "
            f"Convert it by {intended[1]}. If they are labels, use .astype('category'), or "
            "C(...) in a formula."
        )


def refuse_near_duplicates(name: str, levels: Sequence[Level], *, case: bool) -> None:
    """Refuse levels that differ only in spaces, encoding, type or, with `case`, letter case."""
    seen: dict[str, Level] = {}
    for level in levels:
        text = " ".join(unicodedata.normalize("NFKC", str(level)).split())
        if (twin := seen.setdefault(text.lower() if case else text, level)) == level:
            continue
        if type(twin) is not type(level):
            remedy = "Give the column one type in all rows."
        elif str(twin).split() == str(level).split():
            remedy = "Remove the stray spaces, as by .str.strip()."
        elif unicodedata.normalize("NFKC", str(twin)).split() == text.split():
            remedy = "Encode their letters alike, by .str.normalize('NFKC')."
        else:
            remedy = "Merge them by .str.lower(), or keep them apart by .astype('category')."
        raise ValueError(f"{name!r} has both the levels {twin!r} and {level!r}. {remedy}")


def refuse_integer_dates(sheet: Sheet, names: Sequence[str], dates: Sequence[str]) -> None:
    """Refuse integers for dates. Floats count days from 1970, but 2020 would mean a year."""
    for name in dates:
        position = names.index(name)
        dtype = sheet.dtype if isinstance(sheet, np.ndarray) else sheet.dtypes.iloc[position]
        if dtype.kind in "iu":
            raise ValueError(
                f"The column {name!r} holds whole numbers, where the model expects dates. "
                "Convert it by pd.to_datetime, with its format."
            )


def conform(table: Table, kinds: Mapping[str, str], any_kind: Sequence[str] = ()) -> Table:
    """Convert new rows to the training `kinds` of their columns, or refuse them."""
    kinds = {**kinds} | {name: table.kinds.get(name, "number") for name in any_kind}
    for name in (name for name in kinds if kinds[name] == "text" and name not in table.levels):
        if name in table.names and (found := pd.Index(table.column(name)).dropna().unique()).size:
            raise ValueError(
                f"The column {name!r} holds numbers, such as {listed(found[:3])}, where the "
                "model expects text. Give it the levels that the model was fitted on, as by "
                "reading it with dtype=str."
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
                how = "pd.to_datetime" if is_date(fitted) else "pd.to_numeric or .map"
                raise ValueError(
                    f"The column {name!r} holds text, such as {list_texts(text)}, where the "
                    f"model expects a {fitted}. Convert it by {how}."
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
