"""A model: a predictor, a likelihood and a prior, over a list of terms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Bools, Floats, Ints
from ..kernels.margins import log_sums
from ..kernels.target import CompiledPredictor, Target
from ..table.cells import Cells
from ..table.grid import RANDOM_OFFSET
from ..table.table import Table
from ..terms.term import Term, coefficient_labels, term_of, terms_from_dataset, terms_to_dataset
from .allowance import ALLOWANCE
from .coding import Reading
from .formats import FORMAT_VERSION, check_whole, migrated
from .latent.predictors import latent_predictor
from .latent.prior import latent_prior
from .likelihoods.composed import likelihood_of
from .likelihoods.responses import Responses
from .parts import USERS, Likelihood, ModelPart, Nuisance, Predictor, Prior, Variables
from .predictors.extended import predictor_of
from .predictors.linked import padded
from .predictors.regression import Regression
from .priors import adaptive, dirichlet  # noqa: F401  (so that saved results find their kinds)
from .priors.invariant import TermPrior


@dataclass(frozen=True, eq=False)
class Model:
    """All that inference and results know of a table. No symmetry survives into it.

    Its parameters are β and then the likelihood's nuisance parameters. `layout` names them.
    """

    terms: list[Term]
    predictor: Predictor
    likelihood: Likelihood
    prior: Prior

    @classmethod
    def of(
        cls,
        table: Table,
        terms: Sequence[Term],
        prior: TermPrior | Prior,
        held: Collection[Term] | None = None,
    ) -> "Model":
        """`held` are the terms that `select` will keep with any covariate, if not all."""
        if table.cells.latent:
            own = latent_predictor(table, terms), likelihood_of(table.cells)
            return cls(list(terms), *own, latent_prior(table, terms, prior))
        resolved = prior.resolve(table, terms) if isinstance(prior, TermPrior) else prior
        if table.cells.study:
            return cls(list(terms), Regression.of(table, terms), Responses(table.cells), resolved)
        predictor = predictor_of(table, terms, terms if held is None else held)
        if predictor.angles.any():
            resolved = resolved.standard(predictor.angles)
        return cls(list(terms), predictor, likelihood_of(table.cells), resolved)

    @property
    def cells(self) -> Cells:
        return self.likelihood.cells

    @cached_property
    def term_of(self) -> Ints:
        """The term of each coefficient."""
        return term_of(self.terms)

    @property
    def coefficients(self) -> list[str]:
        return coefficient_labels(self.terms)

    @property
    def flat_terms(self) -> list[str]:
        return [self.terms[t].label for t in np.unique(self.term_of[self.prior.flat])]

    @cached_property
    def layout(self) -> dict[str, tuple[str, slice]]:
        """The dim of each block of parameters, and its place among them."""
        stop = len(self.term_of)
        blocks = {"beta": ("coefficient", slice(0, stop))}
        for block in self.likelihood.nuisance:
            blocks[block.name] = block.dim, slice(stop, stop := stop + len(block.columns))
        return blocks

    @cached_property
    def start(self) -> Floats:
        """Where to begin the search for the mode."""
        nuisance = [np.full(len(block.columns), block.start) for block in self.likelihood.nuisance]
        return np.concatenate([self.predictor.start, *nuisance])

    @cached_property
    def target(self) -> Target:
        order, blocks = self.predictor.cell_order, self.likelihood.nuisance
        rows = _nuisance_rows(blocks, order)
        precisions = np.array([block.precision for block in blocks for _ in block.columns], float)
        likelihood = self.likelihood.compile(order)
        return Target(
            self.compiled(self.predictor),
            rows,
            likelihood,
            self.prior.compile(precisions),
            float(self.cells.totals.sum()),
            300
            + self.predictor.cost
            + 1.5 * (len(order) + len(likelihood.groups.items))
            + rows.size / 4,
        )

    def compiled(self, predictor: Predictor) -> CompiledPredictor:
        """With room after η for the `map_parameters`."""
        return padded(predictor.compiled, len(predictor.cell_order), self.map_parameters)

    @cached_property
    def map_parameters(self) -> int:
        """How many of the last parameters the likelihood reads for itself."""
        return sum(len(b.columns) for b in self.likelihood.nuisance if not b.columns.size)

    def target_of(self, smaller: "Model") -> Target:
        """The target of a model from `select`, which can share this one's compiled likelihood."""
        prior = smaller.prior.compile(self.target.prior.precision[len(self.term_of) :])
        cost = self.target.cost - self.predictor.cost + smaller.predictor.cost
        return self.target._replace(
            predictor=self.compiled(smaller.predictor), prior=prior, cost=cost
        )

    def named(self, parameters: Floats) -> Variables:
        """Rows of parameters, by block."""
        return {name: ((dim,), parameters[:, at]) for name, (dim, at) in self.layout.items()}

    def columns(self, included: Bools) -> Bools:
        """The parameters of the model with some of the terms, or of that in each row."""
        always = np.ones((*included.shape[:-1], len(self.start) - len(self.term_of)), bool)
        return np.ascontiguousarray(np.concatenate([included[..., self.term_of], always], axis=-1))

    def select(self, included: Bools) -> "Model":
        """The model with some of the terms."""
        columns = np.flatnonzero(included[self.term_of])
        terms = [self.terms[t] for t in np.flatnonzero(included)]
        return Model(
            terms, self.predictor.select(columns), self.likelihood, self.prior.select(columns)
        )

    def with_coefficients_of(self, included: Bools) -> "Model":
        """The model in which the other terms remain, but have no coefficients."""
        pairs = zip(self.terms, included, strict=True)
        terms = [term if kept else replace(term, dimension=0) for term, kept in pairs]
        return replace(self.select(included), terms=terms)

    def observing(self, y: np.ndarray) -> "Model":
        return replace(self, likelihood=self.likelihood.observing(y))

    def on_grid(self, **changes: Any) -> "Model":
        cells = replace(self.cells, grid=replace(self.cells.grid, **changes))
        return replace(self, likelihood=self.likelihood.on(cells))

    @cached_property
    def _offset(self) -> Floats:
        return np.where(self.cells.possible, self.cells.offset, -np.inf)

    def log_probabilities(
        self, beta: Floats, drawn: Mapping[str, Floats] | None = None
    ) -> tuple[Floats, Floats]:
        """log π for each row of `beta`, and what was taken from each stratum to normalise it.

        `drawn` may have rows of a random offset, or of an allowance for the unobserved cells.
        """
        cells, drawn = self.cells, drawn or {}
        eta = self.predictor.log_rates(beta, self._offset)
        if RANDOM_OFFSET in drawn:
            eta += drawn[RANDOM_OFFSET].reshape(eta.shape) - cells.offset
        if ALLOWANCE in drawn:
            eta[:, cells.observations.unobserved] += drawn[ALLOWANCE]
        sums = log_sums(eta, cells.stratum, len(cells.strata))
        eta -= sums[:, np.maximum(cells.stratum, 0)] if len(cells.strata) > 1 else sums
        return eta, sums

    def log_rates(self, parameters: Mapping[str, Floats]) -> Floats:
        """η and what the nuisance parameters add to it, from rows of each block of `layout`."""
        eta = self.predictor.log_rates(parameters["beta"], np.zeros(self.cells.grid.size))
        added = (block for block in self.likelihood.nuisance if block.columns.size)
        return sum((parameters[block.name] @ block.columns for block in added), eta)

    def reading(self, base: Mapping[str, int], averaged: bool) -> Reading:
        return self.predictor.reading(self.cells, self.terms, base, averaged)

    def to_dataset(self) -> xr.Dataset:
        data = write_parts(self.cells, self.terms, [self.predictor, self.likelihood, self.prior])
        if not self.cells.grid.listed:
            return data
        position = np.argsort(self.predictor.cell_order).reshape(self.cells.shape)
        return data.assign(basis_position=(self.cells.factors, position))

    @classmethod
    def from_dataset(cls, data: xr.Dataset) -> "Model":
        return cls(*read_parts(data))


def _nuisance_rows(blocks: list[Nuisance], order: Ints) -> Floats:
    """Each parameter's column over the compiled η, and the room after it."""
    own = np.array([not b.columns.size for b in blocks for _ in b.columns], bool)
    rows = np.zeros((len(own), len(order) + own.sum()))
    added = [block.columns[:, order] for block in blocks if block.columns.size]
    rows[~own, : len(order)] = np.concatenate([np.zeros((0, len(order))), *added])
    rows[own, len(order) :] = np.eye(own.sum())
    return rows


def write_parts(cells: Cells, terms: list[Term], parts: list[ModelPart]) -> xr.Dataset:
    own = xr.Dataset(
        {"table_format": FORMAT_VERSION, "table_parts": ("table_part", np.arange(3))},
        {
            "table_part": [part.saved_as for part in parts],
            "coefficient": np.array(coefficient_labels(terms), str),
        },
    )
    named = terms_to_dataset(terms, cells.factors)
    return xr.merge([cells.to_dataset(), own, named, *(part.to_dataset() for part in parts)])


def read_parts(data: xr.Dataset) -> list[Any]:
    """The terms of a saved model, and then its parts."""
    check_whole(data)
    data = migrated(data)
    cells = Cells.from_dataset(data)
    parts: list[Any] = []
    for kind in data["table_part"].values.tolist():
        if kind not in ModelPart.kinds:
            name = kind.removeprefix(USERS)
            raise ValueError(f"This result needs the class {name}. Import its module first.")
        parts.append(ModelPart.kinds[kind].from_dataset(data, cells))
    return [terms_from_dataset(data), *parts]
