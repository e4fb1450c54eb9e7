"""Which columns or axes are the factors, and what they are called."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from string import ascii_uppercase

from ..errors import Hint, Refusal, unknown
from ..labels import factor_name, text

type Factors = Hashable | Iterable[Hashable] | Mapping[Hashable, str] | None

DEFAULT_NAME = re.compile(r"(dim|row|col)_\d+")  # what xarray and pd.crosstab make up


def requested(factors: Factors) -> dict[str, str] | None:
    """`factors=` as a mapping from each column to use to its factor's name."""
    if factors is None:
        return None
    if isinstance(factors, Mapping):
        pairs = [(text(column), text(name)) for column, name in factors.items()]
    elif isinstance(factors, set | frozenset):
        raise TypeError("factors= gives the order of the factors, so it must be a list, not a set.")
    elif isinstance(factors, Iterable) and not isinstance(factors, str):
        pairs = [(text(column), text(column)) for column in factors]
    else:
        pairs = [(text(factors), text(factors))]
    if not pairs:
        raise ValueError("factors= is empty. Name at least one factor, or leave it out.")
    for side in zip(*pairs, strict=True):
        refuse_repeats(side, "factors=")
    return dict(pairs)


def axis_names(given: Sequence[Hashable], wanted: dict[str, str] | None) -> list[str]:
    """Names for the axes of an array. If none has its own, they take `factors=`, or letters."""
    names = ["" if name is None else text(name) for name in given]
    filled = [name or letter for name, letter in zip(names, _letters(len(names)), strict=True)]
    anonymous = all(not name or DEFAULT_NAME.fullmatch(name) for name in names)
    if not wanted or not anonymous or (any(names) and wanted.keys() <= set(filled)):
        return filled
    if len(wanted) != len(names):
        raise ValueError(
            f"The data has {len(names)} axes without names, but factors= names {len(wanted)}. "
            "Give one name for each axis."
        )
    return list(wanted)


def find(name: str, columns: Collection[str]) -> str:
    """The column that a name means: itself, or else the only one that differs from it by case."""
    alike = [column for column in columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else name


def choose(available: Sequence[str], wanted: dict[str, str] | None) -> dict[str, str]:
    """The columns that become factors, each with its name."""
    chosen = wanted or {column: column for column in available}
    for column in chosen:
        if column not in available:
            raise unknown("name in factors=", column, available)
    refuse_repeats([column for column in available if column in chosen], "the data")
    if not chosen:
        raise ValueError("The data has no column of labels. It needs one for each factor.")
    return chosen


def usable(chosen: dict[str, str]) -> dict[str, str]:
    """The factors under names that models, formulas and saved results can tell from their own."""
    renamed = {column: factor_name(name) for column, name in chosen.items()}
    if "" in renamed.values():
        raise Refusal(
            "A factor needs a name.", Hint("factors", {c: n or "row" for c, n in chosen.items()})
        )
    refuse_repeats(renamed.values(), "the factors, some of which had to be renamed")
    return renamed


def refuse_repeats(names: Iterable[str], where: str) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(
                f"The name {name!r} occurs {times} times in {where}. Give each its own name."
            )


def _letters(n: int) -> list[str]:
    return [ascii_uppercase[i % 26] * (i // 26 + 1) for i in range(n)]
