import pickle
import tracemalloc
from itertools import count, pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linbayes as lb
from tests.models.samples import CUTS, FORMULA, assert_same_data, least_squares, sorted_table

DATA = sorted_table()
X, Y, W = DATA[["x", "z"]].to_numpy(), DATA.y.to_numpy(), DATA.w.to_numpy()


def pairs(*arrays, cuts=CUTS):
    return lambda: (tuple(array[a:b] for array in arrays) for a, b in pairwise(cuts))


def tables(data=DATA):
    return lambda: (data[a:b] for a, b in pairwise(CUTS))


def counted(source):
    calls = []
    return calls, lambda: calls.append(1) or source()


def count_rows(model):
    return model.data.rows.reduce(lambda batch: len(batch.y), int.__add__, "Counting")


@pytest.mark.parametrize(
    ("basis", "passes"),
    [
        (None, 1),
        (lb.Fourier(2, 5), 1),
        (np.tanh, 1),
        (lb.Polynomial(3), 2),
        (lb.GaussianBasis(4), 2),
        (lb.Spline(6), 3),
    ],
)
def test_chunks_equal_memory_in_a_known_number_of_passes(basis, passes):
    calls, source = counted(pairs(X, Y, W))
    model = lb.Regression.from_chunks(source, basis=basis)
    assert len(calls) == passes
    assert_same_data(model, lb.Regression(X, Y, weights=W, basis=basis))


@given(st.lists(st.integers(0, len(Y)), max_size=12))
def test_any_cuts_keep_the_digits_of_a_large_offset(cuts):
    shifted = X + 1e8
    model = lb.Regression.from_chunks(pairs(shifted, Y, cuts=[0, *sorted(cuts), len(Y)]))
    expected = np.linalg.lstsq(np.c_[np.ones(len(Y)), shifted - 1e8], Y)[0]
    assert_allclose(least_squares(model)[1:], expected[1:], rtol=1e-11)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, lambda d: d.astype({"g": "category"})]
)
def test_levels_and_state_come_from_all_rows(convert):
    model = lb.Regression.from_chunks(
        lambda: map(convert, tables()()), formula=FORMULA, weights="w"
    )
    assert model.data.design.levels["g"][0] == "amber"
    assert_same_data(model, lb.Regression.from_formula(FORMULA, DATA, weights="w"))


def test_text_columns_need_no_formula():
    inputs = DATA[["x", "g"]]
    model = lb.Regression.from_chunks(pairs(inputs, DATA.y))
    assert_same_data(model, lb.Regression(inputs, DATA.y))


def test_formulaics_splines_work_only_if_fully_stated():
    formula = "y ~ bs(z, knots=[2], lower_bound=1, upper_bound=3) + poly(x, 2, raw=True)"
    model = lb.Regression.from_chunks(tables(), formula=formula)
    assert_same_data(model, lb.Regression.from_formula(formula, DATA))
    for term in ("bs(z, df=5)", "poly(z, 2)", "cr(z, df=4)"):
        with pytest.raises(ValueError, match=r"all the rows at once.*Spline"):
            lb.Regression.from_chunks(lambda: [DATA[:99], DATA[99:]], formula=f"y ~ {term}")


def test_dropped_rows_are_counted_once_even_if_whole_chunks_go():
    data = DATA.assign(x=DATA.x.where(DATA.index >= 45))
    with pytest.warns(lb.DataWarning, match="Dropped 45 of 300") as caught:
        model = lb.Regression.from_chunks(tables(data), formula=FORMULA, missing="drop")
    assert len(caught) == 1
    assert_same_data(model, lb.Regression.from_formula(FORMULA, DATA[45:]))


def test_a_source_may_reuse_one_buffer():
    def source():
        inputs, y = np.empty((100, 2)), np.empty(100)
        for start in (0, 100, 200):
            inputs[:], y[:] = X[start : start + 100], Y[start : start + 100]
            yield inputs, y

    assert_same_data(lb.Regression.from_chunks(source), lb.Regression(X, Y))


def test_chunks_are_neither_copied_nor_kept():
    def source():
        rng = np.random.default_rng(0)
        for _ in range(6):
            yield rng.standard_normal((100_000, 20)), rng.standard_normal(100_000)

    lb.Regression.from_chunks(pairs(X, Y))
    tracemalloc.start()
    lb.Regression.from_chunks(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 100_000 * 21 * 8


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        ((X[:2] * np.nan, Y[:2]), "missing values"),
        ((X[:2], Y[:2] * np.inf), "infinite values"),
        ((X[:2], Y[:3]), "lengths differ"),
        ((X[:0], Y[:3]), "lengths differ"),
        ((X[:3, :1], Y[:3]), "1 columns"),
        ((X[:2], Y[:2], [1, -1]), "positive"),
        ((np.full((2, 2), "a"), Y[:2]), "holds text"),
        (X, r"must be \(X, y\)"),
    ],
)
def test_errors_name_the_chunk(chunk, message):
    with pytest.raises((ValueError, TypeError), match=f"In chunk 2 .*{message}"):
        lb.Regression.from_chunks(lambda: [(X[:0], Y[:0]), (X, Y), chunk])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (iter([(X, Y)]), {}, "source must be a function"),
        (lambda: None, {}, "must return an iterator"),
        (lambda: [], {}, "no rows"),
        (pairs(X[:0], Y[:0]), {}, "no rows"),
        (pairs(X, Y), {"formula": "y ~ x"}, "must be a table"),
        (pairs(X, Y), {"weights": W}, "must name a column"),
        (tables(), {"formula": "y ~ x", "basis": lb.Spline(4)}, "basis or formula"),
        (tables(), {"formula": "y ~ I(x - x.mean())"}, "depends on the other rows"),
    ],
)
def test_bad_sources(source, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lb.Regression.from_chunks(source, **options)


def test_an_exhausted_source_is_an_error():
    once = pairs(X, Y)()
    with pytest.raises(ValueError, match="exhausted"):
        count_rows(lb.Regression.from_chunks(lambda: once))


@pytest.mark.parametrize(
    "later", [(X[1:], Y[1:]), (X, -Y), (np.where(X[7, 1] == X, 0, X), Y), (X, Y, W)]
)
def test_a_source_that_changes_is_an_error(later):
    calls = count()
    model = lb.Regression.from_chunks(lambda: [later if next(calls) else (X, Y)])
    with pytest.raises(ValueError, match="later pass"):
        count_rows(model)


def test_what_needs_all_rows_says_so():
    model = lb.Regression.from_chunks(pairs(X, Y))
    assert model.data.index is None
    for call in (lambda: model.data.inputs, lambda: model.take([0]), model.to_pymc):
        with pytest.raises(ValueError, match="needs all the rows in memory"):
            call()


def test_a_chunked_model_pickles_and_extends():
    model = pickle.loads(pickle.dumps(lb.Regression.from_chunks(pairs(X[:200], Y[:200]))))
    data = model.data.extend(X[200:250], Y[200:250]).extend(X[250:], Y[250:])
    assert_same_data(lb.Regression.assemble(data, model.assumptions), lb.Regression(X, Y))
