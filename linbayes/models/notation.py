"""The printed model: its likelihood and priors in statistical notation."""

from dataclasses import fields

from linbayes.models.families.base import Density, InvariantPrior
from linbayes.models.families.hyperpriors import Hyperprior, Normal, Parameter
from linbayes.models.problem import Problem


def _shapes(density: Density) -> str:
    """List the positional parameters, by name alone where they are free."""
    values = {
        item.name: getattr(density, item.name) for item in fields(density) if not item.kw_only
    }
    return "".join(
        f", {name}={value:g}" if isinstance(value, float) else f", {name}"
        for name, value in values.items()
    )


def _scale(value: Parameter) -> str:
    return f"~ {value}" if isinstance(value, Hyperprior) else f"= {value:.4g}"


def _weights(problem: Problem) -> dict[str, str]:
    assumed, design = problem.assumptions, problem.design
    prior, name = assumed.prior, type(assumed.prior).__name__
    if assumed.tau is None:
        return {"w": f"~ {name}"}
    if isinstance(prior, InvariantPrior):
        law = f"{name}: Normal(0, tau^2 (X'X/N)^-1){', X centred' * design.intercept}"
    else:
        center = "mean" if assumed.center.any() else "0"
        spread = "sd" if design.intercept else "rms"
        scale = f"tau / {spread}(column)" if assumed.standardized else "tau"
        law = f"{name}({center}, {scale}{_shapes(prior)})"
    lines = {"w": f"~ {law}", "tau": _scale(assumed.tau)}
    if (term_scales := prior.term_scales(design.terms)) is not None:
        lines["tau"] = f"= {_listed([f'{value:.4g}' for value in term_scales])}"
    if assumed.center.any():
        lines["mean"] = f"= {_listed([f'{value:.4g}' for value in prior.center(design.terms)])}"
    return lines


def _listed(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 12 else [*items[:10], "...", items[-1]])


def describe(problem: Problem) -> str:
    """Write out the model, with every default prior resolved."""
    assumed, design, summary = problem.assumptions, problem.design, problem.summary
    noise = "sigma" if summary.weighted is summary.plain else "sigma / sqrt(weight)"
    parts = ["intercept"] * design.intercept + ["X w"] * bool(design.terms)
    lines = {
        "y": f"~ {type(assumed.likelihood).__name__}(mu, {noise}{_shapes(assumed.likelihood)})",
        "mu": f"= {' + '.join(parts)}",
    }
    if design.intercept:
        lines["intercept"] = (
            f"~ {assumed.intercept if isinstance(assumed.intercept, Normal) else 'Flat'}"
        )
    if design.terms:
        lines |= _weights(problem)
    lines["sigma"] = _scale(assumed.sigma)
    if assumed.likelihood.nu_prior:
        lines["nu"] = _scale(assumed.likelihood.nu_prior)
    terms = f"{len(design.terms):,} term{'s' * (len(design.terms) != 1)}"
    heading = f"Regression of {design.response} on {terms}, {summary.count:,} rows"
    body = [f"{name:>11} {text}" for name, text in lines.items()]
    listing = [f"{'terms':>11}: {_listed(list(design.terms))}"] * bool(design.terms)
    if assumed.aliased:
        names = _listed([design.terms[j] for j in assumed.aliased])
        listing.append(f"{'aliased':>11}: {names} (constant or dependent, so with no weight)")
    return "\n".join([heading, *body, *listing, *assumed.reasons])
