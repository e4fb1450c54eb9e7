"""What a kind of term provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numba import types

from ...arrays import Floats, Ints
from ...kernels.compile import PACKED, REALS, Packed, Routine, kernel, pack, routine
from ...table.cells import Cells
from ...terms.basis import Basis
from ...terms.term import CALLS, Extra, Term, term_of
from ..coding import Reading
from ..parts import Predictor, Tensor

# (constants, θ, k) → a row with the right side, and one with each of its first k derivatives in θ
RIGHT = types.float64[:, ::1](PACKED, REALS, types.int64)

type Parse = Callable[[str], list[Term]]


class Context(NamedTuple):
    """The model for which a summand is built."""

    basis: Basis
    cells: Cells
    own: Mapping[Term, Ints]  # the positions of each term's coefficients
    held: Collection[Term]  # the terms that no smaller model with a covariate will lack
    built: Mapping[Term, "Summand"]  # the summands so far, which include those of its parents


@routine(RIGHT)
def _one(constants: Packed, theta: Floats, slopes: int) -> Floats:
    return np.ones((1, 1))


@kernel
def _call(right: Routine, constants: Packed, theta: Floats) -> Floats:
    return right(constants, theta, len(theta))


@dataclass(frozen=True, eq=False)
class Summand(ABC):
    """What a term adds to each cell's log rate: Σ_d left[d, row] · right[d, column].

    The left side is linear in some coefficients, and the right side is a function of others, θ.
    A subclass is a kind of term. If its right side is not 1, it writes that twice: as `right` for
    PyMC, and as `routine` for the samplers. Its fields are arrays, and are what is saved of it.
    """

    linear: Ints  # the coefficients of the left side
    nonlinear: Ints  # and of the right
    left: Floats  # by coefficient, d and row
    row: Ints  # of each cell, in the table's order
    column: Ints

    kinds: ClassVar[dict[str, type["Summand"]]] = {}
    name: ClassVar[str]  # in formulas and saved results
    routine: ClassVar[Routine] = _one
    is_linear: ClassVar[bool] = False
    has_angles: ClassVar[bool] = False  # whether θ is a direction, standard normal under any prior

    def __init_subclass__(cls) -> None:
        Summand.kinds[cls.name] = cls
        if "declare" in vars(cls):
            CALLS[cls.name] = cls.declare

    @classmethod
    def declare(cls, arguments: list[str], basis: Basis, parse: Parse) -> Extra:
        """The term that `name(arguments)` means in a formula, for a kind that is written so."""
        raise NotImplementedError

    @classmethod
    @abstractmethod
    def of(cls, term: Term, details: Any, context: Context) -> Self:
        """The summand of a term, whose `Extra` has these `details`."""

    @property
    def constants(self) -> Packed:
        """What `routine` reads."""
        return pack()

    def right(self, theta: Tensor, xp: Any = np) -> Tensor:
        """By d and column. `xp` is NumPy, or PyTensor's likeness of it."""
        return xp.ones((1, 1), "float64")

    def right_and_slopes(self, theta: Floats) -> Floats:
        """What `routine` computes, with axes for d and the column."""
        rows = _call(self.routine, self.constants, theta)
        return rows.reshape(len(rows), self.left.shape[1], -1)

    def term(self, terms: Sequence[Term]) -> int:
        """The position of its term among the model's."""
        return int(term_of(terms)[np.r_[self.linear, self.nonlinear][-1]])

    def factors(self, cells: Cells) -> list[str]:
        """Those that make up its columns."""
        places = self.column.reshape(cells.shape)
        return [f for axis, f in enumerate(cells.factors) if np.diff(places, axis=axis).any()]

    @classmethod
    def reading(
        cls,
        family: Sequence[Self],
        cells: Cells,
        terms: Sequence[Term],
        base: Mapping[str, int],
        averaged: bool,
    ) -> Reading:
        """The rows of `ll.coefficients`, for a term and any in which it is crossed with factors.

        By default they are its coefficients as they stand. See `Predictor.reading`.
        """
        own, owner = [each.term(terms) for each in family], term_of(terms)
        labels = [label for t in own for label in terms[t].coefficients]
        return dict.fromkeys(labels, ""), np.eye(len(owner))[np.isin(owner, own)]

    def borrowed(self, plain: Predictor) -> Floats | float:
        """How much of each of the `plain` coefficients stands in for each of its `linear` ones."""
        return 0.0

    def attempts(self, theta: Floats, rng: np.random.Generator) -> Iterator[tuple[Self, Floats]]:
        """Itself with right sides that may lead to other modes than the one at `theta`."""
        yield from ()

    def centred(self, beta: Floats) -> Self:
        """With coordinates that suit the neighbourhood of `beta`."""
        return self

    def restate(self, other: Self, beta: Floats) -> None:
        """Change rows of `beta`, in place, from the other's coordinates to its own."""
        return
