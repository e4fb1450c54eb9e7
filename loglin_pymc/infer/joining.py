"""Each table's part in the result of a whole PyMC model: its labelled counts, and replicates."""

from collections.abc import Iterable

import numpy as np
import pymc as pm
import xarray as xr

from ..model.nesting import nested, shared_dims, unnested
from ..model.parts import Variables
from ..model.recognition import Recognised
from ..table.grid import RANDOM_OFFSET
from .assemble import advice, assemble, replicates


def with_tables(
    idata: xr.DataTree,
    built: pm.Model,
    tables: list[Recognised],
    rng: np.random.Generator,
    cores: int,
) -> xr.DataTree:
    """The result of `pm.sample`, with the groups that `sample` gives a factory's model."""
    groups = {name: node.to_dataset() for name, node in idata.children.items()}
    chains = groups["posterior"].sizes["chain"]
    for table in tables:
        groups["log_likelihood"] = advice()
        if not (cells := table.model.cells).grid.listed:
            continue
        variables = _parameters(groups["posterior"], built, table)
        drawn = variables and replicates_of(built, table, variables, chains, rng, cores)
        counts = {"y": (("observed_cell",), cells.counts[cells.observed])}
        part = assemble(table.data, {"posterior_predictive": drawn}, chains, {}, counts)
        join(groups, part, ("observed_data", "posterior_predictive"), built, table)
    return xr.DataTree.from_dict({"/": idata.to_dataset(), **groups})


def _parameters(posterior: xr.Dataset, built: pm.Model, table: Recognised) -> Variables:
    """Those that give a table's counts. After `pm.do` on a table's variable there are none."""

    def present(*names: str) -> list[str]:
        return [name for name in names if table.name_for(name) in built.named_vars]

    own, names = (
        unnested(posterior, table.submodel),
        present(*table.model.layout, "phi", RANDOM_OFFSET),
    )
    given = [built.named_vars[table.name_for(name)] for name in present("pi", "mu")]
    if set(names) - set(own.data_vars) or set(given) - set(built.deterministics):
        return {}
    return {name: ((), np.concatenate(own[name].values)) for name in names}


def replicates_of(
    built: pm.Model,
    table: Recognised,
    variables: Variables,
    chains: int,
    rng: np.random.Generator,
    cores: int,
) -> Variables:
    """The multinomial form keeps the total, even where the design did not."""
    model, grid = table.model, table.model.cells.grid
    if grid.listed and grid.fixed is None and table.name_for("mu") not in built.named_vars:
        model = model.on_grid(fixed=())
    return replicates(model, variables, chains, rng, cores)


def join(
    groups: dict[str, xr.Dataset],
    part: xr.DataTree,
    names: Iterable[str],
    built: pm.Model,
    table: Recognised,
) -> None:
    """Put some groups of one table's result among those of the whole model."""
    dims = shared_dims(table.model.cells.factors)
    shared = [dim for dim in dims if table.name_for(dim) not in built.coords]
    for name in set(names) & set(part.children):
        new = nested(part[name].to_dataset(), table.submodel, shared)
        old = groups.get(name, xr.Dataset())
        old = old[[variable for variable in old.data_vars if variable not in new]]
        groups[name] = xr.merge([old, new], compat="override", join="inner")
