"""The `loglin-pymc` command.

The library is reached through `ll`, whose names load on first use. That takes seconds, which
`--help` and a mistyped option should not wait for.
"""

import io
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import loglin_pymc as ll

from .options import parser, spelt

_BAD_INPUT, _UNCONVERGED, _INTERRUPTED = 2, 3, 130
_SCORED = re.compile(r"(.*[^<>])=(-?\d+\.?\d*)")  # `>=65` is a level, and has no score
_KEYWORDS = "Each keyword is an option here: write max_order= as --max-order. See --help."


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)

    from ..errors import Refusal

    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
            return 0 if _run(options) else _UNCONVERGED
    except Refusal as error:
        _say("error", error.message(spelt))
        if "=" in error.cause:
            _say("note", _KEYWORDS)
        return _BAD_INPUT
    except (ValueError, TypeError, OSError) as error:
        _say("error", str(error))
        if "=" in str(error):
            _say("note", _KEYWORDS)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED


def _say(kind: str, message: str) -> None:
    print(f"loglin-pymc: {kind}: {message}", file=sys.stderr)


def _run(options: Namespace) -> bool:
    """Write all that was asked for, and say whether the run converged."""
    from ..results.posterior import Posterior

    _check_outputs(options)
    if options.outcome and options.exposure and not options.compare:  # a factor, not person-years
        options.exposure, options.compare = None, options.exposure
    options.exposure = options.person_years or options.exposure
    keywords = average_keywords(options)
    table = ll.read_table(options.file, **table_keywords(options))
    _check_question(table, options)
    if options.describe is not None:
        ll.describe(table, None if options.person_years else _outcome(options)).save(
            options.describe
        )
    idata = ll.average(table, **keywords)
    if options.save is not None:
        ll.save(idata, options.save)
    asked = {"ci_prob": options.ci_prob, "reference": _reference(options), "adjust": options.adjust}
    asked["progressbar"] = not options.quiet
    summary = ll.report(idata, _outcome(options), options.compare, **asked)
    _print(str(summary))
    if options.report is not None:
        summary.save(options.report)
    if options.ratio_table is not None:
        asked |= {"measure": options.measure, "predictors": options.compare}
        ll.ratio_table(idata, _outcome(options), **asked).save(options.ratio_table)
    return Posterior.of(idata).converged


def table_keywords(options: Namespace) -> dict[str, Any]:
    keywords = _mirrored(options, ll.read_table)
    keywords["symmetry"] = _symmetry(options)
    keywords["outcome"] = options.outcome if _is_regression(options) else None
    if options.factors:
        pairs = [name.partition("=") for name in options.factors]
        keywords["factors"] = {old: new or old for old, _, new in pairs}
    if options.sep == r"\t":
        keywords["sep"] = "\t"
    for kind in {"structural_zeros", "unobserved", "censored"} & set(keywords):
        keywords[kind] = [_selection(choices) for choices in keywords[kind] if choices]
    if options.counts and len(options.counts) == 1:
        keywords["counts"] = options.counts[0]
    if options.na_values and all("=" in word[1:] for word in options.na_values):
        pairs = [word.partition("=") for word in options.na_values]
        keywords["na_values"] = _selection([(name, code or None) for name, _, code in pairs])
    elif any("=" in word[1:] for word in options.na_values or ()):
        raise ValueError("--na-values takes codes alone, or COLUMN=CODE for each, and not both.")
    if options.totals:
        keywords["totals"] = _selection(options.totals)
    if options.replicates:
        scales = {"fay": options.fay, "scales": options.replicate_scales}
        keywords["replicates"] = ll.Replicates(*options.replicates, **scales)
    elif options.fay or options.replicate_scales:
        raise ValueError("--fay and --replicate-scales go with --replicates.")
    return keywords | _answers(options)


def _outcome(options: Namespace) -> str | None:
    """The report's. With several, it answers for each."""
    return options.outcome[0] if len(options.outcome or ()) == 1 else None


def _is_regression(options: Namespace) -> bool:
    """Whether --outcome is the table's. With options for its cells, it is only the report's."""
    if options.matched or options.person_years or options.covariates or not _outcome(options):
        return True
    of_cells = "structural_zeros unobserved censored skipped misclassified latent square out_of"
    given = any(getattr(options, name) for name in [*of_cells.split(), "offset", "exposure"])
    trial = options.fixed not in (None, options.outcome)
    joint = options.missing in ("at_random", "not_at_random") or options.method == "simulated"
    return not (given or trial or joint)


def _answers(options: Namespace) -> dict[str, Any]:
    import pandas as pd

    keywords: dict[str, Any] = {}
    if options.missing == "not_at_random":
        odds: dict[str, dict[str, float]] = {}
        for factor, level, times in options.blank_odds or ():
            odds.setdefault(factor, {})[level] = float(times)
        scale = 1 if options.blank_scale is None else options.blank_scale
        keywords["missing"] = ll.NotAtRandom(odds, scale=scale)
    elif options.blank_odds or options.blank_scale is not None:
        raise ValueError("--blank-odds and --blank-scale need --missing not_at_random.")
    if options.skipped:
        keywords["skipped"] = {}
        for question, *words in filter(None, options.skipped):
            if not words or not all("=" in word for word in words):
                raise ValueError("Write --skipped QUESTION, and then each FACTOR=LEVEL that skips.")
            selection = _selection([word.partition("=")[::2] for word in words])
            keywords["skipped"].setdefault(question, []).append(selection)
    if options.misclassified:
        keywords["misclassified"] = {
            factor: pd.read_csv(Path(file), index_col=0, keep_default_na=False)
            for factor, file in options.misclassified
        }
    return keywords


def average_keywords(options: Namespace) -> dict[str, Any]:
    keywords = _mirrored(options, ll.average)
    if options.models:
        keywords["space"] = options.models
    return keywords | {"prior": _prior(options), "progressbar": not options.quiet}


def _mirrored(options: Namespace, function: Callable) -> dict[str, Any]:
    from inspect import signature

    names = signature(function).parameters
    return {name: v for name, v in vars(options).items() if name in names and v is not None}


def _selection(choices: list[tuple[str, str | None]]) -> dict[str, list[str]]:
    return {
        factor: [level for f, level in choices if f == factor and level is not None]
        for factor, _ in choices
    }


def _prior(options: Namespace) -> Any:
    if options.prior == "unit-information":
        if options.scale is not None:
            raise ValueError("--prior unit-information sets its own scale. Leave out --scale.")
        return ll.NormalPrior.unit_information()
    priors = {"normal": ll.NormalPrior, "scaled": ll.ScaledPrior}
    prior = priors.get(options.prior, ll.AdaptivePrior)()
    return prior if options.scale is None else prior.rescaled(options.scale)


def _symmetry(options: Namespace) -> Any:
    every = options.all_ordinal is not None
    if options.degree is not None and not (options.ordinal or every):
        raise ValueError("--degree is that of an ordinal trend. Name the factor with --ordinal.")
    if any(len(words) < 2 for words in options.square or ()):
        raise ValueError("--square needs two factors, as in --square right left.")
    degree = 1 if options.degree is None else options.degree
    declared: list[tuple[tuple[str, ...], Any]] = [
        *(((f,), ll.Ordinal(_levels(rest), degree)) for f, *rest in options.ordinal or ()),
        *(((f,), ll.Cyclic(rest or None)) for f, *rest in options.cyclic or ()),
        *(((a, b), ll.Square(_levels(rest))) for a, b, *rest in options.square or ()),
    ]
    if len(dict(declared)) < len(declared) or (every and declared):
        raise ValueError(
            "A factor has one symmetry. Name it in one --ordinal, --cyclic or --square."
        )
    return ll.Ordinal(_levels(options.all_ordinal), degree) if every else dict(declared)


def _levels(words: list[str]) -> dict[str, float] | list[str] | None:
    scores = {match[1]: float(match[2]) for word in words if (match := _SCORED.fullmatch(word))}
    return (scores if len(scores) == len(words) else words) or None


def _reference(options: Namespace) -> dict[str, str] | str | None:
    words = options.reference or []
    if all("=" in word for word in words):
        return dict(word.split("=", 1) for word in words) or None
    if len(words) > 1:
        raise ValueError("--reference takes one level, or else FACTOR=LEVEL for each factor.")
    return words[0]


def _check_question(table: Any, options: Namespace) -> None:
    """Refuse what the report would, before the run."""
    from ..results.interval import Interval
    from .paper.ratios import checked_question
    from .question import Comparisons, Question

    Interval.of(options.ci_prob)
    how = Comparisons.of(table.cells, _reference(options), options.adjust)
    Question.of(how, _outcome(options), options.compare)
    if options.ratio_table is not None:
        checked_question(how, _outcome(options), options.compare, options.measure)
    elif options.measure:
        raise ValueError("--measure is that of --ratio-table. Name a file for it.")


def _check_outputs(options: Namespace) -> None:
    from ..results.saving import check_destination
    from .documents.document import check_format

    documents = {
        "--report": options.report,
        "--describe": options.describe,
        "--ratio-table": options.ratio_table,
    }
    for path in filter(None, documents.values()):
        check_format(path)
    taken = {Path(options.file).expanduser().resolve(): "the table"}
    for flag, path in ({"--save": options.save} | documents).items():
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
