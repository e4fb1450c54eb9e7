"""Unidiff, beside R's gnm and the same model written by hand in PyMC.

Run as a module, it samples one side in that process and prints the measurements.
"""

import gc
import json
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm

import loglin_pymc as ll

from .common import QUIET, compare, in_r, python, read, simulated, timed

FORMULA = "A*C + B*C + unidiff(A:B, C)"


def _ours(table):
    return ll.sample(ll.poisson_model(table, FORMULA, ll.NormalPrior()), **QUIET)


def _by_hand(table, sd):
    margins, pattern, layers = (table.basis(f).values for f in ("A*C + B*C - C", "A:B", "C"))
    with pm.Model():
        beta = pm.Normal("beta", 0, sd)
        ends = np.cumsum([sum(table.shape[:2]) - 2, pattern.shape[-1]])
        mains, ab, rest, logs = np.split(np.arange(len(sd)), [*ends, -layers.shape[-1]])
        strengths = table.shape[2] * pm.math.softmax(layers[0, 0] @ beta[logs], axis=0)
        eta = (
            margins @ beta[np.r_[mains, rest]]
            + strengths * (pattern[:, :, 0] @ beta[ab])[..., None]
        )
        phi = pm.Flat("phi", shape=table.shape[2])
        pm.Poisson("y", pm.math.exp(phi + eta), observed=table.counts.values)
        return pm.sample(chains=4, **QUIET)


def _measure(side, arrays):
    given = np.load(arrays)
    table, _ = ll.Table(given["counts"], fixed="C"), ll.sample  # which imports the library
    gc.collect()  # as before the clock in `one_side`
    idata, seconds = timed(lambda: _ours(table) if side == "ours" else _by_hand(table, given["sd"]))
    return {
        "seconds": seconds,
        "ess": float(az.ess(idata, var_names="beta").beta.min()),
        "mean": idata.posterior.beta.mean(("chain", "draw")).values.tolist(),
        "mcse": az.mcse(idata, var_names="beta").beta.values.tolist(),
    }


def run(paths, folder):
    given = {Path(p).stem: table for p in paths if (table := read(p)).shape == (9, 9, 3)}
    for name, found in (given or {"simulated 9×9×3": simulated((9, 9, 3), 16_000)}).items():
        table, arrays = ll.Table(found.counts.values, fixed="C"), Path(folder, "unidiff.npz")
        model = ll.poisson_model(table, FORMULA, ll.NormalPrior())
        fit, seconds = timed(lambda model=model: ll.maximum_likelihood(model), 9)
        built = timed(lambda table=table: ll.poisson_model(table, FORMULA), 5)[1]
        if theirs := in_r("gnm", table, folder):
            assert abs(theirs[0]["deviance"].min() - fit.deviance) < 0.01, "the deviances differ"
            compare(f"{name}, maximum likelihood", seconds, "gnm", theirs[1])
            compare(f"{name}, with building the model", seconds + built, "gnm", theirs[1])

        np.savez(arrays, counts=table.counts.values, sd=np.sqrt(model["prior_variance"].data))
        for _ in range(2):  # the first run fills the caches
            ours, hand = (
                json.loads(python("-m", __name__, side, arrays)) for side in ("ours", "by hand")
            )
        gap = abs(np.subtract(ours["mean"], hand["mean"]))
        assert (gap < 5 * np.hypot(ours["mcse"], hand["mcse"])).all(), "the posteriors differ"
        compare(f"{name}, sampling with compiling", ours["seconds"], "PyMC", hand["seconds"])
        rates = (side["ess"] / side["seconds"] for side in (ours, hand))
        compare(f"{name}, sampling with compiling", next(rates), "PyMC", next(rates), "ESS/s")


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
