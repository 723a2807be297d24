import pickle

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

import linbayes as lb
from tests.models.samples import columns, table

DATA = table()
X, Y = DATA[["x", "z"]], DATA.y


def test_take_refits_the_state_and_keeps_the_terms():
    model = lb.Regression.from_formula("y ~ center(x) + Spline(z, 4) + g", DATA, weights="w")
    direct = lb.Regression.from_formula(model.data.design.formula, DATA[::2], weights="w")
    for held, expected in zip(
        model.take(np.arange(0, 120, 2)).data.rows.batch[:3],
        direct.data.rows.batch[:3],
        strict=True,
    ):
        assert_allclose(held, expected)
    assert model.data.take((DATA.g != "red").to_numpy()).design.terms == model.terms


def test_extend_holds_the_state():
    first = lb.Regression.from_formula("y ~ center(x) + g", DATA[:60], weights="w").data
    more = DATA[60:].query("g != 'blue'")
    both, rows = first.extend(more), pd.concat([DATA[:60], more])
    assert_allclose(both.rows.batch.phi[:, 0], rows.x - DATA.x[:60].mean())
    assert_array_equal(both.rows.batch.weights, rows.w)
    assert list(both.inputs.g) == list(rows.g)
    assert both.index.equals(rows.index)
    assert_allclose(both.summary.weighted.mean[-1], np.average(rows.y, weights=rows.w))
    assert_array_equal(first.encode(more).y, more.y)
    assert first.summary.count == 60


def test_models_pickle_with_their_functions():
    def twice(values):
        return 2 * values

    for model in (
        lb.Regression(X, Y, basis=lambda frame: frame**2),
        lb.Regression.from_formula("y ~ twice(x) + C(g, Sum) + bs(z, df=4)", DATA),
    ):
        copy = pickle.loads(pickle.dumps(model))
        assert_array_equal(copy.data.design.matrix(DATA)[0], columns(model))
