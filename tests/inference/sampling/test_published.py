"""Posteriors that others computed and published."""

import json

import numpy as np
import pandas as pd
import pytest

import linbayes as lb
from tests.catalogue import diabetes

pytestmark = pytest.mark.reference

FLAT = lb.HalfNormal(1e12)  # stands in for a flat prior on σ
# The scale of σ, the prior on the weights and the intercept, where they are not all flat.
STATED = {
    "kidiq-kidscore_momiq": (lb.HalfCauchy(2.5), lb.Flat(), True),
    "sblri-blr": (lb.HalfNormal(10), lb.Ridge(scale=10), False),
    "arK-arK": (lb.HalfCauchy(2.5), lb.Ridge(scale=10), lb.Normal(0, 10)),
    "kilpisjarvi_mod-kilpisjarvi": (FLAT, lb.Ridge(scale=1 / 30), lb.Normal(9.3129032258, 100)),
}


def test_posteriordb(reference):
    posteriors = json.loads((reference / "posteriordb/reference.json").read_text())
    assert len(posteriors) >= 10
    for name, truth in posteriors.items():
        scale, prior, intercept = STATED.get(name, (FLAT, lb.Flat(), True))
        table = pd.read_csv(reference / "posteriordb" / truth["data"])
        model = lb.Regression.from_formula(
            truth["formula"],
            table,
            likelihood=lb.Gaussian(scale=scale),
            prior=prior,
            intercept=intercept,
        )
        post = lb.sample(model, 4000, seed=0)
        found = pd.DataFrame(post.stacked().reshape(16_000, -1), columns=post.labels)
        found = found[[*(c.replace("Intercept", "intercept") for c in truth["columns"]), "sigma"]]
        mean, sd = (np.append(truth[f"coef_{k}"], truth[f"sigma_{k}"]) for k in ("mean", "sd"))
        assert np.abs((found.mean() - mean) / sd).max() < 0.1, name
        assert np.abs(found.std() / sd - 1).max() < 0.1, name


def test_park_and_casella(reference):
    published = json.loads((reference / "published.json").read_text())["park_casella_2008"]
    likelihood, prior = lb.Gaussian(scale=54.3), lb.Lasso(scale=54.3 / 0.237)
    model = lb.Regression(*diabetes(scaled=True), likelihood=likelihood, prior=prior)
    weights = lb.sample(model, 20_000, seed=0).draws["w"].reshape(-1, 10)
    # The figure is read to about ±1 and has Monte Carlo error of its own: allow 0.1 sd more.
    for key, share in (("lower_95", 0.025), ("median", 0.5), ("upper_95", 0.975)):
        gap = np.quantile(weights, share, axis=0) - published["figure2_digitised"][key]
        assert np.all(np.abs(gap) < 1 + 0.1 * weights.std(axis=0)), key
