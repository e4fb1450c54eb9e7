"""The chains over models: their start, their warm-up, and the draws that they keep."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ...arrays import Bools, Floats, Ints
from ...kernels.laplace import ROUNDS, Laplace, laplace, log_joint
from ...kernels.jump.moves import Work
from ...kernels.jump.state import (
    MISMATCH,
    TERM,
    Problem,
    State,
    Tuning,
)
from ...kernels.surrogate import Gaussian
from ...kernels.jump.sweeps import Trace, sweep
from ...kernels.target import precisions
from ...model.spaces import Space
from ...model.switches import Switches
from ...workers import Workers, interruptible, progress, seeds
from ..diagnostics import indicator_mcse, indicator_r_hat, mcse, r_hat, series_of
from ..nuts import fit_surrogate, no_mode
from ..outcome import Run
from .tuning import Experience, tune

_WINDOWS = (20, 40, 80, 160)  # sweeps of warm-up
_ROUND_EFFORT = 4e8  # for each chain, so that a round lasts under a second
_SLIGHT_EFFORT = 1e7  # likewise, and too little to notice
_MOST_SWEEPS = 2_000_000
_COMPARED = 1250  # draws of a chain, which are enough for an R-hat of 1.01
_TRIES = 12  # at a leap to each term, before warm-up
_JOINING = 100  # new anchors, past which their step must be adapted again
_SMALL = 400  # parameters, below which the first fit finds the scales too
_LARGE = 1000  # parameters, from which tuning is dear enough to do less often
_HUGE = 2500  # parameters, past which memory allows one fit at a time


@dataclass(frozen=True)
class Job:
    """What all the chains of a run share."""

    problem: Problem
    switches: Switches
    start: Floats


@dataclass
class _Chain:
    """All that a chain carries from one round to the next. It can be sent to another process."""

    state: State
    rng: np.random.Generator

    def run(
        self,
        job: Job,
        tuning: Tuning,
        rows: int,
        thin: int = 1,
        adapt: bool = False,
        exact: bool = True,
    ) -> Trace:
        state, trace = self.state, empty_trace(self.state, rows)
        given, prior, width = tuning.conditionals, job.problem.target.prior, len(state.beta)
        empty = np.empty(width, np.int64), np.empty((width, width)), np.empty(width)
        whole = Gaussian(tuning.surrogate, prior.mean, prior.precision.copy(), *empty)
        anchored = whole._replace(columns=given.anchors, root=given.root)
        room = Work.empty(given, state), whole, anchored
        with interruptible() as halt, job.switches.asking():
            sweep(job.problem, tuning, state, *room, trace, thin, adapt, exact, self.rng, halt)
        return trace


def _fit(job: Job, columns: Ints, start: Floats, log_scales: Floats, rounds: int = 1) -> Laplace:
    """The mode, without its factor. In a large model, gradients alone mostly find it sooner."""
    target, beta = job.problem.target, start[columns]

    def loss(point: Floats) -> tuple[float, Floats]:
        value, _, gradient = log_joint(target, columns, point, log_scales)
        return -value, -gradient

    if len(columns) >= _LARGE:
        limit = {"maxiter": 2000}
        found = minimize(loss, beta, jac=True, method="L-BFGS-B", tol=1e-13, options=limit)
        precision = precisions(target.prior, columns, log_scales)
        if precision.all() and found.jac**2 @ (1 / precision) < 1:  # twice what it could yet gain
            spreads = np.ones(len(log_scales))
            return Laplace(found.x, np.zeros(0), log_scales, spreads, math.nan, math.nan)
        beta = found.x
    fit = laplace(target, columns, beta, log_scales, rounds, 0.0)
    if math.isnan(fit.log_evidence):
        raise no_mode()
    return fit._replace(root=np.zeros(0))


def _blank(problem: Problem, switches: int) -> tuple[Floats, Floats]:
    """A chain's first tally and risks."""
    terms = len(problem.own_scale)
    return np.zeros((MISMATCH + 1, switches)), np.full(terms, min(0.05, 1.5 / terms))


def problem_of(target: Any, switches: Switches, term_of: Ints) -> Problem:
    """`term_of` is by coefficient, and leaves out any nuisance columns of the target."""
    count, prior = len(switches.needed), target.prior
    normal = np.log(np.where(prior.precision > 0, prior.precision / (2 * np.pi), 1)) / 2
    if not np.allclose(prior.log_constant, normal) or prior.scale_of[prior.linked >= 0].any():
        raise ValueError(
            "prior= compiles to a density that is not normal given its scales: `log_constant` must "
            "match `precision`, and a coefficient with covariances can have no learned scale."
        )
    term_of = np.r_[term_of, np.full(len(normal) - len(term_of), count)]
    starts = np.searchsorted(term_of, np.arange(count + 2))
    scales = np.split(prior.scale_of, starts[1:-1])[:-1]  # by term
    users = np.bincount(prior.scale_of)
    own = [s.any() and users[s[0]] == len(s) and (s == s[0]).all() for s in scales]
    own_scale = np.array([*own, False])
    return Problem(target, switches.rules, term_of, starts, own_scale)


def first_state(
    problem: Problem, switches: Switches, on: Bools, beta: Floats, log_scales: Floats
) -> State:
    setting, (tally, risk) = switches.setting(on), _blank(problem, len(on))
    beta = beta * (setting.votes >= problem.rules.needed)[problem.term_of]
    numbers = np.ones(TERM + 1), np.zeros(1, np.int64), np.zeros(1), np.zeros(1)
    return State(setting, beta, log_scales.copy(), risk, tally, *numbers)


def empty_trace(state: State, *shape: int) -> Trace:
    return Trace(
        np.zeros((*shape, len(state.setting.on)), bool),
        np.zeros((*shape, len(state.beta))),
        np.zeros((*shape, len(state.log_scales))),
        np.zeros(shape),
    )


def _begin(job: Job, task: tuple[Tuning, Bools, Floats, int]) -> _Chain:
    """Leave a poor first model under the surrogate alone."""
    tuning, on, mode, seed = task
    chain = _Chain(
        first_state(job.problem, job.switches, on, mode, tuning.entry[0]),
        np.random.default_rng(seed),
    )
    chain.run(job, tuning, 3, exact=False)  # which sheds the idle terms that would slow each leap
    # Every term should get some tries at a leap here, where crossing does not yet bias the draws.
    usual = tuning.schedule
    dense = usual._replace(rota=usual.rota[:0], periods=np.ones(2, np.int64))
    tries = min(_TRIES * len(usual.leaping), 10**10 // (1 + len(mode)) ** 3)
    only_leaps = dense._replace(
        jumping=0 * usual.jumping, leaping=10 * usual.leaping, leaps=math.ceil(tries / _TRIES)
    )
    chain.run(job, tuning._replace(schedule=only_leaps), min(tries, _TRIES), exact=False)
    chain.run(job, tuning, 7, exact=False)
    return chain


def _settle(job: Job, task: tuple[_Chain, Floats]) -> _Chain:
    """Go to the model's mode. Far from it the surrogate fits badly, and exact moves could stall."""
    (chain, start), problem = task, job.problem
    setting, beta, log_scales, *_ = chain.state
    columns = np.flatnonzero((setting.votes >= problem.rules.needed)[problem.term_of])
    beta[columns] = _fit(job, columns, start, log_scales).mode
    return chain


def _advance(job: Job, task: tuple[_Chain, Tuning, int, int, bool]) -> tuple[_Chain, Trace]:
    chain, tuning, rows, thin, adapt = task
    return chain, chain.run(job, tuning, rows, thin, adapt)


class Sampler:
    """Keeps from `draws` to twice as many for each chain, thinning further as the run grows.

    One chain cannot show that it has mixed, so it is given a second, which is not returned.
    """

    def __init__(self, pool: Workers, space: Space, run: Run, effort: float) -> None:
        self.pool, self.switches, self.run = pool, space.switches, run
        self.count, self.sweeps, self.thin, self.effort = 0, 0, 1, 1.0
        self.allowed = effort / max(run.chains, 2)  # what each chain may still spend
        self._start(space, max(run.chains, 2))
        self._warm_up()
        self.kept = empty_trace(self.chains[0].state, len(self.chains), 2 * run.draws)

    @property
    def budget(self) -> int:
        affordable = min(self.sweeps + int(self.allowed / self.effort), _MOST_SWEEPS)
        return self.run.max_sweeps or max(affordable, _WINDOWS[-1])

    def _start(self, space: Space, count: int) -> None:
        """From the largest model's fit, at models from the largest to the smallest."""
        job, rng, switches = self.pool.shared, self.run.rng, self.switches
        problem, size, terms = job.problem, len(job.start), len(job.problem.own_scale)
        log_scales, rounds = np.zeros(problem.target.prior.scales), ROUNDS if size < _SMALL else 1
        fit = _fit(job, np.arange(size), job.start, log_scales, rounds)
        surrogate, none = fit_surrogate(problem.target, fit.mode[None]), np.zeros((0, terms), bool)
        shares, blank = np.where(problem.rules.needed, 0.5, 1.0), _blank(problem, len(switches))
        seen = Experience(surrogate, none, shares, np.zeros(terms), fit.log_scales, *blank)
        self.tuning = tune(problem, switches, seen, fit)
        starts = zip(np.linspace(1, 0, count), seeds(rng, count), strict=True)
        tasks = [(self.tuning, space.start(share, rng), fit.mode, seed) for share, seed in starts]
        begun = [(chain, fit.mode) for chain in self.pool.map(_begin, tasks)]
        groups = [[each] for each in begun] if size > _HUGE else [begun]
        self.chains = [chain for group in groups for chain in self.pool.map(_settle, group)]

    def _warm_up(self) -> None:
        """Windows that double. A cheap or a long run goes on with them, to see rarer events."""
        windows = _WINDOWS if len(self.pool.shared.start) < _LARGE else _WINDOWS[1::2]
        with progress("Warming up", sum(windows), self.pool.progressbar) as bar:
            for window in windows:
                joined = self._adapt(
                    int(np.clip(self.allowed / (20 * self.effort), _WINDOWS[0], window))
                )
                bar.update(window)
        cheap = min(_SLIGHT_EFFORT / self.effort, self.run.draws / 2, 4 * _WINDOWS[-1])
        longer = max(self.run.draws / 10, cheap)
        if (longer := min(longer, self.allowed / (20 * self.effort))) > 1.5 * windows[-1]:
            joined = self._adapt(int(longer))
        if joined > _JOINING:
            self._run(_WINDOWS[2], 1, adapt=True)

    def _adapt(self, sweeps: int) -> int:
        """Run a window and tune. Returns how many more anchors there then are."""
        traces = zip(*self._run(sweeps, 1, adapt=True), strict=True)
        anchors = len(self.tuning.conditionals.anchors)
        self._tune(Trace(*map(np.stack, traces)), np.arange(sweeps // 5, sweeps))
        return len(self.tuning.conditionals.anchors) - anchors

    def _tune(self, traces: Trace, rows: Ints) -> None:
        """From those rows of every chain."""
        problem, states = self.pool.shared.problem, [chain.state for chain in self.chains]
        beta, log_scales = (np.concatenate(x[:, rows]) for x in (traces.beta, traces.log_scales))
        included = self.switches.included(traces.on[:, rows])
        apart = self.thin * (rows[-1] - rows[0] + 1) / len(rows)  # sweeps
        shares = included.mean(axis=(0, 1))
        errors = mcse(included) ** 2 * len(beta) * apart - shares * (1 - shares) * (apart - 1)
        seen = Experience(
            fit_surrogate(problem.target, beta),
            np.concatenate(included),
            np.append(shares, 1),
            np.append(errors, 0),
            log_scales.mean(axis=0),
            self.tally(),
            np.exp(np.log([state.risk for state in states]).mean(axis=0)),
        )
        self.tuning = tune(problem, self.switches, seen, self.tuning)
        for state in states:
            state.tally[:], state.risk[:] = 0, seen.risk

    def retune(self, ahead: float) -> None:
        """Learn from the run so far, which has seen what is too rare for warm-up, if that pays."""
        if ahead * self.effort > 1e7 + self.kept.beta.shape[2] ** 3:
            self._tune(self.kept, self.rows())
            self._run(_WINDOWS[1], 1, adapt=True)

    def _run(self, rows: int, thin: int, adapt: bool = False) -> list[Trace]:
        for chain in self.chains:
            chain.state.effort[0] = 0
        results = self.pool.map(
            _advance, [(chain, self.tuning, rows, thin, adapt) for chain in self.chains]
        )
        self.chains = [chain for chain, _ in results]
        self.effort = 1e3 + max(chain.state.effort[0] for chain in self.chains) / (rows * thin)
        self.allowed -= self.effort * rows * thin
        return [trace for _, trace in results]

    def tally(self) -> Floats:
        return np.sum([chain.state.tally for chain in self.chains], axis=0)

    def advance(self, until: int) -> None:
        """One round, which goes little further than `until` sweeps."""
        draws = self.run.draws
        kept: tuple[np.ndarray, ...] = self.kept
        if self.count == 2 * draws:
            for array in kept:
                array[:, :draws] = array[:, 1::2]
            self.count, self.thin = draws, 2 * self.thin
        sweeps = min(_ROUND_EFFORT / self.effort, until - self.sweeps)
        more = min(math.ceil(sweeps / self.thin), 2 * draws - self.count)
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
        return float(indicator_mcse(included[: self.run.chains]).max(initial=0))

    def r_hat(self, included: Bools) -> float:
        """The largest, of the log likelihood and of the terms' indicators."""
        rows = self.rows()[:: max(included.shape[1] // _COMPARED, 1)]
        fit = r_hat(series_of([self.kept.log_likelihood[:, rows].round(6)]))
        return indicator_r_hat(included).max(initial=fit)
