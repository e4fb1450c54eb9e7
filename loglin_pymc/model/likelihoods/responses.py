"""The likelihood of an outcome in each distinct row: logistic, multinomial, Poisson or matched."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import gammaln, xlogy

from ...arrays import Bools, Floats, Ints
from ...kernels.algebra import exp_nonpositive
from ...kernels.compile import Lists, Packed, inner, integers, kernel, matrix, reals, routine, slots
from ...kernels.target import EVALUATE, CompiledLikelihood
from ...table.cells import Cells
from ...table.grid import observed_name, padded_groups
from ...table.study import Study
from ..parts import Likelihood, Tensor
from ..predictors.features import Chosen
from .multinomial import as_observed

_AT = slots("weights seen offset starts slopes constant")
_SERIES = tuple(2 / k for k in range(31, 0, -2))


def fitting(cells: Cells, outcomes: list[str]) -> Bools:
    """By cell of some outcomes and row: whether the row's answers agree with the cell."""
    fits = np.ones((1, len(cells.codes)), bool)
    for factor in outcomes:
        codes = cells.codes[:, cells.factors.index(factor)]
        own = (codes < 0) | (codes == np.arange(len(cells.levels[factor]))[:, None])
        fits = (fits[:, None] & own).reshape(-1, len(codes))
    return fits


@dataclass(frozen=True, eq=False)
class Responses(Likelihood):
    """A row counts for its weight times `scale`, which is 1 over a survey's design effect.

    Only the `chosen` rows are scored. Each further entry z of η adds its slope × z − z² / 2.
    """

    scale: float = 1.0
    chosen: Chosen = field(default_factory=lambda: slice(None))
    slopes: Floats = field(default_factory=lambda: np.zeros(0))
    level: float = 0.0  # added to the log likelihood

    is_concave = True  # but for rows that give only some of several outcomes, and then nearly so

    @property
    def study(self) -> Study:
        assert self.cells.study
        return self.cells.study

    @cached_property
    def fits(self) -> Bools:
        return fitting(self.cells, [f for f in self.cells.factors if f in self.study.outcomes])

    @cached_property
    def weights(self) -> Floats:
        """A row with no outcome says nothing of its chances."""
        told = ~self.fits.all(axis=0) if self.study.events is None else 1
        return self.cells.weights * self.scale * told

    @cached_property
    def offset(self) -> Floats:
        """The log of a unit's events at the overall rate, so that units of time cannot matter."""
        exposure = self.study.exposure
        return np.zeros(0) if exposure is None else np.log(exposure * self.rate)

    @cached_property
    def rate(self) -> float:
        return float(self.weights @ self.study.events / (self.weights @ self.study.exposure))  # type: ignore[operator]

    @cached_property
    def has_exact_curvature(self) -> bool:
        """Without it, samplers are only a little slower."""
        if self.study.sets is None:
            return not (self.weights * (self.fits.sum(axis=0) > 1)).any()
        cases, sizes = (
            np.bincount(self.study.sets, self.weights * own) for own in (self.fits[1], 1)
        )
        return bool((np.minimum(cases, sizes - cases) <= 1).all())

    def chances_in_sets(self, logits: Floats) -> Floats:
        """By draw and row: a unit's chance of being a case, given its set's number of them."""
        gradients = _gradients(self.compile(np.zeros(0, np.int64)), np.array(logits, order="C"))
        return self.fits[1] - gradients / self.weights

    @property
    def size(self) -> float:
        events = self.study.events
        return float(self.weights.sum() if events is None else self.weights @ events)

    @property
    def statistics(self) -> list[Floats]:
        return [self.weights]

    @cached_property
    def patterns(self) -> tuple[Ints, Floats]:
        """A row of each pattern of factors, and its counts. With numbers, each row is a pattern."""
        cells, counts = self.cells, self.fits * (self.fits.sum(axis=0) == 1) * self.weights
        if self.study.numbers or not self.has_exact_curvature:
            return np.arange(len(cells.codes)), counts.T
        codes = cells.codes[:, [f not in self.study.outcomes for f in cells.factors]]
        _, first, pattern = np.unique(codes, True, True, axis=0)
        return first, np.transpose([np.bincount(pattern, own) for own in counts])

    @cached_property
    def constant(self) -> float:
        if (events := self.study.events) is not None:
            return float(self.weights @ (events * self.offset - gammaln(events + 1)))
        if self.study.sets is not None or self.cells.design or self.study.numbers:
            return 0.0
        counts = self.patterns[1]
        return float(gammaln(counts.sum(axis=1) + 1).sum() - gammaln(counts + 1).sum())

    @property
    def saturated(self) -> tuple[float, int]:
        """The greatest log likelihood of a model that fits every pattern, and its parameters."""
        study, weights, units = self.study, self.weights, self.cells.observations.counts
        if (events := study.events) is not None:
            return float(weights @ (xlogy(events, events) - events - gammaln(events + 1))), int(
                units.sum()
            )
        if study.sets is not None:
            return 0.0, int(units.sum() - study.sets[-1] - 1)
        if study.numbers or not self.has_exact_curvature:
            return self.constant, int(units @ (len(self.fits) - self.fits.sum(axis=0)))
        counts = (counts := self.patterns[1])[counts.any(axis=1)]
        value = xlogy(counts, counts / counts.sum(axis=1, keepdims=True)).sum()
        return float(value + self.constant), counts[:, 1:].size

    def compile(self, order: Ints) -> CompiledLikelihood:
        study, rows = self.study, self.chosen
        starts, seen = (
            np.zeros(0, np.int64),
            self.fits[int(len(self.fits) == 2) :, rows].astype(float),
        )
        evaluate = _logistic if len(seen) == 1 else _multinomial
        if study.events is not None:
            evaluate, seen = _poisson, study.events[rows]
        elif study.sets is not None:
            evaluate, starts = (
                _conditional,
                np.flatnonzero(np.diff(study.sets, prepend=-1, append=-1)),
            )
        data = _AT.pack(
            weights=self.weights[rows].astype(float),
            seen=seen.astype(float),
            offset=self.offset[rows] if len(self.offset) else self.offset,
            starts=starts,
            slopes=self.slopes,
            constant=self.level + self.constant,
        )
        return CompiledLikelihood(data, evaluate, Lists.of([]), np.zeros(0))

    def observe(self, eta: Tensor, poisson: bool) -> None:
        """One form serves both factories, as a row's own Poisson parameter would tell nothing."""
        import pymc as pm
        import pytensor.tensor as pt

        cells, study, name = self.cells, self.study, observed_name(self.cells.levels)
        if study.sets is not None:
            pm.Potential(name, self._within_sets(eta, study.sets))
        elif study.events is not None and cells.design:
            value = self.weights @ (study.events * eta - pt.exp(eta + self.offset))
            pm.Potential(name, value + self.constant)
        elif study.events is not None:
            counts, means = self.weights * study.events, self.weights * pt.exp(eta + self.offset)
            pm.Poisson(name, means, observed=as_observed(counts), dims="table_row")
            # The units of a row are told apart, and each has its own number of events.
            pooled = counts @ (self.offset + np.log(self.weights)) - gammaln(counts + 1).sum()
            if abs(self.constant - pooled) > 1e-9:
                pm.Potential(f"{name}_units", pt.constant(self.constant - pooled, dtype="float64"))
        elif not cells.simple:
            logits = eta.reshape((-1, len(cells.codes)))
            logits = pt.concatenate([0 * logits, logits]) if len(self.fits) == 2 else logits
            own = pt.logsumexp(logits + np.where(self.fits, 0, -1e3), axis=0)
            pm.Potential(name, self.weights @ (own - pt.logsumexp(logits, axis=0)) + self.constant)
        else:
            (first, counts), model = self.patterns, pm.modelcontext(None)
            model.add_coord("observed_cell", np.arange(len(first)))
            logits = eta.reshape((-1, len(cells.codes)))[:, pt.constant(first)]
            sizes, y = counts.sum(axis=1).astype(np.int64), as_observed(counts)
            if len(self.fits) == 2:
                pm.Binomial(name, sizes, logit_p=logits[0], observed=y[:, 1], dims="observed_cell")
            else:
                model.add_coord("stratum_cell", np.arange(len(self.fits)))
                shares, dims = (
                    pt.special.softmax(logits.T, axis=1),
                    ("observed_cell", "stratum_cell"),
                )
                pm.Multinomial(name, sizes, shares, observed=y, dims=dims)

    def _within_sets(self, eta: Tensor, sets: Ints) -> Tensor:
        """The same recursion as `_conditional`, over all the sets at once."""
        import pytensor
        import pytensor.tensor as pt

        row = np.arange(len(sets)).repeat(self.cells.observations.counts)
        members = padded_groups(sets[row], sets[-1] + 1).T
        cases = np.bincount(sets, self.weights * self.fits[1]).astype(np.int64)
        logits = pt.where(members >= 0, eta[pt.constant(row[members])], -1e4)
        first = np.where(np.arange(cases.max() + 1)[:, None] + 0 * cases, -1e4, 0.0)

        def add(logit: Tensor, sums: Tensor) -> Tensor:
            return sums[1:].set(pt.logaddexp(sums[1:], sums[:-1] + logit))

        sums = pytensor.scan(add, [logits], [pt.as_tensor(first)], return_updates=False)[-1]
        return (self.weights * self.fits[1]) @ eta - sums[cases, np.arange(len(cases))].sum()

    def observing(self, y: np.ndarray) -> Likelihood:
        events = self.study.events
        own = (
            self.patterns[1][:, len(self.fits) == 2 :] if events is None else self.weights * events
        )
        if not np.array_equal(y.ravel(), own.ravel()):
            raise ValueError("With outcome=, `y` cannot be replaced. Make a Table of the new data.")
        return self

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({"table_row_scale": self.scale})

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        return cls(cells, float(data["table_row_scale"]))


@kernel
def _gradients(likelihood: CompiledLikelihood, rows: Floats) -> Floats:
    for d in range(len(rows)):
        likelihood.evaluate(likelihood.data, rows[d], np.empty(0))
    return rows


@inner
def _further(data: Packed, eta: Floats, curvature: Floats) -> float:
    """The constant, and what the entries of η after the rows' add."""
    slopes, value = reals(data, _AT.slopes), reals(data, _AT.constant)[0]
    for e in range(len(eta) - len(slopes), len(eta)):
        slope = slopes[e - len(eta)]
        value += (slope - eta[e] / 2) * eta[e]
        eta[e] = slope - eta[e]
        if len(curvature):
            curvature[e] = 1.0
    return value


@inner
def _log1p(x: float) -> float:
    """log(1 + x) for x from 0 to 1, by the series of artanh, so that a loop over it vectorises."""
    z, total = x / (2 + x), 0.0
    for coefficient in _SERIES:
        total = total * (z * z) + coefficient
    return z * total


@routine(EVALUATE)
def _logistic(data: Packed, eta: Floats, curvature: Floats) -> float:
    weights, seen, value = reals(data, _AT.weights), reals(data, _AT.seen), 0.0
    for i in range(len(weights) if len(curvature) else 0):
        odds = exp_nonpositive(-abs(eta[i]))
        curvature[i] = weights[i] * odds / ((1 + odds) * (1 + odds))
    for i in range(len(weights)):
        sign = 2 * seen[i] - 1
        logit = sign * eta[i]  # of what was seen
        odds = exp_nonpositive(-abs(logit))
        value += weights[i] * ((logit if logit < 0 else 0.0) - _log1p(odds))
        eta[i] = sign * weights[i] * (1.0 if logit < 0 else odds) / (1 + odds)
    return value + _further(data, eta, curvature)


@routine(EVALUATE)
def _multinomial(data: Packed, eta: Floats, curvature: Floats) -> float:
    """A row that lacks one of several outcomes is given the curvature of a complete row."""
    weights, seen, value = reals(data, _AT.weights), matrix(data, _AT.seen), 0.0
    levels, count = seen.shape
    top, whole, own = np.full(count, -np.inf), np.zeros(count), np.full(count, 1e-300)
    for k in range(levels):
        logits = eta[k * count :]
        for i in range(count):
            top[i] = logits[i] if logits[i] > top[i] else top[i]
    for k in range(levels):
        logits = eta[k * count :]
        for i in range(count):
            logits[i] = exp_nonpositive(logits[i] - top[i])
            whole[i] += logits[i]
            own[i] += logits[i] * seen[k, i]
    for i in range(count):
        value += weights[i] * math.log(own[i] / whole[i])
        own[i], whole[i] = weights[i] / own[i], weights[i] / whole[i]
    for k in range(levels):
        odds = eta[k * count :]
        for i in range(count if len(curvature) else 0):
            curvature[k * count + i] = odds[i] * whole[i]
        for i in range(count):
            odds[i] *= seen[k, i] * own[i] - whole[i]
    return value + _further(data, eta, curvature)


@routine(EVALUATE)
def _poisson(data: Packed, eta: Floats, curvature: Floats) -> float:
    weights, seen, offset = reals(data, _AT.weights), reals(data, _AT.seen), reals(data, _AT.offset)
    value = 0.0
    for i in range(len(weights)):
        mean = math.exp(min(eta[i] + offset[i], 200.0))
        value += weights[i] * (seen[i] * eta[i] - mean)
        eta[i] = weights[i] * (seen[i] - mean)
        if len(curvature):
            curvature[i] = weights[i] * mean
    return value + _further(data, eta, curvature)


@inner
def _log_add(a: float, b: float) -> float:
    return max(a, b) + _log1p(exp_nonpositive(-abs(a - b)))


@inner
def _choose(logits: Floats, chosen: int) -> float:
    """The log of the sum, over all ways to choose so many units, of the product of their odds.

    Each unit's logit becomes its chance of being among them.
    """
    count = len(logits)
    if chosen == 1:
        top, total = logits.max(), 0.0
        for i in range(count):
            logits[i] = exp_nonpositive(logits[i] - top)
            total += logits[i]
        for i in range(count):
            logits[i] /= total
        return top + math.log(total)
    sums = np.full((count + 1, chosen + 1), -1e300)  # among the first i units, of k
    for i in range(count + 1):
        sums[i, 0] = 0.0
        for k in range(1, min(i, chosen) + 1):
            sums[i, k] = _log_add(sums[i - 1, k], sums[i - 1, k - 1] + logits[i - 1])
    left = np.zeros(chosen + 1)  # the chance that k are still to be chosen, going back
    left[chosen] = 1.0
    for i in range(count, 0, -1):
        logit, logits[i - 1] = logits[i - 1], 0.0
        for k in range(1, min(i, chosen) + 1):
            taken = left[k] * exp_nonpositive(min(sums[i - 1, k - 1] + logit - sums[i, k], 0.0))
            left[k], left[k - 1] = left[k] - taken, left[k - 1] + taken
            logits[i - 1] += taken
    return sums[count, chosen]


@routine(EVALUATE)
def _conditional(data: Packed, eta: Floats, curvature: Floats) -> float:
    """Given each set's number of cases. The curvature is exact with one case or one control."""
    weights, seen, starts = (
        reals(data, _AT.weights),
        reals(data, _AT.seen),
        integers(data, _AT.starts),
    )
    value, logits = 0.0, np.empty(int(weights.sum()))
    for s in range(len(starts) - 1):
        size = cases = 0
        for i in range(starts[s], starts[s + 1]):
            size, cases = size + int(weights[i]), cases + int(weights[i] * seen[i])
        sign, chosen = (1.0, cases) if 2 * cases <= size else (-1.0, size - cases)
        unit = 0
        for i in range(starts[s], starts[s + 1]):
            for _ in range(int(weights[i])):
                logits[unit], unit = sign * eta[i], unit + 1
        value -= _choose(logits[:size], chosen)
        unit = 0
        for i in range(starts[s], starts[s + 1]):
            chance, own = logits[unit], seen[i] if sign > 0 else 1 - seen[i]
            value += weights[i] * own * sign * eta[i]
            eta[i], unit = sign * weights[i] * (own - chance), unit + int(weights[i])
            if len(curvature):
                spread = max(1 - chance, 0.0) * size / (size - 1) if chosen > 1 else 1.0
                curvature[i] = weights[i] * chance * spread
    return value + _further(data, eta, curvature)
