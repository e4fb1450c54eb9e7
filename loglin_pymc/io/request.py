"""What the user's keywords say of the data's columns."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from ..labels import text
from .names import Factors, requested


@dataclass(frozen=True)
class Request:
    factors: dict[str, str] | None  # each column to use, with its factor's name
    counts: str | Literal[False] | None
    roles: dict[str, str]  # the column that each other keyword names, which is not a factor
    keep_missing: bool  # whether the codes that a file declares missing become levels

    @classmethod
    def of(cls, factors: Factors, counts: Any, roles: dict[str, str], missing: Any) -> "Request":
        if pd.api.types.is_list_like(counts):
            raise TypeError(f"counts= takes the name of one column, not a {type(counts).__name__}.")
        count = counts if counts is None or counts is False else text(counts)
        return cls(requested(factors), count, roles, missing == "level")
