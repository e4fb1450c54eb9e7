"""Reversible jump: run chains in rounds until the inclusion probabilities are precise enough."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..errors import listing
from ..kernels.gibbs import Work
from ..kernels.laplace import ROUNDS, Laplace, compiled_laplace
from ..kernels.state import (
    ACCEPTED,
    FLIPPED,
    MISMATCH,
    OFFERED,
    PROPOSED,
    Problem,
    Schedule,
    State,
    Tuning,
)
from ..kernels.surrogate import Gaussian
from ..kernels.sweeps import Trace, sweep
from ..model.model import Model
from ..model.spaces import Space
from ..model.switches import Switches
from ..workers import Workers, interruptible, progress, seeds
from .bridge import FIRST_DRAWS
from .diagnostics import Mixing, indicator_r_hat, mcse, share_mcse
from .enumeration import laplace_effort, laplace_error, refine, screen
from .nuts import fit_surrogate, no_mode
from .outcome import Outcome, Run, Weights
from .tuning import Experience, tune

EFFORT = 4e11  # the default budget of all the chains together: some minutes

_WINDOWS: tuple[int, ...] = (20, 40, 80, 160)  # sweeps of warm-up
_ROUND_EFFORT = 4e8  # for each chain, so that a round lasts under a second
_AUDIT_EFFORT = 1e9  # the least that the audit may spend
_MOST_SWEEPS = 2_000_000
_R_HAT = 1.01
_SMALL = 400  # parameters, below which the first fit finds the scales too
_LARGE = 1000  # parameters, from which tuning is dear enough to do less often


@dataclass(frozen=True)
class _Job:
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
        job: _Job,
        tuning: Tuning,
        rows: int,
        thin: int = 1,
        adapt: bool = False,
        exact: bool = True,
    ) -> Trace:
        state, trace = self.state, empty_trace(self.state, rows)
        given, prior, width = tuning.conditionals, job.problem.target.prior, len(state.beta)
        room = np.empty(width, np.int64), np.empty((width, width)), np.empty(width)
        whole = Gaussian(tuning.surrogate, prior.mean, prior.precision.copy(), *room)
        anchored = whole._replace(columns=given.anchors, root=given.root)
        work = Work.empty(given, state)
        with interruptible() as halt, job.switches.asking():
            sweep(
                job.problem,
                tuning,
                state,
                work,
                whole,
                anchored,
                trace,
                thin,
                adapt,
                exact,
                self.rng,
                halt,
            )
        return trace


def _fit(job: _Job, columns: Ints, log_scales: Floats, rounds: int = 1) -> Laplace:
    fit = compiled_laplace(job.problem.target, columns, job.start[columns], log_scales, rounds, 0.0)
    if math.isnan(fit.log_evidence):
        raise no_mode()
    return fit


def _blank(problem: Problem, switches: int) -> tuple[Floats, Floats]:
    """A chain's first tally and risks."""
    terms = len(problem.own_scale)
    return np.zeros((MISMATCH + 1, switches)), np.full(terms, min(0.05, 1.5 / terms))


def problem_of(target: Any, switches: Switches, term_of: Ints) -> Problem:
    """`term_of` is by coefficient, and leaves out any nuisance columns of the target."""
    count, scale_of = len(switches.needed), target.prior.scale_of
    term_of = np.r_[term_of, np.full(len(scale_of) - len(term_of), count)]
    starts = np.searchsorted(term_of, np.arange(count + 2))
    first = scale_of[starts[:count]]
    own_scale = np.append((first > 0) & (np.bincount(first)[first] == 1), False)
    return Problem(target, switches.rules, term_of, starts, own_scale)


def first_state(
    problem: Problem, switches: Switches, on: Bools, beta: Floats, log_scales: Floats
) -> State:
    setting, (tally, risk) = switches.setting(on), _blank(problem, len(on))
    beta = beta * (setting.votes >= problem.rules.needed)[problem.term_of]
    numbers = np.ones(2), np.zeros(1, np.int64), np.zeros(1), np.zeros(1)
    return State(setting, beta, log_scales.copy(), risk, tally, *numbers)


def empty_trace(state: State, *shape: int) -> Trace:
    return Trace(
        np.zeros((*shape, len(state.setting.on)), bool),
        np.zeros((*shape, len(state.beta))),
        np.zeros((*shape, len(state.log_scales))),
        np.zeros(shape),
    )


def _begin(job: _Job, task: tuple[Tuning, Bools, Floats, int]) -> _Chain:
    """Leave a poor first model under the surrogate alone, and go to the mode of the next.

    Far from the data the surrogate fits the likelihood badly, and exact moves could stall.
    """
    (tuning, on, mode, seed), problem = task, job.problem
    chain = _Chain(
        first_state(problem, job.switches, on, mode, tuning.entry[0]), np.random.default_rng(seed)
    )
    setting, beta, log_scales, risk, *_ = chain.state
    # Every term should get some tries at a leap here, where crossing does not yet bias the draws.
    usual = tuning.schedule
    only_leaps = Schedule(
        usual.rota[:0],
        usual.rivals,
        0.0,
        np.ones(2, np.int64),
        0 * usual.jumping,
        10 * usual.leaping,
    )
    leaps = tuning._replace(schedule=only_leaps)
    chain.run(job, leaps, min(12 * len(risk), 10**10 // (1 + len(beta)) ** 3), exact=False)
    chain.run(job, tuning, 10, exact=False)
    columns = np.flatnonzero((setting.votes >= problem.rules.needed)[problem.term_of])
    beta[columns] = _fit(job, columns, log_scales).mode
    return chain


def _advance(job: _Job, task: tuple[_Chain, Tuning, int, int, bool]) -> tuple[_Chain, Trace]:
    chain, tuning, rows, thin, adapt = task
    return chain, chain.run(job, tuning, rows, thin, adapt)


class _Sampler:
    """Keeps from `draws` to twice as many for each chain, thinning further as the run grows.

    One chain cannot show that it has mixed, so it is given a second, which is not returned.
    """

    def __init__(self, pool: Workers, space: Space, run: Run, effort: float) -> None:
        self.pool, self.switches, self.run = pool, space.switches, run
        self.count, self.sweeps, self.thin = 0, 0, 1
        self.allowed = effort / max(run.chains, 2)  # what each chain may still spend
        self._warm_up(space, max(run.chains, 2))
        self.kept = empty_trace(self.chains[0].state, len(self.chains), 2 * run.draws)

    @property
    def budget(self) -> int:
        affordable = min(self.sweeps + int(self.allowed / self.effort), _MOST_SWEEPS)
        return self.run.max_sweeps or max(affordable, _WINDOWS[-1])

    def _warm_up(self, space: Space, count: int) -> None:
        job, rng, switches = self.pool.shared, self.run.rng, self.switches
        problem, log_scales = job.problem, np.zeros(job.problem.target.prior.scales)
        rounds = ROUNDS if len(job.start) < _SMALL else 1
        fit = _fit(job, np.arange(len(job.start)), log_scales, rounds)
        seen = Experience(
            fit_surrogate(problem.target, fit.mode[None]),
            np.where(problem.rules.needed, 0.5, 1.0),
            np.zeros(len(problem.own_scale)),
            fit.log_scales,
            *_blank(problem, len(switches)),
            np.zeros((0, len(problem.own_scale)), bool),
        )
        self.tuning = tune(problem, switches, seen, fit)
        starts = zip(np.linspace(1, 0, count), seeds(rng, count), strict=True)
        tasks = [(self.tuning, space.start(share, rng), fit.mode, seed) for share, seed in starts]
        self.chains, self.effort = self.pool.map(_begin, tasks), 1.0
        windows = _WINDOWS if len(job.start) < _LARGE else _WINDOWS[1::2]
        if self.run.draws > 10 * windows[-1]:  # a long run repays a better tuning
            windows += (self.run.draws // 10,)
        with progress("Warming up", sum(windows), self.pool.progressbar) as bar:
            for window in windows:
                length = int(np.clip(self.allowed / (20 * self.effort), _WINDOWS[0], window))
                traces = self._run(length, 1, adapt=True)
                self._tune(
                    Trace(*map(np.stack, zip(*traces, strict=True))), np.arange(length // 5, length)
                )
                bar.update(window)

    def _tune(self, traces: Trace, rows: Ints) -> None:
        """From those rows of every chain."""
        problem, states = self.pool.shared.problem, [chain.state for chain in self.chains]
        parts: tuple[np.ndarray, ...] = traces[:3]
        on, beta, log_scales = (np.concatenate(part[:, rows]) for part in parts)
        included = self.switches.included(on).reshape(len(states), len(rows), -1)
        apart = self.thin * (rows[-1] - rows[0] + 1) / len(rows)  # sweeps
        seen = Experience(
            fit_surrogate(problem.target, beta),
            np.append(included.mean(axis=(0, 1)), 1),
            np.append(
                included.var(axis=(0, 1)) * (1 - apart) + mcse(included) ** 2 * len(on) * apart, 0
            ),
            log_scales.mean(axis=0),
            self.tally(),
            np.exp(np.log([state.risk for state in states]).mean(axis=0)),
            np.concatenate(included),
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
        return np.stack([self.switches.included(chain) for chain in self.kept.on[:, self.rows()]])

    def error(self) -> float:
        """The largest standard error of an inclusion probability."""
        return float(mcse(self.included()[: self.run.chains]).max(initial=0))

    def r_hat(self) -> float:
        """The largest, of the log likelihood and of the terms' indicators."""
        included = self.included()
        varying = included[:, :, included.any(axis=(0, 1)) & ~included.all(axis=(0, 1))]
        fit = Mixing.of([self.kept.log_likelihood[:, self.rows()].round(6)], 0).r_hat
        return indicator_r_hat(varying).max(initial=fit)


def jump(space: Space, model: Model, run: Run, effort: float = EFFORT) -> Outcome:
    """`model` has all the terms of the space."""
    problem = problem_of(model.target, space.switches, model.term_of)
    with run.workers(_Job(problem, space.switches, model.start)) as pool:
        sampler = _Sampler(pool, space, run, effort)
        stopped = _converge(sampler, run)
    kept = np.ix_(np.arange(run.chains), sampler.rows())
    weights, models = frequencies(sampler.kept.on[kept], sampler.included()[: run.chains], space)
    if stopped:
        error, disagreement = sampler.error(), sampler.r_hat()
        failure = (
            f"Reversible jump {stopped} after {sampler.sweeps:,} sweeps of each chain. The largest "
            f"standard error of an inclusion probability is {error:.3g}, for a target of "
            f"{run.target_mcse:.3g}, and the largest R-hat is {disagreement:.3f}."
        )
        if sampler.sweeps >= sampler.budget:
            failure += " Raise max_sweeps= or target_mcse=, or narrow the space with max_order=."
    else:
        failure = _audit(space, model, weights, run, sampler.effort * sampler.sweeps)
    tally = sampler.tally().sum(axis=1)
    accepted = (tally[ACCEPTED] + tally[FLIPPED]) / max(tally[PROPOSED] + tally[OFFERED], 1)
    return Outcome(
        weights,
        models,
        sampler.kept.beta[kept].reshape(len(models), len(model.start)),
        failure,
        {"sweeps": sampler.sweeps, "jump_acceptance_rate": float(min(accepted, 1))},
        {"model_log_likelihood": sampler.kept.log_likelihood[kept].ravel()},
        interrupted=bool(stopped) and sampler.sweeps < sampler.budget,
    )


def _converge(sampler: _Sampler, run: Run) -> str:
    """Advance until the chains are precise and agree. Returns why not, if it stops short."""
    # R-hat is noisy in a short run, by about 4 over the number of draws in a chain.
    tolerated = min(max(_R_HAT, 1 + 12 / run.draws), 1.1)
    check = min(run.draws, sampler.budget)  # the sweeps at which to look next
    with progress("Jumping", check, sampler.pool.progressbar) as bar:
        try:
            while True:
                before = sampler.sweeps
                sampler.advance(check)
                due = sampler.sweeps >= min(check, sampler.budget)
                if due or (not bar.disable and sampler.count >= 50):
                    error = sampler.error()
                    if due and error <= run.target_mcse and sampler.r_hat() <= tolerated:
                        return ""
                    if sampler.sweeps >= sampler.budget:
                        return "did not converge: it used its budget"
                    # Independent draws would leave about half the variance, which does not fall.
                    excess = 2 * min(error / run.target_mcse, 100) ** 2 - 1
                    needed = sampler.sweeps * max(excess, 1.25)
                    if due:
                        if needed > 1.5 * sampler.sweeps:
                            sampler.retune(needed - sampler.sweeps)
                        check = min(math.ceil(needed), 2 * sampler.sweeps, sampler.budget)
                    bar.total = min(max(needed, check), sampler.budget)
                    bar.set_postfix_str(f"largest error {error:.4f}", refresh=False)
                bar.total = max(bar.total, sampler.sweeps)
                bar.update(sampler.sweeps - before)
        except KeyboardInterrupt:
            if not sampler.count:
                raise
            return "was interrupted"


def frequencies(on: Bools, included: Bools, space: Space) -> tuple[Weights, Ints]:
    """The share of the draws in each model and with each term, and the model of each draw."""
    chains, draws, width = on.shape
    flat = on.reshape(chains * draws, width)
    packed = np.packbits(np.c_[flat, np.zeros(len(flat), bool)], axis=1)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, model = np.unique(keys, return_index=True, return_inverse=True)
    resolution = 2 / len(flat)  # by the rule of three, for a share of 0 in draws that cluster
    optional = [term not in space.scope.held for term in space.scope.terms]
    weights = Weights(
        flat[first],
        np.bincount(model) / len(flat),
        np.maximum(share_mcse(model.reshape(chains, draws)), resolution * any(optional)),
        np.maximum(mcse(included), resolution) * optional,
    )
    return weights, model


def _audit(space: Space, model: Model, weights: Weights, run: Run, effort: float) -> str:
    """What the chains missed, or nothing.

    Chains that all fail to cross to some model agree with each other and look converged. So each
    switch that never flipped is flipped in the most visited model, and the result weighed directly,
    for as many switches as the effort of one chain allows.
    """
    switches, best = space.switches, weights.on[np.argmax(weights.probability)]
    models = [best]
    for switch in np.flatnonzero((weights.on == best).all(axis=0)):
        alone = np.arange(len(best)) == switch
        if switches.allows(best ^ alone):
            models.append(best ^ alone)
        elif best.sum() == 1 and not best[switch] and switches.allows(alone):  # as in a list
            models.append(alone)
    each = laplace_effort(model.select(switches.included(best)))
    if len(models := models[: int(max(effort, _AUDIT_EFFORT) / each)]) < 2:
        return ""
    included, log_prior = (
        switches.included(np.array(models)),
        switches.log_weights(np.array(models)),
    )
    threshold = math.log(max(4 * run.target_mcse, 20 / (run.chains * run.draws)))
    size = model.columns(included).sum(axis=1)
    with run.workers(model) as pool:
        value = log_prior + np.concatenate(pool.map(screen, list(included[:, None]), "Checking"))
        error = 2 * laplace_error(model) * (abs(size - size[0]) + 1)
        suspects = np.union1d([0], np.flatnonzero(value - value[0] + error > threshold))
        if len(suspects) == 1:
            return ""
        starts = zip(included[suspects], seeds(run.rng, len(suspects)), strict=True)
        tasks = [(terms, FIRST_DRAWS, True, seed) for terms, seed in starts]
        exact = log_prior[suspects] + [found[0] for found in pool.map(refine, tasks, "Checking")]
    rival = 1 + np.argmax(exact[1:])
    if exact[rival] - exact[0] <= threshold:
        return ""
    differ = (model.terms[t] for t in np.flatnonzero(included[suspects[rival]] != included[0]))
    return (
        f"Reversible jump did not converge: it could not cross between models with and without "
        f"{listing(differ)}, though both are probable. Use method='bridge', on a space narrowed "
        "with max_order= or keep= if need be, or a less vague prior."
    )
