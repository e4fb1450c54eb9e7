"""Three latent classes, beside the same model written by hand in PyMC.

Run as a module, it samples one side in that process and prints the measurements.
"""

import gc
import json
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import loglin_pymc as ll

from .common import QUIET, compare, python, read, timed


def _model(table):
    return ll.poisson_model(table, f"kind*({' + '.join(table.factors[:-1])})")


def _by_hand(counts, basis, sd):
    with pm.Model():
        logits = basis @ pm.Normal("beta", 0, sd)  # by pattern and class
        log_shares = pt.special.log_softmax(logits.mean(axis=0), axis=0)
        joint = pt.special.log_softmax(logits, axis=0) + log_shares
        pm.Potential("y", counts.ravel() @ pt.logsumexp(joint, axis=1))
        pm.Deterministic("pi", pt.exp(joint))
        return pm.sample(chains=4, **QUIET)


def _measure(side, arrays):
    """Each draw's shares are sorted, so that the order of its classes is not held against it."""
    given = dict(np.load(arrays))
    table, _ = ll.Table(given["counts"], latent={"kind": 3}), ll.sample  # which imports the library
    gc.collect()  # as before the clock in `one_side`
    idata, seconds = timed(
        lambda: ll.sample(_model(table), **QUIET) if side == "ours" else _by_hand(**given)
    )
    pi = idata.posterior["pi"].values.reshape(4, 1000, -1, 3)
    values = np.concatenate([np.sort(pi.sum(axis=2)), pi.sum(axis=3)], axis=2)
    return {
        "seconds": seconds,
        "ess": float(az.ess(values).min()),
        "r_hat": float(az.rhat(values).max()),
        "divergences": int(idata.sample_stats["diverging"].sum()),
        "mean": values.mean(axis=(0, 1)).tolist(),
        "mcse": az.mcse(values).tolist(),
    }


def run(paths, folder):
    given = {Path(p).stem: table for p in paths if (table := read(p)).shape == (3, 2, 2, 3)}
    for name, found in (given or {"carcinoma": read("carcinoma")}).items():
        counts, arrays = found.counts.values, Path(folder, "classes.npz")
        model = _model(table := ll.Table(counts, latent={"kind": 3}))
        basis = table.basis().sel(coefficient=list(model.coords["coefficient"])).values
        sd = np.sqrt(model["prior_variance"].data)
        np.savez(arrays, counts=counts, basis=basis.reshape(counts.size, 3, -1), sd=sd)
        for _ in range(2):  # the first run fills the caches
            ours, hand = (
                json.loads(python("-m", __name__, side, arrays)) for side in ("ours", "by hand")
            )
        gaps = np.subtract(ours["mean"], hand["mean"]) / np.hypot(ours["mcse"], hand["mcse"])
        assert abs(gaps).max() < 4, "the posteriors differ"
        for side, each in {"ours": ours, "by hand": hand}.items():
            print(f"{name}, {side}: R-hat {each['r_hat']:.3f}, {each['divergences']} divergences")
        compare(f"{name}, three classes", ours["seconds"], "by hand", hand["seconds"])
        rates = [each["ess"] / each["seconds"] for each in (ours, hand)]
        compare(f"{name}, three classes", rates[0], "by hand", rates[1], "ESS/s")


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
