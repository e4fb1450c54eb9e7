"""The terms in which parameters multiply: unidiff, and row–column association."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from ..errors import listing
from .basis import Basis
from .term import Extra, Term, quoted

type Parse = Callable[[str], list[Term]]

_TOKEN = re.compile(r"`[^`]*`|\w+\s*\(|\w+|.", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Unidiff(Extra):
    """Its `parents` are multiplied by a strength, whose log follows the terms `layers`."""

    layers: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class RowColumn(Extra):
    """An interaction of low rank. `wide` has at least as many levels as `narrow`."""

    wide: str
    narrow: str
    rank: int


def unidiff(arguments: list[str], basis: Basis, parse: Parse) -> Extra:
    if len(arguments) != 2:
        raise ValueError("unidiff takes an association and its layers, as in unidiff(A:B, C).")
    pattern, layers = map(parse, arguments)
    inner, outer = (frozenset().union(*(t.factors for t in side)) for side in (pattern, layers))
    if not (pattern and layers) or inner & outer:
        raise ValueError(
            f"unidiff({', '.join(arguments)}) needs an association, and then layers of another "
            "factor that has several levels, as in unidiff(A:B, C)."
        )
    if any(t.extra for t in layers) or any(t.extra and t.extra.multiplies for t in pattern):
        raise ValueError(
            "The layers of unidiff must be factors, and its association cannot be rc or unidiff."
        )
    label = f"unidiff({_spelling(pattern, basis)}, {_spelling(layers, basis)})"
    span = frozenset(a | b for s in pattern for t in layers for a in s.span for b in t.span)
    count = prod(basis.shape[factor] for factor in outer)
    dimension = sum(term.dimension for term in layers)
    # The log of the ratio of two layers' strengths then has a variance of 1.
    variance = (count - 1) / (2 * count * dimension)
    return Unidiff(label, span, dimension, variance, tuple(pattern), tuple(layers))


def rc(arguments: list[str], basis: Basis, parse: Parse) -> Extra:
    names = [name.strip("`") for name in arguments[:2]]
    number = re.fullmatch(r"(?:dimensions\s*=\s*)?(\d+)", ",".join(arguments[2:]) or "1")
    pair = [factor for factor in basis.factors if factor in names]
    if len(pair) != 2 or not number:
        raise ValueError(
            f"rc({', '.join(arguments)}) must name two of the factors {listing(basis.factors)}, "
            "and perhaps a number of dimensions, as in rc(A, B) or rc(A, B, 2)."
        )
    wide, narrow = sorted(pair, key=lambda factor: -basis.shape[factor])
    p, q, rank = basis.shape[wide] - 1, basis.shape[narrow] - 1, int(number[1])
    if not 1 <= rank <= q:
        raise ValueError(
            f"rc takes at least one dimension, and fewer than the {q + 1} levels of {narrow!r}, "
            f"not {rank}."
        )
    label = f"rc({', '.join(map(quoted, pair))}{f', {rank}' * (rank > 1)})"
    # The whole interaction's variance, shared among the coefficients that are not angles.
    variance = q / (4 * (p + 1) * (q + 1) * rank)
    span = frozenset([frozenset(pair)])
    return RowColumn(label, span, rank * (p + q - rank), variance, (), wide, narrow, rank)


CALLS = {"unidiff": unidiff, "rc": rc}


def _spelling(terms: list[Term], basis: Basis) -> str:
    """One formula for these terms, however they were written."""
    if not any(term.extra for term in terms):
        factors = [quoted(f) for f in basis.factors if any(f in t.factors for t in terms)]
        whole = [t for t in basis.terms(len(factors)) if t.span == terms[-1].span]
        if set(whole) == set(terms) and terms[-1].order == len(factors):
            return ":".join(factors)
    return " + ".join(term.formula for term in terms)


def without_calls(formula: str, basis: Basis, parse: Parse) -> tuple[str, dict[str, Extra]]:
    """The formula with a name in place of each of `CALLS`, and the term behind each name."""
    text, found, depth = "", dict[str, Extra](), 0
    for token in _TOKEN.findall(formula):
        opens = token.endswith("(")
        if not depth:
            if opens and (call := token[:-1].strip()) in CALLS:
                depth, arguments = 1, [""]
            else:
                text += token
        elif depth == 1 and token == ")" and (name := f"{call}({arguments[0]})") in basis.factors:
            text, depth = text + quoted(name), 0
        elif depth == 1 and token == ")":
            name, depth = f"/{len(found)}", 0  # no factor's name has a slash
            found[name] = CALLS[call]([each.strip() for each in arguments], basis, parse)
            text += f"`{name}`"
        elif depth == 1 and token == ",":
            arguments.append("")
        else:
            depth += opens - (token == ")")
            arguments[-1] += token
    if depth:
        raise ValueError(f"Cannot read {formula!r}: the bracket after {call} is never closed.")
    return text, found
