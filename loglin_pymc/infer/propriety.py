"""Whether a posterior under flat terms exists (§6 of the paper)."""

import numpy as np

from ..errors import listing
from ..kernels.rank import gram_within_strata, null_space, vanishing_cells
from ..model.coefficients import CoefficientPrior
from ..model.record import Record


def flat_terms(record: Record, prior: CoefficientPrior) -> list[str]:
    return [record.terms[t].label for t in np.unique(record.term_of[np.isinf(prior.variance)])]


def check_propriety(record: Record, prior: CoefficientPrior) -> None:
    """Refuse flat terms along which the likelihood does not fall away."""
    if not (names := flat_terms(record, prior)):
        return
    cells, design = record.cells, record.design.select(np.flatnonzero(np.isinf(prior.variance)))
    if (vanishing := vanishing_cells(cells, design)).any():
        cause = "the means of these empty cells can run to zero"
    elif null_space(gram_within_strata(cells, design, cells.observed)).size:
        cause, vanishing = (
            "some of them act only on these cells, which hold no count",
            ~cells.observed,
        )
    else:
        return
    raise ValueError(
        f"The posterior is improper. With flat priors on {listing(names)}, {cause}: "
        f"{listing(map(cells.name, np.flatnonzero(vanishing)))}. Give them a finite variance."
    )
