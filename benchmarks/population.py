"""How well do samples from a known population predict its cells?

The population is the 6,366 women of Fair (1978), as statsmodels ships them, by rating of marriage,
religiousness and any affair. Every prior sees the same samples, drawn without replacement.
"""

import argparse
import time

import numpy as np
import pandas as pd
from statsmodels.datasets import fair

import loglin_pymc as ll

PRIORS = {"default": {}, "normal": {"prior": ll.NormalPrior(), "model_prior": 0.5}}


def population() -> pd.DataFrame:
    """Categorical columns, so that a sample keeps the levels that it happens to miss."""
    data = fair.load_pandas().data
    columns = {
        "rating": data.rate_marriage,
        "religious": data.religious,
        "affair": data.affairs > 0,
    }
    return pd.DataFrame(columns).astype(int).astype("category")


def score(sample: pd.DataFrame, truth: np.ndarray, prior, seed: int) -> dict[str, float]:
    table = ll.Table(sample, fixed=[])
    idata = ll.average(table, **prior, draws=250, cores=1, random_seed=seed, progressbar=False)
    predicted = ll.predict_population(idata, int(truth.sum()), random_seed=seed, progressbar=False)
    draws = predicted.predictions["population"].values.reshape(-1, *truth.shape)
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0, method="inverted_cdf")
    expansion = table.counts.values * truth.sum() / len(sample)
    return {
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
        "averaged": np.sqrt(np.mean((draws.mean(axis=0) - truth) ** 2)),
        "expansion": np.sqrt(np.mean((expansion - truth) ** 2)),
    }


def summarise(scores: pd.DataFrame) -> dict[str, str]:
    """Means over the samples. The ratio's standard error is by the delta method, on pairs."""
    mean, ratio = scores.mean(), scores.averaged.mean() / scores.expansion.mean()
    ratio_error = (scores.averaged - ratio * scores.expansion).sem() / mean.expansion
    return {
        "coverage of 90%": f"{100 * mean.coverage:.1f} ± {100 * scores.coverage.sem():.1f}",
        "rms error": f"{mean.averaged:.1f}",
        "of expansion": f"{mean.expansion:.1f}",
        "ratio": f"{ratio:.3f} ± {ratio_error:.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100, help="how many of each size")
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 2000])
    options = parser.parse_args()

    people = population()
    truth = ll.Table(people).counts.values
    start, rows = time.perf_counter(), []
    for size in options.sizes:
        rng = np.random.default_rng(size)
        samples = [people.sample(size, random_state=rng) for _ in range(options.samples)]
        for name, prior in PRIORS.items():
            scores = [score(sample, truth, prior, seed) for seed, sample in enumerate(samples)]
            rows.append({"sample": size, "prior": name} | summarise(pd.DataFrame(scores)))
    print(pd.DataFrame(rows).to_string(index=False))
    print(f"{time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
