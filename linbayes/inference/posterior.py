"""`Posterior`: the methods that users call on draws, such as `summary`, `predict` and `loo`."""

from dataclasses import dataclass
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from linbayes.arguments import choice, count, probability
from linbayes.inference import refits
from linbayes.inference.results import export, folds, predictive, scores
from linbayes.inference.results.draws import Draws
from linbayes.inference.results.quantiles import sorted_bounds
from linbayes.inference.results.questions.back_transform import asked_for
from linbayes.inference.results.result import listed_rows, robust_sd, tabulate
from linbayes.progress import shows_progress
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Draws):
    """Draws from the posterior of `model`, as `linbayes.sample` returns them.

    `draws` has each variable's, in the data's units. `sampler` names the method that made them, and
    `intervals` says whether they have the model's covariance or the robust one.
    """

    has_intervals = True

    def summary(self, prob: float = 0.95, *, all: bool = False) -> pd.DataFrame:
        """Return a table with a row for the intercept, each term and each free scale.

        Its columns are `mean`, `sd`, `ci_lower` and `ci_upper` (the equal-tailed interval of
        probability `prob`), `ess_bulk`, `ess_tail` and `r_hat`; and `aliased`, if any term is.
        `all=True` adds the weights of smooths, and the group effects.
        """
        columns = self._columns(self.stacked(effects=False), 0, probability("prob", prob))
        table = tabulate(pd.DataFrame(columns, list(self.labels[: self.ordinary])), self.model, all)
        return self._with_effects(table, prob) if all else table

    def _columns(self, draws: Array, start: int, prob: float) -> dict[str, Any]:
        """Summarise the draws of the `labels` from `start` on."""
        values = np.ascontiguousarray(draws.reshape(len(self.flat), -1).T)
        lower, upper = sorted_bounds(values, prob).T
        moments = {"mean": values.mean(axis=1), "sd": values.std(axis=1, ddof=1)}
        checks = {k: v[start : start + len(values)] for k, v in self.diagnostics._asdict().items()}
        return moments | {"ci_lower": lower, "ci_upper": upper} | checks

    def _effect_columns(self, position: int, prob: float) -> dict[str, Any]:
        start = self.ordinary + sum(own[0, 0].size for own in self.effects[:position])
        return self._columns(self.effects[position], start, prob)

    @shows_progress("Predicting")
    def predict(
        self,
        new: Any = None,
        prob: float = 0.95,
        *,
        weights: Any = None,
        groups: bool = True,
        back_transform: bool = False,
        progressbar: bool = True,
    ) -> Any:
        """Predict new rows, with equal-tailed intervals. The same rows always give the same answer.

        Parameters
        ----------
        new : array or table, optional
            The rows, as the model was given them; by default the training rows. Any number of them
            is worked through in batches, and Dask's give a lazy result.
        prob : float
            The probability of each interval.
        weights : number, array or the name of a column, optional
            Precisions: a new observation has the noise scale σ/√weight. By default they are the
            table's own, if it has the model's column of weights, and else the median weight.
        groups : bool
            Whether to add the group effects: a known level's own, and for a new level a draw from
            the population. False gives the population's regression, and needs no grouping column.
        back_transform : bool
            Undo a log or a square root of the response in each draw. `estimate` is then of y's
            median, or its quantile. Under Gaussian noise a column `mean` is added.
        progressbar : bool
            Whether a call that lasts over two seconds shows a bar.

        Returns
        -------
        DataFrame
            On the rows' index: `estimate`, the posterior mean of the regression function;
            `ci_lower` and `ci_upper`, its interval; `pi_lower` and `pi_upper`, that of a new
            observation.
        """
        rows = self.model.data if new is None else new
        back = asked_for(self.model.data.design, back_transform)
        return predictive.intervals(self, rows, probability("prob", prob), weights, groups, back)

    @shows_progress("Predicting")
    def predictive_draws(
        self,
        new: Any = None,
        draws: int | None = None,
        *,
        noise: bool = True,
        weights: Any = None,
        seed: Any = None,
        groups: bool = True,
        back_transform: bool = False,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Simulate new observations: a table on the rows' index with a column for each draw.

        A column comes from one posterior draw, so sums and differences of rows are right too.
        More than 2 GB is refused.

        Parameters
        ----------
        new, weights, groups, back_transform, progressbar
            As in `predict`.
        draws : int, optional
            By default one for each posterior draw, in order.
        noise : bool
            False gives draws of the regression function.
        seed : int or Generator, optional
        """
        rows = self.model.data if new is None else new
        size = len(self.flat) if draws is None else count("draws", draws)
        back = asked_for(self.model.data.design, back_transform)
        table = predictive.simulate(self, rows, size, noise, weights, seed, groups)
        return pd.DataFrame(back(table.to_numpy()), table.index) if back else table

    def curves(self, new: Any, n: int = 20, seed: Any = None) -> Any:
        return self.predictive_draws(new, n, noise=False, seed=seed)

    def standardized_residuals(self) -> pd.Series[float]:
        """Return the residuals less the fitted noise's median, over its MAD/0.6745."""
        noise = predictive.even_noise(self)
        return (self._residuals() - np.median(noise)) / robust_sd(noise)

    def to_frame(self, *, all: bool = False) -> pd.DataFrame:
        """Return the draws, indexed by chain and draw, with a column for each row of `summary`.

        Examples
        --------
        >>> import linbayes as lb
        >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
        >>> float((lb.sample(model, seed=1).to_frame()["x0"] > 1).mean())
        1.0
        """
        choice("all", all, True, False)
        values = self.stacked(effects=all).reshape(len(self.flat), -1)
        index = pd.MultiIndex.from_product(
            [range(x) for x in self.working.shape[:2]], names=["chain", "draw"]
        )
        table = pd.DataFrame(values, index, list(self.labels[: values.shape[1]]), copy=False)
        return table if all else table.loc[:, listed_rows(self.ordinary, self.model)]

    @shows_progress("Leaving one out")
    def loo(self, *, refit: bool = True, progressbar: bool = True) -> Any:
        """Return the log density of each row, as predicted from the others.

        It is found by PSIS (Vehtari et al. 2017), in batches. Each row whose Pareto k is too high
        for that is then left out in a refit, under the same priors. If there are over 50, or their
        number × rows × coefficients × thinning is over 2 × 10⁷, none is, and a warning names
        `kfold`. `refit=False` is plain PSIS, as in `az.loo`.

        Returns
        -------
        arviz.ELPDData
            With `elpd`, `se` and `p`; and by row `elpd_i`, `pareto_k` and `refitted`.
        """
        choice("refit", refit, True, False)
        return refits.loo(self.unadjusted, refit)

    def kfold(
        self, k: int = 10, groups: Any = None, seed: Any = None, *, progressbar: bool = True
    ) -> Any:
        """Return the log density of each row, as predicted by a refit without its fold.

        Parameters
        ----------
        k : int
            The number of folds. Each refit keeps the model's columns and priors.
        groups : array, Series or the name of a column, optional
            A label for each row. Rows with the same label are left out together, so that a level
            of a group term is predicted as a new one.
        seed : int or Generator, optional
            For the folds and the refits. Give the same to fits that you will compare.

        Returns
        -------
        arviz.ELPDData
            With `elpd`, `se` and `p`; and by row `elpd_i` and `folds`.
        """

        def refit(model: Any, rows: Any, rng: Any) -> Array:
            return scores.log_densities(refits.refitted(self, model, rng), rows)

        within = partial(scores.log_densities, self.unadjusted)
        return folds.kfold(self.model, within, refit, k, groups, seed, progressbar)

    def outlier_scores(self) -> pd.Series[float]:
        """Return how far each training row lies from the fit, in robust standard deviations.

        The score is 0.6745·|√weight·r − m|/d, with r the mean residual, and m and d the median and
        MAD of the fitted noise. Under normal noise 3 in 1,000 rows score above 3. Use a robust
        likelihood: outliers inflate a Gaussian fit's σ, and so hide each other.
        """
        return self.standardized_residuals().abs().rename("outlier_score")

    def r2(self) -> pd.Series[float]:
        """Return the draws of the Bayesian R² = var(μ)/(var(μ) + var(y − μ)) (Gelman et al. 2019).

        The variances are over the training rows, with their weights, and leave out any offset.
        """
        return scores.r2(self)

    def to_arviz(
        self,
        log_likelihood: bool = False,
        predictive: bool = False,
        *,
        prior: bool = False,
        seed: Any = None,
    ) -> Any:
        """Return an `xarray.DataTree` in ArviZ's layout, with the inputs as `constant_data`.

        Parameters
        ----------
        log_likelihood : bool
            Add each training row's under each draw.
        predictive : bool
            Add `posterior_predictive`, and the regression function as the posterior's `mu`.
        prior : bool
            Add `prior` draws and the `log_prior`; with `predictive`, `prior_predictive` too.
        seed : int or Generator, optional
            For the predictive and prior draws. An array of rows × draws is refused above 2 GB.
        """
        return export.to_arviz(self, log_likelihood, predictive, prior, seed)

    def _display(self) -> tuple[str, pd.DataFrame]:
        chains, length, _ = self.working.shape
        model = self.model
        priors = " + ".join(dict.fromkeys(block.kind for block in model.assumptions.blocks))
        heading = (
            f"Posterior of {model.data.design.response}: {model.likelihood!r} noise, "
            f"{priors} prior, {model.problem.count:,} rows\n"
            f"{chains} x {length:,} draws by {self.sampler}; 95% {self.intervals} intervals"
            + (f", for {self.clusters:,} clusters" if self.clusters else "")
        )
        table = self.summary()
        styles = {"ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}", "aliased": "{}"}
        return heading, table.apply(lambda part: part.map(styles.get(part.name, "{:.5g}").format))

    def __repr__(self) -> str:
        heading, table = self._display()
        return f"{heading}\n{table.to_string(max_rows=40)}"

    def _repr_html_(self) -> str:
        heading, table = self._display()
        return f"<pre>{escape(heading)}</pre>{table.to_html(max_rows=40)}"
