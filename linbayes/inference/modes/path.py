"""The mode as a function of the penalty, and the choice of a penalty by cross-validation."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from linbayes.exceptions import ConvergenceWarning, warn
from linbayes.inference.modes.find import TOLERANCE, check_has_mode, check_penalty
from linbayes.inference.modes.fitting import Fitting
from linbayes.inference.modes.grid import default_penalties, further_penalties
from linbayes.inference.modes.penalties import follow
from linbayes.inference.modes.scales.rules import penalised_scales
from linbayes.inference.modes.validation import (
    folds,
    has_exact_loo,
    held_out,
    held_out_error,
    leave_one_out,
)
from linbayes.inference.results.result import Result, term_index
from linbayes.models.regression import Regression, refuse_groups
from linbayes.progress import shows_progress
from linbayes.runtime import Array, freeze


@dataclass(frozen=True, eq=False, repr=False)
class RegularizationPath(Result):
    """The modes of a model along a sequence of penalties.

    Attributes
    ----------
    penalties : array
        Each λ, as `find_map(penalty=)` takes it.
    coefficients : array
        A row for each penalty: the intercept, then the weights. `coefs` labels the weights.
    sigma, nu : float or None
        The scales of the noise, which are the same along the path and in every fold.
    cv_error, cv_se : array or None
        The mean held-out squared error (under other noise than Gaussian, the mean loss) for each
        penalty, and its standard error. The mean loss leaves out the part of a gross outlier's
        loss that no penalty changes.
    """

    penalties: Array
    coefficients: Array
    sigma: float
    nu: float | None
    cv_error: Array | None
    cv_se: Array | None
    other_scales: dict[str, float] = field(default_factory=dict)

    @property
    def _learned(self) -> dict[str, Any]:
        penalised = dict.fromkeys(b.name for b in self.model.assumptions.blocks if b.penalised)
        return {"sigma": self.sigma, "nu": self.nu} | penalised | self.other_scales

    @property
    def coefs(self) -> pd.DataFrame:
        """The weights in the data's units: a row for each penalty, and a column for each term."""
        labels = pd.Index(self.penalties, name="penalty"), term_index(self.model.terms)
        return pd.DataFrame(self.coefficients[:, 1:], *labels)

    @property
    def intercepts(self) -> Array:
        """The intercept for each penalty."""
        return self.coefficients[:, 0]

    @property
    def point(self) -> Array:
        raise TypeError(
            "This needs a single fit, and a RegularizationPath has one for each penalty. Choose "
            "one by lb.find_map(path.model, penalty=...), or draw them all by lb.plots.path(path)."
        )

    def predict(self, new: Any = None, *, groups: bool = True, back_transform: bool = False) -> Any:
        """Return the regression function at new rows, with a column for each penalty."""
        working = self.coefficients
        if (expansion := self.model.data.design.expansion) is not None:
            working = np.linalg.solve(expansion, working.T).T
        return self._evaluate(
            working, (), new, groups, back_transform, columns=self.penalties.tolist()
        )

    @property
    def best(self) -> float | None:
        """The penalty with the least cross-validated error, or None without `cv`."""
        return self._largest_within(0)

    @property
    def sparsest(self) -> float | None:
        """The largest penalty within one standard error of the best, or None without `cv`."""
        return self._largest_within(1)

    def _largest_within(self, errors: int) -> float | None:
        if self.cv_error is None or self.cv_se is None:
            return None
        least = np.argmin(self.cv_error)
        limit = self.cv_error[least] + errors * self.cv_se[least]
        return float(self.penalties[self.cv_error <= limit].max())

    def __repr__(self) -> str:
        lines = [
            f"Path of {self.model.likelihood!r} × {self.model.assumptions.description}: "
            f"{len(self.penalties)} penalties from {self.penalties.max():.4g} to "
            f"{self.penalties.min():.4g}"
        ]
        for name, penalty in (("best", self.best), ("sparsest", self.sparsest)):
            if penalty is not None:
                used = np.count_nonzero(self.coefficients[np.argmax(self.penalties == penalty), 1:])
                lines.append(f"{name} {penalty:.4g}, with {used} of {len(self.model.terms)} terms")
        return "\n".join(lines)


@shows_progress("Following the path")
def regularization_path(
    model: Regression,
    penalties: Any = None,
    cv: Any = None,
    *,
    seed: Any = 0,
    progressbar: bool = True,
) -> RegularizationPath:
    """Minimise Σ loss(rᵢ/σ) + λ Σ pen(wⱼ) for each penalty λ, as `find_map(penalty=λ)` does.

    Parameters
    ----------
    model : Regression
        With a prior that has a mode and is not flat. With priors by term, λ acts on the shrinkage
        priors or, if there are none, on the smooths.
    penalties : sequence of floats, optional
        Kept in your order. By default there are 100, falling from where the weights vanish, and
        more if the cross-validated error is still falling at the last.
    cv : int, "loo", a scikit-learn splitter or (train, test) pairs of positions, optional
        Cross-validates each λ, with the standardisation and the basis fitted inside each fold. An
        int is a number of random folds. For ridge under Gaussian noise, "loo" is exact in closed
        form, on the columns of the whole data, and is the default.
    seed : int, Generator or None
        Draws the folds.
    progressbar : bool
        Whether a call that lasts over two seconds shows a bar.

    Returns
    -------
    RegularizationPath

    Examples
    --------
    >>> import numpy as np, linbayes as lb
    >>> X = np.random.default_rng(0).standard_normal((60, 4))
    >>> model = lb.Regression(X, 3 * X[:, 0] + np.cos(np.arange(60)), prior=lb.Lasso())
    >>> path = lb.regularization_path(model, cv=5)
    >>> path.coefs.shape, path.sparsest >= path.best
    ((100, 4), True)
    >>> sparse = lb.find_map(model, penalty=path.sparsest)
    """
    check_has_mode(model)
    refuse_groups(model, "A path", "Use lb.find_map or lb.sample, which learn the penalty.")
    if not (any(block.penalised for block in model.assumptions.blocks) and model.terms):
        raise ValueError(
            f"A path needs weights to penalise, and this model has {len(model.terms)} terms under "
            f"{model.assumptions.description}. Declare it with columns and a prior such as "
            "lb.Lasso()."
        )
    if penalties is not None:
        if np.ndim(penalties) != 1 or not len(penalties):
            raise ValueError(f"penalties must be a sequence of numbers, got {penalties!r}.")
        penalties = np.array([check_penalty(model, "Each of penalties", x) for x in penalties])
    loo = model.data.rows.in_memory if cv is None else isinstance(cv, str) and cv == "loo"
    exact = loo and has_exact_loo(model)
    splits = None if exact or cv is None else folds(model, cv, seed)

    fitting = Fitting(model)
    scales = penalised_scales(fitting)
    if not scales.sigma:
        raise ValueError(
            "So many rows are fitted exactly that the noise's scale is zero, and no penalty moves "
            "the fit. Give the likelihood a fixed scale."
        )
    by_default = penalties is None
    penalties = batch = default_penalties(fitting, scales) if by_default else penalties
    error = spread = predictions = None
    thetas, gap = np.empty((0, model.problem.size)), 0.0
    while len(batch):
        new, worst = follow(fitting, scales, batch)
        thetas, gap = np.vstack([thetas, new]), max(gap, worst)
        if exact:
            error, spread = leave_one_out(model, scales, penalties)
        elif splits:
            new, worst = held_out(model, scales, batch, splits)
            predictions = new if predictions is None else np.vstack([predictions, new])
            error, spread = held_out_error(fitting, scales, predictions, splits)
            gap = max(gap, worst)
        if error is None or not by_default:
            break
        batch = further_penalties(fitting, penalties, error, thetas[-1])
        penalties = np.append(penalties, batch)
    if not gap <= TOLERANCE:
        warn(
            f"Some fits of the path stopped with a relative gap of up to {gap:.1e}. Leave out the "
            "smallest penalties, or remove nearly dependent columns.",
            ConvergenceWarning,
        )
    coefficients = model.problem.reported(model.problem.working(thetas)) + 0.0
    freeze(penalties, coefficients, error, spread)
    return RegularizationPath(
        model, penalties, coefficients, scales.sigma, scales.nu, error, spread, scales.taus
    )
