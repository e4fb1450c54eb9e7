"""Do the intervals hold the truth about real populations?

Each population is sampled many times, and every prior sees the same samples. The populations are
three surveys that statsmodels ships, or else the given files, each with a `count` column. The
shipped `mobility` is added as a square table, with and without its order.
"""

import argparse
import warnings
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm
from statsmodels.datasets import anes96, fair, randhie

import loglin_pymc as ll

PRIORS = {
    "default": {},
    "mixture": {"estimates": "mixture"},
    "normal": {"prior": ll.NormalPrior(), "model_prior": 0.5},
}
SQUARES = {"square": {("A", "B"): ll.Square()}, "ordered square": {("A", "B"): ll.Square(range(8))}}
LEAST_FOR_RATIO, LEAST_FOR_CELL = 100, 30  # in the population, for a quantity to be scored
ENDS = [0.05, 0.95]


def surveys():
    women, health, votes = (data.load_pandas().data for data in (fair, randhie, anes96))
    columns = {
        "fair": [
            women.rate_marriage.clip(lower=2),
            women.religious,
            women.affairs > 0,
            women.children > 0,
        ],
        "randhie": [
            health.mdvis.clip(upper=3),
            health.idp,
            health.physlm > 0.5,
            health.hlthg + 2 * (health.hlthf + health.hlthp),
        ],
        "anes96": [votes.vote, votes.educ > 4, votes.age > 43, votes.TVnews > 3],
    }
    return {
        name: ll.Table(pd.concat(found, axis=1, keys=list("ABCD")).astype(int)).counts.values
        for name, found in columns.items()
    }


def corners(tables, conditional):
    """The four cells of each local odds ratio of two factors, within a third if `conditional`.

    `tables` has a leading axis. The result's axes are the corner, that one, and the ratio.
    """
    axes, found = set(range(1, tables.ndim)), []
    for pair in combinations(sorted(axes), 2):
        for given in [(c,) for c in axes - set(pair)] if conditional else [()]:
            margin = tables.sum(axis=tuple(axes - {*pair, *given}), keepdims=True)
            grid = np.moveaxis(margin, pair, (1, 2))
            four = grid[:, 1:, 1:], grid[:, :-1, :-1], grid[:, 1:, :-1], grid[:, :-1, 1:]
            found.append(np.reshape(four, (4, len(tables), -1)))
    return np.concatenate(found, axis=2)


def log_ratios(four):
    return np.tensordot([1, 1, -1, -1], np.log(four), 1)


def interval_score(lower, upper, truth):
    return np.mean(
        upper - lower + 20 * (np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0))
    )


def average(counts, symmetry, keywords, rng):
    with warnings.catch_warnings(action="ignore", category=ll.ConvergenceWarning):
        table = ll.Table(counts, fixed=[], symmetry=symmetry, totals={})
        return ll.average(table, **keywords, cores=1, random_seed=rng, progressbar=False)


def score(population, counts, idata):
    pi = idata.posterior["pi"].values.reshape(-1, *population.shape)
    lower, upper = np.quantile(pi, ENDS, axis=0)
    truth = population / population.sum()
    found = {"cells": ((lower <= truth) & (truth <= upper))[population >= LEAST_FOR_CELL].mean()}
    for name, conditional in {"ratios": False, "conditional": True}.items():
        if population.ndim < 2 + conditional:
            continue
        whole = corners(population[None], conditional)
        if (scored := whole.min(axis=(0, 1)) >= LEAST_FOR_RATIO).any():
            truth = log_ratios(whole[:, :, scored])[0]
            lower, upper = np.quantile(
                log_ratios(corners(pi, conditional)[:, :, scored]), ENDS, axis=0
            )
            seen = corners(counts[None], conditional)[:, 0, scored] + 0.5
            woolf = log_ratios(seen) + np.outer(norm.ppf(ENDS), np.sqrt((1 / seen).sum(axis=0)))
            found[name] = np.mean((lower <= truth) & (truth <= upper))
            found[f"{name} score"] = interval_score(lower, upper, truth) / interval_score(
                *woolf, truth
            )
    return found


def null_terms(idata):
    """Of the optional terms of the first factor, which was made independent of the rest."""
    terms = ll.inclusion_probabilities(idata).filter(like="A:", axis=0)
    return {
        "null mean": terms["probability"].mean(),
        "null prior": terms["prior"].mean(),
        "null over 0.9": (terms["probability"] > 0.9).mean(),
    }


def study(populations, keywords, samples, sizes=(200, 2000), null_samples=5):
    rows = []
    for (name, population), size in product(populations.items(), sizes):
        symmetry = SQUARES.get(name)
        rng = np.random.default_rng([size, *population.shape])
        shares = population / population.sum()
        apart = shares.sum(axis=0) * shares.sum(axis=tuple(range(1, shares.ndim)), keepdims=True)
        real, null = (
            rng.multinomial(size, p.ravel(), samples).reshape(-1, *p.shape) for p in (shares, apart)
        )
        for counts in real:
            rows.append(
                {"population": name, "size": size}
                | score(population, counts, average(counts, symmetry, keywords, rng))
            )
        for counts in null[: 0 if symmetry else null_samples]:
            rows.append(
                {"population": name, "size": size}
                | null_terms(average(counts, None, keywords, rng))
            )
    return pd.DataFrame(rows).groupby(["size", "population"]).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--samples", type=int, default=20, help="how many of each size")
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=PRIORS)
    parser.add_argument("--draws", type=int, help="for each chain, if fewer than the default")
    options = parser.parse_args()
    given = {path.stem: ll.read_table(path, counts="count").counts.values for path in options.paths}
    mobility = ll.read_table(ll.datasets.path("mobility"), counts="count").counts.values
    for name, populations in product(
        options.priors, [given or surveys(), dict.fromkeys(SQUARES, mobility)]
    ):
        found = study(populations, PRIORS[name] | {"draws": options.draws}, options.samples)
        means = found.groupby("size").mean()
        print(name, found.round(3).to_string(), means.round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
