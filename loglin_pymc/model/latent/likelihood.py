"""The likelihood of local independence, which is a product over items and so lists no cells."""

import math
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from ...arrays import Floats, Ints
from ...kernels.compile import Lists, Packed, integers, reals, routine, slots
from ...kernels.target import EVALUATE, CompiledLikelihood
from ..parts import Likelihood, Tensor
from .answers import Answers

_AT = slots("counts slots ends members part constant")
_PRODUCT = 16  # chances that may be multiplied without underflow


class LocallyIndependent(Likelihood):
    """Its η is that of `Itemwise`. Under weights, every row counts for the same design effect."""

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.cells)

    @property
    def statistics(self) -> list[Floats]:
        return [self.answers.counts]

    @property
    def constant(self) -> float:
        """A multinomial coefficient for each group, and pattern of missing answers in it."""
        at, counts = self.answers.slots, self.answers.counts
        pattern = np.unique(np.c_[at[:, 0], at < 0], axis=0, return_inverse=True)[1]
        return gammaln(np.bincount(pattern, counts) + 1).sum() - gammaln(counts + 1).sum()

    def compile(self, order: Ints) -> CompiledLikelihood:
        """The curvature is that of the complete data, less each row's variance over its classes.

        The variance takes a vector for each class and one for their mean. The complete data take
        one for each part of η that is normalised: a group's shares, or an item in a class.
        """
        answers, places = self.answers, order.reshape(self.answers.classes, -1)
        rows, ends = len(answers.counts), answers.ends
        complete = [*places.T[: ends[0]], *(p for c in places for p in np.split(c, ends[:-1])[1:])]
        sizes = [*map(len, complete), *[*map(len, places), len(order)] * rows]
        groups = Lists(np.cumsum([0, *sizes]), np.r_[*complete, np.tile(order, 2 * rows)])
        signs = np.r_[-np.ones(len(complete)), np.tile(np.r_[-np.ones(len(places)), 1], rows)]
        members, part = np.concatenate(complete), np.empty_like(order)
        part[members] = np.arange(len(complete)).repeat(sizes[: len(complete)])
        # By row, class and item, the entry of η. A missing answer has a spare one, of chance 1.
        at = np.where(
            answers.slots[:, None] < 0, len(order), places[:, answers.slots].swapaxes(0, 1)
        )
        arrays = {"slots": at.ravel(), "ends": ends, "members": members, "part": part}
        data = _AT.pack(counts=answers.counts, constant=self.constant, **arrays)
        return CompiledLikelihood(data, _independent, groups, signs)

    def observe(self, eta: Tensor, poisson: bool) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        answers, logits = self.answers, eta.reshape((self.answers.classes, -1))
        spans = zip(answers.ends[:-1], answers.ends[1:], strict=True)
        logs = [pt.special.log_softmax(logits[:, : answers.ends[0]], axis=0)]
        logs += [pt.special.log_softmax(logits[:, first:stop], axis=1) for first, stop in spans]
        joint = pt.concatenate(logs, axis=1) @ answers.indicators(answers.slots).T
        pm.Potential("y", self.constant + pt.logsumexp(joint, axis=0) @ answers.counts)


@routine(EVALUATE)
def _independent(data: Packed, eta: Floats, curvature: Floats) -> float:
    counts, ends, at = reals(data, _AT.counts), integers(data, _AT.ends), integers(data, _AT.slots)
    members, part = integers(data, _AT.members), integers(data, _AT.part)
    size, width, parts, value = len(eta), ends[-1], len(ends), reals(data, _AT.constant)[0]
    classes = size // width
    room = np.zeros((5, size + 1))
    top, sums, chances, seen, joint = room[0], room[1], room[2], room[3], room[4]
    for i in range(size):
        top[part[i]] = eta[i]
    for i in range(size):
        top[part[i]] = max(top[part[i]], eta[i])
    for i in range(size):
        chances[i] = math.exp(eta[i] - top[part[i]])
        sums[part[i]] += chances[i]
    for i in range(size):
        chances[i] /= sums[part[i]]
    chances[size] = 1

    for r in range(len(counts)):
        for start in range(0, parts, _PRODUCT):
            total = 0.0
            for k in range(classes):
                product, row = joint[k] if start else 1.0, (r * classes + k) * parts
                for j in range(row + start, row + min(start + _PRODUCT, parts)):
                    product *= chances[np.uint64(at[np.uint64(j)])]  # unsigned spares a check
                joint[k], total = product, total + product
            value += counts[r] * math.log(total)
            for k in range(classes):
                joint[k] /= total
        for k in range(classes):
            units, row = counts[r] * joint[k], (r * classes + k) * parts
            for j in range(row, row + parts):
                seen[np.uint64(at[np.uint64(j)])] += units
            j, first = 0, 2 * size * (r + 1)
            for i in range(k * width, (k + 1) * width if len(curvature) else 0):
                j += i - k * width == ends[j]
                score = (i == at[row + j]) - chances[i] * (j > 0 and at[row + j] < size)
                curvature[first + i] = math.sqrt(units) * score
                curvature[first + size + i] = units / math.sqrt(counts[r]) * score

    for i in range(size):
        sums[i] = 0
    for i in range(size):
        sums[part[i]] += seen[i]
    for i in range(size):
        eta[i] = seen[i] - sums[part[i]] * chances[i]
    for i in range(size if len(curvature) else 0):
        curvature[i] = sums[part[i]] * chances[i]
        curvature[size + i] = math.sqrt(sums[part[members[i]]]) * chances[members[i]]
    return value
