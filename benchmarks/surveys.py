"""Do the intervals hold the truth about a population that is sampled by a complex design?

The population is a file with a row for each unit: a column of clusters, and then the factors. The
peer is the direct estimate of R's survey, from its formulas: Student's interval for the logit of a
share, as in `svyciprop`, and for a log odds ratio, as in `svyglm`.
"""

import argparse
import warnings
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import t

import loglin_pymc as ll

LEAST = 100  # in the population, for a quantity to be scored
TAILS = np.array([0.05, 0.95])

# Each design takes a population and a generator, and gives a sample and the keywords of its Table.


def by_weights(population, rng, size=600):
    """Chances that vary tenfold with the first three factors, and fourfold apart from them."""
    first, second, third = (population.iloc[:, k].cat.codes for k in (1, 2, 3))
    chance = (1 + first) * (1 + (second > 0)) * (1 + (second == third))
    chance = chance * rng.choice([0.5, 1, 2], len(population))
    chance *= size / chance.sum()
    return population.assign(weight=1 / chance)[rng.random(len(chance)) < chance], {}


def with_gaps(population, rng):
    """Weights, and two answers that are missing more often at the first level of another."""
    sample = by_weights(population, rng)[0]
    chance = np.where(sample.iloc[:, 1].cat.codes == 0, 0.4, 0.1)
    gaps = {f: sample[f].mask(rng.random(len(sample)) < chance) for f in sample.columns[2:4]}
    return sample.assign(**gaps), {"missing": "at_random"}


def in_many_cells(population, rng):
    """Weights, and three factors of noise that are not scored, for 420 times the cells."""
    sample = by_weights(population, rng)[0]
    noise = {f"noise{k}": rng.integers(k, size=len(sample)) for k in (6, 7, 10)}
    return sample.assign(**noise), {"factors": [*population.columns[1:], *noise]}


def by_strata(population, rng, each=200):
    """As many units at each level of the first factor, without replacement."""
    groups = population.groupby(first := population.columns[1])
    sample = population.assign(units=groups[first].transform("size")).groupby(first)
    sample = sample.sample(each, random_state=rng)
    return sample.assign(weight=sample["units"] / each), {"strata": first, "fpc": "units"}


def by_clusters(population, rng, count=60, most=15):
    """Clusters with equal chances, and then some units of each."""
    cluster = population["cluster"]
    drawn = population[cluster.isin(rng.choice(cluster.unique(), count, replace=False))]
    sizes = drawn.groupby("cluster")["cluster"].transform("size")
    drawn = drawn.assign(weight=(sizes / most).clip(lower=1))
    drawn = drawn.sample(frac=1, random_state=rng).groupby("cluster").head(most)
    return drawn, {"clusters": "cluster"}


def by_size(population, rng, count=40, most=10):
    """Clusters in proportion to their size, with replacement, and then some units of each."""
    groups = population.groupby("cluster")
    chosen = rng.choice(population["cluster"], count)
    parts = [groups.get_group(c).sample(frac=1, random_state=rng).head(most) for c in chosen]
    parts = [p.assign(cluster=k, weight=1 / len(p)) for k, p in enumerate(parts)]
    return pd.concat(parts, ignore_index=True), {"clusters": "cluster"}


def calibrated(population, rng):
    """Clusters, with jackknife replicates that are each raked to the first and third factors."""
    sample = by_clusters(population, rng)[0]
    left_out = pd.get_dummies(sample["cluster"].factorize()[0]).to_numpy()
    weights = sample[["weight"]].to_numpy() * np.c_[np.ones(len(sample)), ~left_out]
    for factor in [*population.columns[[1, 3]]] * 20:
        codes, totals = sample[factor].cat.codes, np.bincount(population[factor].cat.codes)
        weights *= (totals[:, None] / (np.eye(len(totals))[:, codes] @ weights))[codes]
    replicates = pd.DataFrame(weights[:, 1:], sample.index).add_prefix("rep")
    keywords = {"replicates": ll.Replicates(r"rep\d+", "jk1")}
    return sample.assign(weight=weights[:, 0]).join(replicates), keywords


CLUSTERED = {
    "clusters": by_clusters,
    "size": by_size,
    "few": partial(by_clusters, count=20, most=30),
    "calibrated": calibrated,
}
DESIGNS = {
    "weights": by_weights,
    "gaps": with_gaps,
    "strata": by_strata,
    **CLUSTERED,
    "cells": in_many_cells,
}


def quantities(margin, large):
    """The shares and local log odds ratios of each of some margins, at their `large` cells."""
    found = {"shares": margin[:, large] / margin.sum(tuple(range(1, margin.ndim)))[:, None]}
    if large.ndim == 2:
        corners = large[1:, 1:] & large[1:, :-1] & large[:-1, 1:] & large[:-1, :-1]
        found["odds ratios"] = np.diff(np.diff(np.log(margin), axis=1), axis=2)[:, corners]
    return found


def direct(sample, keywords, factors, large):
    """The peer's intervals for the quantities of one margin, from the rows that have it."""
    codes = np.array([sample[f].cat.codes for f in factors])
    cells = np.eye(large.size)[np.ravel_multi_index(codes, large.shape, "clip")]
    cells *= (codes >= 0).all(axis=0)[:, None]
    total = sample["weight"] @ cells
    if "replicates" in keywords:
        others = sample.filter(like="rep").to_numpy().T @ cells
        scales, freedom, step = np.full(len(others), 1 - 1 / len(others)), len(others) - 1, 1
    else:  # a small step towards each primary unit gives the linearised variance
        stratum = sample[keywords["strata"]] if "strata" in keywords else np.zeros(len(sample))
        unit = sample["cluster"] if "clusters" in keywords else np.arange(len(sample))
        units = pd.DataFrame(cells * sample[["weight"]].to_numpy(), sample.index)
        strata = (units := units.groupby([stratum, unit]).sum()).groupby(level=0)
        n, step = strata[0].transform("size").to_numpy(), 1e-5
        unsampled = 1 - n / strata.transform("sum").sum(axis=1) if "fpc" in keywords else 1
        scales, freedom = np.asarray(unsampled * n / (n - 1)), len(units) - strata.ngroups
        others = total + step * (units - strata.transform("mean")).to_numpy()
    found = quantities(np.r_[[total], others].reshape(-1, *large.shape), large)
    for kind, values in found.items():
        values = logit(values) if kind == "shares" else values
        error = np.sqrt(scales @ (values[1:] - values[1:].mean(axis=0)) ** 2) / step
        ends = values[0] + t.ppf(TAILS, freedom)[:, None] * error
        found[kind] = expit(ends) if kind == "shares" else ends
    return found


def analyse(sample, keywords, rng):
    table = ll.Table(sample, weights="weight", **keywords)
    return ll.average(table, cores=1, random_seed=rng, progressbar=False)


def intervals(population, design, seed):
    """For each quantity, the truth and two 90% intervals from one sample."""
    rng, names, rows = np.random.default_rng(seed), list(population.columns[1:]), []
    sample, keywords = DESIGNS[design](population, rng)
    idata = analyse(sample, {"factors": names} | keywords, rng)
    pi = ll.probabilities(idata, names).transpose("chain", "draw", *names)
    for factors in map(list, [*combinations(names, 1), *combinations(names, 2)]):
        counts = population.value_counts(factors).sort_index().to_xarray().values
        draws = pi.sum(set(names) - set(factors)).values.reshape(-1, *counts.shape)
        truth, ours = (quantities(each, counts >= LEAST) for each in (counts[None], draws))
        for kind, peer in direct(sample, keywords, factors, counts >= LEAST).items():
            ends = np.r_[truth[kind], np.quantile(ours[kind], TAILS, axis=0), peer]
            rows += [(seed, kind, " ".join(factors), *each) for each in ends.T]
    columns = "seed kind margin truth lower upper peer_lower peer_upper"
    return pd.DataFrame(rows, columns=columns.split())


def scored(found):
    """Coverage, and the ratio of interval scores where the peer has one, with their errors.

    A score is the width plus 20 times any miss. For a share it is in units of √(p (1 − p)). A share
    that the design fixes is left out.
    """
    found = found[~(found["peer_upper"] - found["peer_lower"] < 1e-4)]
    truth, columns = found["truth"], {}
    unit = np.sqrt((truth * (1 - truth)).where(found["kind"] == "shares", 1))
    for who in ("", "peer_"):
        lower, upper = found[who + "lower"], found[who + "upper"]
        miss = abs(truth - truth.clip(lower, upper)).where(found["peer_lower"].notna() | (not who))
        columns[who + "held"] = (miss == 0).where(miss.notna()).astype(float)
        columns[who + "score"] = ((upper - lower + 20 * miss) / unit)[found["peer_lower"].notna()]
    by_sample = pd.DataFrame(columns).groupby([found["kind"], found["seed"]]).mean()
    for kind, own in by_sample.groupby("kind"):
        mean = own.mean()
        ratio = mean["score"] / mean["peer_score"]
        error = (own["score"] - ratio * own["peer_score"]).sem() / mean["peer_score"]
        yield (
            f"{kind}: {mean['held']:.1%} ± {own['held'].sem():.1%} covered, against "
            f"{mean['peer_held']:.1%}; {ratio:.2f} ± {error:.2f} times the peer's score"
        )


def false_findings(population, design, seed):
    """The probabilities of the interactions of a factor that is dealt to whole clusters."""
    rng = np.random.default_rng(seed)
    sample, keywords = DESIGNS[design](population, rng)
    cluster = sample["cluster"].factorize()[0]
    sample["coin"] = (rng.permutation(cluster.max() + 1) % 2)[cluster]
    idata = analyse(sample, {"factors": [*population.columns[1:4], "coin"]} | keywords, rng)
    return ll.inclusion_probabilities(idata)["probability"].filter(like=":coin")


def read(path):
    population = pd.read_csv(path, dtype=str).astype("category")
    return population.rename(columns={population.columns[0]: "cluster"}).astype({"cluster": str})


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.surveys", description=__doc__)
    parser.add_argument("population")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--samples", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of the log of an empty cell, among others
    population, seeds = read(options.population), range(options.samples)
    for design in options.designs:
        for line in scored(
            pd.concat([intervals(population, design, s) for s in seeds], ignore_index=True)
        ):
            print(f"{design}, {line}")
        if design in CLUSTERED:
            passed = pd.DataFrame([false_findings(population, design, s) > 0.9 for s in seeds])
            pairs = passed.loc[:, passed.columns.str.count(":") == 1]
            print(
                f"{design}, null terms above 0.9: {passed.values.mean():.1%} of all, "
                f"{pairs.values.mean():.1%} of two-way ones"
            )
