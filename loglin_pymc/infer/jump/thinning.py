"""The loop that runs chains over models, checks them and thins their draws."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
from tqdm import tqdm

from ...arrays import Bools, Ints
from ...kernels.jump.sweeps import Trace
from ...model.switches import Switches
from ...workers import progress
from ..diagnostics import indicator_mcse
from ..outcome import Run

_LEAST_GROWTH = 1.25  # of the run, between two checks
_LEAST_SHOWN = 50  # draws, for the progress bar to show their error


class ThinnedChains(ABC):
    """Keeps from `run.draws` to twice as many for each chain, thinning further as the run grows."""

    run: Run
    switches: Switches
    kept: Trace  # by chain, with room for twice the draws
    bar: tqdm
    count, sweeps, thin, simulation_error = 0, 0, 1, 0.0

    @property
    @abstractmethod
    def budget(self) -> int:
        """The most sweeps of each chain."""

    @abstractmethod
    def _run(self, rows: int, thin: int) -> Iterable[Trace]:
        """More draws of each chain."""

    @abstractmethod
    def _agree(self, included: Bools) -> bool:
        """Whether R-hat is small enough."""

    @abstractmethod
    def _next_check(self, needed: float) -> int:
        """The sweeps at which to look again, if the run seems to need so many."""

    def _round(self, until: int) -> float:
        """The sweeps of the next round."""
        return until - self.sweeps

    def converge(self) -> bool:
        """Advance until the chains are precise and agree, or else to the end of the budget."""
        target, check = self.run.target_mcse, min(self.run.draws * self.thin, self.budget)
        self.bar = bar = progress("Jumping", check, self.run.progressbar)
        with bar:
            while True:
                self.advance(check)
                due = self.sweeps >= min(check, self.budget)
                if due or (not bar.disable and self.count >= _LEAST_SHOWN):
                    error = self.error(included := self.included())
                    if due and error <= target and self._agree(included):
                        return True
                    if self.sweeps >= self.budget:
                        return False
                    # Independent draws would leave about half the variance, which does not fall.
                    excess = 2 * min(error / target, 100) ** 2 - 1
                    needed = self.sweeps * max(excess, _LEAST_GROWTH)
                    check = self._next_check(needed) if due else check
                    bar.total = min(max(needed, check), self.budget)
                    bar.set_postfix_str(f"largest error {error:.4f}", refresh=False)
                bar.total = max(bar.total, self.sweeps)
                bar.update(self.sweeps - bar.n)

    def advance(self, until: int) -> None:
        """One round, which goes little further than `until` sweeps."""
        draws = self.run.draws
        kept: tuple[np.ndarray, ...] = self.kept
        if self.count == 2 * draws:
            for array in kept:
                array[:, :draws] = array[:, 1::2]
            self.count, self.thin = draws, 2 * self.thin
        more = min(math.ceil(self._round(until) / self.thin), 2 * draws - self.count)
        for c, trace in enumerate(self._run(more, self.thin)):
            for array, new in zip(kept, trace, strict=True):
                array[c, self.count : self.count + more] = new
        self.count, self.sweeps = self.count + more, self.sweeps + more * self.thin

    def rows(self) -> Ints:
        """At most `draws` evenly spaced positions among those kept."""
        return np.linspace(0, self.count - 1, min(self.count, self.run.draws)).round().astype(int)

    def included(self) -> Bools:
        """The terms, by chain and draw."""
        return self.switches.included(self.kept.on[:, self.rows()])

    def error(self, included: Bools) -> float:
        """The largest standard error of an inclusion probability."""
        errors = indicator_mcse(included[: self.run.chains], self.simulation_error)
        return float(errors.max(initial=0))
