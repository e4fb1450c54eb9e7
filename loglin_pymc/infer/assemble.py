"""From draws of the coefficients to the groups of a result."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Floats
from ..kernels.counts import replicate
from ..kernels.margins import log_probabilities, log_sums
from ..limits import MAX_RETURNED_VALUES, MAX_STORED_VALUES
from ..model.record import Record, plain
from ..table.cells import Cells
from ..workers import chunks, workers

type Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]  # dims and values, a row per draw


def stores_cells(cells: Cells, draws: int) -> bool:
    return draws * len(cells.counts) <= MAX_STORED_VALUES


def check_size(draws: int, width: int) -> None:
    if draws * width > MAX_RETURNED_VALUES:
        raise ValueError(
            f"{draws:,} draws of {width:,} parameters are more than the limit of "
            f"{MAX_RETURNED_VALUES:,} numbers. Ask for fewer draws=."
        )


def _cell_variables(record: Record, task: tuple[Floats, bool]) -> tuple[Floats, ...]:
    """At φ = 0, the log mean total of each stratum's observed cells; then log π and that of all."""
    beta, keep = task
    cells = record.cells
    log_pi, whole = log_probabilities(record, beta)
    seen = whole
    if cells.hidden.any():
        seen = whole + log_sums(log_pi, np.where(cells.observed, cells.stratum, -1), whole.shape[1])
    return (seen, log_pi, whole) if keep else (seen,)


def posterior_variables(
    record: Record,
    draws: Floats,
    wanted: Collection[str],
    rng: np.random.Generator,
    cores: int | None = None,
    progressbar: bool = False,
) -> Variables:
    """`beta` and `pi`, with `phi`, `mu` and a replicate `y` if wanted.

    Given β, the observed cells' mean total in a stratum is Gamma(N), which gives φ. Values for
    each cell are left out if there would be too many.
    """
    cells, width = record.cells, len(record.term_of)
    beta, keep = np.ascontiguousarray(draws[:, :width]), stores_cells(cells, len(draws))
    variables: Variables = {"beta": (("coefficient",), beta)}
    if cells.censored.any():
        variables["phi"] = (("stratum",), draws[:, width:] / np.sqrt(len(cells.counts)))
    if not keep and ("phi" in variables or "phi" not in wanted):
        return variables

    with workers(record, cores, progressbar=progressbar) as pool:
        tasks = [(beta[rows], keep) for rows in chunks(len(beta), len(cells.counts))]
        parts = pool.map(_cell_variables, tasks, "Cell probabilities")
    seen, *rest = map(np.concatenate, zip(*parts, strict=True))
    if "phi" in wanted and "phi" not in variables:
        variables["phi"] = (("stratum",), np.log(rng.gamma(cells.totals, size=seen.shape)) - seen)
    if keep:
        log_pi, whole = rest
        variables["pi"] = (cells.factors, np.exp(log_pi).reshape(-1, *cells.shape))
        if "mu" in wanted:
            log_mu = log_pi + (whole + variables["phi"][1])[:, np.maximum(cells.stratum, 0)]
            variables["mu"] = (cells.factors, np.exp(log_mu).reshape(-1, *cells.shape))
        if "y" in wanted:
            means = np.exp(variables["phi"][1] + seen)
            variables["y"] = as_observed(cells, replicate(cells, log_pi, means, rng))
    return variables


def as_observed(cells: Cells, counts: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Rows of counts along one dim, as ArviZ's predictive plots need them."""
    return ("observed_cell",), counts[:, cells.observed]


def observed_group(cells: Cells) -> xr.Dataset:
    seen = np.flatnonzero(cells.observed)
    return xr.Dataset({"y": ("observed_cell", cells.counts[seen])}, {"observed_cell": seen})


def labels(cells: Cells) -> dict[str, Any]:
    return {"observed_cell": np.flatnonzero(cells.observed)} | {
        name: plain(levels) for name, levels in cells.levels.items()
    }


def draws_group(variables: Variables, chains: int, coords: Any, **attrs: Any) -> xr.Dataset:
    """A group with chain and draw in front of each variable's own dims."""
    data = xr.Dataset(
        {
            name: (
                ("chain", "draw", *dims),
                values.reshape(chains, len(values) // chains, *values.shape[1:]),
            )
            for name, (dims, values) in variables.items()
        },
        attrs={
            "inference_library": "loglin_pymc",
            "inference_library_version": version("loglin_pymc"),
            **attrs,
        },
    )
    return data.assign_coords(
        {
            dim: plain(coords[dim]) if dim in coords else np.arange(size)
            for dim, size in data.sizes.items()
        }
    )
