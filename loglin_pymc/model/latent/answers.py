"""The rows of a table with a latent factor, and the classes that the EM algorithm finds in them.

A class is described by its slots: one for each group that the design fixed, which holds the class's
share of it, and then one for each level of each item, which holds its chance in the class.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy.special import log_softmax

from ...arrays import Floats, Ints
from ...table.cells import Cells

_STARTS, _ROUNDS = 20, 500
_SETTLED = 1e-3  # the gain in log likelihood of ten rounds
_BEHIND = 15  # the log likelihood by which an optimum may trail the best, and be worth a try
_MOST_OPTIMA = 5


@dataclass(frozen=True, eq=False)
class Answers:
    cells: Cells

    @cached_property
    def groups(self) -> list[str]:
        return [f for f in self.cells.factors if f in (self.cells.fixed or ())]

    @cached_property
    def items(self) -> list[str]:
        return [f for f in self.cells.factors[:-1] if f not in self.groups]

    @property
    def classes(self) -> int:
        return self.cells.shape[-1]

    @cached_property
    def ends(self) -> Ints:
        """Where the slots of the groups end, and then those of each item."""
        sizes = {f: len(levels) for f, levels in self.cells.levels.items()}
        return np.cumsum([prod(sizes[f] for f in self.groups), *(sizes[f] for f in self.items)])

    def slots_of(self, codes: np.ndarray) -> Ints:
        """For each row, the slot of its group and of each answer, or -1 for none."""
        by_factor = dict(zip(self.cells.factors, codes.T.astype(np.int64), strict=True))
        group = np.zeros(len(codes), np.int64)
        for f in self.groups:
            group = group * len(self.cells.levels[f]) + by_factor[f]
        given = np.transpose([by_factor[f] for f in self.items])
        return np.c_[group, np.where(given < 0, -1, given + self.ends[:-1])]

    @cached_property
    def slots(self) -> Ints:
        return self.slots_of(self.cells.codes)

    def indicators(self, slots: Ints) -> Floats:
        out = np.zeros((len(slots), self.ends[-1] + 1))
        np.put_along_axis(out, slots, 1, axis=1)
        return out[:, :-1]

    @cached_property
    def counts(self) -> Floats:
        """By row. Weighted ones add up to the effective size."""
        weights = self.cells.weights[-len(self.cells.codes) :]
        return weights * self.cells.effective_size / weights.sum()

    @cached_property
    def group_shares(self) -> Floats:
        return np.bincount(self.slots[:, 0], self.counts, self.ends[0]) / self.counts.sum()

    def normalised(self, values: Floats) -> Floats:
        """Positive values by any leading axes, class and slot, as shares and chances."""
        shares, rest = np.split(values, self.ends[:1], axis=-1)
        sums = np.add.reduceat(values, self.ends[:-1], axis=-1).repeat(np.diff(self.ends), axis=-1)
        return np.concatenate([shares / shares.sum(axis=-2, keepdims=True), rest / sums], axis=-1)

    @cached_property
    def optima(self) -> Floats:
        """The best distinct fits of local independence, as logits by fit, class and slot."""
        return self.fits(0.5)

    def fits(self, pseudocount: float) -> Floats:
        rng, seen = np.random.default_rng(0), self.indicators(self.slots)
        shape = _STARTS, self.classes, seen.shape[1]
        chances, heights = self.normalised(rng.gamma(2, size=shape)), np.full(_STARTS, -np.inf)
        moving = np.arange(_STARTS)
        for step in range(_ROUNDS):
            logs = np.log(chances[moving]) @ seen.T
            top = logs.max(axis=1, keepdims=True)
            sums = (joint := np.exp(logs - top)).sum(axis=1, keepdims=True)
            chances[moving] = self.normalised(joint * (self.counts / sums) @ seen + pseudocount)
            if not step % 10:
                before = heights[moving]
                heights[moving] = (np.log(sums) + top)[:, 0] @ self.counts
                if not len(moving := moving[abs(heights[moving] - before) > _SETTLED]):
                    break
        order = np.argsort(-heights)
        distinct = np.diff(heights[order], prepend=np.inf) < -20 * _SETTLED
        best = order[distinct & (heights[order] > heights.max() - _BEHIND)][:_MOST_OPTIMA]
        return self._centred(np.log(chances[best]))

    def _centred(self, logs: Floats) -> Floats:
        sizes = np.diff(self.ends)
        means = np.add.reduceat(logs, self.ends[:-1], axis=-1) / sizes
        logs[..., self.ends[0] :] -= means.repeat(sizes, axis=-1)
        return logs

    def log_chances(self, logits: Floats) -> Floats:
        shares, *items = np.split(logits, self.ends[:-1], axis=-1)
        parts = [log_softmax(shares, axis=-2), *(log_softmax(item, axis=-1) for item in items)]
        return np.concatenate(parts, axis=-1)
