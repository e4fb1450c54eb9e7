"""The one path from a posterior to a comparison of levels, within strata or pooled over them.

Every pooled measure is Mantel and Haenszel's, applied to each draw of the expected counts. So it
agrees with theirs in a large sample, and is the common value where the strata do not differ.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...arrays import Bools, Floats, Ints
from ...errors import listing, unknown
from ...labels import factor_name, positions
from ...posterior.cells import OverRows
from ...posterior.standardised import Standardised
from ...table.cells import Cells
from ...table.grid import RANDOM_OFFSET
from ...table.reference import reference_level
from ...table.unanswered import unanswered
from ..posterior import Posterior, check_distinct, factor_names
from . import regression
from .design import with_design_effect

ROUNDING = 1e-11  # a log ratio below this is one that the draw's model makes zero


class Versus(NamedTuple):
    """The levels of a factor, each with the level that it is compared with."""

    factor: str
    level: Ints
    base: Ints
    labels: list[str]

    @classmethod
    def of(cls, cells: Cells, factor: str, reference: Any = None) -> "Versus":
        levels = cells.levels[factor]
        if len(levels) < 2:
            raise ValueError(f"{factor!r} has only one level, so there is nothing to compare.")
        if reference is None and cells.study and factor in cells.study.numbers:
            return cls(factor, np.zeros(1, np.int64), np.zeros(1, np.int64), ["per unit"])
        if reference is None:
            at = reference_level(cells, factor)
        else:
            at = positions(levels, [reference])[0]
        if at < 0 and reference != "previous":
            raise unknown(f"level of {factor} in reference=", reference, [*levels, "previous"])
        if at < 0 and is_alphabetical(cells, factor):
            ordered_scores(cells, [factor], "reference='previous'")
        level = np.delete(np.arange(len(levels)), max(at, 0))
        base = level - 1 if at < 0 else np.full(len(level), at)
        labels = [f"{levels[i]} vs {levels[j]}" for i, j in zip(level, base, strict=True)]
        return cls(factor, level, base, labels)

    @classmethod
    def among(cls, cells: Cells, factor: str, used: Ints, base: int) -> "Versus":
        """Some of the levels, each against one of them."""
        _, level, bases, labels = cls.of(cells, factor, cells.levels[factor][base])
        kept = np.isin(level, used)
        return cls(factor, level[kept], bases[kept], list(compress(labels, kept)))


def ordered_scores(cells: Cells, factors: Sequence[str], purpose: str) -> dict[str, Floats]:
    """The scores of those of some factors that have an order. It is an error if none has."""
    found = {f: scores for f in factors if (scores := cells.grid.scale(f)) is not None}
    if not found:
        raise ValueError(
            f"{purpose} needs the order of the levels of {factors[0]!r} "
            f"({listing(cells.levels[factors[0]])}), and text carries none. List them in order "
            f"when you make the table, with {declaration(factors)}."
        )
    return found


def is_alphabetical(cells: Cells, factor: str) -> bool:
    """Whether nobody chose which level follows which, not even by listing them in the data."""
    return cells.grid.scale(factor) is None and cells.levels[factor].is_monotonic_increasing


def declaration(factors: Sequence[str]) -> str:
    pair = f"{tuple(factors)}: ll.Square" if len(factors) > 1 else f"{factors[0]!r}: ll.Ordinal"
    return f"symmetry={{{pair}([...])}}"


def baseline(cells: Cells, factor: str) -> Versus:
    """Against the default reference, without the levels of which only the prior would speak."""
    if cells.study and factor in cells.study.numbers:
        return Versus.of(cells, factor)
    seen = cells.has_data(factor)
    used = np.flatnonzero(seen | (seen.sum() < 2))
    return Versus.among(cells, factor, used, reference_level(cells, factor))


def _existing(cells: Cells, rows: Versus, columns: Versus) -> list[Versus]:
    """If each odds ratio meets a structural zero: those against the cell that leaves the most."""
    if cells.possible.all():
        return [rows, columns]
    down, across = (np.r_[each.base[0], each.level] for each in (rows, columns))
    axes = [cells.factors.index(each.factor) for each in (rows, columns)]
    possible = np.moveaxis(cells.possible.reshape(cells.shape), axes, (-2, -1))
    there = possible[..., down[:, None], across].reshape(-1, len(down), len(across)).astype(float)
    flat = there.sum(axis=1, keepdims=True) + there.sum(axis=2, keepdims=True) - 1
    rectangles = (there * (there @ there.swapaxes(1, 2) @ there - flat)).sum(axis=0)
    if rectangles[0, 0]:
        return [rows, columns]
    i, j = np.unravel_index(rectangles.argmax(), rectangles.shape)
    return [
        Versus.among(cells, rows.factor, down, down[i]),
        Versus.among(cells, columns.factor, across, across[j]),
    ]


def compared(cells: Cells, factors: Sequence[str], reference: Any) -> list[Versus]:
    """The comparisons that `reference=` asks for. A lone level serves any factor that has it."""
    if isinstance(reference, tuple | list):
        raise TypeError("reference= takes a level, 'previous', or a mapping from factor to either.")
    if not isinstance(reference, Mapping):
        owners = [f for f in factors if positions(cells.levels[f], [reference])[0] >= 0]
        reference = dict.fromkeys(owners or factors, reference)
    reference = {factor_name(name): level for name, level in reference.items()}
    if strangers := [name for name in reference if name not in factors]:
        raise unknown("factor in reference=", strangers[0], factors)
    return [Versus.of(cells, factor, reference.get(factor)) for factor in factors]


# From log counts (by draw, each compared factor, given level and stratum) and the log exposures
# to values by draw, each compared factor and given level.
type Measure = Callable[[Floats, Floats, Sequence[Versus]], Floats]


@dataclass(frozen=True)
class Contrast:
    """A measure of some factors, at each level of `given`, pooled over the strata of `adjust`."""

    measure: Measure
    outcome: list[str]  # has a value at each level
    versus: list[Versus]
    given: list[str]
    adjust: list[str]

    @classmethod
    def of(
        cls,
        measure: Measure,
        cells: Cells,
        compare: dict[str, str],
        given: Any,
        adjust: Any,
        reference: Any,
        outcome: str | None = None,
    ) -> "Contrast":
        """A contrast from the user's arguments, checked. `compare` has the factors by argument."""
        arguments: dict[str, Any] = {} if outcome is None else {"outcome": [outcome]}
        arguments |= {argument: [factor] for argument, factor in compare.items()}
        arguments |= {"given": given, "adjust": adjust}
        named = {key: factor_names(names, cells, f"{key}=") for key, names in arguments.items()}
        check_distinct(**named)
        versus = compared(cells, [named[argument][0] for argument in compare], reference)
        return cls(measure, named.get("outcome", []), versus, named["given"], named["adjust"])

    @classmethod
    def adjusted(
        cls, measure: Measure, cells: Cells, versus: list[Versus], outcome: Sequence[str] = ()
    ) -> "Contrast":
        """The contrast that pools over every other factor."""
        if measure is odds_ratio:
            versus = _existing(cells, *versus)
        named = {*outcome, *(each.factor for each in versus)}
        named.update(cells.study.outcomes if cells.study else ())  # one is no confounder of another
        rest = [f for f, levels in cells.levels.items() if len(levels) > 1 and f not in named]
        return cls(measure, list(outcome), versus, [], rest)

    @property
    def axes(self) -> list[list[str]]:
        factors = [*self.outcome, *(versus.factor for versus in self.versus)]
        return [*([factor] for factor in factors), self.given, self.adjust]

    @property
    def asked(self) -> regression.Asked:
        name = self.measure.__name__
        return regression.Asked(name, self.outcome, self.versus, self.given, self.adjust)

    def coords(self, cells: Cells) -> dict[str, Any]:
        coords: dict[str, Any] = {factor: cells.levels[factor] for factor in self.outcome}
        coords |= {versus.factor: versus.labels for versus in self.versus}
        return coords | {factor: cells.levels[factor] for factor in self.given}

    def uninformed(self, cells: Cells) -> Bools:
        """The entries that involve a group in which nobody answered. `given` is the last axis."""
        compared = [versus.factor for versus in self.versus]
        named = self.outcome + compared
        found = unanswered(cells, named + self.given, self.outcome or compared)
        found = found.reshape(*found.shape[: len(named)], -1)
        for axis, versus in enumerate(self.versus, len(self.outcome)):
            found = found.take(versus.level, axis) | found.take(versus.base, axis)
            if len(versus.labels) < len(versus.level):  # a slope needs only two of its levels
                found = (~found).sum(axis, keepdims=True) < 2
        return found


def evaluate(posterior: Posterior, contrasts: Sequence[Contrast]) -> list[xr.DataArray]:
    """Draws of contrasts that all use the same factors, from one pass over that margin."""
    cells = posterior.cells
    factors = [f for f in cells.factors if any(f in axis for axis in contrasts[0].axes)]
    if isinstance(margins := posterior.margins, Standardised):
        if not all(regression.is_tabular(margins, each.asked) for each in contrasts):
            found = [(each, regression.compare(margins, each.asked)) for each in contrasts]
            return [posterior.labelled(d, c.coords(cells), c.asked.measure) for c, d in found]
    elif contrasts[0].adjust and (over_rows := margins.over_rows(factors)):
        return [_over_rows(posterior, over_rows, contrast) for contrast in contrasts]
    exposure = posterior.margins.log_exposure(factors)
    if posterior.group == "predictions" or not cells.has_exposure:  # counts compare as they are
        exposure = np.where(np.isinf(exposure), exposure, 0)
    coords = [contrast.coords(cells) for contrast in contrasts]
    widths = [prod(map(len, dims.values())) for dims in coords]
    posterior.check_size(sum(widths))

    places = np.arange(exposure.size).reshape(exposure.shape)
    layouts = [  # gathering by index is far quicker than transposing many short axes
        places.transpose([factors.index(f) for axis in contrast.axes for f in axis]).reshape(
            [prod(len(cells.levels[f]) for f in axis) for axis in contrast.axes]
        )
        for contrast in contrasts
    ]
    exposures = [exposure.take(layout)[None] for layout in layouts]

    def measure(logs: Floats) -> Floats:
        flat = logs.reshape(len(logs), -1)
        with np.errstate(all="ignore"):
            values = [
                contrast.measure(flat.take(layout, axis=1), own, contrast.versus)
                for contrast, layout, own in zip(contrasts, layouts, exposures, strict=True)
            ]
        return np.hstack([each.reshape(len(logs), -1) for each in values])

    if RANDOM_OFFSET in posterior.data:
        table = posterior.margins.table(factors)
        values = measure(table.log_margin(factors) - table.exposure_drift(factors))
    else:
        values = posterior.margins.log_margin(factors, measure)
    parts = np.split(values, np.cumsum(widths)[:-1], axis=1)
    draws = [
        posterior.labelled(rows, dims, contrast.measure.__name__, contrast.uninformed(cells))
        for contrast, dims, rows in zip(contrasts, coords, parts, strict=True)
    ]
    return draws if draws[1:] else [with_design_effect(draws[0], posterior, factors, measure)]


def _over_rows(posterior: Posterior, over_rows: OverRows, contrast: Contrast) -> xr.DataArray:
    """Pooled over simulated rows. With two-way terms alone, they all have the same odds ratios."""
    cells, axes = posterior.cells, contrast.axes[:-1]
    shape = [prod(len(cells.levels[f]) for f in axis) for axis in axes]

    def measure(logs: Floats) -> Floats:
        logs = logs.reshape(len(logs), *shape, -1)
        return contrast.measure(logs, np.zeros_like(logs[:1]), contrast.versus)

    factors = [factor for axis in axes for factor in axis]
    rows = over_rows(factors, measure, contrast.measure is odds_ratio)
    return posterior.labelled(
        rows, contrast.coords(cells), contrast.measure.__name__, contrast.uninformed(cells)
    )


def odds_ratio(logs: Floats, exposure: Floats, versus: Sequence[Versus]) -> Floats:
    """Σ ad/n over Σ bc/n, of rates where there are exposures."""
    rows, columns = versus

    def corners(values: Floats) -> list[Floats]:
        halves = [values.take(at, axis=1) for at in (rows.level, rows.base)]
        return [half.take(at, axis=2) for half in halves for at in (columns.level, columns.base)]

    def cross(values: Floats) -> Floats:
        a, b, c, d = corners(values)
        return a - b - c + d

    offset = cross(exposure)  # not finite in a stratum where one of the four cannot occur
    if logs.shape[-1] == 1:  # with nothing to pool, logs spare a tiny count from underflow
        return _ratio(np.where(np.isfinite(offset), cross(logs) - offset, np.nan)[..., 0])
    a, b, c, d = corners(np.exp(logs))
    n = a + b + c + d + 1e-300
    up, down = (np.where(np.isfinite(offset), np.exp(sign * offset / 2), 0) for sign in (-1, 1))
    return _ratio(np.log((a * d / n * up).sum(axis=-1) / (b * c / n * down).sum(axis=-1)))


def risk_ratio(logs: Floats, _: Floats, versus: Sequence[Versus]) -> Floats:
    exposed, unexposed = _risks(logs, *versus)
    return _ratio(np.log(exposed / unexposed))


def risk_difference(logs: Floats, _: Floats, versus: Sequence[Versus]) -> Floats:
    difference = np.subtract(*_risks(logs, *versus))
    return np.where(abs(difference) < 1e-14, 0, difference)


def rate_ratio(logs: Floats, exposure: Floats, versus: Sequence[Versus]) -> Floats:
    sizes = np.exp(exposure - exposure.max())
    exposed, unexposed = _balanced(np.exp(logs)[:, None], sizes[:, None], *versus)
    return _ratio(np.log(exposed / unexposed))


def _risks(logs: Floats, exposure: Versus) -> list[Floats]:
    events = np.exp(logs)
    return _balanced(events, events.sum(axis=1, keepdims=True), exposure)


def _balanced(events: Floats, sizes: Floats, exposure: Versus) -> list[Floats]:
    """Events per unit of size in both groups, with each stratum weighted by n₁n₀ / (n₁ + n₀)."""
    groups = exposure.level, exposure.base
    weights = 1 / (1 / sizes[:, :, exposure.level] + 1 / sizes[:, :, exposure.base])
    return [pooled(events[:, :, at] / sizes[:, :, at], weights) for at in groups]


def pooled(values: Floats, weights: Floats) -> Floats:
    """The weighted mean over the last axis, among the strata in which there is a value."""
    weights = weights * ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return (np.where(weights > 0, values, 0) * weights).sum(axis=-1) / weights.sum(axis=-1)


def standardised(values: Floats, weights: Floats) -> Floats:
    """As `pooled`, over the strata that all the groups along the axis before them share."""
    lacking = np.isnan(values)
    shared = ~(lacking & ~lacking.all(axis=-1, keepdims=True)).any(axis=-2, keepdims=True)
    return pooled(values, weights * shared)


def _ratio(logs: Floats) -> Floats:
    return np.exp(np.where(abs(logs) < ROUNDING, 0, logs))
