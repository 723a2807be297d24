"""Imports run one way, and heavy libraries load only when a call needs them."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import linbayes as lb

PACKAGE = Path(lb.__file__).parent
SHARED = {"exceptions", "runtime"}
MAY_IMPORT = {
    "exceptions": set(),
    "linking": set(),
    "caching": set(),
    "runtime": {"caching", "linking"},
    "models": {"models"},
    "inference": {"models", "inference"},
    "comparisons": {"models", "inference", "comparisons"},
    "plots": {"models", "inference", "comparisons", "plots"},
    "sklearn": {"models", "inference"},
}


def imported(path):
    """Yield every module of the package that a file imports, at any depth."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name for name in names if name.startswith("linbayes."))


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    paths = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    assert paths
    for path in paths:
        assert {name.split(".")[1] for name in imported(path)} <= MAY_IMPORT[layer] | SHARED, path


def test_the_cvxpy_check_shares_no_solver_code():
    for name in ("losses", "convex", "restated"):
        names = list(imported(PACKAGE / "comparisons" / f"{name}.py"))
        assert not [name for name in names if ".inference." in name or ".problem" in name]


def loaded_by(code):
    script = f"import sys, linbayes as lb\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True, text=True
    )
    return set(done.stdout.split())


def test_importing_loads_no_heavy_library():
    assert not loaded_by("") & {"numpy", "scipy", "pandas", "numba"}


def test_a_fit_loads_only_what_it_uses():
    code = """
model = lb.Regression(range(9), [1, 3, 2, 5, 4, 7, 6, 9, 9], likelihood=lb.StudentT())
lb.sample(model, seed=0).summary(), lb.find_map(model)
"""
    assert not loaded_by(code) & {"pymc", "cvxpy", "matplotlib", "sklearn", "dask", "arviz"}


def test_every_public_name_resolves():
    for module in (lb, lb.plots, lb.comparisons):
        assert all(getattr(module, name) for name in module.__all__)
