"""The printed model: its likelihood and priors in statistical notation."""

from dataclasses import fields
from itertools import compress

from linbayes.models.blocks import Block
from linbayes.models.design.terms import smooth_columns, smooths
from linbayes.models.families.base import Density
from linbayes.models.families.hyperpriors import Hyperprior, Normal, Parameter
from linbayes.models.problem import Problem
from linbayes.models.scaling import terms_of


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


def _block(problem: Problem, block: Block) -> list[tuple[str, str]]:
    """Return the lines of one block. In a model of several, each says which terms it is for."""
    design, prior, name = problem.design, block.prior, type(block.prior).__name__
    suffix = f"[{block.label}]" * (len(problem.blocks) > 1)
    w, tau, terms = f"w{suffix}", block.name, terms_of(block, design)
    if block.tau is None:
        return [(w, f"~ {name}")]
    if suffix and block.invariant:
        return [(w, f"~ {name}: Normal(0, {block.tau:.4g}^2 (X'X/N)^-1)")]
    center, term_scales = prior.center(terms), prior.term_scales(terms)
    if not tau:
        return [(w, f"~ Normal({center[0]:.4g}, {block.tau:.4g})")]
    if block.invariant:
        law = f"{name}: Normal(0, tau^2 (X'X/N)^-1){', X centred' * design.intercept}"
    else:
        spread = "sd" if design.intercept else "rms"
        scale = f"{tau} / {spread}(column)" if block.standardized and not block.smooth else tau
        law = f"{name}({'mean' if center.any() else 0}, {scale}{_shapes(prior)})"
        if block.smooth:
            law += f", on {len(terms)} roughness coordinates"
        elif any(columns[-1] in block.columns for columns, _ in problem.assumptions.rotations):
            law += ", on the roughness coordinates of splines"
    fixed = term_scales is not None and f"= {_listed([f'{value:.4g}' for value in term_scales])}"
    means = [("mean", f"= {_listed([f'{value:.4g}' for value in center])}")] * bool(center.any())
    return [(w, f"~ {law}"), (tau, fixed or _scale(block.tau)), *means]


def _listed(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 12 else [*items[:10], "...", items[-1]])


def describe(problem: Problem) -> str:
    """Write out the model, with every default prior resolved."""
    assumed, design, summary = problem.assumptions, problem.design, problem.summary
    noise = "sigma" if summary.weighted is summary.plain else "sigma / sqrt(weight)"
    parts = ["intercept"] * design.intercept + ["X w"] * bool(design.terms)
    parts += [design.factors[i].name for i in design.offsets]
    parts += [f"effects({grouping.name})" for grouping in design.groupings]
    lines = [
        ("y", f"~ {type(assumed.likelihood).__name__}(mu, {noise}{_shapes(assumed.likelihood)})"),
        ("mu", f"= {' + '.join(parts)}"),
    ]
    if design.intercept:
        law = assumed.intercept if isinstance(assumed.intercept, Normal) else "Flat"
        lines.append(("intercept", f"~ {law}"))
    for block in assumed.blocks if design.terms else ():
        lines += _block(problem, block)
    for g, grouping in enumerate(design.groupings):
        each = f"{', '.join(grouping.terms)} for each of {len(grouping.levels):,} levels"
        lines.append((f"effects({grouping.name})", f"~ Normal(0, covariance): {each}"))
        lines += [(name, _scale(assumed.group_sds[name])) for name in grouping.sd_names]
        lines += [(name, "~ LKJ(1)") for name in grouping.correlations]
        pairs = zip(
            grouping.terms, assumed.group_origins[g] if assumed.group_origins else (), strict=False
        )
        if at := ", ".join(f"{term} = {x:.6g}" for term, x in pairs if x):
            lines.append(("", f"(these priors are on the lines at {at}; results are at 0)"))
    lines.append(("sigma", _scale(assumed.sigma)))
    if assumed.likelihood.nu_prior:
        lines.append(("nu", _scale(assumed.likelihood.nu_prior)))
    terms = f"{len(design.terms):,} term{'s' * (len(design.terms) != 1)}"
    heading = f"Regression of {design.response} on {terms}, {summary.count:,} rows"
    margin = min(max(11, *(len(name) + 2 for name, _ in lines)), 30)
    body = [f"{name:>{margin}} {text}" for name, text in lines]
    shown = [*compress(design.terms, ~smooth_columns(design)), *(s.name for s in smooths(design))]
    listing = [f"{'terms':>{margin}}: {_listed(shown)}"] * bool(design.terms)
    if assumed.aliased:
        names = _listed([design.terms[j] for j in assumed.aliased])
        listing.append(f"{'aliased':>{margin}}: {names} (constant or dependent, so with no weight)")
    return "\n".join([heading, *body, *listing, *assumed.reasons])
