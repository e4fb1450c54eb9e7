"""The `loglin-pymc` command."""

import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from .flags import with_flags
from .options import parser

_BAD_INPUT, _INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)

    def say(kind: str, message: object) -> None:
        print(f"loglin-pymc: {kind}: {with_flags(str(message), options)}", file=sys.stderr)

    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            _run(options)
    except (ValueError, TypeError, OSError) as error:
        say("error", error)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _run(options: Namespace) -> None:
    # These take seconds to import, which `--help` and a mistyped option should not wait for.
    from ..infer.averaging import average
    from ..results.saving import save
    from ..table.reading import read_table
    from .keywords import average_keywords, table_keywords
    from .reporting import report

    _check_outputs(options)
    keywords = average_keywords(options)
    idata = average(read_table(options.file, **table_keywords(options)), **keywords)
    if options.save is not None:
        save(idata, options.save)
    summary = report(idata, progressbar=not options.quiet)
    _print(str(summary))
    if options.html is not None:
        summary.save(options.html)


def _check_outputs(options: Namespace) -> None:
    from ..results.saving import check_destination

    taken = {Path(options.file).expanduser().resolve(): "the table"}
    for flag, path in (("--save", options.save), ("--html", options.html)):
        if path is None:
            continue
        try:
            file = check_destination(path)
        except OSError as error:
            raise OSError(f"{flag}: {error}") from None
        if file in taken:
            raise ValueError(f"{flag} would overwrite {taken[file]}. Choose another path.")
        taken[file] = f"the file of {flag}"


def _print(text: str) -> None:
    """Print to any terminal, and to a reader such as `head` that may have left."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
