import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linbayes.inference.results.quantiles import selected_bounds, sorted_bounds


def awkward_rows(size, seed):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((9, size))
    rows = [z[0], z[1] / z[2], np.exp(3 * z[3]), np.round(z[4]), 0 * z[5], np.sort(z[6])]
    return np.array([*rows, 1e6 + z[7], np.sign(z[8]) + 1e-9 * z[0], 1e-200 * z[1], z[2]])


def expected(values, prob):
    return np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=1).T


@given(st.sampled_from([1, 2, 7, 50, 333, 4000]), st.floats(0.001, 0.9999), st.integers(0, 99))
def test_bounds_are_numpys_quantiles(size, prob, seed):
    rows = awkward_rows(size, seed)
    selected = selected_bounds(rows, np.zeros((1, size)), np.ones(len(rows)), prob)
    np.testing.assert_allclose(selected, expected(rows, prob), rtol=1e-9)
    np.testing.assert_allclose(sorted_bounds(rows, prob), expected(rows, prob), rtol=1e-9)


@pytest.mark.parametrize("prob", [0.5, 0.95, 0.999])
def test_each_copy_of_the_noise_is_added_with_the_rows_factor(prob):
    rng = np.random.default_rng(0)
    rows, noise = awkward_rows(1000, 1), rng.standard_t(2, (3, 1000))
    factors = rng.lognormal(size=len(rows))
    values = (rows[:, None] + factors[:, None, None] * noise).reshape(len(rows), -1)
    np.testing.assert_allclose(selected_bounds(rows, noise, factors, prob), expected(values, prob))
