"""Simulation-based calibration: given its table, the truth must look like a posterior draw."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from zlib import crc32

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import xlogy
from scipy.stats import kstest, poisson_binom

import loglin_pymc as ll

from .outcomes import REGRESSIONS, Regression
from .scenarios import SCENARIOS
from .simulation import Simulator, Truth

NAMES = [*SCENARIOS, *REGRESSIONS]
LEVEL = 0.01  # the chance that a right library fails any scenario


@dataclass(frozen=True)
class Verdict:
    p_values: pd.Series  # by test
    warned: int  # fits that said that they had not converged; they count like the rest

    @property
    def adjusted(self) -> float:
        """The smallest p-value, with Bonferroni's correction for this scenario's tests."""
        return min(self.p_values.min(skipna=False) * len(self.p_values), 1.0)

    @property
    def passed(self) -> bool:
        return self.adjusted > LEVEL / len(NAMES)

    def __str__(self) -> str:
        return (
            f"{'passed' if self.passed else 'FAILED'}: adjusted p {self.adjusted:.2g} over "
            f"{len(self.p_values)} tests, least for {self.p_values.idxmin()}; {self.warned} warned"
        )


def calibrate(name: str, replicates: int) -> Verdict:
    """Each replicate has a fixed seed, so a longer run extends a shorter one."""
    one = partial(_of_regression, REGRESSIONS[name]) if name in REGRESSIONS else None
    one = one or partial(_of_table, Simulator(SCENARIOS[name]))
    ranks, forecasts, warned = [], [], 0
    for replicate in range(replicates):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ll.ConvergenceWarning)
            own, events = one(np.random.default_rng([crc32(name.encode()), replicate]))
        warned += bool(caught)
        ranks.append(own)
        forecasts.append(events)

    p_values = {}
    for quantity, rank in pd.DataFrame(ranks).items():
        p_values[f"rank of {quantity}"] = kstest(rank, "uniform").pvalue
        # Folding turns a posterior of the wrong width into a shift, which this test sees best.
        p_values[f"folded rank of {quantity}"] = kstest(abs(2 * rank - 1), "uniform").pvalue
    for event, pairs in pd.DataFrame(forecasts).items():
        chances, happened = np.transpose(pairs.tolist())
        if not np.array_equal(chances, happened):  # as for a term that every model has
            p_values[f"probability of {event}"] = _count_test(chances, happened.sum())
    return Verdict(pd.Series(p_values), warned)


def _of_table(simulator: Simulator, rng: np.random.Generator) -> tuple[dict, dict]:
    """One replicate's ranks and forecasts."""
    scenario, truth = simulator.scenario, simulator.draw(rng)
    idata = scenario.fit(truth.counts, rng)
    weighs = scenario.averages and scenario.estimates == "mixture"  # the truth's own space
    return _ranks(simulator, truth, idata, rng), _forecasts(truth, idata) if weighs else {}


def _of_regression(scenario: Regression, rng: np.random.Generator) -> tuple[dict, dict]:
    terms, beta, outcome = scenario.draw(rng)
    idata = scenario.fit(outcome, rng)
    draws = idata["posterior"]["beta"][0].to_pandas().reindex(columns=beta.index, fill_value=0)
    ranks = {name: _rank(true, draws[name].to_numpy(), rng) for name, true in beta.items()}
    chances = ll.inclusion_probabilities(idata)["probability"]
    return ranks, {term: (chance, term in terms) for term, chance in chances.items()}


def _ranks(
    simulator: Simulator, truth: Truth, idata: xr.DataTree, rng: np.random.Generator
) -> dict[str, float]:
    posterior = idata["posterior"].to_dataset().squeeze("chain")
    if "pi" not in posterior:
        posterior["pi"] = ll.probabilities(idata, list("ABCDEF"[: truth.pi.ndim]))[0]
    if simulator.scenario.latent:  # only what no relabelling changes has a true value
        truth = replace(truth, pi=_by_share(truth.pi[None])[0])
        posterior["pi"] = posterior["pi"].copy(data=_by_share(posterior["pi"].values))

    def rank(function: Callable[[np.ndarray], np.ndarray], true: np.ndarray, name: str) -> float:
        return _rank(function(true[None])[0], function(posterior[name].values), rng)

    def log_likelihood(pi: np.ndarray) -> np.ndarray:
        """Of the complete rows alone: ranks are uniform only for what the fit was shown."""
        if simulator.scenario.latent:
            return xlogy(truth.counts.sum(-1), pi.sum(-1)).reshape(len(pi), -1).sum(axis=1)
        recorded, seen = simulator.scenario.recording, simulator.observed
        counts = idata["constant_data"]["table_counts"].values if recorded else truth.counts
        return xlogy(counts[seen], simulator.shares(pi)[:, seen]).sum(axis=1)

    ranks = {"log likelihood": rank(log_likelihood, truth.pi, "pi")}
    for cell in np.argwhere(simulator.possible).tolist():
        ranks[f"pi{cell}"] = _rank(truth.pi[*cell], posterior["pi"].values[:, *cell], rng)
    if "mu" in posterior:
        ranks["total of mu"] = rank(lambda mu: mu.reshape(len(mu), -1).sum(axis=1), truth.mu, "mu")
    if "included" in posterior:
        sizes = posterior["included"].sum("term").values
        ranks["number of terms"] = _rank(len(truth.terms), sizes, rng)
    if (simulator.possible & ~simulator.observed).any():
        with warnings.catch_warnings():  # a size that the prior sets must be calibrated too
            warnings.filterwarnings("ignore", ".*no upper bound on the population")
            sizes = ll.population_size(idata, random_seed=rng, progressbar=False).values
        ranks["population size"] = _rank(truth.counts.sum(), sizes, rng)
    return ranks


def _by_share(pi: np.ndarray) -> np.ndarray:
    """Each draw with its last factor's levels in order of their shares."""
    shares = pi.sum(axis=tuple(range(1, pi.ndim - 1)), keepdims=True)
    return np.take_along_axis(pi, np.argsort(shares, axis=-1), axis=-1)


def _rank(true: float, draws: np.ndarray, rng: np.random.Generator) -> float:
    """Uniform on (0, 1) if the truth is one more draw. Ties, up to rounding, break at random."""
    tied = np.isclose(draws, true, rtol=1e-12, atol=0)
    below = np.count_nonzero((draws < true) & ~tied)
    return (below + rng.random() * (tied.sum() + 1)) / (draws.size + 1)


def _forecasts(truth: Truth, idata: xr.DataTree) -> dict[str, tuple[float, bool]]:
    """The reported probability of some events, and whether each happened."""
    terms = ll.inclusion_probabilities(idata)["probability"]
    models = ll.model_probabilities(idata)["probability"]
    best = set(models.index[0].split(" + ")) - {"1"}
    forecasts = {term: (chance, term in truth.terms) for term, chance in terms.items()}
    return forecasts | {"the best model": (min(models.iloc[0], 1.0), best == truth.terms)}


def _count_test(chances: np.ndarray, count: float) -> float:
    """The two-sided p-value of the number of independent events that happened."""
    mass, count = poisson_binom.pmf(np.arange(len(chances) + 1), chances), int(count)
    return min(2 * mass[: count + 1].sum(), 2 * mass[count:].sum(), 1.0)
