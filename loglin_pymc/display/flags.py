"""The library's messages, reworded to speak of the command's flags."""

import ast
import re
import shlex
from argparse import Namespace
from collections.abc import Iterator

# Advice that only makes sense in Python, and what to say in its place.
_PHRASES = {
    "Pass levels=[...], or make the column an ordered Categorical.": (
        "List them in order after the factor's name."
    ),
    "list them all in levels=": "list them all after the two factors",
    "levels=": "The list of levels",
    "symmetry=": "--ordinal, --cyclic or --square",
    "needs fixed=None": "cannot go with --fixed",
    "fixed=[]": "--fixed alone",
    " with pd.cut": "",
    "read_table across=, or give Table frame.set_index('row').rename_axis(columns='column')": (
        "--across"
    ),
}
_KEYWORD = re.compile(
    r"""(?<![\w-])(\w+)=(\[\{.*?\}\]|\[.*?\]|\{.*?\}|'.*?'|".*?"|\d+\b|(?=[\s.,:;]|$))"""
)


def with_flags(message: str, options: Namespace) -> str:
    """Turn each keyword into its flag: `unobserved=[{'A': 'no'}]` becomes `--unobserved A=no`."""
    flags = {name: "--" + name.replace("_", "-") for name in vars(options)}
    flags |= {"random_seed": "--seed", "space": "--models" if options.models else "--space"}

    def reword(match: re.Match[str]) -> str:
        if match[1] not in flags:
            return match[0]
        try:
            values = shlex.join(_words(ast.literal_eval(match[2] or "[]")))
        except (ValueError, SyntaxError):
            values = match[2]
        return f"{flags[match[1]]} {values}".rstrip()

    for phrase, instead in _PHRASES.items():
        message = message.replace(phrase, instead)
    return _KEYWORD.sub(reword, message)


def _words(value: object) -> Iterator[str]:
    if isinstance(value, list):
        yield from (word for item in value for word in _words(item))
    elif isinstance(value, dict):
        yield from (f"{key}={item}" for key, item in value.items())
    else:
        yield str(value)
