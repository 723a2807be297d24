"""A regression as a generative PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from linbayes.models.blocks import variable_name
from linbayes.models.dataset import Dataset
from linbayes.models.families.gaussian import Ridge
from linbayes.models.families.hyperpriors import Normal
from linbayes.models.groups.crossed import by_grouping
from linbayes.models.problem import Problem
from linbayes.models.pymc.effects import add_effects
from linbayes.models.pymc.initial_points import start_at
from linbayes.models.pymc.pilot import fit_pilot
from linbayes.models.pymc.whitening import (
    Carry,
    InterceptWhitening,
    WeightWhitening,
    dense_scaling,
    is_mixed,
    log_det,
)

# With this many rows to spare, σ is known too well to make a funnel.
_SPARE_ROWS = 50


class _Model(pm.Model):  # type: ignore[misc]
    """A model that drops the training rows' labels for other rows, where PyMC would demand more."""

    def set_data(self, name: str, values: Any, coords: Any = None) -> None:
        labels = self.coords["obs"]
        by_row = "obs" in self.named_vars_to_dims.get(name, ())[:1]
        other_rows = labels and by_row and (name == "X" or len(values) != len(labels))
        if other_rows and "obs" not in (coords or {}):
            self.coords["obs"] = None
        super().set_data(name, values, coords)


def working_names(problem: Problem) -> tuple[str, str]:
    """Return the names of the intercept and the weights that go with the working columns."""
    if problem.design.expansion is None:
        return "intercept", "w"
    return "intercept_centered", "w_centered"


def build(data: Dataset, problem: Problem) -> Any:
    """Return the `pm.Model` of y = intercept + Xw + σ·noise/√weights.

    Its data are `X`, `y_observed` and, if there are any, `weights` and `offset`.
    The regression function is
    named `mu`, and is not stored with the draws.
    """
    if pytensor.config.floatX != "float64":
        raise ValueError(
            f"to_pymc needs double precision, but PyTensor's floatX is {pytensor.config.floatX!r}. "
            'Build and use the model inside `with pytensor.config.change_flags(floatX="float64")`.'
        )
    batch = data.rows.whole("to_pymc").dense
    assumed, design = problem.assumptions, problem.design
    pilot = fit_pilot(problem, batch)
    intercept_name, w_name = working_names(problem)
    with _Model(coords={"term": design.terms}) as model:
        X = pm.Data("X", batch.phi, dims=("obs", "term"))
        if not np.array_equal(labels := data.observations, np.arange(len(batch.y))):
            model.set_data("X", batch.phi, {"obs": labels.tolist()})
        observed = pm.Data("y_observed", data.response, dims="obs")
        origins = dict(zip(design.groupings, assumed.group_origins, strict=False))
        moved = {g.sd_names[0]: "_centered" for g, origin in origins.items() if origin.any()}
        free = {
            name: prior.to_pymc(variable_name(name) + moved.get(name, ""))
            for name, prior in assumed.free.items()
        }
        for name in free.keys() & pilot.scales.keys():
            start_at(free[name], lambda *_, name=name: _constant(pilot.scales[name]))
        sigma = free["sigma"] if "sigma" in free else _constant(assumed.sigma)
        taus = [free[b.name] if b.learned else _constant(b.tau or 1.0) for b in assumed.blocks]
        known = problem.count - problem.size >= max(_SPARE_ROWS, problem.size)
        guide = _constant(pilot.scales["sigma"]) if known else sigma

        w = intercept = None
        if problem.width:
            tau = _each_weights_scale(model, problem, taus) if is_mixed(problem) else taus[0]
            center = Carry()(assumed.center[assumed.kept], guide, tau)
            joint = WeightWhitening(problem, pilot)
            name, dim = ("w_identified", "identified_term") if assumed.aliased else (w_name, "term")
            model.add_coord(dim, np.array(design.terms)[assumed.kept].tolist())
            w = _weights(name, dim, problem, center, tau, joint)
            start_at(w, joint.start)
        if assumed.aliased:
            zeros = _constant(np.zeros(design.width))
            w = pm.Deterministic(
                w_name, zeros if w is None else zeros[assumed.kept].set(w), dims="term"
            )
        if design.intercept:
            whitening = InterceptWhitening(problem, pilot)
            intercept = _intercept(intercept_name, problem, w, guide, whitening)
            start_at(intercept, whitening.start)
        if (expansion := design.expansion) is not None:
            pm.Deterministic("w", pt.dot(expansion[1:, 1:], w), dims="term")
            if design.intercept:
                pm.Deterministic("intercept", intercept + pt.dot(expansion[0, 1:], w))

        mu = pt.zeros(X.shape[:1]) if w is None else pt.dot(X, w)
        mu = mu if intercept is None else intercept + mu
        if design.offsets:
            mu = mu + pm.Data("offset", data.offset, dims="obs")
        groups = () if batch.groups is None else by_grouping(batch.groups, design.shapes)
        for grouping, (codes, columns) in zip(design.groupings, groups, strict=True):
            sds = [
                free[x] if x in free else _constant(assumed.group_sds[x]) for x in grouping.sd_names
            ]
            mu = mu + add_effects(model, grouping, sds, origins.get(grouping), codes, columns)
        # A pm.Deterministic would add N numbers to every stored draw.
        mu.name = "mu"
        model.add_named_variable(mu, dims=("obs",))
        if batch.weights is not None:
            sigma = sigma / pt.sqrt(pm.Data("weights", batch.weights, dims="obs"))
        noise = assumed.likelihood.given(free.get("nu"))
        noise.to_pymc("y", mu, sigma, observed=observed, shape=X.shape[0], dims="obs")
    return model


def _constant(value: Any) -> Any:
    """Return a float64 constant; PyTensor would take a round Python float as a float32."""
    return pt.constant(np.asarray(value, float))


def _weights(name: str, dim: str, problem: Problem, center: Any, tau: Any, whitening: Any) -> Any:
    """Add w, such that each entry of scaling·(w − center)/τ has the prior's density."""
    prior, size, (scaling, inverse) = (
        problem.blocks[0][0].prior,
        problem.width,
        dense_scaling(problem),
    )
    options = {"shape": size, "dims": dim, "default_transform": whitening}
    if is_mixed(problem):
        return _mixed_weights(name, problem, center, tau, options)
    if not prior.proper:
        return prior.to_pymc(name, center, _constant(1), **options)
    if scaling.ndim == 1:
        return prior.to_pymc(name, center, tau / scaling, **options)

    # Only a normal is the same on any orthogonal columns. pm.MvNormal would form the covariance,
    # which squares a condition number that raw columns can make very large.
    def dist(center: Any, tau: Any, _: Any) -> Any:
        return center + pt.dot(inverse, pm.Normal.dist(0, tau, shape=size))

    def logp(w: Any, center: Any, tau: Any) -> Any:
        white = pm.logp(pm.Normal.dist(0, tau), pt.dot(scaling, w - center))
        return pt.sum(white + np.log(scaling.diagonal()))

    return pm.CustomDist(
        name,
        center,
        tau,
        dist=dist,
        logp=logp,
        signature="(m),()->(m)",
        class_name=type(prior).__name__,
        **options,
    )


def _each_weights_scale(model: Any, problem: Problem, taus: list[Any]) -> Any:
    """Return τ for each entry of u, times its own `w_local` under the horseshoe."""
    parts, priors = problem.scaling.parts, [block.prior for block, _ in problem.blocks]
    sizes = [len(part.scaling) for part in parts]
    scales = pt.stack(taus)[np.repeat(np.arange(len(taus)), sizes)]
    if not (local := np.repeat([prior.has_local_scales for prior in priors], sizes)).any():
        return scales
    columns = np.concatenate([np.arange(problem.design.width)[part.columns] for part in parts])
    model.add_coord("local_term", [problem.design.terms[j] for j in columns[local]])
    own = pm.HalfCauchy("w_local", beta=np.array(1.0), dims="local_term")
    return scales[local.nonzero()].set(scales[local.nonzero()] * own)


def _mixed_weights(name: str, problem: Problem, center: Any, scales: Any, options: Any) -> Any:
    """Add w as one variable, so that one transform can whiten all the blocks together."""
    scaling, inverse = dense_scaling(problem)
    parts = [
        (Ridge() if block.prior.has_local_scales else block.prior, part.span)
        for block, part in zip(problem.assumptions.blocks, problem.scaling.parts, strict=True)
        if len(part.scaling)
    ]

    def dist(center: Any, scales: Any, _: Any) -> Any:
        with pm.Model(model=None):  # these are steps of the draw, and no variables of the model
            z = [
                prior.to_pymc(
                    f"z{span.start}", _constant(0), _constant(1), shape=span.stop - span.start
                )
                for prior, span in parts
            ]
        return center + pt.dot(inverse, scales * pt.concatenate(z))

    def logp(w: Any, center: Any, scales: Any) -> Any:
        z = pt.dot(scaling, w - center) / scales
        total = sum(prior.log_density(z[span], pt).sum() for prior, span in parts)
        return total - pt.log(scales).sum() + np.array(log_det(scaling))

    functions = {"dist": dist, "logp": logp, "signature": "(m),(m)->(m)"}
    return pm.CustomDist(name, center, scales, class_name="Blocks", **functions, **options)


def _intercept(name: str, problem: Problem, w: Any, sigma: Any, whitening: Any) -> Any:
    """Add the intercept. A flat one is drawn from Normal(mean y, sd y) at the columns' means."""
    prior, expansion = problem.assumptions.intercept, problem.design.expansion
    w = _constant([]) if w is None else w
    if isinstance(prior, Normal):
        mean = _constant(prior.mean)
        mean = mean if expansion is None else mean - pt.dot(expansion[0, 1:], w)
        center = Carry()(mean, sigma, w)
        return pm.Normal(name, center, _constant(prior.scale), default_transform=whitening)
    moments = problem.bulk.weighted
    level = _constant(moments.mean[-1]) - pt.sum(moments.mean[:-1] * w)
    return pm.CustomDist(
        name,
        Carry()(level, sigma, w),
        _constant(moments.sd[-1] or abs(moments.mean[-1]) or 1),
        dist=lambda level, sd, size: pm.Normal.dist(level, sd, size=size),
        logp=lambda value, level, sd: pt.zeros_like(value),
        class_name="FlatIntercept",
        default_transform=whitening,
    )
