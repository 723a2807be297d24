"""`sample` as users meet it: seeds, convergence on hard data, invariances and refusals."""

import _thread
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from statsmodels.datasets import longley

import linbayes as lb
from linbayes.inference.sampling import driver, markov
from tests.catalogue import LIKELIHOODS, simulate

pytestmark = pytest.mark.filterwarnings("ignore::linbayes.DataWarning")

ROUTES = {
    "spectral": (lb.Gaussian(), lb.Ridge(), (50, 3)),
    "gibbs": (lb.StudentT(), lb.Horseshoe(), (10, 15)),
    "independence": (lb.Huber(), lb.Lasso(), (200, 3)),
    "split-hmc": (lb.Huber(), lb.Lasso(), (50, 3)),
    "importance-resampling": (lb.StudentT(), lb.Horseshoe(scale=1e-3), (4000, 3)),
}


def routed(name):
    likelihood, prior, shape = ROUTES[name]
    return lb.Regression(*simulate(*shape, nu=3), likelihood=likelihood, prior=prior)


def assert_agree(first, second, factor=1.0):
    """Compare the quartiles of two posteriors, in Monte Carlo standard errors."""
    ess = [
        np.minimum(post.diagnostics.ess_bulk, post.diagnostics.ess_tail) for post in (first, second)
    ]
    for share in (0.25, 0.5, 0.75):
        below = second.stacked() < factor * np.quantile(first.stacked(), share, axis=(0, 1))
        error = np.sqrt(share * (1 - share) * (1 / ess[0] + 1 / ess[1]))
        assert np.abs((below.mean(axis=(0, 1)) - share) / error).max() < 4.5


@pytest.mark.parametrize("route", ROUTES)
def test_a_seed_fixes_the_draws_whatever_the_threads(route):
    model, before = routed(route), np.random.get_state()[1].copy()  # noqa: NPY002
    post = lb.sample(model, seed=5, threads=1)
    assert post.sampler == route
    with ThreadPoolExecutor(2) as pool:
        for again in pool.map(lambda threads: lb.sample(model, seed=5, threads=threads), (2, 3)):
            assert np.array_equal(post.stacked(), again.stacked())
    assert not np.array_equal(post.stacked(), lb.sample(model, seed=6).stacked())
    assert np.array_equal(before, np.random.get_state()[1])  # noqa: NPY002


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("draws", "chains"), [(5, 1), (31, 3)])
def test_a_short_run_has_the_shape_asked_for_and_warns(route, draws, chains):
    with pytest.warns(lb.ConvergenceWarning, match="draws="):
        post = lb.sample(routed(route), draws, chains, seed=0)
    assert post.draws["sigma"].shape == (chains, draws)


def test_a_pickled_result_holds_its_fields_alone_and_stays_read_only():
    post = lb.sample(routed("spectral"), seed=0)
    post.summary()
    assert len(pickle.dumps(post)) < 1.3 * post.stacked().nbytes
    assert not pickle.loads(pickle.dumps(post)).working.flags.writeable


@pytest.mark.parametrize("prior", [None, lb.Lasso(), lb.Horseshoe()], ids=repr)
@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
class TestHardData:
    @staticmethod
    def converges(X, y, likelihood, prior):
        post = lb.sample(lb.Regression(X, y, likelihood=likelihood, prior=prior), seed=0)
        assert post.diagnostics.r_hat.max() < 1.01
        assert post.diagnostics.ess_bulk.min() > 400
        return post

    def test_collinear_columns(self, likelihood, prior):
        data = longley.load_pandas()
        self.converges(data.exog, data.endog, likelihood, prior)

    def test_gross_outliers(self, likelihood, prior):
        X, y = simulate(200, 4)
        post = self.converges(X, y + 1e6 * (np.arange(200) < 3), likelihood, prior)
        if not likelihood.convex:
            clean = np.linalg.lstsq(np.column_stack([X, np.ones(200)]), y)[0][:4]
            assert post.draws["w"].mean(axis=(0, 1)) == pytest.approx(clean, abs=0.15)

    @pytest.mark.parametrize("unit", [1e-6, 1e6])
    def test_units_change_no_conclusion(self, likelihood, prior, unit):
        X, y = simulate(80, 2, nu=3)
        plain = self.converges(X, y, likelihood, prior)
        scaled = self.converges(X * [1, unit], y * unit, likelihood, prior)
        assert_agree(plain, scaled, np.where(np.isin(plain.labels, ["x1", "nu"]), 1, unit))


@pytest.mark.parametrize("intercept", [True, False, lb.Normal(3, 0.2)], ids=str)
@pytest.mark.parametrize("shape", [(8, 20), (40, 5)], ids=str)
def test_gibbs_agrees_with_the_spectral_route_on_the_same_posterior(shape, intercept, monkeypatch):
    monkeypatch.setattr(lb.ElasticNet, "normal_sd", None)  # hides that it is ridge
    X, y = simulate(*shape)
    options = {"intercept": intercept, "weights": np.linspace(0.2, 3, len(y))}
    posts = [
        lb.sample(lb.Regression(X + 1, y, prior=prior, **options), 3000, seed=0)
        for prior in (lb.Ridge(), lb.ElasticNet(0))
    ]
    assert [post.sampler for post in posts] == ["spectral", "gibbs"]
    assert_agree(*posts)


def test_gibbs_stays_exact_where_the_normal_equations_lose_every_digit():
    x = np.linspace(1990, 2020, 40)
    X, y = x[:, None] ** [1, 2, 3, 4], np.sin(x / 5) + simulate(40, 1)[0][:, 0] / 10
    priors = lb.Ridge(scale=1e6), lb.ElasticNet(0, scale=1e6)
    assert_agree(*(lb.sample(lb.Regression(X, y, prior=prior), seed=0) for prior in priors))


@pytest.mark.parametrize("prior", [lb.Flat(), lb.Horseshoe(), lb.Bridge(3)], ids=repr)
@pytest.mark.parametrize("likelihood", LIKELIHOODS[1:], ids=repr)
@pytest.mark.slow
def test_resampling_agrees_with_hamiltonian_moves(likelihood, prior, monkeypatch, dependent):
    X, y = simulate(3000, 2, nu=3)
    X = np.column_stack([X, np.arange(3000) < 4])  # a rare level, whose rows are kept apart
    options = {"intercept": lb.Normal(1.05, 0.03), "weights": np.linspace(0.5, 2, 3000)}
    model = lb.Regression(X, y, likelihood=likelihood, prior=prior, **options)
    tall = lb.sample(model, seed=0)
    monkeypatch.setattr(driver, "TALL", np.inf)
    plain = lb.sample(model, seed=0)
    assert (tall.sampler, plain.sampler) == ("importance-resampling", "split-hmc")
    assert_agree(tall, plain)


class TestStreaming:
    @staticmethod
    def chunked(X, y, passes, **options):
        def source():
            passes.append(1)
            return zip(np.array_split(X, 7), np.array_split(y, 7), strict=True)

        return lb.Regression.from_chunks(source, **options)

    @pytest.mark.parametrize("gathered", [0, np.inf])
    @pytest.mark.parametrize("likelihood", LIKELIHOODS[1:], ids=repr)
    def test_sorted_chunks_give_the_posterior_in_few_passes(
        self, likelihood, gathered, monkeypatch
    ):
        X, y = simulate(8000 if gathered == 0 else 500, 3, nu=3)
        whole = lb.sample(lb.Regression(X, y, likelihood=likelihood), seed=0)
        monkeypatch.setattr(driver, "_GATHERED_CELLS", gathered)
        order, passes = np.argsort(y), []
        model = self.chunked(X[order], y[order], passes, likelihood=likelihood)
        assert_agree(whole, lb.sample(model, seed=1))
        assert len(passes) <= 10

    def test_poor_acceptance_gathers_the_rows_or_is_refused(self, monkeypatch):
        monkeypatch.setattr(driver, "_GATHERED_CELLS", 0)
        model = self.chunked(*simulate(300, 100, nu=3), [], likelihood=lb.Laplace())
        assert lb.sample(model, seed=0).sampler == "gibbs"
        monkeypatch.setattr(driver, "_RESCUED_CELLS", 0)
        with pytest.raises(ValueError, match=r"Acceptance is poor.*in memory"):
            lb.sample(model, 200, seed=0)


@pytest.mark.parametrize("prior", [None, lb.Lasso()], ids=repr)
@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
@pytest.mark.parametrize("slope", [0, 2])
@pytest.mark.parametrize("rows", [30, 5000])
def test_a_perfect_fit_is_refused_as_improper(likelihood, prior, slope, rows):
    x = np.arange(rows, dtype=float)
    with pytest.raises(lb.ImproperPosteriorError, match="improper"):
        lb.sample(lb.Regression(x, 3 + slope * x, likelihood=likelihood, prior=prior), seed=0)


def test_a_design_of_zeros_leaves_the_weight_to_its_prior(capfd):
    y = simulate(150, 1)[1]
    options = {"likelihood": lb.Huber(), "prior": lb.Ridge(scale=2), "intercept": False}
    model = lb.Regression(np.zeros(150), y, **options)
    assert lb.sample(model, seed=0).draws["w"].std() == pytest.approx(2, rel=4 / np.sqrt(2 * 1000))
    assert lb.find_map(model).coef.iloc[0] == 0
    assert capfd.readouterr().out == ""


def test_a_majority_of_exact_rows_is_refused_under_student_t():
    x, y = simulate(100, 1)
    y[:80] = 2 * x[:80, 0]
    with pytest.raises(lb.ImproperPosteriorError):
        lb.sample(lb.Regression(x, y, likelihood=lb.StudentT()), seed=0)


def test_a_run_that_reaches_the_bound_on_thinning_warns(monkeypatch):
    monkeypatch.setattr(markov, "_MOST_THINNING", 1)
    model = lb.Regression(*simulate(15, 40), likelihood=lb.Quantile(0.98), prior=lb.Bridge(0.3))
    with pytest.warns(lb.ConvergenceWarning, match="effective sample size"):
        lb.sample(model, seed=0)


def test_chains_that_cannot_meet_within_the_bound_stop_early_and_warn(monkeypatch, dependent):
    def apart(self, *arguments, draw=markov.MarkovSampler.draw):
        sampler, trace = draw(self, *arguments)
        trace[0, :, 0] += 1
        return sampler, trace

    monkeypatch.setattr(markov.MarkovSampler, "draw", apart)
    with pytest.warns(lb.ConvergenceWarning, match="R-hat"):
        post = lb.sample(lb.Regression(*simulate(50, 2), prior=lb.Lasso()), seed=0)
    assert post.stats["thinning"] == 16


def test_gibbs_takes_over_from_hamiltonian_steps_that_stall(monkeypatch, dependent):
    model = lb.Regression(*simulate(300, 3, nu=3), likelihood=lb.Laplace())
    expected = lb.sample(model, seed=0)

    def stalled(*arguments, warm_up=markov.warm_up):
        sampler, positions = warm_up(*arguments)
        sampler.tuning.log_steps[markov.LEAPFROG] = -10
        return sampler, positions

    monkeypatch.setattr(markov, "warm_up", stalled)
    post = lb.sample(model, seed=1)
    assert (expected.sampler, post.sampler) == ("split-hmc", "gibbs")
    assert_agree(post, expected)


def test_ctrl_c_stops_a_long_run():
    model = lb.Regression(*simulate(300, 200), likelihood=lb.Huber(), prior=lb.Lasso())
    lb.sample(routed("split-hmc"), seed=0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    timer = threading.Timer(1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        lb.sample(model, 100_000, seed=0, progressbar=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 0}, "draws must be at least"),
        ({"chains": 1.5}, "chains must be a whole number"),
        ({"sampler": "gibbs"}, "sampler must be one of 'auto', 'nuts'"),
        ({"draws": 10**9}, "Ask for fewer draws"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lb.sample(routed("spectral"), **arguments)
