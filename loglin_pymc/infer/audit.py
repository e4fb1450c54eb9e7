"""A second opinion on the switches that reversible jump never flipped.

Chains that all fail to cross to some model agree with each other and look converged. So each such
model next to the most visited one is weighed directly.
"""

import math

import numpy as np

from ..arrays import Bools
from ..errors import listing
from ..kernels.posterior import Target, model_columns
from ..kernels.sweeps import Problem
from ..model.spaces import Space
from ..model.switches import Switches
from ..workers import Workers, seeds
from .chain import Job, find_mode
from .ladder import FIRST_DRAWS, laplace_doubt, sample_and_bridge
from .outcome import Run, Weights


def _model(problem: Problem, included: Bools) -> Target:
    return problem.target.select(model_columns(problem.term_of, included))


def _laplace(job: Job, included: Bools) -> tuple[float, int]:
    target = _model(job.problem, included)
    return find_mode(target).log_evidence, len(target.columns)


def _bridge(job: Job, task: tuple[Bools, int]) -> float:
    return sample_and_bridge(_model(job.problem, task[0]), FIRST_DRAWS, task[1])[0]


def audit(pool: Workers, space: Space, weights: Weights, run: Run) -> str:
    """What the chains missed, or nothing."""
    best = weights.on[np.argmax(weights.probability)]
    missed = _missed_model(pool, space.switches, weights.on, best, run)
    if missed is None:
        return ""
    differ = np.flatnonzero(missed != space.switches.included(best))
    labels = (space.scope.terms[t].label for t in differ)
    return (
        f"Reversible jump did not converge: it could not cross between models with and without "
        f"{listing(labels)}, though both are probable. Use method='bridge', on a space narrowed "
        "with max_order= or keep= if need be, or a less vague prior."
    )


def _missed_model(
    pool: Workers, switches: Switches, visited: Bools, best: Bools, run: Run
) -> Bools | None:
    """The terms of a model that no draw came near, although its odds are not small."""
    models = [best]
    for switch in np.flatnonzero((visited == best).all(axis=0)):
        alone = np.arange(len(best)) == switch
        if switches.allows(best ^ alone):
            models.append(best ^ alone)
        elif best.sum() == 1 and not best[switch] and switches.allows(alone):  # as in a list
            models.append(alone)
    if len(models) == 1:
        return None
    included = switches.included(np.array(models))
    log_prior = np.array([switches.log_weight(on) for on in models])
    value, size = np.transpose(pool.map(_laplace, list(included), "Checking"))
    threshold = math.log(max(4 * run.target_mcse, 20 / (run.chains * run.draws)))
    doubt = 2 * laplace_doubt(pool.shared.problem.target) * (abs(size - size[0]) + 1)
    suspects = np.flatnonzero(log_prior + value - (log_prior + value)[0] + doubt > threshold)
    if len(suspects) == 1:
        return None
    tasks = list(zip(included[suspects], seeds(run.rng, len(suspects)), strict=True))
    exact = log_prior[suspects] + pool.map(_bridge, tasks, "Checking")
    rival = 1 + np.argmax(exact[1:])
    return included[suspects[rival]] if exact[rival] - exact[0] > threshold else None
