"""Every public call on tables of many shapes, each in a process of its own, with peak memory."""

import resource
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.datasets import anes96

import loglin_pymc as ll

from .common import QUIET, python, read, simulated, timed, two_way

SURVEY = ["PID", "educ", "income", "vote"]


def _survey(symmetry):
    return ll.Table(
        anes96.load_pandas().data, factors=SURVEY, symmetry=dict.fromkeys(SURVEY[:3], symmetry)
    )


def _independent():
    return ll.Table(np.random.default_rng(0).poisson(25, (2000, 2)))


# A table, and a formula to sample: None for all two-way terms, or "average" to average.
CASES = {
    "anes96 nominal": (partial(_survey, ll.Nominal()), "average"),
    "anes96 ordinal": (partial(_survey, ll.Ordinal()), "average"),
    "10×10×10×10×5": (partial(simulated, (10, 10, 10, 10, 5), 10**5), None),
    "100×100 square": (
        partial(simulated, (100, 100), 10**5, symmetry={("A", "B"): ll.Square()}),
        "A + B + diagonal(A, B)",
    ),
    "365 cyclic × 2": (partial(simulated, (365, 2), 10**5, symmetry={"A": ll.Cyclic()}), "A + B"),
    "1,000 strata × 2×2": (partial(simulated, (1000, 2, 2), 10**5, fixed="A"), "A*B + B*C"),
    **{
        f"{cells:,} cells": (partial(simulated, (5, 4, *[10] * k), 10**5), "A*B")
        for k, cells in ((2, 2000), (3, 20_000), (4, 200_000))
    },
    "2^16": (partial(simulated, (2,) * 16, 10**5), None),
    "2^20": (partial(simulated, (2,) * 20, 10**5), None),
    "2,000×2": (partial(simulated, (2000, 2), 10**5), "average"),
    "2,000×2 independent": (_independent, "average"),
}


def measure(name):
    make, formula = CASES.get(name) or (partial(read, name), None)
    table, seconds = make(), {}
    if formula == "average":
        idata, seconds["average"] = timed(partial(ll.average, table, **QUIET))
        assert idata.posterior.attrs["converged"]
    else:
        model, seconds["model"] = timed(partial(ll.poisson_model, table, formula or two_way(table)))
        _, seconds["maximum_likelihood"] = timed(partial(ll.maximum_likelihood, model))
        idata, seconds["sample"] = timed(partial(ll.sample, model, **QUIET))
    totals = pd.Series(100 * table.cells.totals, table.cells.strata.rename("stratum"))
    pair = table.factors[:2]
    for call, arguments in {
        ll.probabilities: [pair[1]],
        ll.odds_ratios: pair,
        ll.check_fit: [],
        ll.disclosure_risk: [totals],
    }.items():
        _, seconds[call.__name__] = timed(partial(call, idata, *arguments, progressbar=False))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**30 if sys.platform == "darwin" else 2**20
    )
    times = ", ".join(
        f"{call} {value:.2g} s" if value < 10 else f"{call} {value:.0f} s"
        for call, value in seconds.items()
    )
    print(f"{Path(name).stem}: {times}; peak {peak:.2f} GiB")


def run(paths, folder):
    command = Path(sys.executable).with_name("loglin-pymc")
    for label, arguments in {
        "--help": ["--help"],
        "titanic": [ll.datasets.path("titanic"), "--counts", "count"],
    }.items():
        print(f"loglin-pymc {label}: {timed(partial(python, command, *arguments), 3)[1]:.2f} s")
    for name in [*paths, *CASES]:
        print(python("-m", "benchmarks.scale", name), end="", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1])
