"""One table under a range of assumptions about its blanks."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..table.chances import THETA
from ..table.precision import with_precision
from ..table.table import Table
from ..table.withheld import NotAtRandom, Withheld
from .posterior import Posterior

_MOVED = 0.15  # a divergence from the prior, as of a shift by half its standard deviation
_SCALES, _ODDS = (0, 0.5, 1, 2), (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)


class Sweep(NamedTuple):
    """What a sensitivity analysis varies."""

    name: str
    label: str
    own: float  # the value that was declared
    usual: Sequence[float]
    table: Callable[[float], Table] | None = None  # at a value, unless that is the prior's


def declared_blanks(table: Table) -> Withheld | None:
    how = table.cells.observations.mechanism
    return how if isinstance(how, Withheld) else None


def sweep_blanks(table: Table, vary: Any) -> Sweep:
    cells, declared = table.cells, declared_blanks(table)
    if vary != "missing" and not (isinstance(vary, Mapping) and len(vary) == 1):
        raise ValueError("vary= takes 'prior', 'missing', or one level such as {'vote': 'no'}.")
    if cells.observations.mechanism is not declared or not len(cells.incomplete):
        raise ValueError(
            "To vary the odds of a blank, the table needs blanks, kept with missing='at_random' "
            "or NotAtRandom, and no misclassified=."
        )
    blank = list(compress(cells.factors, (cells.codes < 0).any(axis=0)))

    def log_odds(odds: Any) -> Floats:
        return NotAtRandom(odds).log_odds(cells.levels, blank)

    logs, scale = (declared.log_odds, declared.scale) if declared else (log_odds(None), 0.0)
    if vary == "missing":
        label = "Standard deviation of the log odds ratios of a blank"
        return Sweep("scale", label, scale, _SCALES, lambda value: _under(table, logs, value))
    ((factor, level),) = vary.items()
    at = log_odds({factor: {level: 2}}) != 0
    return Sweep(
        "odds",
        f"Odds of a blank where {factor} is {level}, over those at other levels",
        float(np.exp(logs[at][0])),
        _ODDS,
        lambda value: _under(table, np.where(at, log_odds({factor: {level: value}}), logs), scale),
    )


def _under(table: Table, log_odds: Floats, scale: float) -> Table:
    """A weighted blank is worth what the cells are to which it now leans."""
    cells, how = table.cells, Withheld.of(log_odds, NotAtRandom(scale=scale).scale)
    cells = cells.with_rows(cells.codes, cells.observations.counts, how)
    if design := cells.design:
        anew = with_precision(cells, design, clustered=bool(len(design.noise)))
        cells = replace(cells, design=replace(anew, size=design.size))
    other = copy(table)
    vars(other)["cells"] = cells
    return other


def moved_odds(posterior: Posterior) -> tuple[str, Any, Any, Floats] | None:
    """A factor, two levels and draws of their odds ratio of a blank, if that has left its prior.

    No data speak of it, but a prior that expects small associations favours odds that shrink them.
    """
    cells, how = posterior.cells, posterior.cells.observations.mechanism
    if not (isinstance(how, Withheld) and how.scale and THETA in posterior.data):
        return None
    theta, found, most = posterior.rows(THETA), None, _MOVED
    for axis in np.flatnonzero((cells.codes < 0).any(axis=0)).tolist():
        name, size = cells.factors[axis], cells.shape[axis]
        levels = cells.levels[name]
        own, theta = np.split(theta, [size - 1], axis=1)
        logs, stated = own @ how.doubt(size).T, how.log_odds[axis]
        for a, b in combinations(range(size), 2):
            z = (logs[:, a] - logs[:, b]) / how.scale
            if (divergence := ((z**2).mean() - 1 - np.log(z.var())) / 2) > most:
                ratios = np.exp(z * how.scale + stated[a] - stated[b])
                found, most = (name, levels[a], levels[b], ratios), divergence
    return found
