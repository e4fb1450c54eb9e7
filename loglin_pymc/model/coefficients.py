"""A prior as the kernels read it: numbers per coefficient."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ..arrays import Floats, Ints


class CoefficientPrior(NamedTuple):
    """β ~ Normal(mean, variance × its group's scale), and scale ~ InverseGamma(df/2, df/2)."""

    mean: Floats
    variance: Floats  # infinite where the prior is flat
    group: Ints  # -1 where there is no scale to learn
    df: float
    linked: Ints  # each coefficient's row of `covariance`, or -1 if it is independent
    covariance: Floats

    @classmethod
    def flat(cls, size: int) -> "CoefficientPrior":
        none = np.full(size, -1)
        return cls(np.zeros(size), np.full(size, np.inf), none, 1.0, none, np.zeros((0, 0)))

    def select(self, columns: Ints) -> "CoefficientPrior":
        """The marginal prior of some coefficients."""
        group = self.group[columns]
        renumbered = np.searchsorted(np.unique(group[group >= 0]), group)
        return self._replace(
            mean=self.mean[columns],
            variance=self.variance[columns],
            group=np.where(group < 0, -1, renumbered),
            linked=self.linked[columns],
        )

    def with_flat(self) -> "CoefficientPrior":
        """The prior with one more coefficient, which is flat."""
        return self._replace(
            mean=np.append(self.mean, 0.0),
            variance=np.append(self.variance, np.inf),
            group=np.append(self.group, -1),
            linked=np.append(self.linked, -1),
        )

    def off_diagonal(self) -> Floats:
        """The covariances between different coefficients, as a full matrix."""
        matrix, rows = np.zeros((len(self.mean),) * 2), self.linked[self.linked >= 0]
        matrix[np.ix_(self.linked >= 0, self.linked >= 0)] = self.covariance[np.ix_(rows, rows)]
        np.fill_diagonal(matrix, 0)
        return matrix

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Rows of independent draws. No coefficient may be flat."""
        noise = rng.standard_normal((size, len(self.mean)))
        chi_squares = rng.chisquare(self.df, (size, self.group.max(initial=0) + 1))
        scales = np.where(self.group < 0, 1, self.df / chi_squares.clip(1e-200)[:, self.group])
        deviations = noise * np.sqrt(self.variance * scales)
        rows = self.linked[self.linked >= 0]
        root = np.linalg.cholesky(self.covariance[np.ix_(rows, rows)])
        deviations[:, self.linked >= 0] = noise[:, self.linked >= 0] @ root.T
        return self.mean + deviations

    def to_dataset(self) -> xr.Dataset:
        dims = {"df": (), "covariance": ("prior_row", "prior_column")}
        return xr.Dataset(
            {
                f"prior_{name}": (dims.get(name, "coefficient"), values)
                for name, values in self._asdict().items()
                if name != "covariance" or np.size(values)
            }
        )

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "CoefficientPrior":
        return cls(
            np.array(data["prior_mean"], float),
            np.array(data["prior_variance"], float),
            np.array(data["prior_group"], np.int64),
            float(data["prior_df"]),
            np.array(data["prior_linked"], np.int64),
            np.array(data.get("prior_covariance", np.zeros((0, 0))), float, order="C"),
        )
