"""A report's ratios, each beside its classical estimate: as a sentence, a table or a forest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...arrays import Floats
from ...posterior.draws import sample_sizes
from ...results.effects.contrasts import Contrast, evaluate
from ...results.effects.textbook import Classical, Textbook
from ...results.effects.trends import ordered_factors
from ...results.interval import Interval
from ...results.posterior import Posterior
from ...results.summaries import effect_ranks, labelled_summary, largest
from .. import plots
from ..text import Picture, Tabular, estimate, few, number, paragraph, ratio, tabular, with_interval

HOLLOW = "A hollow marker's interval includes 1."
CLASSICAL = ["classical", "classical_lower", "classical_upper"]
_MUCH, _NOTICEABLY = np.log(1.25), 0.1  # two log ratios apart, and that as a share of one of them


@dataclass(frozen=True)
class Ratios:
    contrast: Contrast
    draws: xr.DataArray
    interval: Interval
    classical: Classical | None

    @property
    def measure(self) -> str:
        return str(self.draws.name).replace("_", " ")

    @property
    def dims(self) -> list[str]:
        return [str(dim) for dim in self.draws.dims if dim not in sample_sizes(self.draws)]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The `labelled_summary`, with the classical `method` and its values."""
        defined = self.draws.notnull().all(list(sample_sizes(self.draws))).values.ravel()
        method, values = self.classical or ("", np.full((3, len(defined)), np.nan))
        columns = dict(zip(CLASSICAL, values.reshape(3, -1)[:, defined], strict=True))
        return labelled_summary(self.draws, self.interval).assign(method=method, **columns)

    @property
    def finite(self) -> pd.DataFrame:
        """Those that no structural zero makes 0 or infinite."""
        return self.frame[self.frame["median"].between(0, np.inf, "neither")]

    def at(self, factor: str, positions: Sequence[int] | np.ndarray) -> "Ratios":
        classical = self.classical and self.classical._replace(
            values=self.classical.values.take(positions, axis=1 + self.dims.index(factor))
        )
        return replace(self, draws=self.draws.isel({factor: positions}), classical=classical)


class Estimator:
    """Works out the ratios of one report. Those of one outcome share a regression."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.ordered = posterior, ordered_factors(posterior)
        self.textbook = Textbook(
            posterior.cells, self.ordered, posterior.interval, posterior.margins
        )

    def __call__(self, contrasts: Sequence[Contrast], outcome: str | None = None) -> list[Ratios]:
        margins = {frozenset(f for axis in each.axes for f in axis) for each in contrasts}
        batches = [contrasts] if len(margins) == 1 else [[each] for each in contrasts]
        draws = [each for batch in batches for each in evaluate(self.posterior, batch)]
        interval = self.posterior.interval
        return [
            Ratios(
                each, own, interval, self.textbook.estimate(each, outcome or self._response(each))
            )
            for each, own in zip(contrasts, draws, strict=True)
        ]

    def _response(self, contrast: Contrast) -> str:
        """Of a pair, the one that was free to vary, or else the one with fewer levels."""
        cells, factors = self.posterior.cells, [each.factor for each in contrast.versus]
        return min(factors, key=lambda f: (cells.grid.is_fixed(f), len(cells.levels[f])))


def leading(ratios: Sequence[Ratios], preferred: Any) -> Ratios | None:
    """The one that has the ratio furthest from 1, if any is defined."""
    sizes = np.array([abs(np.log(each.finite["median"])).max() for each in ratios])
    if np.isnan(sizes).all():
        return None
    return ratios[np.lexsort([sizes, preferred, ~np.isnan(sizes)])[-1]]


def most_marked(ratios: Ratios) -> pd.DataFrame:
    return ratios.finite[effect_ranks(ratios.finite["median"], ratios=True) == 0]


def compared(ratios: Ratios, parts: Sequence[str]) -> tuple[str, str]:
    """From the parts of a row's label: `risk ratio of ill = yes`, and `arm (new vs old)`."""
    labels = {f: part.removeprefix(f"{f}: ") for f, part in zip(ratios.dims, parts, strict=False)}
    risks = "".join(f" of {f} = {labels.pop(f)}" for f in ratios.contrast.outcome)
    named = [f"{f} ({label})" for f, label in labels.items() if f not in ratios.contrast.given]
    return ratios.measure + risks, " and ".join(named)


def adjustment(posterior: Posterior, contrast: Contrast) -> str:
    """What a ratio allows for, in a few words. With no other factor there is nothing to say."""
    named = {f for axis in contrast.axes for f in axis}
    rest = [f for f, levels in posterior.cells.levels.items() if len(levels) > 1 and f not in named]
    if not contrast.adjust:
        return f"not adjusted for {few(rest, 'the other factors')}" if rest else ""
    return f"adjusted for {few(contrast.adjust, '' if rest else 'the other factors')}"


def in_words(posterior: Posterior, ratios: Ratios, alone: bool) -> str:
    """The ratio that is furthest from 1, and which way it points."""
    row = next(most_marked(ratios).itertuples())
    if not alone and row.median == 1:
        return f"Each {ratios.measure} has a median of exactly 1."
    (measure, levels), adjusted = (
        compared(ratios, row.Index),
        adjustment(posterior, ratios.contrast),
    )
    value = estimate(row, True, posterior.interval.short_name)
    if alone:
        return f"The {measure} for {levels}{adjusted and f', {adjusted},'} is {value}."
    return f"The most marked {measure} is {value}, for {levels}{adjusted and f', {adjusted}'}."


def of_classical(ratios: Ratios) -> str:
    """What the classical method gives for the ratio that is furthest from 1."""
    row = most_marked(ratios)
    return paragraph(
        beside(row["method"].item(), row[CLASSICAL].to_numpy()[0]), of_differences(row)
    )


def beside(method: str, values: Sequence[float] | Floats, ratios: bool = True) -> str:
    if not method:
        return ""
    if np.isnan(values[0]):
        return f"No classical estimate exists, from {method}, as some cells are empty."
    if np.isnan(values[1]):
        method += " with the survey's weights"
    return f"The classical estimate, from {method}, is {classical_text(values, ratios)}."


def classical_text(values: Sequence[float] | Floats, ratios: bool = True) -> str:
    if np.isnan(values[0]):
        return "none exists"
    if np.isnan(values[1]):
        return ratio(values[0]) if ratios else number(values[0])
    return with_interval(list(values), ratios)


def label(parts: Sequence[str]) -> str:
    return " × ".join(filter(None, parts))


def of_differences(frame: pd.DataFrame) -> str:
    """Names the estimates that are far from their classical ones, the furthest first."""
    frame = frame[frame["median"].between(0, np.inf, "neither")]
    theirs = np.log(frame["classical"])
    gap = abs(np.log(frame["median"]) - theirs)
    outside = ~frame["classical"].between(frame["lower"], frame["upper"])
    far = ((gap > _MUCH) | (outside & (gap > _NOTICEABLY * abs(theirs)))).to_numpy()
    if not far.any():
        return ""
    worst = next(frame[far].iloc[[gap[far].argmax()]].itertuples())
    where = ""
    if len(frame) > 1:
        where = f" for {label(own_parts(frame, worst.Index))}"
        where = f" in {far.sum()} rows, most{where}" if far.sum() > 1 else where
        where += f" ({ratio(worst.median)} against {ratio(worst.classical)})"
    shrunk = abs(np.log(worst.median)) < abs(np.log(worst.classical))
    cause = "The prior pulls a ratio that rests on few counts towards 1"
    cause = cause if shrunk else "The model smooths sparse counts"
    return (
        f"The two estimates differ much{where}. {cause}, and the methods may weigh strata "
        "differently."
    )


def own_parts(frame: pd.DataFrame, parts: Sequence[str]) -> list[str]:
    """Of a row's label, the parts that some other row lacks."""
    return [part for part in parts if not all(part in row for row in frame.index)] or list(parts)


def classical_column(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Under a heading that names its method. It is empty if there is no such estimate."""
    if not (methods := list(dict.fromkeys(filter(None, frame["method"])))):
        return {}
    heading = f"From {methods[0] if len(methods) == 1 else 'logistic regression'}"
    rows = zip(frame["method"], frame[CLASSICAL].to_numpy(), strict=True)
    weighted = frame["classical"].notna().any() and frame["classical_lower"].isna().all()
    return {heading + ", weighted" * int(weighted): [m and classical_text(v) for m, v in rows]}


def table(frame: pd.DataFrame, measure: str, interval: Interval) -> Tabular:
    shared = [part for part in frame.index[0] if part not in own_parts(frame, frame.index[0])]
    columns = {
        label(shared) or "Comparison": [label(own_parts(frame, row)) for row in frame.index],
        f"{measure.capitalize()} ({interval.short_name})": [
            estimate(row, True) for row in frame.itertuples()
        ],
    } | classical_column(frame)
    return tabular(columns)


def main_rows(ratios: Sequence[Ratios], rows: int) -> pd.DataFrame:
    """The largest of each, and if they are too many for that, of those with the largest."""
    sizes = pd.Series([abs(np.log(each.finite["median"])).max() for each in ratios])
    kept = sorted(sizes.fillna(-1).nlargest(rows).index)
    frame = largest([ratios[i].frame for i in kept], rows)
    frame.attrs["omitted"] = sum(len(each.frame) for each in ratios) - len(frame)
    return frame


def forest(ratios: Sequence[Ratios], frame: pd.DataFrame, caption: str) -> Picture:
    name, interval = str(ratios[0].draws.name), ratios[0].interval
    return Picture(
        paragraph(caption, HOLLOW), lambda ax: plots.draw_forest(frame, interval, name, True, ax=ax)
    )
