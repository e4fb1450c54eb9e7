"""Sample one model in this process, by the library or by hand, and print the measurements."""

import gc
import json
import sys
import time

start = time.perf_counter()
side, prior, name, formula, arrays = sys.argv[1:]

import arviz as az  # noqa: E402  (both sides need it, and it counts in the seconds from import)
import numpy as np  # noqa: E402
import pymc as pm  # noqa: E402


def _settled():
    """The time, once the imports' garbage is gone. It takes as long as a small model's draws."""
    gc.collect()
    return time.perf_counter()


if side == "ours":
    import loglin_pymc as ll
    from benchmarks.common import read

    table, sample, poisson_model = read(name), ll.sample, ll.poisson_model
    imported = _settled()
    model = poisson_model(table, formula, ll.NormalPrior() if prior == "normal" else None)
    idata = sample(model, random_seed=1, progressbar=False)
    finished = time.perf_counter()
    again = sample(model, random_seed=2, progressbar=False)
    sampling = time.perf_counter() - finished
else:
    import nutpie

    given = np.load(arrays)
    imported = _settled()
    with pm.Model() as model:
        if prior == "normal":
            beta = pm.Normal("beta", 0, given["sd"])
        else:
            scales = pm.LogNormal("scales", 0, np.log(2.5), shape=len(set(given["term"])))
            raw = pm.Normal("raw", 0, given["sd"])
            beta = pm.Deterministic("beta", raw * scales[given["term"]])
        pm.Poisson("y", pm.math.exp(pm.Flat("phi") + given["T"] @ beta), observed=given["y"])
        idata = pm.sample(random_seed=1, progressbar=False)
    finished = time.perf_counter()
    compiled = nutpie.compile_pymc_model(model)
    before = time.perf_counter()
    again = nutpie.sample(compiled, chains=4, seed=2, adaptation="low_rank", progress_bar=False)
    sampling = time.perf_counter() - before

first, second = (float(az.ess(draws, var_names="beta").beta.min()) for draws in (idata, again))
measured = {
    "wall": first / (finished - imported),
    "sampling": second / sampling,
    "process": finished - start,
    "mean": idata.posterior.beta.mean(("chain", "draw")).values.tolist(),
    "mcse": az.mcse(idata, var_names="beta").beta.values.tolist(),
}
print(json.dumps(measured))
