"""The one view of a result that every summary reads: its table, its terms and its draws."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints, Seed
from ..errors import listing, unknown
from ..infer.classical import ClassicalFit, fit_classically
from ..infer.diagnostics import Mixing, indicator_mcse, mcse
from ..kernels.margins import log_sums
from ..labels import plain
from ..limits import MAX_RETURNED_VALUES, chunks
from ..model.coding import Coding, readable
from ..model.identification import is_unbounded
from ..model.model import Model
from ..model.parts import Comparison, Predictor
from ..model.priors.normal import Normal
from ..randomness import generator, seeds
from ..table.cells import Cells
from ..table.patterns import Patterns
from ..workers import workers

type Result = xr.DataTree | Posterior
type Reduction = Callable[[Floats], Floats]

_SAMPLE_DIMS = ("chain", "draw", "sample")
_GROUPS = ("posterior", "mixture", "prior", "predictions")
_MOST_VALUES = 2**20  # draws times cells, beyond which a summary of every cell is thinned
_LEAST_DRAWS = 600


class Posterior:
    """A group of a result. Arrays have a row for each draw, chain after chain.

    `log_margin` is the central call. `map` and `mean` serve the few summaries that need every cell.
    """

    def __init__(self, idata: xr.DataTree, group: str, progressbar: bool) -> None:
        if not isinstance(idata, xr.DataTree):
            raise TypeError(
                "idata must be the DataTree that ll.sample, ll.average or pm.sample returned, not "
                f"a {type(idata).__name__}."
            )
        if "constant_data" not in idata.children or "table_format" not in idata["constant_data"]:
            raise ValueError(
                "This result does not carry its table. Pass the whole result of ll.average, or of "
                "ll.sample or pm.sample on a factory's model."
            )
        self.idata, self.group, self.progressbar = idata, group, progressbar
        model, observed = (
            Model.from_dataset(self._group("constant_data")),
            self._group("observed_data"),
        )
        self._model = model.observing(observed["y"].values) if "y" in observed else model
        self.cells, self.terms = self._model.cells, self._model.terms
        self._margins: dict[tuple[str, ...], Floats] = {}

    @classmethod
    def of(cls, idata: Result, group: str = "posterior", progressbar: bool = True) -> "Posterior":
        if isinstance(idata, Posterior):
            return idata if idata.group == group else cls.of(idata.idata, group, idata.progressbar)
        described = isinstance(idata, xr.DataTree) and "constant_data" in idata.children
        if not (described and "table_simulated" in idata["constant_data"]):
            return cls(idata, group, progressbar)
        from .simulated import SimulatedPosterior  # which builds on this class

        found = SimulatedPosterior(idata, group, progressbar)
        return found.predicted() if group == "predictions" else found

    def _group(self, name: str) -> xr.Dataset:
        return self.idata[name].to_dataset() if name in self.idata.children else xr.Dataset()

    @cached_property
    def data(self) -> xr.Dataset:
        data, group = self._group(self.group), self.group
        if group not in self.idata.children:
            if group == "predictions":
                raise ValueError(
                    "This result has no predictions. Call ll.predict_population first."
                )
            present = [g for g in _GROUPS if g in self.idata.children]
            raise ValueError(f"This result has no group {group!r}. It has: {listing(present)}.")
        if not {"beta", "pi", "population"} & set(data):
            raise ValueError(f"The result's {group} has neither `pi` nor `beta`. Sample with both.")
        if not all(data.sizes.get(dim, 1) for dim in _SAMPLE_DIMS):
            raise ValueError(f"The result's {group} has no draws left. Select at least one.")
        return data

    @cached_property
    def models(self) -> xr.Dataset:
        """The `models` group, which for a single model is made up on the spot."""
        if "models" in self.idata.children:
            return self._group("models")
        if "included" in self._group("posterior"):
            raise ValueError(
                "This averaged result has lost its `models` group. Pass the whole result."
            )
        count = len(self.terms)
        return xr.Dataset(
            {
                "probability": ("model", [1.0]),
                "mcse": ("model", [0.0]),
                "has_term": (("model", "term"), np.ones((1, count), bool)),
                "inclusion_mcse": ("term", np.zeros(count)),
                "optional": ("term", np.zeros(count, bool)),
                "unidentified": ("unidentified_term", []),
            },
            {"term": [term.label for term in self.terms]},
        )

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """What the run recorded of itself."""
        return self._group("posterior").attrs

    @cached_property
    def mixture(self) -> "Posterior":
        """The draws from all the models, where those of the estimates are from only some."""
        if "mixture" not in self.idata.children:
            return self
        other = copy(self)
        other.group, other.data = "mixture", self._group("mixture")
        other.sizes, other._margins = sample_sizes(other.data), {}
        return other

    @property
    def from_chains(self) -> bool:
        """Whether the probabilities of models are their shares of the draws."""
        return self.attrs.get("method") in ("jump", "simulated")

    def share_error(self, marks: Bools) -> Floats:
        """The standard error of the share of draws that each column marks."""
        return indicator_mcse(self.by_chain(marks), self.attrs.get("simulation_error", 0))

    @cached_property
    def sizes(self) -> dict[str, int]:
        return sample_sizes(self.data)

    def __len__(self) -> int:
        return prod(self.sizes.values())

    def rows(self, name: str) -> np.ndarray:
        """A stored variable, with a column for each of its entries."""
        variable = self.data[name]
        factors = self.cells.factors if set(self.cells.factors) <= set(variable.dims) else ()
        values = variable.transpose(*self.sizes, ..., *factors).values
        return values.reshape(len(self), values.size // len(self))

    def by_chain(self, rows: np.ndarray) -> np.ndarray:
        chains = self.sizes.get("chain", 1)
        return rows.reshape(chains, len(rows) // chains, *rows.shape[1:])

    def labelled(self, rows: np.ndarray, coords: dict[str, Any], name: str) -> xr.DataArray:
        """Rows as draws again, with these further dims."""
        shape = [*self.sizes.values(), *map(len, coords.values())]
        own = {dim: self.data[dim] for dim in self.sizes if dim in self.data.coords}
        labels = {dim: plain(values) for dim, values in coords.items()}
        attrs = {key: value for key, value in self.attrs.items() if key == "simulation_error"}
        return xr.DataArray(rows.reshape(shape), own | labels, [*self.sizes, *coords], name, attrs)

    @property
    def _most_draws(self) -> int:
        return max(_MOST_VALUES // len(self.cells.counts), _LEAST_DRAWS)

    def thinned(self) -> "Posterior":
        """Itself, or fewer of its draws if the table is large."""
        step = len(self) // self._most_draws
        if step <= 1:
            return self
        fewer = copy(self)
        fewer.data = self.data.isel({list(self.sizes)[-1]: slice(None, None, step)})
        fewer.sizes, fewer._margins = sample_sizes(fewer.data), {}
        return fewer

    def having(self, t: int) -> "Posterior":
        """Itself, or those of its draws that have term t, as one chain."""
        if "included" not in self.data or (has := self.rows("included")[:, t] > 0).all():
            return self
        if not has.any():
            raise ValueError(f"No draw has {self.terms[t]}. Sample a model that has it.")
        fewer, beta = copy(self), self.rows("beta")[None, has]
        fewer.data = xr.Dataset({"beta": (("chain", "draw", "coefficient"), beta)})
        fewer.sizes, fewer._margins = sample_sizes(fewer.data), {}
        return fewer

    def check_size(self, width: int) -> None:
        if len(self) * width > MAX_RETURNED_VALUES:
            step = -(-len(self) * width // MAX_RETURNED_VALUES)
            raise ValueError(
                f"{len(self):,} draws of {width:,} cells are more than the limit of "
                f"{MAX_RETURNED_VALUES:,} numbers. Ask for a margin, or thin the draws: "
                f"idata.isel(draw=slice(None, None, {step}))."
            )

    def with_cells(self, factors: Sequence[str]) -> "Posterior":
        """One that lists the cells of at least these factors: itself, if it lists them all."""
        return self

    def pools_rows(self, factors: Sequence[str]) -> bool:
        """Whether these are all the factors, and so many that `over_rows` must serve for them."""
        return False

    def over_rows(self, factors: Sequence[str], reduction: Reduction, alike: bool) -> Floats:
        """A reduction of log chances by draw, cell of a margin and stratum of the other factors.

        The strata are an even sample of rows, or one row if the reduction is `alike` in them all.
        """
        raise NotImplementedError

    def log_margin(self, factors: Sequence[str], reduction: Reduction | None = None) -> Floats:
        """Draws of a margin's log counts, with an axis for each factor, up to a common scale.

        Strata weigh as much as their weighted totals. A `reduction` is applied to a few draws at a
        time, so the margin itself need not fit in memory.
        """
        cells, key = self.cells, tuple(f for f in self.cells.factors if f in factors)
        index, shape = margin_index(cells, key)
        axes, size = [0, *(1 + key.index(factor) for factor in factors)], prod(shape)
        weighed = len(cells.strata) > 1 and "population" not in self.data
        weights = np.log(cells.stratum_sizes)[np.maximum(cells.stratum, 0)]

        def collapse(chunk: Chunk) -> Floats:
            logs = chunk.log_pi + weights if weighed else chunk.log_pi
            return (logs if size == len(index) else log_sums(logs, index, size)).reshape(-1, *shape)

        if reduction and len(self) * size > _MOST_VALUES:
            parts = self.map(lambda chunk: reduction(collapse(chunk).transpose(axes)), "Summing")
            return np.concatenate(parts)
        if key not in self._margins:
            self.check_size(size)
            self._margins[key] = np.concatenate(self.map(collapse, "Summing"))
            self._margins[key].flags.writeable = False
        logs = self._margins[key].transpose(axes)
        return reduction(logs) if reduction else logs

    def log_means(self, factors: Sequence[str], random_seed: Seed = 0) -> Floats:
        """As `log_margin`, but on the scale of the counts, with the doubt about their total."""
        index, shape = margin_index(self.cells, factors)
        self.check_size(size := prod(shape))
        parts = self.map(lambda c: log_sums(c.log_means, index, size), "Summing", random_seed)
        return np.concatenate(parts).reshape(-1, *shape)

    def log_exposure(self, factors: Sequence[str]) -> Floats:
        """The log of the exposure in each cell of a margin: −∞ for one that cannot occur."""
        index, shape = margin_index(self.cells, factors)
        index = np.where(self.cells.possible, index, -1)
        return log_sums(self.cells.offset[None], index, prod(shape)).reshape(shape)

    def _reader(self, random_seed: Seed) -> Callable[[slice], "Chunk"]:
        data, seed = self.data, seeds(generator(random_seed), 1)[0]
        name = "population" if "population" in data else "pi"
        stored, beta = (self.rows(v) if v in data else None for v in (name, "beta"))
        blocks = {"phi", *self._model.layout} - {"beta"}
        nuisance = {block: self.rows(block) for block in blocks if block in data}

        def read(rows: slice) -> Chunk:
            own = None if beta is None else np.array(beta[rows], float, order="C")
            # A stored probability may have underflowed, and then the coefficients know better.
            if stored is not None and (
                own is None or (stored[rows] > 1e-300)[:, self.cells.possible].all()
            ):
                with np.errstate(divide="ignore"):
                    log_pi, sums = np.log(stored[rows], order="C", dtype=float), None
            else:
                assert own is not None
                log_pi, sums = self._model.log_probabilities(own)
            rng = np.random.default_rng([seed, rows.start])
            return Chunk(
                rows, log_pi, rng, self._model, own, sums, {k: v[rows] for k, v in nuisance.items()}
            )

        return read

    def map[T](
        self, function: Callable[["Chunk"], T], label: str, random_seed: Seed = 0
    ) -> list[T]:
        """Apply a function to each chunk of draws."""
        with workers(self._reader(random_seed), progressbar=self.progressbar) as pool:
            parts = chunks(len(self), len(self.cells.counts))
            return pool.map(lambda read, rows: function(read(rows)), parts, label)

    def mean(
        self, function: Callable[["Chunk"], Floats], label: str, random_seed: Seed = 0
    ) -> tuple[Floats, Floats]:
        """The mean over draws of a function of the chunks, and its standard error."""
        width = len(self.cells.counts)
        count = int(min(np.sqrt(len(self)), 64 if width < 2**16 else 16))
        ends = np.linspace(0, len(self), count + 1).astype(int)

        def total(read: Callable[[slice], Chunk], batch: int) -> Floats:
            parts = chunks(ends[batch + 1], width, ends[batch])
            return reduce(np.add, (function(read(rows)).sum(axis=0) for rows in parts))

        with workers(self._reader(random_seed), progressbar=self.progressbar) as pool:
            sums = np.array(pool.map(total, range(count), label))
        overall = sums.sum(axis=0) / len(self)
        np.divide(sums.T, np.diff(ends), out=sums.T)
        return overall, mcse(sums[:, None])  # each batch stands as a chain

    @cached_property
    def mixing(self) -> Mixing:
        derived = {"pi", "mu"} if "beta" in self.data else {"mu"}
        variables = (
            self.by_chain(self.rows(str(name)))
            for name, variable in self.data.data_vars.items()
            if name not in derived and set(self.sizes) <= set(variable.dims)
        )
        found = Mixing.of(variables, int(np.sum(self._group("sample_stats").get("diverging", 0))))
        return replace(found, effective_draws=min(found.effective_draws, len(self)))

    @property
    def converged(self) -> bool:
        return bool(self.attrs["converged"]) if "converged" in self.attrs else self.mixing.converged

    def classical_fit(self, included: Bools) -> ClassicalFit:
        """The maximum-likelihood fit of the model with these terms."""
        return fit_classically(self._model.select(included))

    def coding(self, reference: Mapping[str, int]) -> Coding:
        """The labels of readable coefficients, and the matrix that gives them from `beta`."""
        return readable(self.cells, self.terms, self._model.predictor, reference)

    @property
    def predictor(self) -> Predictor:
        return self._model.predictor

    def random_log_rates(self, included: Bools, rng: np.random.Generator) -> Floats:
        """A table from the model with these terms, with effects of about 1."""
        model, size = self._model.select(included), len(self.cells.counts)
        beta = rng.standard_normal((1, len(model.term_of))) * np.sqrt(size)
        return model.predictor.log_rates(beta, np.zeros(size))[0]

    @cached_property
    def unbounded_share(self) -> float:
        """The share of draws in whose model the data put no upper bound on an unobserved cell."""
        model = self._model
        if not is_unbounded(model):
            return 0.0
        if "included" not in self.data:
            return 1.0
        models = self.rows("included")[:: max(1, len(self) // 200)].astype(bool)
        distinct, counts = np.unique(models, axis=0, return_counts=True)
        return float(np.average([is_unbounded(model.select(m)) for m in distinct], weights=counts))

    def log_prior_ratio(self, factor: float) -> Floats:
        """By draw: the rise in its log prior if the scale of every term is multiplied by `factor`.

        It is NaN under a prior that has no scale.
        """
        model, ratios = self._model, np.zeros(len(self))
        if not isinstance(prior := model.prior, Normal) or "beta" not in self.data:
            return ratios + np.nan
        beta, wider = self.rows("beta"), prior.stretched(factor, ~model.predictor.angles)
        for block in prior.blocks(model.term_of):
            firsts, owner = np.unique(model.term_of[block], True, True)[1:]
            present = beta[:, block[firsts]] != 0
            alike = [np.flatnonzero(present)]  # the draws that have the same terms of the block
            if len(firsts) > 1:
                keys = np.packbits(present, axis=1)
                alike = list(pd.DataFrame(keys).groupby(list(keys.T)).indices.values())
            for rows in filter(len, alike):
                if len(columns := block[present[rows[0], owner]]):
                    own = beta[np.ix_(rows, columns)]
                    ratios[rows] += wider.log_marginal(columns, own)
                    ratios[rows] -= prior.log_marginal(columns, own)
        return ratios

    def prior_density(self, column: int, points: Floats) -> Floats:
        """The prior density of an entry of `beta`, given its term. It is NaN if that is flat."""
        drawn = self._group("prior")
        if "beta" in drawn:
            beta = drawn["beta"].sel(coefficient=self._model.coefficients[column])
            return stats.gaussian_kde(beta.values.ravel())(points)
        return self._model.prior.density(self._model, column, points)


@dataclass(frozen=True)
class Chunk:
    """A few draws of every cell, with random numbers of their own."""

    rows: slice
    log_pi: Floats  # or a predicted population's log counts
    rng: np.random.Generator
    _model: Model
    _beta: Floats | None
    _normalisers: Floats | None  # of each stratum, if `log_pi` came from `_beta`
    _nuisance: dict[str, Floats]

    @cached_property
    def _log_totals(self) -> tuple[Floats, Floats]:
        """By draw and stratum: the logs of the observed cells' mean total, and of their share."""
        cells = self._model.cells
        seen = log_sums(self.log_pi, np.where(cells.observed, cells.stratum, -1), len(cells.strata))
        if cells.fixed is not None:
            return np.broadcast_to(np.log(cells.stratum_sizes), seen.shape), seen
        if "phi" in self._nuisance and self._beta is not None:
            if (sums := self._normalisers) is None:
                sums = self._model.log_probabilities(self._beta)[1]
            return self._nuisance["phi"] + sums + seen, seen
        if cells.censored.any():
            raise ValueError("Censored cells need draws of `phi` and `beta`. Sample with both.")
        return np.log(self.rng.gamma(cells.totals, size=seen.shape)), seen  # whatever the model

    @cached_property
    def log_means(self) -> Floats:
        totals, seen = self._log_totals
        return self.log_pi + (totals - seen).take(self._model.cells.stratum, axis=1, mode="clip")

    def replicates(self) -> np.ndarray:
        """New counts for the observed cells, under the table's design."""
        return self._model.likelihood.replicate(self.log_pi, np.exp(self._log_totals[0]), self.rng)

    def comparison(self) -> Comparison:
        likelihood = self._model.likelihood
        return likelihood.compare(self.log_means, self.replicates(), self._nuisance, self.rng)

    def sample_counts(self) -> Ints:
        """The sample's own counts, with any missing answers drawn."""
        return self._model.likelihood.sample_counts(self.log_pi, self.rng)

    def log_shares(self, group: Ints) -> Floats:
        """The log of each cell's share of its group."""
        return self.log_pi - log_sums(self.log_pi, group, int(group.max()) + 1)[:, group]


def sample_sizes(draws: xr.Dataset | xr.DataArray) -> dict[str, int]:
    """The dims along which the draws lie."""
    return {dim: draws.sizes[dim] for dim in _SAMPLE_DIMS if dim in draws.dims}


def factor_names(names: Any, cells: Cells, argument: str) -> list[str]:
    """One factor's name or several, checked."""
    several = isinstance(names, Iterable) and not isinstance(names, str)
    listed = [] if names is None else [str(name) for name in (names if several else [names])]
    for name in listed:
        if name not in cells.factors:
            raise unknown(f"factor in {argument}", name, cells.factors)
    return listed


def check_distinct(**arguments: list[str]) -> None:
    named = [name for names in arguments.values() for name in names]
    if twice := sorted({name for name in named if named.count(name) > 1}):
        raise ValueError(f"{listing(twice)} may appear only once in {listing(arguments)}.")


def margin_index(cells: Cells, factors: Sequence[str]) -> tuple[Ints, tuple[int, ...]]:
    """Each cell's position in a margin, and the margin's shape."""
    if isinstance(cells, Patterns):
        raise cells.refusal(
            "This call", "Make a Table of a few factors with factors=, and ask that."
        )
    shape = tuple(len(cells.levels[factor]) for factor in factors)
    margin = xr.DataArray(np.arange(prod(shape)).reshape(shape), dims=factors)
    everywhere = margin.variable.set_dims(dict(zip(cells.factors, cells.shape, strict=True)))
    return everywhere.values.ravel(), shape


def margin_labels(cells: Cells, factors: Sequence[str]) -> pd.Index:
    """The cells of a margin, in the order of `margin_index`."""
    index = pd.MultiIndex.from_product([cells.levels[f] for f in factors], names=factors)
    return index if len(factors) > 1 else index.get_level_values(0)


def margin_sums(values: np.ndarray, index: Ints) -> np.ndarray:
    """The sums of each row of values over the cells that share a position."""
    return values @ csr_array((np.ones(len(index), np.int64), (np.arange(len(index)), index)))
