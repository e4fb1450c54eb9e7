"""What a report is made of, and how that is written: numbers that claim no more than is known."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any
from unicodedata import category

from ..errors import listing

NO_ANSWER = "rests on no answer"

_MOST_NAMED = 4
_WIDTH = 100
_GAP = "  "
_NARROWEST = 16  # letters, for a column of labels


@dataclass(frozen=True)
class Tabular:
    """A table of text. Its first `labels` columns hold words, and the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1


@dataclass(frozen=True)
class Bullets:
    lead: str
    items: Sequence[str]


@dataclass(frozen=True)
class Picture:
    """A figure, which is drawn only for a page."""

    caption: str
    plot: Callable[[Any], object]  # draws on the Axes


@dataclass(frozen=True)
class Code:
    """Lines to paste, which are never wrapped."""

    lines: Sequence[str]


type Element = str | Tabular | Bullets | Code | Picture


def probability(value: float, draws: float = math.inf) -> str:
    """Three decimals, but never 0 or 1, nor nearer to them than so many draws can tell."""
    least = min(max(math.ceil(1000 / draws), 1), 500) / 1000
    if value < least:
        return f"<{least:.3f}"
    return f">{1 - least:.3f}" if value > 1 - least else f"{value:.3f}"


def standard_error(value: float) -> str:
    if not math.isfinite(value):
        return "unknown"
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"


def number(value: float) -> str:
    """Three significant figures, or a whole number from 100 up."""
    if 99.95 <= abs(value) < 1e13:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def ratio(value: float) -> str:
    """`1` is exactly 1. Any other value has the digits that tell it from 1."""
    if value == 1:
        return "1"
    if abs(value - 1) < 0.005:
        return f"{value:.{math.ceil(-math.log10(abs(value - 1)))}f}"
    return number(value)


def first(frame: Any) -> Any:
    return next(frame.itertuples())


def estimate(row: Any, ratios: bool = False, interval: str = "") -> str:
    """A row's `median`, with its `lower` and `upper`: `1.43 (1.15 to 1.76)`."""
    return with_interval([row.median, row.lower, row.upper], ratios, interval) + mark(row)


def mark(row: Any) -> str:
    """What follows an estimate that no answer informs. A row from another frame may hold NaN."""
    return f" [{NO_ANSWER}]" * int(getattr(row, "uninformed", False) == 1)


def with_interval(values: Sequence[float], ratios: bool, interval: str = "") -> str:
    middle, lower, upper = map(ratio if ratios else number, values)
    if ratios and 0 < values[2] - values[1] < 0.05:  # as of a trend: two decimals would blur it
        middle, lower, upper = (f"{v:.3f}" if 1.005 <= v < 10 else ratio(v) for v in values)
    return f"{middle} ({interval}{' ' * bool(interval)}{lower} to {upper})"


def bayes_factor(value: float) -> str:
    """Two figures, and no more extreme than a chain of ordinary length can tell."""
    if math.isnan(value):
        return "unknown"
    return ">100" if value > 99.5 else "<0.01" if value < 0.01 else f"{value:.2g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def few(names: Sequence[str], instead: str = "") -> str:
    """The names, unless they are too many for a sentence."""
    return (
        joined(names) if len(names) <= _MOST_NAMED else instead or listing(names, _MOST_NAMED - 1)
    )


def tabular(columns: Mapping[str, Sequence[str]], labels: int = 1) -> Tabular:
    return Tabular(list(columns), list(zip(*columns.values(), strict=True)), labels)


def paragraph(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def as_text(element: str | Tabular | Bullets | Code) -> str:
    match element:
        case Code(lines):
            return "\n".join(f"{_GAP}{printable(line)}" for line in lines)
        case Tabular():
            return _columns(element)
        case Bullets(lead, items):
            return "\n".join([_filled(lead), *(_filled(item, "  - ") for item in items)])
    return _filled(element)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey and a document cannot hold."""
    return "".join(c if c.isprintable() or category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _filled(text: str, bullet: str = "") -> str:
    return bullet + ("\n" + " " * len(bullet)).join(_wrap(printable(text), _WIDTH - len(bullet)))


def _columns(table: Tabular) -> str:
    """Aligned columns. The widest column of labels wraps, so that the rows fit."""
    rows = [[printable(text) for text in row] for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widest = widths.index(max(widths[: table.labels]))
    excess = sum(widths) + len(_GAP) * len(widths) - _WIDTH
    room = max(widths[widest] - excess, _NARROWEST)
    lines = [
        line
        for row in rows
        for line in zip_longest(
            *(_wrap(text, room) if i == widest else [text] for i, text in enumerate(row)),
            fillvalue="",
        )
    ]
    widths[widest] = max(len(line[widest]) for line in lines)
    aligns = "<" * table.labels + ">" * (len(widths) - table.labels)
    return "\n".join(
        "".join(map(f"{_GAP}{{:{{}}{{}}}}".format, line, aligns, widths)).rstrip() for line in lines
    )
