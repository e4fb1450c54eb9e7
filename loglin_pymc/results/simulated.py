"""The posterior of a table that has no cells: margins from its simulated rows.

The log of a margin's cell has, for its gradient in β, the mean of T in that cell. So its draws are
taken to be linear in β, which is the approximation that the run made of the score. Weighting the
rows by each draw would add the curvature that the run left out, and its weights would collapse.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree
from scipy.special import log_softmax, softmax

from ..arrays import Floats, Ints, log_mean_exp
from ..errors import listing
from ..infer.simulation import resample
from ..limits import MAX_MARGIN_CELLS
from ..model.coding import Coding, readable_pairs
from ..model.model import Model
from ..model.pairwise import Pairwise, Simulated
from ..model.priors import NormalPrior
from ..table.patterns import Patterns
from ..table.rows import cell_count
from ..table.table import Table
from ..workers import chunks, one_blas_thread
from .posterior import Posterior, Reduction

_EFFORT = 2e10  # multiplications, for the gradients of one margin
_LEAST_ROWS = 1000  # for that of one cell
_MOST_CHANCES = 2**25  # rows times cells
_STRATA = 512
_WHOLE = 2**16  # cells of a table that is small enough to be computed after all
_LEAST_DRAWS = 1000


class SimulatedPosterior(Posterior):
    cells: Patterns

    @property
    def predictor(self) -> Pairwise:
        assert isinstance(self._model.predictor, Pairwise)
        return self._model.predictor

    @property
    def likelihood(self) -> Simulated:
        assert isinstance(self._model.likelihood, Simulated)
        return self._model.likelihood

    @property
    def _most_draws(self) -> int:
        return _LEAST_DRAWS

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
        beta, likelihood = self.rows("beta"), self.likelihood
        if self._is_whole(factors):
            nobody = np.zeros((1, len(self.predictor.mixing)))
            return self._log_chances(factors, beta, nobody)[..., 0]
        own, grid = self._grid(factors)
        features = self._features[:: -(-len(self._features) * len(grid) // _MOST_CHANCES)]
        chances = np.exp(self._log_chances(factors, likelihood.centre[None], features)[0])
        shares = self._calibrated(factors, chances.mean(axis=1, dtype=float) + 1e-300)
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
        logs -= logs @ shares[:, None]
        lift = log_mean_exp(logs - logs.mean(axis=0))
        return logs + np.log(shares) - lift  # so that `shares` is their mean

    def _calibrated(self, factors: Sequence[str], shares: Floats) -> Floats:
        """Scaled to the one- and two-way margins of the run, which rest on far more rows."""
        table = shares.reshape(self._shape(factors))
        levels = [self.predictor.levels(self.cells.factors.index(factor)) for factor in factors]
        for _ in range(30):
            for pair in combinations(range(table.ndim), min(2, table.ndim)):
                sums = table.sum(tuple(set(range(table.ndim)) - set(pair)), keepdims=True)
                wanted = levels[pair[0]] @ self.likelihood.products if pair else np.ones((1, 1))
                wanted = wanted @ levels[pair[1]].T if pair[1:] else wanted[:, 0]
                seen = (wanted := wanted.reshape(sums.shape)) > 1e-4  # or else counting is worse
                table = table * np.where(seen, wanted / sums, 1)
        return table.ravel() / table.sum()

    def log_margin(self, factors: Sequence[str], reduction: Reduction | None = None) -> Floats:
        key = tuple(f for f in self.cells.factors if f in factors)
        if key not in self._margins:
            self.check_size(prod(shape := self._shape(key)))
            self._margins[key] = self._collapsed(key).reshape(-1, *shape)
            self._margins[key].flags.writeable = False
        logs = self._margins[key].transpose([0, *(1 + key.index(factor) for factor in factors)])
        return reduction(logs) if reduction else logs

    def log_exposure(self, factors: Sequence[str]) -> Floats:
        return np.zeros(self._shape(factors))

    def pools_rows(self, factors: Sequence[str]) -> bool:
        return self._is_whole(factors) and prod(self.cells.shape) > MAX_MARGIN_CELLS

    @one_blas_thread()
    def over_rows(self, factors: Sequence[str], reduction: Reduction, alike: bool) -> Floats:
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
        beta, features = self.rows("beta"), features.astype(float)
        width = prod(self._shape(factors)) * max(features.shape)
        parts = (self._log_chances(factors, beta[at], features) for at in chunks(len(beta), width))
        return np.concatenate([reduction(logs) for logs in parts])

    def with_cells(self, factors: Sequence[str]) -> Posterior:
        cells, factors = self.cells, [f for f in self.cells.factors if f in factors]
        pi = softmax(self.log_margin(factors).reshape(len(self), -1), axis=1)
        levels = {factor: cells.levels[factor] for factor in factors}
        frame = pd.DataFrame(
            {"table_count": cells.counts, "table_weight": cells.weights / cells.counts}
        )
        for factor, own in levels.items():
            frame[factor] = pd.Categorical.from_codes(
                cells.codes[:, cells.factors.index(factor)], own
            )
        table = Table(
            frame,
            counts="table_count",
            factors=factors,
            fixed=None if cells.fixed is None else [],
            weights="table_weight" if cells.is_weighted else None,
            missing="at_random",
            totals={factor: [] for factor in factors},
        )
        groups: dict[str, Any] = {
            "constant_data": Model.of(table, [], NormalPrior()).to_dataset(),
            "posterior": self.labelled(pi, levels, "pi").to_dataset().assign_attrs(self.attrs),
        }
        return Posterior(xr.DataTree.from_dict(groups), "posterior", self.progressbar)

    def predicted(self) -> Posterior:
        """That of the margin whose population was predicted."""
        dims = [str(dim) for dim in self.data["population"].dims]
        small = Posterior.of(self.idata).with_cells(dims).idata
        small["predictions"] = self.data
        return Posterior(small, self.group, self.progressbar)

    def coding(self, reference: Mapping[str, int]) -> Coding:
        return readable_pairs(self.cells, self.terms, self.predictor, reference)
