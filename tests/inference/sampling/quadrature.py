"""The posterior of a line, by numerical integration, and a judge of draws against it."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import special, stats

import linbayes as lb


def _half_t(log_x, scale):
    return stats.t.logpdf(np.exp(log_x), 3, scale=scale) + log_x


def _normalised(log_weight):
    weight = np.exp(log_weight - log_weight.max())
    return weight / weight.sum()


def _stretched(center, width, reach, points):
    """Return midpoints that are dense near the centre, their cells' edges and log widths."""
    edges = center + width * np.sinh(np.linspace(-1, 1, points + 1) * np.arcsinh(reach))
    return (edges[1:] + edges[:-1]) / 2, edges, np.log(np.diff(edges))


class Line:
    """y = b + w·x + noise under default scales, on a grid over b, w, σ, ν and τ.

    x must have mean 0 and sd 1. The grid of w has an edge at 0, where a prior may have a pole.
    `zoom` refines the grid of σ, for more rows. With a `bound`, σ is uniform below that.
    """

    def __init__(self, x, y, likelihood, zoom=1, bound=None):
        self.spread = y.std()
        unit = stats.median_abs_deviation(y)
        b, b_edges, b_width = _stretched(np.median(y), unit / 3, 60, 120)
        self.w, w_edges, _ = _stretched(0, unit, 20, 200)
        sigma, sigma_edges, sigma_width = _stretched(np.log(unit), 1 / zoom, 5, 60 * zoom)
        if bound:
            sigma_edges = np.log(bound) - np.append(np.geomspace(1, 1e-11, 200), 0)
            sigma, sigma_width = (
                (sigma_edges[1:] + sigma_edges[:-1]) / 2,
                np.log(np.diff(sigma_edges)),
            )
        nu, nu_edges, nu_prior = np.zeros(1), None, np.zeros(1)
        if likelihood.nu_prior:
            nu_edges = np.linspace(0, 2.3, 21) ** 2
            nu = (nu_edges[1:] + nu_edges[:-1]) / 2
            nu_prior = stats.gamma.logpdf(np.exp(nu), 2, scale=10) + nu + np.log(np.diff(nu_edges))
        residual = y - b[:, None, None] - self.w[:, None] * x
        self.log_weight = np.empty((len(sigma), len(nu), len(b), len(self.w)))
        for i, k in np.ndindex(len(sigma), len(nu)):
            density = likelihood.given(np.exp(nu[k])).log_density(residual / np.exp(sigma[i]))
            scale = sigma[i] if bound else _half_t(sigma[i], self.spread)
            scale += sigma_width[i] - len(y) * sigma[i]
            self.log_weight[i, k] = density.sum(axis=-1) + scale + nu_prior[k] + b_width[:, None]
        self.edges = {"sigma": sigma_edges, "nu": nu_edges, "intercept": b_edges, "w": w_edges}

    def _cell_masses(self, prior, tau):
        """Return the prior mass of each cell of w, for each τ."""
        size = np.geomspace(1e-12, 1e12, 6001)
        density = np.exp(prior.log_density(size)) * size
        below = np.append(0, np.cumsum(density[1:] + density[:-1])) * np.log(size[1] / size[0]) / 2
        z = self.edges["w"] / tau[:, None]
        return np.diff(np.sign(z) * np.interp(np.abs(z), size, below), axis=1)

    def marginals(self, prior):
        """Return each variable's cell edges, on the log scale for scales, and probabilities."""
        edges, found = dict(self.edges), {}
        if prior == lb.Flat():
            on_w = np.diff(edges["w"])
        elif prior == lb.WeaklyInformative():
            on_w = np.diff(stats.norm.cdf(edges["w"], scale=2.5 * self.spread))
        else:
            edges["tau"] = np.log(self.spread) + np.linspace(-14, 6, 401)
            tau = (edges["tau"][1:] + edges["tau"][:-1]) / 2
            joint = (
                self._cell_masses(prior, np.exp(tau)) * np.exp(_half_t(tau, self.spread))[:, None]
            )
            on_w = joint.sum(axis=0)
            on_tau = joint @ _normalised(special.logsumexp(self.log_weight, axis=(0, 1, 2)))
            found["tau"] = on_tau / on_tau.sum()
        weight = _normalised(self.log_weight) * on_w
        for axis, name in enumerate(("sigma", "nu", "intercept", "w")):
            others = tuple(k for k in range(4) if k != axis)
            found[name] = weight.sum(axis=others) / weight.sum()
        return {name: (edges[name], mass) for name, mass in found.items() if len(mass) > 1}


def worst_error(draws, marginals):
    """Return the largest gap, in Monte Carlo standard errors, between distribution functions."""
    errors = []
    for name, (edges, mass) in marginals.items():
        values = draws[name].reshape(draws[name].shape[:2])
        values = values if name in ("intercept", "w") else np.log(values)
        below = np.cumsum(mass)
        for k in np.searchsorted(below, [0.03, 0.2, 0.5, 0.8, 0.95]):
            hits = (values <= edges[k + 1]).astype(float)
            ess = array_stats.ess(hits, method="mean")
            errors.append(abs(hits.mean() - below[k]) / np.sqrt(below[k] * (1 - below[k]) / ess))
    return max(errors)
