"""Design effects for a table that has no cells: one for each factor, and one for each pair.

Clusters are far fewer than coefficients, so they cannot estimate a whole covariance. As in Rao and
Scott's correction, each term's score keeps its correlations, and takes the design's variance.
Scores are of centred features, so that a pair's does not vary with the margins of its factors.
"""

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array, eye_array

from ..arrays import Floats
from ..limits import chunks
from ..table.cells import Cells
from ..table.design import Design
from .model import Pairwise

_MOST_CREDIT = 0.05  # the least design effect, below which the chains would hardly move
_NO_EFFECT = 0.02


def stretching(predictor: Pairwise, rows: Cells, design: Design) -> csr_array | None:
    """From scores of independent units to scores with the design's variance, if that differs."""
    left, right, weights = predictor.left, predictor.right, design.weights
    features = predictor.features(predictor.dummies(rows.codes))
    known = np.r_[np.ones((1, len(weights)), bool), (rows.codes >= 0).T[predictor.owner]]
    mean = np.r_[0, ((features * known) @ weights / (known @ weights).clip(1e-300))[1:]]
    centred = np.where(known, features - mean[:, None].astype(np.float32), 0)
    owner = np.r_[-1, predictor.owner]
    term = np.unique([owner[left], owner[right]], axis=1, return_inverse=True)[1]

    def effects(columns: np.ndarray) -> Floats:
        sums = np.zeros((2, len(columns)))
        for some in chunks(len(columns), len(weights) // 8 + 1):
            scores = (centred[left[columns[some]]] * centred[right[columns[some]]]).T
            scores = scores - weights @ scores / weights.sum()
            sums[:, some] = design.variances(scores), design.squares @ scores**2
        own, alone = (np.bincount(term[columns], each)[term[columns]] + 1e-9 for each in sums)
        return own / alone

    # The effective size has allowed for the mean effect already.
    allowed = weights.sum() ** 2 / design.squares.sum() / design.size
    mains, pairs, ratios = np.flatnonzero(right == 0), np.flatnonzero(right), np.ones(len(left))
    ratios[mains] = effects(mains)
    if abs(ratios - 1).max() < _NO_EFFECT:
        return None
    if len(pairs):  # one that is small by chance would make a false finding
        ratios[pairs] = np.maximum(own := effects(pairs), np.median(own))

    main = np.zeros(len(mean), int)
    main[left[mains]] = mains
    places = np.r_[pairs, pairs], np.r_[main[left[pairs]], main[right[pairs]]]
    margins = coo_array((np.r_[mean[right[pairs]], mean[left[pairs]]], places), [len(left)] * 2)
    identity, roots = eye_array(len(left)), np.sqrt(ratios.clip(_MOST_CREDIT) / allowed)
    return csr_array((identity + margins) @ diags_array(roots) @ (identity - margins))
