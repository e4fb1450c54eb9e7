"""Labels that look like ranges, such as `18-34` and `65+`, whose order is worth declaring."""

import math
import re
from collections.abc import Iterator, Sequence

from ...results.posterior import Posterior
from ..text import Code, Element, few

_NUMBER = r"\d*\.?\d+"
_LABEL = re.compile(
    r"(?:(?P<below><=?|≤|under|below|less than|fewer than|up to|[(\[]-inf\s*,)"
    r"|(?P<above>>=?|≥|over|above|more than|at least)|[(\[])?"
    rf"\s*[$£€]?(?P<low>-?{_NUMBER})\s*(?P<first_unit>[a-z%]*?)"
    rf"(?:\s*(?:[-–—,]|to)\s*[$£€]?(?P<high>-?{_NUMBER}|inf))?[)\]]?(?P<rest>\D*)"
)
_OPEN_BELOW = re.compile(r"\b(?:or|and) (?:less|fewer|under|below|younger)")
_OPEN_ABOVE = re.compile(r"\+|\bplus|\b(?:or|and) (?:more|over|above|older|up)")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")


def in_order(labels: Sequence[object]) -> list[str] | None:
    """The labels from low to high, if they are all ranges or amounts in one unit."""
    spans, units = {}, set()
    for label in map(str, labels):
        plain = label.casefold()
        plain = plain if plain.startswith(("(", "[")) else _THOUSANDS.sub("", plain)
        if plain in ("none", "never"):
            spans[label] = (-math.inf, -math.inf)
            continue
        if not (match := _LABEL.fullmatch(plain)):
            return None
        low, high, rest = float(match["low"]), float(match["high"] or match["low"]), match["rest"]
        rest = match["first_unit"] + rest if not match["high"] else rest
        below = match["below"] or _OPEN_BELOW.search(rest)
        above = match["above"] or _OPEN_ABOVE.search(rest)
        spans[label] = (-math.inf if below else low, math.inf if above else high)
        units.add(_OPEN_BELOW.sub("", _OPEN_ABOVE.sub("", rest)).strip().removesuffix("s"))
    order = sorted(spans, key=spans.__getitem__)
    ends = [end for label in order for end in spans[label]]
    codes = units <= {""} and ends[::2] == ends[1::2]  # bare numbers may be names
    distinct = len(set(spans.values())) == len(spans)
    return (
        order if distinct and ends == sorted(ends) and len(units - {""}) < 2 and not codes else None
    )


def suggest_order(posterior: Posterior) -> Iterator[Element]:
    nominal = {part.label for term in posterior.terms for part in term.parts}
    orders = {
        factor: order
        for factor, levels in posterior.cells.levels.items()
        if factor in nominal and len(levels) > 2 and (order := in_order(levels.tolist()))
    }
    if orders:
        yield (
            f"The levels of {few(list(orders))} look ordered, but were taken as unordered. "
            "Declaring the order usually sharpens the estimates. To do so, give the table:"
        )
        lines = [f"    {factor!r}: ll.Ordinal({order!r})," for factor, order in orders.items()]
        yield Code(["symmetry={", *lines, "}"])
