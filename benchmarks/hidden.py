"""Do the intervals for a hidden population hold its true size?

A simulation lists each of 2,000 people, with a chance of their own that is the same for each list.
A real case takes the people on one list of a file as the population, and the other lists as the
data. A file has a column of 0 and 1 for each list, and a `count`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import loglin_pymc as ll

from .coverage import ENDS, interval_score

PEOPLE = 2000
LEAST_CAUGHT = 30  # by the other lists, for a real case to count

# The number of lists, and how each person's chance of being on one is drawn.
SIMULATIONS = {
    "half at 0.1, half at 0.5": (4, lambda rng: rng.choice([0.1, 0.5], PEOPLE)),
    "80% at 0.07, 20% at 0.5": (4, lambda rng: rng.choice([0.07, 0.5], PEOPLE, p=[0.8, 0.2])),
    "the same, three lists": (3, lambda rng: rng.choice([0.07, 0.5], PEOPLE, p=[0.8, 0.2])),
    "logit-normal, sd 1": (4, lambda rng: expit(rng.normal(-1.5, 1, PEOPLE))),
    "all at 0.2": (4, lambda rng: np.full(PEOPLE, 0.2)),
    "80% at 0.07, two lists": (2, lambda rng: rng.choice([0.07, 0.5], PEOPLE, p=[0.8, 0.2])),
    "all at 0.2, two lists": (2, lambda rng: np.full(PEOPLE, 0.2)),
}


def simulated(name, rng):
    """Everybody, with a column for each list."""
    lists, chances = SIMULATIONS[name]
    listed = rng.random((PEOPLE, lists)) < chances(rng)[:, None]
    return pd.DataFrame(listed.astype(int), columns=list("ABCD"[:lists])).assign(count=1)


def real_cases(path):
    frame = pd.read_csv(path)
    for name in frame.columns.drop("count"):
        everybody = frame[frame[name] == 1].drop(columns=name)
        if caught(everybody)["count"].sum() >= LEAST_CAUGHT:
            yield everybody


def caught(everybody):
    return everybody[everybody.drop(columns="count").any(axis="columns")]


def intervals(everybody, rng, **keywords):
    """The ends and median of the size: by default, with no allowance, and with a log-normal one."""
    lists = everybody.columns.drop("count")
    table = ll.Table(caught(everybody), counts="count", unobserved=dict.fromkeys(lists, 0))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        idata = ll.average(table, cores=1, random_seed=rng, progressbar=False, **keywords)
        sizes = ll.population_size(idata, random_seed=rng, progressbar=False).values.ravel()
    seen, posterior = table.counts.sum().item(), idata.posterior
    share = posterior["pi"].sel(dict.fromkeys(lists, 0)).values.ravel()
    odds = share / (1 - share) / np.exp(posterior["prior_allowance"].values.ravel())
    unseen = rng.gamma(seen, odds)
    rivals = {"none": unseen, "log-normal": unseen * rng.lognormal(0.3, 0.5, len(unseen))}
    draws = {"default": sizes} | {name: seen + rng.poisson(u) for name, u in rivals.items()}
    return {name: np.quantile(each, [ENDS[0], 0.5, ENDS[1]]) for name, each in draws.items()}


def study(populations, rng, **keywords):
    """By allowance: the coverage, and the interval score and the median's bias on the log scale."""
    found = pd.DataFrame([intervals(everybody, rng, **keywords) for everybody in populations])
    truth, rows = np.log([everybody["count"].sum() for everybody in populations]), {}
    for allowance, ends in found.items():
        lower, median, upper = np.log(np.stack(ends)).T
        rows[allowance] = {
            "cases": len(truth),
            "coverage": np.mean((lower <= truth) & (truth <= upper)),
            "score": interval_score(lower, upper, truth),
            "bias": np.mean(median - truth),
        }
    return pd.DataFrame(rows).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files of real lists")
    parser.add_argument("--samples", type=int, default=50, help="of each simulation")
    options = parser.parse_args()
    for seed, name in enumerate(SIMULATIONS if options.samples else ()):
        rng = np.random.default_rng(seed)
        populations = [simulated(name, rng) for _ in range(options.samples)]
        print(name, study(populations, rng).round(2), sep="\n", flush=True)
    if real := [case for path in options.paths for case in real_cases(path)]:
        print("real cases", study(real, np.random.default_rng(0)).round(2), sep="\n")


if __name__ == "__main__":
    main()
