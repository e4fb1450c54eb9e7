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

_AT = slots("counts slots ends constant")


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
        one for each group, and for each item in each class.
        """
        answers, places = self.answers, order.reshape(self.answers.classes, -1)
        rows, ends = len(answers.counts), answers.ends
        complete = [*places.T[: ends[0]], *(p for c in places for p in np.split(c, ends[:-1])[1:])]
        sizes = [*map(len, complete), *[*map(len, places), len(order)] * rows]
        groups = Lists(np.cumsum([0, *sizes]), np.r_[*complete, np.tile(order, 2 * rows)])
        signs = np.r_[-np.ones(len(complete)), np.tile(np.r_[-np.ones(len(places)), 1], rows)]
        at = np.where(answers.slots < 0, ends[-1], answers.slots).ravel()  # a spare slot, at 0
        data = _AT.pack(counts=answers.counts, slots=at, ends=ends, constant=self.constant)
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
    width, value, parts = ends[-1], reals(data, _AT.constant)[0], len(ends)
    classes = len(eta) // width
    # A part is a set of entries of η that is normalised: a group's shares, or an item in a class.
    part, count = np.empty(len(eta), np.int64), ends[0] + classes * (parts - 1)
    for k in range(classes):
        j = 0
        for s in range(width):
            j += s == ends[j]
            part[k * width + s] = ends[0] + k * (parts - 1) + j - 1 if j else s
    top, sums, chances = np.zeros(count), np.zeros(count), np.empty(len(eta))
    for i in range(len(eta)):
        top[part[i]] = eta[i]
    for i in range(len(eta)):
        top[part[i]] = max(top[part[i]], eta[i])
    for i in range(len(eta)):
        chances[i] = math.exp(eta[i] - top[part[i]])
        sums[part[i]] += chances[i]
    logs, seen = np.zeros((classes, width + 1)), np.zeros((classes, width + 1))
    for i in range(len(eta)):
        chances[i] /= sums[part[i]]
        logs[i // width, i % width] = eta[i] - top[part[i]] - math.log(sums[part[i]])

    joint, place = np.empty(classes), 2 * len(eta)
    for r in range(len(counts)):
        row, highest, total = at[r * parts : (r + 1) * parts], -np.inf, 0.0
        for k in range(classes):
            own, level = logs[k], 0.0
            for j in range(parts):
                level += own[np.uint64(row[j])]  # unsigned spares a check
            joint[k], highest = level, max(highest, level)
        for k in range(classes):
            joint[k] = math.exp(joint[k] - highest)
            total += joint[k]
        value += counts[r] * (highest + math.log(total))
        for k in range(classes):
            own, units = seen[k], counts[r] * joint[k] / total
            for j in range(parts):
                own[np.uint64(row[j])] += units
            if len(curvature):
                j, first = 0, place + k * width
                for s in range(width):
                    j += s == ends[j]
                    score = (s == row[j]) - chances[k * width + s] * (j > 0 and row[j] < width)
                    curvature[first + s] = math.sqrt(units) * score
                    curvature[first + len(eta) + s] = units / math.sqrt(counts[r]) * score
        place += 2 * len(eta)

    totals = np.zeros(count)
    for i in range(len(eta)):
        totals[part[i]] += seen[i // width, i % width]
    for i in range(len(eta)):
        k, s = i // width, i % width
        eta[i] = seen[k, s] - totals[part[i]] * chances[i]
        if len(curvature):
            curvature[i] = totals[part[i]] * chances[i]
            entry = s * classes + k if s < ends[0] else i + (classes - 1 - k) * ends[0]
            curvature[len(eta) + entry] = math.sqrt(totals[part[i]]) * chances[i]
    return value
