import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from linbayes.inference.diagnostics.rhat_ess import diagnose


def varied(chains, length, seed=0):
    noise = np.random.default_rng(seed).standard_normal((chains, length, 10))
    place = np.arange(chains)[:, None]
    columns = [
        noise[..., 0],
        lfilter([1], [1, -0.95], noise[..., 1]),
        lfilter([1], [1, 0.7], noise[..., 2]),
        noise[..., 3] + 3 * place,
        noise[..., 4] * (1 + 3 * place),
        np.round(2 * noise[..., 5]),
        np.repeat(noise[..., 6], 3, axis=1)[:, :length],
        noise[..., 7] / noise[..., 8] ** 3,
        1e9 + 1e-4 * noise[..., 9],
        np.where(np.arange(length) == 0, 1e13, noise[..., 9]),
    ]
    return np.stack(columns, axis=2)


def assert_matches_arviz(draws):
    ours, moved = diagnose(draws), np.moveaxis(draws, 2, 0)
    np.testing.assert_allclose(ours.ess_bulk, array_stats.ess(moved, method="bulk"), rtol=1e-8)
    tail = array_stats.ess(moved, method="tail", prob=0.05)
    np.testing.assert_allclose(ours.ess_tail, tail, rtol=1e-8)
    if len(draws) > 1:
        np.testing.assert_allclose(ours.r_hat, array_stats.rhat(moved), rtol=1e-8)


@pytest.mark.parametrize("shape", [(4, 1000), (4, 1024), (3, 333), (1, 500), (2, 50)])
def test_equals_arviz_with_ties_heavy_tails_and_poor_mixing(shape):
    assert_matches_arviz(varied(*shape))


@given(st.integers(1, 4), st.integers(4, 30), st.integers(0, 1000))
def test_equals_arviz_on_tiny_runs(chains, length, seed):
    assert_matches_arviz(varied(chains, length, seed)[..., :5])


def test_many_parameters_keep_their_order():
    draws = np.tile(varied(4, 200), 30)
    together, alone = diagnose(draws), diagnose(draws[..., :10])
    np.testing.assert_array_equal(together, np.tile(alone, 30))


def test_one_drifting_chain_has_a_high_r_hat():
    draws = varied(1, 400)[..., :1]
    assert diagnose(draws).r_hat < 1.02
    assert diagnose(draws + np.linspace(0, 4, 400)[:, None]).r_hat > 1.2


def test_what_cannot_be_judged_is_nan():
    assert np.isnan(diagnose(varied(4, 3))).all()
    draws = varied(2, 40)[..., :4]
    draws[0, 3, 0], draws[1, 5, 1], draws[..., 2] = np.nan, np.inf, 7.0
    assert np.isnan(diagnose(draws).r_hat).tolist() == [True, True, True, False]
