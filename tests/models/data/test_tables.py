import io
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import linbayes as lb
from tests.models.samples import columns, least_squares, table

DATA = table()
X, Y = DATA[["x", "z"]], DATA.y
MIXED = ["x", "g", "k"]


def by_arrays(data, **options):
    return lb.Regression(data[MIXED], data["y"], **options)


def by_formula(data, **options):
    return lb.Regression.from_formula("y ~ x + g + k", data, **options)


both_ways = pytest.mark.parametrize("declare", [by_arrays, by_formula])


@pytest.mark.parametrize(
    "inputs",
    [X.to_numpy(), X.to_numpy().tolist(), pd.DataFrame(X.to_numpy()), np.asfortranarray(X)],
)
def test_unnamed_columns_are_numbered(inputs):
    model = lb.Regression(inputs, list(Y))
    assert model.terms == ("x0", "x1")
    assert_array_equal(columns(model), X)


def test_a_vector_is_one_column():
    assert lb.Regression(DATA.x.to_numpy(), Y).terms == ("x0",)
    model = lb.Regression(DATA.x, Y.rename("price").to_frame())
    assert (model.terms, model.data.design.response) == (("x",), "price")
    assert model.data.design.matrix([1, 2, 3])[0].shape == (3, 1)
    assert model.data.design.matrix(2.0)[0].shape == (1, 1)


@both_ways
@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"k": "int8", "g": "category"}),
        lambda d: d.astype({"k": pd.SparseDtype(int), "g": "string[python]"}),
        lambda d: d.assign(k=d.k.map(Decimal)),
        lambda d: d.assign(k=pd.to_datetime(d.k, unit="D")),
        lambda d: d.assign(k=pd.to_datetime(d.k, unit="D", utc=True).dt.tz_convert("Asia/Tokyo")),
        lambda d: d.assign(k=pd.to_datetime(d.k, unit="D").dt.date),
        lambda d: d.assign(k=pd.to_datetime(d.k, unit="D").dt.to_period("D")),
        lambda d: d.assign(k=pd.to_datetime(d.k, unit="D").astype("timestamp[s][pyarrow]")),
        lambda d: d.assign(k=pd.to_timedelta(d.k, unit="D")),
        lambda d: pl.from_pandas(d),
        lambda d: pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Categorical)),
    ],
)
def test_every_dtype_gives_the_plain_result(declare, convert):
    plain, data = declare(DATA), convert(DATA)
    model = declare(data)
    assert model.terms == plain.terms == ("x", "g[T.grey]", "g[T.red]", "k")
    assert_allclose(columns(model), columns(plain), rtol=1e-15)
    floats = DATA[:2].astype({"k": float})
    assert_allclose(model.data.design.matrix(floats)[0], columns(plain)[:2])
    assert_allclose(model.data.design.matrix(data[:2])[0], columns(plain)[:2])


@pytest.mark.parametrize(
    "convert", [pa.table, lambda d: d.to_dict("list"), pd.DataFrame.to_records]
)
def test_other_tables(convert):
    assert_array_equal(columns(by_formula(convert(DATA))), columns(by_formula(DATA)))


@pytest.mark.parametrize("dtype", [bool, "boolean", object, "bool[pyarrow]"])
def test_booleans_are_one_column(dtype):
    data = DATA.assign(k=(DATA.k > 3).astype(dtype))
    assert_array_equal(columns(by_formula(data))[:, -1], DATA.k > 3)


def test_small_integers_do_not_overflow():
    data = DATA.assign(a=(DATA.k * 20).astype("int8"), b=np.int8(100))
    model = lb.Regression.from_formula("y ~ a:b + I(a * a)", data)
    assert_array_equal(columns(model), np.c_[DATA.k**2 * 400, DATA.k * 2000])


def test_categories_keep_their_order_and_lose_unused_levels():
    order = ["red", "green", "grey", "blue"]
    for data in (
        DATA.astype({"g": pd.CategoricalDtype(order)}),
        pl.from_pandas(DATA).with_columns(pl.col("g").cast(pl.Enum(order))),
    ):
        model = by_arrays(data)
        assert model.terms == ("x", "g[T.grey]", "g[T.blue]", "k")
        assert model.data.design.levels == {"g": ("red", "grey", "blue")}


def test_without_an_intercept_the_first_factor_keeps_all_levels():
    model = lb.Regression(DATA[["g", "h"]], Y, intercept=False)
    assert model.terms == ("g[blue]", "g[grey]", "g[red]", "h[T.v]")


@both_ways
def test_a_lone_level_is_named_as_constant(declare):
    with pytest.warns(lb.DataWarning, match=r"g\[red\].*constant"):
        declare(DATA.assign(g="red"), prior=lb.Flat())


@both_ways
@pytest.mark.parametrize(
    ("meant", "form"),
    [("numbers", x) for x in ("{},14", "1 20{}", "{}%", "${}", "{}.5", "R$ {}", "₹{}", "1’20{}")]
    + [
        ("dates", x)
        for x in ("2020-01-0{}", "0{}.01.2020", "{}-Jan-20", "May {}, 2020", "2020-0{}")
    ]
    + [("times", "0{}:30")],
)
def test_numbers_read_as_text_are_refused(declare, meant, form):
    data = DATA.assign(k=DATA.k.map(form.format))
    with pytest.raises(ValueError, match=f"'k' holds {meant} as text"):
        declare(data)
    assert len(declare(data.astype({"k": "category"})).terms) == 5


def test_numbers_with_a_stray_word_are_refused():
    with pytest.raises(ValueError, match="'x' holds numbers as text"):
        by_arrays(DATA.assign(x=DATA.x.astype(object).where(DATA.index > 0, "n/a")))


def test_many_values_with_one_unit_are_refused():
    with pytest.raises(ValueError, match="'x' holds numbers as text"):
        by_arrays(DATA.assign(x=DATA.x.map("{:.1f} mm".format)))


@pytest.mark.parametrize(("form", "levels"), [("{} mg", 4), ("S{}", 20), ("site {}", 20)])
def test_labels_with_digits_are_levels(form, levels):
    assert len(by_arrays(DATA.assign(g=(DATA.index % levels).map(form.format))).terms) == levels + 1


@pytest.mark.parametrize(
    "formula", ["y ~ k", "y ~ I(k == 1)", "y ~ np.log1p(k)", "k ~ x", "np.log1p(k) ~ x"]
)
def test_a_mark_for_a_gap_among_few_numbers_is_shown(formula):
    data = DATA.assign(k=["?", *(DATA.index[1:] % 2)])
    with pytest.raises(ValueError, match=r"'k' .*(such as|gives) '\?'"):
        lb.Regression.from_formula(formula, data)


def test_dates_as_text_are_not_compared_by_spelling():
    data = DATA.assign(day=pd.date_range("2020", periods=120).strftime("%d/%m/%Y"))
    with pytest.raises(ValueError, match="'day' holds dates as text"):
        lb.Regression.from_formula("y ~ I(day > '2020-02-01')", data)


@pytest.mark.parametrize("term", ["g", "C(g)", "I(g == 'red')"])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_levels_with_stray_spaces_are_refused(term, dtype):
    data = DATA.assign(g=DATA.g.where(DATA.index < 110, DATA.g + " ").astype(dtype))
    with pytest.raises(ValueError, match=r"both the levels '(\w+)' and '\1 '.*strip"):
        lb.Regression.from_formula(f"y ~ {term}", data)
    with pytest.raises(ValueError, match="both the levels"):
        lb.Regression.from_chunks(lambda: [data[:110], data[110:]], formula=f"y ~ {term}")
    cleaned = lb.Regression.from_formula("y ~ x + I(g.str.strip()) + k", data)
    assert_array_equal(columns(cleaned), columns(by_formula(DATA)))


@both_ways
def test_levels_that_differ_in_case_must_be_declared(declare):
    data = DATA.assign(g=DATA.g.replace("grey", "Red"))
    with pytest.raises(ValueError, match=r"'g' has both the levels 'Red' and 'red'.*lower"):
        declare(data)
    assert declare(data.astype({"g": "category"})).terms == ("x", "g[T.blue]", "g[T.red]", "k")


@both_ways
@pytest.mark.parametrize("twin", ["re\u0301d", "\uff52\u00e9d"])
def test_levels_that_differ_in_encoding_are_refused(declare, twin):
    with pytest.raises(ValueError, match=r"'g' has both the levels.*normalize"):
        declare(DATA.assign(g=DATA.g.replace({"red": "r\u00e9d", "grey": twin})))


def test_the_length_of_text_can_be_saved(tmp_path):
    fit = lb.find_map(lb.Regression.from_formula("y ~ I(g.str.len())", DATA))
    fit.save(tmp_path / "fit.nc")
    assert_array_equal(lb.load(tmp_path / "fit.nc").predict(DATA), fit.predict(DATA))


@both_ways
def test_blank_text_is_missing(declare):
    data = DATA.assign(g=["", " ", *DATA.g[2:]])
    read = pyarrow.csv.read_csv(io.BytesIO(data.to_csv().encode())).to_pandas()
    for blank in (read, data.astype({"g": "category"})):
        with pytest.raises(ValueError, match="2 in 'g'"):
            declare(blank)
        with pytest.warns(lb.DataWarning, match="Dropped 2 of 120 rows"):
            model = declare(blank, missing="drop")
        assert_array_equal(columns(model), columns(declare(DATA[2:])))


@pytest.mark.parametrize("name", [" k", "k ", "\ufeffk", "ï»¿k", "K"])
def test_a_nearly_right_name_is_pointed_out(name):
    data = DATA.rename(columns={"k": name})
    for read in (by_formula, by_formula(DATA).data.design.matrix):
        with pytest.raises(ValueError, match="Rename") as caught:
            read(data)
        assert str(caught.value).endswith(f"Rename {name!r} to 'k'.")


def test_dicts_of_columns():
    assert_array_equal(columns(by_formula(DATA.to_dict())), columns(by_formula(DATA)))
    with pytest.raises(ValueError, match="'x': 2, 'y': 3"):
        by_formula({"x": [1, 2], "y": [1, 2, 3]})


def test_whole_numbers_are_not_taken_for_dates():
    data = DATA.assign(k=pd.date_range("2020", periods=120))
    design = lb.Regression(data[["k"]], Y).data.design
    for new in ({"k": 20200131}, [2020], data.assign(k=2020)):
        with pytest.raises(ValueError, match=r"'k' holds whole numbers.*to_datetime"):
            design.matrix(new)
    assert_array_equal(design.matrix([18262.0])[0], design.matrix(data[:1])[0])


@pytest.mark.parametrize("zone", ["dateutil/Europe/Paris", timezone(timedelta(hours=1), "MEZ")])
def test_time_zones_of_any_make(zone):
    times = pd.date_range("2021-03-01", periods=120, freq="7h", tz=zone)
    model = lb.Regression.from_formula("y ~ I(t.dt.hour)", DATA.assign(t=times))
    assert_array_equal(columns(model)[:, 0], times.hour)


@pytest.mark.parametrize("offset", ["+02:00", ""])
def test_mixed_time_zones_are_refused(offset):
    times = [datetime.fromisoformat(f"2021-03-01T12:00{end}") for end in ("+01:00", offset)]
    with pytest.raises(ValueError, match=r"'k' mixes the time zones.*tz_convert"):
        by_formula(DATA.assign(k=times * 60))


def test_a_column_of_names_is_pointed_out():
    with pytest.warns(lb.DataWarning, match="'g' has 120 levels"):
        by_arrays(DATA.assign(g=[f"row {i}" for i in DATA.index]))


@both_ways
@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas])
def test_missing_values(declare, convert):
    data = DATA.copy()
    data.loc[[1, 2], "x"] = data.loc[[2], "y"] = data.loc[[7], "g"] = data.loc[[9], "z"] = None
    with pytest.raises(ValueError, match=r"2 in 'x', 1 in 'g', 1 in 'y'.*missing=\"drop\""):
        declare(convert(data))
    with pytest.warns(lb.DataWarning, match="Dropped 3 of 120 rows"):
        model = declare(convert(data), missing="drop")
    assert_array_equal(model.data.index, DATA.index.drop([1, 2, 7]))
    assert_array_equal(columns(model), columns(declare(DATA.drop([1, 2, 7]))))
    with pytest.raises(ValueError, match="missing values"):
        model.data.design.matrix(convert(data))


def test_dropping_works_on_a_repeated_index_and_before_any_state():
    data = DATA.assign(x=DATA.x.where(DATA.index != 5)).set_axis(np.zeros(120, int))
    with pytest.warns(lb.DataWarning):
        model = lb.Regression.from_formula("y ~ center(x)", data, missing="drop")
    assert_allclose(columns(model)[:, 0], data.x.dropna() - data.x.mean())


def test_a_polars_nan_is_missing():
    with pytest.raises(ValueError, match="120 in 'x'"):
        by_formula(pl.from_pandas(DATA).with_columns(x=float("nan")))


@pytest.mark.parametrize(
    ("inputs", "y", "options", "message"),
    [
        ([1, np.inf, 3], [1, 2, 3], {}, r"infinite values: 1 in 'x0' \(rows 1\)"),
        ([1, 2, 3], [1, 2, -np.inf], {"missing": "drop"}, "infinite values: 1 in 'y'"),
        ([1, None, 3], [1, 2, 3], {}, "missing values"),
        (np.ma.masked_equal([1, 2, 3], 2), [1, 2, 3], {}, "missing values"),
        ([1, 2, 3], [1, 2], {}, "X has 3 rows and y has 2"),
        (np.empty((0, 2)), [], {}, "no rows"),
        ([], [], {}, "no rows"),
        (X[:0], Y[:0], {}, "no rows"),
        ([np.nan], [1], {"missing": "drop"}, "no rows: all 1 have missing"),
        (np.ones((2, 2, 2)), [1, 2], {}, "one or two dimensions"),
        ([[1, 2], [3]], [1, 2], {}, "differ in length"),
        ([1, 2], [[1, 2], [3, 4]], {}, "y must be one column"),
        ([1, 2], ["a", "b"], {}, "y must be numeric"),
        ([1, 2], None, {}, "y must be an array"),
        (None, [1], {}, "X must be an array"),
        ([1j, 2], [1, 2], {}, "real numbers"),
        (DATA[["x", "x"]], Y, {}, "Several columns are named 'x'"),
        (X, Y.set_axis(Y.index + 1), {}, "index of y differs"),
        (X, Y, {"weights": DATA.w.set_axis(Y.index + 1)}, "index of weights differs"),
        ([1, 2], [1, 2], {"weights": [1, 0]}, "weights must be positive.*rows 1"),
        ([1, 2], [1, 2], {"weights": [-1, 1]}, "weights must be positive"),
        ([1, 2], [1, 2], {"weights": [1, np.inf]}, "1 in 'weights'"),
        ([1, 2], [1, 2], {"weights": [1, np.nan]}, "1 in 'weights'"),
        ([1, 2], [1, 2], {"weights": [1]}, "weights has 1"),
        (X, Y, {"weights": "w"}, "no column 'w'"),
        (X, Y, {"basis": lb.Polynomial}, "basis must be"),
    ],
)
def test_bad_input_is_named(inputs, y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lb.Regression(inputs, y, **options)


def test_response_and_weights_are_aligned_by_index():
    model = lb.Regression(X, Y[::-1], weights=DATA.w.sample(frac=1, random_state=0))
    assert_array_equal(model.data.rows.batch.y, Y)
    assert_array_equal(model.data.rows.batch.weights, DATA.w)


def test_weights_may_name_a_column():
    root = np.sqrt(DATA.w.to_numpy())
    expected = np.linalg.lstsq(np.c_[np.ones(120), X] * root[:, None], Y * root)[0]
    data = DATA[["x", "z", "w", "y"]]
    assert_allclose(least_squares(lb.Regression(data.drop(columns="y"), Y, weights="w")), expected)
    assert_allclose(least_squares(lb.Regression.from_formula("y ~ .", data, weights="w")), expected)


def test_the_model_holds_no_reference_to_the_callers_arrays():
    inputs, y, weights = (DATA[name].to_numpy(copy=True) for name in (["x", "z"], "y", "w"))
    model = lb.Regression(inputs, y, weights=weights)
    inputs[:] = y[:] = weights[:] = 1
    frame = model.data.inputs
    frame.iloc[0, 0] = 99
    for held, original in zip(model.data.rows.batch[:3], (X, Y, DATA.w), strict=True):
        assert_array_equal(held, original)
        assert not held.flags.writeable
    assert_array_equal(model.data.inputs, X)


@both_ways
def test_new_rows_are_matched_by_name(declare):
    model, new = declare(DATA), DATA.iloc[[5, 3], ::-1].drop(columns="y").assign(other=np.nan)
    design = model.data.design
    phi, index = design.matrix(new)
    assert_array_equal(phi, columns(model)[[5, 3]])
    assert list(index) == [5, 3]
    for row in (new.iloc[0], new.iloc[0].to_dict(), [new.iloc[0].to_dict()]):
        assert_array_equal(design.matrix(row)[0], phi[:1])
    assert design.matrix(new[:0])[0].shape == (0, 4)
    for change, message in [
        (new.drop(columns="k"), "no column 'k'"),
        (new.assign(g="green"), "'g' has the level 'green'"),
        (new.assign(g=7), "'g' holds numbers, such as 7"),
        (new.assign(k="a"), "'k' holds text"),
        (new.assign(k=pd.Timestamp(0)), "'k' holds dates"),
    ]:
        with pytest.raises(ValueError, match=message):
            design.matrix(change)


def test_new_rows_without_names_are_matched_by_position():
    named, unnamed = lb.Regression(X, Y).data.design, lb.Regression(X.to_numpy(), Y).data.design
    assert_array_equal(named.matrix(X.to_numpy())[0], X)
    assert_array_equal(named.matrix([1, 2])[0], [[1, 2]])
    assert_array_equal(unnamed.matrix(X)[0], X)
    assert_array_equal(unnamed.matrix({"x1": [2], "x0": [1]})[0], [[1, 2]])
    with pytest.raises(ValueError, match="3 columns, but the model has 2"):
        named.matrix(np.ones((4, 3)))


def test_with_response():
    data = by_formula(DATA).data.with_response(np.arange(120))
    assert data.summary.plain.mean[-1] == pytest.approx(59.5)


def test_tables_need_no_heavy_library():
    script = (
        "import sys, pandas as pd, linbayes as lb;"
        "lb.Regression(pd.DataFrame({'x': range(9), 'g': list('aabbaabba')}), range(9));"
        "assert not {'formulaic', 'dask', 'xarray', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
