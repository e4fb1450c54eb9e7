"""From the command's options to the keywords of `read_table` and `average`."""

import re
from argparse import Namespace
from collections.abc import Callable
from inspect import signature
from typing import Any

from ..infer.averaging import average
from ..model.priors import NormalPrior, Prior, ScaledPrior, check_positive
from ..table.reading import read_table
from ..terms.levels import Cyclic, Ordinal
from ..terms.square import Square
from ..terms.symmetry import Declared, Symmetry

_SCORED = re.compile(r"(.*[^<>])=(-?\d+\.?\d*)")  # `>=65` is a level, and has no score


def table_keywords(options: Namespace) -> dict[str, Any]:
    keywords = _mirrored(options, read_table)
    keywords["symmetry"] = _symmetry(options)
    if options.factors:
        pairs = [name.partition("=") for name in options.factors]
        keywords["factors"] = {old: new or old for old, _, new in pairs}
    if options.sep == r"\t":
        keywords["sep"] = "\t"
    for kind in {"structural_zeros", "unobserved", "censored"} & set(keywords):
        keywords[kind] = [_selection(choices) for choices in keywords[kind]]
    return keywords


def average_keywords(options: Namespace) -> dict[str, Any]:
    keywords = _mirrored(options, average)
    if options.models:
        keywords["space"] = options.models
    return keywords | {"prior": _prior(options), "progressbar": not options.quiet}


def _mirrored(options: Namespace, function: Callable) -> dict[str, Any]:
    names = signature(function).parameters
    return {name: v for name, v in vars(options).items() if name in names and v is not None}


def _selection(choices: list[tuple[str, str]]) -> dict[str, list[str]]:
    return {factor: [level for f, level in choices if f == factor] for factor, _ in choices}


def _prior(options: Namespace) -> Prior:
    if options.prior == "unit-information":
        if options.scale is not None:
            raise ValueError("--prior unit-information sets its own scale. Leave out --scale.")
        return NormalPrior.unit_information()
    normal = NormalPrior()
    if options.scale is not None:
        check_positive(options.scale, "--scale")
        normal = NormalPrior(scale=options.scale)
    return ScaledPrior(normal) if options.prior == "scaled" else normal


def _symmetry(options: Namespace) -> dict[tuple[str, ...], Symmetry]:
    if options.degree is not None and not options.ordinal:
        raise ValueError("--degree is that of an ordinal trend. Name the factor with --ordinal.")
    if any(len(words) < 2 for words in options.square or ()):
        raise ValueError("--square needs two factors, as in --square right left.")
    degree = 1 if options.degree is None else options.degree
    declared: list[tuple[tuple[str, ...], Symmetry]] = [
        *(((f,), Ordinal(_levels(rest), degree)) for f, *rest in options.ordinal or ()),
        *(((f,), Cyclic(rest or None)) for f, *rest in options.cyclic or ()),
        *(((a, b), Square(_levels(rest))) for a, b, *rest in options.square or ()),
    ]
    if len(dict(declared)) < len(declared):
        raise ValueError(
            "A factor has one symmetry. Name it in one --ordinal, --cyclic or --square."
        )
    return dict(declared)


def _levels(words: list[str]) -> Declared:
    scores = {match[1]: float(match[2]) for word in words if (match := _SCORED.fullmatch(word))}
    return (scores if len(scores) == len(words) else words) or None
