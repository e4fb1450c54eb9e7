"""Draws of a regression, and what they imply over the rows of the sample.

Nothing here holds every draw of every row. In a large sample, all the rows are used at the mean of
the draws, and a thousand or so tell how each draw departs from that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
from scipy.special import gammaln, xlogy

from ..arrays import Floats, Ints
from ..kernels.algebra import exp_nonpositive
from ..kernels.compile import kernel
from ..limits import chunks
from ..model.likelihoods.responses import Responses
from ..model.predictors.features import Features, Settings, padded

_ROWS, _ROWS_EACH = 1000, 30  # the size of that subsample, and the least in each group
_SETTLED = 0.02  # of a standard error
_MOST_STEPS = 50
_LONGEST_STEP = 2.0  # in a log odds
_SLIGHT = 1e-6  # of one unit's weight


@kernel
def _softmax(logits: Floats) -> Floats:
    """In place, along the middle axis, beside a cell whose logit is 0."""
    count = logits.shape[2]
    top, total = np.empty(count), np.empty(count)
    for d in range(len(logits)):
        top[:] = 0.0
        for k in range(logits.shape[1]):
            row = logits[d, k]
            for i in range(count):
                top[i] = row[i] if row[i] > top[i] else top[i]
        for i in range(count):
            total[i] = exp_nonpositive(-top[i])
        for k in range(logits.shape[1]):
            row = logits[d, k]
            for i in range(count):
                row[i] = exp_nonpositive(row[i] - top[i])
                total[i] += row[i]
        for k in range(logits.shape[1]):
            row = logits[d, k]
            for i in range(count):
                row[i] /= total[i]
    return logits


@dataclass(frozen=True, eq=False)
class Fitted:
    """Values by row are for each cell of the `outcomes` but the first, or for the rate."""

    features: Features
    products: Ints
    beta: Floats  # by draw, for columns with a mean square of 1
    outcomes: list[str]

    @cached_property
    def sizes(self) -> Floats:
        """Each row's weight, times its person-years."""
        exposure = self.features.study.exposure
        return self.features.cells.weights * (1 if exposure is None else exposure)

    @cached_property
    def predictors(self) -> list[str]:
        features = self.features
        named = features.study.predictors(features.cells.levels)
        return [f for f in named if features.involve(self.products, f).any()]

    @cached_property
    def _likelihood(self) -> Responses:
        return Responses(self.features.cells)

    @cached_property
    def _parts(self) -> tuple[Ints, Floats]:
        """The distinct products of predictors, and β's share in each, by cell."""
        distinct, column_of = self.features.of_predictors(self.products)
        contrasts = self.features.contrasts(self.products, self.outcomes)
        own = column_of[:, None] == np.arange(len(distinct))
        return distinct, (contrasts[:, 1:] - contrasts[:, :1])[:, :, None] * own[:, None]

    @cached_property
    def _cores(self) -> Floats:
        """By draw, cell and distinct product."""
        return np.tensordot(self.beta, self._parts[1], 1)

    def _chances(self, cores: Floats, columns: Floats) -> Floats:
        """By draw, cell and row. In matched sets, which must all be given, they are conditional."""
        study = self.features.study
        logits = (cores.reshape(-1, len(columns)) @ columns).reshape(*cores.shape[:2], -1)
        if study.sets is not None:
            return self._likelihood.chances_in_sets(logits[:, 0])[:, None]
        if study.events is not None:
            return np.exp(logits.clip(max=300)) * self._likelihood.rate
        return _softmax(logits)

    def _at_mean(self, settings: Settings) -> Floats:
        """By cell and row, at the mean of the draws."""
        distinct, core = self._parts[0], self._cores.mean(axis=0, keepdims=True)
        blocks = chunks(len(self.sizes), len(distinct))
        blocks = blocks if self.features.study.sets is None else [slice(None)]
        parts = (self.features.columns(distinct, rows, settings) for rows in blocks)
        return np.hstack([self._chances(core, columns)[0] for columns in parts])

    @cached_property
    def typical(self) -> Floats:
        """The chances of every cell, or the rate, by row at the mean of the draws."""
        return self._whole(self._at_mean({}), 1.0)

    def _whole(self, values: Floats, total: Floats | float) -> Floats:
        """With the first cell too."""
        if not self.outcomes:
            return values
        return np.concatenate([(total - values.sum(-2, keepdims=True)).clip(0), values], axis=-2)

    def _subsample(self, group: Ints) -> tuple[Ints, Floats]:
        """Some rows, and the sizes for which they stand. Rare levels and groups are favoured."""
        sizes, cells, count = self.sizes, self.features.cells, len(np.unique(group))
        wanted = max(_ROWS, 2 * _ROWS_EACH * count)
        if len(sizes) <= wanted or self.features.study.sets is not None:
            return np.arange(len(sizes)), sizes
        own = [cells.codes[:, cells.factors.index(f)] for f in self.predictors] or [group]
        shares = [sizes / np.bincount(each, sizes)[each] for each in [group, *own]]
        chances = (shares[0] / count + sum(shares[1:]) / np.sum(shares[1:])) * wanted / 2
        # Evenly through the rows in order of their group and their risk.
        order, chances = np.lexsort([self.typical[-1], group]), chances.clip(max=1)
        rows = order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0]
        return rows, sizes[rows] / chances[rows]

    def _by_draw(self, function: Callable[[Floats], Floats], width: int) -> Floats:
        """Of the mean of the draws, and then of each."""
        cores = np.concatenate([self._cores.mean(axis=0, keepdims=True), self._cores])
        blocks = chunks(len(cores), 4 * width * cores.shape[1])
        return np.concatenate([function(cores[draws]) for draws in blocks])

    @cached_property
    def _everybody(self) -> tuple[Ints, Floats]:
        return self._subsample(np.zeros(len(self.sizes), np.int64))

    def totals(self, settings: Settings, group: Ints | None = None, count: int = 1) -> Floats:
        """By draw, cell and group of rows: the expected units or events, under these settings."""
        rows, sizes = self._everybody if group is None else self._subsample(group)
        group = np.zeros(len(self.sizes), np.int64) if group is None else group
        order = np.argsort(group[rows], kind="stable")
        seen, starts = np.unique(group[rows][order], return_index=True)
        columns = self.features.columns(self._parts[0], rows, settings)

        def summed(cores: Floats) -> Floats:
            chances = self._chances(cores, columns)
            if count == 1:
                return chances @ sizes[:, None]
            out = np.zeros((*cores.shape[:2], count))
            out[..., seen] = np.add.reduceat((chances * sizes)[..., order], starts, axis=-1)
            return out

        found = self._whole(
            self._by_draw(summed, len(rows)), np.bincount(group[rows], sizes, count)
        )
        if len(rows) == len(self.sizes):
            return found[1:]
        exact = self._whole(self._at_mean(settings), 1.0) * self.sizes
        return found[1:] * [np.bincount(group, own, count) for own in exact] / found[0].clip(1e-300)

    def log_rows(self) -> Floats:
        """By draw and row: the log chance of one unit's outcome, or of its number of events."""
        study, columns = self.features.study, self.features.columns(self._parts[0], slice(None))
        if study.sets is not None:
            raise ValueError(
                "The members of a matched set are not independent, so none can be left out alone. "
                "Compare its models by ll.average or ll.bayes_factor."
            )

        def scored(cores: Floats) -> Floats:
            chances = self._whole(self._chances(cores, columns), 1.0)
            if study.events is None or study.exposure is None:
                return np.log((chances * self._likelihood.fits).sum(axis=1).clip(1e-300))
            means = chances[:, 0] * study.exposure
            return xlogy(study.events, means) - means - gammaln(study.events + 1)

        return self._by_draw(scored, len(self.sizes))[1:]

    def raised(self, logits: Floats) -> "Fitted":
        """With these, by draw and cell, added to every row's."""
        intercepts = main_effects(self.features, self.outcomes, [], [])
        contrasts = self.features.contrasts(intercepts, self.outcomes)
        beta = np.c_[self.beta, logits @ np.linalg.inv(contrasts[:, 1:] - contrasts[:, :1])]
        return replace(self, products=padded([*self.products, *intercepts]), beta=beta)

    def given_only(self, named: Sequence[str], crossed: Sequence[str]) -> "Fitted":
        """For each draw, the regression on these factors alone that fits its expected counts.

        It has their main effects, with any curves, and the interactions of those `crossed`.
        """
        features = self.features
        outcomes = [f for f in self.outcomes if f in named]
        if outcomes == self.outcomes and set(self.predictors) <= set(named):
            return self
        kept = [f for f in features.study.predictors(features.cells.levels) if f in named]
        products = main_effects(features, outcomes, kept, [f for f in crossed if f in kept])
        smaller = Fitted(features, products, np.zeros((1, len(products))), outcomes)
        shape = [len(features.cells.levels[f]) for f in self.outcomes]
        summed = tuple(1 + a for a, f in enumerate(self.outcomes) if f not in outcomes)

        def collapsed(chances: Floats) -> Floats:
            if not summed:
                return chances
            whole = self._whole(chances, 1.0).reshape(len(chances), *shape, -1)
            return whole.sum(axis=summed).reshape(len(chances), -1, chances.shape[-1])[:, 1:]

        centre = collapsed(self._at_mean({})[None])
        exact, _ = smaller._matching(centre, np.arange(len(self.sizes)), self.sizes)
        rows, sizes = self._everybody
        start = smaller._matching(centre[..., rows], rows, sizes)
        columns = features.columns(self._parts[0], rows)
        found = self._by_draw(
            lambda cores: smaller._matching(
                collapsed(self._chances(cores, columns)), rows, sizes, start
            )[0],
            len(rows),
        )
        cores = (found[1:] - found[0] + exact).reshape(len(self.beta), -1)
        beta = cores @ np.linalg.pinv(smaller._parts[1].reshape(len(products), -1))
        return Fitted(features, products, beta, outcomes)

    def _matching(
        self, chances: Floats, rows: Ints, sizes: Floats, start: tuple[Floats, Floats] | None = None
    ) -> tuple[Floats, Floats]:
        """The cores whose expected totals are those of each draw's `chances`, and a covariance.

        It is Newton's method. From a `start` it keeps that covariance, and scales each step by what
        the last one gained, as Barzilai and Borwein do.
        """
        columns, count = self.features.columns(self._parts[0], rows), len(chances)
        weighted, shape = (columns * sizes).T, (count, chances.shape[1], len(columns))
        ridge = _SLIGHT * sizes.mean() * chances.mean() if start is None else 0.0
        cores, covariance = start or (np.zeros((1, *shape[1:])), np.zeros(0))
        wanted, origin = chances @ weighted, cores
        before, step, length = np.zeros((3, count, prod(shape[1:])))
        for turn in range(_MOST_STEPS):
            fitted = self._chances(cores, columns)
            gap = (wanted - fitted @ weighted - ridge * (cores - origin)).reshape(count, -1)
            if start is None:
                information = self._information(fitted[0], columns, sizes)
                covariance = np.linalg.inv(information + ridge * np.eye(len(information)))
            direction = gap @ covariance
            if (direction * gap).sum(axis=1).max() < _SETTLED**2:
                break
            length = np.ones(count)
            if start is not None and turn:
                change = before - gap
                length = (step * change).sum(1) / (change @ covariance * change).sum(1).clip(1e-300)
            step = direction * length.clip(0.02, 50)[:, None]
            longest = (abs(step.reshape(shape)) @ abs(columns).mean(axis=1)).max(axis=1)
            before, step = gap, step / (longest[:, None] / _LONGEST_STEP).clip(1)
            cores = cores + step.reshape(shape)
        return np.broadcast_to(cores, shape), covariance

    def _information(self, chances: Floats, columns: Floats, sizes: Floats) -> Floats:
        sets = self.features.study.sets
        if sets is not None:
            weights = sizes * chances[0] * (1 - chances[0]) + 1e-300
            means = [
                np.bincount(sets, own * weights) / np.bincount(sets, weights) for own in columns
            ]
            return 2 * (columns := columns - np.array(means)[:, sets]) * weights @ columns.T
        own = np.eye(len(chances))[:, :, None] - chances * bool(self.outcomes)
        weights = sizes * chances[:, None] * own
        return np.block([[columns * each @ columns.T for each in row] for row in weights])

    def effects(
        self, weights: Floats, factor: str | None, steps: Sequence["Step"], given: Settings
    ) -> Floats:
        """By step, the row that turns β into the change in a contrast of the outcomes' logs.

        It is the coefficient that a regression with no interactions would give. So the change is
        averaged over rows, the more where the other predictors leave the factor free to vary.
        Without a `factor`, it is the mean of the contrast itself.
        """
        features = self.features
        contrasts = features.contrasts(self.products, self.outcomes) @ weights
        own = np.flatnonzero(
            (abs(contrasts) > 1e-12) & (factor is None or features.involve(self.products, factor))
        )
        out = np.zeros((len(steps), len(self.products)))
        if not len(own):
            return out
        variances = (
            weights**2 @ (1 / self.typical.clip(1e-300)) if self.outcomes else 1 / self.typical[0]
        )
        precision = self.sizes / (variances if features.study.sets is None else 1)
        inside = np.ones(len(precision), bool)
        for name in given.keys() - features.study.numbers.keys():
            inside &= features.observed(name) == given[name]
        (distinct, column_of), everywhere = (
            features.of_predictors(self.products[own]),
            self._everybody,
        )
        others = [f for f in self.predictors if f != factor and f not in given]
        adjusters = np.intersect1d(
            self.products, [k for f in others for k in features.of_factor(f)]
        )

        def changes(rows: Ints, step: Step, point: float | None = None) -> Floats:
            if factor is None:
                return features.columns(distinct, rows, given)
            moved = given if point is None else {**given, factor: point}
            base = features.columns(distinct, rows, {**given, factor: step.base})
            return features.columns(distinct, rows, moved) - base

        for s, step in enumerate(steps):
            # Where the data hold no comparison, a slight weight leaves the mean over all rows.
            total = _SLIGHT * precision.mean() * step.distance**2
            sums = changes(everywhere[0], step, step.level) @ everywhere[1] / everywhere[1].sum()
            sums *= total / step.distance
            if factor is None:
                rows = np.flatnonzero(inside)
                tilts, total = precision[rows], total + precision[rows].sum()
            else:
                rows = np.flatnonzero(inside & ~np.isnan(step.scores))
                design = features.by_row[np.ix_(np.r_[0, adjusters].astype(int), rows)]
                scores, weighted = step.scores[rows], design * precision[rows]
                fit = np.linalg.lstsq(weighted @ design.T, weighted @ scores, rcond=1e-11)[0]
                tilts = precision[rows] * (scores - fit @ design)
                total += tilts @ scores
            for some in chunks(len(rows), len(distinct)):
                sums += changes(rows[some], step) @ tilts[some]
            out[s, own] = contrasts[own] * sums[column_of] / total
        return out


@dataclass(frozen=True)
class Step:
    """A comparison along a factor: of one level with another, or a slope."""

    level: float  # as in `Settings`
    base: float
    distance: float  # between their scores
    scores: Floats  # by row, from that of the base. NaN where a row takes no part


def main_effects(
    features: Features,
    outcomes: Sequence[str],
    predictors: Sequence[str],
    crossed: Sequence[str],
    lines: Sequence[str] = (),
) -> Ints:
    """A regression's products. `lines` have no curve, and nor has a covariate's interaction."""

    def of(factor: str, straight: bool) -> list[int]:
        return features.of_factor(factor)[: 1 if straight or factor in lines else None].tolist()

    sides = [[0, *of(f, f in features.study.numbers)] for f in crossed]
    joint = [each for each in product(*sides) if np.count_nonzero(each) > 1]
    mains = [(), *((k,) for f in predictors for k in of(f, False)), *joint]
    contrasts = list(product(*([0, *features.of_factor(f)] for f in outcomes)))[bool(outcomes) :]
    return padded([(*own, *contrast) for own in mains for contrast in contrasts])
