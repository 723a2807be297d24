"""Kinds of fault that users have met in other tools, through the public names alone."""

import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import linbayes as lb
from tests.catalogue import LIKELIHOODS, PAIRS, simulate

# The runs are short, and are compared with each other or with wide margins.
pytestmark = pytest.mark.filterwarnings("ignore::linbayes.ConvergenceWarning")

sample = partial(lb.sample, draws=200, chains=2, seed=0)
METHODS = {"sample": sample, "map": lb.find_map, "exact": lb.gaussian_posterior}
NORMAL = lb.Flat, lb.WeaklyInformative, lb.Ridge


def fits(pairs, methods=tuple(METHODS)):
    """Run a test for each of the pairs, by each of the methods that applies to it."""
    cases = [
        pytest.param(
            METHODS[name], {"likelihood": noise, "prior": prior}, id=f"{name}-{noise}-{prior}"
        )
        for noise, prior in pairs
        for name in methods
        if not (name == "map" and isinstance(prior, lb.Horseshoe))
        and (name != "exact" or (isinstance(noise, lb.Gaussian) and isinstance(prior, NORMAL)))
    ]
    return pytest.mark.parametrize(("fit", "variant"), cases)


DEFAULT_PRIOR = [(noise, lb.WeaklyInformative()) for noise in LIKELIHOODS]
SHRINKAGE = [pair for pair in PAIRS if not isinstance(pair[1], lb.Flat | lb.WeaklyInformative)]
each_result = pytest.mark.parametrize("fit", METHODS.values(), ids=METHODS)

X, Y = simulate(40, 3, nu=5)
TABLE = pd.DataFrame({"x": X[:, 0], "k": np.arange(40.0) * 3, "g": ["red", "blue"] * 20, "y": Y})


def predicted(result, new):
    values = result.predict(new)
    return values.to_frame("estimate") if values.ndim == 1 else values


def assert_alike(result, ours, theirs):
    """Equal up to rounding or, for draws, within five Monte Carlo standard errors."""
    if not isinstance(result, lb.Posterior):
        return assert_allclose(ours, theirs, atol=1e-5)
    sd = (theirs.ci_upper - theirs.ci_lower) / 3.92
    error = np.sqrt(2 / result.diagnostics.ess_bulk.min())
    assert (abs(ours.estimate - theirs.estimate) < 5 * error * sd).all()
    # A normal's 2.5% quantile has 2.67 times the standard error of its mean.
    for bound in ("ci_lower", "ci_upper"):
        assert (abs(ours[bound] - theirs[bound]) < 5 * 2.67 * error * sd).all()


@fits(PAIRS)
def test_units_and_origins_change_no_conclusion(fit, variant):
    base = fit(lb.Regression(X, Y, **variant))
    for unit, level, columns in ((1e-6, 0, [1e6, 1, 1]), (1e6, 1000, [1, 1e-6, 1])):
        moved = (X + np.array([0, 0, 500])) * columns
        other = fit(lb.Regression(moved, (Y + level) * unit, **variant))
        if isinstance(base, lb.Estimate):
            assert_array_equal(other.coef == 0, base.coef == 0)
        assert_alike(base, predicted(other, moved[:5]) / unit - level, predicted(base, X[:5]))


@fits(DEFAULT_PRIOR, ["sample", "exact"])
def test_the_band_is_narrowest_amid_inputs_far_from_zero(fit, variant):
    x = 500 + np.arange(12.0)
    band = fit(lb.Regression(x, Y[:12], **variant)).predict([0, 495, x.mean(), 516])
    assert (band.ci_upper - band.ci_lower).argmin() == 2


def test_wide_data_keep_the_prior_in_unseen_directions():
    X, y = simulate(4, 9)
    fixed = {"likelihood": lb.Gaussian(scale=0.5), "prior": lb.Ridge(scale=2), "intercept": False}
    model, cov = lb.Regression(X, y, **fixed), np.linalg.inv(np.eye(9) / 4 + 4 * X.T @ X)
    assert_allclose(lb.gaussian_posterior(model).cov, cov, atol=1e-12)
    assert_allclose(lb.find_map(model).coef, 4 * cov @ X.T @ y)
    unseen = lb.sample(model, seed=0).draws["w"].reshape(-1, 9) @ np.linalg.svd(X)[2][4:].T
    assert_allclose(unseen.std(axis=0), 2, rtol=4 / np.sqrt(2 * len(unseen)))


STRONG = lb.Ridge(scale=0.02), lb.Lasso(scale=0.02), lb.ElasticNet(scale=0.02)


@fits([(noise, prior) for noise in LIKELIHOODS for prior in STRONG])
def test_a_strong_penalty_leaves_the_intercept_alone(fit, variant):
    # With 39 rows the median and the 0.7 quantile are unique.
    base, raised = (fit(lb.Regression(X[1:], y[1:], **variant)) for y in (Y, Y + 1000))
    assert_alike(base, predicted(raised, X[:5]) - 1000, predicted(base, X[:5]))


@pytest.mark.parametrize("prior", [lb.Lasso(scale=0.3), lb.ElasticNet(scale=0.3)], ids=repr)
@pytest.mark.parametrize("noise", [lb.Gaussian(scale=1), lb.Laplace(scale=1), lb.Huber()], ids=repr)
def test_nearly_equal_columns_reach_the_optimum(noise, prior):
    model = lb.Regression(X[:, :1] + 1e-4 * X, Y, likelihood=noise, prior=prior)
    assert lb.find_map(model).gap < 1e-8
    assert lb.comparisons.check_map(model).passed


def test_raw_units_give_the_exact_mode_with_exact_zeros():
    from scipy.optimize import linprog

    raw, y = X * [1e3, 1, 1e-3] + [5e4, 0, 0], 200 * Y
    model = lb.Regression(raw, y, likelihood=lb.Laplace(scale=1), prior=lb.Lasso(scale=0.5))
    columns, cost = np.c_[np.ones(40), raw, np.eye(40)], np.r_[0, [2] * 3, [1] * 40]
    best = linprog(np.r_[cost, cost], A_eq=np.c_[columns, -columns], b_eq=y)
    mode = lb.find_map(model)
    assert_allclose(mode.coef, (best.x[:44] - best.x[44:])[1:4], rtol=1e-7)
    assert mode.coef.iloc[2] == 0


@fits(PAIRS)
@pytest.mark.filterwarnings("ignore::linbayes.DataWarning")
def test_four_points_and_a_constant_response(fit, variant):
    x = [210, 350, 480, 720]
    assert np.isfinite(predicted(fit(lb.Regression(x, [1, 3, 2, 5], **variant)), x)).all(axis=None)
    if fit is sample:
        with pytest.raises(ValueError, match="constant"):
            fit(lb.Regression(x, [7] * 4, **variant))
    else:
        assert_allclose(predicted(fit(lb.Regression(x, [7] * 4, **variant)), x), 7)


def test_many_rows_take_linear_memory():
    X, y = simulate(100_000, 2)
    robust, plain = lb.Regression(X, y, likelihood=lb.Laplace()), lb.Regression(X, y)
    lb.find_map(robust)  # compiles
    tracemalloc.start()
    try:
        mode, kernel = lb.find_map(robust), lb.gaussian_posterior(plain).equivalent_kernel(X[:3])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * X.nbytes
    assert abs(np.median(y - mode.predict(X))) < 1e-4
    assert_allclose(kernel.sum(axis=1), 1)


@pytest.mark.parametrize("y", [1e9 + Y, 1e9 * Y, 1e-6 * Y], ids=["far", "large", "small"])
@pytest.mark.parametrize("noise", [noise for noise in LIKELIHOODS if noise.convex], ids=repr)
def test_the_check_of_a_mode_passes_in_any_unit(noise, y):
    assert lb.comparisons.check_map(lb.Regression(X, y, likelihood=noise, prior=lb.Lasso())).passed


@fits(PAIRS)
def test_new_rows_keep_their_index_and_leave_the_fit_and_generator_alone(fit, variant):
    rows = TABLE[:15].set_axis(list("abcdeabcdeabcde"))
    model, state = lb.Regression.from_formula("y ~ x + g", rows, **variant), np.random.get_state()  # noqa: NPY002
    result = fit(model)
    whole = predicted(result, rows)
    for count in (1, 4, 15):
        assert_frame_equal(predicted(result, rows[:count].drop(columns="y")), whole[:count])
    assert_array_equal(whole.index, rows.index)
    assert_array_equal(predicted(fit(model), rows), whole)
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002
    if not isinstance(result, lb.Estimate):
        credible = whole.ci_upper - whole.ci_lower
        assert ((credible > 0) & (whole.pi_upper - whole.pi_lower > credible)).all()
    with pytest.raises(ValueError, match=r"'g'.*'green'"):
        result.predict(rows.assign(g="green"))


def test_every_other_random_method_obeys_its_seed():
    model = lb.Regression(X, Y, prior=lb.Ridge())
    post, exact = sample(model), lb.gaussian_posterior(model)
    methods = [
        lambda seed: sample(model, seed=seed).draws["w"],
        lambda seed: post.predictive_draws(X, seed=seed),
        lambda seed: post.to_arviz(predictive=True, seed=seed).posterior_predictive["y"],
        lambda seed: exact.draw(5, seed),
        lambda seed: exact.curves(X, 5, seed),
        lambda seed: lb.find_map(model, solver="sgd", seed=seed).history,
        lambda seed: lb.learning_curve(model, repeats=2, seed=seed),
    ]
    state = np.random.get_state()  # noqa: NPY002
    for method in methods:
        assert_array_equal(method(1), method(1))
        assert not np.array_equal(method(1), method(2))
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002


@each_result
def test_gaps_are_named_or_dropped_aloud(fit):
    gaps = TABLE.assign(y=TABLE.y.mask(TABLE.index < 3), x=TABLE.x.mask(TABLE.index == 3), k=np.nan)
    with pytest.raises(ValueError, match=r"1 in 'x', 3 in 'y' \("):
        lb.Regression.from_formula("y ~ x", gaps)
    with pytest.warns(lb.DataWarning, match="Dropped 4 of 40"):
        model = lb.Regression.from_formula("y ~ x", gaps, missing="drop")
    complete = lb.Regression.from_formula("y ~ x", TABLE[4:])
    assert_frame_equal(predicted(fit(model), TABLE), predicted(fit(complete), TABLE))


def test_saved_fits_predict_in_a_new_process(tmp_path):
    formula, expected = "y ~ Spline(x, 4) + g", {}
    chunked = partial(lb.Regression.from_chunks, lambda: [TABLE[:9], TABLE[9:]], formula=formula)
    for declare in (partial(lb.Regression.from_formula, formula, TABLE), chunked):
        robust = declare(likelihood=lb.StudentT(), prior=lb.Lasso())
        for result in (sample(robust), lb.find_map(robust), lb.gaussian_posterior(declare())):
            result.save(path := tmp_path / f"{len(expected)}.nc")
            expected[path] = result.predict({"x": [0.3], "g": ["red"]}).to_numpy().tolist()
    script = (
        "import sys, linbayes as lb\nfor path in sys.argv[1:]:\n"
        "    print(lb.load(path).predict({'x': [0.3], 'g': ['red']}).to_numpy().tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *expected], text=True)
    assert output.splitlines() == list(map(str, expected.values()))


@each_result
def test_a_narrow_bump_is_drawn_as_computed(fit):
    from matplotlib.figure import Figure

    x = np.linspace(0, 1, 400)
    y = np.exp(-(((x - 0.5) / 0.004) ** 2) / 2) + 0.001 * np.resize(Y, 400)
    result = fit(lb.Regression(x, y, basis=lb.GaussianBasis([0.5], width=0.004)))
    ax = lb.plots.effect(result, "x0", points=False, ax=Figure().subplots())
    grid, line = ax.lines[0].get_data()
    computed = predicted(result, grid)
    assert_allclose(line, computed.estimate)
    assert line.max() > 0.9
    drawn = [band.get_paths()[0].vertices[:, 1] for band in ax.collections]
    for bound in computed.columns[1:]:
        assert any(np.isin(computed[bound], heights).all() for heights in drawn)


@pytest.mark.parametrize("fit", [sample, lb.gaussian_posterior], ids=["sample", "exact"])
@pytest.mark.parametrize(("formula", "start"), [("np.arcsinh(y) ~ x", 0), ("y ~ x", 1)])
def test_other_responses_and_rows_are_not_compared(fit, formula, start):
    one = fit(lb.Regression.from_formula("y ~ x", TABLE[:39]))
    other = fit(lb.Regression.from_formula(formula, TABLE[start : start + 39]))
    with pytest.raises(ValueError, match="cannot be compared"):
        lb.comparisons.compare({"one": one, "other": other})


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        *[
            ("y ~ x", {"x": [f.format(i) for i in range(40)]}, "'x'")
            for f in ("3,{}", "1 2{:02}", "{}%")
        ],
        ("y ~ x^2", {}, r"I\(x\*\*2\)"),
        ("y ~ x**2", {}, r"I\(x\*\*2\)"),
        ("np.log(k) ~ x", {}, r"'np.log\(k\)'.* rows: 0"),
        ("y ~ x", {"x": TABLE.x.mask(TABLE.index == 17, np.inf)}, "'x'.*17"),
    ],
)
def test_faulty_tables_and_formulas_are_named(formula, changes, message):
    with pytest.raises(ValueError, match=message):
        lb.Regression.from_formula(formula, TABLE.assign(**changes))


@each_result
def test_column_types_and_names_change_nothing(fit):
    plain = TABLE.assign(flag=1.0 * (TABLE.x > 0), day=18_000 + TABLE.k % 7)
    typed = plain.astype({"k": "int8", "g": "string", "flag": bool})
    typed["day"] = pd.to_datetime(plain.day, unit="D")
    formula = "y ~ `{}` + I(k**2) + g + flag + day"
    expected = predicted(fit(lb.Regression.from_formula(formula.format("x"), plain)), plain)
    typed = typed.rename(columns={"x": "durée totale"})
    nullable, arrow = (typed.convert_dtypes(dtype_backend=b) for b in ("numpy_nullable", "pyarrow"))
    for table in (typed, nullable, arrow, pl.from_pandas(typed)):
        result = fit(lb.Regression.from_formula(formula.format("durée totale"), table))
        assert_allclose(predicted(result, table), expected)


@pytest.mark.parametrize("noise", LIKELIHOODS, ids=repr)
def test_dependent_columns_are_refused_under_a_flat_prior(noise):
    with pytest.raises(ValueError, match=r"extra.*default prior"):
        lb.Regression(TABLE[["x"]].assign(extra=TABLE.x), Y, likelihood=noise, prior=lb.Flat())


@fits(SHRINKAGE)
@pytest.mark.filterwarnings("ignore::linbayes.DataWarning")
def test_dependent_columns_are_fitted_with_shrinkage(fit, variant):
    x = np.c_[X[:, 0], X[:, 0], np.full(40, 3.0)]
    result = fit(lb.Regression(x, 10 * X[:, 0] + X[:, 1], **variant))
    slope = np.diff(predicted(result, [[0, 0, 3], [1, 1, 3]]).estimate)
    assert_allclose(slope, 10 + np.polyfit(X[:, 0], X[:, 1], 1)[0], atol=0.5)


@fits([(noise, None) for noise in LIKELIHOODS] + DEFAULT_PRIOR[:1])
def test_default_priors_erase_no_effect(fit, variant):
    table = pd.DataFrame({"year": np.repeat(np.arange(1990, 2021), 2), "group": ["a", "b"] * 31})
    time, second = table.year - 2005, table.group == "b"
    noise = np.random.default_rng(0).normal(size=62)
    for formula, truth in (
        ("y ~ year + I(year**2)", 0.1 * time**2),
        ("y ~ year * group", time * second),
        ("y ~ 0 + group", 100.0 + 3 * second),
    ):
        result = fit(lb.Regression.from_formula(formula, table.assign(y=truth + noise), **variant))
        error = predicted(result, table).estimate - truth
        assert np.sqrt(np.mean(error**2)) < 1
