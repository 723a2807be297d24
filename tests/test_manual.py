"""Every example, every code block of the manual and every docstring example runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import linbayes as lb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def case(path, code):
    """Leave to CI whatever has PyMC compile a model."""
    slow = re.search(r"pymc|nuts|check_posterior|check_calibration", code)
    return pytest.param(path, id=path.name, marks=[pytest.mark.slow] if slow else [])


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("path", [case(path, path.read_text("utf-8")) for path in EXAMPLES])
def test_example_runs_and_shows_something(path, capsys, tmp_path):
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed or list(tmp_path.glob("*.png"))


@pytest.mark.parametrize("page", [case(p, "".join(blocks(p))) for p in PAGES if blocks(p)])
def test_code_blocks_run_in_order(page):
    namespace = {"__name__": "manual"}
    for block in blocks(page):
        exec(compile(block, str(page), "exec"), namespace)
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_worked_likelihood_is_the_one_in_the_package(tmp_path):
    text = (ROOT / "docs/add-a-likelihood.md").read_text(encoding="utf-8")
    module = tmp_path / "worked.py"  # numba caches only what has a file
    module.write_text(re.search(r"```py\n(.*?)```", text, re.S)[1])
    worked, z = runpy.run_path(str(module))["Logistic"](), np.linspace(-9, 9, 7)
    assert worked.log_density(z) == pytest.approx(lb.Logistic().log_density(z))
    assert worked.slope(z) == pytest.approx(lb.Logistic().slope(z))


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    names = [*lb.__all__, *lb.plots.__all__, *lb.comparisons.__all__]
    assert not [name for name in names if not re.search(rf"\b{name}\b", text)]


@pytest.mark.slow
def test_docstring_examples():
    modules = pkgutil.walk_packages(lb.__path__, "linbayes.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 20
    assert not sum(result.failed for result in results)
