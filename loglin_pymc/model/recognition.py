"""From a model to a plain `pm.Model`, and back.

The model travels in data variables, which survive copying and pickling and pass into the result of
`pm.sample`. A `pm.Model` is unedited if its density is the one that those variables describe.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile import SharedVariable, ViewOp
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from ..errors import listing
from ..labels import plain
from ..table.cells import Cells
from ..table.grid import observed_name
from .likelihoods.composed import Composed, likelihood_of
from .likelihoods.samples import WORKING, Moved
from .model import Model
from .nesting import belongs, shared_dims, table_names, unnested, within
from .parts import Conjugate, Likelihood, Tensor
from .priors.normal import WrittenInPyMC
from .sandwich import working_coefficients
from .symbolic import declare_offset


@dataclass(frozen=True)
class Recognised:
    """What a factory put into a `pm.Model`."""

    model: Model
    data: xr.Dataset
    edited: bool  # whether the density has changed since
    added: tuple[str, ...] = ()  # the deterministic variables that it has gained
    submodel: str = ""  # the name of that which holds it

    def name_for(self, name: str) -> str:
        return within(self.submodel, name)


class _Nested(pm.Model):
    """Builds into a named submodel, and gives the dims the names that `nesting.py` describes."""

    def __init__(self, submodel: pm.Model, cells: Cells) -> None:
        super().__init__(model=submodel)
        self._shared, self._dims = shared_dims(cells.factors), dict[str, str]()

    @property
    def prefix(self) -> str:
        return self.parent.prefix

    @property
    def dim_lengths(self) -> dict[str, Tensor]:
        return {dim: self.parent.dim_lengths[own] for dim, own in self._dims.items()}

    def add_coord(self, name: str, values: Any = None, *, length: Any = None) -> None:
        shared = name in self._shared and not _clashes(self.root, name, values)
        self._dims[name] = name if shared else self.name_for(name)
        self.parent.add_coord(self._dims[name], values, length=length)

    def add_named_variable(self, var: Tensor, dims: Any = None) -> None:
        dims = (dims,) if isinstance(dims, str) else dims
        self.parent.add_named_variable(var, dims and tuple(map(self._dims.get, dims)))


def _clashes(model: pm.Model, dim: str, labels: Any) -> bool:
    return dim in model.named_vars or model.coords.get(dim, tuple(labels)) != tuple(labels)


# Graphs are immutable, so a model that still has just the variables it was built with is unedited.
_BUILT: WeakKeyDictionary[pm.Model, tuple[dict[str, Any], Recognised]] = WeakKeyDictionary()


def to_pymc(model: Model, poisson: bool) -> pm.Model:
    """Build into the enclosing PyMC model, or into a new one."""
    built = pm.Model.get_context(error_if_none=False) or pm.Model()
    names = ("beta", "phi", "mu", "pi", "table_format", observed_name(model.cells.levels))
    if taken := [name for name in names if built.name_for(name) in built.root.named_vars]:
        raise ValueError(
            f"The enclosing model already has {listing(taken)}, which a factory adds. Call each "
            "factory inside a `with pm.Model(name):` of its own."
        )
    grid, data = model.cells.grid, model.to_dataset()
    alone = not (built.named_vars or built.prefix or grid.random_offset)
    with _Nested(built, model.cells) if built.prefix else built as scope:
        _attach(scope, data)
        eta = model.predictor.graph(beta := model.prior.graph(model))
        total = eta + declare_offset(grid) if grid.random_offset or grid.offset.any() else eta
        _under_design(model, data, beta, eta).observe(total, poisson)
    if alone and _stands_alone(model):
        _BUILT[built] = dict(built.named_vars), Recognised(model, data, False)
    return built


def _under_design(model: Model, data: xr.Dataset, beta: Tensor, eta: Tensor) -> Likelihood:
    """The likelihood, with the design's centre and variance if there is one."""
    if not (model.cells.design and isinstance(model.likelihood, Composed)):
        return model.likelihood
    # From the data as a copy of the model has them, so that its graph is the same to the last bit.
    copied = replace(model, likelihood=likelihood_of(Cells.from_dataset(data)))
    if (adjustment := working_coefficients(copied)) is None:
        return model.likelihood
    shift, slopes = adjustment
    working = pm.Deterministic(WORKING, shift + pt.dot(slopes, beta), dims="coefficient")
    change = model.predictor.graph(working) - eta
    return likelihood_of(model.cells, Moved(change, np.linalg.slogdet(slopes)[1]))


def recognise(model: pm.Model, argument: str = "model") -> Recognised | None:
    """What a factory wrote into the model, if one did."""
    if not isinstance(model, pm.Model):
        raise TypeError(
            f"{argument} must be a pm.Model, such as ll.poisson_model(table, formula) returns, "
            f"not a {type(model).__name__}."
        )
    if model.prefix and len(model.named_vars) < len(model.root.named_vars):
        raise ValueError(
            f"{argument} is the submodel {model.prefix!r} of a larger model. Pass the outermost "
            "one, and choose a table from its result with ll.submodel."
        )
    if model in _BUILT and _BUILT[model][0] == model.named_vars:
        return _BUILT[model][1]
    if "table_format" not in model.named_vars:
        return None
    data = _attached(model, "")
    described = Model.from_dataset(data)
    if _stands_alone(described):
        with pm.Model(model=None) as original:
            to_pymc(described, poisson="mu" in model.named_vars)
        if _digest(model) == _digest(original):
            added = [v.name for v in model.deterministics if v.name not in original.named_vars]
            return Recognised(described, data, False, tuple(added))
    return _edited(model, described, data, "")


def tables_in(model: pm.Model, found: Recognised | None) -> list[Recognised]:
    """What `recognise` found, and then the tables of the named submodels."""
    attached = {name: _attached(model, name) for name in table_names(model.named_vars) if name}
    named = [_edited(model, Model.from_dataset(d), d, name) for name, d in attached.items()]
    return [found, *named] if found else named


def _attached(model: pm.Model, submodel: str) -> xr.Dataset:
    variables = {
        v.name: (model.named_vars_to_dims.get(v.name, ()), v.data)
        for v in model.data_vars
        if isinstance(v, Constant) and belongs(submodel, v.name)
    }
    dims = {dim for dims, _ in variables.values() for dim in dims}
    data = xr.Dataset(variables, {dim: plain(model.coords[dim]) for dim in sorted(dims)})
    return unnested(data, submodel)


def _edited(model: pm.Model, described: Model, data: xr.Dataset, submodel: str) -> Recognised:
    observed, y = observations(model), within(submodel, observed_name(described.cells.levels))
    own = described.observing(observed[y]) if y in observed else described
    return Recognised(own, data, True, submodel=submodel)


def _stands_alone(model: Model) -> bool:
    """Whether its posterior can be had without its PyMC graph."""
    if isinstance(model.prior, Conjugate):
        return model.cells.simple
    return not isinstance(model.prior, WrittenInPyMC)


def unedited(found: Recognised | None, purpose: str) -> Model:
    if found is None or found.edited:
        raise ValueError(
            f"{purpose} needs a factory's model with the density that it came with, and no "
            "hyperprior. Build one with ll.poisson_model(table, formula)."
        )
    return found.model


def observations(model: pm.Model) -> dict[str, np.ndarray]:
    values = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    return {
        name: np.array(v.data if isinstance(v, Constant) else v.eval())
        for name, v in values.items()
    }


def _attach(model: pm.Model, data: xr.Dataset) -> None:
    """Add a dataset to the model as constants."""
    for dim, size in data.sizes.items():
        labels = data[dim].values if dim in data.coords else np.arange(size)
        if not model.prefix and _clashes(model, str(dim), labels):
            raise ValueError(
                f"The enclosing model already uses the name {dim!r}, which the table needs as a "
                "dim. Rename yours, or call the factory inside `with pm.Model(name):`."
            )
        model.add_coord(dim, labels.tolist())
    for name, variable in data.data_vars.items():
        model.register_data_var(
            pt.constant(variable.values, name=model.name_for(name)), variable.dims
        )


def _digest(model: pm.Model) -> str:
    """A hash of the model's density, to compare within one process. A copy has the same one."""
    roles = model.free_RVs, model.observed_RVs, model.potentials
    named = sorted((v for role in roles for v in role), key=lambda variable: variable.name)
    observed = [model.rvs_to_values[rv] for rv in named if rv in model.observed_RVs]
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
    transforms = sorted((rv.name, type(t).__name__) for rv, t in model.rvs_to_transforms.items())
    parts = repr([transforms, *(sorted(v.name for v in role) for role in roles)]).encode()
    return hashlib.sha256(parts + b"".join(map(hash_of, named + observed))).hexdigest()
