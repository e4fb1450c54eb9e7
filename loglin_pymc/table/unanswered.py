"""Where a question went wholly unanswered, so that an estimate there is the model's guess."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress, permutations

import numpy as np
import pandas as pd

from ..arrays import Bools
from ..errors import listing
from .cells import Cells
from .misclassified import Misclassified
from .withheld import Withheld

_MANY = 30  # units


def unanswered(cells: Cells, factors: Sequence[str], asked: Sequence[str]) -> Bools:
    """By cell of a margin: some units match it but for one of `asked`, and all of them lack that.

    A factor that nobody answered is latent, and is known by its links with the others.
    """
    found = np.zeros([len(cells.levels[f]) for f in factors], bool)
    if not len(cells.incomplete):
        return found
    rows = cells.codes
    if cells.grid.listed:
        rows = np.r_[np.argwhere(cells.observations.by_cell.reshape(cells.shape)), rows]
    codes = {f: rows[:, cells.factors.index(f)] for f in factors}
    given = {f: own >= 0 for f, own in codes.items() if own.max() >= 0}
    answered = np.all([np.ones(len(rows), bool), *given.values()], axis=0)
    how = cells.observations.mechanism
    exact = set(given) - set(how.matrices if isinstance(how, Misclassified) else ())
    for name in set(asked) & set(given):
        others = [f for f in factors if f in exact - {name}]
        shape = [len(cells.levels[f]) if f in others else 1 for f in factors]
        place = np.ravel_multi_index([codes[f] for f in factors], shape, "clip")
        placed = np.all([np.ones(len(rows), bool), *(given[f] for f in others)], axis=0)
        some, told = (np.bincount(place, at, math.prod(shape)) > 0 for at in (placed, answered))
        found |= (some & ~told).reshape(shape)
    return found | (not answered.any())


def unanswered_places(cells: Cells) -> str:
    """Each question that nobody answered at some level of another factor, or nothing."""
    places = (f"{name} where {other} is {listing(at, 4)}" for name, other, at in _silences(cells))
    return listing(places, 4)


def untestable_pairs(cells: Cells) -> list[set[str]]:
    """Each question with a factor at just one level of which it was answered.

    No data link the two. Beside other factors, and if the silent are many, their term leaves a
    ridge too narrow to sample.
    """

    def units(factor: str, at: pd.Index) -> int:
        codes = cells.codes[:, cells.factors.index(factor)]
        silent = np.isin(codes, cells.levels[factor].get_indexer(at))
        return int(cells.observations.counts[silent].sum())

    pairs = [
        (name, f)
        for name, f, at in (_silences(cells) if len(cells.factors) > 2 else ())
        if len(at) == len(cells.levels[f]) - 1 and units(f, at) >= _MANY
    ]
    if pairs and isinstance(cells.observations.mechanism, Withheld):
        name, other = pairs[0]
        raise ValueError(
            f"{name!r} was answered at only one level of {other!r}, so NotAtRandom has no odds to "
            f"apply at the rest. Leave {other!r} out with factors=."
        )
    return [set(pair) for pair in pairs]


def _silences(cells: Cells) -> Iterator[tuple[str, str, pd.Index]]:
    """A question, another factor, and the levels of that at which nobody answered."""
    blank = list(compress(cells.factors, (cells.codes < 0).any(axis=0)))
    for name, other in permutations(cells.factors, 2):
        if name in blank and (silent := unanswered(cells, [name, other], [name])[0]).any():
            yield name, other, cells.levels[other][silent]
