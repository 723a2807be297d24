"""MkDocs hooks: add the pages that live outside `docs/`, and the reference of public names."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import linbayes as lb
from linbayes import sklearn

ROOT = Path(__file__).parent.parent


def reference():
    parts = ["# Reference"]
    for module in lb, lb.comparisons, lb.plots, sklearn:
        parts.append(f"## `{module.__name__}`")
        for value in filter(callable, (getattr(module, name) for name in module.__all__)):
            path = f"{value.__module__}.{value.__name__}"
            parts.append(f"::: {path}\n    options:\n      heading_level: 3")
    return "\n\n".join(parts)


def on_files(files, config):
    pages = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
    for linked in *ROOT.glob("examples/*.py"), ROOT / "linbayes/models/families/logistic.py":
        pages[linked.relative_to(ROOT).as_posix()] = linked
    for name, source in pages.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))
    files.append(File.generated(config, "reference.md", content=reference()))
    return files


def on_page_markdown(markdown, **_):
    """Links are written for the repository. On the site, all the pages share one folder."""
    return re.sub(r"\]\((docs/|\.\./)", "](", markdown).replace("(CHANGELOG.md", "(changelog.md")
