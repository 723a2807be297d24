import os
import subprocess
import sys

import pytest

SCRIPT = """
import hashlib
import numpy as np
import linbayes as lb

rng = np.random.default_rng(0)
X = rng.standard_normal((400, 11))
y = X[:, 0] + rng.standard_t(3, 400)
for likelihood, prior in (lb.Gaussian(), lb.Ridge()), (lb.Quantile(0.8), lb.Lasso()):
    post = lb.sample(lb.Regression(X, y, likelihood=likelihood, prior=prior), seed=0)
    print(hashlib.sha256(post.stacked().tobytes()).hexdigest())
"""


@pytest.mark.slow
def test_the_run_that_compiles_gives_the_draws_of_later_runs(tmp_path):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment).split()

    first = run()
    assert len(first) == 2 and any(tmp_path.rglob("*.nbc"))
    assert run() == first
