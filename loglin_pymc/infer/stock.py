"""What a factory writes into its model, so that inference can recognise the model unedited.

It is all data variables, which survive copying and pickling and pass into `pm.sample`'s result.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile import SharedVariable, ViewOp
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from ..arrays import Floats
from ..kernels.posterior import Target
from ..model.coefficients import CoefficientPrior
from ..model.record import Record, plain

_SEAL = "table_seal"


@dataclass(frozen=True)
class Stock:
    """A factory's model in plain arrays."""

    record: Record
    prior: CoefficientPrior | None  # None under the Dirichlet prior
    concentration: Floats | None
    data: xr.Dataset
    edited: bool

    @property
    def target(self) -> Target:
        assert self.prior is not None
        return Target.of(self.record, self.prior)


def check_model(model: Any, argument: str = "model") -> None:
    if not isinstance(model, pm.Model):
        raise TypeError(
            f"{argument} must be a pm.Model, such as ll.poisson_model(table, formula) returns, "
            f"not a {type(model).__name__}."
        )


def attach(model: pm.Model, data: xr.Dataset) -> None:
    """Add a dataset to the model as constants."""
    for dim, size in data.sizes.items():
        labels = data[dim].values if dim in data.coords else np.arange(size)
        if dim in model.named_vars or (dim in model.coords and tuple(labels) != model.coords[dim]):
            raise ValueError(
                f"The enclosing model already uses the name {dim!r}, which the table needs as a "
                "dim. Rename yours, or rename the factor with factors=."
            )
        model.add_coord(dim, labels)
    for name, variable in data.data_vars.items():
        model.register_data_var(pt.constant(variable.values, name=name), variable.dims)


def digest(model: pm.Model) -> str:
    """A hash of everything that the model's variables compute. A copy has the same one."""
    roles = model.free_RVs, model.observed_RVs, model.potentials
    named = [model[name] for name in sorted(model.named_vars) if name != _SEAL]
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    names = {variable: variable.name for variable in model.basic_RVs}
    hashes: dict[Variable, bytes] = {}

    def hash_of(variable: Variable) -> bytes:
        if variable not in hashes:
            value = (
                variable.get_value()
                if isinstance(variable, SharedVariable)
                else getattr(variable, "data", None)
            )
            array = np.ascontiguousarray(value) if isinstance(variable.type, pt.TensorType) else b""
            hashes[variable] = hashlib.sha256(array).digest()
        return hashes[variable]

    for node in toposort(named + observed):
        inputs = b"".join(map(hash_of, node.inputs))
        for i, output in enumerate(node.outputs):
            own = f"{node.op}{i}{names.get(output)}".encode()
            copy = isinstance(node.op, ViewOp)
            hashes[output] = inputs if copy else hashlib.sha256(own + inputs).digest()
    parts = repr([sorted(variable.name for variable in role) for role in roles]).encode()
    return hashlib.sha256(parts + b"".join(map(hash_of, named + observed))).hexdigest()[:12]


def seal(model: pm.Model) -> None:
    """Mark the model as being exactly what its data variables describe."""
    attach(model, xr.Dataset({_SEAL: int(digest(model), 16)}))


def observations(model: pm.Model) -> dict[str, np.ndarray]:
    values = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    return {
        name: np.array(v.data if isinstance(v, Constant) else v.eval())
        for name, v in values.items()
    }


def read_stock(model: pm.Model) -> Stock | None:
    """What a factory wrote into the model, if one did."""
    if "table_format" not in model.named_vars:
        return None
    variables = {
        v.name: (model.named_vars_to_dims.get(v.name, ()), v.data)
        for v in model.data_vars
        if isinstance(v, Constant)
    }
    dims = {dim for dims, _ in variables.values() for dim in dims}
    data = xr.Dataset(variables, {dim: plain(model.coords[dim]) for dim in sorted(dims)})
    dirichlet = "prior_concentration" in data
    record = Record.from_dataset(data)
    edited = _SEAL not in data or int(data[_SEAL]) != int(digest(model), 16)
    if edited and "y" in (observed := observations(model)):
        record = record.observing(observed["y"])
    return Stock(
        record,
        None if dirichlet else CoefficientPrior.from_dataset(data),
        data["prior_concentration"].values.ravel() if dirichlet else None,
        data,
        edited,
    )


def unedited(stock: Stock | None, purpose: str) -> Stock:
    if stock is None or stock.edited:
        raise ValueError(
            f"{purpose} needs a factory's model as it came, with no edit and no hyperprior. Build "
            "one with ll.poisson_model(table, formula)."
        )
    return stock
