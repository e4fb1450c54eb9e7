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
_PLOT = "Returns\n-------\nmatplotlib.axes.Axes\n    The Axes that hold the plot.\n\n"
_ENTRY = re.compile(r"^\W*(\w+).*\n(?:    .*\n)+", re.MULTILINE)
_PARTS = re.compile(r"(.*?)(?:Parameters\n-+\n(.*?\n)\n)?((?:Returns|Examples)\n-.*)", re.DOTALL)


def documented[F: Callable](call: F) -> F:
    """Add to its docstring each shared argument that it leaves out, and what a plot returns."""
    if parts := _PARTS.match(inspect.getdoc(call) or ""):  # there is none under python -OO
        (lead, own, rest), names = parts.groups(""), inspect.signature(call).parameters
        entries = {entry[1]: entry[0] for entry in _ENTRY.finditer(_SHARED + own)}
        for name in re.findall(r", (\w+)", " ".join(re.findall(r"^\w.*", own, re.MULTILINE))):
            entries.pop(name, None)  # which shares a heading with an earlier one
        listed = "".join(entries.get(name, "") for name in names)
        call.__doc__ = f"{lead}Parameters\n----------\n{listed}\n{_PLOT * ('ax' in names)}{rest}"
    return call
