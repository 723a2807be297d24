"""The functions that a formula may call. Stateful ones take the `TrainingState` first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from linbayes.exceptions import DataWarning, warn
from linbayes.models.design import bases
from linbayes.models.design.factors import Categories, Numbers
from linbayes.models.design.splines.smooths import smooth
from linbayes.models.design.surveys import Extent, TrainingState

_BASES = ("Polynomial", "GaussianBasis", "SigmoidBasis", "TanhBasis", "Spline", "Fourier")


def _scale(
    training: TrainingState, x: Any, center: Any = True, scale: Any = True, ddof: float = 1
) -> Any:
    """Subtract the training mean and divide by the training sd, or by numbers that are given."""
    values = np.asarray(x, dtype=float)
    extent = training(Extent.of, values.reshape(len(values), -1))
    origin = extent.mean if center is True else float(center)
    if scale is True:
        squares = extent.scatter + extent.count * (extent.mean - origin) ** 2
        scale = np.sqrt(squares / (extent.count - ddof))
    scaled = (values - origin) / (1 if scale is False else scale)
    return pd.Series(scaled) if scaled.ndim == 1 else scaled


def _standardize(
    training: TrainingState, x: Any, center: Any = True, rescale: Any = True, ddof: float = 0
) -> Any:
    return _scale(training, x, center, rescale, ddof)


def _basis(
    kind: type[bases.Basis], training: TrainingState, *arguments: Any, **options: Any
) -> Any:
    """Apply a basis written as `Spline(x, z, df=5)`, or return one for `Spline(5)(x, z)`."""
    inputs = [item for item in arguments if isinstance(item, pd.Series)]
    basis = kind(*arguments[len(inputs) :], **options)

    def apply(*columns: Any) -> Numbers:
        x = np.column_stack(columns).astype(float, copy=False)
        bases.check_size(1, size := basis.size(x.shape[1]))

        def describe(name: str) -> Any:
            names = [str(column.name) for column in columns]
            # Number the columns unless there are several inputs, each with its own name.
            distinct = 1 < len(set(names) - {"None"}) == len(columns)
            fields = basis.labels(names) if distinct else range(1, size + 1)
            return [f"{name}[{field}]" for field in fields], basis.scale_groups(x.shape[1])

        return Numbers(basis.columns(x, training), describe, kind=basis.kind)

    return apply(*inputs) if inputs else apply


@dataclass(frozen=True)
class _TransformState:
    """The state of a formulaic transform. Chunks can be merged only if it is equal in all."""

    name: str
    fitted: dict[str, Any]
    low: float
    high: float

    def merge(self, other: _TransformState) -> _TransformState:
        if not all(np.array_equal(value, other.fitted[key]) for key, value in self.fitted.items()):
            raise ValueError(
                f"{self.name}() needs all the rows at once to place its columns. For data in "
                "chunks use Spline(x, df) or Polynomial(x, degree), or give knots and both bounds."
            )
        return _TransformState(
            self.name, self.fitted, min(self.low, other.low), max(self.high, other.high)
        )

    def state(self) -> tuple[dict[str, Any], float, float]:
        return self.fitted, self.low, self.high


def _from_formulaic(
    name: str, training: TrainingState, x: Any, *arguments: Any, **options: Any
) -> Numbers:
    """Call one of formulaic's splines or its orthogonal polynomials."""
    from formulaic.transforms import TRANSFORMS

    x, stated = np.asarray(x, dtype=float), {"extrapolation", "raw"} & set(options)
    if name == "bs":
        options.setdefault("extrapolation", "extend")
    transform = partial(TRANSFORMS[name], x, *arguments, **options)

    def learn() -> _TransformState:
        extent, state = Extent.of(x[:, None]), dict[str, Any]()
        transform(_state=state)
        return _TransformState(name, state, float(extent.low[0]), float(extent.high[0]))

    state, low, high = training(learn)
    if training.warns and not stated and name != "cc" and (x.min() < low or x.max() > high):
        warn(f"{name}() extrapolates beyond its training range, {low:g} to {high:g}.", DataWarning)
    result = transform(_state=dict(state))
    if isinstance(result, dict):
        fields, values = list(result), np.column_stack(list(result.values()))
    else:
        values = np.asarray(result)
        fields = list(range(1, values.shape[1] + 1))
    spline = name != "poly"
    groups = [0] * len(fields) if spline else range(len(fields))
    spans = spline and len(fields) > 1 and np.allclose(values.sum(axis=1), 1)
    spans &= name != "bs" or 0 in fields
    return Numbers(values, lambda term: ([f"{term}[{field}]" for field in fields], groups), spans)


def _categorical(values: Any, contrasts: Any = None, levels: Any = None) -> Categories:
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts

    if isinstance(contrasts, type):
        contrasts = contrasts()
    if not isinstance(contrasts, Contrasts | None):
        contrasts = CustomContrasts(contrasts)
    return Categories(values, contrasts, levels)


STATEFUL: dict[str, Callable[..., Any]] = {
    "s": smooth,
    "scale": _scale,
    "center": partial(_scale, scale=False),
    "standardize": _standardize,
    **{name: partial(_from_formulaic, name) for name in ("bs", "cr", "cs", "cc", "poly")},
    **{name: partial(_basis, getattr(bases, name)) for name in _BASES},
}
CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
CODINGS = ("treatment", "sum", "helmert", "diff", "poly", "SAS", "custom")


@cache
def stateless() -> dict[str, Any]:
    """Return the other names that a formula may use."""
    from formulaic.transforms import TRANSFORMS

    return {
        "np": np,
        "pd": pd,
        "contr": SimpleNamespace(**{name: getattr(TRANSFORMS["contr"], name) for name in CODINGS}),
        **dict.fromkeys(("I", "offset"), lambda values: values),
        "C": _categorical,
        "exp10": partial(np.power, 10.0),
        **{name: TRANSFORMS[name] for name in CONTRASTS},
        **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "exp2")},
        **{name: getattr(np, name) for name in ("sqrt", "abs", "sin", "cos")},
        **{kind.__name__: kind for kind in (int, float, bool, str)},
    }
