"""The terms that models are made of, and how a result keeps them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Floats, Ints

type Span = frozenset[frozenset[str]]

_NAME = r"[^\W\d]\w*"
_BARE = re.compile(rf"{_NAME}(\({_NAME}(, {_NAME})*\))?(\[\w+\])?", re.ASCII)
_CALL = re.compile(r"(\w+)\(.*[,`].*\)")  # whose arguments are quoted already

CALLS: dict[str, Callable[..., "Extra"]] = {}  # each kind of term adds its own; see `model/kinds`


def quoted(label: str) -> str:
    """A name as a formula must spell it."""
    return label if _BARE.fullmatch(label) else f"`{label}`"


@dataclass(frozen=True, eq=False)
class Extra:
    """What stands behind a part that is no component of T, such as a covariate or an rc term."""

    kind: str  # the name of its class in `model/kinds`
    label: str
    span: Span
    dimension: int
    variance: float  # its factor in a term's `unit_variance`
    details: Any = None  # whatever else its kind needs
    parents: tuple["Term", ...] = ()  # the terms that come with it
    columns: Floats | None = None  # by cell, unless its parameters multiply each other

    @property
    def part(self) -> "Part":
        return Part(self.label, self.span, self)


@dataclass(frozen=True)
class Part:
    """A component as a term names it, such as `dose[1]` or `shift(right, left)`."""

    label: str
    span: Span  # the nominal terms, as sets of factors, in whose sum it lies
    extra: Extra | None = field(default=None, compare=False, repr=False)  # a result keeps none

    @property
    def factors(self) -> frozenset[str]:
        return frozenset().union(*self.span)

    @property
    def formula(self) -> str:
        call = _CALL.fullmatch(self.label)
        return self.label if call and call[1] in CALLS else quoted(self.label)


@dataclass(frozen=True)
class Term:
    """A product of components. The constant has none."""

    parts: tuple[Part, ...]
    dimension: int

    def __str__(self) -> str:
        return self.label

    @cached_property
    def label(self) -> str:
        return ":".join(part.label for part in self.parts) or "1"

    @property
    def formula(self) -> str:
        """The label, quoted as a formula must spell it."""
        return ":".join(part.formula for part in self.parts) or "1"

    @property
    def extra(self) -> Extra | None:
        """A term has at most one, in its first part."""
        return self.parts[0].extra if self.parts else None

    @property
    def multiplies(self) -> bool:
        """Whether its parameters multiply each other, so that it has no columns."""
        return self.extra is not None and self.extra.columns is None

    @cached_property
    def span(self) -> Span:
        spans = product(*(part.span for part in self.parts))
        return frozenset(frozenset().union(*choice) for choice in spans)

    @cached_property
    def factors(self) -> frozenset[str]:
        return frozenset().union(*self.span)

    @cached_property
    def order(self) -> int:
        """The number of factors that interact in it."""
        return max(map(len, self.span))

    @cached_property
    def links(self) -> Span:
        """The pairs of factors whose odds ratios it changes. A square's margins link none."""
        return frozenset(frozenset(pair) for each in self.span for pair in combinations(each, 2))

    @property
    def coefficients(self) -> list[str]:
        """`A:B` for its only coefficient; `A:B.1`, `A:B.2`, ... for several."""
        if self.dimension == 1:
            return [self.label]
        return [f"{self.label}.{i + 1}" for i in range(self.dimension)]


def coefficient_labels(terms: Iterable[Term]) -> list[str]:
    return [label for term in terms for label in term.coefficients]


def term_of(terms: Sequence[Term]) -> Ints:
    """The position of each coefficient's term."""
    return np.repeat(np.arange(len(terms)), [term.dimension for term in terms])


def terms_to_dataset(terms: Sequence[Term], factors: Sequence[str]) -> xr.Dataset:
    """The terms' parts, and a row of factors for each nominal term in a part's span."""
    parts = {part: p for p, part in enumerate(dict.fromkeys(p for t in terms for p in t.parts))}
    spans = sorted(
        (p, [f in each for f in factors]) for part, p in parts.items() for each in part.span
    )
    position = np.zeros((len(terms), len(parts)), np.int8)  # from 1 in the term; 0 if not in it
    for t, term in enumerate(terms):
        position[t, [parts[part] for part in term.parts]] = 1 + np.arange(len(term.parts))
    involved = np.array([row for _, row in spans], np.int8).reshape(len(spans), len(factors))
    return xr.Dataset(
        {
            "basis_dimension": ("term", np.array([term.dimension for term in terms], np.int64)),
            "basis_parts": (("term", "basis_part"), position),
            "basis_span_part": ("basis_span", np.array([p for p, _ in spans], np.int64)),
            "basis_span_factors": (("basis_span", "table_factor"), involved),
        },
        {
            "term": np.array([term.label for term in terms], str),
            "basis_part": np.array([part.label for part in parts], str),
        },
    )


def terms_from_dataset(data: xr.Dataset) -> list[Term]:
    factors = np.array(data["table_factor"].values.tolist(), object)
    owner, involved = data["basis_span_part"].values, data["basis_span_factors"].values > 0
    parts = [
        Part(label, frozenset(frozenset(factors[row]) for row in involved[owner == p]))
        for p, label in enumerate(data["basis_part"].values.tolist())
    ]
    rows = zip(data["basis_parts"].values, data["basis_dimension"].values.tolist(), strict=True)
    return [
        Term(tuple(parts[p] for p in sorted(np.flatnonzero(row), key=row.__getitem__)), dimension)
        for row, dimension in rows
    ]
