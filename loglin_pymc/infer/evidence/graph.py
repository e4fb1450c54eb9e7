"""The evidence of any continuous PyMC model, on one vector of unconstrained values."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import graph_replace
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from ...arrays import Floats
from ...errors import listing, warn
from ..diagnostics import Mixing, mcse
from .bridge import bridge

_CHECKED = 500  # draws, against the density


def _variable_draws(posterior: xr.Dataset, name: str) -> Floats:
    if name not in posterior:
        raise ValueError(f"idata has no draws of {name}. Leave it out, or sample every variable.")
    return posterior[name].transpose("chain", "draw", ...).values.astype(float)


class GraphDensity:
    """The model's own transforms map its variables to the vector, and their Jacobians count."""

    def __init__(self, model: pm.Model) -> None:
        if model.discrete_value_vars:
            raise ValueError(
                "Evidence needs a continuous model, but these variables are discrete: "
                f"{listing(model.discrete_value_vars)}. Sum them out, as a mixture does."
            )
        _check_transforms(model)
        self.model = model
        self._start = model.initial_point(0)
        self._shapes = {value: self._start[value.name].shape for value in model.value_vars}

    @cached_property
    def _joined(self) -> tuple[pt.TensorVariable, pt.TensorVariable]:
        (logp,), vector = pm.pytensorf.join_nonshared_inputs(
            self._start, [self.model.logp()], self.model.value_vars
        )
        return logp, vector

    @cached_property
    def _logp(self) -> pm.pytensorf.Function:
        logp, vector = self._joined
        return pm.compile([vector], logp, on_unused_input="ignore")

    def __call__(self, points: Floats) -> Floats:
        return np.array([self._logp(point) for point in points])

    def _unconstrained(self, posterior: xr.Dataset) -> Floats:
        """The draws as vectors, by chain and draw."""
        model = self.model
        draws = [_variable_draws(posterior, rv.name) for rv in model.free_RVs]
        chains, length = draws[0].shape[:2]
        for rv, values in zip(model.free_RVs, draws, strict=True):
            shape = self._shapes[model.rvs_to_values[rv]]
            if model.rvs_to_transforms[rv] is None and values.shape[2:] != shape:
                raise ValueError(f"idata's {rv.name} has another shape: it is of another model.")
        if not any(model.rvs_to_transforms[rv] for rv in model.free_RVs):
            return np.concatenate([values.reshape(chains, length, -1) for values in draws], axis=2)

        inputs = {rv: rv.type() for rv in model.free_RVs}
        parts = []
        for rv, value in inputs.items():
            transform = model.rvs_to_transforms[rv]
            parts.append(
                (transform.forward(value, *rv.owner.inputs) if transform else value).ravel()
            )
        vector = graph_replace(pt.concatenate(parts), inputs, strict=False)
        forward = pm.compile(list(inputs.values()), vector, on_unused_input="ignore")
        rows = [
            forward(*(values[c, d, ...] for values in draws)) for c, d in np.ndindex(chains, length)
        ]
        return np.reshape(rows, (chains, length, -1))

    def bridge(self, idata: xr.DataTree, rng: np.random.Generator) -> tuple[float, float]:
        """The log evidence and its error. Half the draws fit the normal, and half are bridged."""
        draws = _usable(self._unconstrained(idata["posterior"].to_dataset()))
        fitting, rest = np.array_split(draws, 2, axis=1)
        mean, root = _fit_moments(fitting.reshape(-1, draws.shape[2]))
        log_volume = -np.log(np.diag(root)).sum()

        def standard(z: Floats) -> Floats:
            return self(mean + solve_triangular(root, z.T, lower=True, trans="T").T)

        z = (rest - mean) @ root
        values = self(rest.reshape(-1, len(mean))).reshape(z.shape[:2])
        stats = idata.children.get("sample_stats", xr.DataTree()).to_dataset()
        recorded = stats.get("lp", stats.get("logp"))
        if recorded is not None and recorded.shape == draws.shape[:2]:
            own = (
                np.ptp(recorded.values[:, fitting.shape[1] :] - values)
                < 1e-3 + 1e-6 * abs(values).max()
            )
        else:
            own = _balanced(standard, z, values)
        if not own:
            raise ValueError(
                "idata holds the draws of another model: its data differ, or it was edited after "
                "sampling. Leave idata out, or sample this model as it now stands."
            )
        value, error, _ = bridge(standard, z, values, rng)
        return value + log_volume, error

    def laplace(self) -> float:
        """Laplace's approximation to the log evidence, in the unconstrained coordinates."""
        logp, vector = self._joined
        descent = pm.compile([vector], [-logp, -pt.grad(logp, vector)])
        start = np.concatenate([self._start[value.name].ravel() for value in self._shapes])
        mode = minimize(descent, start, jac=True, method="BFGS", options={"gtol": 1e-8}).x
        value, gradient = descent(mode)
        steps = np.diag(1e-5 * np.maximum(abs(mode), 1e-2))
        hessian = np.array(
            [(descent(mode + h)[1] - descent(mode - h)[1]) / (2 * h.sum()) for h in steps]
        )
        curvatures = (
            np.linalg.eigvalsh(hessian + hessian.T) / 2 if np.isfinite(hessian).all() else -steps
        )
        if curvatures.min() <= 0 or gradient @ np.linalg.solve(hessian, gradient) > 1e-4:
            raise ValueError("The posterior has no mode for Laplace's method. Use method='bridge'.")
        return float(-value + np.log(2 * np.pi / curvatures).sum() / 2)


def _check_transforms(model: pm.Model) -> None:
    """Refuse a transform that is not one to one, or that misses some of its variable's prior."""
    for rv in model.free_RVs:
        if (transform := model.rvs_to_transforms[rv]) is None:
            continue
        inputs = rv.owner.inputs
        free = transform.forward(rv, *inputs)
        trips = [rv, free, transform.backward(free, *inputs)]
        trips.append(transform.forward(transform.backward(free + 4, *inputs), *inputs))
        try:
            with np.errstate(all="ignore"):
                value, there, back, beyond = pm.draw(trips, 100, 0, mode="FAST_COMPILE")
        except NotImplementedError:  # a flat prior has no draws, and no normalised density either
            continue
        # Rounding spoils a value on the edge of the support.
        inside = ~np.isin(value, (0, 1, np.inf)).reshape(100, -1).any(axis=1)
        near = (abs(there) < 5).reshape(100, -1).all(axis=1)
        onto = np.isclose(value, back, 1e-4, 1e-6).reshape(100, -1).all(axis=1)[inside].all()
        if not onto or not np.allclose(beyond[near], there[near] + 4, atol=0.01):
            raise ValueError(
                f"The transform of {rv.name}, {type(transform).__name__}, is not one to one "
                "between its prior's support and the reals, so the evidence would be off by a "
                "constant. Write that variable without it, or with default_transform=None."
            )


def _usable(draws: Floats) -> Floats:
    if draws.shape[0] * draws.shape[1] < 100 or draws.shape[1] < 20:
        raise ValueError("Bridge sampling needs at least 100 draws, and 20 in each chain.")
    if not np.isfinite(draws).all():
        raise ValueError("Some draws are not finite, or lie on the edge of a variable's support.")
    if (worst := Mixing.of([draws], 0).r_hat) > 1.05:
        warn(
            f"The chains disagree (R-hat is {worst:.2f}), so the evidence is unreliable. "
            "Sample for longer."
        )
    return draws


def _balanced(log_density: Callable[[Floats], Floats], z: Floats, values: Floats) -> bool:
    """Whether draws fit a density, where no sampler recorded theirs.

    If they do, the Metropolis rule accepts any move as often as it accepts its inverse.
    """
    size, step = z.shape[2], max(1, values.size // _CHECKED)
    z, values = z[:, ::step], values[:, ::step]

    def accepted(moved: Floats, log_jacobian: float = 0.0) -> Floats:
        ratio = log_density(moved.reshape(-1, size)).reshape(values.shape) - values + log_jacobian
        return np.exp(np.nan_to_num(ratio, nan=-np.inf).clip(max=0))

    growth = size**-0.5
    gaps = [accepted(z + shift) - accepted(z - shift) for shift in np.eye(size)[:: 1 + size // 50]]
    gaps.append(
        accepted(z * np.exp(growth), size * growth) - accepted(z / np.exp(growth), -size * growth)
    )
    return all(abs(gap.mean()) <= 5 * mcse(gap) for gap in gaps)


def _fit_moments(draws: Floats) -> tuple[Floats, Floats]:
    """A mean and precision root from draws alone, with noisy correlations shrunk towards 0."""
    count, size = draws.shape
    spread = draws.std(axis=0)
    if not (spread > 0).all():
        raise ValueError("Some variable never moves in the draws, so they cannot be bridged.")
    standard = (draws - draws.mean(axis=0)) / spread
    first, second = np.array_split(standard, 2)
    values, vectors = np.linalg.eigh(first.T @ first / len(first))
    held_out = ((second @ vectors) ** 2).mean(axis=0)
    shrinkage = np.r_[np.logspace(-9, 0, 28)][:, None]
    blended = (1 - shrinkage) * np.maximum(values, 0) + shrinkage
    best = shrinkage[np.argmin((np.log(blended) + held_out / blended).sum(axis=1)), 0]
    correlation = (1 - best) * standard.T @ standard / count + best * np.eye(size)
    return draws.mean(axis=0), np.linalg.cholesky(np.linalg.inv(correlation)) / spread[:, None]
