"""What every kind of file is written from: a document's blocks in order, fit to print."""

import re
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from .. import plots
from ..text import Bullets, Code, Picture, Tabular, printable
from .document import Document

_LINE, _WIDEST = 96, 44  # letters across a page, and across a column of words
_PAGE = 760  # pixels of a figure that fill the width of the page


@dataclass(frozen=True)
class Heading:
    text: str
    level: int


@dataclass(frozen=True)
class Image:
    caption: str
    png: bytes
    width: float  # as a share of the page's
    file: Path  # where it goes if the document cannot hold it


type Block = Heading | str | Tabular | Bullets | Code | Image


def blocks(document: Document, file: Path) -> Iterator[Block]:
    """Figures are drawn and numbered, and control characters are spelt out."""
    figures, stem = count(1), re.sub(r"[^\w-]", "_", file.stem)
    yield Heading(printable(document.title), 1)
    yield from (Heading(alert, 2) for alert in document.alerts)
    for title, elements in document.sections.items():
        if title:
            yield Heading(printable(title), 2)
        for element in elements:
            match element:
                case Tabular(header, rows, labels):
                    header, *rows = [list(map(printable, row)) for row in [header, *rows]]
                    yield Tabular(header, rows, labels)
                case Bullets(lead, items):
                    yield Bullets(printable(lead), list(map(printable, items)))
                case Code(lines):
                    yield Code(list(map(printable, lines)))
                case Picture(caption, plot):
                    (png, pixels), n = plots.as_image(plot), next(figures)
                    beside = file.with_name(f"{stem}-figure-{n}.png")
                    caption = f"Figure {n}. {printable(caption)}"
                    yield Image(caption, b64decode(png), min(pixels / _PAGE, 1), beside)
                case _:
                    yield printable(element)


def with_figures(file: Path, text: str, content: list[Block]) -> dict[Path, bytes]:
    figures = {block.file: block.png for block in content if isinstance(block, Image)}
    return figures | {file: text.encode()}


def letters(table: Tabular) -> list[int]:
    """The width that each column needs, if its heading and any long label may wrap."""
    return [
        2 + min(max(0, len(heading) // 2, *map(len, [*heading.split(), *texts])), _WIDEST)
        for heading, *texts in zip(table.header, *table.rows, strict=True)
    ]


def fitted(table: Tabular) -> tuple[list[float], float]:
    """Each column's share of the page's width, and the size in points of type that fits."""
    widths = letters(table)
    line = max(sum(widths), 0.8 * _LINE)
    return [width / line for width in widths], min(max(round(18 * _LINE / line) / 2, 6), 10)
