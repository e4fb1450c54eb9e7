"""What a chain over models needs where the likelihood is not concave: rival modes, and ridges."""

from copy import deepcopy
from dataclasses import replace
from math import prod

import numpy as np
from scipy.special import softmax

from ...arrays import Floats
from ...kernels.target import log_likelihoods
from ...model.latent.predictors import Classes
from ...model.model import Model
from ...model.rivals import fenced, is_loose, is_searched, peaks, relabellings, scores
from ...model.spaces.space import Space
from ..diagnostics import Mixing, effective_size
from ..enumeration import screen
from ..outcome import Outcome
from .ensemble import Ensemble

_SWEEPS, _TRAPPED = 50, 12  # to see what a chain holds to, and the log odds against that
_MIXED = 0.25  # the least share of the draws that those along a ridge must be worth
_NOTABLE = 0.05  # a mode's share of the posterior
_MISSED = 5  # the factor by which its share of the draws may fall short of that


def start_of(model: Model) -> Floats:
    if model.cells.latent or not is_loose(model):
        return model.start
    return peaks(model, model.target)[0].mode


def unmixed(model: Model, points: Floats) -> str:
    """What has yet to mix, of parameters that lie along ridges. They are by chain and draw."""
    if isinstance(predictor := model.predictor, Classes):
        beta = predictor.aligned(np.concatenate(points)[:, : len(model.term_of)])
        return unmixed_classes(predictor, beta, len(points))
    chances = points[..., points.shape[2] - model.map_parameters :]
    crossed = (effective_size(chances) >= _MIXED * prod(points.shape[:2])).all()
    return "" if crossed else "The chances of a blank or of an error have not mixed."


def unmixed_classes(predictor: Classes, aligned: Floats, chains: int) -> str:
    profiles = predictor.profiles(aligned)
    mixing = Mixing.of([profiles.reshape(chains, -1, profiles[0].size) - 0.5], 0)
    return (not mixing.converged) * (
        f"The draws of the classes did not converge: their largest R-hat is {mixing.r_hat:.2f}, "
        f"and the fewest effective draws are {mixing.effective_draws:.0f}. Ask ll.latent_classes "
        "whether the data hold this many classes."
    )


def regroup(ensemble: Ensemble, space: Space, model: Model) -> None:
    """Restart from the best any chain that warm-up left among far less probable models.

    Direct links among some factors can mimic their links with a loose one, and trap a chain.
    """
    switches, chains = space.switches, ensemble.chains
    traces = [chain.run(ensemble.pool.shared, ensemble.tuning, _SWEEPS) for chain in chains]
    cores = np.array([trace.on.all(axis=0) for trace in traces])
    if (cores == cores[0]).all() or not all(map(switches.allows, cores)):
        return
    heights = screen(model, switches.included(cores)) + switches.log_weights(cores)
    for k in (trapped := np.flatnonzero(heights < heights.max() - _TRAPPED)):
        chains[k].state = deepcopy(chains[heights.argmax()].state)
    if len(trapped):
        ensemble.warm_up()


def with_rivals(space: Space, model: Model, outcome: Outcome, rng: np.random.Generator) -> Outcome:
    """With a Gibbs step over the orders of each loose factor's levels, and any missed mode."""
    if not is_searched(model):
        return outcome
    points, width = outcome.parameters.copy(), len(model.term_of)
    prior = model.target.prior
    for matrices in () if model.cells.latent or len(prior.covariance) else relabellings(model):
        matrices = [m for m in matrices if np.allclose(m @ prior.mean[:width], prior.mean[:width])]
        best, beta = np.full(len(points), -np.inf), points[:, :width].copy()
        for matrix in matrices:
            image = np.c_[beta @ matrix.T, points[:, width:]]
            height = log_likelihoods(model.target, image) + rng.gumbel(size=len(image))
            points[height > best], best = image[height > best], np.maximum(best, height)
    included = space.switches.included(outcome.weights.on[outcome.weights.probability.argmax()])
    problem = outcome.problem or _missed(model, included, points[:, :width])
    return replace(outcome, parameters=points, problem=problem)


def _missed(model: Model, included: np.ndarray, beta: Floats) -> str:
    best = model.select(included)
    if len(fits := peaks(best, target := model.target_of(best))) == 1:
        return ""
    expected = softmax([fit.log_evidence for _, fit in fenced(best, target, fits)])
    points = np.c_[beta[:, included[model.term_of]], np.ones(len(beta))][:: 1 + len(beta) // 1000]
    seen = softmax(scores(best, fits) @ points.T, axis=(0, 1)).sum(axis=1).mean(axis=1)
    if not ((expected > _NOTABLE) & (seen < expected / _MISSED)).any():
        return ""
    return (
        "Reversible jump did not converge: the likelihood has rival modes, and the chains stayed "
        "away from one of them. Use method='bridge' on a list of models, or ll.sample."
    )
