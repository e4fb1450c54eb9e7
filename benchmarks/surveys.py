"""Do the intervals hold the truth about a population that is sampled by a complex design?

The population is a file with a row for each unit: a column of clusters, and then the factors.
"""

import argparse
import warnings
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

import loglin_pymc as ll

LEAST = 100  # in the population, for a quantity to be scored


def by_weights(population, rng, size=600):
    """Chances that vary tenfold with the first three factors, and fourfold apart from them."""
    first, second, third = (population.iloc[:, k].factorize(sort=True)[0] for k in (1, 2, 3))
    chance = (1 + first) * (1 + (second > 0)) * (1 + (second == third))
    chance = chance * rng.choice([0.5, 1, 2], len(population))
    chance *= size / chance.sum()
    return population.assign(weight=1 / chance)[rng.random(len(chance)) < chance]


def by_clusters(population, rng, count=60, most=15):
    """Clusters with equal chances, and then some units of each."""
    cluster = population["cluster"]
    drawn = population[cluster.isin(rng.choice(cluster.unique(), count, replace=False))]
    sizes = drawn.groupby("cluster")["cluster"].transform("size")
    drawn = drawn.assign(weight=(sizes / most).clip(lower=1))
    return drawn.sample(frac=1, random_state=rng).groupby("cluster").head(most)


def by_size(population, rng, count=40, most=10):
    """Clusters in proportion to their size, with replacement, and then some units of each."""
    groups = population.groupby("cluster")
    chosen = rng.choice(population["cluster"], count)
    parts = [groups.get_group(c).sample(frac=1, random_state=rng).head(most) for c in chosen]
    return pd.concat([p.assign(cluster=k, weight=1 / len(p)) for k, p in enumerate(parts)])


def with_gaps(population, rng):
    """Weights, and two answers that are missing more often at the first level of another."""
    sample = by_weights(population, rng)
    chance = np.where(sample.iloc[:, 1].factorize(sort=True)[0] == 0, 0.4, 0.1)
    gaps = {
        name: sample[name].mask(rng.random(len(sample)) < chance) for name in sample.columns[2:4]
    }
    return sample.assign(**gaps)


CLUSTERED = {
    "clusters": by_clusters,
    "few": partial(by_clusters, count=20, most=30),
    "size": by_size,
}
DESIGNS = {"weights": by_weights, "gaps": with_gaps, **CLUSTERED}


def quantities(tables, counts):
    """One- and two-way shares, and two-way local log odds ratios, for each of some tables."""
    axes, shares, ratios = set(range(counts.ndim)), [], []
    for kept in [*combinations(axes, 1), *combinations(axes, 2)]:
        rest = tuple(axes - set(kept))
        margin, large = tables.sum(tuple(a + 1 for a in rest)), counts.sum(rest) >= LEAST
        shares.append(margin[:, large])
        if len(kept) == 2:
            corners = large[1:, 1:] & large[1:, :-1] & large[:-1, 1:] & large[:-1, :-1]
            ratios.append(np.diff(np.diff(np.log(margin), axis=1), axis=2)[:, corners])
    return {"shares": np.hstack(shares), "odds ratios": np.hstack(ratios)}


def analyse(sample, design, rng, **keywords):
    clusters = "cluster" if design in CLUSTERED else None
    factors = sample.columns.drop(["cluster", "weight"])
    table = ll.Table(
        sample, factors=factors, weights="weight", clusters=clusters, missing="at_random"
    )
    with warnings.catch_warnings(action="ignore"):
        return ll.average(table, cores=1, random_seed=rng, progressbar=False, **keywords)


def coverage(population, design, seeds, **keywords):
    """For each kind of quantity, whether each sample's 90% interval holds each of them."""
    counts = ll.Table(population.drop(columns="cluster")).counts.values
    truth = quantities(counts[None] / counts.sum(), counts)
    held = {kind: [] for kind in truth}
    for rng in map(np.random.default_rng, seeds):
        pi = analyse(DESIGNS[design](population, rng), design, rng, **keywords).posterior["pi"]
        for kind, draws in quantities(pi.values.reshape(-1, *counts.shape), counts).items():
            lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
            held[kind].append((lower <= truth[kind][0]) & (truth[kind][0] <= upper))
    return {kind: np.array(rows) for kind, rows in held.items()}


def false_findings(population, design, seeds, **keywords):
    """The probabilities of the interactions of a factor that is dealt to whole clusters."""
    found = []
    for rng in map(np.random.default_rng, seeds):
        sample = DESIGNS[design](population.iloc[:, :4], rng)
        cluster = sample["cluster"].factorize()[0]
        sample["coin"] = (rng.permutation(cluster.max() + 1) % 2)[cluster]
        terms = ll.inclusion_probabilities(analyse(sample, design, rng, **keywords))
        found.append(terms["probability"].filter(like=":coin"))
    return pd.DataFrame(found)


def read(path):
    population = pd.read_csv(path, dtype=str).astype("category")
    return population.rename(columns={population.columns[0]: "cluster"}).astype({"cluster": str})


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.surveys", description=__doc__)
    parser.add_argument("population")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--draws", type=int, help="of one jump chain, for a quicker study")
    options = parser.parse_args()
    quick = {"method": "jump", "chains": 1, "draws": options.draws} if options.draws else {}
    for design in options.designs:
        arguments = read(options.population), design, range(options.samples)
        for kind, held in coverage(*arguments, **quick).items():
            tenth = np.quantile(held.mean(axis=0), 0.1)
            print(f"{design}, {kind}: {held.mean():.1%} covered, tenth percentile {tenth:.1%}")
        if design in CLUSTERED:
            passed = false_findings(*arguments, **quick) > 0.9
            pairs = passed.loc[:, passed.columns.str.count(":") == 1]
            print(
                f"{design}, null terms above 0.9: {passed.values.mean():.1%} of all, "
                f"{pairs.values.mean():.1%} of two-way ones"
            )
