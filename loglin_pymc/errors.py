"""How the library speaks up."""

import contextlib
import difflib
import os
import warnings
from collections.abc import Iterable


class ConvergenceWarning(UserWarning):
    """A Monte Carlo run ended before its answer could be trusted."""


class BoundaryWarning(UserWarning):
    """The maximum-likelihood estimate does not exist."""


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn, pointing at the user's line."""
    ours = os.path.dirname(__file__), contextlib.__file__.removesuffix(".py")
    warnings.warn(message, category, skip_file_prefixes=ours)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def unknown(what: str, value: object, choices: Iterable[object]) -> ValueError:
    """The error for a name that is not among `choices`, offering the nearest."""
    names = [str(choice) for choice in choices]
    folded = {name.casefold(): name for name in names}
    near = difflib.get_close_matches(str(value).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    return ValueError(f"Unknown {what} {value!r}.{hint} Choose from: {listing(names, 12)}.")
