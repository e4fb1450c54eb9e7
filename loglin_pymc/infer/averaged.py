"""The DataTree of a model-averaged posterior."""

import numpy as np
import xarray as xr

from ..errors import warn
from ..model.coefficients import CoefficientPrior
from ..model.record import Record, plain
from ..model.spaces import Space
from .assemble import (
    Variables,
    draws_group,
    labels,
    observed_group,
    posterior_variables,
    stores_cells,
)
from .outcome import Outcome, Run


def averaged_result(
    space: Space,
    record: Record,
    prior: CoefficientPrior | None,
    outcome: Outcome,
    method: str,
    run: Run,
) -> xr.DataTree:
    """The DataTree. `beta` has the coefficients of every term that some draw includes."""
    drawn = outcome.included.any(axis=(0, 1))
    columns = np.flatnonzero(drawn[record.term_of])
    constant = np.arange(len(record.term_of), outcome.beta.shape[1])
    draws = outcome.beta[:, np.r_[columns, constant]].toarray()
    record = record.with_coefficients_of(drawn)
    cells, weights = record.cells, outcome.weights

    wanted = ("phi", "y") if stores_cells(cells, len(draws)) else ()
    variables = posterior_variables(record, draws, wanted, run.rng, run.cores, run.progressbar)
    replicates = {"y": variables.pop("y")} if "y" in variables else {}
    variables["included"] = (("term",), np.concatenate(outcome.included).astype(np.int8))
    data = record.to_dataset()
    coords = labels(cells) | {dim: data[dim].values for dim in ("term", "coefficient", "stratum")}
    stats: Variables = {name: ((), values.ravel()) for name, values in outcome.stats.items()}

    included = space.switches.included(weights.on)
    models = xr.Dataset(
        {
            "probability": ("model", weights.probability),
            "mcse": ("model", weights.mcse),
            "has_term": (("model", "term"), included),
            "inclusion_mcse": ("term", weights.inclusion_mcse),
            "optional": (
                "term",
                np.array([t not in space.scope.held for t in space.scope.terms], bool),
            ),
            "unidentified": ("unidentified_term", plain(space.scope.unidentified)),
            **{name: ("model", values) for name, values in weights.details.items()},
        },
        {"term": coords["term"]},
    )
    if space.names is not None:
        models["name"] = ("model", plain(space.names)[weights.on.argmax(axis=1)])
    attrs = {"method": method, "converged": int(not outcome.problem), **outcome.attrs}
    attrs["models_visited"] = len(included)
    if outcome.problem:
        warn(outcome.problem)
    groups = {
        "posterior": draws_group(variables, run.chains, coords, **attrs),
        "sample_stats": draws_group(stats, run.chains, {}, **attrs),
        "observed_data": observed_group(cells),
        "constant_data": data if prior is None else data.assign(prior.select(columns).to_dataset()),
        "models": models,
    }
    if replicates:
        groups["posterior_predictive"] = draws_group(replicates, run.chains, coords)
    return xr.DataTree.from_dict(groups)
