"""The information of a table that has no cells: N times the covariance of T over simulated rows.

With missing answers, it is that of T's mean given the answers that remain. With a design, it is the
sandwich H V⁻¹ H, where V is the variance of the weighted score.
"""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import chdtri

from ..arrays import Bools, Floats, Ints
from ..randomness import seeds
from ..table.cells import Cells
from ..table.design import Design
from ..table.observations import Codes
from ..workers import Workers
from .covariance import add_complete, add_concealed, conceal
from .effects import stretching
from .score import Responses

_CHUNK = 1024  # rows
_BY_CHANCE = 1e-3  # that any answer seems to decide whether another is missing, where none does
_UNEVEN = 2.0  # the log ratio of weights between answers, above which sums need double precision
_RIDGE = 10.0  # units, which draw the regression of the weights towards a constant


class Information:
    """A running mean over rounds of simulation."""

    def __init__(self, responses: Responses) -> None:
        width, rows = len(responses.predictor.left), responses.rows
        self.responses, self.count, self.gap_causes = responses, 0.0, gap_causes(rows)
        self.scales = _log_scales(responses, rows.design) if rows.design else None
        design = rows.design
        self.stretch = stretching(responses.predictor, rows, design) if design else None
        self.weighted = self.scales is not None or self.stretch is not None
        # A group with a hundredth of the others' weights has 10⁻⁴ of their variance.
        uneven = self.scales is not None and abs(self.scales[1:]).max() > _UNEVEN
        self.sums = np.zeros((1 + (self.scales is not None), width, width), "d" if uneven else "f")
        self.matrix = self._plain = self.sums[0]
        self.products = np.zeros(responses.predictor.mixing.shape)  # the mean of d dᵀ over its rows

    @property
    def effort(self) -> float:
        """Of adding one row, in about nanoseconds."""
        rows, predictor = self.responses.rows, self.responses.predictor
        lacking = rows.observations.counts[rows.incomplete].sum() / rows.observations.counts.sum()
        pairs, size = len(rows.shape) ** 2 / 4, len(predictor.mixing)
        return len(self.sums) * (
            pairs * size * (size + 60) / 150 + lacking * len(predictor.left) ** 2 / 60
        )

    def add(
        self,
        pool: Workers,
        codes: Codes,
        beta: Floats,
        products: Floats,
        memory: float,
        rng: np.random.Generator,
    ) -> None:
        """Rows drawn at `beta`, where d dᵀ has the mean `products`. Earlier ones weigh `memory`."""
        predictor, rows = self.responses.predictor, self.responses.rows
        count = memory * self.count + len(codes)
        dummies, kept = predictor.dummies(codes), memory * self.count / count
        self.products = kept * self.products + dummies @ dummies.T / count
        self.sums *= kept
        self.count, missing = count, concealed(rows, self.gap_causes, codes, rng)
        whole, partial = ~missing.any(axis=1), np.flatnonzero(missing.any(axis=1))
        parts = [partial[first : first + _CHUNK] for first in range(0, len(partial), _CHUNK)]
        streams = zip(parts, seeds(rng, len(parts)), strict=True)
        samples = pool.map(conceal, [(codes[at], missing[at], beta, seed) for at, seed in streams])
        factors = [np.ones(len(codes))]
        if self.scales is not None:
            factors.append(np.exp(self.scales @ dummies))
        for matrix, factor in zip(self.sums, factors, strict=True):
            weights = factor / factor.mean() * rows.effective_size / count
            add_complete(pool, matrix, codes[whole], weights[whole], products)
            if parts:
                add_concealed(
                    pool, matrix, samples, [weights[at] for at in parts], predictor.sums(products)
                )
        if not self.weighted:
            return
        variance = self.sums[-1].copy()
        if self.stretch is not None:
            stretch = self.stretch.astype(variance.dtype)
            variance = stretch @ (stretch @ variance).T
        # The ridge is no larger than the variance of the group with the least weights allows.
        least = factors[-1].min() / factors[-1].mean() if variance.dtype == float else 1
        variance[np.diag_indices(len(variance))] += 1e-4 * least * variance.diagonal().mean()
        self._root = cholesky(variance.T, lower=True, overwrite_a=True, check_finite=False)
        half = solve_triangular(self._root, self.sums[0].T, lower=True, check_finite=False)
        self._plain = (half.T @ half).astype(np.float32, copy=False)

    def damp(self, pool: Workers, codes: Codes, products: Floats, share: float) -> None:
        """Let rows of the data make up a share of `matrix`, about the model's mean.

        Where the model seldom gives what the data hold, Newton's step would be far too long.
        """
        self.matrix = self._plain * np.float32(1 - share) if share else self._plain
        if share:
            weights = np.full(len(codes), share * self.responses.rows.effective_size / len(codes))
            add_complete(pool, self.matrix, codes, weights, products)

    def adjusted(self, scores: Floats) -> Floats:
        """Rows of weighted scores, on the scale at which `matrix` is their variance."""
        rows = self.responses.rows
        scores = scores * rows.effective_size / rows.weights.sum()
        if not self.weighted:
            return scores
        solved = cho_solve(
            (self._root, True), scores.T.astype(self._root.dtype), check_finite=False
        )
        return (self.sums[0] @ solved).T.astype(float)

    def times(self, points: Floats) -> Floats:
        return (points.astype(np.float32) @ self.matrix).astype(float)


def _log_scales(responses: Responses, design: Design) -> Floats | None:
    """By dummy: a regression for the log of Σw² / Σw, unless that hardly varies with answers."""
    rows, predictor = responses.rows, responses.predictor
    dummies, total = predictor.dummies(rows.codes).astype(float), rows.observations.counts.sum()
    dummies[1:] -= (dummies[1:] @ rows.observations.counts / total)[:, None]
    metric = dummies * rows.observations.counts @ dummies.T + _RIDGE * np.eye(len(dummies))
    ratios = design.squares / rows.weights
    slopes = np.linalg.solve(metric, dummies * rows.observations.counts @ np.log(ratios))
    for _ in range(50):  # by scoring, towards Σ (w / s) (w / s − 1) d = 0
        fitted = np.exp(slopes @ dummies)
        units = rows.weights / fitted
        misfit = (ratios / fitted - 1).clip(max=20) * units * total / units.sum()
        pull = _RIDGE * slopes / (1 + slopes**2)  # which lets go of a large slope
        slopes += np.linalg.solve(metric, dummies @ misfit - pull) / 4
    # Shrink as James and Stein do, by the share of the fit that chance alone would give.
    chance = (len(slopes) - 1) * (misfit**2 / rows.observations.counts).sum() / total
    fit = slopes[1:] @ metric[1:, 1:] @ slopes[1:]
    return slopes * (1 - chance / fit) if fit > max(1.5 * chance, 0.005 * total) else None


def gap_causes(rows: Cells) -> Ints:
    """For each factor, another whose answer decides most clearly whether it is missing, or -1."""
    missing, count = rows.codes < 0, len(rows.shape)
    share = rows.observations.counts @ missing / rows.observations.counts.sum()
    excess = np.zeros((count, count))
    for factor, size in enumerate(rows.shape if missing.any() else ()):
        levels = (
            rows.codes[:, factor] == np.arange(size)[:, None]
        ) * rows.observations.counts.astype(float)
        totals, seen = levels.sum(axis=1, keepdims=True), levels @ missing
        expected = totals * seen.sum(axis=0) / totals.sum()
        squares = ((seen - expected) ** 2 / (expected * (1 - share) + 1)).sum(axis=0)
        excess[factor] = squares - chdtri(max(size - 1, 1), _BY_CHANCE / count**2)
    return np.where(excess.max(axis=0) > 0, excess.argmax(axis=0), -1)


def concealed(rows: Cells, causes: Ints, codes: Codes, rng: np.random.Generator) -> Bools:
    """The answers that simulated rows would lack, as do rows of the data that answered alike."""
    missing = np.zeros(codes.shape, bool)
    chances = rows.observations.counts / rows.observations.counts.sum()
    anyone = rng.choice(len(chances), len(codes), p=chances)
    for factor in np.unique(causes):
        donors = anyone.copy()
        for level in range(rows.shape[factor] if factor >= 0 else 0):
            if (alike := chances * (rows.codes[:, factor] == level)).any():
                own = codes[:, factor] == level
                donors[own] = rng.choice(len(alike), own.sum(), p=alike / alike.sum())
        missing[:, causes == factor] = rows.codes[donors][:, causes == factor] < 0
    return missing
