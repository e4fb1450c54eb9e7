"""The log density of any continuous PyMC model, on one vector of unconstrained values."""

from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import graph_replace
from scipy.optimize import minimize

from ..arrays import Floats
from ..errors import listing


def variable_draws(posterior: xr.Dataset, name: str) -> Floats:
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

    def unconstrain(self, posterior: xr.Dataset) -> Floats:
        """The draws as vectors, by chain and draw."""
        model = self.model
        draws = [variable_draws(posterior, rv.name) for rv in model.free_RVs]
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
