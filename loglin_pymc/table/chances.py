"""The weights of the observations' map, where they are chances that have to be estimated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints

THETA, THETA_DIM = "map_odds", "map_parameter"  # as a result names them
ROUNDED = 0.04  # how gently the chance of a whole row is kept above 0


@dataclass(frozen=True, eq=False)
class Chances:
    """A table of how a unit may be recorded, each of whose rows adds up to 1.

    A row's log odds are `offset` + `tilt` θ. If there is a `base`, they add the logs of other
    chances: expit(`base_offset` + `base` θ) in each column but the first, which has what is left.
    """

    precision: float  # of θ's normal prior; 0 is flat
    entries: Ints  # for each entry of the map, the flat places whose chances multiply to give it
    offset: Floats
    tilt: csr_array  # by flat place and parameter
    counts: Floats  # known to have fallen in each place, beside the map's rows
    constant: float = 0.0  # of the log density of those
    base: csr_array | None = None
    base_offset: Floats | None = None

    def logs(self, times: Callable[[csr_array], Any], xp: Any) -> Any:
        """The log of each chance. `times` gives a matrix times θ, shaped as the table."""
        odds = self.offset + times(self.tilt)
        if self.base is not None:
            base = (self.base_offset + times(self.base))[..., 1:]
            logs = -xp.logaddexp(0, -base)
            left = 1 - xp.exp(logs).sum(axis=-1, keepdims=True)
            overlap = xp.exp((logs - base).sum(axis=-1, keepdims=True)) - left
            whole = (left + xp.sqrt(left**2 + ROUNDED * overlap**2)) / 2
            odds = odds + xp.concatenate([xp.log(whole + 1e-300), logs], axis=-1)
        odds = odds - odds.max(axis=-1, keepdims=True)
        return odds - xp.log(xp.exp(odds).sum(axis=-1, keepdims=True))

    def log_weights(self, theta: Floats) -> Floats:
        """Of the map's entries, for each row of θ."""
        return self._at(theta).reshape(len(theta), -1)[:, self.entries].sum(axis=-1)

    def log_whole(self, theta: Floats) -> Floats:
        """Under a `base`: of the chance that a unit in each cell gives every answer."""
        return self._at(theta)[..., 0]

    def _at(self, theta: Floats) -> Floats:
        return self.logs(lambda matrix: (theta @ matrix.T).reshape(-1, *self.offset.shape), np)
