import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import linbayes as lb
from tests.catalogue import diabetes, simulate, stackloss
from tests.inference.analytic import dense

SIGMA, TAU = 0.7, 1.5
FIXED = {"likelihood": lb.Gaussian(scale=SIGMA), "prior": lb.Ridge(scale=TAU)}
PRIORS = [lb.Flat(), lb.WeaklyInformative(), lb.Ridge()]


def close(actual, desired, rtol=1e-9):
    desired = np.asarray(desired)
    np.testing.assert_allclose(actual, desired, rtol=0, atol=rtol * np.abs(desired).max())


class Case:
    def __init__(self, shape, intercept, weighted):
        X, self.y = simulate(*shape)
        self.X, self.new, self.intercept = X + 1, simulate(3, shape[1], seed=1)[0], intercept
        self.given = np.random.default_rng(2).uniform(0.5, 3, len(X)) if weighted else None
        self.weights = self.given if weighted else np.ones(len(X))
        self.exact = self.fit(slice(None))
        self.mean, self.cov = dense.moments(self.X, self.y, SIGMA, TAU, intercept, self.given)

    def fit(self, rows):
        weights = None if self.given is None else self.given[rows]
        options = {"intercept": self.intercept, "weights": weights, **FIXED}
        return lb.gaussian_posterior(lb.Regression(self.X[rows], self.y[rows], **options))

    def phi(self, X):
        return np.column_stack([np.ones(len(X)), X]) if self.intercept else X


@pytest.fixture(
    scope="module",
    params=[
        (shape, intercept, weighted)
        for shape in [(15, 3), (4, 9), (6, 5)]
        for intercept in [True, False, lb.Normal(0, 0.4)]
        for weighted in [False, True]
    ],
    ids=str,
)
def case(request):
    return Case(*request.param)


def test_the_inverse_of_s_n_is_alpha_plus_beta_gram(case):
    close(case.exact.mean, case.mean)
    close(case.exact.cov, case.cov)
    close(case.exact.sd, np.sqrt(case.cov.diagonal()))


def test_predictive_variance_is_noise_plus_phi_s_phi(case):
    phi, table = case.phi(case.new), case.exact.predict(case.new, 0.9, weights=[1, 2, 4])
    mean, variance = phi @ case.mean, np.diag(phi @ case.cov @ phi.T)
    noisy = variance + SIGMA**2 / np.array([1, 2, 4])
    bounds = [stats.norm(mean, np.sqrt(each)).interval(0.9) for each in (variance, noisy)]
    close(table, np.vstack([mean, *bounds]).T)


def test_the_kernel_is_the_dual_of_the_prediction(case):
    kernel, phi = case.exact.equivalent_kernel(case.new), case.phi(case.new)
    close(kernel, phi @ case.cov @ case.phi(case.X).T * case.weights / SIGMA**2)
    close(kernel @ case.y, case.exact.predict(case.new)["estimate"])
    close(case.exact.equivalent_kernel(case.new, case.new), phi @ case.cov @ phi.T / SIGMA**2)
    if case.intercept is True:
        close(kernel.sum(axis=1), np.ones(3))


def test_leverage_and_effective_dof_come_from_the_hat_matrix(case):
    phi = case.phi(case.X)
    hat = np.diag(phi @ case.cov @ phi.T) * case.weights / SIGMA**2
    close(case.exact.leverage, hat)
    close(case.exact.effective_dof, hat.sum())


def test_shrinkage_follows_the_singular_values(case):
    centred = case.X - bool(case.intercept) * np.average(case.X, axis=0, weights=case.weights)
    d = np.linalg.svd(centred * np.sqrt(case.weights)[:, None], compute_uv=False)
    close(case.exact.singular_values, d)
    close(case.exact.shrinkage, d**2 / (d**2 + SIGMA**2 / TAU**2))


def test_evidence_is_the_multivariate_normal_density(case):
    cov = np.diag(SIGMA**2 / case.weights) + TAU**2 * case.X @ case.X.T
    if case.intercept is True:
        levels = np.linspace(-60, 60, 4001)
        density = stats.multivariate_normal(cov=cov).pdf(case.y - levels[:, None])
        expected = np.log(np.trapezoid(density, levels))
    else:
        expected = stats.multivariate_normal(cov=cov + 0.4**2 * bool(case.intercept)).logpdf(case.y)
    close(case.exact.log_evidence, expected)


def test_leave_one_out_equals_refitting(case):
    loo, rows = case.exact.loo(), np.arange(len(case.y))
    refits = [case.fit(rows != i).predict(case.X[[i]], weights=case.weights[i]) for i in rows]
    table = pd.concat(refits)
    sd = (table["pi_upper"] - table["estimate"]).to_numpy() / stats.norm.ppf(0.975)
    close(loo.estimate, table["estimate"])
    close(loo.sd, sd)
    close(loo.elpd, stats.norm(table["estimate"], sd).logpdf(case.y).sum())


def test_updating_equals_one_batch(case):
    exact = case.fit(slice(2))
    for rows in (slice(2, 3), slice(3, None)):
        weights = None if case.given is None else case.given[rows]
        exact = exact.update(case.X[rows], case.y[rows], weights=weights)
    close(exact.mean, case.mean)
    close(exact.cov, case.cov)
    close(exact.log_evidence, case.exact.log_evidence)
    close(exact.leverage, case.exact.leverage)


def test_draws_have_the_posterior_moments(case):
    drawn = case.exact.draw(20_000, seed=0)
    white = np.linalg.solve(np.linalg.cholesky(case.cov), (drawn - case.mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(20_000)
    assert np.abs(np.cov(white) - np.eye(len(white))).max() < 4.5 * np.sqrt(2 / 20_000)
    close(case.exact.curves(case.new, 2, seed=1), case.phi(case.new) @ case.exact.draw(2, 1).T)


def test_the_likelihood_has_n_log_sigma():
    X, y = simulate(12, 2)
    prior = lb.Ridge(scale=1e-12, mean=[0.5, -1])
    model = lb.Regression(X, y, likelihood=lb.Gaussian(scale=3), prior=prior, intercept=False)
    error = np.sum((X @ [0.5, -1] - y) ** 2) / 2
    expected = -12 * np.log(3) - 6 * np.log(2 * np.pi) - error / 9
    close(lb.gaussian_posterior(model).log_evidence, expected)


def test_ridge_has_no_factor_of_n():
    from sklearn.linear_model import Ridge

    X, y = simulate(40, 5)
    exact = lb.gaussian_posterior(lb.Regression(X, y, **FIXED))
    close(exact.mean.iloc[1:], Ridge(alpha=SIGMA**2 / TAU**2).fit(X, y).coef_)


def test_a_scale_and_a_mean_for_each_term():
    X, y = simulate(10, 3)
    prior = lb.Ridge(scale=[0.1, 1, 5], mean=[1, 0, -2])
    options = {"likelihood": lb.Gaussian(scale=2), "intercept": lb.Normal(4, 1e-6)}
    exact = lb.gaussian_posterior(lb.Regression(X, y, prior=prior, **options))
    mean, cov = dense.moments(X, y, 2, [0.1, 1, 5], lb.Normal(4, 1e-6), mean=[1, 0, -2])
    close(exact.mean, mean)
    close(exact.sd / np.sqrt(cov.diagonal()), np.ones(4))
    assert exact.tau is None


def test_the_default_prior_is_zellners():
    X, y = stackloss()
    exact = lb.gaussian_posterior(lb.Regression(X, y))
    centred = (X - X.mean()).to_numpy()
    precision = centred.T @ centred * (exact.sigma**-2 + 1 / (len(y) * 2.5**2 * y.var(ddof=0)))
    close(exact.cov.iloc[1:, 1:], np.linalg.inv(precision))
    close(exact.mean.iloc[1:], np.linalg.solve(precision, centred.T @ y) / exact.sigma**2)


def test_flat_weights_give_classical_weighted_least_squares():
    import statsmodels.api as sm

    X, y = stackloss()
    weights = np.linspace(1, 4, len(y))
    exact = lb.gaussian_posterior(lb.Regression(X, y, prior=lb.Flat(), weights=weights))
    peer = sm.WLS(y, sm.add_constant(X), weights).fit()
    close(exact.summary(0.9), np.column_stack([peer.params, peer.bse, peer.conf_int(0.1)]))
    close(exact.predict(), peer.get_prediction().summary_frame().drop(columns="mean_se"))
    whitened = peer.model.wexog
    close(exact.leverage, np.diag(whitened @ np.linalg.pinv(whitened)))
    volume = np.linalg.slogdet(2 * np.pi * peer.cov_params())[1] / 2
    height = stats.norm(peer.fittedvalues, exact.sigma / np.sqrt(weights)).logpdf(y).sum()
    close(exact.log_evidence, height + volume)
    assert list(exact.cov.columns) == ["intercept", *X.columns]


@pytest.mark.reference
@pytest.mark.filterwarnings("ignore:The response .* is fitted exactly")
def test_nist_standard_errors_have_seven_digits(reference):
    for name, facts in json.loads((reference / "nist/certified.json").read_text()).items():
        table = pd.read_csv(reference / f"nist/{name}.csv")
        basis = lb.Polynomial(facts["degree"]) if table.shape[1] == 2 else None
        options = {"prior": lb.Flat(), "basis": basis, "intercept": facts["intercept"]}
        exact = lb.gaussian_posterior(lb.Regression(table.drop(columns="y"), table.y, **options))
        for sd in (exact.sd, np.sqrt(np.diag(exact.cov))):
            np.testing.assert_allclose(sd, np.array(facts["coef_sd"], float), 1e-7, err_msg=name)


def test_updating_holds_the_scales_and_the_basis():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.arange(30.0), "y": rng.standard_normal(30)})
    first = lb.gaussian_posterior(lb.Regression.from_formula("y ~ scale(x)", table[:10]))
    second = first.update(table[10:])
    assert (second.sigma, second.tau, second.dof) == (first.sigma, first.tau, first.dof)
    z = (table.x[10:] - table.x[:10].mean()) / table.x[:10].std()
    phi = np.column_stack([np.ones(20), z])
    close(np.linalg.inv(second.cov), np.linalg.inv(first.cov) + phi.T @ phi / first.sigma**2)
    assert first.model.problem.count == 10


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
@given(st.sampled_from([1e-6, 1, 1e6]), st.sampled_from([1e-6, 1, 1e6]), st.integers(0, 1000))
def test_units_and_origins_change_no_conclusion(prior, y_unit, x_unit, shift):
    X, y = simulate(12, 2)
    moved = (X + shift) * [x_unit, 1]
    plain = lb.gaussian_posterior(lb.Regression(X, y, prior=prior))
    other = lb.gaussian_posterior(lb.Regression(moved, (y + shift) * y_unit, prior=prior))
    close(other.predict(moved) / y_unit - shift, plain.predict(X), 1e-8)
    close(other.summary()[1:].mul([x_unit, 1], axis=0) / y_unit, plain.summary()[1:], 1e-8)


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_bands_are_narrowest_at_the_mean_and_follow_the_new_index(prior):
    x = pd.DataFrame({"x": 500 + np.arange(12.0)})
    exact = lb.gaussian_posterior(lb.Regression(x, simulate(12, 1)[1], prior=prior))
    new = pd.DataFrame({"x": [0, 505, 505.5, 506]}, index=list("abcd"))
    table = exact.predict(new)
    assert (table["ci_upper"] - table["ci_lower"]).idxmin() == "c"
    ordered = table[["pi_lower", "ci_lower", "estimate", "ci_upper", "pi_upper"]]
    assert (np.diff(ordered) > 0).all()
    close(exact.predict(new[:1]), table[:1])


def test_the_default_model_finds_a_parabola_in_years():
    year = np.arange(1990.0, 2021)
    y = 0.1 * (year - 2005) ** 2 + np.random.default_rng(0).standard_normal(31)
    exact = lb.gaussian_posterior(lb.Regression(year, y, basis=lb.Polynomial(2)))
    assert exact.mean.to_numpy() == pytest.approx(np.polyfit(year, y, 2)[::-1], rel=1e-3)


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_an_exact_fit_gives_the_limit_and_a_warning(prior):
    X, _ = simulate(10, 2)
    for w, fault in (([1, 2], "fitted exactly"), ([0, 0], "is constant")):
        with pytest.warns(lb.DataWarning, match=fault):
            exact = lb.gaussian_posterior(lb.Regression(X, 3 + X @ w, prior=prior))
        assert exact.sigma == 0 and not exact.sd.any() and exact.log_evidence == np.inf
        close(exact.predict(X + 1), np.tile(3 + (X + 1) @ w, (5, 1)).T)
        with pytest.raises(ValueError, match="sigma = 0"):
            exact.loo()


def test_a_row_that_alone_sets_a_weight_cannot_be_left_out():
    X, y = simulate(8, 2)
    X[:, 1] = np.arange(8) == 5
    with pytest.warns(lb.DataWarning, match="rows .*5"):
        loo = lb.gaussian_posterior(lb.Regression(X, y, prior=lb.Flat())).loo()
    assert np.isinf(loo.elpd_i).tolist() == list(np.arange(8) == 5)


def test_wide_and_tall_data_need_memory_linear_in_the_data():
    wide, tall = simulate(20, 20_000), simulate(100_000, 2)
    tracemalloc.start()
    for X, y in (tall, wide):
        exact = lb.gaussian_posterior(lb.Regression(X, y))
        outputs = exact.summary(), exact.equivalent_kernel(X[:3]), exact.loo().sd, exact.draw(5)
        assert all(np.isfinite(output).all(axis=None) for output in outputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert exact.dof >= 3
    with pytest.raises(ValueError, match="limit of 5,000"):
        _ = exact.cov


def test_chunks_give_the_same_posterior_without_the_rows():
    X, y = simulate(300, 4)
    parts = [(X[rows], y[rows]) for rows in np.split(np.arange(300), [3, 200])]
    chunked = lb.gaussian_posterior(lb.Regression.from_chunks(lambda: parts, prior=lb.Ridge()))
    exact = lb.gaussian_posterior(lb.Regression(X, y, prior=lb.Ridge()))
    close(chunked.summary(), exact.summary())
    close(chunked.log_evidence, exact.log_evidence)
    close(chunked.update(X[:9], y[:9]).predict(X), exact.update(X[:9], y[:9]).predict(X))
    with pytest.raises(ValueError, match="memory"):
        chunked.loo()


def test_the_result_is_immutable_repeatable_and_portable(tmp_path):
    X, y = diabetes()
    exact = lb.gaussian_posterior(lb.Regression(X, y, prior=lb.Ridge()))
    before, cov, mean = exact.cov.to_numpy().copy(), exact.cov, exact.mean
    cov.iloc[0, 0] = mean.iloc[0] = 0
    assert (exact.cov == before).all(axis=None) and exact.mean.iloc[0] != 0
    assert exact.draw(3, seed=1).equals(exact.draw(3, seed=1))
    exact.save(tmp_path / "fit.nc")
    for copy in (pickle.loads(pickle.dumps(exact)), lb.load(tmp_path / "fit.nc")):
        close(copy.predict(X), exact.predict(X))
    assert "bmi" in repr(exact)


def test_refusals_name_the_remedy():
    X, y = simulate(4, 3)
    for options in ({"likelihood": lb.StudentT()}, {"prior": lb.Lasso()}):
        with pytest.raises(ValueError, match=r"no closed form.*lb\.sample"):
            lb.gaussian_posterior(lb.Regression(X, y, **options))
    with pytest.raises(ValueError, match="as many rows as coefficients"):
        lb.gaussian_posterior(lb.Regression(X, y, prior=lb.Flat()))
    with pytest.raises(ValueError, match="prob must be"):
        lb.gaussian_posterior(lb.Regression(X, y)).predict(X, prob=95)


def coverage(rows, columns, trials):
    """The mean and standard error of the chance that each 95% interval holds at a new point."""
    rng, held = np.random.default_rng(0), []
    for _ in range(trials):
        X, w = rng.standard_normal((rows + 20, columns)), rng.standard_normal(columns)
        truth = 1 + X @ w
        y = truth + rng.standard_normal(len(X))
        table = lb.gaussian_posterior(lb.Regression(X[:rows], y[:rows])).predict(X[rows:])
        _, low, high, lowest, highest = table.to_numpy().T
        credible = (low < truth[rows:]) & (truth[rows:] < high)
        held.append([credible.mean(), ((lowest < y[rows:]) & (y[rows:] < highest)).mean()])
    return np.mean(held, axis=0), stats.sem(held)


@pytest.mark.slow
def test_intervals_cover_at_their_rate():
    rate, error = coverage(200, 3, 3000)
    assert (np.abs(rate - 0.95) < 3 * error).all()
    for columns in (1, 2):
        rate, _ = coverage(8, columns, 3000)
        assert ((rate > 0.93) & (rate < 0.98)).all()
