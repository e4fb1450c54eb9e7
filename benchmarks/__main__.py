"""Run the benchmarks, and print each time beside its peer's."""

import argparse
from importlib import import_module
from tempfile import TemporaryDirectory

SUITES = (
    "extracts",
    "sampling",
    "averaging",
    "association",
    "classes",
    "scale",
    "questionnaires",
    "replicates",
)

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("tables", nargs="*", help="further tables: files with a `count` column")
parser.add_argument("--only", choices=SUITES)
options = parser.parse_args()
for suite in [options.only] if options.only else SUITES:
    with TemporaryDirectory() as folder:
        import_module(f"benchmarks.{suite}").run(options.tables, folder)
