"""The chains of a multilevel model: their warm-up, and when they have run for long enough."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..arrays import Bools, Floats
from ..infer.diagnostics import effective_size, indicator_mcse
from ..infer.jump import frequencies
from ..infer.outcome import Outcome, Run
from ..kernels.multilevel import Kept, Problem, State, sweep
from ..kernels.switches import Setting
from ..model.spaces.space import Space
from ..workers import interruptible
from .layout import Layout

_ROUGH, _WINDOWS = 4, 6  # windows of warm-up under the surrogate alone, and in all
_WINDOW = 10  # draws
_APART = 40  # sweeps of each chain, from the end of the warm-up that they share
_MOST_THINNING = 32
_FEWEST_EFFECTIVE = 200  # draws of a shared coefficient, at the default number of draws
_WATCHED = 40  # areas


@dataclass
class Chain:
    problem: Problem
    state: State
    setting: Setting
    rng: np.random.Generator

    @classmethod
    def warmed(cls, layout: Layout, space: Space, rng: np.random.Generator) -> Self:
        """It stays in the largest model, and fits the surrogate again after each window."""
        counts, terms = layout.counts, len(layout.model.terms)
        shares = (
            counts
            + counts.shape[1] * (counts.sum(axis=0) + 0.5) / (counts + 0.5 / len(counts)).sum()
        )
        shares /= shares.sum(axis=1, keepdims=True)
        own = np.zeros((len(counts), len(layout.own.term)))
        state = State(
            np.zeros((1, len(layout.shared.term))),
            own,
            np.ones((len(counts), terms)),
            np.zeros(terms),
            np.ones((2, terms)),
            np.ones(terms),
            np.zeros(terms),
        )
        problem = layout.problem(space, np.log(shares) - layout.offset, shares)
        chain = cls(problem, state, space.switches.setting(np.ones(len(space.switches), bool)), rng)
        for window in range(_WINDOWS):
            exact = window >= _ROUGH
            kept = chain.run(space, _WINDOW, 4 if exact else 1, tuning=True, exact=exact)
            etas = np.array([*map(layout.log_rates, kept.shared, kept.own)])
            shares = softmax(etas + layout.offset, axis=2).mean(axis=0)
            chain.problem = layout.problem(space, etas.mean(axis=0), shares)
        scales = kept.log_scales
        state.guides[:], state.chances[:] = (scales.mean(axis=0), 0.3 + scales.std(axis=0)), 0.9
        return chain

    def run(
        self, space: Space, draws: int, thinning: int, tuning: bool = False, exact: bool = True
    ) -> Kept:
        state = self.state
        shapes = state.shared.shape[1:], state.own.shape, state.own.shape[:1], state.steps.shape
        on = np.empty((draws, len(self.setting.on)), bool)
        shared, own, log_sums, log_scales = (np.empty((draws, *shape)) for shape in shapes)
        kept = Kept(shared, own, log_sums, log_scales, on, np.empty(draws))
        with interruptible() as halt:
            model = self.problem, state, space.switches.rules, self.setting
            sweep(*model, kept, thinning, tuning, exact, self.rng, halt)
        return kept


@dataclass
class Stretch:
    """A chain's draws, and the chain at their end."""

    chain: Chain
    beta: Floats
    on: Bools
    watched: Floats  # what is checked for convergence, with the log likelihood first

    def then(self, later: "Stretch") -> "Stretch":
        """Every other draw of the two."""
        odd = slice(len(self.on) % 2, None, 2)
        return Stretch(
            later.chain,
            np.r_[self.beta[::2], later.beta[odd]],
            np.r_[self.on[::2], later.on[odd]],
            np.r_[self.watched[::2], later.watched[odd]],
        )


def _advance(shared: tuple[Layout, Space], task: tuple[Chain, int, int, int]) -> Stretch:
    (layout, space), (chain, skipped, draws, thinning) = shared, task
    chain = Chain(chain.problem, *deepcopy((chain.state, chain.setting, chain.rng)))
    chain.run(space, 1, skipped, tuning=True)
    kept = chain.run(space, draws, thinning)
    largest = np.argsort(-layout.counts.sum(axis=1), kind="stable")[:_WATCHED]
    plain = kept.shared[:, layout.shared.feature == 0]
    effects = kept.log_sums[:, largest]
    scales = kept.log_scales[:, np.unique(layout.own.term)]
    watched = np.c_[kept.log_likelihood, plain, scales, effects]
    return Stretch(chain, layout.beta(kept, chain.rng), kept.on, watched)


def draw(layout: Layout, space: Space, run: Run) -> Outcome:
    """The run doubles in length, and keeps every other draw, until it is precise enough."""
    thinning, sweeps = 1, run.draws
    longest = run.max_sweeps or _MOST_THINNING * max(run.draws, 300)
    wanted = min(_FEWEST_EFFECTIVE, run.chains * run.draws / 5)
    start = Chain.warmed(layout, space, run.rng.spawn(1)[0])
    with run.workers((layout, space)) as pool:
        chains = [
            Chain(start.problem, start.state, start.setting, r) for r in run.rng.spawn(run.chains)
        ]
        parts = pool.map(_advance, [(c, _APART, run.draws, 1) for c in chains], "Sampling")
        while True:
            on, watched = np.array([p.on for p in parts]), np.array([p.watched for p in parts])
            error = indicator_mcse(on).max(initial=0)
            ranks = pd.DataFrame(np.concatenate(watched)).rank().to_numpy()  # as tails are heavy
            fewest = effective_size(ranks.reshape(watched.shape)).min()
            settled = error <= run.target_mcse and fewest >= wanted
            if settled or 2 * sweeps > longest:
                break
            more = pool.map(
                _advance, [(p.chain, 0, run.draws, thinning) for p in parts], "Sampling"
            )
            parts = [part.then(later) for part, later in zip(parts, more, strict=True)]
            thinning, sweeps = 2 * thinning, 2 * sweeps
    included = space.switches.included(on.reshape(run.chains * run.draws, -1))
    weights, models = frequencies(on, included.reshape(run.chains, run.draws, -1), space)
    problem = (
        f"The chains did not converge in {sweeps:,} sweeps each. The largest standard error of an "
        f"inclusion probability is {error:.3g}, for a target of {run.target_mcse:.3g}, and the "
        f"fewest effective draws are {fewest:.0f}. Raise max_sweeps=, or set max_order=2."
    )
    return Outcome(
        weights,
        models,
        np.concatenate([part.beta for part in parts]),
        "" if settled else problem,
        {"sweeps": sweeps, "area": layout.area},
        {"model_log_likelihood": watched[:, :, 0].ravel()},
    )
