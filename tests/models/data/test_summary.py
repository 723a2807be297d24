from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linbayes.models.data.rows import Batch
from linbayes.models.data.summary import Summary


@given(
    rows=st.integers(1, 300),
    columns=st.integers(0, 12),
    size=st.integers(1, 300),
    offset=st.sampled_from([0, 2**30]),
    weighted=st.booleans(),
)
def test_merged_blocks_give_the_scatter_of_all_rows(rows, columns, size, offset, weighted):
    rng = np.random.default_rng(rows)
    # Multiples of 1/1024 stay exact under the offset, so any lost digit is the summary's fault.
    data = np.sort(np.round(1024 * rng.standard_normal((rows, columns + 1))) / 1024, axis=0)
    weights = rng.uniform(0.1, 5, rows) if weighted else None
    batch = Batch(data[:, :-1] + offset, data[:, -1] + offset, weights)
    summary = reduce(Summary.merge, map(Summary.of, batch.split(size)))

    shares = weights if weighted else np.ones(rows)
    mean = shares @ data / shares.sum()
    scatter = (data - mean).T * shares @ (data - mean)
    root = summary.weighted.root
    assert root.T @ root == pytest.approx(scatter, rel=1e-11, abs=1e-11)
    assert summary.weighted.mean == pytest.approx(mean + offset, rel=1e-14, abs=1e-13)
    assert summary.plain.sd == pytest.approx(data.std(axis=0), abs=1e-12)
    assert summary.count == rows


def test_a_nearly_perfect_fit_keeps_its_residual():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 3))
    y = X.sum(axis=1) + 1e-9 * rng.standard_normal(500)
    rss = np.linalg.lstsq(np.column_stack([np.ones(500), X]), y)[1][0]
    assert Summary.of(Batch(X, y)).plain.root[-1, -1] ** 2 == pytest.approx(rss, rel=1e-5, abs=0)
