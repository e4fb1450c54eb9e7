"""Reported standard errors against the real spread of the estimates over seeds."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.stats import chi2

import loglin_pymc as ll

from .ranks import LEVEL

type Run = dict[tuple[str, str], tuple[float, float]]  # estimate and error, by kind and name
type Study = Callable[[int], Iterable[Run]]  # a run for each of that many seeds

_QUIET = {"cores": 1, "progressbar": False}
_TWO_WAY = "(Class + Sex + Age + Survived)**2"
_BEST_MODELS = 10


def compare(runs: Iterable[Run]) -> pd.DataFrame:
    """For each figure, its `mean`, and the `ratio` of its spread to its root mean square error.

    Only figures that every run reports are kept. `p_value` tests that the error is not too small.
    It is left out for a probability within 0.01 of 0 or 1, whose estimate is far from normal.
    """
    runs = list(runs)
    keys = [key for key in runs[0] if all(key in run for run in runs)]
    estimates, errors = np.array([[run[key] for key in keys] for run in runs]).transpose(2, 0, 1)
    frame = pd.DataFrame(
        {
            "mean": estimates.mean(axis=0),
            "spread": estimates.std(axis=0, ddof=1),
            "reported": np.sqrt((errors**2).mean(axis=0)),
        },
        pd.MultiIndex.from_tuples(keys, names=["kind", "name"]),
    )
    frame = frame[frame["spread"] > 1e-12]
    ratio, df = frame["spread"] / frame["reported"], len(runs) - 1
    extreme = frame["mean"].between(0, 1) & ~frame["mean"].between(0.01, 0.99)
    return frame.assign(ratio=ratio, p_value=np.where(extreme, np.nan, chi2.sf(df * ratio**2, df)))


def honest(comparison: pd.DataFrame) -> bool:
    """Whether no error is too small, with Bonferroni's correction for figures and studies."""
    p_values = comparison["p_value"].dropna()
    return bool((p_values * len(p_values) > LEVEL / len(STUDIES)).all())


def describe(comparison: pd.DataFrame) -> str:
    tested = comparison.dropna()
    lines = [tested.to_string(float_format="{:.4g}".format)]
    for kind, ratio in comparison["ratio"].drop(tested.index).groupby("kind"):
        lines.append(
            f"{kind}, {len(ratio)} near 0 or 1: ratios from {ratio.min():.2f} to {ratio.max():.2f}"
        )
    return "\n".join(lines)


def _read(name: str, **design: object) -> ll.Table:
    return ll.read_table(ll.datasets.path(name), counts="count", **design)


def _rows(kind: str, frame: pd.DataFrame, estimate: str, error: str = "mcse") -> Run:
    pairs = zip(frame.index, frame[estimate], frame[error], strict=True)
    return {(kind, str(name)): (value, mcse) for name, value, mcse in pairs}


def _factory_evidence(seeds: int) -> Iterator[Run]:
    titanic = _read("titanic")
    models = {
        "ucb": ll.poisson_model(_read("ucb"), "(Admit + Gender + Dept)**2"),
        "titanic": ll.poisson_model(titanic, _TWO_WAY),
        "titanic, ScaledPrior": ll.poisson_model(titanic, _TWO_WAY, ll.ScaledPrior()),
    }
    for rng in map(np.random.default_rng, range(seeds)):
        estimates = {
            name: ll.log_marginal_likelihood(model, random_seed=rng)
            for name, model in models.items()
        }
        idata = ll.sample(models["titanic"], random_seed=rng, **_QUIET)
        estimates["titanic, from NUTS draws"] = ll.log_marginal_likelihood(
            models["titanic"], idata, random_seed=rng
        )
        yield {("log evidence", name): (e.value, e.mcse) for name, e in estimates.items()}


def _handwritten_evidence(seeds: int) -> Iterator[Run]:
    """A negative binomial model. Each seed gets two chains of one run, which compiles once."""
    with pm.Model() as model:
        mean, shape = pm.Gamma("mean", 2, 0.05), pm.Exponential("shape", 0.1)
        pm.NegativeBinomial("y", mean, shape, observed=_read("leukaemia").counts.values)
    posterior = ll.sample(model, chains=2 * seeds, random_seed=0, **_QUIET)["posterior"]
    for seed in range(seeds):
        own = posterior.to_dataset().isel(chain=[2 * seed, 2 * seed + 1])
        idata = xr.DataTree.from_dict({"posterior": own})
        evidence = ll.log_marginal_likelihood(model, idata, random_seed=seed)
        yield {("log evidence", "leukaemia"): (evidence.value, evidence.mcse)}


def _savage_dickey(seeds: int) -> Iterator[Run]:
    nested = {
        "ucb": ("(Admit + Gender + Dept)**2", "Admit:Gender"),
        "titanic": (f"{_TWO_WAY} + Sex:Age:Survived + Class:Sex:Age", "Class:Sex:Age"),
    }
    pairs = {
        name: [ll.poisson_model(_read(name), f) for f in (formula, f"{formula} - {term}")]
        for name, (formula, term) in nested.items()
    }
    for seed in range(seeds):
        factors = {
            name: ll.bayes_factor(*pair, method="savage-dickey", random_seed=seed)
            for name, pair in pairs.items()
        }
        yield {("log Bayes factor", name): (f.log, f.mcse) for name, f in factors.items()}


def averaging(path: Path, method: str, seeds: int) -> Iterator[Run]:
    """Model and inclusion probabilities at the default settings."""
    table = ll.read_table(path, counts="count")
    for seed in range(seeds):
        idata = ll.average(table, method=method, random_seed=seed, **_QUIET)
        terms, models = ll.inclusion_probabilities(idata), ll.model_probabilities(idata)
        if not seed:
            best = models.index[:_BEST_MODELS]
        models = models.reindex(best, fill_value=0.0).set_axis(range(1, len(best) + 1))
        yield _rows("term", terms, "probability") | _rows("model", models, "probability")


def _summaries(seeds: int) -> Iterator[Run]:
    """Predictive checks and disclosure risk, from a new posterior for each seed."""
    table = ll.Table(_read("hair_eye").counts // 5)  # so that some cells hold one person
    model, totals = ll.poisson_model(table, "Hair + Eye + Sex"), 2 * int(table.counts.sum())
    for rng in map(np.random.default_rng, range(seeds)):
        idata = ll.sample(model, random_seed=rng, **_QUIET)
        checks = ll.check_fit(idata, random_seed=rng, progressbar=False).p_values
        risk = ll.disclosure_risk(idata, totals, progressbar=False)
        yield (
            _rows("p-value", checks, "p_value")
            | _rows("unique", risk, "unique", "unique_mcse")
            | _rows("match", risk, "match", "match_mcse")
        )


STUDIES: dict[str, Study] = {
    "factory-evidence": _factory_evidence,
    "handwritten-evidence": _handwritten_evidence,
    "savage-dickey": _savage_dickey,
    "titanic-bridge": partial(averaging, ll.datasets.path("titanic"), "bridge"),
    "titanic-jump": partial(averaging, ll.datasets.path("titanic"), "jump"),
    "summaries": _summaries,
}
