"""Reversible jump: run chains in rounds until the inclusion probabilities are precise enough."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from ..arrays import Bools, Floats, Ints
from ..kernels import sweeps
from ..kernels.diagnostics import mcse, r_hat, share_mcse
from ..kernels.laplace import Laplace
from ..kernels.posterior import Target, column_terms
from ..kernels.sweeps import Problem
from ..limits import MAX_JUMP_PARAMETERS
from ..model.coefficients import CoefficientPrior
from ..model.record import Record
from ..model.spaces import Space
from ..terms.basis import check_parameters
from ..workers import Workers, progress, seeds
from .audit import audit
from .chain import Chain, Job, find_mode
from .outcome import Outcome, Run, Weights
from .scope import NARROW

_WINDOWS = (20, 40, 80, 160, 320)  # sweeps of warm-up
_ROUND_EFFORT = 4e8  # for each chain, so that a round lasts under a second
_CHAIN_EFFORT = 4e11  # the default budget: some minutes
_MOST_SWEEPS = 2_000_000
_R_HAT = 1.01


@dataclass
class _Kept:
    """A chain's thinned draws."""

    on: Bools
    beta: csr_array
    log_likelihood: Floats

    def __len__(self) -> int:
        return len(self.on)

    def __add__(self, later: "_Kept") -> "_Kept":
        return _Kept(
            np.concatenate([self.on, later.on]),
            vstack([self.beta, later.beta], "csr"),
            np.concatenate([self.log_likelihood, later.log_likelihood]),
        )

    def __getitem__(self, rows: Ints) -> "_Kept":
        return _Kept(self.on[rows], self.beta[rows], self.log_likelihood[rows])


def _begin(job: Job, task: tuple[Bools, Laplace, int]) -> Chain:
    chain = Chain.start(job.problem, *task)
    chain.settle(job.problem, job.extra)
    return chain


def _warm(job: Job, task: tuple[Chain, int]) -> Chain:
    chain, length = task
    chain.state.effort[0] = 0
    chain.adapt(job.problem, length, job.extra)
    chain.tally[:] = 0
    return chain


def _advance(job: Job, task: tuple[Chain, int, int]) -> tuple[Chain, _Kept]:
    chain, draws, thin = task
    trace = chain.run(job.problem, draws, job.extra, thin=thin)
    return chain, _Kept(trace.on, csr_array(trace.beta), trace.log_likelihood)


class _Sampler:
    """Keeps from `draws` to twice as many for each chain, thinning further as the run grows."""

    def __init__(self, pool: Workers, space: Space, run: Run) -> None:
        self.pool, self.space, self.run = pool, space, run
        self.kept: list[_Kept] = []
        self.sweeps, self.thin = 0, 1
        rng, fit = run.rng, find_mode(pool.shared.problem.target)
        densities = np.linspace(1, 0, run.chains)
        starts = zip(densities, seeds(rng, run.chains), strict=True)
        with progress("Warming up", sum(_WINDOWS), pool.progressbar) as bar:
            self.chains = pool.map(_begin, [(space.start(d, rng), fit, seed) for d, seed in starts])
            for length in _WINDOWS:
                self.chains = pool.map(_warm, [(chain, length) for chain in self.chains])
                bar.update(length)
        self.effort = 1e3 + max(chain.state.effort[0] for chain in self.chains) / _WINDOWS[-1]
        affordable = min(int(_CHAIN_EFFORT / self.effort), _MOST_SWEEPS)
        self.budget = run.max_sweeps or max(affordable, _WINDOWS[-1])

    @property
    def count(self) -> int:
        return len(self.kept[0]) if self.kept else 0

    def advance(self) -> None:
        """One round, which ends at the next check if not before."""
        draws = self.run.draws
        if self.count == 2 * draws:
            self.kept = [kept[np.arange(1, 2 * draws, 2)] for kept in self.kept]
            self.thin *= 2
        affordable = math.ceil(_ROUND_EFFORT / (self.effort * self.thin))
        remaining = math.ceil((self.budget - self.sweeps) / self.thin)
        more = min(affordable, remaining, self.next_check - self.count)
        results = self.pool.map(_advance, [(chain, more, self.thin) for chain in self.chains])
        self.chains, new = [chain for chain, _ in results], [kept for _, kept in results]
        self.kept = [a + b for a, b in zip(self.kept, new, strict=True)] if self.kept else new
        self.sweeps += more * self.thin

    @property
    def checks(self) -> list[int]:
        return [self.run.draws * thirds // 3 for thirds in (3, 4, 5, 6)]

    @property
    def next_check(self) -> int:
        return next(check for check in self.checks if check > self.count)

    def rows(self) -> Ints:
        """At most `draws` evenly spaced positions among those kept."""
        return np.linspace(0, self.count - 1, min(self.count, self.run.draws)).round().astype(int)

    def stacked(self) -> tuple[Bools, Bools, Floats]:
        """The switches, the terms and the log likelihood, by chain and draw."""
        rows = self.rows()
        on = np.stack([kept.on[rows] for kept in self.kept])
        included = np.stack([self.space.switches.included(chain) for chain in on])
        return on, included, np.stack([kept.log_likelihood[rows] for kept in self.kept])

    def diagnose(self) -> tuple[float, float]:
        """The largest standard error of an inclusion probability, and the largest R-hat."""
        _, included, log_likelihood = self.stacked()
        varying = included[:, :, included.any(axis=(0, 1)) & ~included.all(axis=(0, 1))]
        disagreement = r_hat(varying).max(initial=float(r_hat(log_likelihood.round(6))))
        return float(mcse(varying).max(initial=0)), disagreement


def jump(space: Space, record: Record, prior: CoefficientPrior, run: Run) -> Outcome:
    check_parameters(len(record.term_of), NARROW, MAX_JUMP_PARAMETERS)
    rules = space.switches.rules
    rules = rules._replace(quorum=np.append(rules.quorum, 0))  # for a censored table's constant
    problem = Problem(Target.of(record, prior), rules, column_terms(record))
    with run.workers(Job(problem, space.switches.extra)) as pool:
        return _jump(pool, space, run)


def _jump(pool: Workers, space: Space, run: Run) -> Outcome:
    sampler = _Sampler(pool, space, run)
    stopped = _converge(sampler, run)
    on, included, log_likelihood = sampler.stacked()
    weights, model = _frequencies(on, included, space)
    if stopped:
        error, disagreement = sampler.diagnose()
        problem = (
            f"Reversible jump {stopped} after {sampler.sweeps:,} sweeps of each chain. The largest "
            f"standard error of an inclusion probability is {error:.3g}, for a target of "
            f"{run.target_mcse:.3g}, and the largest R-hat is {disagreement:.3f}."
        )
        if sampler.sweeps >= sampler.budget:
            problem += " Raise max_sweeps= or target_mcse=, or narrow the space with max_order=."
    else:
        problem = audit(pool, space, weights, run)
    tally = np.sum([chain.tally.sum(axis=1) for chain in sampler.chains], axis=0)
    rows = sampler.rows()
    return Outcome(
        weights,
        included,
        vstack([kept.beta[rows] for kept in sampler.kept], "csr"),
        {"model": model, "model_log_likelihood": log_likelihood},
        problem,
        {
            "sweeps": sampler.sweeps,
            "jump_acceptance_rate": float(tally[sweeps.ACCEPTED] / max(tally[sweeps.PROPOSED], 1)),
        },
        stuck=bool(problem) and not stopped,
    )


def _converge(sampler: _Sampler, run: Run) -> str:
    """Advance until the chains are precise and agree. Returns why not, if it stops short."""
    # R-hat is noisy in a short run, by about 4 over the number of draws in a chain.
    tolerated = max(_R_HAT, 1 + 12 / run.draws)
    with progress("Jumping", run.draws, sampler.pool.progressbar) as bar:
        try:
            while True:
                before = sampler.sweeps
                sampler.advance()
                spent = sampler.sweeps >= sampler.budget
                if sampler.count in sampler.checks or spent:
                    error, disagreement = sampler.diagnose()
                    if error <= run.target_mcse and disagreement <= min(tolerated, 1.1):
                        return ""
                    if spent:
                        return "did not converge: it used its budget"
                    needed = sampler.sweeps * max(min(error / run.target_mcse, 100) ** 2, 4 / 3)
                    bar.total = min(needed, sampler.budget)
                    bar.set_postfix_str(f"largest error {error:.4f}", refresh=False)
                bar.total = max(bar.total, sampler.sweeps)
                bar.update(sampler.sweeps - before)
        except KeyboardInterrupt:
            if not sampler.count:
                raise
            return "was interrupted"


def _frequencies(on: Bools, included: Bools, space: Space) -> tuple[Weights, Ints]:
    """The share of the draws in each model and with each term, and the model of each draw."""
    chains, draws, width = on.shape
    flat = on.reshape(chains * draws, width)
    packed = np.packbits(np.c_[flat, np.zeros(len(flat), bool)], axis=1)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, model = np.unique(keys, return_index=True, return_inverse=True)
    resolution = 1 / len(flat)  # a share of 0 or 1 is known to no better than one draw
    optional = [term not in space.scope.held for term in space.scope.terms]
    weights = Weights(
        flat[first],
        np.bincount(model) / len(flat),
        np.maximum(share_mcse(model.reshape(chains, draws)), resolution * any(optional)),
        np.maximum(mcse(included), resolution) * optional,
    )
    return weights, model
