"""The report of a result."""

from typing import Any

from ..docstrings import documented
from ..results.interval import CiProb
from ..results.posterior import Posterior, Result
from .documents.document import UNCONVERGED, Document
from .question import Comparisons, Question
from .sections.outline import sections
from .text import few, joined

_MOST_NAMED = 12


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
) -> Document:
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
    Document
        It prints as text, and displays as HTML with figures, which `to_html()` returns as one page.
        `save(path)` writes .html, .docx, .xlsx, .md or .tex. The same result always gives the same
        report.

    Notes
    -----
    Ratios have the reference levels of `odds_ratios`, and leave out levels with no data. Of two
    possible exposures, one with two levels is chosen if the other has more. Each leading ratio
    stands beside its classical estimate, which has Wald's interval.

    A probability is never rounded to 0 or 1. A ratio written 1 is exactly 1, as it is in every draw
    from a model without that association. Figures take their font from `matplotlib.rcParams`, and
    have a white ground whatever your style.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> "The risk ratio of B = 1 for A (1 vs 0) is" in str(ll.report(idata, ci_prob=0.95))
    True
    """
    posterior = Posterior.of(idata, progressbar=progressbar, ci_prob=ci_prob)
    how = Comparisons.of(posterior.cells, reference, adjust)
    written = sections(posterior, how, Question.of(how, outcome, exposure))
    factors = posterior.cells.factors
    named = joined(factors) if len(factors) <= _MOST_NAMED else f"{len(factors)} factors"
    alerts = [] if posterior.converged else [UNCONVERGED]
    if study := posterior.cells.study:
        predictors = few(study.predictors(posterior.cells.levels), "the predictors")
        named = f"{joined(study.outcomes)}, given {predictors}"
    return Document(f"Log-linear analysis of {named}", written, alerts)
