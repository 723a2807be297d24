import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import integrate, special, stats

import linbayes as lb
from tests.catalogue import PAIRS, diabetes, simulate, stackloss

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


@pytest.fixture(autouse=True)
def _interpreted():
    """Evaluate graphs in Python, since compiling them would take far longer."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def by_quadrature(loss, z, scale):
    total = sum(
        integrate.quad(lambda x: np.exp(-loss(x)), *ends, epsabs=0, epsrel=1e-12)[0]
        for ends in [(0, 1.345), (1.345, np.inf)]
    )
    return -loss(z) - np.log(2 * total * scale)


def noise_logpdf(likelihood, residual, sigma, nu):
    match likelihood:
        case lb.Gaussian():
            return stats.norm.logpdf(residual, scale=sigma)
        case lb.Laplace():
            return stats.laplace.logpdf(residual, scale=sigma)
        case lb.StudentT():
            return stats.t.logpdf(residual, nu, scale=sigma)
        case lb.Huber(delta=delta):
            return by_quadrature(lambda z: special.huber(delta, z), residual / sigma, sigma)
        case lb.Quantile(q=q):
            kappa, scale = np.sqrt(q / (1 - q)), sigma / np.sqrt(q * (1 - q))
            return stats.laplace_asymmetric.logpdf(residual, kappa, scale=scale)
    return None


def prior_logpdf(prior, point, X, y):
    w, scale = point["w"], point["tau"] / X.std(axis=0)
    match prior:
        case lb.Flat():
            return 0
        case lb.WeaklyInformative():
            cov = (2.5 * y.std()) ** 2 * np.linalg.inv(np.cov(X.T, ddof=0))
            return stats.multivariate_normal.logpdf(w, cov=cov)
        case lb.Ridge():
            return stats.norm.logpdf(w, scale=scale)
        case lb.Lasso():
            return stats.laplace.logpdf(w, scale=scale)
        case lb.ElasticNet(l1_ratio=rho):
            return by_quadrature(lambda z: rho * abs(z) + (1 - rho) * z**2 / 2, w / scale, scale)
        case lb.Bridge(q=q):
            return stats.gennorm.logpdf(w, q, scale=scale)
        case lb.Horseshoe():
            local = point["w_local"]
            return stats.norm.logpdf(w, scale=scale * local) + stats.halfcauchy.logpdf(local)
    return None


def log_density(pymc_model, point):
    plain = remove_value_transforms(pymc_model)
    return plain.logp().eval({value: point[value.name] for value in plain.value_vars})


def some_point(X, y):
    rng = np.random.default_rng(0)
    w = rng.normal(size=X.shape[1]) * y.std() / X.std(axis=0) / 3
    scales = {"sigma": 0.7 * y.std(), "tau": 0.4 * y.std(), "nu": 3.7}
    local = rng.uniform(0.2, 3, len(w))
    return {"w": w, "intercept": y.mean() - X.mean(axis=0) @ w + 1, "w_local": local, **scales}


def assert_scipy_density(likelihood, prior, X, y):
    X, y = np.asarray(X), np.asarray(y)
    pymc_model = lb.Regression(X, y, likelihood=likelihood, prior=prior).to_pymc()
    point = some_point(X, y)
    residual = y - point["intercept"] - X @ point["w"]
    parts = [
        noise_logpdf(likelihood, residual, point["sigma"], point["nu"]),
        prior_logpdf(prior, point, X, y),
    ]
    if any(part is None for part in parts):
        pytest.skip("no SciPy statement of this density")
    names = {"intercept", "w", "sigma"} | ({"tau"} if hasattr(prior, "scale") else set())
    for name in names & {"sigma", "tau"}:
        parts.append(np.log(2) + stats.t.logpdf(point[name], 3, scale=y.std()))
    if isinstance(likelihood, lb.StudentT):
        gamma = stats.gamma(2, scale=10)
        parts.append(gamma.logpdf(point["nu"]) - gamma.logsf(1))
        names.add("nu")
    assert {variable.name for variable in pymc_model.free_RVs} - {"w_local"} == names
    assert log_density(pymc_model, point) == pytest.approx(sum(map(np.sum, parts)), rel=1e-11)


@pytest.mark.parametrize(("likelihood", "prior"), PAIRS, ids=repr)
def test_log_density_equals_scipy(likelihood, prior):
    assert_scipy_density(likelihood, prior, *stackloss())


@pytest.mark.slow
@pytest.mark.parametrize(("likelihood", "prior"), PAIRS, ids=repr)
@pytest.mark.one_case_in(4)
def test_log_density_equals_scipy_on_raw_diabetes(likelihood, prior):
    assert_scipy_density(likelihood, prior, *diabetes())


@pytest.mark.parametrize(
    ("hyperprior", "law"),
    [
        (lb.HalfNormal(3), stats.halfnorm(scale=3)),
        (lb.HalfCauchy(5), stats.halfcauchy(scale=5)),
        (lb.Gamma(3, 0.5), stats.gamma(3, scale=2)),
        (lb.InverseGamma(3, 7), stats.invgamma(3, scale=7)),
    ],
)
def test_round_numbers_keep_double_precision(hyperprior, law):
    X, y = simulate(9, 2)
    weights = np.arange(1.0, 10)
    model = lb.Regression(
        X,
        y,
        likelihood=lb.StudentT(5, scale=hyperprior),
        prior=lb.Ridge(scale=[3, 5], mean=[1, 0]),
        intercept=lb.Normal(2, 7),
        weights=weights,
    )
    point = some_point(X, y)
    mean, sigma = point["intercept"] + X @ point["w"], point["sigma"]
    expected = (
        stats.t.logpdf(y, 5, mean, sigma / np.sqrt(weights)).sum()
        + stats.norm.logpdf(point["w"], [1, 0], [3, 5]).sum()
        + stats.norm.logpdf(point["intercept"], 2, 7)
        + law.logpdf(sigma)
    )
    assert log_density(model.to_pymc(), point) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((12, 3), {"prior": lb.Flat()}),
        ((12, 3), {"prior": lb.Flat(), "intercept": lb.Normal(3, 0.1)}),
        ((12, 3), {"prior": lb.WeaklyInformative(), "weights": np.arange(1.0, 13)}),
        ((12, 3), {"prior": lb.Horseshoe(), "intercept": False}),
        ((12, 1), {"prior": lb.Ridge(mean=2), "basis": lb.Polynomial(2)}),
        ((4, 7), {"prior": lb.Ridge()}),
        ((4, 7), {"prior": lb.Horseshoe(), "intercept": lb.Normal(3, 0.1)}),
    ],
)
def test_gaussian_coefficients_are_standard_normal_in_the_samplers_coordinates(shape, options):
    X, y = simulate(*shape)
    pymc_model = lb.Regression(X + 5, y, **options).to_pymc()
    rng, values = np.random.default_rng(0), pymc_model.value_vars
    start = pymc_model.initial_point()
    point = {name: value + rng.normal(size=np.shape(value)) for name, value in start.items()}
    white = [name for name in point if name.endswith("whitened__")]
    logp = pymc_model.compile_fn([pymc_model.logp(), pymc_model.logp(jacobian=False)])
    at_zero = logp(point | {name: 0 * point[name] for name in white})
    squares = sum(np.sum(point[name] ** 2) for name in white)
    assert logp(point)[0] - at_zero[0] == pytest.approx(-squares / 2, rel=1e-6)

    # The Jacobian is that of the whole map from the sampler's coordinates, by differences.
    outputs = pymc_model.replace_rvs_by_values(pymc_model.free_RVs)
    natural = pymc_model.compile_fn(outputs, inputs=values)
    columns = []
    for name, value in point.items():
        for step in 1e-5 * np.eye(np.size(value)).reshape(-1, *np.shape(value)):
            up, down = (np.hstack(natural(point | {name: value + s})) for s in (step, -step))
            columns.append((up - down) / 2e-5)
    with_jacobian, without = logp(point)
    assert with_jacobian - without == pytest.approx(np.linalg.slogdet(columns)[1], abs=1e-5)

    # Both models have one start, so the transforms' two directions undo each other.
    plain = remove_value_transforms(pymc_model).initial_point()
    for variable, value in zip(pymc_model.free_RVs, natural(start), strict=True):
        assert value == pytest.approx(plain[variable.name], abs=1e-7)


def test_default_model_simulates_zellners_prior_and_a_stand_in_intercept():
    X, y = stackloss()
    prior = pm.sample_prior_predictive(3000, model=lb.Regression(X, y).to_pymc(), random_seed=1)
    w, intercept = prior["prior"]["w"], prior["prior"]["intercept"].to_numpy()[0]
    assert list(w["term"].to_numpy()) == list(X.columns)
    assert prior["prior_predictive"]["y"].dims == ("chain", "draw", "obs")
    w, sd = w.to_numpy()[0], y.std(ddof=0)
    white = w @ np.linalg.cholesky(np.cov(X.T, ddof=0)) / (2.5 * sd)
    level = (intercept + w @ X.mean().to_numpy() - y.mean()) / sd
    assert min(stats.kstest(z, "norm").pvalue for z in [level, *white.T]) > 1e-3


@pytest.mark.parametrize(("likelihood", "prior"), PAIRS[1:7] + PAIRS[9::7], ids=repr)
def test_simulates_and_predicts_any_number_of_rows(likelihood, prior):
    X, y = simulate(15, 2)
    with lb.Regression(X, y, likelihood=likelihood, prior=prior).to_pymc():
        draws = pm.sample_prior_predictive(5, random_seed=0)
        assert np.isfinite(draws["prior_predictive"]["y"]).all()
        draws["posterior"] = draws["prior"]
        pointwise = pm.compute_log_likelihood(draws, progressbar=False)["log_likelihood"]["y"]
        assert pointwise.sizes == {"chain": 1, "draw": 5, "obs": 15}
        for rows, predictions in [(1, True), (4, False)]:
            pm.set_data({"X": X[:rows] + 1})
            new = pm.sample_posterior_predictive(
                draws, var_names=["y", "mu"], predictions=predictions, progressbar=False
            )["predictions" if predictions else "posterior_predictive"]
            assert new["y"].shape == (1, 5, rows)
            fit = draws["prior"]
            expected = fit["intercept"].to_numpy()[..., None] + fit["w"].to_numpy() @ (X + 1).T
            assert new["mu"].to_numpy() == pytest.approx(expected[..., :rows])


def test_flat_weights_refuse_simulation():
    pymc_model = lb.Regression(*simulate(15, 2), prior=lb.Flat()).to_pymc()
    with pytest.raises(ValueError, match=r"Flat\(\) weights have no distribution"):
        pm.sample_prior_predictive(2, model=pymc_model)


def test_a_centred_polynomial_reports_raw_powers():
    x = np.linspace(1990, 2020, 20)
    model = lb.Regression(x, np.sin(x), basis=lb.Polynomial(2), intercept=lb.Normal(3, 2))
    pymc_model = model.to_pymc()
    names = ["intercept", "w", "mu"]
    intercept, w, mu = pm.draw([pymc_model[name] for name in names], 500, random_seed=0)
    assert mu == pytest.approx(intercept[:, None] + w @ [x, x**2], abs=1e-6)
    assert stats.kstest(intercept, stats.norm(3, 2).cdf).pvalue > 1e-3


def test_an_intercept_alone():
    y = np.array([1.0, 3, 4, 9])
    model = lb.Regression.from_formula(
        "y ~ 1", pd.DataFrame({"y": y}), likelihood=lb.Laplace(scale=2)
    )
    pymc_model = model.to_pymc()
    assert [variable.name for variable in pymc_model.free_RVs] == ["intercept"]
    expected = stats.laplace.logpdf(y, 2.5, 2).sum()
    assert log_density(pymc_model, {"intercept": 2.5}) == pytest.approx(expected)
    assert np.isfinite(pymc_model.compile_dlogp()(pymc_model.initial_point())).all()


def test_the_mean_can_be_extended():
    X, y = simulate(12, 2)
    group = np.arange(12) % 3
    with lb.Regression(X, y, likelihood=lb.Gaussian(scale=1), prior=lb.Flat()).to_pymc() as base:
        effect = pm.Normal("effect", shape=3)
        mu = base["intercept"] + base["X"] @ base["w"] + effect[group]
    point = some_point(X, y) | {"effect": np.array([1.0, -2, 0.5])}
    mean = point["intercept"] + X @ point["w"] + point["effect"][group]
    expected = stats.norm.logpdf(y, mean).sum() + stats.norm.logpdf(point["effect"]).sum()
    assert log_density(pm.do(base, {"mu": mu}), point) == pytest.approx(expected)
