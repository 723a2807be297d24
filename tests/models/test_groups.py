"""Group terms in formulas, their priors, and untidy groupings."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import linbayes as lb
from tests.cases.grouped import grouped

TABLE = grouped(120, 12, inputs=2)


def declare(terms, table=TABLE, **options):
    return lb.Regression.from_formula(f"y ~ {terms}", table, **options)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("(1|g)", ["sd(g: intercept)"]),
        ("x0 + (0 + x0|g)", ["sd(g: x0)"]),
        ("(x0||g)", ["sd(g: intercept)", "sd(g: x0)"]),
        ("(1|g) + (0 + x0|g)", ["sd(g: intercept)", "sd(g: x0)"]),
        ("x0 + (x0 | g) - 1", ["sd(g: intercept)", "sd(g: x0)", "cor(g: intercept, x0)"]),
        ("(1|h/g)", ["sd(h: intercept)", "sd(h:g: intercept)"]),
        ("(1|h:g)", ["sd(h:g: intercept)"]),
    ],
)
def test_lme4_s_syntax_names_the_scales(terms, names):
    assert list(lb.gaussian_posterior(declare(terms)).scales.index) == ["sigma", *names]


@pytest.mark.parametrize(
    "relabel",
    [
        lambda g: g.astype(str),
        lambda g: g.astype("category"),
        lambda g: g / 2,
        lambda g: g.map(lambda x: x if x % 2 else f"a{x}"),
        lambda g: g + 2**50,
        lambda g: pd.to_datetime(g, unit="D"),
    ],
)
def test_labels_of_any_type_give_the_same_fit(relabel):
    table = TABLE.assign(g=relabel(TABLE.g))
    ours, plain = (lb.gaussian_posterior(declare("x0 + (x0|g)", t)) for t in (table, TABLE))
    np.testing.assert_allclose(ours.predict(table), plain.predict(TABLE), atol=1e-5)


UNTIDY = {
    "levels of one row": TABLE.assign(g=np.maximum(np.arange(120), 40)),
    "two levels": TABLE.assign(g=TABLE.g % 2),
    "no variance": TABLE.assign(g=np.arange(120) % 10),
    "a correlation of 1": TABLE.assign(y=(1 + TABLE.x0) * TABLE.g + TABLE.x1 / 10),
    "an input that is constant within levels": TABLE.assign(x0=TABLE.g % 5),
    "an input far from zero": TABLE.assign(x0=TABLE.x0 + 15),
    "tiny units": TABLE.assign(y=TABLE.y * 1e-9, x0=TABLE.x0 * 1e9),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.StudentT()], ids=repr)
@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_groups_converge(kind, noise):
    post = lb.sample(declare("x0 + (x0|g)", UNTIDY[kind], likelihood=noise), seed=0)
    exact = lb.gaussian_posterior(declare("x0 + (x0|g)", UNTIDY[kind]))
    gaps = post.estimate() - exact.estimate()
    assert post.diagnostics.r_hat.max() < 1.01 and gaps.std() < exact.sigma / 2


@pytest.mark.parametrize("origin", [2000, 20_000])
def test_an_uncentred_slope_does_not_change_reml(origin):
    model = declare("x0 + (x0|g)", TABLE.assign(x0=TABLE.x0 + origin), prior=lb.Flat())
    far, near = map(lb.gaussian_posterior, (model, declare("x0 + (x0|g)", prior=lb.Flat())))
    assert far.scales["sd(g: x0)"] == pytest.approx(near.scales["sd(g: x0)"], rel=1e-2)
    assert far.sd["x0"] == pytest.approx(near.sd["x0"], rel=1e-2)


@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.StudentT()], ids=repr)
def test_an_uncentred_slope_has_the_posterior_of_a_centred_one(noise):
    x = TABLE.x0 - TABLE.x0.mean()
    models = (declare("x0 + (x0|g)", TABLE.assign(x0=x + k), likelihood=noise) for k in (2000, 0))
    far, near = (lb.sample(model, seed=0) for model in models)
    one, other = (fit.summary().loc[["x0", "sd(g: x0)", "sigma"]] for fit in (far, near))
    assert (abs(one["mean"] - other["mean"]) < 4 * other.sd * np.sqrt(2 / other.ess_bulk)).all()
    bands = far.predict({"x0": 2001.0, "g": [1, 99]}), near.predict({"x0": 1.0, "g": [1, 99]})
    np.testing.assert_allclose(*bands, atol=0.1 * np.ptp(bands[1].iloc[1, 1:3]))
    assert "lines at x0 = 2000" in repr(far.model)


def test_an_uncentred_slope_without_a_correlated_intercept_warns():
    with pytest.warns(lb.DataWarning, match="Centre it"):
        declare("x0 + (x0||g)", TABLE.assign(x0=TABLE.x0 + 2000))


def test_long_integers_are_labels_and_a_new_level_may_have_any_type():
    long = lb.gaussian_posterior(declare("(1|g)", TABLE.assign(g=TABLE.g + 2**60)))
    short = lb.gaussian_posterior(declare("(1|g)"))
    np.testing.assert_allclose(long.predict({"g": [2**60 + 1, 7]}), short.predict({"g": [1, -1]}))
    np.testing.assert_allclose(short.predict({"g": ["new"]}), short.predict({"g": [-1]}))


def test_the_closed_form_is_checked_at_its_scales():
    model = declare("x0 + x1 + (x0|g) + (1|h)", prior=lb.Ridge(), intercept=lb.Normal(1, 2))
    assert lb.comparisons.check_posterior(model, lb.gaussian_posterior(model)).passed
    other = declare("x0 + x1 + (x0|g) + (1|h)", prior=lb.Ridge(), intercept=lb.Normal(1, 0.2))
    assert not lb.comparisons.check_posterior(model, lb.gaussian_posterior(other)).passed


@pytest.mark.parametrize(("rows", "followed"), [(60, True), (2, False)])
def test_student_t_noise_weighs_a_far_level_against_outliers(rows, followed):
    table = grouped(600, 20, crossed=0)
    table.loc[: rows - 1, "g"] = 99
    table["y"] += 1e4 * (table.g == 99)
    post = lb.sample(declare("x0 + (1|g)", table, likelihood=lb.StudentT()), seed=0)
    assert (post.estimate()[0] > 5000) == followed


def test_a_known_label_of_another_type_is_not_taken_as_new():
    table = TABLE.astype({"g": str}).astype({"g": "category"})
    with pytest.raises(ValueError, match="type that it had"):
        lb.gaussian_posterior(declare("(1|g)", table)).predict(TABLE)


@pytest.mark.parametrize(
    ("terms", "table", "options", "message"),
    [
        ("(1|g)", TABLE.assign(g=1), {}, "only one level"),
        ("(1|g)", TABLE.assign(g=range(120)), {}, "a level for each"),
        ("(1|g)", TABLE.assign(g=TABLE.g * 100.0 + 2**60), {}, "too long"),
        ("(1|log(g))", TABLE, {}, "name columns"),
        ("(1|k)", TABLE, {}, "'k'"),
        ("(1|g)", TABLE.assign(g=TABLE.g.where(TABLE.g > 0)), {}, "missing"),
        ("(1|g)", TABLE, {"prior": {"1|h": lb.Ridge()}}, "not a group term"),
        ("(1|g)", TABLE, {"prior": {"1|g": lb.Lasso()}}, "normal about zero"),
    ],
)
def test_bad_groupings_are_refused(terms, table, options, message):
    with pytest.raises(ValueError, match=message):
        declare(terms, table, **options)


@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.StudentT()], ids=repr)
def test_a_response_that_is_constant_within_levels_is_refused(noise):
    with pytest.raises(lb.ImproperPosteriorError):
        lb.sample(declare("(1|g)", TABLE.assign(y=np.sin(TABLE.g)), likelihood=noise), seed=0)


def test_the_pymc_model_simulates_effects_and_correlations_from_their_priors():
    model = declare("(x0 + x1|g)", prior={"x0 + x1|g": lb.Ridge(scale=2)}).to_pymc()
    names = "effects(g)", "cor(g: intercept, x0)", "cor(g: x0, x1)"
    effects, *correlations = pm.draw([model[name] for name in names], 2000, random_seed=0)
    assert stats.kstest(effects[:, 0, 2], stats.norm(0, 2).cdf).pvalue > 1e-3
    for draws in correlations:
        assert stats.kstest(draws, stats.beta(1.5, 1.5, -1, 2).cdf).pvalue > 1e-3
    assert not model.potentials
