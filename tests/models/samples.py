"""A table with every kind of column, for the tests of reading and saving data."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose


def table(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.uniform(1, 3, rows),
            "g": rng.choice(["red", "blue", "grey"], rows),
            "h": rng.choice(["u", "v"], rows),
            "k": rng.integers(3, 6, rows),
            "w": rng.uniform(0.5, 2, rows),
        }
    )
    return data.assign(
        y=3 + data.x + np.sin(2 * data.z) + (data.g == "red") + rng.normal(size=rows)
    )


def columns(model):
    return model.data.rows.whole("a test").phi


def least_squares(model):
    """The intercept and weights on Φ, from the summary alone."""
    problem = model.problem
    return problem.reported(problem.working(np.linalg.lstsq(*problem.reduced)[0]))


CUTS = [0, 0, 40, 41, 41, 190, 300]
FORMULA = "y ~ g * scale(x) + Spline(z, 5) + C(k) + np.log(z):h"


def sorted_table():
    """Rows in order of z, with a level that appears only in the last few."""
    data = table(300).sort_values("z", ignore_index=True)
    data.loc[290:, "g"] = "amber"
    return data


def assert_same_data(model, expected):
    """Compare a model's terms, its least-squares fit and the rows that a pass meets, in order."""
    assert model.terms == expected.terms
    assert model.problem.count == expected.problem.count
    assert_allclose(least_squares(model), least_squares(expected), rtol=1e-9)
    rows = model.data.rows.reduce(lambda b: [np.c_[b.phi, b.y]], lambda a, b: a + b, "Reading")
    batch = expected.data.rows.whole("a test")
    assert_allclose(np.vstack(rows), np.c_[batch.phi, batch.y], atol=1e-12)
