"""A DataFrame of numbers that shows and saves itself as a journal would print it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from ...results.saving import PathLike
from ...table.cells import Cells
from ..documents.document import Document
from ..text import Tabular, tabular

NOTHING = "–"
AT_RISK = "At risk are the person-years, or whatever else the counts are rates of."


class PaperTable(pd.DataFrame):
    """Whatever is selected or computed from it is a plain DataFrame."""

    _metadata = ["_document"]  # noqa: RUF012
    _document: Document

    @classmethod
    def of(cls, frame: pd.DataFrame, document: Document) -> "PaperTable":
        table = cls(frame.copy())
        table._document = replace(document, numbers=frame)
        return table

    @property
    def _changed(self) -> bool:
        return not self.equals(self._document.numbers)

    def __repr__(self) -> str:
        return super().__repr__() if self._changed else repr(self._document)

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self._changed else self._document._repr_html_()

    def save(self, path: PathLike) -> None:
        """Write .docx, .xlsx, .md, .tex or .html. A file is replaced only by a complete one."""
        if self._changed:
            raise ValueError(
                "This table was changed in place, so its headings and notes may no longer hold. "
                "Save it as it was made and edit the file, or use pandas' own to_excel or to_csv."
            )
        self._document.save(path)


def grouped(heading: str, index: pd.Index, columns: Mapping[str, Sequence[str]]) -> Tabular:
    """Rows by variable and level, with each variable named once."""
    names, levels = (index.get_level_values(i) for i in (-2, -1))
    once = [name if new else "" for name, new in zip(names, ~names.duplicated(), strict=True)]
    body = tabular(columns)
    rows = [[a, str(b), *rest] for a, b, rest in zip(once, levels, body.rows, strict=True)]
    return Tabular([heading, "Level", *body.header], rows, 2)


def with_percent(count: str, percent: float) -> str:
    return count if pd.isna(percent) else f"{count} ({percent:.1f})"


def of_counts(cells: Cells) -> list[str]:
    """What a reader must know of the counts."""
    return [
        *["Counts are unweighted, and all else uses the survey's weights."] * bool(cells.design),
        *["Counts leave out the unobserved and censored cells."] * bool(cells.hidden.any()),
        *(line for line in cells.account if line.startswith("Dropped")),
    ]
