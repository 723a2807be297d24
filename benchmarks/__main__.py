"""Print our figures beside the peers' as Markdown tables: all of them, or the named ones."""

import argparse
import importlib

TABLES = {
    "posteriors": "sampling.grid",
    "tables": "sampling.real_tables",
    "mcmcpack": "sampling.mcmcpack",
    "coverage": "accuracy.quantile_coverage",
    "smooths": "smooths.run",
    "additive": "smooths.accuracy",
    "quantiles": "smooths.quantiles",
    "groups": "groups.run",
    "levels": "groups.coverage",
    "modes": "modes.run",
    "cliffs": "cliffs.run",
    "evidence": "calls.evidence",
    "calls": "calls.run",
    "questions": "questions.run",
    "startup": "processes.startup",
    "large": "processes.large",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tables", nargs="*", choices=list(TABLES))
for name in parser.parse_args().tables or TABLES:
    module, function = TABLES[name].split(".")
    print(f"\n## {name}\n")
    for k, row in enumerate(getattr(importlib.import_module(f"benchmarks.{module}"), function)()):
        if k == 0:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(map(str, row.values())), "|", flush=True)
