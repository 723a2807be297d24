"""From a real table to checked posteriors and a credible-interval plot, saved as quickstart.png.

The table holds share prices from Yahoo Finance, and comes with matplotlib. The model explains
Xerox's monthly return by the returns of the market and of four other companies.
"""

import pandas as pd
from matplotlib import cbook

import linbayes as lb

with cbook.get_sample_data("Stocks.csv") as file:
    prices = pd.read_csv(file, comment="#", index_col="Date")
prices = prices.rename(columns={"^GSPC": "SP500"})[["XRX", "SP500", "IBM", "AAPL", "MSFT", "ADBE"]]
returns = 100 * prices[prices.index.str.endswith("-01")].pct_change().dropna()

formula = "XRX ~ SP500 + IBM + AAPL + MSFT + ADBE"
gaussian = lb.Regression.from_formula(formula, returns)
robust = lb.Regression.from_formula(formula, returns, likelihood=lb.Laplace(), prior=lb.Lasso())
print(robust, end="\n\n")

fits = {"Gaussian": lb.sample(gaussian, seed=1), "robust lasso": lb.sample(robust, seed=1)}
for post in fits.values():
    print(post, end="\n\n")

# The mode against cvxpy, and the closed form against NUTS on the PyMC model, which has to compile.
print(lb.comparisons.check_map(robust), end="\n\n")
print(lb.comparisons.check_posterior(gaussian, seed=1), end="\n\n")

lb.plots.coefficients(fits).figure.savefig("quickstart.png", dpi=110)
print("Saved quickstart.png")
