"""The size of a hidden population and what it rests on, and the risk of publishing a sample."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from ...errors import listing
from ...model.allowance import ALLOWANCE
from ...results.populations.counts import count_summary, hidden_sizes
from ...results.populations.disclosure import predicted_counts
from ...results.posterior import Posterior
from ...table.lists import on_no_list
from .. import plots
from ..text import Element, Picture, counted, paragraph


def population_answer(posterior: Posterior, sizes: xr.DataArray) -> Iterator[Element]:
    observed, median, lower, upper = count_summary(posterior, sizes).iloc[0, :4]
    figure = f"a median of {median:,} ({posterior.interval.short_name} {lower:,} to {upper:,})"
    yield paragraph(
        note := sizes.attrs.get("note", ""),
        f"{'Under this prior, the' if note else 'The'} population's size has {figure}.",
        f"The observed cells hold {observed:,}.",
    )
    if ALLOWANCE in posterior.data:
        yield paragraph(*_allowed(posterior), "" if note else _its_share(posterior, upper - lower))
    elif posterior.cells.observations.unobserved.any():
        yield paragraph(
            f"The estimate assumes that {_assumption(posterior)}, which the data cannot test.",
            "It makes no allowance for people who differ in how easily they are listed, so it is "
            "likely to be too low and too sure. ll.average makes one with heterogeneity=1."
            * bool(on_no_list(posterior.cells).any()),
        )
    yield Picture(
        "The population behind the counts.", lambda ax: plots.draw_size(posterior, sizes, ax=ax)
    )


def disclosure(posterior: Posterior) -> Iterator[Element]:
    found = predicted_counts(Posterior.of(posterior, "predictions"))
    if not found or not (alone := int((found[0].counts == 1).sum())):
        return
    (records, counts), name = found, posterior.interval.short_name
    uniques, matches = (
        f"{median:,.{digits}f} ({name} {low:,.{digits}f} to {high:,.{digits}f})"
        for digits, median, low, high in zip(
            (0, 1), *posterior.interval.bounds(counts).values(), strict=True
        )
    )
    yield paragraph(
        f"Disclosure risk: on {listing(records.keys, 12)}, the sample has",
        f"{counted(alone, 'unique record')}.",
        f"The number of those that are unique in the population too is {uniques}.",
        "An intruder who picked one matching person for each could expect the number of correct",
        f"matches to be {matches}. ll.disclosure_summary takes other keys=.",
    )


def _assumption(posterior: Posterior) -> str:
    if untested := posterior.models["unidentified"].values.tolist():
        return f"{listing(untested, 3)} {'is' if len(untested) == 1 else 'are'} absent"
    return "the model holds in the unobserved cells"


def _allowed(posterior: Posterior) -> Iterator[str]:
    missed = on_no_list(posterior.cells)[posterior.cells.observations.unobserved]
    factors = np.exp(posterior.rows(ALLOWANCE)[:, [missed.argmax(), missed.argmin()]])
    listed, other = (
        f"about {middle:.1f} ({low:.1f} to {high:.1f})"
        for middle, low, high in zip(*posterior.interval.bounds(factors).values(), strict=True)
    )
    yield f"The models assume that {_assumption(posterior)}, which the data cannot test."
    if missed.any():
        yield (
            "People usually differ in how easily they are listed, and then such models find too "
            f"few. To allow for both, the number on no list was multiplied by {listed}."
        )
    if not missed.all():
        yield (
            f"To allow for an error in either direction, each {'other ' * bool(missed.any())}"
            f"unobserved count was multiplied by {other}."
        )
    yield "That is an assumption, and more data would not narrow it."


def _its_share(posterior: Posterior, width: float) -> str:
    sizes = hidden_sizes(posterior, allowance=False)
    _, median, lower, upper = count_summary(posterior, sizes).iloc[0, :4]
    share = max(0, 1 - (upper - lower) / width) if width else 0
    return (
        f"It accounts for {share:.0%} of the interval's width: with heterogeneity=0 the size would "
        f"be {median:,} ({lower:,} to {upper:,})."
    )
