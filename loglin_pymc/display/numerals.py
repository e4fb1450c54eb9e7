"""Numbers as text that claims no more than is known."""

import math


def probability(value: float, draws: float = math.inf) -> str:
    """Three decimals, but never 0 or 1, nor nearer to them than so many draws can tell."""
    least = min(max(math.ceil(1000 / draws), 1), 500) / 1000
    if value < least:
        return f"<{least:.3f}"
    return f">{1 - least:.3f}" if value > 1 - least else f"{value:.3f}"


def standard_error(value: float) -> str:
    if not math.isfinite(value):
        return "unknown"
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"


def number(value: float) -> str:
    """Three significant figures, or a whole number from 100 up."""
    if 99.95 <= abs(value) < 1e13:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def ratio(value: float) -> str:
    """`1` is exactly 1. Any other value has the digits that tell it from 1."""
    if value == 1:
        return "1"
    if abs(value - 1) < 0.005:
        return f"{value:.{math.ceil(-math.log10(abs(value - 1)))}f}"
    return number(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
