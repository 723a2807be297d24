"""The declaration of a model: likelihood × prior × basis, on some data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from html import escape
from typing import Any, Self

import numpy as np

from linbayes.arguments import choice
from linbayes.exceptions import DataWarning, warn
from linbayes.models import dataset
from linbayes.models.assumptions import Assumptions
from linbayes.models.blocks import Stated, read_prior, standardizes
from linbayes.models.data.tables import listed
from linbayes.models.dataset import Dataset
from linbayes.models.defaults import resolve
from linbayes.models.design.terms import smooth_columns
from linbayes.models.families.base import Likelihood
from linbayes.models.families.gaussian import Gaussian
from linbayes.models.families.hyperpriors import Normal
from linbayes.models.groups.covariances import warn_of_far_origins
from linbayes.models.notation import describe
from linbayes.models.problem import Problem
from linbayes.models.screening import Screening

_NOTHING_FOUND = Screening()


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Regression:
    """A linear regression y = intercept + Φw + σ·noise, as an immutable generative model.

    A number that you give is in your data's units; what you leave out is learned, and scaled to
    your data. `print(model)` shows every default resolved.

    Parameters
    ----------
    X : array or table, N × D
        The inputs: NumPy, pandas, polars, lists or Dask. They are copied, unless they are Dask's.
    y : array or column, N
        The response.
    likelihood : default `Gaussian()`
        The noise.
    prior : default `WeaklyInformative()`
        The prior on the weights, or a dict of priors by term: `{"age": lb.Normal(0.5, 0.1),
        ("a", "b"): lb.Ridge(), ...: lb.Lasso()}`, where `...` stands for all the other terms. The
        default becomes `Ridge()` unless there are at least two more rows than coefficients.
    basis : a basis or a callable from X to Φ, optional
        Expands the inputs.
    intercept : bool or `Normal`
        True for a flat intercept, False for none, or a prior on its value at x = 0.
    standardize : bool, optional
        Whether a shrinkage prior is on columns divided by their sd. By default it is when its
        `scale` is None. Results are in the data's units either way.
    weights : array, N, optional
        Precisions: row i has the noise scale σ/√weightᵢ.
    missing : "raise" or "drop"
        What to do about rows with missing values.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8], likelihood=lb.StudentT())
    >>> model.prior
    WeaklyInformative()
    """

    data: Dataset
    assumptions: Assumptions
    screening: Screening = _NOTHING_FOUND

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        likelihood: Likelihood | None = None,
        prior: Stated = None,
        basis: Any = None,
        intercept: bool | Normal = True,
        standardize: bool | None = None,
        weights: Any = None,
        missing: str = "raise",
    ) -> None:
        read = partial(dataset.from_arrays, X, y, basis=basis, weights=weights)
        self._hold(*_declare(read, likelihood, prior, intercept, standardize, missing))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        likelihood: Likelihood | None = None,
        prior: Stated = None,
        intercept: bool | Normal = True,
        standardize: bool | None = None,
        weights: Any = None,
        missing: str = "raise",
    ) -> Self:
        """Declare a model by a formula such as `"np.log(price) ~ area + district"`.

        `data` is a pandas, polars or Dask table, and `weights` may name one of its columns. The
        other arguments are those of `Regression`.
        """
        read = partial(dataset.from_formula, formula, data, weights=weights)
        return cls.assemble(*_declare(read, likelihood, prior, intercept, standardize, missing))

    @classmethod
    def from_chunks(
        cls,
        source: Callable[[], Iterable[Any]],
        *,
        formula: str | None = None,
        likelihood: Likelihood | None = None,
        prior: Stated = None,
        basis: Any = None,
        intercept: bool | Normal = True,
        standardize: bool | None = None,
        weights: str | None = None,
        missing: str = "raise",
    ) -> Self:
        """Declare a model on rows that do not fit in memory.

        Each call of `source` returns a fresh iterator over the same chunks: `(X, y)` pairs,
        `(X, y, weights)` triples or, with `formula`, tables, of which `weights` may name a column.
        The other arguments are those of `Regression`.
        """
        read = partial(dataset.from_chunks, source, formula=formula, basis=basis, weights=weights)
        return cls.assemble(*_declare(read, likelihood, prior, intercept, standardize, missing))

    @classmethod
    def assemble(
        cls, data: Dataset, assumptions: Assumptions, screening: Screening = _NOTHING_FOUND
    ) -> Self:
        """Join data to assumptions that are already resolved, and are kept as they are."""
        model = cls.__new__(cls)
        model._hold(data, assumptions, screening)
        return model

    def _hold(self, data: Dataset, assumptions: Assumptions, screening: Screening) -> None:
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "assumptions", assumptions)
        object.__setattr__(self, "screening", screening)

    def take(self, positions: Any) -> Self:
        """Return the model on some of its rows, with basis, standardisation and scales refitted."""
        data, assumed = self.data.take(positions), self.assumptions
        stated = assumed.likelihood, assumed.prior, assumed.by_term, assumed.intercept
        return self.assemble(data, *resolve(*stated, assumed.standardize, data))

    def without(self, positions: Any) -> Self:
        """Return the model on its other rows, with the same columns and the same priors."""
        data, assumed, found = self.data.without(positions), self.assumptions, self.screening
        if found.outliers is None and not found.ties and assumed.all_priors("proper"):
            return self.assemble(data, assumed)
        stated = assumed.likelihood, assumed.prior, assumed.by_term, assumed.intercept
        anew, screening = resolve(*stated, assumed.standardize, data)
        flat = (block.columns for block in assumed.blocks if not block.prior.proper)
        for j in ({*anew.aliased} - {*assumed.aliased}) & {j for own in flat for j in own}:
            raise ValueError(
                f"The other rows say nothing of {self.terms[j]!r}, and its prior is flat. Use a "
                "proper prior, such as the default."
            )
        # Clipping the outliers is exact only under the bound on σ that came with it.
        clipped = found.outliers is not None and np.isfinite(found.outliers.limit)
        return self.assemble(
            data, assumed, screening if clipped else Screening(ties=screening.ties)
        )

    @property
    def likelihood(self) -> Likelihood:
        """The noise."""
        return self.assumptions.likelihood

    @property
    def prior(self) -> Any:
        """The prior on the weights, or the dict of them, with any default filled in."""
        assumed = self.assumptions
        by_term = {keys if len(keys) > 1 else keys[0]: prior for keys, prior in assumed.by_term}
        return {**by_term, ...: assumed.prior} if by_term else assumed.prior

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of Φ's columns, without the intercept."""
        return self.data.design.terms

    @property
    def aliased(self) -> tuple[str, ...]:
        """The terms that have no weight, as they are constant or earlier ones explain them."""
        return tuple(self.terms[j] for j in self.assumptions.aliased)

    @cached_property
    def problem(self) -> Problem:
        """The model in the coordinates of the solvers and samplers."""
        outliers = self.screening.outliers
        summary = self.data.summary if outliers is None else outliers.summary
        return Problem(self.assumptions, self.data.design, summary, outliers=outliers)

    def to_pymc(self) -> Any:
        """Return the model as a new `pm.Model`, to sample, simulate from, draw or extend."""
        from linbayes.models.pymc.generative import build

        return build(self.data, self.problem)

    def __repr__(self) -> str:
        return describe(self.problem)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def check_model(model: object, name: str = "model") -> None:
    """Refuse an argument that is not a model."""
    if not isinstance(model, Regression):
        raise TypeError(f"{name} must be an lb.Regression, got {type(model).__name__}.")


def refuse_groups(
    model: Regression, what: str, remedy: str = "Use lb.sample or lb.gaussian_posterior."
) -> None:
    """Refuse a model with group terms, for something that cannot take them."""
    if model.data.design.groupings:
        raise ValueError(f"{what} does not take group terms such as (1|g). {remedy}")


def _declare(
    read: Callable[..., Dataset],
    likelihood: Likelihood | None,
    prior: Stated,
    intercept: bool | Normal,
    standardize: bool | None,
    missing: str,
) -> tuple[Dataset, Assumptions, Screening]:
    """Check the arguments, then read the data and resolve the defaults."""
    likelihood = Gaussian() if likelihood is None else likelihood
    if not isinstance(likelihood, Likelihood):
        raise TypeError(
            f"likelihood must be one such as lb.Gaussian() or lb.StudentT(), with its "
            f"parentheses; got {likelihood!r}."
        )
    rest, by_term = read_prior(prior)
    if not isinstance(intercept, bool | np.bool_ | Normal):
        raise TypeError(f"intercept must be True, False or lb.Normal(...), got {intercept!r}.")
    choice("standardize", standardize, None, True, False)
    choice("missing", missing, "raise", "drop")

    centre = all(standardizes(each, standardize) for each in (rest, *dict(by_term).values()))
    data = read(intercept=bool(intercept), missing=missing, centre=centre)
    design = data.design
    if not isinstance(intercept, Normal):
        intercept = design.intercept
    elif not design.intercept:
        raise ValueError(
            f"intercept={intercept} is a prior on an intercept that the formula removes. "
            "Leave out one or the other."
        )
    if not (design.terms or design.intercept):
        raise ValueError("The model has no columns and no intercept. Give it at least one.")
    assumed, screening = resolve(likelihood, rest, by_term, intercept, standardize, data)
    warn_of_far_origins(data, assumed.group_origins)
    smooth = smooth_columns(design)
    if aliased := [design.terms[j] for j in assumed.aliased if not smooth[j]]:
        unshrunk = any(block.invariant for block in assumed.blocks)
        fault = "constant" + " or linearly dependent on earlier ones" * unshrunk
        warn(
            f"The columns {listed(aliased, 12)} are {fault}, to within rounding, so they get no "
            "weight. Remove them to avoid this warning; the fit is the same.",
            DataWarning,
        )
    return data, assumed, screening
