"""From a file to its printed report, beside one model of the same table by hand in PyMC.

Each side runs in a process of its own, after a small run that loads its compiled code.
"""

import json
import resource
import sys
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

from .common import QUIET, compare, python, shipped_extracts


def _ours(path):
    import loglin_pymc as ll

    counted = "count" in pd.read_csv(path, nrows=0)
    idata = ll.average(ll.read_table(path, counts="count" if counted else None), **QUIET)
    assert idata.posterior.attrs["converged"]
    return str(ll.report(idata, progressbar=False))


def _by_hand(path):
    """All two-way terms in effect coding, with each log odds ratio on the scale of 1."""
    import pymc as pm

    frame = pd.read_csv(path, keep_default_na=False)
    counts = frame.pop("count") if "count" in frame else np.ones(len(frame), int)
    codes = [pd.factorize(column)[0] for _, column in frame.items()]
    y = np.zeros([each.max() + 1 for each in codes], int)
    np.add.at(y, tuple(codes), counts)
    effects = [
        np.r_[np.eye(r - 1), -np.ones((1, r - 1))][i.ravel()]
        for r, i in zip(y.shape, np.indices(y.shape), strict=True)
    ]
    pairs = [
        (a[:, :, None] * b[:, None]).reshape(y.size, -1) / 4 for a, b in combinations(effects, 2)
    ]
    design = np.hstack(effects + pairs)
    with pm.Model():
        log_mean = pm.Flat("phi") + design @ pm.Normal("beta", 0, 1.5, shape=design.shape[1])
        pm.Poisson("y", pm.math.exp(log_mean), observed=y.ravel())
        return pm.sample(quiet=True, **QUIET)


def run(paths, folder):
    small, ratios = Path(folder, "small.csv"), []
    pd.DataFrame(np.random.default_rng(0).integers(2, size=(300, 5)), columns=list("ABCDE")).to_csv(
        small, index=False
    )
    for path in [*shipped_extracts(folder), *paths]:
        ours, theirs = (
            json.loads(python("-m", __name__, side, small, path)) for side in ("ours", "by hand")
        )
        compare(
            f"{Path(path).stem}, file to report in {ours['GiB']:.2f} GiB",
            ours["s"],
            "one PyMC model",
            theirs["s"],
        )
        ratios.append(theirs["s"] / ours["s"])
    print(f"Geometric mean of the ratios: {gmean(ratios):.3g}")


if __name__ == "__main__":
    side = _ours if sys.argv[1] == "ours" else _by_hand
    side(sys.argv[2])
    start = time.perf_counter()
    side(sys.argv[3])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps({"s": time.perf_counter() - start, "GiB": peak}))
