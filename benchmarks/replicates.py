"""A million rows with 80 replicate weights, from the file to an average, with and without them."""

import json
import resource
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import loglin_pymc as ll

from .common import QUIET, compare, python, timed

LEVELS = {"sex": 2, "age": 6, "school": 5, "insured": 2, "region": 4}


def write(path, size):
    """Whole-number weights, by successive differences, as in the American Community Survey."""
    rng = np.random.default_rng(0)
    trait, weight = rng.random(size), rng.integers(10, 300, size)
    frame = pd.DataFrame({f: rng.binomial(n - 1, 0.3 + 0.4 * trait) for f, n in LEVELS.items()})
    factors = rng.choice([0.3, 1, 1, 1.7], (780, 80))[np.arange(size) % 780]
    replicates = pd.DataFrame((weight[:, None] * factors).round().astype(int)).add_prefix("rep")
    frame.assign(weight=weight).join(replicates).to_csv(path, index=False)


def analyse(path, replicated):
    replicates = ll.Replicates(r"rep\d+", "sdr") if replicated else None
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of unused replicates
        table = ll.read_table(path, factors=list(LEVELS), weights="weight", replicates=replicates)
    return ll.average(table, **QUIET)


def run(_, folder):
    write(small := Path(folder, "small.csv"), 1000)
    write(path := Path(folder, "large.csv"), 1_000_000)
    without, ours = (json.loads(python("-m", __name__, small, path, r)) for r in (0, 1))
    compare(f"With replicates, in {ours['GiB']:.2f} GiB", ours["s"], "without", without["s"])


if __name__ == "__main__":
    analyse(sys.argv[1], replicated := int(sys.argv[3]))
    seconds = timed(lambda: analyse(sys.argv[2], replicated))[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps({"s": seconds, "GiB": peak}))
