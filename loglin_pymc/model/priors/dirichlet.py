"""The conjugate prior on the saturated model (§2 of the paper)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import betaln

from ...arrays import Bools, Floats, Ints
from ...kernels.counts import log_gamma
from ...kernels.margins import log_sums
from ...table.cells import Cells
from ...table.grid import cell_labels
from ..parts import Conjugate, Setting, Tensor, Variables
from ..predictors.kronecker import Kronecker


@dataclass(frozen=True, eq=False)
class Dirichlet(Conjugate):
    """Each cell that can occur has a gamma variable, and β is the projection of their logs."""

    concentration: xr.DataArray  # by cell
    width: int  # of β

    @property
    def flat(self) -> Bools:
        return np.zeros(self.width, bool)

    @property
    def _alpha(self) -> Floats:
        return self.concentration.values.ravel()

    def select(self, columns: Ints) -> "Dirichlet":
        return Dirichlet(self.concentration, len(columns))

    def graph(self, model: Setting) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        live = np.flatnonzero(model.cells.possible)
        pm.modelcontext(None).add_coord("observed_cell", cell_labels(model.cells.levels, live))
        gamma = pm.Gamma("prior_gamma", self._alpha[live], 1, dims="observed_cell")
        logits = pt.zeros(len(self._alpha), "float64")[live].set(pt.log(gamma))
        anywhere = pt.zeros(self.width, "float64")
        beta = pt.grad(model.predictor.graph(anywhere) @ logits, anywhere)  # Tᵀ logits
        assert isinstance(model.predictor, Kronecker)
        if model.predictor.unmixing is not None:
            beta = model.predictor.unmixing @ beta
        return pm.Deterministic("beta", beta, dims="coefficient")

    def log_evidence(self, model: Setting) -> float:
        """The Dirichlet-multinomial probability of the counts, given the stratum totals."""
        cells = model.cells
        occupied, live = cells.counts > 0, cells.possible
        counts, alpha = cells.counts[occupied], self._alpha[occupied]
        sums = np.bincount(cells.stratum[live], self._alpha[live])
        by_stratum = np.log(cells.totals) + betaln(sums, cells.totals)
        return float(by_stratum.sum() - (np.log(counts) + betaln(alpha, counts)).sum())

    def log_left_out(self, model: Setting) -> Floats:
        cells, occupied = model.cells, model.cells.counts > 0
        given = self._alpha + cells.counts
        sums = np.bincount(cells.stratum[cells.possible], given[cells.possible])
        return np.log((given[occupied] - 1) / (sums[cells.stratum[occupied]] - 1))

    def draw(self, model: Setting, size: int, rng: np.random.Generator) -> Floats:
        return self._given(model, 0 * model.cells.counts, size, rng)["beta"][1]

    def posterior(self, model: Setting, size: int, rng: np.random.Generator) -> Variables:
        return self._given(model, model.cells.counts, size, rng)

    def _given(
        self, model: Setting, counts: Ints, size: int, rng: np.random.Generator
    ) -> Variables:
        """The data inform only each variable's share of their stratum. Its sum keeps its prior."""
        cells, live = model.cells, model.cells.possible
        stratum = cells.stratum[live]
        logs = log_gamma((self._alpha + counts)[live], size, rng)
        sums = log_gamma(np.bincount(stratum, self._alpha[live]), size, rng)
        logs += (sums - log_sums(logs, stratum, len(cells.strata)))[:, stratum]
        logits = np.zeros((size, len(live)))
        logits[:, live] = logs
        beta = np.array([model.predictor.coefficients(row) for row in logits])
        return {"beta": (("coefficient",), beta), "prior_gamma": (("observed_cell",), np.exp(logs))}

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({"prior_concentration": self.concentration.variable})

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        return cls(data["prior_concentration"], data.sizes["coefficient"])
