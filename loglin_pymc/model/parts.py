"""What the three parts of a model provide: a compiled form, a PyMC form, and what is saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import xarray as xr
from scipy.special import xlogy

from ..arrays import Bools, Floats, Ints
from ..kernels.margins import log_rates
from ..kernels.target import CompiledLikelihood, CompiledPredictor, CompiledPrior
from ..table.cells import Cells
from ..terms.term import Term, coefficient_labels

type Tensor = Any  # PyTensor's. Only the methods that build a graph import it, since that is slow.
type Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]  # dims and values, a row per draw

USERS = "user "


class ModelPart(ABC):
    """A saved result names the class of each part, so renaming one needs a migration.

    A class from outside the package has a prefix, so it can never stand for one of these.
    """

    kinds: ClassVar[dict[str, type["ModelPart"]]] = {}
    saved_as: ClassVar[str]

    def __init_subclass__(cls) -> None:
        own = cls.__module__.startswith("loglin_pymc.")
        cls.saved_as = cls.__name__ if own else USERS + cls.__name__
        ModelPart.kinds[cls.saved_as] = cls

    def to_dataset(self) -> xr.Dataset:
        """Numeric variables, with any text in the coordinates."""
        return xr.Dataset()

    @classmethod
    @abstractmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self: ...


class Predictor(ModelPart):
    """From the coefficients β to each cell's log rate η."""

    @property
    @abstractmethod
    def cell_order(self) -> Ints:
        """The table's cell for each entry of the compiled η."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """Of computing η once, in about nanoseconds."""

    @property
    @abstractmethod
    def start(self) -> Floats:
        """Where to begin the search for the mode."""

    @property
    @abstractmethod
    def is_orthonormal(self) -> bool:
        """Whether η is linear in β, with orthonormal columns."""

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def angles(self) -> Bools:
        """The coefficients that are directions, not sizes, and standard normal under any prior."""
        return np.zeros(len(self.start), bool)

    @property
    def anywhere(self) -> Floats:
        """A β of no special kind, at which the Jacobian of η has its greatest rank."""
        return self.start

    def attempts(self) -> Iterator["Predictor"]:
        """The same predictor with starts from which a search may find other modes than this one."""
        yield from ()

    def centred(self, beta: Floats) -> "Predictor":
        """The same predictor with its start at this β, and in coordinates that suit that point."""
        return self

    def restated(self, other: "Predictor", beta: Floats) -> Floats:
        """Rows of β for the same terms, from the other's coordinates to its own."""
        return beta

    @abstractmethod
    def select(self, columns: Ints) -> "Predictor":
        """The predictor of some whole terms."""

    @abstractmethod
    def compile(self) -> CompiledPredictor: ...

    @abstractmethod
    def graph(self, beta: Tensor) -> Tensor:
        """η in the table's order."""

    @abstractmethod
    def rows(self, cells: Ints) -> Floats:
        """Some cells' rows of the design matrix, which is the Jacobian of η at `anywhere`."""

    @abstractmethod
    def coefficients(self, log_rates: Floats) -> Floats:
        """The β whose η is nearest to these values, up to a constant."""

    def reading(
        self, cells: Cells, terms: Sequence[Term], base: Mapping[str, int], averaged: bool
    ) -> tuple[dict[str, str], Floats]:
        """Labels, each with where it is read, and the matrix that turns β into those contrasts.

        As under R's default contrasts, a term is read at the `base` level of the nominal factors
        that it interacts with. It is read at the mean of the others, and of any covariate.

        An `averaged` effect is instead its mean over the sample's distribution of the other
        factors, and a trend is the line that best fits the sample. So it means the same in every
        model. By default the contrasts are the coefficients as they stand.
        """
        return dict.fromkeys(coefficient_labels(terms), ""), np.eye(len(self.start))

    @cached_property
    def compiled(self) -> CompiledPredictor:
        return self.compile()

    def log_rates(self, beta: Floats, offset: Floats) -> Floats:
        """η + offset in the table's order, for each row of `beta`."""
        beta, offset = (np.require(each, float, ["C", "W"]) for each in (beta, offset))
        return log_rates(self.compiled, self.cell_order, beta, offset)


@dataclass(frozen=True)
class Nuisance:
    """Parameters that add to η in the likelihood alone. Every model has them, and π does not.

    Those whose `columns` have no cells add to nothing. The compiled likelihood finds them after η.
    """

    name: str
    dim: str
    columns: Floats  # a row for each parameter, in the table's order
    precision: float  # of their normal prior; 0 is flat
    start: float = 0.0


class Draws(NamedTuple):
    """What a replicate is drawn from, with a row for each draw."""

    log_pi: Floats
    means: Floats  # the mean total of each stratum's observed cells
    log_rates: Callable[[], Floats]  # η as `compile` is given it, with the nuisance; in table order


class Comparison(NamedTuple):
    """What a predictive check compares, with a row for each draw."""

    log_means: Floats
    counts: np.ndarray
    replicates: np.ndarray
    squares: Floats  # two columns: the misfit that nuisance parameters took up, and its replicate


@dataclass(frozen=True, eq=False)
class Likelihood(ModelPart):
    """From η to the log probability of the counts, given what the design fixed."""

    cells: Cells

    @classmethod
    def from_dataset(cls, data: xr.Dataset, cells: Cells) -> Self:
        return cls(cells)

    def on(self, cells: Cells) -> "Likelihood":
        """The same likelihood of other data."""
        return replace(self, cells=cells)

    @property
    def is_concave(self) -> bool:
        """Whether its logarithm is concave in η. If not, it may have several modes."""
        return False

    @property
    def nuisance(self) -> list[Nuisance]:
        return []

    @property
    def size(self) -> float:
        """The number of independent units that the data are worth."""
        return self.cells.effective_size

    @property
    def statistics(self) -> list[Floats]:
        """Numbers that tell the data apart, where its PyMC form observes none."""
        return []

    @abstractmethod
    def compile(self, order: Ints) -> CompiledLikelihood:
        """For an η whose entries belong to the cells `order`."""

    @abstractmethod
    def observe(self, eta: Tensor, poisson: bool) -> None:
        """Declare `pi` and the observed `y` in the current PyMC model, in one of its two forms."""

    def deviance(self, fitted: Floats) -> float:
        y, mu = self.cells.counts[self.cells.observed], fitted[self.cells.observed]
        return float(2 * (xlogy(y, y / np.maximum(mu, 1e-300)) - y + mu).sum())

    def sample_counts(
        self, log_pi: Floats, nuisance: dict[str, Floats], rng: np.random.Generator
    ) -> Ints:
        """How many of the sample's own units are in each cell, for each draw."""
        return np.broadcast_to(self.cells.counts, log_pi.shape)

    def prior_counts(self, log_pi: Floats, rng: np.random.Generator) -> Ints | None:
        """A table for each draw from the prior, or None if it does not say how."""
        return None

    def replicate(self, draws: Draws, rng: np.random.Generator) -> np.ndarray | None:
        """New values of `cells.adjusted` for each draw, or None if it does not say how."""
        return None

    def replicate_counts(self, draws: Draws, rng: np.random.Generator) -> np.ndarray | None:
        """New values of `cells.counts`. With missing answers nothing says which rows are whole."""
        return self.replicate(draws, rng) if self.cells.simple else None

    def compare(
        self,
        log_means: Floats,
        replicates: Floats,
        nuisance: dict[str, Floats],
        rng: np.random.Generator,
    ) -> Comparison:
        """The data and its replicates, as counts that vary as Poisson ones do about their means."""
        counts = np.broadcast_to(self.cells.counts, log_means.shape)
        return Comparison(log_means, counts, replicates, np.zeros((len(log_means), 2)))

    def observing(self, y: np.ndarray) -> "Likelihood":
        """With the counts of a PyMC model's `y`, which `pm.observe` may have replaced."""
        cells, counts = self.cells, self.cells.counts.copy()
        layout = cells.observed_by_stratum if y.ndim == 2 else np.flatnonzero(cells.observed)
        if y.shape == layout.shape:
            counts[layout[layout >= 0]] = y[layout >= 0]
            if np.array_equal(counts, cells.counts):
                return self
            cells = replace(cells, observations=replace(cells.observations, by_cell=counts))
        if y.shape != layout.shape or counts.min() < 0 or not cells.totals.all():
            raise ValueError(
                "The observed `y` does not fit the model's table. Make a Table of the new counts, "
                "and build the model from that."
            )
        return self.on(cells)


class Setting(Protocol):
    """What a prior may know of its model."""

    @property
    def terms(self) -> list[Term]: ...
    @property
    def predictor(self) -> Predictor: ...
    @property
    def cells(self) -> Cells: ...


class Prior(ModelPart):
    """The prior on a model's coefficients."""

    @property
    @abstractmethod
    def flat(self) -> Bools:
        """The coefficients whose prior is improper."""

    @abstractmethod
    def graph(self, model: Setting) -> Tensor:
        """Declare `beta` in the current PyMC model."""

    @abstractmethod
    def draw(self, model: Setting, size: int, rng: np.random.Generator) -> Floats:
        """Rows of independent draws of β."""

    def density(self, model: Setting, column: int, points: Floats) -> Floats:
        """The marginal density of one coefficient, by default from draws. It is NaN if flat."""
        from scipy.stats import gaussian_kde

        return gaussian_kde(self.draw(model, 4000, np.random.default_rng(0))[:, column])(points)

    def select(self, columns: Ints) -> "Prior":
        """The prior of some whole terms."""
        raise NotImplementedError

    def standard(self, columns: Bools) -> "Prior":
        """With these coefficients standard normal."""
        raise NotImplementedError

    def compile(self, nuisance: Floats) -> CompiledPrior:
        """With further columns of mean 0, which have these precisions."""
        raise NotImplementedError

    def variables(self, model: Setting, beta: Floats, log_scales: Floats) -> Variables:
        """Draws of the free variables of `graph`, apart from `beta`."""
        return {}


class Conjugate(Prior):
    """A prior that needs no sampler, and so has no compiled form."""

    @abstractmethod
    def log_evidence(self, model: Setting) -> float: ...

    @abstractmethod
    def log_left_out(self, model: Setting) -> Floats:
        """For each cell that has a count: the log chance of one of its units, given the others."""

    @abstractmethod
    def posterior(self, model: Setting, size: int, rng: np.random.Generator) -> Variables:
        """Independent draws of `beta` and of the free variables of `graph`."""
