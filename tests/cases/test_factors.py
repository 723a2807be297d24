"""A factor's columns, held as indices, give what the same columns give as an array."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import linbayes as lb
from linbayes.models.data.indexed import Indexed
from linbayes.models.design.matrix import Design
from tests.cases.factors import many_levels
from tests.inference.sampling.test_sample import assert_agree

pytestmark = pytest.mark.filterwarnings("ignore::linbayes.DataWarning")


def untidy(rows=900, levels=12, skew=1.0):
    table = many_levels(rows, levels, skew=skew)
    rng = np.random.default_rng(1)
    return table.assign(
        h=rng.choice(list("abc"), rows),
        year=rng.integers(1990, 2020, rows),
        region=table.g.str[-1] < "4",
        latitude=50 + table.g.str[6:].astype(int) / 7,
        weight=rng.uniform(0.2, 5, rows),
        count=table.y.round(),
        wild=np.where(np.arange(rows) % 200, table.y, 9999),
    )


@pytest.fixture
def both(monkeypatch):
    """Return a function that applies another to the model as indices, and then as an array."""

    def run(function, formula, table=None, **options):
        found = []
        for indexed in True, False:
            monkeypatch.setattr(Design, "is_sparse", lambda *_, answer=indexed: answer)
            model = lb.Regression.from_formula(
                formula, untidy() if table is None else table, **options
            )
            assert isinstance(model.data.rows.whole("").phi, Indexed) == indexed
            found.append(function(model))
        return found

    return run


@given(st.integers(0, 1000))
def test_an_indexed_matrix_acts_as_its_array_does(seed):
    rng, table = np.random.default_rng(seed), untidy(120, 5)
    terms = rng.permutation(["g", "h", "x0", "x1:g", "h:g", "year", "C(h, Sum):x2"])[: 1 + seed % 3]
    data = lb.Regression.from_formula("y ~ " + "+".join(terms), table, prior=lb.Ridge()).data
    phi, dense = data.design.indexed(data.table), data.design.columns(data.table)
    assert np.array_equal(np.asarray(phi), dense)
    centre, matrix = dense.mean(axis=0), rng.standard_normal((phi.width + 1, 4))
    Z, array = phi.affine(centre, matrix), matrix[0] + (dense - centre) @ matrix[1:]
    weights, y = rng.random(120), table.y.to_numpy()
    assert Z @ matrix[0] == pytest.approx(array @ matrix[0])
    assert y @ Z == pytest.approx(y @ array)
    assert Z.gram(weights) == pytest.approx(array.T * weights @ array)
    assert Z.squares(matrix.T) == pytest.approx(np.square(array @ matrix.T).sum(axis=1))
    few, whole = np.column_stack(Z.reduced(y, weights)), np.column_stack([array, y])
    assert few.T @ few == pytest.approx(whole.T * weights @ whole)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ 0 + g + x0", {"weights": "weight"}),
        ("y ~ x0*g + h + year + I(year**2)", {"prior": lb.Flat()}),
        ("y ~ g + region + latitude + x0", {}),
        ("y ~ s(x0, k=6) + g", {"intercept": lb.Normal(0, 1)}),
    ],
)
def test_closed_forms_are_the_same(both, formula, options):
    def answers(model):
        exact = lb.gaussian_posterior(model)
        found = exact.summary(), exact.predict(), exact.loo().elpd, lb.find_map(model).coef
        return model.aliased, np.concatenate([np.ravel(each) for each in found])

    (aliased, ours), (theirs_aliased, theirs) = both(answers, formula, **options)
    assert aliased == theirs_aliased
    assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-8, nan_ok=True)


@pytest.mark.parametrize(
    ("formula", "options", "penalty"),
    [
        ("y ~ x0 + g + year + I(year**2)", {"likelihood": lb.Laplace()}, None),
        ("count ~ g + h", {"likelihood": lb.Quantile(0.8), "prior": lb.Flat()}, None),
        ("wild ~ x0 + g + region", {"likelihood": lb.Laplace(), "weights": "weight"}, None),
        ("y ~ x0 + g", {"likelihood": lb.Laplace(), "prior": lb.Lasso()}, 20),
        ("y ~ x0 + g", {"likelihood": lb.Laplace(), "intercept": lb.Normal(0, 0.1)}, None),
        ("y ~ x0 + g + region", {"likelihood": lb.Huber(), "prior": lb.Ridge()}, 2),
        ("wild ~ x0 + g", {"likelihood": lb.StudentT()}, None),
    ],
)
def test_modes_are_the_same(both, formula, options, penalty):
    ours, theirs = both(lambda model: lb.find_map(model, penalty=penalty), formula, **options)
    assert (ours.objective, ours.sigma) == pytest.approx((theirs.objective, theirs.sigma), rel=1e-7)
    assert lb.comparisons.check_map(ours.model, ours).passed or ours.local


@pytest.mark.slow
@pytest.mark.parametrize("noise", [lb.StudentT(), lb.Quantile(0.7)], ids=repr)
@pytest.mark.parametrize("skew", [0, 3])
def test_draws_agree(both, noise, skew):
    table = untidy(4000, 12, skew)
    assert_agree(
        *both(lambda model: lb.sample(model, seed=0), "y ~ x0 + g", table, likelihood=noise)
    )


@pytest.mark.slow
@pytest.mark.parametrize("noise", [lb.Gaussian(), lb.StudentT()], ids=repr)
def test_every_call_takes_indices(both, noise, tmp_path):
    def answers(model):
        post, rows = lb.sample(model, seed=0), np.arange(300)
        post.save(tmp_path / "fit.nc")
        again = pickle.loads(pickle.dumps(lb.load(tmp_path / "fit.nc")))
        assert type(again.model.data.rows.whole("").phi) is type(model.data.rows.whole("").phi)
        post.to_arviz(log_likelihood=True), model.to_pymc(), post.kfold(2, seed=0)
        found = [again.predict(), again.loo().elpd, post.contrast("g").estimate]
        found += [post.standardized_residuals(), lb.find_map(model.take(rows), penalty=1).coef]
        found += [lb.sample(model, seed=0, cluster=np.arange(900) // 9).summary()["sd"]]
        found += [lb.regularization_path(model, [1, 30], cv=3).cv_error]
        if noise.quadratic:
            exact = lb.gaussian_posterior(model)
            found += [exact.update(untidy()[:50]).summary(), exact.equivalent_kernel(untidy()[:2])]
            found += [lb.regularization_path(model, [1, 30], cv="loo").cv_error]
            found += [lb.find_map(model, solver="sgd", penalty=1).coef]
        return found

    options = {"likelihood": noise, "prior": lb.Ridge()}
    for ours, theirs in zip(*both(answers, "y ~ x0 + g", **options), strict=True):
        assert np.ravel(ours) == pytest.approx(np.ravel(theirs), rel=0.02, abs=0.08)


def test_many_levels_take_far_less_memory_than_their_columns():
    table = many_levels(40_000, 300)
    lb.find_map(
        lb.Regression.from_formula("y ~ .", many_levels(20_000, 60), likelihood=lb.Laplace())
    )
    tracemalloc.start()
    lb.find_map(lb.Regression.from_formula("y ~ .", table, likelihood=lb.Laplace()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 8 * 40_000 * 300
