"""Do imputed and synthetic files hold up beside those of mice and of a sequence of trees?

A file is a population, with a row per person or a `count` column.

coverage FILE:A,B,C  blanks A and B at rates that depend on C. It scores Rubin's 90% intervals for
                     their shares, and for their odds ratio: crude, and at each level of C.
clusters FILE:A,B,K  samples clusters K with unequal weights, and blanks A and B.
synthetic FILE       tells synthetic rows from held-out real ones, by all two- and three-way terms.
time FILE:COLUMN     times twenty imputations of a file without that column.
"""

import argparse
import warnings
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import mannwhitneyu, t

import loglin_pymc as ll
from loglin_pymc.arrays import indicators

from .common import QUIET, compare, in_r, timed

LEAST = 10  # expected people in each cell of an odds ratio, for Wald's interval to serve
PENALTIES = 10, 100  # of the classifier, which gets the better


def population(path):
    frame = pd.read_csv(path if Path(path).suffix else ll.datasets.path(path), dtype=str)
    if "count" in frame:
        frame = frame.loc[frame.index.repeat(frame.pop("count").astype(int))]
    return frame.reset_index(drop=True)


def fitted(sample, rng, **design):
    table = ll.Table(sample, counts=False, missing="at_random", **design)
    with warnings.catch_warnings(action="ignore", category=ll.ConvergenceWarning):
        return ll.average(table, cores=1, random_seed=rng, progressbar=False)


def peer(package, samples, folder, size):
    """What an R script makes of each sample, or None if its package is not installed."""
    rows = pd.concat(dict(enumerate(samples)), names=["sample", None]).droplevel(1)
    found = in_r(package, rows, folder, size)
    return found and [each for _, each in found[0].astype(str).groupby(found[0]["sample"])]


class Quantities:
    """The shares of A and B, and the odds ratios of their commonest levels, in groups."""

    def __init__(self, people, a, b, c, size):
        self.a, self.b, self.c = a, b, c
        self.shares = [(f, level) for f in (a, b) for level in sorted(set(people[f]))[1:]]
        self.common = [people[f].mode()[0] for f in (a, b)]
        self.groups = [None, *(sorted(set(people[c])) if c else [])]
        least = np.array([self.cells(people, g).mean(axis=0).min() for g in self.groups])
        self.groups = [g for g, p in zip(self.groups, least, strict=True) if p * size >= LEAST]
        self.kinds = ["shares"] * len(self.shares) + ["odds ratios"] * len(self.groups)
        self.names = [f"{f} {level}" for f, level in self.shares]
        self.names += ["crude" if g is None else f"at {c} {g}" for g in self.groups]
        self.truth = self.estimate(people)[0]

    def cells(self, rows, group):
        cell = 2 * (rows[self.a] == self.common[0]) + (rows[self.b] == self.common[1])
        return np.eye(4)[cell] * (1 if group is None else (rows[self.c] == group).values[:, None])

    def estimate(self, rows):
        """Each with its variance by linearisation, and their degrees of freedom."""
        weights = rows["weight"].to_numpy() if "weight" in rows else np.ones(len(rows))
        marks = np.transpose([rows[f] == level for f, level in self.shares])
        values = [*weights @ marks / weights.sum()]
        scores = [*((marks - values) / weights.sum()).T]
        for cells in (self.cells(rows, group) for group in self.groups):
            counts, signs = (weights @ cells).clip(0.5), np.array([1, -1, -1, 1])
            values.append(np.log(counts) @ signs)
            scores.append(cells @ (signs / counts))
        unit = rows["cluster"].to_numpy() if "cluster" in rows else np.arange(len(rows))
        totals = np.array([np.bincount(unit, weights * each) for each in scores])
        return np.array(values), totals.var(axis=1, ddof=1) * len(totals.T), len(totals.T) - 1

    def pooled(self, copies):
        """Whether each interval covers, its error and its width. Barnard and Rubin (1999)."""
        values, variances, freedom = map(np.array, zip(*map(self.estimate, copies), strict=True))
        m, whole = len(copies), freedom[0]
        between = (1 + 1 / m) * values.var(axis=0, ddof=m > 1)
        lost = between / (total := variances.mean(axis=0) + between)
        freedom = 1 / (lost**2 / max(m - 1, 1) + (whole + 3) / (whole + 1) / whole / (1 - lost))
        error, reach = values.mean(axis=0) - self.truth, t.ppf(0.95, freedom) * np.sqrt(total)
        return abs(error) <= reach, error, 2 * reach

    def show(self, method, files):
        covered, error, width = np.moveaxis([*map(self.pooled, files)], 1, 0)
        by_kind = pd.DataFrame(covered.T).groupby(self.kinds).mean().T
        means = [f"{k} {by_kind[k].mean():.1%} ± {by_kind[k].sem():.1%}" for k in by_kind]
        columns = {
            "truth": self.truth,
            "coverage": covered.mean(axis=0),
            "bias": error.mean(axis=0),
        }
        columns |= {"error": np.sqrt((error**2).mean(axis=0)), "width": width.mean(axis=0)}
        print(f"{method}, {len(files)} samples: {', '.join(means)}")
        print(pd.DataFrame(columns, self.names).round(3), flush=True)


def blanked(sample, names, rate, rng):
    return sample.assign(**{f: sample[f].mask(rng.random(len(sample)) < rate) for f in names})


def imputed(sample, rng, **design):
    return ll.impute(fitted(sample, rng, **design), sample, random_seed=rng, progressbar=False)


def coverage(path, names, options, rng, folder):
    people, (a, b, c) = population(path), names
    quantities, levels = Quantities(people, a, b, c, options.size), sorted(set(people[c]))
    rates = dict(zip(levels, np.linspace(0.15, 0.35, len(levels)), strict=True))
    whole = [
        people.sample(options.size, replace=True, random_state=rng, ignore_index=True)
        for _ in range(options.samples)
    ]
    samples = [blanked(each, [a, b], each[c].map(rates), rng) for each in whole]
    quantities.show("Before blanking", [[each] for each in whole])
    quantities.show("impute", [imputed(each, rng) for each in samples])
    if options.peer and (theirs := peer("mice", samples[: options.peer], folder, 5)):
        quantities.show("mice", [[copy for _, copy in each.groupby(".imp")] for each in theirs])


def clusters(path, names, options, rng, folder):
    """Sixty clusters are drawn by their size, and fifteen people from each by their level of A."""
    people, (a, b, k) = population(path), names
    quantities = Quantities(people, a, b, None, options.size)
    chance = np.where(people[a] == people[a].mode()[0], 1, 2)
    members, design = people.groupby(k).indices, {"weights": "weight", "clusters": "cluster"}
    whole = []
    for _ in range(options.samples):
        own = [members[each] for each in rng.choice(people[k], 60, p=chance / chance.sum())]
        rows = np.concatenate([rng.choice(o, 15, p=chance[o] / chance[o].sum()) for o in own])
        sample = people.iloc[rows].drop(columns=k).reset_index(drop=True)
        whole.append(sample.assign(weight=1 / chance[rows], cluster=np.arange(60).repeat(15)))
    samples = [blanked(each, [a, b], 0.3, rng) for each in whole]
    quantities.show("Before blanking", [[each] for each in whole])
    quantities.show("impute", [imputed(each, rng, **design) for each in samples])


def told_apart(real, synthetic, rng):
    """The area under the ROC curve of a ridge logit, fitted on each half and tried on the other."""
    rows, fake = pd.concat([real, synthetic[real.columns]]), np.arange(2 * len(real)) >= len(real)
    margins = [[*each] for order in (1, 2, 3) for each in combinations(real.columns, order)]
    x = indicators([rows.groupby(margin).ngroup().to_numpy() for margin in margins])
    half = rng.permutation(len(fake)) % 2 == 0

    def area(train, penalty):
        own, y = x[train], fake[train]

        def loss(beta):
            logits = own @ beta
            value = np.logaddexp(0, logits).sum() - y @ logits + penalty * beta @ beta / 2
            return value, (expit(logits) - y) @ own + penalty * beta

        beta = minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B", tol=1e-5).x
        scores, y = x[~train] @ beta, fake[~train]
        return mannwhitneyu(scores[y], scores[~y]).statistic / y.sum() / (~y).sum()

    return max(np.mean([area(half, each), area(~half, each)]) for each in PENALTIES)


def synthetic(path, names, options, rng, folder):
    people = population(path)
    size = min(options.size, len(people) // 2)
    orders = [people.sample(frac=1, random_state=rng) for _ in range(options.samples)]
    samples, held = [each[:size] for each in orders], [each[size:][:5000] for each in orders]
    n = len(held[0])
    files = {"synthesize": [ll.synthesize(fitted(s, rng), n, random_seed=rng)[0] for s in samples]}
    files["the sample, resampled"] = [s.sample(n, replace=True, random_state=rng) for s in samples]
    if trees := peer("rpart", samples, folder, n):
        files["trees"] = trees
    for method, own in files.items():
        areas = pd.Series([told_apart(*pair, rng) for pair in zip(held, own, strict=True)])
        print(f"{method}: area {areas.mean():.3f} ± {areas.sem():.3f}", flush=True)


def time(path, names, options, rng, folder):
    data = pd.read_csv(path).drop(columns=names)

    def whole():
        return ll.impute(ll.average(ll.Table(data, missing="at_random"), **QUIET), data, **QUIET)

    first, later = timed(whole)[1], timed(whole, 3)[1]
    print(f"The first call of a process took {first:.3g} s.")
    if found := in_r("mice", data.set_axis(pd.Index([0] * len(data), name="sample")), folder, 20):
        compare("Twenty imputations, fit included", later, "mice", found[1])


def main():
    studies = {study.__name__: study for study in (coverage, clusters, synthetic, time)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("files", nargs="+", metavar="FILE[:COLUMN,...]", help="or a shipped table")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--size", type=int, default=1500, help="of each sample")
    parser.add_argument("--peer", type=int, default=0, help="how many samples mice imputes too")
    options = parser.parse_args()
    for path, _, names in (each.partition(":") for each in options.files):
        print(f"\n{Path(path).stem}")
        with TemporaryDirectory() as folder:
            studies[options.study](
                path, names.split(","), options, np.random.default_rng(0), folder
            )


if __name__ == "__main__":
    main()
