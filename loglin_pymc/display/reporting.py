"""The report of a result, as text and as HTML."""

from functools import cached_property
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..docstrings import documented
from ..results.interval import CiProb
from ..results.posterior import Posterior, Result
from ..results.saving import PathLike, replacing
from . import plots
from .question import Comparisons, Question
from .sections.outline import sections
from .text import Picture, as_text, joined

_MOST_NAMED = 12
_UNCONVERGED = "The run did not converge, so none of these figures can be trusted."


class Report:
    """Text through `str`, HTML in a notebook, and a page of its own through `save`."""

    def __init__(self, posterior: Posterior, how: Comparisons, question: Question | None) -> None:
        factors = posterior.cells.factors
        named = joined(factors) if len(factors) <= _MOST_NAMED else f"{len(factors)} factors"
        self._title = f"Log-linear analysis of {named}"
        self._alerts = [] if posterior.converged else [_UNCONVERGED]
        self._sections = sections(posterior, how, question)

    def __repr__(self) -> str:
        parts = [as_text(self._title), *self._alerts]
        for title, elements in self._sections.items():
            texts = [as_text(element) for element in elements if not isinstance(element, Picture)]
            parts.append(f"{title}\n{'-' * len(title)}\n" + "\n\n".join(texts))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return self._body

    def to_html(self) -> str:
        """A whole page, which holds its figures and needs no other file."""
        return _render("page.html", title=self._title, body=self._body)

    def save(self, path: PathLike) -> None:
        """Write the page. A file already there is replaced only if that succeeds."""
        check_page(path)
        with replacing(path) as draft:
            draft.write_text(self.to_html(), encoding="utf-8")

    @cached_property
    def _body(self) -> str:
        parts = {"title": self._title, "alerts": self._alerts, "sections": self._sections}
        return _render("report.html", image=plots.as_image, **parts)


@documented
def report(
    idata: Result,
    outcome: str | None = None,
    exposure: Any = None,
    ci_prob: CiProb = None,
    *,
    reference: Any = None,
    adjust: Any = None,
    progressbar: bool = True,
) -> Report:
    """A readable summary that opens with the answer, and goes on to the evidence and the checks.

    Parameters
    ----------
    outcome
        The factor to explain. By default it is the only one that the design did not fix, if there
        is one. A table with exposures is about its rates. Any other is about its associations, or
        its population's size if cells are unobserved.
    exposure
        The factor, or factors, whose effect on that is wanted. By default it is each factor that
        `adjust` does not name, but for a trial's arm or the like within strata.
    reference
        The level to compare with, "previous", or a mapping from factor to either, as in
        `odds_ratios`. An ordered exposure that has one is compared by level, and not by its trend.
    adjust
        The factors to control each ratio for: by default all the others, and with `[]` none. The
        evidence for an association is always given all the other factors.

    Returns
    -------
    Report
        It prints as text, and displays as HTML with figures. `save(path)` writes that as one file,
        and `to_html()` returns it. The same result always gives the same report.

    Notes
    -----
    Ratios have the reference levels of `odds_ratios`, and leave out levels with no data. Of two
    possible exposures, one with two levels is chosen if the other has more. Each leading ratio
    stands beside its classical estimate, which has Wald's interval.

    A probability is never rounded to 0 or 1. A ratio written 1 is exactly 1, as it is in every draw
    from a model without that association. Figures keep the font in `matplotlib.rcParams`, and no
    other part of your style.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> "The risk ratio of B = 1 for A (1 vs 0) is" in str(ll.report(idata, ci_prob=0.95))
    True
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob)
    how = Comparisons.of(posterior.cells, reference, adjust)
    return Report(posterior, how, Question.of(how, outcome, exposure))


def check_page(path: PathLike) -> None:
    if (suffix := Path(path).suffix).lower() not in ("", ".html", ".htm"):
        raise ValueError(f"A report is saved as HTML, not as {suffix}. End its name in .html.")


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
