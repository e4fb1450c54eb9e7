"""The report of a result, as text and as HTML."""

from functools import cached_property

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..results.draws import Draws
from ..results.saving import PathLike, replacing
from .sections import is_converged, sections
from .text import as_text
from .words import joined

_UNCONVERGED = "The run did not converge, so none of these figures can be trusted."


class Report:
    """Text through `str`, HTML in a notebook, and a page of its own through `save`."""

    def __init__(self, idata: xr.DataTree, progressbar: bool) -> None:
        self._idata = idata
        self._title = f"Log-linear analysis of {joined(Draws.of(idata).cells.factors)}"
        self._alerts = [] if is_converged(idata) else [_UNCONVERGED]
        self._sections = sections(idata, progressbar)

    def __repr__(self) -> str:
        parts = [as_text(self._title), *self._alerts]
        for title, blocks in self._sections.items():
            parts.append(f"{title}\n{'-' * len(title)}\n" + "\n\n".join(map(as_text, blocks)))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return self._body

    def to_html(self) -> str:
        """A whole page, which holds its figures and needs no other file."""
        return _render("page.html", title=self._title, body=self._body)

    def save(self, path: PathLike) -> None:
        """Write the page. A file already there is replaced only if that succeeds."""
        with replacing(path) as draft:
            draft.write_text(self.to_html(), encoding="utf-8")

    @cached_property
    def _body(self) -> str:
        from .figures import figures  # text needs no matplotlib

        return _render(
            "report.html",
            title=self._title,
            alerts=self._alerts,
            sections=self._sections,
            images=figures(self._idata, self._sections),
        )


def report(idata: xr.DataTree, *, progressbar: bool = True) -> Report:
    """A readable summary: the data, models, terms, odds ratios, population, fit and convergence.

    The same result always gives the same report. `report(idata).save("report.html")` writes it as
    one file with its figures.
    """
    return Report(idata, progressbar)


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
