import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from linbayes.inference.results.psis import leave_one_out


@pytest.mark.parametrize(("draws", "efficiency"), [(100, 1.0), (1000, 0.1), (4000, 0.7)])
def test_it_equals_arviz_from_light_tails_to_hopeless_ones(draws, efficiency):
    rng = np.random.default_rng(0)
    values = -np.geomspace(1e-3, 30, 40)[:, None] * rng.normal(1, 1, (40, draws)) ** 2
    values[::3, 1::2] = values[::3, ::2]  # rejected proposals repeat draws
    log_weights, k = array_stats.psislw(values, r_eff=efficiency)
    elpd, within, ours = leave_one_out(values, efficiency)
    assert_allclose(elpd, logsumexp(values + log_weights, axis=1), rtol=1e-9)
    assert_allclose(within, logsumexp(values, axis=1) - np.log(draws), rtol=1e-9)
    assert_allclose(ours, np.where(np.isnan(k), np.inf, k), rtol=1e-8)


def test_rows_without_a_tail():
    values = np.full((2, 400), -2.0)
    values[1, 0] = -5000
    elpd, _, k = leave_one_out(values, 1.0)
    assert_allclose(elpd, [-2, -5000 + np.log(400)])
    assert k.tolist() == [0, np.inf]
