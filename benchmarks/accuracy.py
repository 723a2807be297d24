"""How often default intervals hold the truth."""

from tests.cases.coverage import NOISES, coverage


def quantile_coverage():
    for noise in NOISES:
        for rows in (300, 2000):
            row = {"Noise": noise, "Rows": f"{rows:,}"}
            for q in (0.1, 0.5, 0.9):
                covered, width = coverage(q, noise, rows, 400, progressbar=False)
                row[f"q = {q}"] = f"{covered.mean():.1%} ({covered.min():.1%}), {width.max():.2f}"
            yield row
