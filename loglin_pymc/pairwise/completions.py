"""Exact sums over every way to fill in a row's missing answers, with no pass over the cells.

The factors are split into three parts. Two-way terms tie only two parts at a time, so a cell's rate
is AB[a, b] AC[a, c] BC[b, c], and a sum over cells is a product of matrices. For a million cells
each matrix has about 10,000 entries, and the product takes a twentieth of a millisecond.
"""

from collections.abc import Iterator
from itertools import combinations
from math import prod

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from ..arrays import Floats, Ints
from ..limits import chunks
from ..table.observations import Codes
from .model import Pairwise


class Completions:
    """Of some rows that all lack the same answers. The first part also has what they do say."""

    def __init__(self, predictor: Pairwise, codes: Codes) -> None:
        self.predictor, self.count = predictor, len(codes)
        shape, part_of = np.diff(predictor.starts) + 1, np.zeros(codes.shape[1], int)
        sizes, lacking = [len(codes), 1, 1], codes[0] < 0
        for factor in sorted(np.flatnonzero(lacking), key=lambda factor: -shape[factor]):
            part_of[factor] = np.argmin(sizes)
            sizes[part_of[factor]] *= shape[factor]
        self.codes = [_grid(np.where(lacking & (part_of == k), shape, 1)) for k in range(3)]
        self.codes[0] = (codes.clip(0)[:, None] + self.codes[0]).reshape(-1, len(shape))
        self.own = [1 + np.flatnonzero(part_of[predictor.owner] == k) for k in range(3)]
        self.dummies = [
            predictor.dummies(codes)[own].astype(float)
            for own, codes in zip(self.own, self.codes, strict=True)
        ]
        self.pairs = [_pairs(predictor, codes) for codes in self.codes]

    @classmethod
    def by_pattern(cls, predictor: Pairwise, codes: Codes) -> Iterator[tuple[Ints, "Completions"]]:
        """For any rows: each set that lacks the same answers, and its completions."""
        pattern = np.unique(codes < 0, axis=0, return_inverse=True)[1]
        for each in np.unique(pattern):
            rows = np.flatnonzero(pattern == each)
            yield rows, cls(predictor, codes[rows])

    def _matrices(self, couplings: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """By draw: AB, AC and BC, scaled to at most 1, and the log scale that each a has left."""
        own, dummies, flat = self.own, self.dummies, couplings.reshape(len(couplings), -1)
        a, b, c = (flat[:, places] @ pairs for places, pairs in self.pairs)
        ab, ac, bc = (
            dummies[i].T @ couplings.take(own[i], axis=1).take(own[j], axis=2) @ dummies[j]
            for i, j in combinations(range(3), 2)
        )
        bc += b[:, :, None] + c[:, None]
        for matrix, axes in (ab, 2), (ac, 2), (bc, (1, 2)):
            top = matrix.max(axis=axes, keepdims=True)
            np.exp(np.subtract(matrix, top, out=matrix), out=matrix)
            a += top[..., 0]
        return ab, ac, bc, a

    def log_sums(self, couplings: Floats) -> Floats:
        """By draw and row, the log of the total rate of the cells that the row could be."""
        a, b, c = map(len, self.codes)
        width = 4 * (a * b + a * c + b * c)
        sums = []
        for some in chunks(len(couplings), width):
            ab, ac, bc, logs = self._matrices(couplings[some])
            logs += np.log(np.einsum("dac,dac->da", ab @ bc, ac))
            sums.append(logsumexp(logs.reshape(len(logs), self.count, -1), axis=2))
        return np.concatenate(sums)

    def _normalised(self, couplings: Floats) -> tuple[Floats, Floats, Floats]:
        """AB, AC and BC, scaled so that all the completions add up to 1."""
        ab, ac, bc, logs = (each[0] for each in self._matrices(couplings[None]))
        sums = (ab @ bc * ac).sum(axis=1)
        return ab * (softmax(logs + np.log(sums)) / sums)[:, None], ac, bc

    def products(self, couplings: Floats) -> Floats:
        """The mean of d dᵀ over the completions."""
        ab, ac, bc = self._normalised(couplings)
        joint = {(0, 1): ab * (ac @ bc.T), (0, 2): ac * (ab @ bc), (1, 2): bc * (ab.T @ ac)}
        alone = joint[0, 1].sum(axis=1), joint[0, 1].sum(axis=0), joint[0, 2].sum(axis=0)
        dummies, out = self.dummies, np.ones(self.predictor.mixing.shape)
        for k, own in enumerate(self.own):
            out[0, own] = out[own, 0] = dummies[k] @ alone[k]
            out[np.ix_(own, own)] = dummies[k] * alone[k] @ dummies[k].T
        for (i, j), shares in joint.items():
            block = dummies[i] @ shares @ dummies[j].T
            out[np.ix_(self.own[i], self.own[j])] = block
            out[np.ix_(self.own[j], self.own[i])] = block.T
        return out

    def draw(self, couplings: Floats, count: int, rng: np.random.Generator) -> Codes:
        """Independent completions."""
        ab, ac, bc = self._normalised(couplings)
        a, b = np.divmod(rng.choice(ab.size, count, p=(ab * (ac @ bc.T)).ravel()), len(bc))
        ends = np.cumsum(ac[a] * bc[b], axis=1)
        c = (ends < ends[:, -1:] * rng.random((count, 1))).sum(axis=1)
        return self.codes[0][a] + self.codes[1][b] + self.codes[2][c]


def _pairs(predictor: Pairwise, codes: Codes) -> tuple[Ints, csr_array]:
    """Some entries of the couplings, and for each row those that add up to its own log rate."""
    varying = codes.any(axis=0)
    codes = np.c_[np.ones(len(codes), np.int64), codes[:, varying]]  # the constant comes first
    dummy, (i, j) = (
        codes + np.r_[0, predictor.starts[:-1][varying]] - 1,
        np.triu_indices(len(codes.T), 1),
    )
    row, pair = np.nonzero((codes > 0)[:, i] & (codes > 0)[:, j])
    entries = dummy[row, i[pair]] * len(predictor.mixing) + dummy[row, j[pair]]
    places, entry = np.unique(entries, return_inverse=True)
    return places, csr_array((np.ones(len(row)), (entry, row)), (len(places), len(codes)))


def _grid(shape: Ints) -> Codes:
    """Every combination of levels."""
    steps = np.r_[np.cumprod(shape[:0:-1])[::-1], 1]
    return (np.arange(prod(shape))[:, None] // steps % shape).astype(np.int8)
