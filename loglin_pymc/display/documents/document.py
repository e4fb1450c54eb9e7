"""A report or a paper's table, which shows itself and saves itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from ...errors import listing
from ...results.saving import PathLike, check_destination, replacing
from .. import plots
from ..text import Element, Picture, as_text

UNCONVERGED = "The run did not converge, so none of these figures can be trusted."
# Each names a module with `files(document, file)`, which loads only when it is needed.
_WRITERS = {".docx": "word", ".xlsx": "excel", ".md": "markdown", ".tex": "latex"}
_PAGES = (".html", ".htm")


@dataclass(frozen=True, repr=False, eq=False)
class Document:
    """Text through `str`, HTML in a notebook, and a file through `save`."""

    title: str
    sections: Mapping[str, Sequence[Element]]  # by heading, which may be empty
    alerts: Sequence[str] = ()
    numbers: pd.DataFrame | None = None  # unrounded, for a spreadsheet

    def __repr__(self) -> str:
        parts = [as_text(self.title), *self.alerts]
        for title, elements in self.sections.items():
            texts = [as_text(element) for element in elements if not isinstance(element, Picture)]
            parts.append(f"{title}\n{'-' * len(title)}\n" * bool(title) + "\n\n".join(texts))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return self._body

    def to_html(self) -> str:
        """A whole page, which holds its figures and needs no other file."""
        return _render("page.html", title=self.title, body=self._body)

    def save(self, path: PathLike) -> None:
        """Write .html, .docx, .xlsx, .md or .tex. A file is replaced only by a complete one.

        Markdown and LaTeX keep their figures beside them, as PNG files.
        """
        suffix, file = check_format(path), check_destination(path)
        if suffix in _PAGES:
            files = {file: self.to_html().encode()}
        else:
            files = import_module(f".{_WRITERS[suffix]}", __package__).files(self, file)
        for each, content in files.items():
            with replacing(each) as draft:
                draft.write_bytes(content)

    @cached_property
    def _body(self) -> str:
        parts = {"title": self.title, "alerts": self.alerts, "sections": self.sections}
        return _render("report.html", image=lambda plot: plots.as_image(plot), **parts)


def check_format(path: PathLike) -> str:
    """The extension. A name with none is a page's."""
    suffix = Path(path).suffix.lower() or _PAGES[0]
    if suffix not in (*_PAGES, *_WRITERS):
        raise ValueError(
            f"Cannot write a {suffix} file. End the name in one of: "
            f"{listing([_PAGES[0], *_WRITERS])}."
        )
    return suffix


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("loglin_pymc.display"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
