"""How often the intervals of an outcome's odds ratios cover, and how sharp they are beside glm's.

Each file is a population, from which samples are drawn with replacement. The truth is each
predictor's coefficient in the population, with the other numeric predictors as splines. The peer is
logistic regression with straight lines. Numeric predictors are in standard deviations.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.datasets import anes96, fair

import loglin_pymc as ll

from .coverage import interval_score

LEVEL, Z = 0.9, 1.6449


def design(people, outcome, curved=()):
    """Named as `ll.odds_ratios` labels the rows."""
    columns = {"intercept": 1.0}
    for name, values in people.drop(columns=outcome).items():
        if values.dtype.kind != "f":
            levels = values.cat.categories
            columns |= {(name, f"{k} vs {levels[0]}"): 1.0 * (values == k) for k in levels[1:]}
            continue
        columns[name, "per unit"] = values
        if name in curved:
            knots = np.unique(values.quantile([0.05, 0.275, 0.5, 0.725, 0.95]))
            cubes = [
                ((values - k).clip(0) ** 3 - (values - knots[-1]).clip(0) ** 3) / (knots[-1] - k)
                for k in knots[:-1]
            ]
            columns |= {f"{name} {k}": cube - cubes[-1] for k, cube in enumerate(cubes[:-1])}
    return pd.DataFrame(dict(enumerate(columns.values()))), list(columns)


def logistic(people, outcome, curved=()):
    columns, names = design(people, outcome, curved)
    with warnings.catch_warnings(action="ignore"):
        fit = sm.GLM(people[outcome].cat.codes, columns, sm.families.Binomial()).fit()
    ends = fit.params.to_numpy() + Z * np.outer([-1, 0, 1], fit.bse)
    return {name: own for name, own in zip(names, ends.T, strict=True) if isinstance(name, tuple)}


def numbers(people):
    return [name for name, values in people.items() if values.dtype.kind == "f"]


def truth(population, outcome):
    found = {}
    for name in population.drop(columns=outcome):
        fit = logistic(population, outcome, set(numbers(population)) - {name})
        found |= {row: ends[1] for row, ends in fit.items() if row[0] == name}
    return found


def bayesian(people, outcome, rng):
    table = ll.Table(people, outcome=outcome, covariates=numbers(people), na_values=[])
    idata = ll.average(table, draws=250, cores=1, random_seed=rng, progressbar=False)
    predictors, found = list(people.drop(columns=outcome)), {}
    for name in predictors:
        first = {f: people[f].cat.categories[0] for f in {outcome, name} - {*numbers(people)}}
        others = [f for f in predictors if f != name]
        draws = np.log(ll.odds_ratios(idata, outcome, name, adjust=others, reference=first))
        ends = np.quantile(draws[:, :, 0], [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2], axis=(0, 1))
        found |= {(name, row): own for row, own in zip(draws[name].values, ends.T, strict=True)}
    return found


def scores(fits, true):
    """A ratio that glm cannot estimate, for separation or an empty level, is left out for both."""
    pairs = [
        (ours[row], peer[row], true[row])
        for ours, peer in fits
        for row in true
        if row in ours and 0 < np.ptp(peer[row]) < 50
    ]
    ours, peer, true = (np.array(each) for each in zip(*pairs, strict=True))
    found = {}
    for name, (lower, middle, upper) in {"ours": ours.T, "glm": peer.T}.items():
        found[name, "coverage"] = np.mean((lower <= true) & (true <= upper))
        found[name, "score"] = interval_score(lower, upper, true)
        found[name, "bias"] = np.mean(middle - true)
    return found


def prepared(frame, outcome):
    frame = frame.dropna()
    measured = [n for n, v in frame.items() if v.dtype.kind in "if" and v.nunique() > 6]
    return pd.DataFrame(
        {
            name: (v - v.mean()) / v.std() if name in measured else v.astype(str).astype("category")
            for name, v in frame.items()
        }
    ), outcome


def study(population, outcome, size, samples):
    rng, fits = np.random.default_rng([size, len(population)]), []
    for _ in range(samples):
        people = population.sample(size, replace=True, random_state=rng, ignore_index=True)
        fits.append((bayesian(people, outcome, rng), logistic(people, outcome)))
    return scores(fits, truth(population, outcome))


def curve(size, samples):
    """A confounder acts through a U, and the exposure's log odds ratio is 0.5."""
    rng, fits = np.random.default_rng(size), []
    for _ in range(samples):
        age = rng.uniform(-np.sqrt(3), np.sqrt(3), size)
        exposed = rng.random(size) < expit(0.7 * (age**2 - 1))
        ill = rng.random(size) < expit(-0.5 + 0.5 * exposed + 0.7 * (age**2 - 1) + 0.2 * age)
        people, _ = prepared(pd.DataFrame({"ill": ill, "exposed": exposed, "age": age}), "ill")
        fits.append((bayesian(people, "ill", rng), logistic(people, "ill")))
    return scores(fits, {("exposed", "True vs False"): 0.5})


def shipped():
    women, votes = fair.load_pandas().data, anes96.load_pandas().data
    women = women.assign(affair=women["affairs"] > 0)
    return {
        "fair": prepared(women[["affair", "yrs_married", "religious", "rate_marriage"]], "affair"),
        "anes96": prepared(votes[["vote", "age", "income", "selfLR", "educ"]], "vote"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="PATH:OUTCOME,PREDICTOR,...")
    parser.add_argument("--samples", type=int, default=40, help="how many of each size")
    parser.add_argument("--sizes", type=int, nargs="+", default=[300, 1500])
    options, populations = parser.parse_args(), {}
    for path, _, names in (each.rpartition(":") for each in options.files):
        columns = names.split(",")
        populations[path.split("/")[-1]] = prepared(pd.read_csv(path)[columns], columns[0])
    rows = {}
    for size in options.sizes:
        for name, (population, outcome) in (populations or shipped()).items():
            rows[size, name] = study(population, outcome, size, options.samples)
        rows[size, "a curve"] = curve(size, options.samples)
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
