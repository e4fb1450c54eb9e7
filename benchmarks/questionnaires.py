"""Whole questionnaires: speed beside bgms, the largest sizes, and the coverage of intervals.

With `--only questionnaires`, a file may have a column for each ordered item. Answers are otherwise
simulated. `python -m benchmarks.questionnaires` runs the study of coverage.
"""

import resource
import warnings
from functools import partial

import numpy as np
import pandas as pd

import loglin_pymc as ll
from loglin_pymc.pairwise.averaging import Simulation
from loglin_pymc.pairwise.score import Walkers, resample
from loglin_pymc.workers import one_blas_thread

from .averaging import median_ess
from .common import QUIET, compare, timed

BGMS_RECORDED = 0.12  # effective draws a second, on 17 ordered items and about 350 rows


def traits(items, cuts, size):
    """Answers that measure one general trait, and one more for each five items."""
    rng = np.random.default_rng(0)
    latent = 0.5 * rng.standard_normal((size, 1)) + rng.standard_normal((size, items))
    latent += 0.8 * rng.standard_normal((size, items // 5)).repeat(5, axis=1)
    return pd.DataFrame(np.digitize(latent + rng.uniform(-1, 1, items), cuts)).add_prefix("q")


def beside_bgms(name, answers):
    table = ll.Table(answers.iloc[:, :17].dropna().iloc[:350], symmetry=ll.Ordinal())
    idata, seconds = timed(partial(ll.average, table, **QUIET))
    included = idata.posterior.included
    edges = included.sel(term=included.term.str.count(r"\[1\]") == 2)  # which every link needs
    rate = median_ess(edges.values) / seconds
    compare(f"{name}, 17 items", rate, "bgms (a recorded figure)", BGMS_RECORDED, "ESS/s")


def whole(name, table):
    idata, seconds = timed(partial(ll.average, table, **QUIET))
    assert idata.posterior.attrs["converged"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: {seconds:.3g} s, and at most {peak:.2g} GiB", flush=True)


def run(paths, folder):
    frames = {path: pd.read_csv(path) for path in paths}
    frames = {path: frame for path, frame in frames.items() if "count" not in frame}
    frames = frames or {"simulated": traits(25, np.linspace(-2, 2, 5), 2800)}
    ll.average(ll.Table([[3, 2], [1, 4]]), method="simulated", **QUIET)  # which compiles
    for name, answers in frames.items():
        beside_bgms(name, answers)
        whole(name, ll.Table(answers, symmetry=ll.Ordinal(), missing="at_random"))
    whole("100 simulated binary items", ll.Table(traits(100, [0.5], 5000)))


@one_blas_thread()
def from_the_prior(items, levels, size, rng):
    """A table and its true coefficients. Annealing gives each mode its share of the rows."""

    def table(codes):
        columns = (pd.Categorical(column, range(levels), levels > 2) for column in codes.T)
        return ll.Table(pd.DataFrame(dict(enumerate(columns))).add_prefix("q"), counts=False)

    codes = rng.integers(levels, size=(8 * size, items))
    blank = Simulation.of(
        table(codes[:size]), "hierarchical", None, 2, ll.AdaptivePrior(), "learned"
    )
    sizes, predictor = (
        [term.dimension for term in blank.space.scope.terms],
        blank.responses.predictor,
    )
    terms = blank.space.switches.included(blank.space.prior(rng)[0][0])
    beta = blank.prior.draw(None, 1, rng)[0] * terms.repeat(sizes)
    rows, couplings = Walkers(predictor, codes, rng), predictor.couplings(beta).astype(np.float32)
    for heat in np.arange(1, 151, dtype=np.float32) / 150:
        logs = (couplings @ rows.dummies * rows.dummies).sum(axis=0) / 300
        chosen = resample(np.exp(logs - logs.max()), len(codes), rng)
        rows.dummies = np.ascontiguousarray(rows.dummies[:, chosen])
        next(rows.walk(heat * couplings, 0, 1))
    return table(rng.permutation(predictor.codes(next(rows.walk(couplings, 100, 1))))[:size]), beta


def coverage(items, levels, seeds, size=1000):
    """Of 90% intervals, with a line for each table."""
    for seed in seeds:
        table, beta = from_the_prior(items, levels, size, np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore", category=ll.ConvergenceWarning):
            idata = ll.average(table, draws=250, **QUIET)
        posterior, every = idata.posterior, idata.constant_data["coefficient"]
        draws = posterior.beta.reindex(coefficient=every, fill_value=0)
        lower, upper = draws.quantile([0.05, 0.95], ["chain", "draw"])
        share = ((lower <= beta) & (beta <= upper)).mean().item()
        verdict = "" if posterior.attrs["converged"] else ", with a warning"
        print(f"{items} items of {levels} levels, seed {seed}: {share:.1%}{verdict}", flush=True)


if __name__ == "__main__":
    coverage(30, 2, range(6))
    coverage(20, 4, range(6))
