"""A smooth warns when its k is too small, and only then."""

import warnings

import numpy as np
import pandas as pd
import pytest

import linbayes as lb


def wave(cycles, rows=400, seed=0, growth=0):
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, rows))
    y = np.sin(2 * np.pi * cycles * x) + rng.normal(0, 0.3 + growth * x)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": np.arange(rows) % 2})


@pytest.mark.parametrize(
    ("terms", "cycles"),
    [
        ("s(x, k=5)", 3),
        ("s(x)", 12),
        ("s(x)", 20),
        ("s(x, k=6, period=1)", 4),
        ("s(x, k=6, by=g)", 4),
        ("s(x, z, k=8)", 2),
    ],
)
@pytest.mark.parametrize("method", [lb.gaussian_posterior, lb.find_map, lb.sample])
def test_too_few_columns_warn(terms, cycles, method):
    with pytest.warns(lb.DataWarning, match=r"s\(x.*Raise k"):
        method(lb.Regression.from_formula(f"y ~ {terms}", wave(cycles)))


@pytest.mark.parametrize(
    ("shape", "noise"), [("peak", lb.Gaussian()), ("edge", lb.Gaussian()), ("peak", lb.StudentT())]
)
def test_one_missed_feature_warns(shape, noise):
    rows = wave(0)
    rows["y"] += (
        30 * np.exp(-(((rows.x - 0.5) / 0.03) ** 2)) if shape == "peak" else 1 / (rows.x + 0.02)
    )
    with pytest.warns(lb.DataWarning, match="Raise k"):
        lb.sample(lb.Regression.from_formula("y ~ s(x)", rows, likelihood=noise), seed=0)


def test_chunks_and_robust_noise_warn_too():
    rows = wave(3)
    model = lb.Regression.from_chunks(
        lambda: [rows], formula="y ~ s(x, k=5)", likelihood=lb.Quantile(0.8)
    )
    with pytest.warns(lb.DataWarning, match="Raise k"):
        lb.sample(model, seed=0)


def test_enough_columns_do_not_warn_however_uneven_the_noise():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(60):
            rows = wave(seed % 4, [30, 400, 3000][seed % 3], seed, growth=seed % 5)
            lb.gaussian_posterior(lb.Regression.from_formula("y ~ s(x) + s(z)", rows))
            if len(rows) == 400:
                lb.find_map(
                    lb.Regression.from_formula("y ~ s(x)", rows, likelihood=lb.Quantile(0.9))
                )
    assert not caught
