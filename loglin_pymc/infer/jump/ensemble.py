"""All the chains of a run: their shared warm-up, and the draws that they keep."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...kernels.jump.sweeps import Trace
from ...model.spaces.space import Space
from ...randomness import seeds
from ...workers import Workers, progress
from ..diagnostics import indicator_r_hat, mcse, r_hat, series_of
from ..nuts.whitening import fit_surrogate
from ..outcome import Run
from .chain import LARGE, advance, begin, blank_counts, empty_trace, fit_mode, settle
from .schedule import Statistics
from .thinning import ThinnedChains
from .tuning import tune

_WINDOWS = (20, 40, 80, 160)  # sweeps of warm-up
_WINDOW_SHARE = 1 / 20  # the most of the budget that one of those may take
_ROUND_EFFORT = 4e8  # for each chain, so that a round lasts under a second
_SLIGHT_EFFORT = 1e7  # too little to notice
_TARGET_SHARE = 0.6  # of the target's variance, that tuning aims to leave after `draws` sweeps
_MOST_SWEEPS = 2_000_000
_FEWEST_DRAWS = 250  # of a chain that must keep to a wanted effort
_RETUNED_GROWTH = 1.5  # that a run must still need, to be tuned again
_R_HAT = 1.01
_COMPARED = 1250  # draws of a chain, which are enough for an R-hat of 1.01
_SMALL = 400  # parameters, below which the first fit finds the scales too
_HUGE = 2500  # parameters, past which memory allows one fit at a time


class Ensemble(ThinnedChains):
    """One chain cannot show that it has mixed, so it is given a second, which is not returned.

    From the parameters by chain and draw, `unmixed` tells of what the indicators may not feel.
    """

    def __init__(
        self, pool: Workers, space: Space, run: Run, effort: float, unmixed: Callable[[Floats], str]
    ) -> None:
        self.pool, self.switches, self.run, self._unmixed = pool, space.switches, run, unmixed
        self.effort = 1.0
        self.allowed = effort / max(run.chains, 2)  # what each chain may still spend
        self.enough = _TARGET_SHARE * run.target_mcse**2 * run.chains * run.draws
        self._start(space, max(run.chains, 2))
        self.warm_up()
        if (draws := max(int(self._wanted_sweeps), _FEWEST_DRAWS)) < run.draws:
            looser = run.target_mcse * math.sqrt(run.draws / draws)
            self.run = replace(run, draws=draws, target_mcse=looser)
        self.kept = empty_trace(self.chains[0].state, len(self.chains), 2 * self.run.draws)

    @property
    def _wanted_sweeps(self) -> float:
        return min(self.run.wanted_effort / len(self.chains) / self.effort, _MOST_SWEEPS)

    @property
    def budget(self) -> int:
        affordable = min(self.sweeps + int(self.allowed / self.effort), _MOST_SWEEPS)
        return self.run.max_sweeps or max(affordable, _WINDOWS[-1])

    def _start(self, space: Space, count: int) -> None:
        """From the largest model's fit, at models from the largest to the smallest."""
        inputs, rng, switches = self.pool.shared, self.run.rng, self.switches
        problem, size, terms = inputs.problem, len(inputs.start), len(inputs.problem.own_scale)
        log_scales = None if size < _SMALL else np.zeros(problem.target.prior.scales)
        fit = fit_mode(inputs, np.arange(size), inputs.start, log_scales)
        surrogate, none = fit_surrogate(problem.target, fit.mode[None]), np.zeros((0, terms), bool)
        shares, blank = (
            np.where(problem.rules.needed, 0.5, 1.0),
            blank_counts(problem, len(switches)),
        )
        seen = Statistics(
            surrogate, none, shares, np.zeros(terms), self.enough, fit.log_scales, *blank
        )
        self.tuning = tune(problem, switches, seen, fit)
        starts = zip(np.linspace(1, 0, count), seeds(rng, count), strict=True)
        tasks = [(self.tuning, space.start(share, rng), fit.mode, seed) for share, seed in starts]
        begun = [(chain, fit.mode) for chain in self.pool.map(begin, tasks)]
        groups = [[each] for each in begun] if size > _HUGE else [begun]
        self.chains = [chain for group in groups for chain in self.pool.map(settle, group)]

    def warm_up(self) -> None:
        """Windows that double, each of which ends with a tuning."""
        windows = _WINDOWS if len(self.pool.shared.start) < LARGE else _WINDOWS[1::2]
        with progress("Warming up", sum(windows), self.pool.progressbar) as bar:
            for window in windows:
                affordable = min(
                    _WINDOW_SHARE * self.allowed / self.effort, self._wanted_sweeps / 4
                )
                sweeps = int(np.clip(affordable, _WINDOWS[0], window))
                traces = zip(*self._run(sweeps, 1, adapt=True), strict=True)
                self._tune(Trace(*map(np.stack, traces)), np.arange(sweeps // 5, sweeps))
                bar.update(window)

    def _tune(self, traces: Trace, rows: Ints) -> None:
        """From those rows of every chain."""
        problem, states = self.pool.shared.problem, [chain.state for chain in self.chains]
        beta, log_scales = (np.concatenate(x[:, rows]) for x in (traces.beta, traces.log_scales))
        included = self.switches.included(traces.on[:, rows])
        apart = self.thin * (rows[-1] - rows[0] + 1) / len(rows)  # sweeps
        shares = included.mean(axis=(0, 1))
        errors = mcse(included) ** 2 * len(beta) * apart - shares * (1 - shares) * (apart - 1)
        seen = Statistics(
            fit_surrogate(problem.target, beta),
            np.concatenate(included),
            np.append(shares, 1),
            np.append(errors, 0),
            self.enough,
            log_scales.mean(axis=0),
            self.tally(),
            np.exp(np.log([state.load for state in states]).mean(axis=0)),
        )
        self.tuning = tune(problem, self.switches, seen, self.tuning)
        for state in states:
            state.tally[:], state.load[:] = 0, seen.load

    def _retune(self, ahead: float) -> None:
        """Learn from the run so far, which has seen what is too rare for warm-up, if that pays."""
        if ahead * self.effort > _SLIGHT_EFFORT + self.kept.beta.shape[2] ** 3:
            self._tune(self.kept, self.rows())
            self._run(_WINDOWS[1], 1, adapt=True)

    def _run(self, rows: int, thin: int, adapt: bool = False) -> list[Trace]:
        for chain in self.chains:
            chain.state.effort[0] = 0
        results = self.pool.map(
            advance, [(chain, self.tuning, rows, thin, adapt) for chain in self.chains]
        )
        self.chains = [chain for chain, _ in results]
        self.effort = 1e3 + max(chain.state.effort[0] for chain in self.chains) / (rows * thin)
        self.allowed -= self.effort * rows * thin
        return [trace for _, trace in results]

    def tally(self) -> Floats:
        return np.sum([chain.state.tally for chain in self.chains], axis=0)

    def _round(self, until: int) -> float:
        return min(_ROUND_EFFORT / self.effort, until - self.sweeps)

    def _next_check(self, needed: float) -> int:
        if needed > _RETUNED_GROWTH * self.sweeps:
            self._retune(needed - self.sweeps)
        check = min(math.ceil(needed), 2 * self.sweeps, self.budget)
        return max(check, self.sweeps + 1)  # tuning may have used the budget

    def _agree(self, included: Bools) -> bool:
        # R-hat is noisy in a short run, by about 4 over the number of draws in a chain.
        most = min(max(_R_HAT, 1 + 12 / self.run.draws), 1.1)
        return self.r_hat(included) <= most and not self.unmixed()

    def unmixed(self) -> str:
        return self._unmixed(self.kept.beta[:, self.rows()])

    def r_hat(self, included: Bools) -> float:
        """The largest, of the log likelihood and of the terms' indicators."""
        rows = self.rows()[:: max(included.shape[1] // _COMPARED, 1)]
        fit = r_hat(series_of([self.kept.log_likelihood[:, rows].round(6)]))
        return indicator_r_hat(included).max(initial=fit)
