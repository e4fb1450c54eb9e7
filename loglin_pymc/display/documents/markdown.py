"""Markdown, with the tables of GitHub and Pandoc."""

import re
from pathlib import Path

from ..text import Bullets, Code, Tabular
from .blocks import Block, Heading, Image, blocks, with_figures
from .document import Document

# What is markup anywhere, what would open a list, and what would become a dash or a link.
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|&~$#^@]|^[-+:(]|(?<=-)-|:(?=\S)|(?<=www)\.")
_NUMBERED = re.compile(r"^(\w+)([.)])(?= |$)")


def files(document: Document, file: Path) -> dict[Path, bytes]:
    content = list(blocks(document, file))
    return with_figures(file, "\n\n".join(map(_written, content)) + "\n", content)


def _text(text: str) -> str:
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", text.strip()))


def _written(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_text(text)}"
        case Tabular():
            return _table(block)
        case Bullets(lead, items):
            return "\n".join([_text(lead), "", *(f"- {_text(item)}" for item in items)])
        case Code(lines):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", " ".join(lines)))])
            return "\n".join([fence, *lines, fence])
        case Image(caption, file=file):
            return f"![]({file.name})\n\n{_text(caption)}"
    return _text(block)


def _table(table: Tabular) -> str:
    columns = []
    for c, column in enumerate(zip(table.header, *table.rows, strict=True)):
        heading, *texts = map(_text, column)
        width = max(4, *map(len, [heading, *texts]))
        pad = str.ljust if c < table.labels else str.rjust
        columns.append([pad(heading, width), pad(":", width, "-"), *(pad(t, width) for t in texts)])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
