from fractions import Fraction
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import make_lsq_spline
from scipy.special import expit
from sklearn.preprocessing import PolynomialFeatures

import linbayes as lb
from tests.models.samples import columns, least_squares, table

DATA = table()
X, x, y = DATA[["x", "z"]].to_numpy(), DATA.x.to_numpy(), DATA.y.to_numpy()
BASES = [lb.GaussianBasis(5), lb.SigmoidBasis(4), lb.TanhBasis(4), lb.Spline(6), lb.Polynomial(3)]


def expand(inputs, basis, **options):
    options = {"prior": lb.Ridge(), "standardize": False, **options}
    return lb.Regression(inputs, y[: len(inputs)], basis=basis, **options)


def test_polynomial_equals_scikit_learns():
    model = expand(X, lb.Polynomial(3))
    peer = PolynomialFeatures(3, include_bias=False).fit(X)
    assert_allclose(columns(model), peer.transform(X))
    assert list(model.terms) == [name.replace(" ", "*") for name in peer.get_feature_names_out()]
    assert expand(X, lb.Polynomial(2, interactions=False)).terms == ("x0", "x1", "x0^2", "x1^2")


def test_a_centred_polynomial_reports_raw_powers():
    inputs, basis = DATA[["x", "g", "z"]], lb.Polynomial(3)
    centred, raw = expand(inputs, basis, standardize=True), expand(inputs, basis)
    assert_allclose(columns(centred)[:, :2], X - X.mean(axis=0), atol=1e-14)
    assert centred.terms[-2:] == ("g[T.grey]", "g[T.red]")
    assert_allclose(
        least_squares(centred), np.linalg.lstsq(np.c_[np.ones(120), columns(raw)], y)[0]
    )
    assert raw.data.design.expansion is None
    assert expand(X, basis, standardize=True, intercept=False).data.design.expansion is None


@pytest.mark.parametrize("standardize", [False, True])
def test_power_errors_and_the_exact_expansion_give_the_exact_powers(standardize):
    inputs, basis = X[:6] * [1e3, 0.1], lb.Polynomial(5)
    model = expand(inputs, basis, standardize=standardize)
    design, exact = model.data.design, np.vectorize(Fraction)
    raw = [[prod(row[list(item)]) for item in [(), *basis.monomials(2)]] for row in exact(inputs)]
    expected = np.array(raw) @ design.exact_expansion if standardize else np.array(raw)
    found = exact(columns(model)) + exact(design.power_errors(model.data.inputs))
    assert abs(found / expected[:, 1:] - 1).max() < 1e-30
    assert abs(exact(columns(model)) / expected[:, 1:] - 1).max() > 1e-17


def test_local_bases_follow_their_formulas():
    a = (x[:, None] - [-1, 0.5]) / 0.7
    assert_allclose(columns(expand(x, lb.GaussianBasis([-1, 0.5], 0.7))), np.exp(-(a**2) / 2))
    assert_allclose(columns(expand(x, lb.SigmoidBasis([-1, 0.5], 0.7))), expit(a))
    assert_allclose(columns(expand(x, lb.TanhBasis([-1, 0.5], 0.7))), 2 * expit(a) - 1)


def test_a_number_of_centres_is_spread_over_each_inputs_range():
    model = expand(X, lb.GaussianBasis(4))
    for j, column in enumerate(X.T):
        centers, spacing = np.linspace(column.min(), column.max(), 4, retstep=True)
        expected = np.exp(-(((column[:, None] - centers) / spacing) ** 2) / 2)
        assert_allclose(columns(model)[:, 4 * j : 4 * j + 4], expected)
    assert list(model.data.design.scale_groups) == [0] * 4 + [1] * 4


def test_points_give_radial_bumps():
    points = np.array([[0, 1], [0, 3], [2, 3]])
    squares = ((X[:, None] - points) ** 2).sum(axis=2)
    assert_allclose(columns(expand(X, lb.GaussianBasis(points))), np.exp(-squares / 2 / 2**2))
    with pytest.raises(ValueError, match="2 coordinates for 1 inputs"):
        expand(x, lb.GaussianBasis(points))


def test_fourier():
    angles = 2 * np.pi * x / 3
    expected = np.c_[np.sin(angles), np.cos(angles), np.sin(2 * angles), np.cos(2 * angles)]
    assert_allclose(columns(expand(x, lb.Fourier(2, 3))), expected, atol=1e-12)
    with pytest.warns(lb.DataWarning, match=r"sin\(x0\)\[6\].*constant"):
        expand(np.arange(120), lb.Fourier(6, 12), prior=lb.Flat())


def test_a_spline_fit_equals_scipys_and_goes_on_straight():
    points = np.sort(np.r_[0, 1, np.random.default_rng(0).integers(1, 2**14, 118) / 2**14])
    inner = np.quantile(points, [0.25, 0.5, 0.75], method="inverted_cdf")
    peer = make_lsq_spline(points, y, np.r_[[0] * 4, inner, [1] * 4])
    model = expand(points, lb.Spline(6))
    new = np.array([-2, 0, 0.3, 0.9, 1, 1.5])
    edge = new.clip(0, 1)
    fitted = np.c_[np.ones(6), model.data.design.matrix(new)[0]] @ least_squares(model)
    assert_allclose(fitted, peer(edge) + (new - edge) * peer(edge, nu=1))


@pytest.mark.parametrize("outlier", [1e7, -1e7])
def test_an_outlier_leaves_a_splines_knots_at_the_quantiles(outlier):
    points = np.r_[np.linspace(0, 1, 119), outlier]
    extent, (knots,) = expand(points, lb.Spline(6)).data.design.factors[0].state
    expected = np.quantile(points, [0.25, 0.5, 0.75], method="inverted_cdf")
    assert_allclose(extent.low + extent.span * knots, expected, atol=0.01)


@pytest.mark.parametrize("inputs", [np.exp(2 * x), np.maximum(x - 0.5, 0), np.round(2 * x)])
@pytest.mark.parametrize("df", [1, 2, 3, 7])
def test_splines_have_full_rank_on_skewed_and_tied_inputs(inputs, df):
    assert len(expand(inputs, lb.Spline(df), prior=lb.Flat()).terms) == df


@given(st.sampled_from(BASES), st.floats(-1e3, 1e3), st.floats(1e-2, 1e6))
def test_unit_and_origin_change_no_standardised_column(basis, shift, unit):
    models = [expand(inputs, basis, standardize=True) for inputs in (X, X * unit + shift)]
    assert_allclose(*(m.problem.features(columns(m))[0] for m in models), atol=1e-8)


@pytest.mark.parametrize("basis", [*BASES, lb.GaussianBasis(1), lb.TanhBasis([0]), np.exp])
def test_new_rows_use_the_training_state(basis):
    model = expand(X, basis, standardize=True)
    assert_allclose(model.data.design.matrix(X[3:4])[0], columns(model)[3:4])
    assert np.isfinite(columns(expand(np.ones(9), basis))).all()


def test_a_callable_gets_the_inputs_as_they_were_given():
    assert_array_equal(columns(expand(x, lambda v: np.vander(v, 3)[:, :2])), np.c_[x * x, x])
    assert expand(X, lambda m: m[:, 0] * m[:, 1]).terms == ("phi0",)
    model = expand(DATA[["x", "g"]], lambda d: d[["x"]].assign(red=d.g == "red"))
    assert model.terms == ("x", "red")
    assert_array_equal(model.data.design.matrix({"g": "red", "x": 2})[0], [[2, 1]])


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (lambda m: m - m.mean(axis=0), "depends on the other rows"),
        (lambda m: m[1:], "returned 7 rows for 8"),
        (np.log, "infinite or NaN"),
    ],
)
def test_faulty_callables(basis, message):
    with pytest.raises(ValueError, match=message):
        expand(X, basis)


@pytest.mark.parametrize(
    ("shape", "basis"),
    [
        ((100, 50), lb.Polynomial(10)),
        ((100, 1), lb.Polynomial(10**5)),
        ((100, 1), lb.GaussianBasis(10**9)),
        ((100, 1), lb.Spline(10**5)),
        ((10**6, 1), lb.Fourier(1000, 1)),
    ],
)
def test_a_huge_basis_is_refused_before_it_is_built(shape, basis):
    with pytest.raises(ValueError, match="too large"):
        lb.Regression(np.ones(shape), np.ones(shape[0]), basis=basis)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: lb.Polynomial(0), "degree"),
        (lambda: lb.Polynomial(2.5), "degree"),
        (lambda: lb.GaussianBasis(0), "centers"),
        (lambda: lb.GaussianBasis([]), "centers"),
        (lambda: lb.SigmoidBasis([np.nan]), "centers"),
        (lambda: lb.TanhBasis(3, 0), "width"),
        (lambda: lb.Spline(0), "df"),
        (lambda: lb.Fourier(2, -1), "period"),
    ],
)
def test_bad_arguments(make, name):
    with pytest.raises((ValueError, TypeError), match=name):
        make()
