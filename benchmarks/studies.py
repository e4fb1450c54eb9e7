"""Do the adjusted odds ratios hold up beside logistic regression's?

Each file is a population, with a `count` column and a binary outcome as its last factor. In each
sample, every level of every predictor is compared with the first that the file lists, adjusted for
the other predictors. The truth is the same Mantel–Haenszel ratio in the whole population.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

import loglin_pymc as ll

from .coverage import ENDS, interval_score, surveys

PEER_SCALE = 2.5  # of the normal prior on each of the regression's coefficients


def read(path):
    """The counts, with the levels of each factor in the order of the file."""
    frame = pd.read_csv(path, keep_default_na=False, dtype=str).astype({"count": int})
    levels = {name: frame[name].unique() for name in frame.columns.drop("count")}
    counts = frame.groupby(list(levels))["count"].sum().to_xarray()
    return counts.reindex(levels).fillna(0).astype(int)


def mantel_haenszel(tables):
    """The log odds ratios of each table along the first axis, predictor after predictor."""
    ratios = []
    for axis in range(1, tables.ndim - 1):
        grid = np.moveaxis(tables, axis, 1).reshape(len(tables), tables.shape[axis], -1, 2)
        (b, a), (d, c) = np.moveaxis(grid[:, 1:], -1, 0), np.moveaxis(grid[:, :1], -1, 0)
        n = a + b + c + d + 1e-300
        ratios.append(np.log((a * d / n).sum(axis=-1) / (b * c / n).sum(axis=-1)))
    return np.hstack(ratios)


def logistic(counts):
    """The mode and interval of each coefficient of the main effects, by Newton's method."""
    codes = np.indices(counts.shape[:-1]).reshape(counts.ndim - 1, -1)
    x = np.hstack([np.ones((codes.shape[1], 1)), *(np.eye(c.max() + 1)[c, 1:] for c in codes)])
    events, sizes = counts[..., 1].ravel(), counts.sum(axis=-1).ravel()
    beta, precision = np.zeros(x.shape[1]), np.r_[1e-4, np.full(x.shape[1] - 1, PEER_SCALE**-2)]
    for _ in range(50):
        p = expit(x @ beta)
        covariance = np.linalg.inv(x.T * (sizes * p * (1 - p)) @ x + np.diag(precision))
        beta += covariance @ (x.T @ (events - sizes * p) - precision * beta)
    deviations = np.outer(norm.ppf([ENDS[0], 0.5, ENDS[1]]), np.sqrt(np.diag(covariance)))
    return (beta + deviations)[:, 1:]


def bayesian(sample, orders, rng):
    symmetry = {factor: ll.Nominal() for factor in sample.dims}
    symmetry |= {factor: ll.Ordinal(levels) for factor, levels in orders.items()}
    with warnings.catch_warnings(action="ignore", category=ll.ConvergenceWarning):
        table = ll.Table(sample, fixed=[], symmetry=symmetry, totals={})
        idata = ll.average(table, cores=1, random_seed=rng, progressbar=False)
    pi = idata.posterior["pi"].sel(sample.coords).transpose(..., *sample.dims).values
    return np.quantile(mantel_haenszel(pi.reshape(-1, *sample.shape)), [ENDS[0], 0.5, ENDS[1]], 0)


def scores(found, truth):
    """From the lower ends, estimates and upper ends, by sample and ratio."""
    lower, middle, upper = np.moveaxis(found, 1, 0)
    return {
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
        "score": interval_score(lower, upper, truth),
        "error": np.sqrt(np.mean((middle - truth) ** 2)),
    }


def study(population, orders, size, samples, seed=0):
    rng, shares = (
        np.random.default_rng([seed, size, *population.shape]),
        population / population.sum(),
    )
    drawn = rng.multinomial(size, shares.values.ravel(), samples).reshape(-1, *population.shape)
    truth = mantel_haenszel(population.values[None])[0]
    ours = scores([bayesian(population.copy(data=each), orders, rng) for each in drawn], truth)
    peer = scores([logistic(each) for each in drawn], truth)
    relative = {name: ours[name] / peer[name] for name in ("score", "error")}
    return {"coverage": ours["coverage"], "peer's coverage": peer["coverage"], **relative}


def _orders(declared, name, population):
    for each in declared:
        column, _, levels = each.removeprefix(f"{name}:").partition("=")
        if column in population.dims:
            yield column, levels.split(",") if levels else population[column].values.tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="by default, statsmodels' surveys")
    parser.add_argument("--samples", type=int, default=20, help="how many of each size")
    parser.add_argument("--sizes", type=int, nargs="+", default=[300, 1500])
    parser.add_argument(
        "--ordered",
        nargs="+",
        default=[],
        metavar="[FILE:]COLUMN[=LEVEL,...]",
        help="the factors to declare ordered, with their levels if the file has another order",
    )
    options = parser.parse_args()
    populations = {path.stem: read(path) for path in options.paths} or {
        name: ll.Table(np.moveaxis(counts, np.argmin(counts.shape), -1)).counts
        for name, counts in surveys().items()
    }
    rows = {
        (size, name): study(each, dict(_orders(options.ordered, name, each)), size, options.samples)
        for size in options.sizes
        for name, each in populations.items()
    }
    found = pd.DataFrame(rows).T.rename_axis(["size", "population"])
    print(found.round(3), found.groupby("size").mean().round(3), sep="\n")


if __name__ == "__main__":
    main()
