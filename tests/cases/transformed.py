"""Simulated tables whose response is linear in its log or its square root."""

import numpy as np
import pandas as pd

import linbayes as lb


def back_transformed_coverage(method, transform, trials):
    """Return how often 95% intervals hold a median, a new y and a contrast, in y's units."""
    undo, covered = np.exp if transform == "np.log" else np.square, []
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"x": rng.normal(size=80), "treated": np.arange(80) % 2})
        base = 5 + 0.5 * table.x
        mu = base + 0.4 * table.treated
        table["y"] = undo(mu + rng.normal(0, 0.6, 80))
        fit = method(lb.Regression.from_formula(f"{transform}(y) ~ x + treated", table[:40]))
        bands = fit.predict(table[40:], back_transform=True)
        found, truth = fit.contrast("treated", back_transform=True), undo(base + 0.4) - undo(base)
        median = undo(mu[40:]).between(bands.ci_lower, bands.ci_upper).mean()
        new = table.y[40:].between(bands.pi_lower, bands.pi_upper).mean()
        covered.append(
            [median, new, found.ci_lower.item() < truth[:40].mean() < found.ci_upper.item()]
        )
    return np.mean(covered, axis=0)
