"""The mode of the pseudo-likelihood, which is where simulation starts."""

from itertools import pairwise

import numpy as np
from scipy.optimize import minimize

from ..arrays import Floats
from ..table.cells import Cells
from .model import Pairwise

_MOST_ROWS = 10_000
_MOST_STEPS = 150


def pseudo_mode(
    predictor: Pairwise, rows: Cells, precision: Floats, rng: np.random.Generator
) -> Floats:
    """Each answer is predicted from the others, under normal priors. A missing one is at its mean.

    The search runs on centred features, as main effects would otherwise be tied to every pair.
    """
    kept = rng.permutation(len(rows.codes))[:_MOST_ROWS]
    codes, weights = rows.codes[kept], rows.weights[kept]
    weights = weights * rows.effective_size / weights.sum()
    dummies, starts = predictor.dummies(codes), predictor.starts
    known = np.r_[np.ones((1, len(codes)), bool), (codes >= 0).T[predictor.owner]]
    mean = (dummies @ weights + 0.1) / (known @ weights + 0.1)
    centred = np.where(known, dummies - mean[:, None], 0).astype(np.float32)
    centred[0], weighed = 1, (known * weights).astype(np.float32)
    left, right, mixing = predictor.left, predictor.right, predictor.mixing
    shift, main = np.r_[0, (mixing @ mean)[1:]], right == 0
    spread = (predictor.features(centred) ** 2) @ weights / weights.sum()
    unit = (weights.sum() * spread[left] * spread[right] + precision + 1) ** -0.5
    to_features = np.r_[mixing[:1], mixing[1:] * np.arange(len(mixing)).clip(0, 1)]
    on_centred = Pairwise(starts, to_features, left, right)
    share = np.where(main, 1, 2) * precision  # a pair occurs in two predictions

    def loss(x: Floats) -> tuple[float, Floats]:
        beta = x * unit
        fields = on_centred.couplings(beta).astype(np.float32) @ centred
        value = share @ beta**2 / 2 - (weighed * dummies * fields)[1:].sum(dtype=float)
        for own in (slice(*ends) for ends in pairwise(starts) if ends[0] < ends[1]):
            top = fields[own].max(axis=0, initial=0)
            odds = np.exp(fields[own] - top)
            total = odds.sum(axis=0) + np.exp(-top)
            value += (weighed[own.start] * (np.log(total) + top)).sum(dtype=float)
            fields[own] = weighed[own] * (odds / total - dummies[own])
        fields[0] = 0
        products = fields @ centred.T
        return value, unit * (on_centred.sums(products + products.T) + share * beta)

    options = {"maxiter": _MOST_STEPS, "ftol": 1e-7}
    beta = unit * minimize(loss, 0 * unit, jac=True, method="L-BFGS-B", options=options).x
    core = np.zeros(mixing.shape)
    core[left, right] = beta * ~main
    return beta - main * ((core + core.T) @ shift)[left]
