"""A model read in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from ...arrays import Bools, Floats
from ...errors import listing
from ...results.posterior import Posterior
from ...table.cells import Cells
from ..text import few, joined

type Pair = tuple[str, str]

_ROUNDING = 1e-9


def _vanishes(values: np.ndarray) -> bool:
    return bool((abs(values) < _ROUNDING).all())


@dataclass(frozen=True)
class Pattern:
    """Log rates that a model generates, or contrasts of them, with an axis for each factor.

    A linear identity that holds for random coefficients holds for all of them. So these tests need
    to know nothing of symmetries, hierarchy or strata.
    """

    values: Floats
    factors: tuple[str, ...]

    @classmethod
    def of(cls, posterior: Posterior, included: Bools, strata: bool = False) -> "Pattern":
        """A table with these terms, and with any totals in the strata if those are asked for."""
        cells, rng = posterior.cells, np.random.default_rng(0)
        model, size = posterior.table_model("A reading").select(included), len(cells.counts)
        beta = rng.standard_normal((1, len(model.term_of))) * np.sqrt(size)  # effects of about 1
        values = model.predictor.log_rates(beta, np.zeros(size))[0]
        if strata:
            values += rng.standard_normal(len(values) + 1)[cells.stratum - cells.stratum.min()]
        return cls(values.reshape(cells.shape), cells.factors)

    def contrasts(self, *factors: str) -> "Pattern":
        """The part that varies with all these factors: for two, the log odds ratios."""
        values = self.values
        for axis in map(self.factors.index, factors):
            values = values - values.mean(axis, keepdims=True)
        return Pattern(values, self.factors)

    def varies(self, *factors: str) -> bool:
        """Whether it depends on one factor, or has an interaction of several."""
        values = self.values
        for axis in map(self.factors.index, factors):
            values = np.diff(values, axis=axis)
        return not _vanishes(values)

    def links(self) -> list[tuple[str, str]]:
        return [pair for pair in combinations(self.factors, 2) if self.varies(*pair)]

    def is_polynomial(self, factor: str, degree: int) -> bool:
        """Whether it is held to that degree in the rank of the levels."""
        differences = np.diff(self.values, degree + 1, self.factors.index(factor))
        return differences.size > 0 and _vanishes(differences)

    def frequencies(self, factor: str) -> list[int]:
        """The waves around the levels that it is made of."""
        axis = self.factors.index(factor)
        spectrum = np.moveaxis(np.fft.rfft(self.values, axis=axis, norm="forward"), axis, 0)
        return [k for k in range(1, len(spectrum)) if not _vanishes(spectrum[k])]

    def _square(self, a: str, b: str) -> Floats:
        return np.moveaxis(self.values, [self.factors.index(a), self.factors.index(b)], [0, 1])

    def is_symmetric(self, a: str, b: str) -> bool:
        square = self._square(a, b)
        return _vanishes(square - square.swapaxes(0, 1))

    def is_additive_off_diagonal(self, a: str, b: str) -> bool:
        """Whether a term for rows and one for columns account for every cell off the diagonal."""
        square = self._square(a, b)
        rows, columns = np.nonzero(~np.eye(len(square), dtype=bool))
        design = np.eye(len(square))[np.c_[rows, columns]].reshape(len(rows), -1)
        values = square[rows, columns].reshape(len(rows), -1)
        return _vanishes(values - design @ np.linalg.lstsq(design, values)[0])


def read_model(
    posterior: Posterior, terms: Sequence[str], doubtful: Sequence[str] = ()
) -> list[str]:
    """Sentences that hold for any values of the model's coefficients.

    Each speaks of the whole table and never of a margin, so that it stays true of the remaining
    cells where there are structural zeros. None claims an independence that a `doubtful` term
    would break.
    """
    if any(term.label in terms and not term.dimension for term in posterior.terms):
        return []  # no draw has that term, so its basis was not kept
    cells, labels = posterior.cells, [term.label for term in posterior.terms]
    included = np.isin(labels, terms)
    pattern = Pattern.of(posterior, included, strata=True)
    widest = Pattern.of(posterior, included | np.isin(labels, doubtful), strata=True)
    links, designed = pattern.links(), Pattern.of(posterior, included & False, strata=True).links()
    own = Pattern.of(posterior, included).links()
    free = [pair for pair in links if pair not in designed or (pair in own and not cells.fixed)]
    factors = [factor for factor in cells.factors if len(cells.levels[factor]) > 1]
    quasi = (~cells.possible & (cells.stratum >= 0)).any()
    if cells.has_exposure:
        sentences = list(_rate_ratios(factors, widest.links(), cells))
    else:
        independent = "quasi-independent" if quasi else "independent"
        sentences = [
            *_independences(factors, widest.links(), independent),
            *_associations(pattern, factors, free),
        ]
    for pair in free if cells.fixed else links:
        sentences += _structure(pattern, widest, cells, *pair)
    sentences += _profiles(pattern, cells, factors)
    return [
        sentence + " (among the cells that can occur)" * bool(quasi) + "." for sentence in sentences
    ]


def _rate_ratios(factors: list[str], links: list[Pair], cells: Cells) -> Iterator[str]:
    """With exposures, a link is not an association but a rate ratio that varies."""
    for factor in [f for f in factors if not cells.grid.is_fixed(f)] if len(factors) > 1 else []:
        if near := [other for pair in links if factor in pair for other in pair if other != factor]:
            yield f"The rate ratios of {factor} may vary with {joined(near)}"
        else:
            others = joined([f for f in factors if f != factor])
            yield f"The rate ratios of {factor} are the same at every level of {others}"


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
            + few(far, "all the other factors")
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
        rest = few(others, "the other factors") if others else ""
        yield f"{joined(common[0])} may be associated" + f", with {constant} {rest}" * bool(others)
    elif common:
        names = listing(f"{a} with {b}" for a, b in common)
        yield f"These may be associated, each pair with {constant} the other factors: {names}"
    told: set[frozenset[str]] = set()
    for pair, others in sorted(modifiers.items(), key=lambda item: -len(item[1])):
        if new := {frozenset([*pair, other]) for other in others} - told:
            yield f"The association of {joined(pair)} may vary with {joined(others)}"
            told |= new


def _structure(pattern: Pattern, widest: Pattern, cells: Cells, a: str, b: str) -> Iterator[str]:
    """What a symmetry's components hold an association to."""
    association, size = pattern.contrasts(a, b), len(cells.levels[a])
    given = " given the other factors" * (len(cells.factors) > 2)
    if size > 2 and cells.levels[a].equals(cells.levels[b]):
        if widest.is_additive_off_diagonal(a, b):
            yield f"Away from the diagonal, {a} and {b} are quasi-independent{given}"
        elif association.is_symmetric(a, b) and not pattern.is_symmetric(a, b):
            yield f"The association of {a} and {b} is symmetric, though their margins may differ"
    for factor in (a, b):
        if (form := _form(association, cells, factor)) and form != _form(pattern, cells, factor):
            yield f"The log odds ratios of {a} and {b} follow {form}"


def _profiles(pattern: Pattern, cells: Cells, factors: list[str]) -> Iterator[str]:
    """What each factor's own effect is held to."""
    noun = "rate" if cells.has_exposure else "probability"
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
