"""A model read in words."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from ..errors import listing
from ..model.record import Record
from ..results.pattern import Pattern
from ..table.cells import Cells

type Pair = tuple[str, str]

_MOST_NAMED = 4


def read_model(record: Record, terms: Sequence[str]) -> list[str]:
    """Sentences that hold for any values of the model's coefficients.

    Each speaks of the whole table and never of a margin, so that it stays true of the rates
    where there are offsets, and of the remaining cells where there are structural zeros.
    """
    cells, included = record.cells, np.isin([term.label for term in record.terms], terms)
    if not record.dimensions[included].all():  # no draw has such a term, so its basis was not kept
        return []
    pattern = Pattern.of(record, included, strata=True)
    links, designed = pattern.links(), Pattern.of(record, included & False, strata=True).links()
    own = Pattern.of(record, included).links()
    free = [pair for pair in links if pair not in designed or pair in own]
    factors = [factor for factor in cells.factors if len(cells.levels[factor]) > 1]
    quasi = (~cells.possible & (cells.stratum >= 0)).any()
    sentences = [
        *_independences(factors, links, "quasi-independent" if quasi else "independent"),
        *_associations(pattern, factors, free),
        *(
            s
            for pair in (free if cells.fixed else links)
            for s in _structure(pattern, cells, *pair)
        ),
        *_profiles(pattern, cells, factors),
    ]
    scope = ["among the cells that can occur"] * bool(quasi)
    scope += ["allowing for exposure"] * bool(cells.offset.any())
    return [sentence + (f" ({', '.join(scope)})." if scope else ".") for sentence in sentences]


def joined(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _independences(factors: list[str], links: list[Pair], independent: str) -> Iterator[str]:
    """The local Markov property of the graph, in as few sentences as a greedy choice finds."""
    if not links and len(factors) > 1:
        yield f"{joined(factors)} are {'mutually ' * (len(factors) > 2)}{independent}"
        return
    twins: dict[frozenset[str], list[str]] = {}
    for factor in factors:
        near = frozenset({factor}.union(*(pair for pair in links if factor in pair)))
        twins.setdefault(near, []).append(factor)
    separated = {
        near: {frozenset(pair) for pair in product(subject, set(factors) - near)}
        for near, subject in twins.items()
    }
    while any(separated.values()):
        near = max(separated, key=lambda n: (len(separated[n]), -len(twins[n])))
        subject, far = twins[near], [f for f in factors if f not in near]
        given = [f for f in factors if f in near and f not in subject]
        yield (
            f"{joined(subject)} {'is' if len(subject) == 1 else 'are jointly'} {independent} of "
            + (joined(far) if len(far) <= _MOST_NAMED else "all the other factors")
            + (f" given {joined(given)}" if given else "")
        )
        separated = {other: pairs - separated[near] for other, pairs in separated.items()}


def _associations(pattern: Pattern, factors: list[str], pairs: list[Pair]) -> Iterator[str]:
    modifiers = {
        pair: [f for f in factors if f not in pair and pattern.varies(*pair, f)] for pair in pairs
    }
    common = [pair for pair in pairs if not modifiers[pair]]
    constant = "the same odds ratios at every level of"
    if len(common) == 1:
        others = [f for f in factors if f not in common[0]]
        rest = joined(others) if 0 < len(others) <= _MOST_NAMED else "the other factors"
        yield f"{joined(common[0])} may be associated" + f", with {constant} {rest}" * bool(others)
    elif common:
        names = listing(f"{a} with {b}" for a, b in common)
        yield f"These may be associated, each pair with {constant} the other factors: {names}"
    told: set[frozenset[str]] = set()
    for pair, others in sorted(modifiers.items(), key=lambda item: -len(item[1])):
        if new := {frozenset([*pair, other]) for other in others} - told:
            yield f"The association of {joined(pair)} may vary with {joined(others)}"
            told |= new


def _structure(pattern: Pattern, cells: Cells, a: str, b: str) -> Iterator[str]:
    """What a symmetry's components hold an association to."""
    association, size = pattern.contrasts(a, b), len(cells.levels[a])
    given = " given the other factors" * (len(cells.factors) > 2)
    if size > 2 and cells.levels[a].equals(cells.levels[b]):
        if pattern.is_additive_off_diagonal(a, b):
            yield f"Away from the diagonal, {a} and {b} are quasi-independent{given}"
        elif association.is_symmetric(a, b) and not pattern.is_symmetric(a, b):
            yield f"The association of {a} and {b} is symmetric, though their margins may differ"
    for factor in (a, b):
        if (form := _form(association, cells, factor)) and form != _form(pattern, cells, factor):
            yield f"The log odds ratios of {a} and {b} follow {form}"


def _profiles(pattern: Pattern, cells: Cells, factors: list[str]) -> Iterator[str]:
    """What each factor's own effect is held to."""
    noun = "rate" if cells.offset.any() else "probability"
    flat = [factor for factor in factors if not pattern.varies(factor)]
    if flat:
        yield f"The {noun} of a cell does not depend on {' or '.join(flat)}"
    varying = [factor for factor in factors if factor not in flat]
    for factor in varying:
        if form := _form(pattern, cells, factor):
            yield f"The log {noun} of a cell follows {form}"
        elif len(factors) == 1:
            yield f"The {noun} may differ between the levels of {factor}"
    for a, b in combinations(varying, 2):
        if cells.levels[a].equals(cells.levels[b]) and pattern.is_symmetric(a, b):
            yield f"Swapping {a} with {b} leaves the {noun} of every cell unchanged"


def _form(pattern: Pattern, cells: Cells, factor: str) -> str:
    """The curve over a factor's levels that a pattern keeps to, if it is one with a name."""
    for degree, name in enumerate(["linear", "quadratic", "cubic"], 1):
        if pattern.is_polynomial(factor, degree):
            return f"a {name} trend across the levels of {factor}"
    size, frequencies = len(cells.levels[factor]), pattern.frequencies(factor)
    if len(frequencies) == size // 2:
        return ""
    waves = "a wave with a period" if len(frequencies) == 1 else "waves with periods"
    return f"{waves} of {joined([f'{size / k:.3g}' for k in frequencies])} levels of {factor}"
