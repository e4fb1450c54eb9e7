"""One table's result, from that of a PyMC model with several."""

import xarray as xr

from ..docstrings import documented
from ..errors import unknown
from ..infer.assemble import advice
from ..model.nesting import table_names, unnested
from .posterior import Posterior

_OF_THE_RUN = ("sample_stats", "warmup_sample_stats")


@documented
def submodel(idata: xr.DataTree, name: str) -> xr.DataTree:
    """The result of one table, in a PyMC model that holds several in named submodels.

    Parameters
    ----------
    idata
        The result of `sample`, `sample_prior` or `pm.sample` on the whole model.
    name
        That of the submodel. One inside another has both names, as in "France::2020".

    Returns
    -------
    xarray.DataTree
        The submodel's variables without their prefix, and the run's `sample_stats`. Every summary
        and plot takes it. The draws are in the same order, so those of two tables can be compared.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     for year, counts in {"2020": [30, 20], "2021": [25, 35]}.items():
    ...         with pm.Model(year):
    ...             _ = ll.multinomial_model(ll.Table(counts), "A")
    >>> ll.submodel(ll.sample_prior(model), "2021").observed_data["y"].values
    array([25, 35])
    """
    groups = idata.children if isinstance(idata, xr.DataTree) else {}
    if not (names := [each for each in table_names(groups.get("constant_data", ())) if each]):
        Posterior.of(idata)
        raise ValueError(
            "This result has one table and no submodel, so every call takes it as it is. To name "
            "a table, call its factory inside `with pm.Model(name):`."
        )
    if (name := str(name)) not in names:
        raise unknown("submodel", name, names)
    parts = {group: unnested(node.to_dataset(), name) for group, node in groups.items()}
    parts |= {group: groups[group].to_dataset() for group in _OF_THE_RUN if group in groups}
    if "posterior" in groups:
        parts["log_likelihood"] = parts.get("log_likelihood") or advice()
    return xr.DataTree.from_dict({group: data for group, data in parts.items() if data})
