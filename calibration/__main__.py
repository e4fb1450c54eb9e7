"""Calibrate the samplers. The exit status is 1 if any check fails."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .controls import FAULTS, run_broken
from .errors import STUDIES, averaging, compare, describe, honest
from .ranks import NAMES, calibrate

type Outcomes = Iterator[tuple[bool, str]]


def _ranks(options: argparse.Namespace) -> Outcomes:
    for name in options.scenarios:
        verdict = calibrate(name, options.replicates)
        yield verdict.passed, f"{name}, {options.replicates} replicates, {verdict}"


def _controls(options: argparse.Namespace) -> Outcomes:
    for name in options.faults:
        output = run_broken(FAULTS[name], options.replicates)
        caught = "FAILED" in output
        yield caught, f"{name} {'caught' if caught else 'MISSED'} ({output})"


def _errors(options: argparse.Namespace) -> Outcomes:
    studies = {name: STUDIES[name] for name in options.studies}
    studies |= {str(path): partial(averaging, path, "auto") for path in options.tables}
    for name, study in studies.items():
        comparison = compare(study(options.seeds))
        passed = honest(comparison)
        heading = f"{name}, {options.seeds} seeds, {'passed' if passed else 'FAILED'}"
        yield passed, f"{heading}\n{describe(comparison)}\n"


_PARTS = {"ranks": _ranks, "controls": _controls, "errors": _errors}


def main() -> int:
    parser = argparse.ArgumentParser("python -m calibration", description=__doc__)
    parser.add_argument("part", nargs="?", choices=_PARTS, help="by default, all three")
    parser.add_argument("--replicates", type=int, default=500, help="of each scenario and control")
    parser.add_argument("--seeds", type=int, default=20, help="of each study of standard errors")
    for flag, names in {"--scenarios": NAMES, "--faults": FAULTS, "--studies": STUDIES}.items():
        parser.add_argument(
            flag, nargs="*", choices=names, default=names, metavar="NAME", help=", ".join(names)
        )
    parser.add_argument(
        "--tables",
        nargs="+",
        type=Path,
        default=[],
        metavar="PATH",
        help="further tables to average over seeds, each with a `count` column",
    )
    options = parser.parse_args()
    if min(options.replicates, options.seeds) < 2:
        parser.error("--replicates and --seeds must be at least 2")
    failed = False
    for part in [options.part] if options.part else _PARTS:
        for passed, text in _PARTS[part](options):
            print(text, flush=True)
            failed |= not passed
    return int(failed)


sys.exit(main())
