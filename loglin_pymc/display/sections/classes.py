"""What a report says of latent classes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...errors import listing
from ...limits import MAX_LATENT_CELLS
from ...results.classes import class_shares, classes_of, leading_profiles, memberships
from ...results.posterior import Posterior
from .. import plots
from ..text import Element, Picture, Tabular, joined

_MOST_GROUPS = 20


def _chances(frame: pd.DataFrame) -> list[str]:
    """Two decimals, or three for a chance near either end or a narrow interval."""
    fine = (abs(frame["median"] - 0.5) > 0.45) | (frame["upper"] - frame["lower"] < 0.04)
    digits = np.where(fine, 3, 2)
    values = frame[["median", "lower", "upper"]].to_numpy().clip(0.001, 0.999)
    return [
        f"{m:.{d}f} ({a:.{d}f} to {b:.{d}f})" for (m, a, b), d in zip(values, digits, strict=True)
    ]


def class_answer(posterior: Posterior) -> Iterator[Element]:
    predictor, interval, latent = classes_of(posterior), posterior.interval, posterior.cells.latent
    answers, count = predictor.answers, predictor.answers.classes
    header = [f"{latent} {k + 1}" for k in range(count)]
    shares = _chances(pd.DataFrame(interval.bounds(class_shares(posterior))))
    yield (
        f"The classes of {latent} hold {joined(shares)} of the "
        f"{'sample' if answers.groups else 'population'}. Here and below, each figure is a median "
        f"with its {interval.name}."
    )
    if answers.groups and answers.ends[0] <= _MOST_GROUPS:
        profiles = predictor.profiles(posterior.rows("beta"))
        names = pd.MultiIndex.from_product([posterior.cells.levels[f] for f in answers.groups])
        rows = [
            [", ".join(map(str, name)), *_chances(pd.DataFrame(interval.bounds(profiles[..., g])))]
            for g, name in enumerate(names)
            if answers.group_shares[g]
        ]
        yield "Their shares of each group:"
        yield Tabular([joined(answers.groups), *header], rows)
    frame = leading_profiles(posterior)
    labels = [f"{item} = {level}" for item, level, _ in frame.index[::count]]
    cells = np.reshape(_chances(frame), (-1, count))
    yield "The chance of each answer in each class:"
    yield Tabular(["Answer", *header], [[a, *row] for a, row in zip(labels, cells, strict=True)])
    yield Picture("The classes' profiles.", lambda ax: plots.plot_classes(posterior, ax=ax))
    right = np.average(memberships(posterior).max(axis=1), weights=answers.counts)
    yield (
        f"Putting each unit in its likeliest class would be right for about {min(right, 0.99):.0%} "
        "of them; ll.memberships has the chances. The number of classes was assumed, and "
        "ll.latent_classes weighs it. A class is only a pattern in the answers: what it means is "
        "for you to judge."
    )
    yield from _unidentified(posterior)


def _unidentified(posterior: Posterior) -> Iterator[Element]:
    cells, held = posterior.cells, ~posterior.models["optional"].values
    needed = sum(term.dimension for term, h in zip(posterior.terms, held, strict=True) if h)
    free = int(cells.possible.sum()) // cells.shape[-1] - len(cells.strata)
    if cells.grid.listed and needed > free:
        yield (
            f"The data do not determine these figures. The model has {needed} parameters, and the "
            f"table can give only {free}, so the prior sets the rest however large the sample. Add "
            "items or fixed groups, or use fewer classes."
        )


def dependence(posterior: Posterior) -> Iterator[Element]:
    """What was weighed, and what assumed, of links between answers within a class."""
    latent, optional = posterior.cells.latent, posterior.models["optional"].values
    observed = [latent not in term.factors and term.order > 1 for term in posterior.terms]
    held = [
        t.label for t, o, w in zip(posterior.terms, observed, optional, strict=True) if o and not w
    ]
    if optional.any():
        yield (
            "Local dependence is a link between two answers within a class. The estimates average "
            "over models with and without such links."
        )
    elif not held:
        cause = f" More than {MAX_LATENT_CELLS:,} cells are too many to weigh it: see Fit."
        yield (
            "The answers were taken to be independent within each class. That is an assumption, "
            "and not a finding." + cause * (not posterior.cells.grid.listed)
        )
    if held:
        yield f"In every model: {listing(held, 20)}."
    if len(left := posterior.models["unidentified"].values.tolist()):
        yield f"The table has too few cells to weigh {listing(left, 20)}, which were left out."
