"""scikit-learn estimators. They need the extra: `pip install linbayes[sklearn]`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from linbayes.exceptions import DataWarning, ImproperPosteriorError, warn
from linbayes.inference.analytic.exact_fits import TiesError
from linbayes.inference.modes.find import find_map
from linbayes.inference.results.prediction import regression
from linbayes.inference.results.predictive import moments
from linbayes.inference.results.result import Result
from linbayes.inference.sample import sample
from linbayes.models.blocks import Stated
from linbayes.models.families.base import Likelihood
from linbayes.models.families.hyperpriors import Normal
from linbayes.models.regression import Regression
from linbayes.runtime import Array

__all__ = ["BayesianRegressor", "MAPRegressor"]


class _Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def _declare(self, X: Any, y: Any) -> Regression:
        _refuse_text(X)
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2)
        if hasattr(self, "feature_names_in_"):
            X = pd.DataFrame(X, columns=self.feature_names_in_)
        return Regression(
            X,
            y,
            likelihood=self.likelihood,
            prior=self.prior,
            basis=self.basis,
            intercept=self.intercept,
            standardize=self.standardize,
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        _refuse_text(X)
        return validate_data(self, X, reset=False)

    def _estimate(self, fit: Result, rows: Any) -> Array:
        """Return the regression function at checked rows, which may be Φ already."""
        model = fit.model
        if model.data.design.products is None and rows.dtype == np.float64 and not model.aliased:
            return regression(fit.point, rows)
        return np.array(fit.estimate(rows))


def _refuse_text(X: Any) -> None:
    """Name a table's column of labels, which scikit-learn's own error does not."""
    for name, dtype in X.dtypes.items() if isinstance(X, pd.DataFrame) else ():
        if dtype.kind == "O" and any(isinstance(value, str) for value in X[name].unique()):
            raise ValueError(
                f"The column {name!r} holds text, and the estimators take numbers. Encode it "
                "earlier in the pipeline, as by OneHotEncoder, or use lb.Regression."
            )


def _without_noise(model: Regression) -> Regression:
    """Return the model with σ fixed at a millionth of the response's spread, and say so."""
    moments = model.data.summary.plain
    sigma = 1e-6 * float(moments.sd[-1] or abs(moments.mean[-1]) or 1)
    warn(
        f"So many rows are fitted exactly that sigma cannot be learned, so it is fixed at "
        f"{sigma:.3g}. If there is noise, state it with the likelihood's scale=.",
        DataWarning,
    )
    likelihood = replace(model.likelihood, scale=sigma)
    assumed = replace(model.assumptions, likelihood=likelihood, sigma=sigma)
    return Regression.assemble(model.data, assumed, model.screening)


@dataclass(eq=False, repr=False)
class BayesianRegressor(_Regressor):
    """A regressor that predicts from the posterior of `linbayes.Regression`.

    Parameters
    ----------
    likelihood, prior, basis, intercept, standardize
        As in `linbayes.Regression`.
    draws, chains, sampler, intervals
        As in `linbayes.sample`.
    random_state : int or RandomState, optional
        By default NumPy's global generator gives the seed, as elsewhere in scikit-learn.

    Attributes
    ----------
    posterior_ : Posterior
        The whole result, with its intervals, summary and LOO.
    coef_, intercept_
        The posterior means.

    Examples
    --------
    >>> import linbayes as lb
    >>> X, y = [[x] for x in range(9)], [0.1, 0.9, 2.1, 2.9, 4.0, 5.1, 5.9, 40.0, 8.1]
    >>> fit = BayesianRegressor(lb.StudentT(), random_state=1).fit(X, y)
    >>> fit.predict([[10]]).round().tolist()
    [10.0]
    """

    likelihood: Likelihood | None = None
    prior: Stated = None
    _: KW_ONLY
    basis: Any = None
    intercept: bool | Normal = True
    standardize: bool | None = None
    draws: int = 1000
    chains: int = 4
    sampler: str = "auto"
    intervals: str | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any, cluster: Any = None) -> Self:
        """Draw from the posterior. `cluster` labels the rows that are not independent."""
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | None):
            seed = check_random_state(seed).randint(2**31 - 1)
        model, options = self._declare(X, y), (self.draws, self.chains, seed, self.sampler, False)
        try:
            self.posterior_ = sample(model, *options, intervals=self.intervals, cluster=cluster)
        except TiesError:
            raise
        except ImproperPosteriorError:
            # scikit-learn expects a regressor to fit data without noise.
            self.posterior_ = sample(_without_noise(model), *options, intervals="model")
        mean = model.problem.reported(self.posterior_.point)
        self.intercept_, self.coef_ = float(mean[0]), mean[1:]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the posterior mean and, if asked, the sd of a new observation, noise included."""
        rows = self._rows(X)
        if return_std:
            mean, sd = moments(self.posterior_, rows).to_numpy().T.copy()
            return mean, sd
        return self._estimate(self.posterior_, rows)


@dataclass(eq=False, repr=False)
class MAPRegressor(_Regressor):
    """A regressor that predicts from the exact posterior mode of `linbayes.Regression`.

    Parameters
    ----------
    likelihood, prior, basis, intercept, standardize
        As in `linbayes.Regression`.
    penalty : float, optional
        λ, as in `linbayes.find_map`. By default the prior's scale is learned.

    Attributes
    ----------
    estimate_ : Estimate
        The whole result, with its scales and its certificate.
    coef_, intercept_
        The mode.

    Examples
    --------
    >>> import linbayes as lb
    >>> X, y = [[x] for x in range(9)], [0.1, 0.9, 2.1, 2.9, 4.0, 5.1, 5.9, 40.0, 8.1]
    >>> fit = MAPRegressor(lb.Huber()).fit(X, y)
    >>> fit.predict([[10]]).round().tolist()
    [10.0]
    """

    likelihood: Likelihood | None = None
    prior: Stated = None
    _: KW_ONLY
    penalty: float | None = None
    basis: Any = None
    intercept: bool | Normal = True
    standardize: bool | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """Find the mode."""
        self.estimate_ = find_map(self._declare(X, y), penalty=self.penalty)
        self.intercept_, self.coef_ = self.estimate_.intercept, np.array(self.estimate_.coef)
        return self

    def predict(self, X: Any) -> Array:
        """Return the regression function at the mode."""
        rows = self._rows(X)
        return self._estimate(self.estimate_, rows)
