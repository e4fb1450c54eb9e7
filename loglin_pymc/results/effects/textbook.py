"""What the usual classical method makes of a contrast, with Wald's interval.

Odds ratios come from logistic regression on main effects, rate ratios from Poisson regression, and
risk ratios from Mantel and Haenszel's formula, with the variance of Greenland and Robins.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, ndtri

from ...arrays import Floats, Ints
from ...posterior.standardised import Standardised
from ...table.cells import Cells
from ...workers import one_blas_thread
from ..interval import Interval
from .contrasts import Contrast, Versus
from .regression import Classically
from .trends import Trend

_MOST_WORK = 2e8  # rows times the square of the number of coefficients
_MOST_STEPS = 60
_RUNAWAY = 1e-4  # a variance times the ridge, above which only the ridge holds an estimate

type Objective = Callable[[Floats], tuple[float, Floats, Floats]]  # with gradient and information


class Classical(NamedTuple):
    """An entry is NaN where no estimate exists. Weighted counts give no interval."""

    method: str
    values: Floats  # the estimate, lower and upper, each in the shape of the contrast


class _Margin(NamedTuple):
    """Counts by the combinations of some factors that occur, and by every level of some others."""

    codes: Ints
    counts: Floats
    sizes: Floats  # the exposure of each count, which is 0 where it cannot occur


class _Fit(NamedTuple):
    coefficients: Floats
    covariance: Floats
    ridge: float

    def of(self, rows: Floats) -> Floats:
        """The estimates and variances of some linear combinations."""
        variance = ((rows @ self.covariance) * rows).sum(axis=-1)
        finite = variance * self.ridge < _RUNAWAY * (rows**2).sum(axis=-1)
        return np.where(finite, [rows @ self.coefficients, variance], np.nan)


def has_classical(cells: Cells) -> bool:
    """Whether every count is known. The classical methods would drop the units that are not."""
    return not (cells.partial or cells.hidden.any())


def wald(cells: Cells | None, interval: Interval, estimate: Floats, variance: Floats) -> Floats:
    """The estimate, and its interval unless the counts are a survey's."""
    reach = ndtri((1 + interval.probability) / 2) * np.sqrt(variance)
    reach = reach if cells is None or cells.simple else reach * np.nan
    return np.array([estimate, estimate - reach, estimate + reach])


def margin(cells: Cells, rows: Sequence[str], columns: Sequence[str]) -> _Margin:
    """The weighted counts, with a row for each combination of `rows` that holds data."""
    patchy = cells.has_exposure or not cells.possible.all()
    weights = cells.adjusted if cells.grid.listed else cells.weights
    used = np.flatnonzero(cells.possible if patchy else weights)
    codes = np.array(np.unravel_index(used, cells.shape)) if cells.grid.listed else cells.codes.T
    outer, inner = (codes[[cells.factors.index(f) for f in each]] for each in (rows, columns))
    row = np.zeros(len(used), np.int64)
    for factor, own in zip(rows, outer, strict=True):
        row = np.unique(row * len(cells.levels[factor]) + own, return_inverse=True)[1]
    first = np.unique(row, return_index=True)[1]
    shape = len(first), *(len(cells.levels[f]) for f in columns)
    place = np.ravel_multi_index((row, *inner), shape)
    counts, sizes = np.bincount(place, weights[used], prod(shape)), np.ones(prod(shape))
    if patchy:
        sizes = np.bincount(
            place, np.exp(cells.offset[used] - cells.offset[used].max()), len(sizes)
        )
    return _Margin(outer.T[first], counts.reshape(shape), sizes.reshape(shape))


class Textbook:
    """The classical estimates of one table. A regression takes the `ordered` factors as lines."""

    def __init__(
        self, cells: Cells, ordered: Sequence[str], interval: Interval, margins: object = None
    ) -> None:
        self.cells, self.ordered, self.interval = cells, ordered, interval
        self._of_outcome = isinstance(margins, Standardised) and Classically(margins, ordered)
        self._fits: dict[tuple, list[_Fit] | None] = {}

    def estimate(self, contrast: Contrast, response: str | None = None) -> Classical | None:
        """None if no method applies, or if it would take long. `response` is an odds ratio's."""
        cells, versus = self.cells, contrast.versus
        if fit := self._of_outcome:
            if contrast.outcome:
                return None
            values = np.exp(wald(None, self.interval, *fit(contrast.asked)))
            shape = list(map(len, contrast.coords(cells).values()))
            return Classical(fit.method(contrast.asked), values.reshape(3, *shape))
        if not has_classical(cells) or (cells.has_exposure and len(versus) > 1):
            return None
        if contrast.outcome:
            method, logs = "Mantel–Haenszel", self._risk_ratios(contrast)
        elif len(versus) == 1:
            method, logs = "Poisson regression", self._regression(contrast, None, versus[0])
        else:
            turned = response == versus[1].factor
            outcome, exposure = versus[::-1] if turned else versus
            method = "logistic regression" if len(outcome.level) == 1 else "a multinomial logit"
            logs = self._regression(contrast, outcome, exposure)
            logs = logs.swapaxes(1, 2) if turned and logs is not None else logs
        if logs is None:
            return None
        if not (contrast.adjust or isinstance(contrast, Trend)):
            method = "the counts alone"
        shape = [len(each) for each in contrast.coords(cells).values()]
        return Classical(method, np.exp(wald(cells, self.interval, *logs)).reshape(3, *shape))

    def _layers(self, codes: Ints, given: list[str]) -> list[np.ndarray]:
        """Which rows lie at each level of `given`, whose codes come first."""
        shape = [len(self.cells.levels[f]) for f in given]
        return [(codes[:, : len(given)] == at).all(axis=1) for at in np.ndindex(*shape)]

    def _risk_ratios(self, contrast: Contrast) -> Floats | None:
        (versus,), strata = contrast.versus, contrast.given + contrast.adjust
        codes, counts, _ = margin(self.cells, strata, [*contrast.outcome, versus.factor])
        if contrast.adjust and (counts.any(axis=1).sum(axis=1) > 1).mean() < 0.1:
            return None  # so many strata that hardly any holds a comparison
        a, c = counts[..., versus.level], counts[..., versus.base]
        n1, n0 = a.sum(axis=1, keepdims=True), c.sum(axis=1, keepdims=True)
        n = np.maximum(n1 + n0, 1e-100)
        parts = np.stack([a * n0 / n, c * n1 / n, (n1 * n0 * (a + c) / n - a * c) / n], axis=1)
        layers = [parts[rows].sum(axis=0) for rows in self._layers(codes, contrast.given)]
        up, down, spread = np.stack(layers, axis=-1)
        with np.errstate(all="ignore"):
            logs = [np.log(up / down), spread.clip(0) / (up * down)]
        return np.where(up * down > 0, logs, np.nan)

    def _coding(self, factor: str, as_line: bool) -> Floats:
        """A row of the design for each level."""
        levels = self.cells.levels[factor]
        if not as_line:
            return np.eye(len(levels))[:, 1:]
        values = self.cells.grid.trend(factor)
        return (values[:, None] - values.mean()) / np.ptp(values)

    def _regression(
        self, contrast: Contrast, outcome: Versus | None, exposure: Versus
    ) -> Floats | None:
        cells, factor, trend = self.cells, exposure.factor, isinstance(contrast, Trend)
        lines = {f: f in self.ordered for f in contrast.adjust} | {factor: trend}
        codings = {f: self._coding(f, lines[f]) for f in cells.factors if f in lines}
        key = outcome and outcome.factor, tuple(contrast.given), frozenset(lines.items())
        if key not in self._fits:
            self._fits[key] = self._fit(outcome and outcome.factor, contrast.given, codings)
        if (fits := self._fits[key]) is None:
            return None
        own = codings[factor][exposure.level] - codings[factor][exposure.base]
        if trend:
            own = np.array([[1 / np.ptp(cells.grid.trend(factor))]])
        blocks = [
            own if f == factor else np.zeros((len(own), len(c.T))) for f, c in codings.items()
        ]
        rows = np.hstack([np.zeros((len(own), 1)), *blocks])
        if outcome is not None:
            coding = self._coding(outcome.factor, False)
            rows = np.kron((coding[outcome.level] - coding[outcome.base])[:, None], rows[None])
        return np.stack([fit.of(rows) for fit in fits], axis=-1)

    @one_blas_thread()
    def _fit(
        self, response: str | None, given: list[str], codings: dict[str, Floats]
    ) -> list[_Fit] | None:
        """A regression at each level of `given`."""
        codes, counts, sizes = margin(
            self.cells, [*given, *codings], [response] if response else []
        )
        width = (1 + sum(len(c.T) for c in codings.values())) * max(counts[0].size - 1, 1)
        if max(len(codes), width) * width**2 > _MOST_WORK:
            return None
        columns = [c[own] for c, own in zip(codings.values(), codes.T[len(given) :], strict=True)]
        design = np.hstack([np.ones((len(codes), 1)), *columns])
        model, ridge = _logit if response else _poisson, 1e-8 + 1e-14 * counts.sum()
        return [
            _maximise(model(design[rows], counts[rows], sizes[rows]), width, ridge)
            for rows in self._layers(codes, given)
        ]


def _poisson(design: Floats, counts: Floats, sizes: Floats) -> Objective:
    sizes = sizes * max(counts.sum(), 1) / (sizes.sum() or 1)  # so that 0 is a good start

    def objective(beta: Floats) -> tuple[float, Floats, Floats]:
        means = sizes * np.exp(logs := design @ beta)
        return (
            float(counts @ logs - means.sum()),
            (counts - means) @ design,
            design.T * means @ design,
        )

    return objective


def _logit(design: Floats, counts: Floats, sizes: Floats) -> Objective:
    """Each level of the response but the first has a block of coefficients."""
    totals, width, blocks = counts.sum(axis=1, keepdims=True), len(design.T), len(counts.T) - 1
    barred = np.where(sizes > 0, 0, -1e100)

    def objective(beta: Floats) -> tuple[float, Floats, Floats]:
        logs = log_softmax(
            np.c_[np.zeros(len(design)), design @ beta.reshape(-1, width).T] + barred, 1
        )
        chances = np.exp(logs[:, 1:])
        spread = (chances[:, :, None] * design[:, None]).reshape(len(design), blocks * width)
        information, own = -(spread.T @ (totals * spread)), (totals * design).T @ spread
        for block in (slice(k * width, (k + 1) * width) for k in range(blocks)):
            information[block, block] += own[:, block]
        gradient = (counts[:, 1:] - totals * chances).T @ design
        return (counts * logs).sum(), gradient.ravel(), information

    return objective


def _maximise(objective: Objective, width: int, ridge: float) -> _Fit:
    """Newton's method. The ridge stops, far out, the coefficients that have no finite estimate."""
    beta, step, best = np.zeros(width), np.zeros(width), -np.inf
    for _ in range(_MOST_STEPS):
        trial = beta + step
        value, gradient, information = objective(trial)
        if (value := value - ridge * float(trial @ trial) / 2) < best - 1e-12 * abs(best):
            step = step / 2
            continue
        beta, best, precision = trial, value, information + ridge * np.eye(width)
        step = np.linalg.solve(precision, gradient - ridge * beta)
        if (longest := abs(step).max()) < 1e-3:
            break
        step = step * min(1, 5 / longest)
    return _Fit(beta + step, np.linalg.inv(precision), ridge)
