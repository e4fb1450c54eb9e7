"""Run the chains in rounds until the inclusion probabilities are precise enough."""

import math

import numpy as np

from ...arrays import Bools, Ints
from ...kernels.jump.state import ACCEPTED, FLIPPED, OFFERED, PROPOSED
from ...model.model import Model
from ...model.spaces.space import Space
from ...workers import progress
from ..diagnostics import full_error, indicator_mcse, share_mcse
from ..outcome import Outcome, Run, Weights
from .audit import audit
from .chain import Inputs, problem_of
from .ensemble import Ensemble

EFFORT = 4e11  # the default budget of all the chains together: some minutes

_R_HAT = 1.01
_LEAST_GROWTH = 1.25  # of the run, between two checks
_RETUNED_GROWTH = 1.5  # that a run must still need, to be tuned again


def jump(space: Space, model: Model, run: Run, effort: float = EFFORT) -> Outcome:
    """`model` has all the terms of the space."""
    problem = problem_of(model.target, space.switches, model.term_of)
    with run.workers(Inputs(problem, space.switches, model.start)) as pool:
        chains = Ensemble(pool, space, run, effort)
        stopped = _converge(chains, run)
    kept, included = np.ix_(np.arange(run.chains), chains.rows()), chains.included()
    weights, models = frequencies(chains.kept.on[kept], included[: run.chains], space)
    if stopped:
        error, disagreement = chains.error(included), chains.r_hat(included)
        failure = (
            f"Reversible jump {stopped} after {chains.sweeps:,} sweeps of each chain. The largest "
            f"standard error of an inclusion probability is {error:.3g}, for a target of "
            f"{run.target_mcse:.3g}, and the largest R-hat is {disagreement:.3f}."
        )
        if chains.sweeps >= chains.budget:
            failure += " Raise max_sweeps= or target_mcse=, or narrow the space with max_order=."
    else:
        failure = audit(space, model, weights, run, chains.effort * chains.sweeps)
    tally = chains.tally().sum(axis=1)
    accepted = (tally[ACCEPTED] + tally[FLIPPED]) / max(tally[PROPOSED] + tally[OFFERED], 1)
    return Outcome(
        weights,
        models,
        chains.kept.beta[kept].reshape(len(models), len(model.start)),
        failure,
        {"sweeps": chains.sweeps, "jump_acceptance_rate": float(min(accepted, 1))},
        {"model_log_likelihood": chains.kept.log_likelihood[kept].ravel()},
        interrupted=bool(stopped) and chains.sweeps < chains.budget,
    )


def _converge(chains: Ensemble, run: Run) -> str:
    """Advance until the chains are precise and agree. Returns why not, if it stops short."""
    # R-hat is noisy in a short run, by about 4 over the number of draws in a chain.
    tolerated = min(max(_R_HAT, 1 + 12 / run.draws), 1.1)
    check = min(run.draws, chains.budget)  # the sweeps at which to look next
    with progress("Jumping", check, chains.pool.progressbar) as bar:
        try:
            while True:
                before = chains.sweeps
                chains.advance(check)
                due = chains.sweeps >= min(check, chains.budget)
                if due or (not bar.disable and chains.count >= 50):
                    error = chains.error(included := chains.included())
                    if due and error <= run.target_mcse and chains.r_hat(included) <= tolerated:
                        return ""
                    if chains.sweeps >= chains.budget:
                        return "did not converge: it used its budget"
                    # Independent draws would leave about half the variance, which does not fall.
                    excess = 2 * min(error / run.target_mcse, 100) ** 2 - 1
                    needed = chains.sweeps * max(excess, _LEAST_GROWTH)
                    if due:
                        if needed > _RETUNED_GROWTH * chains.sweeps:
                            chains.retune(needed - chains.sweeps)
                        check = min(math.ceil(needed), 2 * chains.sweeps, chains.budget)
                        check = max(check, chains.sweeps + 1)  # tuning may have used the budget
                    bar.total = min(max(needed, check), chains.budget)
                    bar.set_postfix_str(f"largest error {error:.4f}", refresh=False)
                bar.total = max(bar.total, chains.sweeps)
                bar.update(chains.sweeps - before)
        except KeyboardInterrupt:
            if not chains.count:
                raise
            return "was interrupted"


def frequencies(
    on: Bools, included: Bools, space: Space, simulation_error: float = 0.0
) -> tuple[Weights, Ints]:
    """The share of the draws in each model and with each term, and the model of each draw."""
    chains, draws, width = on.shape
    flat = on.reshape(chains * draws, width)
    packed = np.packbits(np.c_[flat, np.zeros(len(flat), bool)], axis=1)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, model = np.unique(keys, return_index=True, return_inverse=True)
    shares = np.bincount(model) / len(flat)
    errors = full_error(
        share_mcse(model.reshape(chains, draws)), shares, len(flat), simulation_error
    )
    optional = [term not in space.scope.held for term in space.scope.terms]
    weights = Weights(
        flat[first],
        shares,
        errors * any(optional),
        indicator_mcse(included, simulation_error) * optional,
    )
    return weights, model
