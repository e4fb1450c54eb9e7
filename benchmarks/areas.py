"""Are the estimates for small areas as good as a multilevel model's, and how long do they take?

The population is a file with a row for each cell: the area first, a binary outcome last, and then
`count`. The peer is a logit with a random intercept for each area and main effects of the other
factors, by hand in PyMC. Both predict the unsampled people from the census of all but the outcome.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import loglin_pymc as ll

from .common import compare, timed


def population(path):
    cells = pd.read_csv(path)
    return cells.loc[cells.index.repeat(cells.pop("count"))].astype("category")


def simulated(areas, rng):
    """Forty people to an area on average, with two small factors and an outcome."""
    area = rng.choice(areas, 40 * areas, p=rng.dirichlet(np.full(areas, 4)))
    age, sex = rng.integers(3, size=len(area)), rng.integers(2, size=len(area))
    ill = rng.random(len(area)) < expit(rng.normal(-1, 0.5, areas)[area] + 0.4 * age - 0.3 * sex)
    return pd.DataFrame({"area": area, "age": age, "sex": sex, "ill": ill}).astype("category")


def ours(sample, census, rng):
    """Draws of each area's share at the outcome's second level."""
    area, *_, outcome = sample.columns
    idata = ll.average(ll.Table(sample), random_seed=rng, progressbar=False)
    predicted = ll.predict_population(idata, census, random_seed=rng, progressbar=False)
    shares = ll.probabilities(predicted, outcome, given=area, progressbar=False)
    return shares.isel({outcome: 1}).stack(row=["chain", "draw"]).T.values


def by_hand(sample, census, rng):
    *known, outcome = sample.columns
    cells = sample.assign(event=sample[outcome].cat.codes).groupby(known, observed=False)["event"]
    cells = (
        cells.agg(["sum", "size"]).assign(total=census.to_numpy()).query("total > 0").reset_index()
    )
    area, seen = cells[known[0]].cat.codes.to_numpy(int), cells["size"].to_numpy() > 0
    dummies = [pd.get_dummies(cells[name], drop_first=True) for name in known[1:]]
    x = np.column_stack([np.ones(len(cells)), *dummies]).astype(float)
    with pm.Model():
        slopes = pm.Normal("slopes", 0, 2.5, shape=x.shape[1])
        effects = pm.HalfNormal("sd", 1) * pm.Normal("z", shape=int(area.max()) + 1)
        logits = x[seen] @ slopes + effects[area[seen]]
        pm.Binomial("y", cells["size"][seen], logit_p=logits, observed=cells["sum"][seen])
        idata = pm.sample(chains=4, random_seed=rng, quiet=True, compute_convergence_checks=False)
    draws = {name: np.concatenate(each.values) for name, each in idata.posterior.items()}
    chances = expit(draws["slopes"] @ x.T + (draws["sd"][:, None] * draws["z"])[:, area])
    events = cells["sum"].to_numpy() + rng.binomial(cells["total"] - cells["size"], chances)
    return np.array([np.bincount(area, each) for each in events]) / np.bincount(
        area, cells["total"]
    )


def study(people, size, samples, methods):
    area, *_, outcome = people.columns
    truth = people[outcome].cat.codes.groupby(people[area]).mean().to_numpy()
    census, rows = people.value_counts(list(people.columns[:-1])).sort_index(), []
    for seed in range(samples):
        sample = people.sample(size, random_state=seed)
        for method in methods:
            draws, seconds = timed(partial(method, sample, census, np.random.default_rng(seed)))
            lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
            covered = (lower - 1e-9 <= truth) & (truth <= upper + 1e-9)
            squares = np.mean((draws.mean(axis=0) - truth) ** 2)
            rows.append((method.__name__, squares, covered.mean(), np.mean(upper - lower), seconds))
    found = pd.DataFrame(rows, columns=["method", "squares", "coverage", "width", "seconds"])
    for name, own in found.groupby("method"):
        print(
            f"{', '.join(people.columns)}; {name}: error {own['squares'].mean() ** 0.5:.4f}, "
            f"coverage {own['coverage'].mean():.1%} ± {own['coverage'].sem():.1%}, "
            f"width {own['width'].mean():.3f}, {own['seconds'].median():.3g} s",
            flush=True,
        )
    if len(methods) > 1:
        seconds = found.groupby("method")["seconds"].median()
        compare("From the sample to the areas", seconds["ours"], "by hand", seconds["by_hand"])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.areas", description=__doc__)
    parser.add_argument("population", help="a file, or a number of areas to simulate")
    parser.add_argument("--size", type=int, default=500)
    parser.add_argument("--samples", type=int, default=50)
    parser.add_argument("--alone", action="store_true", help="without the peer")
    options = parser.parse_args()
    methods = [ours] if options.alone else [ours, by_hand]
    if options.population.isdigit():
        people = simulated(int(options.population), np.random.default_rng(0))
        study(people, options.size, options.samples, methods)
        return
    people = population(options.population)
    for columns in (people.columns[[0, -1]], people.columns):
        study(people[columns], options.size, options.samples, methods)


if __name__ == "__main__":
    main()
