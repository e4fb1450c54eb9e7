"""Arguments that a user gave as PyMC variables: an offset, or a prior's mean or variances."""

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..errors import listing
from ..table.grid import RANDOM_OFFSET, Grid
from ..workers import PYTENSOR
from .parts import Tensor


def check_in_model(variable: Tensor, argument: str) -> None:
    import pymc as pm
    from pymc.logprob.abstract import MeasurableOp
    from pytensor.graph import ancestors

    own = pm.modelcontext(None).root.basic_RVs
    inputs = ancestors([variable], own)
    if any(v not in own and isinstance(v.owner and v.owner.op, MeasurableOp) for v in inputs):
        raise ValueError(
            f"{argument} has a random variable that is not in this model. Create it by name, and "
            "call the factory, inside the same `with pm.Model():`."
        )


def check_order(levels: dict[str, pd.Index], argument: str) -> None:
    """A variable is matched to cells by position, so the model's tables must agree on that."""
    import pymc as pm

    coords = getattr(pm.Model.get_context(error_if_none=False), "coords", {})
    for factor, own in levels.items():
        if set(known := coords.get(factor) or ()) == set(own) and list(known) != list(own):
            raise ValueError(
                f"{argument} is matched to cells by position, but this table has {factor!r} in the "
                f"order {listing(own)}, and the model has {listing(known)}. Give every table the "
                "same order, by making that column a Categorical."
            )


def logarithm(variable: Tensor, argument: str, instead: str) -> Tensor:
    """Refuses a variable whose prior lets it be negative."""
    import pymc as pm
    import pytensor.tensor as pt

    try:
        with PYTENSOR, np.errstate(all="ignore"):
            lowest = pm.draw(variable, 50, 0, mode="FAST_COMPILE").min()
    except NotImplementedError:  # a flat prior has no draws
        lowest = 0
    if lowest < 0:
        raise ValueError(
            f"{argument} must be positive, but this variable can be negative. {instead}"
        )
    return pt.log(variable.astype("float64"))


def declare_offset(grid: Grid) -> Tensor | Floats:
    """By cell. A random one is added to the current model, so that results have its draws."""
    if (given := grid.random_offset) is None:
        return grid.offset
    import pymc as pm
    import pytensor.tensor as pt

    check_in_model(logs := given.variable, "offset=" if given.is_logged else "exposure=")
    if not given.is_logged:
        logs = logarithm(logs, "exposure=", "If it is a logarithm, pass it as offset=.")
    logs, zeros = logs.ravel()[given.entries], pt.zeros(grid.size, "float64")
    if len(set(given.cells)) == len(given.cells):
        offset = zeros[given.cells].set(logs)
    else:  # the exposures of a cell's rows add up
        offset = pt.log(zeros[given.cells].inc(pt.exp(logs)) + ~grid.possible)
    return pm.Deterministic(RANDOM_OFFSET, offset.reshape(grid.shape), dims=grid.factors).ravel()
