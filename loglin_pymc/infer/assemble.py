"""From draws of a model's parameters to a result."""

from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Floats, Ints
from ..kernels.margins import log_sums
from ..labels import plain
from ..limits import MAX_RETURNED_VALUES, MAX_STORED_VALUES, chunks
from ..model.model import Model
from ..model.parts import Draws, Variables
from ..randomness import seeds
from ..table.cells import Cells, Kind
from ..table.grid import cell_labels, observed_name
from ..workers import workers

_VERSION = version("loglin_pymc")
_REPLICATED = 2**18  # draws times cells

# A log likelihood by cell or stratum would have `az.loo` leave out a whole one, and one by
# individual grows with the counts. It refuses a group of two variables, and lists their names.
_ADVICE = ("Call ll.loo(idata) in place of az.loo", "and pass its results to az.compare")


def advice() -> xr.Dataset:
    """The group `log_likelihood`, until `pm.compute_log_likelihood` replaces it."""
    return xr.Dataset(dict.fromkeys(_ADVICE, np.int8(0)))


def stores_cells(cells: Cells, draws: int) -> bool:
    return cells.grid.listed and draws * len(cells.counts) <= MAX_STORED_VALUES


def check_size(draws: int, width: int) -> None:
    if draws * width > MAX_RETURNED_VALUES:
        raise ValueError(
            f"{draws:,} draws of {width:,} parameters are more than the limit of "
            f"{MAX_RETURNED_VALUES:,} numbers. Ask for fewer draws=."
        )


def cell_variables(
    model: Model,
    parameters: Variables,
    wanted: Collection[str],
    rng: np.random.Generator,
    cores: int | None = None,
    progressbar: bool = False,
) -> Variables:
    """Those `wanted` of `phi`, `pi`, `mu` and a replicate `y`, bar any that would be too large.

    Where φ is not a parameter, it follows from the observed cells' mean total, which is Gamma(N).
    """
    cells, beta = model.cells, parameters["beta"][1]
    if not cells.grid.listed:
        return {}
    dims = {"phi": ("stratum",), "pi": cells.factors, "mu": cells.factors, "y": ("observed_cell",)}
    shapes = {
        "phi": cells.totals.shape,
        "pi": cells.shape,
        "mu": cells.shape,
        "y": (cells.observed.sum(),),
    }
    kept = list(dims) if stores_cells(cells, len(beta)) else ["phi"]
    out = {
        name: np.empty((len(beta), *shapes[name]), _count_type(cells) if name == "y" else float)
        for name in kept
        if name in wanted and name not in parameters
    }

    undrawn = set[str]()

    def fill(_: None, task: tuple[slice, int]) -> None:
        rows, rng = task[0], np.random.default_rng(task[1])
        own = {name: values[rows] for name, (_, values) in parameters.items()}
        log_pi, whole = model.log_probabilities(beta[rows], own)
        seen = whole  # at φ = 0, the log mean total of each stratum's observed cells
        if cells.hidden.any():
            seen = whole + log_sums(
                log_pi, np.where(cells.observed, cells.stratum, -1), whole.shape[1]
            )
        phi = (
            parameters["phi"][1][rows]
            if "phi" in parameters
            else np.log(rng.gamma(cells.totals, size=seen.shape)) - seen
        )
        if "phi" in out:
            out["phi"][rows] = phi
        if "pi" in out:
            np.exp(log_pi.reshape(-1, *cells.shape), out=out["pi"][rows])
        if "mu" in out:
            log_mu = log_pi + (whole + phi)[:, np.maximum(cells.stratum, 0)]
            np.exp(log_mu.reshape(-1, *cells.shape), out=out["mu"][rows])
        if "y" in out:
            draws = Draws(log_pi, np.exp(phi + seen), lambda: model.log_rates(own))
            if (counts := model.likelihood.replicate_counts(draws, rng)) is None:
                undrawn.add("y")
            else:
                out["y"][rows] = counts[:, cells.observed]

    if out:
        parts = chunks(len(beta), len(cells.counts))
        with workers(None, cores, progressbar=progressbar) as pool:
            pool.map(
                fill, list(zip(parts, seeds(rng, len(parts)), strict=True)), "Cell probabilities"
            )
    return {name: (dims[name], values) for name, values in out.items() if name not in undrawn}


def replicates(
    model: Model, variables: Variables, chains: int, rng: np.random.Generator, cores: int | None
) -> Variables:
    """A replicated table for each draw, or on a large table for the first draws of each chain."""
    by_chain = np.arange(len(variables["beta"][1])).reshape(chains, -1)
    if not stores_cells(model.cells, by_chain.size):
        return {}
    rows = by_chain[:, : max(_REPLICATED // (len(model.cells.counts) * chains), 50)].ravel()
    some = {
        name: (dims, v[rows]) for name, (dims, v) in variables.items() if name not in ("pi", "mu")
    }
    return cell_variables(model, some, ["y"], rng, cores)


def _count_type(cells: Cells) -> type:
    return np.int32 if cells.totals.sum() < 2**29 else np.int64


def assemble(
    data: xr.Dataset,
    groups: Mapping[str, Variables],
    chains: int,
    coords: Mapping[str, Any],
    observed: Mapping[str, tuple[tuple[str, ...], Ints | Floats]] | None = None,
    **attrs: Any,
) -> xr.DataTree:
    """The DataTree of some groups of draws, and of the model that `data` describes.

    The observed cells lie along one dim, as ArviZ's plots need. `observed` adds other variables.
    """
    labels: dict[Any, Any] = {**coords, **data.coords.variables}
    if "table_kind" in data:
        kind = data["table_kind"].values
        levels = {str(factor): data.get_index(factor) for factor in data["table_kind"].dims}
        seen = np.flatnonzero(kind == Kind.OBSERVED)
        labels["observed_cell"] = cell_labels(levels, seen)
        labels["table_unobserved"] = np.flatnonzero(kind == Kind.UNOBSERVED)
        counts = {"y": (("observed_cell",), data["table_counts"].values.ravel()[seen])}
    else:
        counts = {"row_count": (("table_row",), data["table_row_counts"].values)}
    attrs = {"inference_library": "loglin_pymc", "inference_library_version": _VERSION, **attrs}

    def labelled(
        variables: Mapping[str, tuple[tuple[str, ...], np.ndarray]], attrs: dict | None = None
    ) -> xr.Dataset:
        sizes = {
            d: n
            for dims, values in variables.values()
            for d, n in zip(dims, values.shape, strict=True)
        }
        own = {
            d: plain(np.asarray(labels[d])) if d in labels else np.arange(n)
            for d, n in sizes.items()
        }
        y = observed_name(data.dims)
        return xr.Dataset({y if n == "y" else n: v for n, v in variables.items()}, own, attrs)

    tree = {
        "observed_data": labelled({**counts, **(observed or {})}),
        "constant_data": data.copy(deep=True),
    }
    for group, variables in groups.items():
        if variables:
            by_chain = {
                name: (
                    ("chain", "draw", *dims),
                    rows.reshape(chains, len(rows) // chains, *rows.shape[1:]),
                )
                for name, (dims, rows) in variables.items()
            }
            tree[group] = labelled(by_chain, attrs)
    if "posterior" in tree:
        tree["log_likelihood"] = advice()
    return xr.DataTree.from_dict(tree)
