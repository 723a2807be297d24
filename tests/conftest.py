import os
from collections import defaultdict
from itertools import count
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

# Two processes that add to PyTensor's cache at once can file one's code under the other's
# signature, and every later use of it then fails. So each xdist worker has a cache of its own.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    cache = Path(__file__).parents[1] / ".pytensor_cache" / worker
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir='{cache}'"

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run the long grids whole")


def pytest_collection_modifyitems(config, items):
    def is_kept(item, counts):
        marker = item.get_closest_marker("one_case_in")
        return not marker or next(counts[item.function]) % marker.args[0] == 0

    if not config.getoption("--all-cases"):
        counts = defaultdict(count)
        items[:] = [item for item in items if is_kept(item, counts)]


@pytest.fixture
def dependent(monkeypatch):
    """Leave nearly normal posteriors to the samplers that independent proposals would forestall."""
    monkeypatch.setattr("linbayes.inference.sampling.driver.independence.warm_up", lambda *_: None)


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data sets and published figures."""
    if not (folder := os.environ.get("LINBAYES_REFERENCE")):
        pytest.skip("LINBAYES_REFERENCE is not set")
    return Path(folder)
