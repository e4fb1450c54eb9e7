"""The names of a table that lies in a named submodel.

PyMC calls the `beta` of the submodel "2020" `2020::beta`, but has one set of dims for the whole
model. So a table's dims take that prefix too, bar its factors and `coefficient`, which tables share
as long as their labels agree.
"""

from collections.abc import Hashable, Iterable

import xarray as xr

_MARK = "table_format"


def shared_dims(factors: Iterable[str]) -> set[str]:
    return {*factors, "coefficient"}


def within(submodel: str, name: str) -> str:
    return f"{submodel}::{name}" if submodel else name


def own_name(submodel: str, name: Hashable) -> str:
    return str(name).removeprefix(f"{submodel}::")


def belongs(submodel: str, name: Hashable) -> bool:
    """Whether a variable is the submodel's, and not of one inside it."""
    return str(name).rpartition("::")[0] == submodel


def table_names(variables: Iterable[Hashable]) -> list[str]:
    """The submodels that hold a table. That of the outermost model is called ""."""
    parts = (str(name).rpartition("::") for name in variables)
    return [submodel for submodel, _, name in parts if name == _MARK]


def unnested(data: xr.Dataset, submodel: str) -> xr.Dataset:
    """A submodel's variables, under the names that they would have outside it."""
    own = data[[name for name in data.data_vars if belongs(submodel, name)]]
    names = {name: own_name(submodel, name) for name in (*own.variables, *own.dims)}
    return own.rename({old: new for old, new in names.items() if old != new})


def nested(data: xr.Dataset, submodel: str, shared: Iterable[Hashable]) -> xr.Dataset:
    """The reverse, where the `shared` dims keep their names."""
    kept = {"chain", "draw", *shared} & set(data.dims)
    names = {*data.variables, *data.dims} - kept if submodel else ()
    return data.rename({name: within(submodel, str(name)) for name in names})
