"""The rules that set free scales, and the limiting fit where σ is zero."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linbayes.exceptions import ConvergenceWarning, warn
from linbayes.inference.modes.joint import Joint
from linbayes.inference.modes.objective import EPSILON, Objective, Solution, Term
from linbayes.inference.modes.passes import Passes, Table, read
from linbayes.inference.modes.residuals import Residuals, most_likely
from linbayes.inference.modes.solve import search, solve
from linbayes.inference.modes.squares import SQUARES
from linbayes.models.assumptions import dependent_terms
from linbayes.models.families.laplace import Laplace
from linbayes.models.hyperpriors import Hyperprior
from linbayes.models.regression import Regression
from linbayes.runtime import Array


class Scales(NamedTuple):
    """σ, ν and τ, and the solution at them if finding them has already produced it."""

    sigma: float
    nu: float | None
    tau: float | None
    solution: Solution | None = None


def _fixed(value: object) -> float | None:
    return value if isinstance(value, float) else None


@dataclass(frozen=True, eq=False)
class Fitting:
    """A model with its rows in the solvers' coordinates."""

    model: Regression

    @cached_property
    def rows(self) -> Passes:
        """The rows."""
        return read(self.model.data.rows, self.model.problem, self.model.likelihood.quadratic)

    def objective(self, scales: Scales, penalty: float | None = None) -> Objective:
        """Return the objective at the scales, or under a penalty in the place of τ."""
        model, prior = self.model, None
        if model.terms and penalty is None and scales.tau is not None:
            prior = Term(model.prior, scales.tau) if scales.tau else Term.held(len(model.terms))
        elif model.terms and penalty:
            prior = Term(model.prior, 1.0, penalty)
        loss = Term(model.likelihood.given(scales.nu), scales.sigma)
        return Objective(loss, prior, model.problem.first, model.problem.anchor)

    @cached_property
    def _stated(self) -> Scales:
        """The fixed scales, with a first guess for a free σ or ν, and no τ unless it is fixed."""
        held, problem = self.model.assumptions, self.model.problem
        guess = float(np.linalg.norm(problem.reduced[1])) / np.sqrt(problem.count) or 1.0
        nu = 4.0 if "nu" in held.free else _fixed(getattr(held.likelihood, "nu", None))
        return Scales(_fixed(held.sigma) or guess, nu, _fixed(held.tau))

    @cached_property
    def _least_squares(self) -> Solution:
        return self._tie_broken(Table(*self.rows.root), SQUARES)

    @cached_property
    def _identified(self) -> bool:
        problem = self.model.problem
        if problem.assumptions.scaling.ndim > 1:
            return True
        return problem.count >= problem.size and not dependent_terms(
            problem.design, problem.summary
        )

    @cached_property
    def _floor(self) -> float:
        """The σ that is no more than the rounding error of the data and of the fit."""
        problem, theta = self.model.problem, self._least_squares.theta
        moments, working = problem.summary.weighted, problem.working(theta)
        sizes = np.hypot(moments.mean, moments.sd) * np.append(working[1:], 1.0)
        stored = np.linalg.norm(sizes) * np.sqrt(moments.weight)
        floor = EPSILON * (2 * stored + 64 * self.rows.magnitude(theta)) / np.sqrt(problem.count)
        return max(float(floor), 1e-100)

    @cached_property
    def _perfect(self) -> bool:
        """Whether σ is free to reach zero, and the fit has no residual to stop it."""
        problem, sigma = self.model.problem, self.model.assumptions.sigma
        if not isinstance(sigma, Hyperprior) or sigma.form[2] or sigma.form[0] > problem.count:
            return False
        Z, t = self.rows.root
        if problem.count <= problem.size:
            return not t.any()
        left = np.linalg.norm(t - Z @ self._least_squares.theta)
        return bool(left <= self._floor * np.sqrt(problem.count))

    def _tie_broken(self, rows: Passes, loss: Term, objective: Objective | None = None) -> Solution:
        """Minimise the loss alone. The objective's priors, made negligible, only break ties."""
        plain = Objective(loss, None, self.model.problem.first)
        columns, target = rows.norms
        if not target:
            return Solution(np.zeros(rows.shape[1]), 0.0, 0.0)
        if self._identified:
            return solve(rows, plain)
        if objective is None or objective.prior is None:
            faint = 1e-26 * np.where(columns > 0, columns, 1.0)[plain.first :] ** 2
            prior = Term(SQUARES.density, 1.0, faint * loss.secant(np.array([target])))
            return solve(rows, replace(plain, prior=prior))
        theta = self._least_squares.theta
        unfitted = float(loss.value(np.array([target]))[0])
        faint = 1e-10 * unfitted / (float(objective.prior.value(theta[plain.first :]).sum()) or 1.0)
        prior = replace(objective.prior, weight=objective.prior.weight * faint)
        return search(rows, replace(plain, prior=prior))

    def limit(self, scales: Scales, penalty: float | None = None) -> Solution:
        """Return the limit of the mode as σ goes to zero. Its value is that of the priors alone."""
        objective = self.objective(scales._replace(sigma=1.0, tau=scales.tau or 1.0), penalty)
        noise = objective.loss.density
        if self._perfect:
            found = self._tie_broken(Table(*self.rows.root), SQUARES, objective)
        elif noise.convex:
            loss = objective.loss if objective.loss.linear else Term(Laplace())
            found = self._tie_broken(self.rows, loss, objective)
        else:
            assert scales.solution is not None
            found = scales.solution._replace(gap=0.0)
        theta = found.theta
        negligible = np.abs(theta) * self.rows.norms[0] <= self._floor * np.sqrt(self.rows.shape[0])
        if objective.prior is not None and objective.prior.kinked:
            theta = np.where(negligible, 0.0, theta)
        value = self.objective(scales._replace(sigma=1.0), penalty).penalty(theta)
        return Solution(theta, value, 0.0 if self._perfect else found.gap)

    def _joint(self, penalised: bool, by_median: bool = False) -> Scales:
        """Fit the weights together with σ and ν, with or without the priors on the weights."""
        stated, free = self._stated, self.model.assumptions.free
        objective = self.objective(stated)
        if not penalised:
            objective = replace(objective, prior=None, anchor=None)
        moving = np.array(["sigma" in free, "nu" in free])
        joint = Joint(self.rows, objective, self.model.likelihood, moving, by_median, self._floor)
        solution, logs, drift = joint.fit(np.log([stated.sigma, stated.nu or 1.0]))
        if drift:
            warn(
                f"The noise's scales were still changing, by a share of {drift:.1g} a step. "
                "Give the likelihood a fixed scale.",
                ConvergenceWarning,
            )
        sigma, nu = np.where(moving, np.exp(logs), [stated.sigma, stated.nu or 1.0]).tolist()
        collapsed, whole = joint.collapsed(logs), self.objective(stated)
        final = penalised or (stated.tau is None and "tau" not in free and not whole.anchor)
        kept = solution if final or collapsed else None
        return Scales(0.0 if collapsed else sigma, stated.nu and nu, stated.tau, kept)

    def _medians(self) -> Scales:
        """Take the free scales from the posterior."""
        if self.model.likelihood.quadratic and self.model.prior.quadratic:
            from linbayes.inference.analytic.evidence import best_scales

            sigma, tau = best_scales(self.model.problem)
            return Scales(float(sigma), None, None if tau is None else float(tau))
        from linbayes.inference.sampling.sample import median_scales

        try:
            medians = median_scales(self.model)
        except ValueError as error:
            # So many rows fit exactly that σ has no posterior, but the mode has a limit.
            if "improper" in str(error) and not (limit := self._joint(penalised=False)).sigma:
                return limit
            raise
        return self._stated._replace(**medians)  # type: ignore[arg-type]

    def _at_zero(self, scales: Scales) -> Scales:
        """Complete the scales of a fit with σ = 0; a free τ is the most likely for its weights."""
        scales = scales._replace(sigma=0.0)
        if self._perfect and (nu_prior := self.model.likelihood.nu_prior):
            free, logs = np.array([False, True]), np.log([1.0, 4.0])
            exact = Residuals(np.zeros(1), np.array([float(self.rows.shape[0])]))
            logs = most_likely(self.model.likelihood, exact, logs, free, 1.0)
            scales = scales._replace(nu=max(float(np.exp(logs[1])), nu_prior.lower))
        if "tau" in self.model.assumptions.free:
            u = self.limit(scales).theta[self.model.problem.first :]
            taus = np.abs(u).max(initial=0) * np.geomspace(1e-6, 1e2, 1601)
            if not taus.any():
                return scales._replace(tau=0.0)
            costs = [self.model.prior.loss(u / tau).mean() + np.log(tau) for tau in taus]
            scales = scales._replace(tau=float(taus[np.argmin(costs)]))
        return scales

    def scales(self) -> Scales:
        """Set each free scale by the first rule that applies."""
        model, free = self.model, self.model.assumptions.free
        count, size = model.problem.count, model.problem.size
        learns_tau = "tau" in free
        if not free:
            return self._stated
        if self._perfect:
            return self._at_zero(self._stated)
        if "sigma" in free and model.likelihood.scale_from_mad and count > 2 * len(model.terms):
            scales = self._joint(penalised=False, by_median=True)
            if scales.sigma and learns_tau:
                scales = scales._replace(tau=self._medians().tau)
        elif count > size and not learns_tau:
            scales = self._joint(penalised=True)
        else:
            scales = self._medians()
        return scales if scales.sigma else self._at_zero(scales)

    def penalised_scales(self) -> Scales:
        """Return the scales that go with a penalty: σ is fixed, or 1, or estimated without it."""
        model, free = self.model, self.model.assumptions.free
        stated = self._stated._replace(tau=None)
        if model.likelihood.scale_free and "sigma" in free:
            return stated._replace(sigma=1.0)
        if not free.keys() & {"sigma", "nu"}:
            return stated
        if self._perfect:
            return self._at_zero(stated)._replace(tau=None)
        if model.problem.count <= 2 * len(model.terms):
            return self._medians()._replace(tau=None)
        by_median = "sigma" in free and model.likelihood.scale_from_mad
        scales = self._joint(penalised=False, by_median=by_median)
        return scales._replace(tau=None, solution=None if scales.sigma else scales.solution)

    def mode(self, scales: Scales, penalty: float | None, start: Array | None = None) -> Solution:
        """Return the mode at the scales. A `start` near it saves time."""
        if not scales.sigma:
            return self.limit(scales, penalty)
        if scales.solution is not None:
            return scales.solution
        objective = self.objective(scales, penalty)
        if start is not None and objective.convex:
            return solve(self.rows, objective, start)
        return search(self.rows, objective)
