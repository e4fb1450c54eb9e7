"""A report's sections as plain text."""

import textwrap
from itertools import zip_longest

from .sections import Block, Grid, Points

_WIDTH = 100
_GAP = "  "
_NARROWEST = 16  # letters, for a column of labels


def as_text(block: Block) -> str:
    match block:
        case Grid():
            return _grid(block)
        case Points(lead, items):
            return "\n".join([_filled(lead), *(_filled(item, "  - ") for item in items)])
    return _filled(block)


def _printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _filled(text: str, bullet: str = "") -> str:
    return bullet + ("\n" + " " * len(bullet)).join(_wrap(_printable(text), _WIDTH - len(bullet)))


def _grid(grid: Grid) -> str:
    """Aligned columns. The widest column of labels wraps, so that the rows fit."""
    rows = [[_printable(text) for text in row] for row in [grid.header, *grid.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widest = widths.index(max(widths[: grid.labels]))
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
    aligns = "<" * grid.labels + ">" * (len(widths) - grid.labels)
    return "\n".join(
        "".join(map(f"{_GAP}{{:{{}}{{}}}}".format, line, aligns, widths)).rstrip() for line in lines
    )
