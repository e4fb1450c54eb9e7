"""What the user's keywords say of the data's columns."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import pandas as pd

from ..labels import factor_name, text
from .names import Factors, find, refuse_repeats, requested

ARM, EVENT = "arm", "event"  # the factors that `out_of=` makes
COVARIATE = "covariate "  # with its name, the role of a column
STRATA, REPLICATES = "strata", "replicates"  # with a number, likewise
GROUPINGS = ("clusters", STRATA, "fixed")  # columns of labels, which may be factors too


@dataclass(frozen=True)
class Request:
    factors: dict[str, str] | None  # each column to use, with its factor's name
    counts: str | Literal[False] | None
    roles: dict[str, str]  # the column that each other keyword names, which is not a factor
    arms: int | Literal[False] | None  # how many columns `out_of=` names, or else what it says
    # The roles that depend on which columns there are, such as those that a pattern gives:
    matching: Callable[[Collection[str]], dict] = field(default=lambda _: {}, kw_only=True)
    outcomes: tuple[str, ...] = field(default=(), kw_only=True)  # then the rest are predictors

    @classmethod
    def of(
        cls, factors: Factors, counts: Any, out_of: Any, fixed: Any, roles: dict[str, str]
    ) -> Self:
        listed, wanted = pd.api.types.is_list_like, requested(factors)
        if out_of is None or out_of is False:
            if listed(counts):
                raise TypeError(
                    f"counts= takes the name of one column, not a {type(counts).__name__}. "
                    "Columns of events, one for each arm, need their sizes in out_of=."
                )
            if isinstance(fixed, str) and wanted:  # then perhaps a column of stratum labels
                spare = factor_name(fixed) not in map(factor_name, wanted.values())
                roles = roles | ({"fixed": text(fixed)} if spare else {})
            count = counts if counts is None or counts is False else text(counts)
            return cls(wanted, count, roles, out_of)
        events, sizes = (
            [*map(text, each if listed(each) else [each])] for each in (counts, out_of)
        )
        if counts is None or counts is False or len(events) != len(sizes) or not sizes:
            raise ValueError(
                "out_of= names a column of sizes for each column of events in counts=, as in "
                "counts='deaths', out_of='patients', or two lists of the same length."
            )
        refuse_repeats([*events, *sizes], "counts= and out_of=")
        paired = {f"events {i}": name for i, name in enumerate(events)}
        paired |= {f"size {i}": name for i, name in enumerate(sizes)}
        return cls(wanted, events[0], roles | paired, len(events))

    @property
    def made(self) -> list[str]:
        """The factors that are no column of the data."""
        return [ARM, EVENT][self.arms == 1 :] if self.arms else []

    @property
    def columns(self) -> set[str]:
        """Those that have a job other than to be a factor."""
        return {*self.roles.values(), *([self.counts] if self.counts else [])}

    def among(self, columns: Collection[str]) -> Self:
        """With each name spelt as the data spells it."""
        roles = self.roles | self.matching(columns)
        return replace(
            self,
            factors=self.factors and {find(old, columns): n for old, n in self.factors.items()},
            counts=self.counts and find(self.counts, columns),
            roles={role: find(name, columns) for role, name in roles.items()},
        )
