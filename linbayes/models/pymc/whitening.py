"""PyMC value transforms under which the intercept and weights are close to standard normal.

The variables keep their units and their priors. Only the coordinates that a sampler moves in
change, and since these follow σ, τ and any local scales, there are no funnels left in them.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.tensor.rewriting.basic import register_specialize

from linbayes.arguments import refuse_if_large
from linbayes.models.problem import Problem
from linbayes.models.pymc.pilot import Pilot
from linbayes.runtime import Array


def is_mixed(problem: Problem) -> bool:
    """Return whether the weights' prior has several blocks, or roughness coordinates."""
    return len(problem.blocks) > 1 or bool(problem.assumptions.rotations)


def dense_scaling(problem: Problem) -> tuple[Array, Array]:
    """Return the map from the weights that are not aliased to u, and its inverse."""
    if not is_mixed(problem):
        return problem.scaling.parts[0].scaling, problem.scaling.parts[0].inverse
    refuse_if_large("The PyMC model", 2 * problem.width**2, 1, "Use lb.sample, or fewer columns.")
    kept, scaling = problem.assumptions.kept, problem.scaling
    units = np.eye(problem.design.width)[kept]
    return scaling.apply(units).T, scaling.weights(np.eye(problem.width))[:, kept].T


def log_det(scaling: Array) -> float:
    """Return the log of a diagonal's or a matrix's absolute determinant."""
    return float(np.log(scaling).sum() if scaling.ndim == 1 else np.linalg.slogdet(scaling)[1])


class Carry(Op):  # type: ignore[misc]
    """Return the first input, with the others attached for a transform to read.

    A transform sees only its own variable's parameters, so this is how it learns of the rest.
    """

    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        tensors = [pt.as_tensor(item) for item in inputs]
        return Apply(self, tensors, [tensors[0].type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = inputs[0].copy()

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return shapes[:1]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [*cotangents, *(pt.zeros_like(item) for item in inputs[1:])]

    def do_constant_folding(self, fgraph: Any, node: Any) -> bool:
        return False


# PyMC applies transforms after canonicalising, and PyTensor specialises only when it compiles.
@register_specialize  # type: ignore[untyped-decorator]
@node_rewriter([Carry])  # type: ignore[untyped-decorator]
def _drop_carry(fgraph: Any, node: Any) -> Any:
    return node.inputs[:1]


class _Affine(NamedTuple):
    """A map from white coordinates, its inverse, and the log of its determinant."""

    colour: Callable[[Any], Any]
    whiten: Callable[[Any], Any]
    log_det: Any


class _Whitening(Transform):  # type: ignore[misc]
    name = "whitened"

    def __init__(self, problem: Problem, pilot: Pilot) -> None:
        self.problem, self.pilot = problem, pilot

    @abstractmethod
    def affine(self, parameters: tuple[Any, ...], *context: Any) -> _Affine:
        """Return the map, given the variable's parameters and what they carry."""

    def _map(self, parameters: tuple[Any, ...]) -> _Affine:
        nodes = [item.owner for item in parameters if item.owner]
        (carrier,) = [node for node in nodes if isinstance(node.op, Carry)]
        return self.affine(parameters, *carrier.inputs)

    def start(self, variable: Any, *parameters: Any) -> Any:
        """Return a point beside the pilot's mean, which may lie on a cusp without a gradient."""
        return self.backward(pt.full(variable.shape, 0.01, "float64"), *parameters)

    def backward(self, value: Any, *parameters: Any) -> Any:
        return self._map(parameters).colour(value)

    def forward(self, value: Any, *parameters: Any) -> Any:
        return self._map(parameters).whiten(value)

    def log_jac_det(self, value: Any, *parameters: Any) -> Any:
        return pt.as_tensor(self._map(parameters).log_det)


class InterceptWhitening(_Whitening):
    """Standardises the intercept given the weights. Its prior's centre carries (σ, w).

    Under Laplace noise the intercept's gradient is exactly 0 while half the residuals are positive,
    and nutpie aborts if it restarts there. So the map bends, as c·sinh(v/c) with a c of many sds,
    which leaves the posterior as it is and adds the Jacobian's small gradient.
    """

    _BEND = np.float64(1e3)

    def backward(self, value: Any, *parameters: Any) -> Any:
        return super().backward(self._BEND * pt.sinh(value / self._BEND), *parameters)

    def forward(self, value: Any, *parameters: Any) -> Any:
        return self._BEND * pt.arcsinh(super().forward(value, *parameters) / self._BEND)

    def log_jac_det(self, value: Any, *parameters: Any) -> Any:
        return super().log_jac_det(value, *parameters) + pt.log(pt.cosh(value / self._BEND))

    def affine(self, parameters: tuple[Any, ...], *context: Any) -> _Affine:
        center, sigma, w = context
        problem, pilot, assumed = self.problem, self.pilot, self.problem.assumptions
        means, slope = problem.means, np.zeros(len(assumed.center))
        scaling = dense_scaling(problem)[0]
        slope[assumed.kept] = pilot.slope * scaling if scaling.ndim == 1 else pilot.slope @ scaling
        base = np.array(means[-1] + pilot.level[0] + slope @ assumed.center)
        mean = base + sigma * pilot.level[1:].reshape(()) - pt.sum((means[:-1] + slope) * w)
        sd = sigma / np.array(np.sqrt(pilot.weight))
        for row in problem.prior_rows.rows:
            odds = (sd * np.array(row[0])) ** 2
            mean, sd = (mean + odds * center) / (1 + odds), sd / pt.sqrt(1 + odds)
        return _Affine(lambda v: mean + sd * v, lambda b: (b - mean) / sd, pt.log(sd))


class WeightWhitening(_Whitening):
    """Whitens the weights, the intercept integrated out. Their prior's centre carries (σ, τ)."""

    def affine(self, parameters: tuple[Any, ...], *context: Any) -> _Affine:
        center, sigma, tau = context
        problem, pilot, size = self.problem, self.pilot, self.problem.width
        (scaling, inverse), (block, *others) = dense_scaling(problem), problem.assumptions.blocks
        width = tau * np.array(pilot.spreads[0]) if block.prior.proper else None
        # A flat prior is as good as one far wider than the likelihood.
        widest = np.array(1e6 / np.abs(pilot.rows).max(initial=1e-100)) * sigma
        if is_mixed(problem):
            # Here τ has an entry for each weight, with any local scale in it.
            spreads = [
                1 if b.prior.has_local_scales else x
                for b, x in zip(problem.assumptions.blocks, pilot.spreads, strict=True)
            ]
            widths = tau * np.repeat(spreads, [len(b.scaling) for b in (block, *others)])
            flat = np.arange(size) < problem.flat - problem.first
            inner = _factored(*self._rows(sigma), pt.where(flat, widest, widths), size)
        elif block.prior.has_local_scales:
            # Given its local scales the prior is a normal, whose last parameter is its sd.
            inner = _factored(*self._rows(sigma), parameters[-1] * scaling, size)
        elif problem.prior_rows:
            widths = (widest if width is None else width) * np.ones(size)
            inner = _factored(*self._rows(sigma), widths, size)
        else:
            inner = _spectral(pilot, sigma, width)
        product = pt.mul if scaling.ndim == 1 else pt.dot
        return _Affine(
            lambda v: pt.specify_shape(center + product(inverse, inner.colour(v)), size),
            lambda w: pt.specify_shape(inner.whiten(product(scaling, w - center)), size),
            inner.log_det - np.array(log_det(scaling)),
        )

    def _rows(self, sigma: Any) -> tuple[Any, Any, int]:
        """Return (A, c, k): k rows with c − Au standard normal, the intercept's prior too."""
        pilot, count = self.pilot, len(self.pilot.rows)
        rows, target = pilot.rows / sigma, pilot.target[:, 0] / sigma + pilot.target[:, 1]
        if not self.problem.prior_rows:
            return rows, target, count
        ((prior_row, mean),) = self.problem.prior_rows
        sd = pt.sqrt(1 + np.array(prior_row[0] ** 2 / pilot.weight) * sigma**2)
        level = prior_row[0] * pilot.level[:, None]
        row = (prior_row[1:] - prior_row[0] * pilot.slope)[None] / sd
        last = (mean - level[0] - sigma * level[1]) / sd
        return pt.concatenate([rows, row]), pt.concatenate([target, last]), count + 1


def _spectral(pilot: Pilot, sigma: Any, width: Any) -> _Affine:
    """Whiten under a prior of one width, which the rows' singular vectors make diagonal."""
    left, values, right = np.linalg.svd(pilot.rows, full_matrices=False)
    target, (rank, size) = left.T @ pilot.target, right.shape
    sd = sigma / pt.sqrt(values**2 + (0 if width is None else (sigma / width) ** 2))
    mean = (sd / sigma) ** 2 * values * (target[:, 0] + sigma * target[:, 1])
    back = np.ascontiguousarray(right.T)
    if rank == size:
        return _Affine(
            lambda v: pt.dot(back, mean + sd * v),
            lambda u: (pt.dot(right, u) - mean) / sd,
            pt.log(sd).sum(),
        )
    return _Affine(
        lambda v: width * v + pt.dot(back, mean + (sd - width) * pt.dot(right, v)),
        lambda u: u / width + pt.dot(back, (1 / sd - 1 / width) * pt.dot(right, u) - mean / sd),
        pt.log(sd).sum() + (size - rank) * pt.log(width),
    )


def _factored(rows: Any, target: Any, count: int, widths: Any, size: int) -> _Affine:
    """Whiten u/widths, whose precision is I + BᵀB, by the smaller Cholesky factor L.

    With fewer rows than weights LLᵀ = I + BBᵀ, and I + Bᵀ(Lᵀ + I)⁻¹B is a root of the precision
    (Andrews 1968).
    """
    scaled, identity = rows * widths, np.eye(min(count, size))
    gram = pt.dot(scaled.T, scaled) if count >= size else pt.dot(scaled, scaled.T)
    root = pt.linalg.cholesky(identity + gram)
    volume = pt.log(widths).sum() - pt.log(pt.diagonal(root)).sum()

    def down(matrix: Any, vector: Any) -> Any:
        return pt.linalg.solve_triangular(matrix, vector, lower=True)

    def up(matrix: Any, vector: Any) -> Any:
        return pt.linalg.solve_triangular(matrix.T, vector, lower=False)

    if count >= size:
        shift = down(root, pt.dot(target, scaled))
        return _Affine(
            lambda v: widths * up(root, v + shift),
            lambda u: pt.dot(u / widths, root) - shift,
            volume,
        )
    shift, shifted = down(root, target), root + identity

    def colour(v: Any) -> Any:
        return widths * (v + pt.dot(up(root, shift - down(shifted, pt.dot(scaled, v))), scaled))

    def whiten(u: Any) -> Any:
        gap = u / widths - pt.dot(up(root, shift), scaled)
        return gap + pt.dot(up(shifted, pt.dot(scaled, gap)), scaled)

    return _Affine(colour, whiten, volume)
