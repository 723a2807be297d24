"""Tables with a factor of many levels."""

import numpy as np
import pandas as pd


def many_levels(rows, levels, seed=0, skew=0.0):
    """Five inputs, a factor `g` whose k-th level has a share k^−skew of the rows, and t₃ noise."""
    rng = np.random.default_rng(seed)
    shares, X = np.arange(1, levels + 1) ** -float(skew), rng.standard_normal((rows, 5))
    codes = rng.choice(levels, rows, p=shares / shares.sum())
    y = X @ rng.standard_normal(5) + rng.standard_normal(levels)[codes] + rng.standard_t(3, rows)
    table = pd.DataFrame(X, columns=[f"x{j}" for j in range(5)])
    return table.assign(g=np.char.add("level ", codes.astype(str)), y=y)
