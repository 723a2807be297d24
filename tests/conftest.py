import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data sets and published figures."""
    if not (folder := os.environ.get("LINBAYES_REFERENCE")):
        pytest.skip("LINBAYES_REFERENCE is not set")
    return Path(folder)
