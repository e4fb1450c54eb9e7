"""How the library speaks up."""

import contextlib
import difflib
import os
import warnings
from collections.abc import Callable, Iterable
from itertools import starmap
from numbers import Integral
from typing import Any, NamedTuple


class ConvergenceWarning(UserWarning):
    """A Monte Carlo run ended before its answer could be trusted."""


class BoundaryWarning(UserWarning):
    """The maximum-likelihood estimate does not exist."""


class Hint(NamedTuple):
    """A keyword and its value, or a tuple of each, and the case in which they are right."""

    keyword: str | tuple[str, ...]
    value: Any
    case: str = ""

    @property
    def keywords(self) -> dict[str, Any]:
        if isinstance(self.keyword, str):
            return {self.keyword: self.value}
        return dict(zip(self.keyword, self.value, strict=True))


class Refusal(ValueError):
    """Input that cannot be used as it is. The hints are data, which a shell spells its own way."""

    def __init__(self, cause: str, *hints: Hint) -> None:
        super().__init__(cause, *hints)
        self.cause, self.hints = cause, hints

    def message(self, spell: Callable[[str, Any], str]) -> str:
        ways = [
            f"{' and '.join(starmap(spell, hint.keywords.items()))} {hint.case}".rstrip()
            for hint in self.hints
        ]
        return f"{self.cause} Pass {', or '.join(ways)}." if ways else self.cause

    def __str__(self) -> str:
        return self.message("{}={!r}".format)


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn, pointing at the user's line."""
    ours = os.path.dirname(__file__), contextlib.__file__.removesuffix(".py")
    warnings.warn(message, category, skip_file_prefixes=ours)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def unknown(what: str, value: object, choices: Iterable[object]) -> ValueError:
    """The error for a name that is not among `choices`, offering the nearest."""
    names = [str(choice) for choice in choices]
    folded = {name.casefold(): name for name in names}
    near = difflib.get_close_matches(str(value).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    return ValueError(f"Unknown {what} {value!r}.{hint} Choose from: {listing(names, 12)}.")


def check_count(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name}= must be a whole number from {least} up, not {value!r}.")
    return int(value)
