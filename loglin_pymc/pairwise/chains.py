"""Chains over models under a quadratic log likelihood, which may change between their runs."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.special import expit
from tqdm import tqdm

from ..arrays import Bools, Floats, Ints
from ..infer.diagnostics import indicator_r_hat
from ..infer.jump.anchors import conditionals_of
from ..infer.jump.chain import empty_trace, first_state, problem_of
from ..infer.jump.run import EFFORT
from ..infer.jump.thinning import ThinnedChains
from ..infer.jump.tuning import attempts, rescalings
from ..infer.outcome import Run
from ..kernels.jump.one_term import Work
from ..kernels.jump.quadratic import PriorAlone, Quadratic, sweep_quadratic
from ..kernels.jump.state import Conditionals, Problem, State
from ..kernels.jump.sweeps import Trace
from ..kernels.surrogate import Surrogate
from ..kernels.target import precisions
from ..model.parts import Prior
from ..model.spaces.space import Space
from ..randomness import seeds
from ..terms.term import term_of
from ..workers import interruptible
from .sparse import SparseCells

_R_HAT = 1.05  # the largest of thousands
_THINNING = 32, 128  # the least and most sweeps to a draw that the default budget allows
_BURN_IN = 6  # rows of a trace, after a change of likelihood
_MOST_SWEEPS = 4  # between draws of the anchors, which a sparse cell ties to the other terms
_ALIKE = 0.5  # the correlation of two terms' features, above which they may swap
_PART_EFFORT = 1e9  # the effort between two updates of a progress bar


def sweep_effort(space: Space) -> float:
    """In about nanoseconds. A change in any coefficient reads a row of the information."""
    terms = space.scope.terms
    return 400 * len(terms) + sum(term.dimension for term in terms) ** 2 / 4


class Chains:
    """The main effects are the anchors."""

    def __init__(self, space: Space, prior: Prior, start: Floats, run: Run) -> None:
        terms, switches, compiled = space.scope.terms, space.switches, prior.compile(np.zeros(0))
        self.problem = problem_of(PriorAlone(compiled), switches, term_of(terms))
        self.anchored = np.array([t.order == 1 and t in space.scope.held for t in terms] + [True])
        self.switches, self.run, self.effort = switches, run, sweep_effort(space)
        self.thin = int(np.clip(1e5 / self.effort, 1, _MOST_SWEEPS))
        self.log_scales, self.attempt = np.zeros(compiled.scales), np.full((2, len(switches)), 0.5)
        models = (space.start(share, run.rng) for share in np.linspace(1, 0.5, max(run.chains, 2)))
        self.states = [
            first_state(self.problem, switches, on, start, self.log_scales) for on in models
        ]
        self.tuning: Quadratic | None = None

    def aim(self, surrogate: Surrogate, cells: SparseCells) -> None:
        problem, columns = self.problem, np.arange(len(surrogate.slope))
        precision = precisions(problem.target.prior, columns, self.log_scales)
        self.tuning = None  # which holds a matrix as large as the next
        given = conditionals_of(problem, self.switches, surrogate, precision, self.anchored)
        own = surrogate.information[np.ix_(given.anchors, given.anchors)]
        rescaling = rescalings(problem, given)
        # In a sparse cell's tail the moves on a grid are rejected, so only the walk frees a scale.
        rescaling[problem.target.prior.scale_of[cells.steps.any(axis=0)]] = 1
        assumed = precision[given.anchors]
        steps, given = _rotated(problem, given, cells.steps), _following(problem, given, cells)
        self.tuning = Quadratic(
            given,
            self.attempt,
            rescaling,
            _partners(problem, given),
            own + np.diag(assumed),
            assumed,
            cells.expected,
            cells.expected / expit(cells.log_odds),
            cells.log_odds,
            cells.curvature,
            cells.loadings[:, given.anchors].T.copy(),
            steps,
            _responses(problem, given, steps),
        )

    def advance(self, rows: int, thin: int, bar: tqdm | None = None) -> Trace:
        """A trace by chain and row."""
        traces, count = [], math.ceil(rows * thin * self.effort / _PART_EFFORT)
        with self.run.workers((self.problem, self.tuning)) as pool:
            for part in np.array_split(np.arange(rows), min(count, rows)):
                streams = zip(self.states, seeds(self.run.rng, len(self.states)), strict=True)
                results = pool.map(_advance, [(s, len(part), thin, seed) for s, seed in streams])
                self.states = [state for state, _ in results]
                traces.append(list(zip(*(trace for _, trace in results), strict=True)))
                if bar is not None:
                    bar.update(len(part) * thin)
        return Trace(*(np.concatenate(parts, axis=1) for parts in zip(*traces, strict=True)))

    def learn(self, rows: int) -> Floats:
        """Draws of β by chain, to which the moves adapt from the next `aim` on."""
        self.advance(_BURN_IN, self.thin)
        trace = self.advance(rows, self.thin)
        count = trace.on.shape[0] * trace.on.shape[1]
        self.log_scales = trace.log_scales.mean(axis=(0, 1))
        on = trace.on.sum(axis=(0, 1), dtype=float)
        self.attempt = attempts(on, count - on)
        return trace.beta


class Doubling(ThinnedChains):
    """The run on the last round's likelihood, which doubles until it is precise."""

    def __init__(self, chains: Chains, simulation_error: float, hurried: bool) -> None:
        run, self.chains, self.switches = chains.run, chains, chains.switches
        affordable = EFFORT / chains.effort / len(chains.states) / run.draws
        most = run.max_sweeps or int(np.clip(affordable, *_THINNING) * run.draws)
        draws = min(run.draws, most)
        self.run, self.thin = replace(run, draws=draws), min(chains.thin, most // draws)
        self.simulation_error, self._budget = simulation_error, draws * self.thin
        if not hurried and simulation_error / 2 <= run.target_mcse:  # or no length would do
            self._budget *= 2 ** int(math.log2(most // self._budget))
        chains.advance(_BURN_IN, self.thin)
        self.kept = empty_trace(chains.states[0], len(chains.states), 2 * draws)

    @property
    def budget(self) -> int:
        return self._budget

    def _run(self, rows: int, thin: int) -> Iterable[Trace]:
        return map(Trace, *self.chains.advance(rows, thin, self.bar))

    def _agree(self, included: Bools) -> bool:
        return float(indicator_r_hat(included).max()) <= max(_R_HAT, 1 + 30 / self.run.draws)

    def _next_check(self, needed: float) -> int:
        return 2 * self.sweeps

    def rows(self) -> Ints:
        return np.arange(1, self.run.draws + 1) * (self.count // self.run.draws) - 1

    def shortfall(self) -> str:
        error, disagreement = self.error(self.included()), indicator_r_hat(self.included()).max()
        return (
            f"The run did not converge in {self.sweeps:,} sweeps of each chain. The largest "
            f"standard error of an inclusion probability is {error:.3g}, for a target of "
            f"{self.run.target_mcse:.3g}, and up to {self.simulation_error / 2:.3g} of it is from "
            f"too few effective rows. The largest R-hat is {disagreement:.3f}. Raise max_sweeps= "
            "or target_mcse=, or use fewer factors."
        )


def _partners(problem: Problem, given: Conditionals) -> Ints:
    """For each term of one coefficient, another that largely repeats it, or -1."""
    partners = np.full(len(given.switch_of), -1)
    terms = np.flatnonzero((np.diff(problem.starts) == 1) & (given.switch_of >= 0))
    if len(terms):
        columns = problem.starts[terms]
        norms = np.sqrt(given.diagonal[columns]).clip(1e-9)
        alike = abs(given.coupling[np.ix_(columns, columns)]) / norms / norms[:, None]
        np.fill_diagonal(alike, 0)
        partners[terms] = np.where(alike.max(axis=1) > _ALIKE, terms[alike.argmax(axis=1)], -1)
    return partners


def _rotated(problem: Problem, given: Conditionals, rows: Floats) -> Floats:
    rows, sizes = rows.copy(), np.diff(problem.starts)
    for term in given.visits[sizes[given.visits] > 1]:
        own = slice(*problem.starts[term : term + 2])
        rows[:, own] = rows[:, own] @ given.rotation[own, : sizes[term]].T
    return rows


def _responses(problem: Problem, given: Conditionals, steps: Floats) -> np.ndarray:
    """What each term's part of each step takes from the slopes, which spares a walk its rows."""
    moves = steps[:, problem.starts[given.visits]] != 0
    place = moves.cumsum(axis=1) - 1
    out = np.zeros((len(steps), place.max(initial=0) + 1, len(given.slope)), np.float32)
    for k in np.flatnonzero(moves.any(axis=0)):
        own, some = slice(*problem.starts[given.visits[k] :][:2]), moves[:, k]
        out[some, place[some, k]] = steps[some, own].astype(np.float32) @ given.coupling[own]
    return out


def _following(problem: Problem, given: Conditionals, cells: SparseCells) -> Conditionals:
    """With a column for the log odds of each cell, while the anchors are at their means."""
    loadings, anchors = _rotated(problem, given, cells.loadings).T, given.anchors
    coupling = given.coupling[:, anchors] @ loadings[anchors] - loadings
    start = given.slope[anchors] @ loadings[anchors] - cells.loadings @ cells.centre
    return given._replace(
        coupling=np.hstack([given.coupling, coupling], dtype=np.float32),
        slope=np.r_[given.slope, start],
    )


def _advance(
    shared: tuple[Problem, Quadratic], task: tuple[State, int, int, int]
) -> tuple[State, Trace]:
    state, rows, thin, seed = task
    step = math.ceil(thin / _MOST_SWEEPS)
    trace, thin = empty_trace(state, rows * step), math.ceil(thin / step)
    with interruptible() as halt:
        work = Work.empty(shared[1].conditionals, state)
        sweep_quadratic(*shared, state, work, trace, thin, np.random.default_rng(seed), halt)
    return state, Trace._make(each[step - 1 :: step].copy() for each in trace)
