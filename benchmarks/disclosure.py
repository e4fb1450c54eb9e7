"""Is a file's disclosure risk right, and how long does it take?

Each file is a population, with a row for each cell and a `count` column. Samples are simple, or
with `--weighted` four times as likely at some levels of two keys as at others. `--speed` times one
sample instead, beside a model of main effects by hand in PyMC.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd

import loglin_pymc as ll

from .common import QUIET, compare, timed


def population(path):
    cells = pd.read_csv(path)
    return cells.loc[cells.index.repeat(cells.pop("count"))].reset_index(drop=True)


def assess(table, size, **keywords):
    idata = ll.average(table, **QUIET, **keywords)
    return ll.disclosure_summary(idata, size, **QUIET), idata.posterior.attrs["converged"]


def score(people, fraction, weighted, seed, **keywords):
    rng = np.random.default_rng(seed)
    if weighted:
        first, last = (pd.factorize(people.iloc[:, i], sort=True)[0] % 2 for i in (0, -1))
        chances = 2.0 ** (first + last)
        chances *= fraction / chances.mean()
        sample = people[taken := rng.random(len(people)) < chances]
        table = ll.Table(sample.assign(weight=1 / chances[taken]), weights="weight")
    else:
        table = ll.Table(sample := people.sample(frac=fraction, random_state=rng))
    draws, converged = assess(table, len(people), cores=1, **keywords)
    seen = sample.value_counts()
    matching = people.value_counts()[seen.index[seen == 1]]
    truth = np.array([(matching == 1).sum(), (1 / matching).sum()])
    lower, median, upper = draws.quantile([0.05, 0.5, 0.95], ["chain", "draw"]).values
    found = {"truth": truth, "error": median / truth - 1, "width": (upper - lower) / truth}
    found |= {"covered": (lower <= truth) & (truth <= upper), "converged": converged}
    return pd.DataFrame(found, draws.risk.values).astype(float)


def by_hand(sample):
    """Seconds for `pm.sample` on two cores, scaled from the time of one gradient.

    The number of gradients is from one whole chain on the same posterior, written by its margins.
    """
    import pymc as pm

    counts = ll.Table(sample).counts.values
    axes = range(counts.ndim)

    def model(by_margins):
        with pm.Model() as built:
            intercept = pm.Normal("intercept", 0, 10)
            effects = [pm.ZeroSumNormal(f"main{a}", 2, shape=counts.shape[a]) for a in axes]
            others = [tuple(b for b in axes if b != a) for a in axes]
            if by_margins:
                seen = sum(counts.sum(o) @ e for o, e in zip(others, effects, strict=True))
                total = pm.math.exp(intercept + sum(map(pm.math.logsumexp, effects)))
                pm.Potential("y", counts.sum() * intercept + seen - total)
            else:
                logs = sum(pm.math.expand_dims(e, o) for o, e in zip(others, effects, strict=True))
                pm.Poisson("y", pm.math.exp(intercept + logs), observed=counts)
        return built

    short = {"chains": 1, "nuts_sampler": "pymc", "discard_tuned_samples": False, **QUIET}
    chain = pm.sample(model=model(True), compute_convergence_checks=False, **short)
    steps = sum(chain[g]["n_steps"].sum().item() for g in ("warmup_sample_stats", "sample_stats"))
    gradient = (whole := model(False)).logp_dlogp_function(ravel_inputs=True)
    gradient.set_extra_values({})
    point = np.concatenate([np.ravel(each) for each in whole.initial_point().values()])
    seconds = min(timed(partial(gradient, point))[1] for _ in range(30))
    print(f"By hand: {steps:,.0f} gradients in a chain, at {1000 * seconds:.2f} ms each")
    return 4 * steps * seconds / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.05, 0.1])
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--weighted", action="store_true")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    for path in options.files:
        people = population(path)
        if options.speed:
            sample = people.sample(frac=0.05, random_state=0)
            assess(ll.Table([[3, 2], [1, 4]]), 100, method="simulated")  # which compiles
            ours = timed(partial(assess, ll.Table(sample), len(people)))[1]
            compare(path, ours, "by hand", by_hand(sample))
            continue
        for fraction in options.fractions:
            start = time.perf_counter()
            scores = [score(people, fraction, options.weighted, s) for s in range(options.samples)]
            print(f"{path}, {fraction:.0%}, in {time.perf_counter() - start:.0f} s")
            print(pd.concat(scores).groupby(level=0).agg(["mean", "sem"]).round(3).to_string())


if __name__ == "__main__":
    main()
