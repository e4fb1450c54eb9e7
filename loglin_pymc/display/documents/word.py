"""A document for Word. Tables have a journal's three rules, and a heading on every page."""

import io
from pathlib import Path
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from ..text import Bullets, Code, Tabular
from .blocks import Heading, Image, blocks, fitted
from .document import Document

_WIDTH = 6.5  # inches between the margins
_SIZES = {"Normal": 11, "Heading 1": 13, "Heading 2": 11, "Caption": 10}


def files(document: Document, file: Path) -> dict[Path, bytes]:
    word, content = _blank(), io.BytesIO()
    for block in blocks(document, file):
        match block:
            case Heading(text, level):
                word.add_heading(text, level).paragraph_format.space_after = Pt(6)
            case Tabular():
                _table(word, block)
            case Bullets(lead, items):
                word.add_paragraph(lead)
                for item in items:
                    word.add_paragraph(item, "List Bullet")
            case Code(lines):
                word.add_paragraph("\n".join(lines), "macro")
            case Image(caption, png, width):
                holder = word.add_paragraph()
                holder.paragraph_format.keep_with_next = True
                holder.add_run().add_picture(io.BytesIO(png), Inches(width * _WIDTH))
                word.add_paragraph(caption, "Caption")
            case _:
                word.add_paragraph(block)
    word.save(content)
    return {file: content.getvalue()}


def _blank() -> Any:
    word = docx.Document()
    word.core_properties.author = word.core_properties.comments = ""
    word.sections[0].left_margin = word.sections[0].right_margin = Inches(1)
    for name, size in _SIZES.items():
        style = word.styles[name]
        style.element.get_or_add_rPr().get_or_add_rFonts().attrib.clear()  # the theme's would win
        style.font.name, style.font.size = "Times New Roman", Pt(size)
        style.font.color.rgb = RGBColor(0, 0, 0)
    word.styles["Caption"].font.bold = False
    return word


def _table(word: Any, table: Tabular) -> None:
    (shares, size), grid = fitted(table), word.add_table(0, len(table.header))
    grid.autofit = False
    for column, share in zip(grid.columns, shares, strict=True):
        column.width = Inches(share * _WIDTH)
    for r, texts in enumerate([table.header, *table.rows]):
        row = grid.add_row()
        row._tr.get_or_add_trPr().append(OxmlElement("w:cantSplit" if r else "w:tblHeader"))
        for c, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            line = cell.paragraphs[0]
            line.paragraph_format.space_before = line.paragraph_format.space_after = Pt(1.5)
            line.paragraph_format.keep_with_next = not r
            line.alignment = WD_ALIGN_PARAGRAPH.RIGHT if c >= table.labels else None
            font = line.add_run(text or " ").font
            font.size, font.bold = Pt(size), not r
            if r in (0, len(table.rows)):
                _rule(cell, ["bottom"] if r else ["top", "bottom"])
    word.add_paragraph().paragraph_format.space_after = 0


def _rule(cell: Any, sides: list[str]) -> None:
    borders = OxmlElement("w:tcBorders")
    for side in sides:
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)
