import numpy as np
import pytest
from scipy import stats

import linbayes as lb

LAWS = [
    (lb.HalfNormal(2), stats.halfnorm(scale=2)),
    (lb.HalfCauchy(3), stats.halfcauchy(scale=3)),
    (lb.Gamma(2.5, 4), stats.gamma(2.5, scale=1 / 4)),
    (lb.InverseGamma(3, 2), stats.invgamma(3, scale=2)),
]
X = np.array([0.1, 1.3, 7.0])


@pytest.mark.parametrize(("prior", "law"), LAWS, ids=lambda item: type(item).__name__)
def test_density_and_draws_match_scipy(prior, law):
    assert prior.log_density_of_log(np.log(X)) == pytest.approx(law.logpdf(X) + np.log(X))
    assert stats.kstest(prior.draw(np.random.default_rng(0), 20_000), law.cdf).pvalue > 1e-4


def test_half_student_is_a_folded_t():
    expected = stats.t.logpdf(X, 3, scale=2) + np.log(2 * X)
    assert lb.HalfStudentT(3, 2).log_density_of_log(np.log(X)) == pytest.approx(expected)


def test_default_nu_is_a_gamma_cut_off_below_one():
    prior, law = lb.StudentT().nu_prior, stats.gamma(2, scale=10)
    expected = np.where(X < 1, -np.inf, law.logpdf(X) + np.log(X) - law.logsf(1))
    assert prior.log_density_of_log(np.log(X)) == pytest.approx(expected)
    draws = prior.draw(np.random.default_rng(0), 20_000)
    assert stats.kstest(draws, lambda x: 1 - law.sf(x) / law.sf(1)).pvalue > 1e-4
    assert draws.min() >= 1


def test_bad_parameter_is_named():
    with pytest.raises(ValueError, match="Gamma's rate must be positive"):
        lb.Gamma(1, 0)
