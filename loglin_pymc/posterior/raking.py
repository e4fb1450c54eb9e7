"""Iterative proportional fitting, of many draws at once."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats, Ints
from .cells import margin_sums

TOLERANCE = 1e-9  # relative, of each fitted count

type Margin = tuple[Ints, Floats]  # each cell's group, and by draw the total of each group


def rake(start: Floats, margins: Sequence[Margin], cycles: int) -> tuple[Floats, Floats]:
    """Each row scaled to its margins, and how far each of its cells moved in the last cycle.

    A group whose total is NaN is left free.
    """
    fitted = np.array(start, float)
    for _ in range(cycles):
        before = fitted.copy()
        for group, wanted in margins:
            sums = margin_sums(fitted, group)
            ratios = np.divide(wanted, sums, out=np.zeros(sums.shape), where=sums > 0)
            fitted *= np.where(np.isnan(wanted), 1, ratios)[:, group]
        if (abs(fitted - before) <= TOLERANCE * fitted).all():
            break
    return fitted, abs(fitted - before)


def draw_raked(shares: Floats, margins: Sequence[Margin], rng: np.random.Generator) -> Floats:
    """Tables that vary as counts would about the raked shares, and have exactly these margins."""
    means = rake(shares, margins, 200)[0]
    # A trace of the means keeps a cell that was drawn empty from putting the margins out of reach.
    counts = rake(rng.poisson(means) + means / 100, margins, 5000)[0]
    for group, wanted in margins:
        if not np.allclose(margin_sums(counts, group), wanted, rtol=1e-6, atol=1e-3):
            raise ValueError(
                "Raking found no population that holds the sample and has all the margins in "
                "totals. Check them against each other and against the structural zeros."
            )
    return counts
