"""An outcome along a numeric covariate."""

from typing import Any

import numpy as np
import xarray as xr

from ...docstrings import documented
from ...errors import listing
from ...posterior.fitted import Step
from ...posterior.standardised import Standardised
from ..posterior import Posterior, Result, check_distinct, factor_names
from .contrasts import baseline

_POINTS, _SPAN = 25, (0.02, 0.98)


@documented
def risk_curve(
    idata: Result, covariate: str, given: Any = None, *, at: Any = None, progressbar: bool = True
) -> xr.DataArray:
    """Draws of the risk along a numeric covariate, standardised over the other predictors.

    With person-years it is the rate. Cases and controls have no risks, so for them it is the odds
    ratio against the covariate's median.

    Parameters
    ----------
    covariate
        A numeric covariate of a table with `outcome=`.
    at
        The values to use: by default, 25 that span all but the outer 2% at each end.

    Returns
    -------
    xarray.DataArray
        Draws along the outcome, `covariate` and `given`.

    Examples
    --------
    >>> import pandas as pd
    >>> dose = np.linspace(0, 10, 200)
    >>> people = {"dose": dose, "ill": np.random.default_rng(0).random(200) < dose / 10}
    >>> idata = ll.average(ll.Table(pd.DataFrame(people), outcome="ill"), draws=100, random_seed=1)
    >>> ll.risk_curve(idata, "dose", at=[2, 8]).median(["chain", "draw"]).values.round().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    posterior = Posterior.of(idata, progressbar=progressbar)
    cells, margins = posterior.cells, posterior.margins
    (name,), given = (
        factor_names([covariate], cells, "covariate"),
        factor_names(given, cells, "given="),
    )
    check_distinct(covariate=[name], given=given)
    if not isinstance(margins, Standardised) or name not in (
        numbers := margins.features.study.numbers
    ):
        raise ValueError(
            f"{name!r} is no numeric covariate of a table with outcome=. For the levels of a "
            "factor, use ll.probabilities with given= and adjust=."
        )
    outcomes = margins.features.outcomes
    if both := set(given) & set(outcomes):
        raise ValueError(f"given= takes predictors, and {listing(both)} is an outcome.")
    low, middle, high = np.quantile(
        numbers[name], [_SPAN[0], 0.5, _SPAN[1]], weights=cells.weights, method="inverted_cdf"
    )
    if low == high:
        low, high = numbers[name].min(), numbers[name].max()
    points = np.linspace(low, high, _POINTS) if at is None else np.array(at, float).ravel()
    if not (len(points) and np.isfinite(points).all()):
        raise ValueError(f"at= takes finite values of {name}, not {at!r}.")
    coords = {name: points} | {f: cells.levels[f] for f in given}
    if not any(map(cells.grid.is_fixed, outcomes)):
        rest = [f for f in cells.factors if f not in [*outcomes, *given]]
        logs = [margins.log_risks([*outcomes, *given], rest, {name: x}) for x in points]
        coords = {f: cells.levels[f] for f in outcomes} | coords
        values = np.exp(np.stack(logs, axis=1 + len(outcomes)))
        return posterior.labelled(values, coords, "risk" if outcomes else "rate")
    if cells.grid.is_fixed(name):
        raise ValueError(f"The sets were matched on {name}, so its effect is not estimated.")
    versus, unit = baseline(cells, outcomes[0]), np.eye(len(cells.levels[outcomes[0]]))
    steps = [Step(x, middle, 1.0, np.full(len(cells.codes), np.nan)) for x in points]
    rows = [
        margins.fitted.effects(margins.weights(outcomes, {versus.factor: own}), name, steps, each)
        for own in unit[versus.level] - unit[versus.base]
        for each in margins.settings(given)
    ]
    ordered = np.reshape(rows, (len(versus.level), -1, *rows[0].shape)).swapaxes(1, 2)
    values = np.exp(np.tensordot(margins.fitted.beta, ordered, (1, -1)))
    draws = posterior.labelled(values, {versus.factor: versus.labels} | coords, "odds_ratio")
    return draws.assign_attrs(against=float(middle))
