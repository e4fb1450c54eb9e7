"""A check, by direct weighing, for probable models that no chain reached."""

import math

import numpy as np

from ...errors import listing
from ...model.model import Model
from ...model.spaces.space import Space
from ...randomness import seeds
from ..enumeration import laplace_effort, laplace_error, refine, screen
from ..evidence.bridge import FIRST_DRAWS
from ..outcome import Run, Weights

_LEAST_EFFORT = 1e9  # that it may spend


def audit(space: Space, model: Model, weights: Weights, run: Run, effort: float) -> str:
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
    if len(models := models[: int(max(effort, _LEAST_EFFORT) / each)]) < 2:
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
