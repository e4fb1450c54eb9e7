"""Normal priors on a model's coefficients, and mixtures of them over a scale."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ...arrays import Bools, Floats, Ints
from ...kernels.compile import Routine, routine
from ...kernels.counts import log_gamma
from ...kernels.target import HYPERPRIOR, CompiledPrior, log_priors
from ...table.cells import Cells
from ...terms.term import coefficient_labels, term_of
from ..parts import Prior, Setting, Tensor, Variables
from ..symbolic import check_in_model
from .linkage import linkage, unlinked

_SQUARES = 1e-14, 1e14  # the range of a standardised mean square that the quadrature covers


@routine(HYPERPRIOR)
def _inverse_gamma(df: float, log_scale: float) -> tuple[float, float]:
    half, inverse = df / 2, math.exp(-log_scale)
    return half * (math.log(half) - log_scale - inverse) - math.lgamma(half), half * (inverse - 1)


@dataclass(frozen=True, eq=False)
class Normal(Prior):
    """An infinite variance is the flat limit."""

    mean: Floats
    variance: Floats
    linked: Ints  # each coefficient's row of `covariance`, negative if it is independent
    covariance: Floats

    @classmethod
    def independent(cls, variance: Floats) -> "Normal":
        return Normal(
            np.zeros(len(variance)), variance, np.full(len(variance), -1), np.zeros((0, 0))
        )

    @property
    def flat(self) -> Bools:
        return np.isinf(self.variance)

    def select(self, columns: Ints) -> Self:
        return replace(
            self,
            mean=self.mean[columns],
            variance=self.variance[columns],
            linked=self.linked[columns],
        )

    def standard(self, columns: Bools) -> Self:
        return replace(self, variance=np.where(columns, 1, self.variance))

    def stretched(self, factor: float, columns: Bools) -> Self:
        """With the deviations of these coefficients, and of any linked ones, `factor` times."""
        variance = self.variance * np.where(columns, factor**2, 1)
        return replace(self, variance=variance, covariance=self.covariance * factor**2)

    def blocks(self, term_of: Ints) -> list[Ints]:
        """The coefficients that are not flat, in sets of whole terms that are independent."""
        block = self._block_of(term_of)
        return [np.flatnonzero((block == b) & ~self.flat) for b in np.unique(block[~self.flat])]

    def _block_of(self, term_of: Ints) -> Ints:
        return np.where(self.linked >= 0, -1, term_of)

    def compile(self, nuisance: Floats) -> CompiledPrior:
        precision, zeros = np.r_[1 / self.variance, nuisance], np.zeros(len(nuisance), np.int64)
        return CompiledPrior(
            np.r_[self.mean, zeros],
            precision,
            np.log(np.where(precision > 0, precision / (2 * np.pi), 1)) / 2,
            np.zeros(len(precision), np.int64),
            1,
            _inverse_gamma,  # which nothing calls, as there is no scale to learn
            1.0,
            np.r_[self.linked, zeros - 1],
            np.array(self.covariance, float, order="C"),
            linkage if len(self.covariance) else unlinked,
        )

    def covariances(self) -> Floats:
        """The covariances between different coefficients, as a full matrix."""
        matrix, rows = np.zeros((len(self.linked),) * 2), self.linked[self.linked >= 0]
        matrix[np.ix_(self.linked >= 0, self.linked >= 0)] = self.covariance[np.ix_(rows, rows)]
        np.fill_diagonal(matrix, 0)
        return matrix

    def graph(self, model: Setting, factors: Tensor = 1) -> Tensor:
        return self.declare(model, self.variance * factors)

    def declare(self, model: Setting, variance: Tensor, unit: Tensor = None) -> Tensor:
        """`beta` with these variances. It has a flat and a normal part if it is not all one kind.

        Given a `unit`, the normal part is the deviation from the mean in those units.
        """
        import pymc as pm
        import pytensor.tensor as pt

        flat, proper = self.flat, np.flatnonzero(~self.flat)
        if flat.all() and len(flat):
            return pm.Flat("beta", dims="coefficient")
        name, dim, labels = "beta", "coefficient", np.array(coefficient_labels(model.terms))
        if flat.any() or unit is not None:
            name, dim = "beta_normal", "beta_normal_name"
            pm.modelcontext(None).add_coord(dim, labels[proper])
        if unit is not None:
            deviation = pm.Normal(name, 0, pt.sqrt(variance[proper]) / unit[proper], dims=dim)
            beta = self.mean[proper] + unit[proper] * deviation
        elif (self.linked < 0).all():
            beta = pm.Normal(name, self.mean[proper], pt.sqrt(variance[proper]), dims=dim)
        else:
            covariance = pt.diag(variance[proper]) + self.covariances()[np.ix_(proper, proper)]
            beta = pm.MvNormal(name, self.mean[proper], covariance, dims=dim)
        if flat.any():
            pm.modelcontext(None).add_coord("beta_flat_name", labels[flat])
            order = np.argsort(np.argsort(~flat, kind="stable"))
            beta = pt.concatenate([pm.Flat("beta_flat", dims="beta_flat_name"), beta])[order]
        return beta if name == "beta" else pm.Deterministic("beta", beta, dims="coefficient")

    def variables(self, model: Setting, beta: Floats, log_scales: Floats) -> Variables:
        if self.flat.all() or not self.flat.any():
            return {}
        return {
            "beta_flat": (("beta_flat_name",), beta[:, self.flat]),
            "beta_normal": (("beta_normal_name",), beta[:, ~self.flat]),
        }

    def draw(self, model: Setting, size: int, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((size, len(self.mean)))
        deviations, rows = noise * np.sqrt(self.variance), self.linked[self.linked >= 0]
        root = np.linalg.cholesky(self.covariance[np.ix_(rows, rows)])
        deviations[:, self.linked >= 0] = noise[:, self.linked >= 0] @ root.T
        return self.mean + deviations

    def log_marginal(self, columns: Ints, beta: Floats) -> Floats:
        """The log density of rows of some terms' coefficients, with any scales integrated out."""
        prior = Normal.compile(self, np.zeros(0))
        return log_priors(
            prior, columns, np.array(beta, float, order="C"), np.zeros((len(beta), 1))
        )

    def density(self, model: Setting, column: int, points: Floats) -> Floats:
        if self.flat[column]:
            return np.full(len(points), np.nan)
        return np.exp(self.log_marginal(np.array([column]), points[:, None]))

    def to_dataset(self) -> xr.Dataset:
        own = {
            "prior_mean": self.mean,
            "prior_variance": self.variance,
            "prior_linked": self.linked,
        }
        data = xr.Dataset({name: ("coefficient", values) for name, values in own.items()})
        if self.covariance.size:
            data["prior_covariance"] = ("prior_row", "prior_column"), self.covariance
        return data

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Any:
        return Normal(
            np.array(data["prior_mean"], float),
            np.array(data["prior_variance"], float),
            np.array(data["prior_linked"], np.int64),
            np.array(data.get("prior_covariance", np.zeros((0, 0))), float, order="C"),
        )


@dataclass(frozen=True, eq=False)
class ScaleMixture(Normal):
    """The variances of each group are multiplied by a scale. A subclass gives the scales' prior."""

    group: Ints  # of each coefficient, negative if it has no scale; any for a flat one
    shape: float

    hyperprior: ClassVar[Routine]

    @classmethod
    def over(cls, base: Normal, group: Ints, shape: float) -> Self:
        return cls(base.mean, base.variance, base.linked, base.covariance, group, float(shape))

    @abstractmethod
    def declare_scales(self, name: str, dim: str) -> Tensor: ...

    @abstractmethod
    def draw_log_scales(self, size: int, count: int, rng: np.random.Generator) -> Floats: ...

    @property
    def scale_of(self) -> Ints:
        """Each coefficient's scale, counting from 1. One that has none has 0."""
        scaled = ~self.flat & (self.group >= 0)
        return np.where(scaled, np.searchsorted(np.unique(self.group[scaled]), self.group) + 1, 0)

    def standard(self, columns: Bools) -> Self:
        return replace(super().standard(columns), group=np.where(columns, -1, self.group))

    def select(self, columns: Ints) -> Self:
        return replace(super().select(columns), group=self.group[columns])

    def _block_of(self, term_of: Ints) -> Ints:
        """A term's angles have no scale, and go with the coefficients of it that do."""
        group = np.full(term_of.max(initial=0) + 1, -1)
        np.maximum.at(group, term_of, self.group)
        return group[term_of]

    def compile(self, nuisance: Floats) -> CompiledPrior:
        scale_of = np.r_[self.scale_of, np.zeros(len(nuisance), np.int64)]
        return (
            super()
            .compile(nuisance)
            ._replace(
                scale_of=scale_of,
                scales=int(scale_of.max(initial=0)) + 1,
                hyperprior=self.hyperprior,
                shape=self.shape,
            )
        )

    def _unit(self, cells: Cells, variance: Tensor) -> Tensor:
        """About a coefficient's posterior standard deviation. In such units there is no funnel."""
        counts = cells.counts[cells.observed] if cells.grid.listed else cells.totals
        information = np.exp(np.log(counts + 0.5).mean())
        information /= cells.study.size(cells.levels) if cells.study else 1
        return (information + 1 / variance) ** -0.5

    def graph(self, model: Setting, factors: Tensor = 1) -> Tensor:
        import pymc as pm

        if self.flat.all():
            return super().graph(model)
        scales, first = np.unique(self.scale_of, return_index=True)
        names = [model.terms[t].label for t in term_of(model.terms)[first[scales > 0]]]
        pm.modelcontext(None).add_coord("prior_scaled", names if len(names) > 1 else ["all"])
        scale = self.declare_scales("prior_scale", "prior_scaled")[np.maximum(self.scale_of - 1, 0)]
        scale = pm.math.where(self.scale_of > 0, scale, 1)
        variance = np.where(self.flat, 1, self.variance) * scale * factors
        return self.declare(model, variance, self._unit(model.cells, variance))

    def variables(self, model: Setting, beta: Floats, log_scales: Floats) -> Variables:
        if self.flat.all():
            return {}
        proper, scales = ~self.flat, np.exp(log_scales)
        each = np.c_[np.ones(len(scales)), scales][:, self.scale_of[proper]]
        unit = self._unit(model.cells, self.variance[proper] * each)
        return super().variables(model, beta, log_scales) | {
            "beta_normal": (("beta_normal_name",), (beta - self.mean)[:, proper] / unit),
            "prior_scale": (("prior_scaled",), scales),
        }

    def draw(self, model: Setting, size: int, rng: np.random.Generator) -> Floats:
        log_scales = self.draw_log_scales(size, int(self.scale_of.max(initial=0)), rng).clip(
            max=460
        )
        deviations = super().draw(model, size, rng) - self.mean
        return (
            self.mean + deviations * np.exp(np.c_[np.zeros(size), log_scales] / 2)[:, self.scale_of]
        )

    def log_marginal(self, columns: Ints, beta: Floats) -> Floats:
        squares, group = (
            (beta - self.mean[columns]) ** 2 / self.variance[columns],
            self.group[columns],
        )
        radial = (
            _log_radial(self.hyperprior, self.shape, int(np.sum(group == g)))(
                np.log(squares[:, group == g].mean(axis=1).clip(*_SQUARES))
            )
            for g in set(group[group >= 0])
        )
        unscaled = (squares[:, group < 0] + np.log(2 * np.pi)).sum(axis=1) / 2
        return sum(radial) - unscaled - np.log(self.variance[columns]).sum() / 2

    def to_dataset(self) -> xr.Dataset:
        return (
            super()
            .to_dataset()
            .assign(prior_group=("coefficient", self.group), prior_shape=self.shape)
        )

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        group = np.array(data["prior_group"], np.int64)
        return cls.over(Normal.from_dataset(data, cells), group, float(data["prior_shape"]))


@cache
def _log_radial(hyperprior: Routine, shape: float, size: int) -> Callable[[Floats], Floats]:
    """The log density of a group's standardised coefficients, by the log of their mean square.

    It is a spline through quadratures over the log scale.
    """
    from scipy.interpolate import PPoly, make_interp_spline

    (low, high), step = np.log(_SQUARES), min(0.4, size**-0.5)
    knots, nodes = np.arange(low - 1, high + 1, 0.2), np.arange(low - 8, high + 40, step)
    weights = np.array([hyperprior(shape, node)[0] for node in nodes])
    terms = weights - size * (np.exp(knots[:, None] - nodes) + nodes + np.log(2 * np.pi)) / 2
    spline = make_interp_spline(knots, logsumexp(terms, axis=1) + np.log(step), k=5)
    return PPoly.from_spline(spline)  # which finds a point's piece by bisection


class InverseGammaMixture(ScaleMixture):
    """Student's t, on `shape` degrees of freedom."""

    hyperprior = _inverse_gamma

    def declare_scales(self, name: str, dim: str) -> Tensor:
        import pymc as pm

        return pm.InverseGamma(name, self.shape / 2, self.shape / 2, dims=dim)

    def draw_log_scales(self, size: int, count: int, rng: np.random.Generator) -> Floats:
        return np.log(self.shape / 2) - log_gamma(np.full(count, self.shape / 2), size, rng)


@dataclass(frozen=True, eq=False)
class WrittenInPyMC(Prior):
    """A prior that only a PyMC model holds. A result keeps just which coefficients are flat."""

    improper: Bools
    base: Normal | None = None  # whose variances are to be multiplied by `factors`
    factors: Tensor = None
    mean: Tensor = None  # in the place of the base's

    @property
    def flat(self) -> Bools:
        return self.improper

    def select(self, columns: Ints) -> "WrittenInPyMC":
        return WrittenInPyMC(self.improper[columns])

    def standard(self, columns: Bools) -> "WrittenInPyMC":
        if self.base is None:
            return self
        import pytensor.tensor as pt

        factors = pt.where(columns, 1, self.factors)
        base = self.base.standard(columns)
        return WrittenInPyMC(self.improper & ~columns, base, factors, self.mean)

    def graph(self, model: Setting) -> Tensor:
        assert self.base is not None
        base = self.base if self.mean is None else replace(self.base, mean=self.mean)
        check_in_model(self.factors + base.mean, "prior=")
        return base.graph(model, self.factors)

    def draw(self, model: Setting, size: int, rng: np.random.Generator) -> Floats:
        raise ValueError(
            "This result does not carry that prior, which was written in PyMC. Add draws of it: "
            "idata['prior'] = ll.sample_prior(model)['prior']."
        )

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({"prior_flat": ("coefficient", self.improper.astype(np.int8))})

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        return cls(data["prior_flat"].values > 0)
