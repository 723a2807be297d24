"""Columns that only Arrow or polars can read."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_array_equal

import linbayes as lb

X = np.arange(12.0)
Y = X + np.cos(X)
LEVELS, CODES = ["lo", "mid", "hi"], [0, 1, 2] * 4
TEXT = [LEVELS[code] for code in CODES]


def held_by_pandas(array):
    return pd.DataFrame({"g": pd.arrays.ArrowExtensionArray(array), "y": Y}, index=X[::-1])


def assert_same(formula, table, expected):
    found, wanted = (lb.Regression.from_formula(formula, data) for data in (table, expected))
    assert found.terms == wanted.terms
    assert_array_equal(found.data.design.matrix(table)[0], wanted.data.design.matrix(expected)[0])


@pytest.mark.parametrize("text", [pa.string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ I(g > 'lo')"])
def test_an_ordered_dictionary_is_an_ordered_category(formula, text):
    array = pa.DictionaryArray.from_arrays(CODES, pa.array(LEVELS, text), ordered=True)
    expected = pd.DataFrame({"g": pd.Categorical(TEXT, LEVELS, ordered=True), "y": Y})
    assert_same(formula, held_by_pandas(array), expected)


@pytest.mark.parametrize(
    ("array", "plain"),
    [
        (pa.array(TEXT, pa.string_view()), TEXT),
        (pa.array(TEXT).dictionary_encode(), TEXT),
        (pa.array(CODES).dictionary_encode(), pd.Categorical(CODES)),
        (pc.run_end_encode(pa.array(X // 3)), X // 3),
    ],
    ids=["string_view", "dictionary", "dictionary of numbers", "run_end_encoded"],
)
def test_other_layouts_hold_their_plain_values(array, plain):
    assert_same("y ~ g", held_by_pandas(array), pd.DataFrame({"g": plain, "y": Y}))


@pytest.mark.parametrize(
    "unused",
    [
        pl.Series([2**100] * 12, dtype=pl.Int128),
        pl.Series([2**100] * 12, dtype=pl.UInt128),
        pl.Series([[1]] * 12, dtype=pl.List(pl.Int128)),
    ],
    ids=lambda column: str(column.dtype),
)
def test_an_unused_column_of_wide_integers_is_ignored(unused):
    table = pl.DataFrame({"x": X, "g": pl.Series(TEXT, dtype=pl.Enum(LEVELS)), "y": Y})
    assert_same("y ~ x + g", table.with_columns(id=unused), table)


def test_wide_integers_are_numbers():
    wide = pl.Series("x", [2**70 * i for i in range(12)], dtype=pl.Int128)
    assert_same("y ~ x", pl.DataFrame({"x": wide, "y": Y}), {"x": 2.0**70 * X, "y": Y})
    assert_array_equal(lb.Regression(wide, Y).data.inputs["x"], 2.0**70 * X)
