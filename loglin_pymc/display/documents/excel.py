"""A workbook: a sheet that reads as the document does, and one with its unrounded numbers."""

import io
import math
import re
from itertools import zip_longest
from pathlib import Path
from textwrap import wrap
from typing import Any

import pandas as pd
from openpyxl import Workbook
from openpyxl.drawing.image import Image as Drawing
from openpyxl.styles import Alignment, Border, Font, Side
from openpyxl.utils import get_column_letter

from ..text import Bullets, Code, Tabular, printable
from .blocks import Heading, Image, blocks, letters
from .document import Document

_RULE = Side("thin")
_LEAST_LINE = 70  # letters
_POINTS, _PIXELS = 15, 20  # the height of a line
_FIGURE = 640  # pixels across


def files(document: Document, file: Path) -> dict[Path, bytes]:
    book, content, saved = Workbook(), list(blocks(document, file)), io.BytesIO()
    sheet = book.active
    sheet.title = "Report" if document.numbers is None else "Table"
    sheet.sheet_view.showGridLines = False
    sheet.sheet_properties.pageSetUpPr.fitToPage, sheet.page_setup.fitToHeight = True, 0
    tables = [letters(block) for block in content if isinstance(block, Tabular)]
    widths = [max(each) + 2 for each in zip_longest(*tables, fillvalue=0)] or [0]
    widths[0] += max(_LEAST_LINE - sum(widths), 0)
    _set_widths(sheet, widths)

    def prose(row: int, text: str, bold: bool = False) -> int:
        _put(sheet, row, 1, text, bold).alignment = Alignment(vertical="top", wrap_text=True)
        sheet.merge_cells(None, row, 1, row, len(widths))
        sheet.row_dimensions[row].height = _height(text, sum(widths))
        return row + 1

    row = 0
    for block in content:
        row += 1
        match block:
            case Heading(text):
                row = prose(row, text, bold=True)
            case Tabular():
                row = _table(sheet, row, block, widths)
            case Bullets(lead, items):
                for text in [lead, *(f"• {item}" for item in items)]:
                    row = prose(row, text)
            case Code(lines):
                for text in lines:
                    row = prose(row, text)
            case Image(caption, png, width):
                drawing = Drawing(io.BytesIO(png))
                scale = width * _FIGURE / drawing.width
                drawing.width, drawing.height = drawing.width * scale, drawing.height * scale
                sheet.add_image(drawing, f"A{row}")
                row = prose(row + math.ceil(drawing.height / _PIXELS) + 1, caption)
            case _:
                row = prose(row, block)
    if document.numbers is not None:
        _numbers(book.create_sheet("Numbers"), document.numbers)
    book.properties.creator = None
    book.save(saved)
    return {file: saved.getvalue()}


def _put(sheet: Any, row: int, column: int, value: Any, bold: bool = False) -> Any:
    """Text stays text: it is no formula or error, even once edited, and _x000D_ is no escape."""
    cell = sheet.cell(row, column)
    if isinstance(value, str):
        cell.value = re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", printable(value))
        cell.data_type, cell.quotePrefix = "s", True
    elif math.isfinite(value):
        cell.value = value
    cell.font = Font("Calibri", 11, b=bold)
    return cell


def _height(text: str, width: int) -> int:
    """Not every spreadsheet makes room for text that wraps."""
    return _POINTS * max(len(wrap(text, max(int(0.93 * width), 1))), 1)


def _set_widths(sheet: Any, widths: list[int]) -> None:
    for column, width in enumerate(widths, 1):
        sheet.column_dimensions[get_column_letter(column)].width = width


def _table(sheet: Any, top: int, table: Tabular, widths: list[int]) -> int:
    for r, texts in enumerate([table.header, *table.rows]):
        sheet.row_dimensions[top + r].height = max(map(_height, texts, widths))
        for c, text in enumerate(texts):
            cell = _put(sheet, top + r, c + 1, text, bold=not r)
            side = "right" if c >= table.labels else "left"
            cell.alignment = Alignment(side, "top", wrap_text=True)
            if r in (0, len(table.rows)):
                cell.border = Border(top=None if r else _RULE, bottom=_RULE)
    return top + 1 + len(table.rows)


def _numbers(sheet: Any, frame: pd.DataFrame) -> None:
    names = [name if isinstance(name, str) else ", ".join(name) for name in frame.columns]
    rows = [[*frame.index.names, *names], *([*at, *rest] for at, *rest in frame.itertuples())]
    _set_widths(sheet, [max(len(name) + 2, 14) for name in rows[0]])
    for r, values in enumerate(rows, 1):
        for c, value in enumerate(values, 1):
            _put(sheet, r, c, value, bold=r == 1)
