from dataclasses import replace

import numpy as np
import pytest

import linbayes as lb
from linbayes.comparisons import check_calibration
from tests.catalogue import simulate

X, y = simulate(12, 2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": lb.Ridge(mean=1), "intercept": lb.Normal(3, 1), "weights": np.arange(1.0, 13)},
        {"prior": lb.Ridge(), "basis": lb.Polynomial(2), "intercept": lb.Normal(3, 1)},
        pytest.param({"likelihood": lb.StudentT(), "prior": lb.Lasso()}, marks=pytest.mark.slow),
    ],
    ids=lambda options: " ".join(options),
)
def test_an_exact_sampler_is_calibrated(options):
    report = check_calibration(lb.Regression(X + 3, y, **options), 100, seed=0)
    assert report.passed, report


def too_narrow(model, rng):
    post = lb.sample(model, seed=rng)
    mean = post.flat.mean(axis=0)
    return replace(post, working=mean + 0.7 * (post.working - mean))


def variance_for_sd(model, rng):
    post = lb.sample(model, seed=rng)
    return replace(post, scale_draws={"sigma": post.draws["sigma"] ** 2})


def skips_rows(model, rng):
    """Each parameter is still calibrated: only the log-likelihood can tell."""
    part = lb.Regression.assemble(model.data.take(np.arange(8)), model.assumptions)
    return lb.sample(part, seed=rng)


@pytest.mark.filterwarnings("ignore::linbayes.ConvergenceWarning")
@pytest.mark.parametrize("bug", [too_narrow, variance_for_sd, skips_rows])
def test_a_planted_bug_fails(bug):
    report = check_calibration(lb.Regression(X, y), sampler=bug, seed=0)
    assert report.status == "failed"


def test_a_seed_repeats_and_leaves_the_global_generator_alone():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    one, two = (check_calibration(lb.Regression(X, y), 20, seed=3) for _ in range(2))
    assert one.table.equals(two.table)
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_refusals():
    with pytest.raises(ValueError, match=r"Flat\(\) weights"):
        check_calibration(lb.Regression(X, y, prior=lb.Flat()))
    with pytest.raises(ValueError, match="simulations must be at least 20"):
        check_calibration(lb.Regression(X, y), 5)
