"""A run of reversible jump, from its model to the probabilities of models."""

from functools import partial

import numpy as np

from ...arrays import Bools, Ints
from ...kernels.jump.state import ACCEPTED, FLIPPED, OFFERED, PROPOSED
from ...model.model import Model
from ...model.rivals import is_loose
from ...model.spaces.space import Space
from ..diagnostics import full_error, indicator_mcse, share_mcse
from ..outcome import Outcome, Run, Weights
from .audit import audit
from .chain import Inputs, problem_of
from .ensemble import Ensemble
from .rivals import regroup, start_of, unmixed, with_rivals

EFFORT = 4e11  # the default budget of all the chains together: some minutes


def jump(space: Space, model: Model, run: Run, effort: float = EFFORT) -> Outcome:
    """`model` has all the terms of the space."""
    problem = problem_of(model.target, space.switches, model.term_of)
    with run.workers(Inputs(problem, space.switches, start_of(model))) as pool:
        chains = Ensemble(pool, space, run, effort, partial(unmixed, model))
        if is_loose(model):
            regroup(chains, space, model)
        try:
            stopped = "" if chains.converge() else "did not converge: it used its budget"
        except KeyboardInterrupt:
            if not chains.count:
                raise
            stopped = "was interrupted"
    kept, included = np.ix_(np.arange(run.chains), chains.rows()), chains.included()
    weights, models = frequencies(chains.kept.on[kept], included[: run.chains], space)
    if stopped:
        error, disagreement = chains.error(included), chains.r_hat(included)
        failure = (
            f"Reversible jump {stopped} after {chains.sweeps:,} sweeps of each chain. The largest "
            f"standard error of an inclusion probability is {error:.3g}, for a target of "
            f"{run.target_mcse:.3g}, and the largest R-hat is {disagreement:.3f}."
        )
        if slow := chains.unmixed():
            failure += f" {slow}"
        if chains.sweeps >= chains.budget:
            failure += " Raise max_sweeps= or target_mcse=, or narrow the space with max_order=."
    else:
        failure = audit(space, model, weights, run, chains.effort * chains.sweeps)
    tally = chains.tally().sum(axis=1)
    accepted = (tally[ACCEPTED] + tally[FLIPPED]) / max(tally[PROPOSED] + tally[OFFERED], 1)
    outcome = Outcome(
        weights,
        models,
        chains.kept.beta[kept].reshape(len(models), len(model.start)),
        failure,
        {"sweeps": chains.sweeps, "jump_acceptance_rate": float(min(accepted, 1))},
        {"model_log_likelihood": chains.kept.log_likelihood[kept].ravel()},
        interrupted=bool(stopped) and chains.sweeps < chains.budget,
        effort=effort - chains.allowed * len(chains.chains),
    )
    return with_rivals(space, model, outcome, run.rng)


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
