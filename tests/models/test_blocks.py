"""How `prior={...}` and smooths divide the columns into blocks."""

import numpy as np
import pandas as pd
import pytest

import linbayes as lb

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(90, 5)), columns=["y", "a", "b", "x", "my col"])
TABLE["g"], TABLE["code"] = list("uvw") * 30, [1, 2] * 45


def blocks(formula, prior=None, table=TABLE):
    model = lb.Regression.from_formula(formula, table, prior=prior)
    return {b.label: [model.terms[j] for j in b.columns] for b in model.assumptions.blocks}


@pytest.mark.parametrize(
    ("formula", "key", "columns"),
    [
        ("y ~ a + g", "g", ["g[T.v]", "g[T.w]"]),
        ("y ~ a + g", "g[T.w]", ["g[T.w]"]),
        ("y ~ a * g", "g : a", ["a:g[T.v]", "a:g[T.w]"]),
        ("y ~ x + a * b", "a*b", ["a", "b", "a:b"]),
        ("y ~ a + I(b**2)", "I(b ** 2)", ["I(b ** 2)"]),
        ("y ~ a + Polynomial(b, 2)", "Polynomial(b,2)", [f"Polynomial(b, 2)[{k}]" for k in (1, 2)]),
        ("y ~ a + `my col`", "`my col`", ["my col"]),
        ("y ~ a + `my col`", "my col", ["my col"]),
        ("y ~ a + I(g == 'u')", 'I(g == "u")', ["I(g == 'u')"]),
        ("y ~ s(x, k=3, by=g)", "s(x, k=3):g[v]", ["s(x, k=3)[2]:g[v]"]),
        ("y ~ s(x, k=4) + a", "s(x,k=4)", ["s(x, k=4)[2]", "s(x, k=4)[3]"]),
    ],
)
def test_a_key_is_a_term_however_it_is_spaced_or_a_column(formula, key, columns):
    assert blocks(formula, {key: lb.Ridge()})[key] == columns


def test_a_key_has_all_the_columns_that_its_term_gave():
    assert len(blocks("y ~ a + g:C(code)", {"g:C(code)": lb.Ridge()})["g:C(code)"]) == 5


def test_a_key_may_have_backticks_or_be_the_input_of_a_basis():
    table = TABLE.rename(columns={"g": "my g"})
    assert len(blocks("y ~ s(x, by=`my g`)", {"s(x,by=`my g`)": lb.Ridge()}, table)) == 2
    model = lb.Regression(
        TABLE[["a", "b"]], TABLE.y, basis=lb.Fourier(2, 9), prior={"b": lb.Ridge()}
    )
    assert model.assumptions.blocks[1].columns.tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("formula", ["y ~ year + I(year**2)", "y ~ year * code"])
@pytest.mark.parametrize("prior", [lb.WeaklyInformative(), lb.Flat(), lb.Normal(0, 1e4)], ids=repr)
def test_a_weak_prior_stays_weak_beside_columns_that_nearly_explain_its_own(formula, prior):
    table = TABLE.assign(
        year=2005 + 10 * TABLE.x, y=TABLE.x**2 + 3 * TABLE.x * TABLE.code + TABLE.y / 10
    )
    ours, least_squares = (
        lb.gaussian_posterior(lb.Regression.from_formula(formula, table, prior=each))
        for each in ({"year": prior}, lb.Flat())
    )
    assert ((ours.mean - least_squares.mean).abs() < 0.1 * least_squares.sd).all()


def test_scales_are_named_after_their_keys():
    prior = {
        "a": lb.Ridge(),
        ("b", "g"): lb.Ridge(),
        "code": lb.Normal(0, 1),
        ...: lb.Ridge(scale=2),
    }
    model = lb.Regression.from_formula("y ~ a + b + g + code + `my col` + s(x)", TABLE, prior=prior)
    learned = ["sigma", "tau[a]", "tau[b, g]", "sd(s(x))"]
    assert list(model.assumptions.free) == learned and model.prior == prior
    assert set(learned) < {variable.name for variable in model.to_pymc().free_RVs}
    post = lb.sample(model, seed=0)
    for fit in post, lb.find_map(model), lb.gaussian_posterior(model):
        assert set(fit.scales.index) == {*learned, "tau"} and fit.scales["tau"] == 2
    assert post.scales["tau[a]"] == pytest.approx(post.to_arviz().posterior["tau[a]"].mean())
    assert all(f"{name} ~ HalfStudentT(3," in repr(model) for name in learned)
    assert "w[code] ~ Normal(0, 1)" in repr(model)


def test_a_slash_in_a_scale_s_name_reaches_arviz_and_a_file(tmp_path):
    post = lb.sample(lb.Regression.from_formula("y ~ s(x / 2, k=5)", TABLE), seed=0)
    post.save(tmp_path / "fit.nc")
    assert "sd(s(x / 2, k=5))" in lb.load(tmp_path / "fit.nc").scales
    assert "sd(s(x ÷ 2, k=5))" in post.to_arviz().posterior


def test_the_other_terms_get_the_default_prior():
    X, y = RNG.normal(size=(12, 20)), RNG.normal(size=12)
    for columns, default in (3, lb.WeaklyInformative()), (20, lb.Ridge()):
        assert lb.Regression(X[:, :columns], y, prior={"x0": lb.Flat()}).prior[...] == default
    shrunk = {tuple(f"x{j}" for j in range(2, 20)): lb.Lasso()}
    assert lb.Regression(X, y, prior=shrunk).prior[...] == lb.WeaklyInformative()


def test_a_dict_of_one_prior_is_that_prior():
    fits = [
        lb.sample(lb.Regression(TABLE[["a", "b"]], TABLE.y, prior=prior), seed=1)
        for prior in (lb.Lasso(), {...: lb.Lasso()})
    ]
    np.testing.assert_array_equal(fits[0].stacked(), fits[1].stacked())


@pytest.mark.parametrize(
    ("prior", "error", "message"),
    [
        ({"c": lb.Ridge()}, ValueError, "key 'c'.*terms are 'a', 'g'"),
        ({"...": lb.Ridge()}, ValueError, "not in quotes"),
        ({"intercept": lb.Normal(0, 1)}, ValueError, "intercept=lb.Normal"),
        ({"a": lb.Ridge(), ("g", " a"): lb.Lasso()}, ValueError, "'a' a prior twice"),
        ({"g": lb.Ridge(), "g[T.v]": lb.Lasso()}, ValueError, r"'g\[T.v\]' a prior twice"),
        ({("a", "a"): lb.Ridge()}, ValueError, "twice"),
        ({"a": lb.Ridge}, TypeError, r"prior\['a'\].*parentheses"),
        ({"a": lb.HalfNormal(1)}, TypeError, r"prior\['a'\]"),
        ({0: lb.Ridge()}, TypeError, "'x0'"),
        ({(): lb.Ridge()}, TypeError, "key of prior"),
    ],
)
def test_a_bad_key_or_prior_is_named(prior, error, message):
    with pytest.raises(error, match=message):
        blocks("y ~ a + g", prior)


def test_only_unshrunk_columns_are_aliased_or_refused():
    table = TABLE.assign(twice=2 * TABLE.a)
    shrunk = lb.Regression.from_formula("y ~ a + twice", table, prior={"twice": lb.Ridge()})
    assert not shrunk.aliased
    with pytest.warns(lb.DataWarning, match="'twice'"):
        blocks("y ~ a + twice + b", {"a": lb.Flat(), "b": lb.Lasso()}, table)
    with pytest.raises(ValueError, match=r"'twice'.*Flat"):
        blocks("y ~ a + twice + b", {"twice": lb.Flat(), "b": lb.Lasso()}, table)


def test_further_rows_revive_a_column_in_its_own_block():
    table = TABLE.assign(late=np.r_[np.zeros(60), RNG.normal(size=30)])
    noise, prior = lb.Gaussian(scale=1), {("late", "b"): lb.Ridge(scale=0.3), ...: lb.Flat()}
    with pytest.warns(lb.DataWarning, match="late"):
        first = lb.Regression.from_formula(
            "y ~ a + late + b", table[:60], likelihood=noise, prior=prior
        )
    whole = lb.Regression.from_formula("y ~ a + late + b", table, likelihood=noise, prior=prior)
    updated = lb.gaussian_posterior(first).update(table[60:])
    np.testing.assert_allclose(updated.mean, lb.gaussian_posterior(whole).mean, rtol=1e-9)
