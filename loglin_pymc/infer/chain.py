"""One chain of the compiled sampler, with its warm-up."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats
from ..kernels import sweeps
from ..kernels.diagnostics import autocorrelation
from ..kernels.laplace import Laplace, laplace
from ..kernels.posterior import Target
from ..kernels.surrogate import Surrogate, fit_surrogate
from ..kernels.sweeps import Problem, State, Trace, Tuning
from ..kernels.switching import Board
from ..model.switches import Switches
from ..workers import interruptible

type Extra = Callable[[Bools], float] | None

_Callback = ctypes.CFUNCTYPE(ctypes.c_double)
_NO_SWITCHES = Switches.conjunctions([], [[]]).rules
_FITTED_DRAWS = 200  # enough to average the curvature
_LEAST_ATTEMPT, _MOST_ATTEMPT = 0.05, 0.95  # certain attempts could make the chain periodic
_LONGEST_JUMP = 48  # steps
_MOST_STEPS = 400  # for one draw
_THINNING, _MOST_CORRELATION = (1, 3, 9, 27, 81), 0.8


class Job(NamedTuple):
    """What all the chains of a run share."""

    problem: Problem
    extra: Extra


def no_mode() -> ValueError:
    return ValueError(
        "The posterior's mode cannot be found in double precision: the prior variances and the "
        "counts span too many orders of magnitude. Use a prior with less extreme variances."
    )


def find_mode(target: Target) -> Laplace:
    fit = laplace(target, target.columns, target.start(), 0.0)
    if math.isnan(fit.log_evidence):
        raise no_mode()
    return fit


def surrogate_from(target: Target, draws: Floats) -> Surrogate:
    spaced = draws[:: math.ceil(len(draws) / _FITTED_DRAWS)]
    return fit_surrogate(target.likelihood, np.ascontiguousarray(spaced))


@dataclass
class Chain:
    """All that a chain carries from one run to the next. It can be sent to another process."""

    tuning: Tuning
    state: State
    tally: Floats
    rng: np.random.Generator

    @classmethod
    def start(cls, problem: Problem, on: Bools, fit: Laplace, seed: int) -> "Chain":
        """A chain in the model `on`, with its surrogate at `fit`, the largest model's mode."""
        count = len(on)
        tuning = Tuning(
            surrogate_from(problem.target, fit.mode[None]),
            np.ones(1),
            np.full((2, count), _MOST_ATTEMPT),
            np.zeros(count, np.int64),
        )
        board = Board.of(problem.rules, on)
        beta = fit.mode * (board.votes >= problem.rules.quorum)[problem.term_of]
        state = State(
            board, beta, fit.scales.copy(), np.zeros(1, np.int64), np.zeros(1), np.zeros(1)
        )
        return cls(
            tuning, state, np.zeros((sweeps.MISMATCH + 1, count)), np.random.default_rng(seed)
        )

    def run(
        self,
        problem: Problem,
        draws: int,
        extra: Extra = None,
        *,
        thin: int = 1,
        adapt: bool = False,
        exact: bool = True,
    ) -> Trace:
        state, failures = self.state, list[Exception]()

        def ask() -> float:
            try:
                return extra(state.board.on) if extra and not failures else math.nan
            except Exception as error:  # it cannot cross compiled code, so it is raised after
                failures.append(error)
                return math.nan

        trace = Trace(
            np.zeros((draws, len(state.board.on)), bool),
            np.zeros((draws, len(state.beta))),
            np.zeros(draws),
            np.zeros(draws),
        )
        with interruptible() as halt:
            sweeps.sweep(
                problem,
                self.tuning,
                state,
                trace,
                thin,
                adapt,
                exact,
                self.tally,
                _Callback(ask),
                self.rng,
                halt,
            )
        if failures:
            raise failures[0]
        return trace

    def settle(self, problem: Problem, extra: Extra) -> None:
        """Leave a poor first model under the surrogate alone, and go to the mode of the next.

        Far from the data the surrogate fits the likelihood badly, and exact jumps could stall.
        """
        self.run(problem, 20, extra, exact=False)
        columns = np.flatnonzero((self.state.board.votes >= problem.rules.quorum)[problem.term_of])
        self.state.beta[:] = 0
        self.state.beta[columns] = find_mode(problem.target.select(columns)).mode

    def adapt(self, problem: Problem, length: int, extra: Extra = None) -> Trace:
        """Run one window of warm-up, and tune everything to what it saw."""
        self.tally[:] = 0
        trace = self.run(problem, length, extra, adapt=True)
        tally, steps = self.tally, self.tuning.steps
        # Seldom try to leave a setting that is nearly always right. The way back gets likelier.
        odds = (tally[sweeps.FREE_ON] + 1) / (tally[sweeps.FREE_OFF] + 1)
        attempt = np.clip([3 * odds, 3 / odds], _LEAST_ATTEMPT, _MOST_ATTEMPT)
        # Lengthen the jumps whose outcome the surrogate foretells badly.
        mismatch = tally[sweeps.MISMATCH] / (tally[sweeps.TESTED] + 1)
        steps = np.where(mismatch > 1.2, np.clip(2 * steps, 3, _LONGEST_JUMP), steps)
        surrogate = surrogate_from(problem.target, trace.beta[length // 5 :])
        self.tuning = Tuning(surrogate, self.tuning.angle, attempt, steps)
        return trace


def draw_within(target: Target, draws: int, seed: int) -> Floats:
    """Draws from one model's posterior, thinned until neighbours differ."""
    whole = np.zeros(len(target.columns), np.int64)
    problem = Problem(target, _NO_SWITCHES, whole)
    chain = Chain.start(problem, np.zeros(0, bool), find_mode(target), seed)
    chain.adapt(problem, 40)
    if draws <= 50 and chain.tuning.angle[0] > 1:  # nearly Gaussian, and of little weight
        return chain.run(problem, draws).beta
    for thin in _THINNING:
        if thin / chain.tuning.angle[0] > _MOST_STEPS:
            break
        pilot = chain.adapt(problem, 160 * thin).beta[::thin]
        if autocorrelation(pilot).max(initial=0) < _MOST_CORRELATION:
            return chain.run(problem, draws, thin=thin).beta
    raise ValueError(
        "The posterior is too diffuse to sample: the prior is so vague that empty cells range over "
        "hundreds of orders of magnitude. Use smaller prior variances."
    )
