"""What every likelihood and prior must satisfy."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import linbayes as lb
from tests.catalogue import LIKELIHOODS, PRIORS

EXTREMES = [
    lb.Logistic(),
    lb.StudentT(1.0),
    lb.Huber(0.2),
    lb.Quantile(0.03),
    lb.ElasticNet(0),
    lb.ElasticNet(0.999),
    lb.ElasticNet(1),
    lb.Bridge(0.4),
    lb.Bridge(1),
    lb.Bridge(1.95),
    lb.Bridge(5),
]
ALL = [likelihood.given(4.0) for likelihood in LIKELIHOODS] + PRIORS + EXTREMES
PROPER = [density for density in ALL if getattr(density, "proper", True)]
MIXTURES = [density for density in ALL if density.mixer]


def mass(density, low, high):
    return integrate.quad(lambda z: np.exp(density.log_density(z)), low, high, limit=200)[0]


def assert_follows(density, draws):
    """Compare the counts in twelve bins with the integrated density."""
    edges = np.quantile(density.draw(np.random.default_rng(99), 500), np.arange(1, 11) / 11)
    edges = np.sort([-np.inf, *edges, 0, np.inf])
    expected = np.array([mass(density, *edges[k : k + 2]) for k in range(12)]) * len(draws)
    found = np.diff(np.searchsorted(np.sort(draws), edges))
    assert stats.chi2.sf(((found - expected) ** 2 / expected).sum(), 11) > 1e-4


@pytest.mark.parametrize("density", PROPER, ids=repr)
def test_density_integrates_to_one(density):
    assert mass(density, -np.inf, 0) + mass(density, 0, np.inf) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("density", PROPER, ids=repr)
def test_draws_follow_the_density(density):
    assert_follows(density, density.draw(np.random.default_rng(0), 100_000))


@pytest.mark.parametrize("density", MIXTURES, ids=repr)
def test_latent_precisions_leave_the_density_invariant(density):
    rng = np.random.default_rng(0)
    z, precision = density.draw(rng, 100_000), np.empty(100_000)
    for _ in range(3):
        density.mixer(z, density.shape, rng, precision)
        z = rng.normal(-density.tilt / precision, precision**-0.5)
    assert_follows(density, z)


@pytest.mark.parametrize("density", ALL, ids=repr)
@given(size=st.floats(0.01, 50), sign=st.sampled_from([-1, 1]), factor=st.floats(0.5, 2))
def test_compiled_energy_slope_and_curvature_match_the_loss(density, size, sign, factor):
    z, step = np.array([sign * size]), 1e-6 * size

    def energy(values):
        return density.energy(values / factor, factor, density.shape, np.empty(1))

    rise = density.loss(z) - density.loss(np.ones(1))
    assert energy(z) - energy(np.ones(1)) == pytest.approx(rise[0], rel=1e-9, abs=1e-9)
    slope = (density.loss(z + step) - density.loss(z - step)) / (2 * step)
    assert density.slope(z) == pytest.approx(slope, rel=1e-4, abs=1e-6)
    curvature = (density.slope(z + step) - density.slope(z - step)) / (2 * step)
    assert density.curvature(z) == pytest.approx(curvature, rel=1e-4, abs=1e-6)
    assert not density.convex or curvature >= -1e-6


@pytest.mark.parametrize("density", [density for density in ALL if density.convex], ids=repr)
def test_declared_slopes_are_the_limits(density):
    assert density.slope(np.array([-1e-40, 1e-40])) == pytest.approx(density.kink, abs=1e-9)
    far = np.clip(density.slope(np.array([-1e40, 1e40])), -1e9, 1e9)
    assert far == pytest.approx(np.clip(density.tail_slopes, -1e9, 1e9))


def test_student_energy_holds_its_normaliser_and_survives_huge_residuals():
    z = np.append(np.random.default_rng(0).standard_t(2, 1000), [1e12] * 40)
    energy = lb.StudentT().energy(z, 1.0, np.array([2.5]), np.empty_like(z))
    assert energy + len(z) * np.log(np.pi) / 2 == pytest.approx(-stats.t.logpdf(z, 2.5).sum())


@pytest.mark.parametrize("density", LIKELIHOODS + PRIORS, ids=repr)
def test_is_an_immutable_value_that_prints_as_code(density):
    assert pickle.loads(pickle.dumps(density)) == density
    assert eval(f"lb.{density!r}") == density
    with pytest.raises(AttributeError):
        density.scale = 1.0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lb.Gaussian(scale=0), "Gaussian's scale must be positive"),
        (lambda: lb.Lasso(scale=-1.0), "Lasso's scale must be positive"),
        (lambda: lb.Laplace(scale=np.nan), "scale must be finite"),
        (lambda: lb.Lasso(scale="1"), "a hyperprior"),
        (lambda: lb.Ridge(scale=[1, 0]), "scale at position 1 must be positive"),
        (lambda: lb.Ridge(mean={"a": np.inf}), "mean for 'a' must be finite"),
        (lambda: lb.StudentT(nu=0), "nu must be positive"),
        (lambda: lb.Huber(delta=-1), "delta must be positive"),
        (lambda: lb.Quantile(90), "q must be strictly between 0 and 1, got 90"),
        (lambda: lb.ElasticNet(1.5), "l1_ratio must be from 0 to 1"),
        (lambda: lb.Bridge(0), "q must be positive"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
