"""Extend `to_pymc()` with effects that sum to zero, and sample it with plain `pm.sample`."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import linbayes as lb

rng = np.random.default_rng(0)
schools = pd.Index([f"school {letter}" for letter in "ABCDEFGH"])
true_effects = rng.normal(0, 4, len(schools))
pupils = pd.DataFrame({"school": rng.choice(schools, 240), "hours": rng.uniform(0, 10, 240)})
position = schools.get_indexer(pupils["school"])
pupils["score"] = 50 + 2 * pupils["hours"] + true_effects[position] + 3 * rng.standard_t(4, 240)

regression = lb.Regression.from_formula("score ~ hours", pupils, likelihood=lb.StudentT())

with regression.to_pymc() as base:
    base.add_coord("school", schools)
    school = pm.Data("school_of_pupil", position, dims="obs")
    spread = pm.HalfNormal("spread", 10)
    # Effects that sum to zero leave the intercept as the mean over these schools.
    effect = pm.ZeroSumNormal("effect", spread, dims="school")
    mean = base["intercept"] + base["X"] @ base["w"] + effect[school]

with pm.do(base, {"mu": mean}):
    trace = pm.sample(chains=4, nuts_sampler="nutpie", random_seed=1, quiet=True)

print(az.summary(trace, var_names=["intercept", "w", "sigma", "nu", "spread"]))
estimates = trace["posterior"]["effect"].mean(["chain", "draw"])
print(pd.DataFrame({"true": true_effects - true_effects.mean(), "estimate": estimates}, schools))
print("divergences:", int(trace["sample_stats"]["diverging"].sum()))
