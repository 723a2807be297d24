"""Imports run one way, and heavy libraries load only when a call needs them."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import linbayes as lb

PACKAGE = Path(lb.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
    if path.stem != "__init__"
}
# Each may import only from itself and from those before it.
LAYERS = [
    *("exceptions", "arguments", "progress", "runtime", "triangles", "jit"),
    *("models.families", "models.data", "models.design", "models"),
    *("inference.diagnostics", "inference.storage", "inference.results", "inference.starts"),
    *("inference.analytic", "inference.sampling.kernels", "inference.sampling"),
    "inference.tempering",
    *("inference.modes.solvers", "inference.modes", "inference", "comparisons", "plots", "sklearn"),
]


def imported(module):
    """Yield each module of the package that a module names: in functions and for typing too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("lb", "linbayes"):
            names = [getattr(getattr(lb, node.attr, None), "__module__", None)]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name for name in names if name in MODULES)


GRAPH = {module: set(imported(module)) for module in MODULES}


def reached(module):
    found = set(GRAPH[module])
    while more := set().union(*(GRAPH[name] for name in found)) - found:
        found |= more
    return found


def layer(module):
    return max((name for name in LAYERS if f"{module}.".startswith(f"linbayes.{name}.")), key=len)


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_folders_import_one_way():
    # runtime hands numba the compilers, which import nothing of ours.
    backwards = [
        (module, name)
        for module in GRAPH.keys() - {"linbayes.runtime"}
        for name in GRAPH[module]
        if LAYERS.index(layer(name)) > LAYERS.index(layer(module))
    ]
    assert not backwards


def test_no_folder_is_crowded():
    assert max(Counter(path.parent for path in MODULES.values()).values()) <= 12


@pytest.mark.parametrize("name", ["convex", "losses", "restated"])
def test_the_cvxpy_check_reaches_no_solver_code(name):
    module = f"linbayes.comparisons.{name}"
    assert not [other for other in reached(module) if ".inference." in other]
    assert "linbayes.models.problem" not in GRAPH[module]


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
