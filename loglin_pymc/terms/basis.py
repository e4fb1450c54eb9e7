"""The basis T of a table, and its terms. It is orthonormal but for an ordered square's trend."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations, product
from math import prod

import numpy as np

from ..arrays import Floats, Ints
from ..limits import MAX_BASIS_ENTRIES, MAX_PARAMETERS
from .design import Design, work
from .symmetry import TRIVIAL, Component, Levels, Role, Symmetry, span
from .term import Extra, Part, Term

type Index = tuple[int, ...]  # a term, as the position of its component in each block


class Block:
    """One Kronecker factor of T. Components go by their position, and 0 is the constant."""

    def __init__(self, symmetry: Symmetry, levels: Levels) -> None:
        self.factors = tuple(levels)
        self.shape = {factor: len(found) for factor, found in levels.items()}
        self.size = size = prod(self.shape.values())
        constant = Component("1", 1, span([]), lambda: np.full((1, size), size**-0.5), (), TRIVIAL)
        declared = symmetry.components(levels)
        self.components = [constant, *(part for part in declared if part.dimension > 0)]
        self.orders = [part.order for part in self.components]
        self.starts = np.cumsum([0] + [part.dimension for part in self.components])

        position = {part.label: i for i, part in enumerate(self.components)}
        self.parents = [list[int]()] + [
            [position[label] for label in part.parents if label in position] or [0]
            for part in self.components[1:]
        ]
        self.names = {label: frozenset([i]) for label, i in position.items() if i} | {
            name: frozenset(position[label] for label in labels if label in position)
            for name, labels in symmetry.shorthands(levels).items()
        }
        sharers = Counter(part.span for part in self.components)
        self.variances = [
            self._total_variance(part) / (sharers[part.span] ** part.shares * part.dimension)
            for part in self.components
        ]

    def _total_variance(self, component: Component) -> float:
        """Dimension times 1 / (2ᵏ m), summed over the nominal terms that the component splits."""
        return sum(
            prod((self.shape[factor] - 1) / (2 * self.shape[factor]) for factor in factors)
            for factors in component.span
        )

    def vectors(self, numbers: np.ndarray) -> Floats:
        """Basis vectors by number, counting through the components in order."""
        owner = np.searchsorted(self.starts, numbers, side="right") - 1
        vectors = np.empty((len(numbers), self.size))
        for i in np.unique(owner):
            vectors[owner == i] = self.components[i].vectors()[numbers[owner == i] - self.starts[i]]
        return vectors


class Basis:
    """The Kronecker product of the blocks' bases. A term is a product of components.

    It may also have an `Extra` part, which its index leaves out.
    """

    def __init__(
        self, blocks: Sequence[Block], factors: Sequence[str], covariates: Sequence[Extra] = ()
    ) -> None:
        self.blocks = tuple(blocks)
        self.factors = tuple(factors)
        self.size = prod(block.size for block in blocks)
        self.shape = {f: block.shape[f] for f in factors for block in blocks if f in block.shape}
        self.covariates = [Term((each.part,), each.dimension) for each in covariates]
        self.constant = Term((), 1)
        self._parts = [[Part(c.label, c.span) for c in block.components] for block in blocks]
        self._places = {
            part: (b, i) for b, parts in enumerate(self._parts) for i, part in enumerate(parts) if i
        }

    def term(self, index: Index, extra: Extra | None = None) -> Term:
        used = [(b, i) for b, i in enumerate(index) if i]
        dimension = prod(self.blocks[b].components[i].dimension for b, i in used)
        parts = tuple(self._parts[b][i] for b, i in used)
        if extra:
            return Term((extra.part, *parts), extra.dimension * dimension)
        return Term(parts, dimension)

    def index(self, term: Term) -> Index:
        used = dict(self._places[part] for part in term.parts if not part.extra)
        return tuple(used.get(b, 0) for b in range(len(self.blocks)))

    def _components(self, term: Term) -> list[Component]:
        return [block.components[i] for block, i in zip(self.blocks, self.index(term), strict=True)]

    def representation(self, term: Term) -> tuple[str, ...]:
        """Equal for two terms exactly when they are copies with aligned bases."""
        own = tuple(part.representation or part.label for part in self._components(term))
        return (term.extra.label, *own) if term.extra else own

    def parents(self, term: Term) -> list[Term]:
        index = self.index(term)
        lowered = (
            (*index[:b], parent, *index[b + 1 :])
            for b, block in enumerate(self.blocks)
            for parent in block.parents[index[b]]
        )
        found = [self.term(parent, term.extra) for parent in lowered]
        if term.extra:
            found += [self.term(index), *term.extra.parents]
        return self.sort(parent for parent in found if parent.parts)

    def is_held(self, term: Term) -> bool:
        """Whether it is a main effect that the default spaces do not question."""
        if term.order != 1 or term.extra:
            return False
        varying = sum(r > 1 for block in self.blocks for r in block.shape.values())
        return varying > 1 and all(part.held for part in self._components(term))

    def is_curve(self, term: Term) -> bool:
        """Whether it bends a numeric covariate's slope."""
        return False

    def role(self, term: Term) -> Role:
        """It is a departure if any of its components is, and else a trend if any is."""
        roles = {part.role for part in self._components(term)}
        return "departure" if "departure" in roles else "trend" if "trend" in roles else "plain"

    def unit_variance(self, term: Term) -> float:
        """The prior variance that gives its log odds, or log odds ratios, a variance of 1."""
        return (
            (term.extra.variance if term.extra else 1)
            * self.size
            * prod(
                block.variances[i] for block, i in zip(self.blocks, self.index(term), strict=True)
            )
        )

    def sort(self, terms: Iterable[Term]) -> list[Term]:
        """Terms in the order of R's formulas, which puts parents first."""

        def key(term: Term) -> tuple[int, tuple[str, int], list[bool], Index]:
            index = self.index(term)
            extra = (term.extra.label, len(term.parts)) if term.extra else ("", 0)
            return term.order, extra, [not i for i in index], index

        return sorted(terms, key=key)

    def terms(self, max_order: int | None = None, blocks: int | None = None) -> Iterator[Term]:
        """Every term but the constant, lazily, on at most that many factors and blocks."""
        most = len(self.factors) if max_order is None else max_order
        for count in range(1, min(most, blocks or most) + 1):
            for chosen in combinations(range(len(self.blocks)), count):
                choices = [
                    range(1, len(block.components)) if b in chosen else [0]
                    for b, block in enumerate(self.blocks)
                ]
                yield from (t for t in map(self.term, product(*choices)) if t.order <= most)

    def design(self, terms: Sequence[Term], limit: int = MAX_PARAMETERS) -> Design:
        """The terms' columns of T, split where applying them costs least."""
        check_parameters(
            sum(term.dimension for term in terms), "Use fewer terms or fewer levels.", limit
        )
        by_size = sorted(range(len(self.blocks)), key=lambda b: self.blocks[b].size)
        blocks = [self.blocks[b] for b in by_size]
        numbers = np.concatenate([self._numbers(term) for term in [self.constant, *terms]])
        numbers = numbers[:, by_size]
        sizes = [block.size for block in blocks]
        code = np.ravel_multi_index(tuple(numbers.T), sizes)

        def cost(split: int) -> float:
            """Of a product, and of a share of the information, which sums each pair of lefts."""
            width = prod(sizes[split:])
            u, v = (np.unique(half, return_inverse=True)[1] for half in np.divmod(code, width))
            information = ((u.max() + 1) ** 2 * self.size + len(code) ** 2 * width) / 16
            return work(u, v, self.size // width, width) + information / 100

        split = min(range(len(blocks)), key=cost)
        left_code, right_code = np.divmod(code, prod(sizes[split:]))
        left, left_index = _half(blocks[:split], numbers[:, :split], left_code)
        right, right_index = _half(blocks[split:], numbers[:, split:], right_code)

        shape = {factor: r for block in blocks for factor, r in block.shape.items()}
        cells = np.arange(self.size).reshape([shape[factor] for factor in self.factors])
        cell_order = cells.transpose([self.factors.index(factor) for factor in shape]).ravel()
        return Design(left, right, left_index[1:], right_index[1:], cell_order)

    def margin(self, factors: Collection[str]) -> tuple[Ints, Ints]:
        """A cell of the table for each cell of a margin, and each cell's position in the margin."""
        sizes = [size if factor in factors else 1 for factor, size in self.shape.items()]
        places = np.arange(prod(sizes)).reshape(sizes)
        places = np.broadcast_to(places, list(self.shape.values())).ravel()
        return np.unique(places, return_index=True)[1], places

    def columns(self, terms: Sequence[Term], cells: Ints) -> Floats:
        """Some cells' rows of the design matrix of linear terms."""
        crossed = [self.term(self.index(term)) for term in terms]
        rows = self.design(crossed).rows(cells)
        ends = np.cumsum([term.dimension for term in crossed], dtype=int)
        blocks = np.split(rows, ends, axis=1)
        for t, term in enumerate(terms):
            if term.extra and term.extra.columns is not None:
                vectors = term.extra.columns[cells]
                blocks[t] = (vectors[:, :, None] * blocks[t][:, None]).reshape(len(cells), -1)
            elif term.extra:
                raise ValueError(f"{term} multiplies its parameters, so it has no columns.")
        return np.hstack(blocks)

    def _numbers(self, term: Term) -> Ints:
        """For each of the term's columns, the number of its vector in each block."""
        ranges = (
            range(*block.starts[i : i + 2])
            for block, i in zip(self.blocks, self.index(term), strict=True)
        )
        return np.array(list(product(*ranges)))


def check_parameters(count: int, advice: str, limit: int = MAX_PARAMETERS) -> None:
    if count > limit:
        raise ValueError(
            f"That takes {count:,} parameters or more; the limit is {limit:,}. {advice}"
        )


def _half(blocks: list[Block], numbers: Ints, code: Ints) -> tuple[Floats, Ints]:
    """The distinct products of the blocks' vectors, and which of them each column uses."""
    _, first, index = np.unique(code, return_index=True, return_inverse=True)
    if (entries := len(first) * prod(block.size for block in blocks)) > MAX_BASIS_ENTRIES:
        raise ValueError(
            f"The basis of these terms takes {entries:,} numbers; the limit is "
            f"{MAX_BASIS_ENTRIES:,}. Use fewer terms or fewer levels."
        )
    half = np.ones((len(first), 1))
    for block, column in zip(blocks[::-1], numbers[first].T[::-1], strict=True):
        half = (block.vectors(column)[:, :, None] * half[:, None, :]).reshape(len(first), -1)
    return half, index
