"""The command's options. Nothing here imports NumPy, so that `--help` answers at once."""

import shlex
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from typing import Any

_EXAMPLES = """\
examples:
  loglin-pymc ucb.csv --counts count --fixed Gender Dept --report report.docx
  loglin-pymc trial.xlsx --factors dose outcome --ordinal dose low middle high
  loglin-pymc lists.csv --counts n --unobserved clinic=no police=no survey=no
"""


def parser() -> ArgumentParser:
    """Each option is stored under the keyword that it mirrors, and is None if it is left out."""
    command = ArgumentParser(
        prog="loglin-pymc",
        usage="%(prog)s FILE [--counts COLUMN] [options]",
        description="Average over the log-linear models of a table of counts, and print a report.",
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_argument(
        "file", metavar="FILE", help="CSV, TSV, Excel, Parquet, Stata, SPSS or SAS"
    )
    for add_group in (_table, _answers, _survey, _file, _cells, _symmetry, _models, _run, _output):
        add_group(command)
    return command


def spelt(keyword: str, value: Any) -> str:
    """A keyword and its value as options: `unobserved=[{'a': 'no'}]` is `--unobserved a=no`."""
    if value is False:
        return f"--no-{keyword.replace('_', '-')}"
    if keyword == "skipped" and value:
        options = (spelt("", selection).removeprefix("--") for selection in value.values())
        return " ".join(
            f"--skipped {shlex.quote(q)}{o}" for q, o in zip(value, options, strict=True)
        )
    if keyword == "na_values":
        words = [f"{key}={code}" for key, codes in value.items() for code in codes or [""]]
    elif keyword == "skiprows" and isinstance(value, list):
        words = ["".join(f"{row}," for row in value) or ","]
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        return " ".join(spelt(keyword, each) for each in value)
    elif isinstance(value, dict):
        lists = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
        words = [w for key, each in lists.items() for w in [f"{key}={v}" for v in each] or [key]]
    else:
        words = value if isinstance(value, list) else [str(value).replace("\t", r"\t")]
    return shlex.join(["--" + keyword.replace("_", "-"), *words])


def _table(command: ArgumentParser) -> None:
    add = command.add_argument_group("the table").add_argument
    add(
        "--counts",
        nargs="+",
        metavar="COLUMN",
        help="the counts, or each arm's events; without it each row is one individual",
    )
    add("--no-counts", dest="counts", action="store_const", const=False, help="no column is counts")
    add("--out-of", nargs="+", metavar="COLUMN", help="the sizes that the events are out of")
    add("--no-out-of", dest="out_of", action="store_const", const=False, help="no column is sizes")
    add("--factors", nargs="+", metavar="COLUMN", help="the columns to use; OLD=NEW renames one")
    add(
        "--outcome",
        nargs="+",
        metavar="FACTOR",
        help="to explain by the other columns; --exposure then names a factor to compare",
    )
    add("--matched", nargs="+", metavar="COLUMN", help="the matched sets of cases and controls")
    add("--person-years", metavar="COLUMN", help="each row's time at risk of the outcome")
    add("--fixed", nargs="*", metavar="FACTOR", help="the fixed margin; alone, the grand total")
    add("--offset", metavar="COLUMN", help="the log exposure of each cell")
    add("--exposure", metavar="COLUMN", help="the exposure of each cell, not logged")
    add(
        "--covariates",
        nargs="+",
        metavar="COLUMN",
        help="a number or label for each cell, or with --outcome numbers",
    )
    add(
        "--na-values",
        nargs="+",
        action="extend",
        metavar="CODE",
        help="codes or labels that mean missing; COLUMN=CODE for one column, COLUMN= for none",
    )
    add("--latent", type=_latent, metavar="NAME=CLASSES", help="a factor that nobody observed")
    add(
        "--totals",
        nargs="+",
        action="extend",
        type=_total,
        metavar="COLUMN=LEVEL",
        help="levels that are totals; a COLUMN alone has none",
    )


def _answers(command: ArgumentParser) -> None:
    add = command.add_argument_group("answers that are missing or wrong").add_argument
    add(
        "--missing",
        choices=("error", "drop", "level", "at_random", "not_at_random"),
        help="for rows that lack a label",
    )
    add(
        "--blank-odds",
        nargs=3,
        action="append",
        metavar=("FACTOR", "LEVEL", "TIMES"),
        help="not at random: multiplies the odds of a blank at that level",
    )
    add("--blank-scale", type=float, metavar="SD", help="of the logs of those (default: 1)")
    add(
        "--skipped",
        nargs="*",
        action="append",
        metavar="WORD",
        help="a question, then FACTOR=LEVEL for who was not asked it; alone, no blank is a skip",
    )
    add(
        "--misclassified",
        nargs=2,
        action="append",
        metavar=("FACTOR", "FILE"),
        help="a CSV of probabilities or counts, with true levels down and recorded ones across",
    )


def _survey(command: ArgumentParser) -> None:
    add = command.add_argument_group("a survey's design").add_argument
    add("--weights", metavar="COLUMN", help="sampling weights, on any scale")
    add("--clusters", metavar="COLUMN", help="primary sampling units, numbered within strata")
    add("--strata", action="append", metavar="COLUMN", help="their strata; repeat it for several")
    add("--fpc", metavar="COLUMN", help="each stratum's number of primary units in the population")
    add("--lonely", choices=["error", "certain", "centre"], help="for a stratum of one cluster")
    add(
        "--replicates",
        nargs=2,
        metavar=("PATTERN", "METHOD"),
        help="a regular expression for the replicate weights, and brr, jk1, jkn, bootstrap or sdr",
    )
    add("--fay", type=float, default=0, metavar="NUMBER", help="Fay's coefficient, for brr")
    add("--replicate-scales", type=float, nargs="+", metavar="NUMBER", help="as jkn needs")


def _file(command: ArgumentParser) -> None:
    add = command.add_argument_group("the file").add_argument
    add("--across", metavar="NAME", help="name the factor across the header of a cross-table")
    add("--sheet", metavar="NAME", help="an Excel sheet")
    add(
        "--skiprows",
        type=_rows,
        metavar="N",
        help="how many rows to skip at the top; with commas, which rows, counted from 0",
    )
    add("--sep", metavar="CHARACTER", help=r"the character between fields; \t is a tab")
    add("--decimal", metavar="MARK", help="the decimal mark, a point or a comma")
    add("--encoding", metavar="NAME", help="of a text file (default: utf-8)")


def _cells(command: ArgumentParser) -> None:
    group = command.add_argument_group(
        "kinds of cell",
        "A selection covers every level of the factors that it leaves out.\n"
        "Repeat an option to select more cells. Alone, it says that there are none.",
    )
    for flag, meaning in {
        "--structural-zeros": "cells that cannot occur",
        "--unobserved": "cells whose count is unknown",
        "--censored": "cells whose count is an upper bound",
    }.items():
        group.add_argument(
            flag, nargs="*", action="append", type=_choice, metavar="FACTOR=LEVEL", help=meaning
        )


def _symmetry(command: ArgumentParser) -> None:
    group = command.add_argument_group(
        "symmetries",
        "List the levels in order, unless they are numbers. LEVEL=SCORE spaces them.\n"
        "Repeat an option for more factors.",
    )
    for flag, first, meaning in (
        ("--ordinal", "FACTOR", "levels on a line"),
        ("--cyclic", "FACTOR", "levels on a circle"),
        ("--square", "ROW COLUMN", "two factors with the same levels"),
    ):
        group.add_argument(flag, nargs="+", action="append", metavar=(first, "LEVEL"), help=meaning)
    group.add_argument(
        "--all-ordinal", nargs="*", metavar="LEVEL", help="every factor is, as in a questionnaire"
    )
    group.add_argument("--degree", type=int, metavar="N", help="of ordinal trends (default: 1)")


def _models(command: ArgumentParser) -> None:
    group = command.add_argument_group("the models")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    either("--space", metavar="NAME", help="hierarchical (default), graphical, decomposable or all")
    either("--models", nargs="+", metavar="FORMULA", help="compare only these")
    add(
        "--estimates",
        choices=("auto", "pairs", "mixture"),
        help="from the models that hold every pair, or from them all (default: auto)",
    )
    add(
        "--heterogeneity",
        type=float,
        metavar="X",
        help="times the usual allowance for unequal catchability on lists; 0 makes none",
    )
    add("--keep", metavar="FORMULA", help="terms that every model has")
    add("--max-order", type=int, metavar="N", help="the most factors in a term")
    add(
        "--model-prior",
        type=_model_prior,
        metavar="P",
        help="learned (default), uniform, or the probability of each optional term",
    )
    add(
        "--prior",
        choices=("adaptive", "normal", "scaled", "unit-information"),
        metavar="NAME",
        help="adaptive (default), normal, scaled or unit-information",
    )
    add(
        "--scale",
        type=_scale,
        metavar="SD",
        help="of a log odds ratio (default: 1 if adaptive, else 1.5)",
    )


def _run(command: ArgumentParser) -> None:
    add = command.add_argument_group("the run").add_argument
    add("--method", metavar="NAME", help="auto (default), bridge, jump, simulated, laplace or bic")
    add("--seed", dest="random_seed", type=int, metavar="N", help="makes the run repeatable")
    add("--draws", type=int, metavar="N", help="to keep from each chain")
    add("--chains", type=int, metavar="N", help="(default: 4)")
    add("--cores", type=int, metavar="N", help="(default: all)")
    add("--target-mcse", type=float, metavar="ERROR", help="of the probabilities (default: 0.01)")
    add("--max-sweeps", type=int, metavar="N", help="the budget of each jump chain")


def _output(command: ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add(
        "--compare",
        nargs="+",
        metavar="FACTOR",
        help="the factors whose levels the report compares",
    )
    add(
        "--reference",
        nargs="+",
        metavar="FACTOR=LEVEL",
        help="the levels to compare with; or one level, or previous, for every factor",
    )
    add("--adjust", nargs="*", metavar="FACTOR", help="to control for (default: all); alone, none")
    add("--ci-prob", type=float, metavar="P", help="of the report's intervals, such as 0.95")
    add("--report", "--html", metavar="PATH", help="write it as .html, .docx, .xlsx, .md or .tex")
    add("--describe", metavar="PATH", help="write a paper's first table, by --outcome, likewise")
    add("--ratio-table", metavar="PATH", help="write its table of crude and adjusted ratios")
    add("--measure", metavar="NAME", help="of that table: odds_ratio, risk_ratio or rate_ratio")
    add("--save", metavar="PATH", help="write the result as netCDF, for loglin_pymc.load")
    add("--quiet", action="store_true", help="show no progress bars")


def _choice(text: str) -> tuple[str, str]:
    factor, equals, level = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"write FACTOR=LEVEL, not {text!r}")
    return factor, level


def _latent(text: str) -> dict[str, int]:
    name, _, count = text.rpartition("=")
    if not (name and count.isdigit()):
        raise ArgumentTypeError(f"write NAME=CLASSES, as in kind=2, not {text!r}")
    return {name: int(count)}


def _total(text: str) -> tuple[str, str | None]:
    return _choice(text) if "=" in text else (text, None)


def _rows(text: str) -> int | list[int]:
    if not all(row.isdigit() for row in text.split(",") if row) or not text:
        raise ArgumentTypeError(f"give a number of rows, or rows such as 1,2, not {text!r}")
    return [int(row) for row in text.split(",") if row] if "," in text else int(text)


def _scale(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ArgumentTypeError(f"give a positive number, not {text!r}")
    return float(text)


def _model_prior(text: str) -> float | str:
    if text in ("learned", "uniform"):
        return text
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"give a probability between 0 and 1, learned or uniform, not {text!r}")
