"""The one view of a result that every summary reads: its model, its draws and their margins."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Bools, Floats
from ..errors import listing, unknown
from ..infer.diagnostics import Mixing, indicator_mcse
from ..infer.outcome import CHAINS
from ..labels import factor_name
from ..latent.posterior import ClassPosterior
from ..model.model import Model, read_parts
from ..model.nesting import table_names
from ..pairwise.model import PairwiseModel
from ..pairwise.posterior import PairwisePosterior
from ..posterior.cells import margin_cells
from ..posterior.draws import SAMPLE_DIMS, DrawGroup, sample_sizes
from ..posterior.margins import Margins
from ..posterior.standardised import Standardised
from ..posterior.table import TablePosterior
from ..table.cells import Cells
from ..table.grid import RANDOM_OFFSET, observed_name
from ..terms.term import coefficient_labels, term_of
from .interval import CiProb, Interval

type Result = xr.DataTree | Posterior

_GROUPS = ("posterior", "mixture", "prior", "predictions")
_MOST_VALUES = 2**20  # draws times cells, beyond which a summary of every cell is thinned
_LEAST_DRAWS, _QUESTIONNAIRE_DRAWS = 600, 1000


class Posterior(DrawGroup):
    """Reads a group of a result. Whatever is computed from its draws goes through `margins`."""

    def __init__(
        self, idata: xr.DataTree, group: str, progressbar: bool, interval: Interval
    ) -> None:
        if not isinstance(idata, xr.DataTree):
            raise TypeError(
                "idata must be the DataTree that ll.sample, ll.average or pm.sample returned, not "
                f"a {type(idata).__name__}."
            )
        if "" not in (names := table_names(idata.children.get("constant_data", ()))):
            if names:
                raise ValueError(
                    f"This result has its tables in the submodels {listing(map(repr, names))}. "
                    f"Choose one with ll.submodel(idata, {names[0]!r})."
                )
            raise ValueError(
                "This result does not carry its table. Pass the whole result of ll.average, or of "
                "ll.sample or pm.sample on a factory's model."
            )
        self.idata, self.group, self.progressbar = idata, group, progressbar
        self.interval = interval
        saved, self.attrs = self.read("constant_data"), self.read("posterior").attrs
        self.model: Model | PairwiseModel
        self._margins_of: Callable[[Any, DrawGroup], Margins]
        if "table_simulated" in saved:
            self.model, self._margins_of = PairwiseModel(*read_parts(saved)), PairwisePosterior
            self._most_draws = _QUESTIONNAIRE_DRAWS
        else:
            model, observed = Model.from_dataset(saved), self.read("observed_data")
            if "table_random_offset" in saved:
                model = model.on_grid(offset=self._mean_offset(model.cells.factors))
            y = observed_name(model.cells.levels)
            self.model = model.observing(observed[y].values) if y in observed else model
            self._margins_of = Standardised if model.cells.study else ClassPosterior
            if model.cells.grid.listed:
                self._margins_of = TablePosterior.of
            self._most_draws = max(_MOST_VALUES // len(model.predictor.cell_order), _LEAST_DRAWS)
        self.cells, self.terms = self.model.cells, self.model.terms
        if "population" in (own := self.read(group)):
            self.cells = margin_cells(self.cells, list(map(str, own["population"].dims)))
        self.factors = self.cells.factors

    @classmethod
    def of(
        cls,
        idata: Result,
        group: str = "posterior",
        progressbar: bool = True,
        ci_prob: CiProb = None,
    ) -> "Posterior":
        """A Posterior keeps the progress bar and the interval of the call that made it."""
        if not isinstance(idata, Posterior):
            return cls(idata, group, progressbar, Interval.of(ci_prob))
        if idata.group == group:
            return idata
        return cls(idata.idata, group, idata.progressbar, idata.interval)

    def _mean_offset(self, factors: tuple[str, ...]) -> Floats:
        """It stands for a random offset wherever one number is needed for a cell."""
        for group in (self.group, "posterior", "prior"):
            if RANDOM_OFFSET in (data := self.read(group)):
                return DrawGroup(data, factors, {}, False).rows(RANDOM_OFFSET).mean(axis=0)
        raise ValueError(f"This result has no draws of `{RANDOM_OFFSET}`. Sample with it.")

    @cached_property
    def margins(self) -> Margins:
        draws = DrawGroup(self.data, self.factors, self.attrs, self.progressbar)
        if "population" in self.data:
            return TablePosterior(self.cells, draws, self.rows("population"))
        return self._margins_of(self.model, draws)

    def table_model(self, call: str) -> Model:
        """The model, for a call that needs every cell."""
        self.cells.grid.require_cells(call)
        return cast(Model, self.model)

    def every_cell(self, call: str, *instead: str) -> TablePosterior:
        self.cells.grid.require_cells(call, *instead)
        return self.margins.table(self.factors)

    def read(self, name: str) -> xr.Dataset:
        return self.idata[name].to_dataset() if name in self.idata.children else xr.Dataset()

    @cached_property
    def data(self) -> xr.Dataset:  # type: ignore[override]
        data, group = self.read(self.group), self.group
        if group not in self.idata.children:
            if group == "predictions":
                raise ValueError(
                    "This result has no predictions. Call ll.predict_population first."
                )
            present = [g for g in _GROUPS if g in self.idata.children]
            raise ValueError(f"This result has no group {group!r}. It has: {listing(present)}.")
        if not {"beta", "pi", "population"} & set(data):
            raise ValueError(f"The result's {group} has neither `pi` nor `beta`. Sample with both.")
        if not all(data.sizes.get(dim, 1) for dim in SAMPLE_DIMS):
            raise ValueError(f"The result's {group} has no draws left. Select at least one.")
        if "included" in data.coords and "beta" in data:  # it leaves out the terms that no draw has
            labels = pd.Index(coefficient_labels(self.terms))
            ever = data["included"].any(list(sample_sizes(data))).values[term_of(self.terms)]
            if labels[ever].isin(data.get_index("coefficient")).all():
                return data.reindex(coefficient=labels, fill_value=0.0, copy=False)
        return data

    @cached_property
    def models(self) -> xr.Dataset:
        """The `models` group, which for a single model is made up on the spot."""
        if "models" in self.idata.children:
            return self.read("models")
        if "included" in self.read("posterior"):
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

    def _with(self, data: xr.Dataset) -> "Posterior":
        other = copy(self)
        other.data, other.sizes = data, sample_sizes(data)
        vars(other).pop("margins", None)
        return other

    @cached_property
    def mixture(self) -> "Posterior":
        """The draws from all the models, where those of the estimates are from only some."""
        if "mixture" not in self.idata.children:
            return self
        other = self._with(self.read("mixture"))
        other.group = "mixture"
        return other

    @property
    def from_chains(self) -> bool:
        """Whether the probabilities of models are their shares of the draws."""
        return self.attrs.get("method") in CHAINS

    def share_error(self, marks: Bools) -> Floats:
        """The standard error of the share of draws that each column marks."""
        return indicator_mcse(self.by_chain(marks), self.attrs.get("simulation_error", 0))

    def thinned(self, draws: int | None = None) -> "Posterior":
        """Itself, or with its draws cut towards this many: by default, if the table is large."""
        step = len(self) // (draws or self._most_draws)
        if step <= 1:
            return self
        return self._with(self.data.isel({list(self.sizes)[-1]: slice(None, None, step)}))

    def at(self, draw: int) -> "Posterior":
        """One of its draws, counted chain after chain."""
        place = np.unravel_index([draw], list(self.sizes.values()))
        return self._with(self.data.isel(dict(zip(self.sizes, place, strict=True))))

    def having(self, t: int) -> "Posterior":
        """Itself, or those of its draws that have term t, as one chain."""
        if "included" not in self.data or (has := self.rows("included")[:, t] > 0).all():
            return self
        if not has.any():
            raise ValueError(f"No draw has {self.terms[t]}. Sample a model that has it.")
        beta = self.rows("beta")[None, has]
        return self._with(xr.Dataset({"beta": (("chain", "draw", "coefficient"), beta)}))

    @cached_property
    def mixing(self) -> Mixing:
        derived = {"pi", "mu"} if "beta" in self.data else {"mu"}
        variables = (
            self.by_chain(self.rows(str(name)))
            for name, variable in self.data.data_vars.items()
            if name not in derived and set(self.sizes) <= set(variable.dims)
        )
        found = Mixing.of(variables, int(np.sum(self.read("sample_stats").get("diverging", 0))))
        return replace(found, effective_draws=min(found.effective_draws, len(self)))

    @property
    def converged(self) -> bool:
        return bool(self.attrs["converged"]) if "converged" in self.attrs else self.mixing.converged


def factor_names(names: Any, cells: Cells, argument: str) -> list[str]:
    """One factor's name or several, checked."""
    several = isinstance(names, Iterable) and not isinstance(names, str)
    listed = [] if names is None else [*map(factor_name, names if several else [names])]
    for name in listed:
        if name not in cells.factors:
            raise unknown(f"factor in {argument}", name, cells.factors)
    return listed


def check_distinct(**arguments: list[str]) -> None:
    named = [name for names in arguments.values() for name in names]
    if twice := sorted({name for name in named if named.count(name) > 1}):
        raise ValueError(f"{listing(twice)} may appear only once in {listing(arguments)}.")
