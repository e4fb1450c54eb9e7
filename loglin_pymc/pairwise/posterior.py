"""The posterior of a table that has no cells: margins from its simulated rows.

At the centre, a margin is the mean of its exact chances given each row's other answers. From there
the terms among its own factors act exactly, however sparse its cells. The other terms act through
their gradient, the mean of T in each cell, which is the approximation that the run made of the
score. Weighting the rows by each draw would add curvature that the run left out, and its weights
would collapse.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import log_softmax, logsumexp, softmax

from ..arrays import Bools, Floats, Ints, Seed
from ..errors import listing
from ..io.rows import cell_count
from ..limits import MAX_MARGIN_CELLS, chunks
from ..posterior.cells import OverRows, Reduction, margin_cells
from ..posterior.draws import DrawGroup
from ..posterior.fit import FitCheck
from ..posterior.raking import rake
from ..posterior.table import TablePosterior
from ..randomness import generator
from ..table.grid import margin_places
from ..workers import one_blas_thread
from .checks import check_margins
from .model import PairwiseModel
from .score import resample

_EFFORT = 2e10  # multiplications, for the gradients of one margin
_LEAST_ROWS = 1000  # for that of one cell
_MOST_CHANCES = 2**25  # rows times cells
_DENSE, _SPARSE = 30, 0.5  # the least expected counts to which a cell is scaled
_COUNTABLE = 1e-4  # the share below which counting simulated rows is worse than their chances
_STRATA = 512
_WHOLE = 2**16  # cells of a table that is small enough to be computed after all


class PairwisePosterior:
    """It implements `Margins`."""

    def __init__(self, model: PairwiseModel, draws: DrawGroup) -> None:
        self.cells, self.predictor, self.likelihood = model.cells, model.predictor, model.likelihood
        self.draws = draws
        self._margins: dict[tuple[str, ...], Floats] = {}

    @cached_property
    def _features(self) -> np.ndarray:
        """A row for each simulated row."""
        return self.predictor.dummies(self.likelihood.simulated).T @ self.predictor.mixing.T.astype(
            np.float32
        )

    def _shape(self, factors: Sequence[str]) -> list[int]:
        """Refuses a margin that is too large."""
        shape = [len(self.cells.levels[factor]) for factor in factors]
        if prod(shape) > (_WHOLE if self._is_whole(factors) else MAX_MARGIN_CELLS):
            raise ValueError(
                f"The margin of {listing(factors, 5)} has {cell_count(shape)} cells, and for a "
                f"result of method='simulated' the limit is {MAX_MARGIN_CELLS:,}. Name a few "
                "factors, as in margin=. To hold the others constant, list all of them in "
                "adjust=, or see ll.coefficients."
            )
        return shape

    def _is_whole(self, factors: Sequence[str]) -> bool:
        return all(f in factors or len(levels) == 1 for f, levels in self.cells.levels.items())

    def _grid(self, factors: Sequence[str]) -> tuple[Ints, Floats]:
        """The constant and the features of these factors: their places, and a row for each cell."""
        shape, axes = self._shape(factors), [self.cells.factors.index(f) for f in factors]
        codes = np.zeros((prod(shape), len(self.cells.factors)), np.int8)
        codes[:, axes] = np.indices(shape).reshape(len(shape), len(codes)).T
        own = np.r_[0, 1 + np.flatnonzero(np.isin(self.predictor.owner, axes))]
        return own, (self.predictor.mixing[own] @ self.predictor.dummies(codes)).T

    def _log_chances(self, factors: Sequence[str], beta: Floats, features: Floats) -> Floats:
        """By draw, cell of a margin and row: its log chance, given the row's other answers."""
        (own, grid), left, right = self._grid(factors), self.predictor.left, self.predictor.right
        place = np.full(features.shape[1], -1)
        place[own] = np.arange(len(own))
        inside = (place[left] > 0) & (place[right] >= 0)
        logs = beta[:, inside] @ (grid[:, place[left[inside]]] * grid[:, place[right[inside]]]).T
        slopes = np.zeros((len(beta), len(own), features.shape[1]), features.dtype)
        for near, far in ((left, right), (right, left)):
            across = (place[near] > 0) & (place[far] < 0)
            slopes[:, place[near[across]], far[across]] = beta[:, across]
        fields = (slopes.reshape(-1, features.shape[1]) @ features.T).reshape(
            len(beta), len(own), -1
        )
        logs = grid.astype(features.dtype) @ fields + logs[..., None].astype(features.dtype)
        return log_softmax(logs, axis=1)

    @one_blas_thread()
    def _collapsed(self, factors: tuple[str, ...]) -> Floats:
        beta, likelihood = self.draws.rows("beta"), self.likelihood
        if self._is_whole(factors):
            nobody = np.zeros((1, len(self.predictor.mixing)))
            return self._log_chances(factors, beta, nobody)[..., 0]
        own, grid = self._grid(factors)
        features = self._features[:: -(-len(self._features) * len(grid) // _MOST_CHANCES)]
        chances = np.exp(self._log_chances(factors, likelihood.centre[None], features)[0])
        count = max(int(_EFFORT / len(grid) / features.shape[1] ** 2), _LEAST_ROWS)
        logs, rng = np.empty((len(beta), len(grid))), np.random.default_rng(0)
        for cells in chunks(len(grid), len(self.predictor.left) // 4 + 1):
            gradients = []
            for cell, weights in zip(grid[cells], chances[cells] + np.float32(1e-35), strict=True):
                some = np.arange(len(weights))
                if count < len(weights):
                    some, weights = np.unique(resample(weights, count, rng), return_counts=True)
                rows = features[some]
                rows[:, own] = cell
                rows *= np.sqrt(weights / weights.sum(), dtype=np.float32)[:, None]
                gradients.append((rows.T @ rows)[self.predictor.left, self.predictor.right])
            logs[:, cells] = beta @ np.transpose(gradients) - gradients @ likelihood.centre
        centre = np.log(chances.mean(axis=1, dtype=float) + 1e-300)
        shares = softmax(centre + logs - logs.mean(axis=0), axis=1).mean(axis=0) + 1e-300
        axes, (ends, linked) = [self.cells.factors.index(f) for f in factors], self._links()
        sure = set(map(tuple, ends.T[linked.all(axis=0)].tolist()))
        logs += centre + np.log(self._calibrated(axes, shares, sure) / shares)
        table = log_softmax(logs, axis=1).reshape(-1, *self._shape(factors))
        return _separated(table, _components(ends, linked, len(self.cells.factors))[:, axes])

    def _links(self) -> tuple[Ints, Bools]:
        """The two factors of each pair, and by draw whether the pair has any term."""
        left, right = self.predictor.left, self.predictor.right
        pairs = np.flatnonzero(right)
        ends = self.predictor.owner[np.array([left, right])[:, pairs] - 1]
        ends, links = np.unique(ends, axis=1, return_inverse=True)
        members = coo_array((np.ones(len(pairs), bool), (pairs, links)), (len(left), len(ends.T)))
        return ends, (self.draws.rows("beta") != 0) @ members

    def _calibrated(self, axes: list[int], shares: Floats, sure: set[tuple[int, ...]]) -> Floats:
        """Scaled to the one- and two-way margins of the run, which rest on far more rows.

        A sparse cell is scaled only if its pair is `sure` to have a term. Otherwise the error of
        its mean would be an association in the draws that have none.
        """
        shape, margins = [self.cells.shape[axis] for axis in axes], []
        levels, size = list(map(self.predictor.levels, axes)), self.cells.effective_size
        for pair in combinations(range(len(axes)), min(2, len(axes))):
            wanted = levels[pair[0]] @ self.likelihood.products if pair else np.ones((1, 1))
            wanted = (wanted @ levels[pair[1]].T if pair[1:] else wanted[:, 0]).reshape(1, -1)
            least = _SPARSE if tuple(axes[i] for i in pair) in sure else _DENSE
            known = np.where(wanted > max(least / size, _COUNTABLE), wanted, np.nan)
            margins.append((margin_places(shape, pair), known))
        table = rake(shares.reshape(1, -1), margins, 30)[0][0]
        return table / table.sum()

    def log_margin(self, factors: Sequence[str], reduction: Reduction | None = None) -> Floats:
        key = tuple(f for f in self.cells.factors if f in factors)
        if key not in self._margins:
            self.draws.check_size(prod(shape := self._shape(key)))
            self._margins[key] = self._collapsed(key).reshape(-1, *shape)
            self._margins[key].flags.writeable = False
        logs = self._margins[key].transpose([0, *(1 + key.index(factor) for factor in factors)])
        return reduction(logs) if reduction else logs

    def log_exposure(self, factors: Sequence[str]) -> Floats:
        return np.zeros(self._shape(factors))

    def over_rows(self, factors: Sequence[str]) -> OverRows | None:
        large = self._is_whole(factors) and prod(self.cells.shape) > MAX_MARGIN_CELLS
        return self._over_rows if large else None

    @one_blas_thread()
    def _over_rows(self, factors: Sequence[str], reduction: Reduction, alike: bool) -> Floats:
        features = self._features[:1]
        if not alike:  # an even sample along a tree, which groups the rows of similar chances
            features = self._features[
                :: -(-len(self._features) * prod(self._shape(factors)) // 2**21)
            ]
            logs = self._log_chances(factors, self.likelihood.centre[None], features)[0]
            order = KDTree(np.exp(logs.T / 2)).indices
            features = features[
                order[((np.arange(_STRATA) + 0.5) * len(order) // _STRATA).astype(int)]
            ]
        beta, features = self.draws.rows("beta"), features.astype(float)
        width = prod(self._shape(factors)) * max(features.shape)
        parts = (self._log_chances(factors, beta[at], features) for at in chunks(len(beta), width))
        return np.concatenate([reduction(logs) for logs in parts])

    def table(self, factors: Sequence[str]) -> TablePosterior:
        logs = self.log_margin([f for f in self.cells.factors if f in factors])
        shares = softmax(logs.reshape(len(logs), -1), axis=1)
        return TablePosterior(margin_cells(self.cells, factors), self.draws, shares)

    def log_rows(self) -> Floats:
        """Rows that can be listed are scored as the cells of that table."""
        cells = self.cells
        if prod(cells.shape) > _WHOLE:
            raise ValueError(
                f"The chance of a row is relative to all {cell_count(cells.shape)} cells, which "
                "method='simulated' never sums. Compare terms by ll.inclusion_probabilities, or "
                "choose fewer factors with factors=."
            )
        logs = self.log_margin(cells.factors)
        fitting = (tuple(slice(None) if c < 0 else c for c in row) for row in cells.codes.tolist())
        return np.transpose([logsumexp(logs[:, *at].reshape(len(logs), -1), 1) for at in fitting])

    def check_fit(self, random_seed: Seed) -> FitCheck:
        return check_margins(self.likelihood, generator(random_seed), self.draws.progressbar)


def _components(ends: Ints, linked: Bools, count: int) -> Ints:
    """By draw and factor: a number that it shares with those that a path of links reaches."""
    (draw, link), size = np.nonzero(linked), len(linked) * count
    graph = coo_array((np.ones(len(link), bool), draw * count + ends[:, link]), (size, size))
    return connected_components(graph, directed=False)[1].reshape(-1, count)


def _separated(table: Floats, components: Ints) -> Floats:
    """Draws of log shares, with exact independence between factors in different components."""
    axes = np.arange(components.shape[1])
    together = components[:, :, None] == components[:, None]
    leaders = np.where(together, axes, len(axes)).min(axis=2, initial=len(axes))
    for split in np.unique(leaders[leaders.any(axis=1)], axis=0):
        some = (leaders == split).all(axis=1)
        table[some] = sum(
            logsumexp(table[some], tuple(1 + axes[split != leader]), keepdims=True)
            for leader in np.unique(split)
        )
    return table
