"""The help for the arguments that many calls share."""

import inspect
import re
from collections.abc import Callable

_SHARED = """\
idata
    A result of `average`, of `sample`, or of `pm.sample` on a factory's model.
given
    Factors to condition on, with a value for each of their levels.
adjust
    Factors to control for, by pooling over their levels with Mantel–Haenszel weights.
group
    "posterior", "prior", or "predictions" for the counts of a predicted population. The default
    is "predictions" for a result of `predict_population`, and otherwise "posterior".
ci_prob
    The probability of an interval: by default, `az.rcParams["stats.ci_prob"]`.
ax
    The matplotlib Axes to draw on: by default, those of a new figure.
random_seed
    An integer or a NumPy Generator.
progressbar
    Whether long work shows its progress.
"""
_ENTRY = re.compile(r"^\W*(\w+).*\n(?:    .*\n)+", re.MULTILINE)
_PARAMETERS = re.compile(r"(?:Parameters\n-+\n((?:.+\n)+)\n)?(?=Returns\n-)")


def documented[F: Callable](call: F) -> F:
    """Add to its docstring each shared argument that is not described there."""
    if found := _PARAMETERS.search(text := inspect.getdoc(call) or ""):  # none under python -OO
        own = found[1] or ""
        entries = {entry[1]: entry[0] for entry in _ENTRY.finditer(_SHARED + own)}
        for name in re.findall(r", (\w+)", " ".join(re.findall(r"^\w.*", own, re.MULTILINE))):
            entries.pop(name, None)  # which shares a heading with an earlier one
        listed = "".join(entries.get(name, "") for name in inspect.signature(call).parameters)
        call.__doc__ = (
            f"{text[: found.start()]}Parameters\n----------\n{listed}\n{text[found.end() :]}"
        )
    return call
