"""Training and test error against the number of training rows."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from linbayes.arguments import count, generator, probability
from linbayes.exceptions import DataWarning, warn
from linbayes.inference.analytic.posterior import gaussian_posterior
from linbayes.inference.results.scores import same_values
from linbayes.models.regression import Regression, check_model
from linbayes.progress import progress


def named[T](items: T | Sequence[T] | Mapping[Any, T]) -> dict[Any, T]:
    """Return one item, a list of them or a mapping as a dict, numbering those without names."""
    if not isinstance(items, Mapping):
        listed: Any = items if isinstance(items, list | tuple) else [items]
        items = {f"model {i}": item for i, item in enumerate(listed, 1)}
    if not items:
        raise ValueError("Give at least one model or result.")
    return dict(items)


def learning_curve(
    models: Regression | Sequence[Regression] | Mapping[Any, Regression],
    sizes: Sequence[int] | None = None,
    *,
    holdout: float = 0.25,
    repeats: int = 20,
    fit: Callable[[Regression], Any] | None = None,
    seed: Any = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Return the mean squared error, on training and on held-out rows, against training size.

    Each repeat shuffles the rows, holds some out, and refits every model on the first N of the
    rest, its basis, standardisation and free scales included. As N grows, the test error falls to
    the noise floor and the prior stops mattering (Murphy 2012, §7.5.4).

    Parameters
    ----------
    models : Regression, or a list or a dict of them
        On the same rows, in memory. All get the same splits.
    sizes : whole numbers, optional
        The values of N. By default up to ten, from the least at which every model can be fitted.
    holdout : float
        The share of the rows to test on.
    repeats : int
        The number of shuffles.
    fit : callable, optional
        From a model to a result with `predict`. By default `gaussian_posterior` where there is a
        closed form, else `find_map` where there is a mode, else `sample`.
    seed : int or Generator, optional
    progressbar : bool
        Whether a call that lasts over two seconds shows a bar.

    Returns
    -------
    DataFrame
        A row for each `model` and `size`: the (weighted) `train_error` and `test_error`, their
        standard errors over the shuffles `train_se` and `test_se`, and the number of `fits`.

    Examples
    --------
    >>> import linbayes as lb, numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> lb.learning_curve(lb.Regression(x, x + noise), [5, 100], seed=0)["size"].tolist()
    [5, 100]
    """
    by_name = named(models)
    rows = _shared_rows(by_name)
    tested = max(1, round(probability("holdout", holdout) * rows))
    chosen = _sizes(sizes, list(by_name.values()), rows - tested)
    rng = generator(seed)
    errors = np.full((len(by_name), len(chosen), count("repeats", repeats), 2), np.nan)
    fit = fit or (lambda model: _fit(model, rng.spawn(1)[0]))
    refusal = None
    with progress("Learning curve", errors[..., 0].size, "fit", progressbar) as bar:
        for repeat in range(repeats):
            order = rng.permutation(rows)
            for (i, model), (j, size) in product(enumerate(by_name.values()), enumerate(chosen)):
                train, test = order[tested : tested + size], order[:tested]
                bar.update()
                try:
                    part = model.take(train)
                except ValueError as error:
                    refusal = error
                else:
                    result = fit(part)
                    errors[i, j, repeat] = _error(result, model, train), _error(result, model, test)
    if refusal:
        warn(
            f"{np.isnan(errors[..., 0]).sum()} of {errors[..., 0].size} subsets could not be "
            f"fitted and are left out, as the column 'fits' shows. The last: {refusal}",
            DataWarning,
        )
    seen, new = (pd.DataFrame(part.reshape(-1, repeats).T) for part in np.moveaxis(errors, 3, 0))
    labels = pd.DataFrame(
        [(name, n) for name in by_name for n in chosen], columns=["model", "size"]
    )
    means = {"train_error": seen.mean(), "test_error": new.mean()}
    return labels.assign(**means, train_se=seen.sem(), test_se=new.sem(), fits=new.count())


def _shared_rows(models: dict[Any, Any]) -> int:
    responses = []
    for name, model in models.items():
        check_model(model, repr(name))
        model.data.rows.whole("A learning curve")
        responses.append(model.data.response)
        if not same_values(responses[0], responses[-1]):
            raise ValueError(
                f"{name!r} has other rows or another response than {next(iter(models))!r}, so "
                "their errors cannot be compared. Declare them on the same data."
            )
    return len(responses[0])


def _sizes(sizes: Sequence[int] | None, models: list[Regression], most: int) -> list[int]:
    if sizes is None:
        # A prior on orthogonalised columns needs as many rows as there are coefficients.
        needs = [model.problem.size for model in models if model.assumptions.invariant]
        least = max([2, *needs]) + 3
        sizes = np.geomspace(least, max(least, most), 10).round().astype(int).tolist()
    if not np.size(sizes):
        raise ValueError("sizes is empty. Give at least one number of training rows.")
    chosen = sorted({count("Each of sizes", size, 2) for size in np.ravel(sizes)})
    if chosen[-1] > most:
        raise ValueError(
            f"A training size of {chosen[-1]:,} is more than the {most:,} rows that are not held "
            "out. Give smaller sizes, or a smaller holdout."
        )
    return chosen


def _fit(model: Regression, rng: np.random.Generator) -> Any:
    if model.assumptions.closed_form:
        return gaussian_posterior(model)
    if model.assumptions.all_priors("has_mode") and not model.data.design.groupings:
        from linbayes.inference.modes.find import find_map

        return find_map(model)
    from linbayes.inference.sample import sample

    return sample(model, seed=rng)


def _error(result: Any, model: Regression, positions: Any) -> float:
    batch = model.data.rows.whole("A learning curve")
    predicted = result.predict(model.data.inputs.iloc[positions])
    estimate = predicted["estimate"] if predicted.ndim > 1 else predicted
    weights = None if batch.weights is None else batch.weights[positions]
    errors = model.data.response[positions] - np.asarray(estimate)
    return float(np.average(errors**2, weights=weights))
