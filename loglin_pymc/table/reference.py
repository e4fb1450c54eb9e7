"""The level that a factor's others are compared with, unless the user names one."""

import re

import numpy as np
import pandas as pd

from ..labels import means_no_answer, words
from .cells import Cells

# Whole labels, of which the earlier outranks the later.
_NAMED = (
    r"(healthy )?controls?( group| arm)?",
    r"(placebo|sham|usual care|standard care)( group| arm)?",
    r"unexposed|untreated",
    r"none|not at all",
    r"never",
    r"no|false",
)
_OPPOSITES = {"absent": "present", "negative": "positive", "n": "y"}
_NEGATION = re.compile(r"(?P<word>no |never |without |not |non ?|un)(?P<rest>[^\W\d].*)")
_MIDPOINT = re.compile(r"\b(changed?|differen(ce|t)|effect|impact|preference|better|worse)\b")


def reference_level(cells: Cells, factor: str) -> int:
    """The position of the level whose name marks it as the baseline, or else of the first.

    Levels that have no data, or that stand for no answer, are passed over.
    """
    seen = np.flatnonzero(cells.has_data(factor)).tolist() or [0]
    return reference_among(cells.levels[factor], seen)


def reference_among(levels: pd.Index, seen: list[int]) -> int:
    names = {words(levels[i]): i for i in reversed(seen)}
    answers = {name: i for name, i in names.items() if not means_no_answer(name)} or names
    marked = _baselines(list(answers))
    return min(answers[name] for name in marked or answers)


def _baselines(names: list[str]) -> list[str]:
    if len(names) > 2 and all(len(name) == 2 for name in names):  # codes, as NO is for Norway
        return []
    for pattern in _NAMED:
        if named := [name for name in names if re.fullmatch(pattern, name)]:
            return named
    negations = [name for name in names if _negates(name, [n for n in names if n != name])]
    return negations if len(negations) == 1 else []


def _negates(name: str, others: list[str]) -> bool:
    """Whether a level is the absence of what the others are kinds or degrees of."""
    if others == [_OPPOSITES.get(name)]:
        return True
    if not (found := _NEGATION.fullmatch(name)) or (len(others) > 1 and _MIDPOINT.search(name)):
        return False
    if any(f" {found['rest']} " in f" {other} " for other in others):
        return True
    if found["word"] in ("not ", "non "):  # among several, "non-profit" is one more kind
        return len(others) == 1
    return found["word"].endswith(" ")
