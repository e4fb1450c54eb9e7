"""Reversible jump: run chains in rounds until the inclusion probabilities are precise enough.

The chains share a warm-up of some hundreds of sweeps. A run that needs much longer than its first
stretch is tuned again, at most once each time that it grows by a quarter. The dearer kinds of move
come only every so many sweeps, by their cost.

- In a move of one term, it enters or leaves along with its descendants, or swaps with a rival that
  the data cannot tell from it. The terms that hold the errors up are visited several times. The
  exact likelihood accepts or rejects a batch of these moves at once.
- A jump updates one Cholesky factor. Jumps serve graphs, lists, and the switches that the first
  kind seldom flips. One may swap two switches, or bring in a term with all its missing parents.
- A Hamiltonian move covers the well-determined terms, the whole model, or one term that is too
  large to redraw at once. Among very many coefficients it does without a dense factor.
- A stride is a long random step in the direction that the data see least, as of an empty margin.
"""

import math

import numpy as np

from ...arrays import Bools, Ints
from ...errors import listing
from ...kernels.jump.state import (
    ACCEPTED,
    FLIPPED,
    OFFERED,
    PROPOSED,
)
from ...model.model import Model
from ...model.spaces import Space
from ...workers import progress, seeds
from ..bridge import FIRST_DRAWS
from .chains import Job, Sampler, problem_of
from ..diagnostics import full_error, indicator_mcse, share_mcse
from ..enumeration import laplace_effort, laplace_error, refine, screen
from ..outcome import Outcome, Run, Weights

EFFORT = 4e11  # the default budget of all the chains together: some minutes

_AUDIT_EFFORT = 1e9  # the least that the audit may spend
_R_HAT = 1.01


def jump(space: Space, model: Model, run: Run, effort: float = EFFORT) -> Outcome:
    """`model` has all the terms of the space."""
    problem = problem_of(model.target, space.switches, model.term_of)
    with run.workers(Job(problem, space.switches, model.start)) as pool:
        sampler = Sampler(pool, space, run, effort)
        stopped = _converge(sampler, run)
    kept, included = np.ix_(np.arange(run.chains), sampler.rows()), sampler.included()
    weights, models = frequencies(sampler.kept.on[kept], included[: run.chains], space)
    if stopped:
        error, disagreement = sampler.error(included), sampler.r_hat(included)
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


def _converge(sampler: Sampler, run: Run) -> str:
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
                    error = sampler.error(included := sampler.included())
                    if due and error <= run.target_mcse and sampler.r_hat(included) <= tolerated:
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
                        check = max(check, sampler.sweeps + 1)  # tuning may have used the budget
                    bar.total = min(max(needed, check), sampler.budget)
                    bar.set_postfix_str(f"largest error {error:.4f}", refresh=False)
                bar.total = max(bar.total, sampler.sweeps)
                bar.update(sampler.sweeps - before)
        except KeyboardInterrupt:
            if not sampler.count:
                raise
            return "was interrupted"


def frequencies(
    on: Bools, included: Bools, space: Space, noise: float = 0.0
) -> tuple[Weights, Ints]:
    """The share of the draws in each model and with each term, and the model of each draw."""
    chains, draws, width = on.shape
    flat = on.reshape(chains * draws, width)
    packed = np.packbits(np.c_[flat, np.zeros(len(flat), bool)], axis=1)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, model = np.unique(keys, return_index=True, return_inverse=True)
    shares = np.bincount(model) / len(flat)
    errors = full_error(share_mcse(model.reshape(chains, draws)), shares, len(flat), noise)
    optional = [term not in space.scope.held for term in space.scope.terms]
    weights = Weights(
        flat[first],
        shares,
        errors * any(optional),
        indicator_mcse(included, noise) * optional,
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
