"""The protocol by which summaries see a posterior."""

from collections.abc import Sequence
from typing import Protocol

from ..arrays import Floats, Seed
from .cells import OverRows, Reduction
from .fit import FitCheck
from .table import TablePosterior


class Margins(Protocol):
    """`TablePosterior` sums the cells of a table. `PairwisePosterior` works from simulated rows."""

    def log_margin(self, factors: Sequence[str], reduction: Reduction | None = None) -> Floats:
        """Draws of a margin's log counts, with an axis for each factor, up to a common scale.

        Strata weigh as much as their weighted totals. A `reduction` may be applied to a few draws
        at a time, so that the margin itself need not fit in memory.
        """

    def log_exposure(self, factors: Sequence[str]) -> Floats:
        """The log of the exposure in each cell of a margin: −∞ for one that cannot occur."""

    def over_rows(self, factors: Sequence[str]) -> OverRows | None:
        """How to pool over the strata of a margin that is too large to list, if it is."""

    def table(self, factors: Sequence[str]) -> TablePosterior:
        """The posterior of a table that lists the cells of at least these factors."""

    def log_rows(self) -> Floats:
        """By draw: the log likelihood of one unit in each class that was seen."""

    def check_fit(self, random_seed: Seed) -> FitCheck:
        """The data against replicates of them."""
