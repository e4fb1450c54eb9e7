"""Calls in a formula, such as `rc(A, B)`, which their kinds of term read for themselves."""

import re
from collections.abc import Callable

from .basis import Basis
from .term import CALLS, Extra, Term, quoted

_TOKEN = re.compile(r"`[^`]*`|\w+\s*\(|\w+|.", re.DOTALL)


def without_calls(
    formula: str, basis: Basis, parse: Callable[[str], list[Term]]
) -> tuple[str, dict[str, Extra]]:
    """The formula with a name in place of each of `CALLS`, and the term behind each name.

    What spells a factor or a covariate is no call.
    """
    taken = {*basis.factors, *(term.label for term in basis.covariates)}
    text, found, depth = "", dict[str, Extra](), 0
    for token in _TOKEN.findall(formula):
        opens = token.endswith("(")
        if not depth:
            if opens and (call := token[:-1].strip()) in CALLS:
                depth, arguments = 1, [""]
            else:
                text += token
        elif depth == 1 and token == ")" and (name := f"{call}({','.join(arguments)})") in taken:
            text, depth = text + quoted(name), 0
        elif depth == 1 and token == ")":
            name, depth = f"/{len(found)}", 0  # no factor's name has a slash
            found[name] = CALLS[call]([each.strip() for each in arguments], basis, parse)
            text += f"`{name}`"
            if (label := found[name].label) in taken:
                raise ValueError(f"The term {label} has the name of a factor or a covariate.")
        elif depth == 1 and token == ",":
            arguments.append("")
        else:
            depth += opens - (token == ")")
            arguments[-1] += token
    if depth:
        raise ValueError(f"Cannot read {formula!r}: the bracket after {call} is never closed.")
    return text, found
