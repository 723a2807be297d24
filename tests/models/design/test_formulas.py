import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import linbayes as lb
from linbayes.models.data.tables import read_table
from linbayes.models.design.expressions import Expression
from linbayes.models.design.surveys import TrainingState
from tests.models.samples import columns, least_squares, table

DATA = table()


def declare(formula, data=DATA, **options):
    return lb.Regression.from_formula(formula, data, **{"prior": lb.Ridge(), **options})


def assert_equals_formulaic(formula):
    model = declare(formula)
    expected = formulaic.model_matrix(formula, DATA, context={})
    right = expected.rhs.drop(columns="Intercept", errors="ignore")
    assert model.terms == tuple(right.columns)
    assert model.data.design.intercept == ("Intercept" in expected.rhs)
    assert_allclose(columns(model), right, atol=1e-12)
    assert_allclose(model.data.rows.batch.y, expected.lhs.iloc[:, 0], atol=1e-12)
    assert_allclose(model.data.design.matrix(DATA[7:8])[0], right[7:8], atol=1e-12)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ . - w",
        "y ~ g * h * x",
        "y ~ 0 + g:h",
        "y ~ g / x",
        "y ~ (x + g + h) ** 2",
        "np.log(z) ~ C(k) + I(x**2) + {x * z}",
        "scale(y) ~ scale(x) * center(np.log(z)) + standardize(w) + scale(center(k) ** 2)",
        "y ~ C(g, Sum) * x + C(k, contr.poly) + C(h, Treatment('v'))",
        "y ~ C(g, contr.helmert) + C(k, levels=[5, 4, 3])",
        "y ~ C(g, [[1, 0], [0, 2], [-1, 1]])",
        "y ~ bs(x, df=5) * h + poly(z, 3) + cr(w, df=4, constraints='center')",
        "y ~ bs(x, df=5, include_intercept=True)",
        "y ~ I(g == 'red') + C(x > 0) + np.where(z > 2, z, 0) + Q('w')",
    ],
)
def test_columns_equal_formulaics(formula):
    assert_equals_formulaic(formula)


@given(
    st.lists(st.sets(st.sampled_from(["x", "g", "h", "C(k)"]), min_size=1), min_size=1, max_size=4),
    st.sampled_from(["0", "1"]),
)
def test_any_crossing_is_coded_as_formulaic_codes_it(terms, intercept):
    assert_equals_formulaic(" + ".join([f"y ~ {intercept}", *(":".join(sorted(t)) for t in terms)]))


@pytest.mark.parametrize("name", ["floor area", "größe", "class", "µg", "a/b", "2020", "a.b", "np"])
def test_any_name_works_in_backticks(name):
    model = declare(f"y ~ `{name}` + np.log(`{name}`):g", DATA.rename(columns={"z": name}))
    assert_array_equal(columns(model), columns(declare("y ~ z + np.log(z):g")))
    assert model.terms[0] == name
    assert model.data.design.inputs == (name, "g")


@pytest.mark.parametrize("name", ["größe", "µg", "Sepal.Length", "scale", "C"])
def test_names_without_backticks(name):
    model = declare(f"y ~ {name} + scale({name}):C(g)", DATA.rename(columns={"z": name}))
    assert_array_equal(columns(model), columns(declare("y ~ z + scale(z):C(g)")))


def test_the_dot_leaves_out_the_response_and_what_is_subtracted():
    data = DATA[["x", "z", "y"]].assign(**{"row id": "?"})
    assert declare("scale(y) ~ . - `row id`", data).terms == ("x", "z")


def test_the_intercept_argument_recodes_factors():
    assert declare("y ~ g", intercept=False).terms == declare("y ~ 0 + g").terms


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ z + x**3", r"I\(x\*\*3\)"),
        ("y ~ (x)^2", r"I\(x\*\*2\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ np.log(z)^2", r"I\(np.log\(z\)\*\*2\)"),
        ("y ~ I(x^2)", r"I\(x\*\*2\)"),
        ("y ~ x | g", "brackets of its own"),
        ("y ~ x +", "Cannot read"),
        ("y ~ I((x > 0) | (z > 2)) +", r"Operator `\+`"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ C(class)", "backticks"),
        ("y ~ I(x > 0 and z > 2)", r"\(a > 0\) & \(b > 0\)"),
        ("y ~ I(1 if x > 0 else 0)", "np.where"),
        ("y ~ x.apply(lambda v: v)", "Define a function"),
        ("y ~ special.expit(x)", "import expit"),
        ("y ~ log(x", "Cannot read"),
        ("x + z", "no response"),
        ("", "no response"),
        ("y + z ~ x", "one response"),
        ("y ~ x + y", "both sides"),
        ("g ~ x", "'g' must be one numeric column"),
        ("y ~ 2:x", "bare number"),
        ("y ~ DATA", "'DATA', but the table has no such column"),
        ("y ~ np.log(DATA)", "no such column"),
        ("y ~ . - typo", "'typo'"),
        ("y ~ nothing(x)", "'nothing', which is not a known function"),
        ("y ~ np.log(g)", r"Cannot compute 'np.log\(g\)'"),
        ("y ~ I(3)", "a value for each row"),
        ("np.log(k - 3) ~ x", r"'np.log\(k - 3\)' is infinite or NaN in \d+ of 120 rows: \d"),
        ("y ~ np.sqrt(x)", r"'np.sqrt\(x\)' is infinite or NaN"),
        ("y ~ center(np.log(k - 3))", r"center\(np.log\(k - 3\)\).*infinite"),
        ("y ~ I(x - x.mean())", "depends on the other rows"),
        ("y ~ I(x / np.max(x))", "depends on the other rows"),
        ("y ~ I(x > x.median())", "depends on the other rows"),
        ("y ~ I(x.cumsum())", "depends on the other rows"),
        ("y ~ pd.cut(x, 3)", "depends on the other rows"),
        ("y ~ C(k, levels=[3, 4])", "level 5"),
    ],
)
def test_faults_are_named(formula, message):
    with pytest.raises(ValueError, match=message):
        declare(formula)


def test_categories_mapped_to_numbers_are_numbers():
    model = declare("y ~ h.map({'u': 1, 'v': 4})")
    assert_array_equal(columns(model)[:, 0], np.where(DATA.h == "u", 1, 4))


def test_numpy_takes_the_columns_of_a_basis():
    model = declare("y ~ np.log(Polynomial(z, 2))")
    assert_allclose(columns(model), np.outer(np.log(DATA.z), [1, 2]))


def test_parts_of_dates():
    times = pd.date_range("2020-01-01", periods=120, freq="7h")
    model = declare("y ~ I(t.dt.hour) + I(t.dt.month)", DATA.assign(t=times))
    assert_array_equal(columns(model), np.c_[times.hour, times.month])


def test_a_numbered_column_and_a_basis_held_in_a_variable():
    bumps = lb.GaussianBasis([1, 2], 0.5)
    model = lb.Regression.from_formula("y ~ bumps(`1990`)", DATA.rename(columns={"z": 1990}))
    assert_array_equal(columns(model), columns(lb.Regression(DATA.z, DATA.y, basis=bumps)))


def test_text_numbers_may_be_declared_categories():
    assert declare("y ~ C(k)", DATA.astype({"k": str})).terms == ("C(k)[T.4]", "C(k)[T.5]")


def test_a_numeric_category_has_levels_in_any_dtype():
    model = declare("y ~ C(k) + x")
    design = model.data.design
    assert design.levels == {"k": (3, 4, 5)}
    for dtype in (float, "category", "Int8"):
        assert_array_equal(design.matrix(DATA.astype({"k": dtype}))[0], columns(model))
    with pytest.raises(ValueError, match=r"'C\(k\)' has the level 9"):
        design.matrix(DATA.assign(k=9))


def test_a_natural_spline_is_full_rank_with_or_without_an_intercept():
    fits = []
    for formula in ("y ~ cr(x, df=5)", "y ~ 0 + cr(x, df=5)"):
        model = declare(formula, prior=lb.Flat())
        fits.append(np.c_[np.ones(120), columns(model)] @ least_squares(model))
    assert_allclose(*fits)


@pytest.mark.parametrize("term", ["bs(x, df=5)", "cr(x, df=4)", "poly(x, 2)"])
def test_extrapolation_is_not_silent(term):
    with pytest.warns(lb.DataWarning, match="beyond its training range"):
        phi, _ = declare(f"y ~ {term}").data.design.matrix({"x": [9.0]})
    assert np.isfinite(phi).all()
    with warnings.catch_warnings(action="error"):
        declare(f"y ~ {term}").take(np.flatnonzero(DATA.x < 1)).data.design.matrix(DATA)


@pytest.mark.parametrize(
    ("term", "basis", "inputs"),
    [
        ("Polynomial(x, 3)", lb.Polynomial(3), ["x"]),
        ("lb.Polynomial(2)(x, z)", lb.Polynomial(2), ["x", "z"]),
        ("GaussianBasis(x, z, centers=4)", lb.GaussianBasis(4), ["x", "z"]),
        ("SigmoidBasis(x, [-1, 0, 1], 0.5)", lb.SigmoidBasis([-1, 0, 1], 0.5), ["x"]),
        ("TanhBasis(x, np.linspace(-1, 1, 3))", lb.TanhBasis([-1, 0, 1]), ["x"]),
        ("Spline(np.where(x > 9, 9, x), df=6)", lb.Spline(6), ["x"]),
        ("Fourier(z, 2, period=3)", lb.Fourier(2, 3), ["z"]),
    ],
)
def test_bases_work_in_formulas_as_written(term, basis, inputs):
    model = declare(f"y ~ {term}")
    direct = lb.Regression(DATA[inputs], DATA.y, basis=basis, prior=lb.Ridge(), standardize=False)
    assert model.data.design.expansion is None
    assert_allclose(columns(model), columns(direct))
    assert_array_equal(model.data.design.scale_groups, direct.data.design.scale_groups)
    assert_allclose(model.data.design.matrix(DATA[:1])[0], columns(direct)[:1])


def test_a_huge_interaction_is_refused_before_it_is_built():
    data = table(2000).assign(a=np.arange(2000), b=np.arange(2000))
    with pytest.raises(ValueError, match="too large"):
        declare("y ~ C(a):C(b)", data)


def capped(values):
    return np.minimum(values, np.quantile(values, 0.99))


def over_its_largest(values):
    return values / (values.max() or 1)


@pytest.mark.parametrize(
    "term",
    [
        *("I(big / big.mean())", "I(x.rank())", "I(x.shift().fillna(0))", "I(x.duplicated())"),
        *("I(x.clip(upper=x.quantile(0.99)))", "I(x > np.nanpercentile(x, 99))", "capped(x)"),
        *("I(rare / rare.max())", "over_its_largest(rare)", "I(x[::-1].values)", "I(x / x.size)"),
    ],
)
def test_dependence_on_rows_is_found_where_few_rows_show_it(term):
    x = np.random.default_rng(0).normal(size=500)
    table = {"x": x, "big": 1e9 + x, "rare": np.bincount([7, 7, 9], minlength=500), "y": x**3}
    with pytest.raises(ValueError, match="depends on the other rows"):
        lb.Regression.from_formula(f"y ~ {term}", table)


def test_dependence_on_rows_is_found_where_no_chunk_shows_it():
    chunks = [pd.DataFrame({"year": year, "y": [1.0, 2.0, 4.0]}) for year in (2020, 2021)]
    with pytest.raises(ValueError, match="depends on the other rows"):
        lb.Regression.from_chunks(lambda: chunks, formula="y ~ I(year - year.mean())")


@pytest.mark.parametrize("term", ["np.max([x, z], axis=0)", "np.column_stack([x, z]).max(1)"])
def test_reductions_along_a_row_are_taken(term):
    model = lb.Regression.from_formula(f"y ~ I({term})", DATA)
    assert model.data.design.matrix({"x": [1, 5], "z": [3, 2]})[0].tolist() == [[3], [5]]


def mixed_table():
    size = pd.Categorical.from_codes(DATA.k - 3, ["small", "medium", "large", "huge"], ordered=True)
    day = pd.date_range("2020-01-01", periods=120)
    other = np.resize(["red", "pink"], 120)
    return DATA.assign(size=size, day=day, flag=DATA.z > 2, other=other)


def rank(values):
    return values.cat.codes


@pytest.mark.parametrize(
    "code",
    [
        *("size > 'small'", "'large' <= size", "size < 'large'", "size.cat.codes", "rank(size)"),
        *("size.between('small', 'medium')", "g > 'c'", "g == other", "~flag", "flag | (x > 0)"),
        *("day == '2020-01-02'", "day >= pd.Timestamp('2020-01-02')", "day.dt.day_of_week"),
        "size.ge('medium')",
        "day.between('2020-01-02', '2020-02-01', 'left')",
        "day.isin(values=pd.date_range('2020-01-02', periods=9))",
    ],
)
def test_python_on_any_kind_of_column_equals_pandas_for_any_new_row(code):
    data = mixed_table()
    expected = eval(code, {"pd": pd, "rank": rank, **data}).to_numpy(float)
    chunks = [data[:1], data[1:50], data[50:]]
    streamed = lb.Regression.from_chunks(lambda: chunks, formula=f"y ~ I({code})")
    for model in (declare(f"y ~ I({code})", data), streamed):
        # As in a table read from a file, the new rows do not declare their levels.
        new = data.astype({"size": str})
        for rows in (slice(None), slice(1), slice(1, 2)):
            assert_array_equal(model.data.design.matrix(new[rows])[0][:, 0], expected[rows])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("flag + flag", lambda data: 2 * data.flag),
        ("(x > 0) & flag", lambda data: (data.x > 0) & data.flag),
        ("np.log(day - 18261)", lambda data: np.log(np.arange(1, 121))),
        ("(k + day).dt.day", lambda data: (data.day + pd.to_timedelta(data.k, "D")).dt.day),
        ("day.clip(upper='2020-01-03')", lambda data: 18262 + np.minimum(np.arange(120), 2)),
    ],
)
def test_booleans_and_dates_are_numbers_in_arithmetic(code, expected):
    data = mixed_table()
    assert_allclose(columns(declare(f"y ~ I({code})", data))[:, 0], expected(data))


def test_a_users_function_gets_the_training_types():
    def waited(day, flag):
        return day.dt.hour / 24 * ~flag * (2 - (flag + flag)) / 2 + 0 * np.sin(day)

    times = pd.date_range("2020-01-01", periods=120, freq="7h", tz="Asia/Tokyo")
    data = mixed_table().assign(day=times)
    model = lb.Regression.from_formula("y ~ np.sqrt(waited(day, flag=flag))", data)
    new = data.assign(day=times.tz_convert("UTC"), flag=data.flag.astype(int))
    assert_allclose(model.data.design.matrix(new)[0][:, 0] ** 2, times.hour / 24 * ~data.flag)


def test_code_from_older_files_still_runs():
    code = (
        "(_dates(_0, None).dt.day > 9) & (_days(_0, None) > _days('2020-02-01', None))"
        " & ~_flags(_1) & (_ranked(_2, ('small', 'medium', 'large')) > 'small')"
        " & (_plain(_3) > 'c')"
    )
    data, names = mixed_table(), ("day", "flag", "size", "g")
    (expression := Expression(code, names, {})).vet()
    found = expression.evaluate(read_table(data, names, copy=True), TrainingState((), False))
    dated = (data.day.dt.day > 9) & (data.day > "2020-02-01")
    expected = dated & ~data.flag & (data["size"] > "small") & (data.g > "c")
    assert expected.any()
    assert_array_equal(found.values[:, 0], expected)


def test_dates_in_a_list_and_levels_in_order_survive_saving(tmp_path):
    data = mixed_table()
    model = declare("y ~ day.isin(['2020-01-02', '2020-01-05']) + I(size > 'small')", data)
    assert np.flatnonzero(columns(model)[:, 0]).tolist() == [1, 4]
    exact = lb.gaussian_posterior(model)
    exact.save(tmp_path / "fit.nc")
    loaded = lb.load(tmp_path / "fit.nc")
    assert_allclose(loaded.predict(data.astype({"size": str})), exact.predict(data))
    with pytest.raises(ValueError, match="'size' has the level 'tiny', which has no place"):
        loaded.predict(data.assign(size="tiny"))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(x.dt.year)", "'x', which does not hold dates"),
        ("I(day > '01/02/2020')", "'01/02/2020' must be dates written as 'YYYY-MM-DD'"),
    ],
)
def test_faults_of_kind_are_named(term, message):
    with pytest.raises(ValueError, match=message):
        declare(f"y ~ {term}", mixed_table())


@pytest.mark.parametrize("X", [DATA[["x", "g"]], DATA.g], ids=["frame", "vector"])
def test_a_users_basis_sees_the_training_levels_in_any_rows(X):
    chunks = [(X[rows], DATA.y[rows]) for rows in (slice(1), slice(1, None))]
    options = {"basis": pd.get_dummies, "prior": lb.Ridge()}
    streamed = lb.Regression.from_chunks(lambda: chunks, **options)
    for model in (lb.Regression(X, DATA.y, **options), streamed):
        assert_array_equal(model.data.design.matrix(X[5:6])[0], pd.get_dummies(X)[5:6])


def test_dates_follow_the_clocks_of_their_time_zone(tmp_path):
    times = pd.date_range("2021-03-01", periods=300, freq="7h", tz="America/New_York")
    table = pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(size=300)})
    formula = "y ~ I(t.dt.hour) + I(t >= '2021-04-01')"
    plain = np.column_stack([times.hour, times >= "2021-04-01"])
    expected = lb.find_map(lb.Regression(plain, table.y))
    lb.find_map(lb.Regression.from_formula(formula, table)).save(tmp_path / "fit.nc")
    found = lb.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(found.coef, expected.coef)
    elsewhere = table.assign(t=times.tz_convert("Asia/Tokyo"))
    np.testing.assert_allclose(found.predict(elsewhere), expected.predict(plain))
    with pytest.raises(ValueError, match=r"'t' has the time zone None.*America/New_York"):
        found.predict(table.assign(t=times.tz_localize(None)))


def test_plain_numbers_in_new_rows_stand_for_the_fitted_categories():
    new = pd.DataFrame({"k": [3.0, 1.0, 2.0] * 4, "y": np.arange(12.0) % 5})
    table = new.assign(k=new.k.astype(int).astype("category"))
    found = lb.find_map(lb.Regression.from_formula("y ~ I(k.astype(str))", table, prior=lb.Flat()))
    np.testing.assert_allclose(found.predict(new), new.groupby("k").y.transform("mean"))
    assert new.k.tolist()[:3] == [3, 1, 2]
