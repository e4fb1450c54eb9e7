"""Tables of many areas, against quadrature and against populations whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import loglin_pymc as ll
from tests.tables import mean_and_error

RUN = {"random_seed": 1, "progressbar": False}


def by_quadrature(events, sizes):
    """The Bayes factor for effects of areas, and each area's mean chance given them."""
    scales = np.exp(np.log(2.5) * stats.norm.ppf((np.arange(60) + 0.5) / 60))
    mu, effects = np.linspace(-3, 3, 121), stats.t.ppf((np.arange(400) + 0.5) / 400, 4) / 2**0.5
    prior = logsumexp(stats.norm.logpdf(mu[:, None], 0, 2 * scales), axis=1)
    alike = stats.binom.logpmf(events, sizes, expit(mu)[:, None]).sum(axis=1)
    logs, means = [], []
    for scale in scales:
        chance = expit(mu[:, None] + scale * effects)[..., None]
        each = chance**events * (1 - chance) ** (sizes - events)
        logs.append(prior + np.log(each.mean(axis=1)).sum(axis=1))
        means.append((each * chance).sum(axis=1) / each.sum(axis=1))
    ways = stats.binom.logpmf(events, sizes, 0.5).sum() + sizes.sum() * np.log(2)
    factor = np.exp(logsumexp(logs) + ways - np.log(len(scales)) - logsumexp(prior + alike))
    return factor, np.einsum("sm,sma->a", softmax(logs), means)


@pytest.mark.parametrize("fixed", [None, "town"])
def test_evidence_and_chances_match_quadrature(fixed):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 25, 32)
    events = rng.binomial(sizes, expit(rng.normal(-0.5, 0.45, 32)))
    table = ll.Table(np.c_[sizes - events, events], factors=["town", "ill"], fixed=fixed)
    idata = ll.average(table, target_mcse=0.005, **RUN)
    assert idata.posterior.attrs["method"] == "multilevel"
    factor, chances = by_quadrature(events, sizes)
    found = ll.inclusion_probabilities(idata).loc["town:ill"]
    assert 0.1 < factor / (1 + factor) < 0.95
    assert abs(found["probability"] - factor / (1 + factor)) < 4 * found["mcse"]
    mean, mcse = mean_and_error(ll.probabilities(idata, "ill", given="town").isel(ill=1))
    assert (abs(mean - chances) < 4 * mcse).all()


@pytest.fixture(scope="module")
def people():
    """In 200 towns, whose risks follow their deprivation."""
    rng = np.random.default_rng(0)
    town, old = rng.integers(200, size=40_000), rng.integers(2, size=40_000)
    deprivation = rng.normal(size=200)
    logits = (rng.normal(-1, 0.3, 200) + 0.7 * deprivation)[town] + 0.8 * old
    ill = rng.binomial(1, expit(logits))
    frame = pd.DataFrame({"town": [f"t{t:03}" for t in town], "old": old, "ill": ill})
    return frame.astype("category").assign(deprivation=deprivation[town])


def estimates(people, sample, **keywords):
    table = ll.Table(sample, factors=["town", "old", "ill"], **keywords)
    predicted = ll.predict_population(
        ll.average(table, **RUN), people.value_counts(["town", "old"]), **RUN
    )
    frame = ll.small_areas(predicted, "ill", "town", ci_prob=0.9, progressbar=False).loc[1]
    return frame.assign(truth=people["ill"].astype(bool).groupby(people["town"]).mean())


def error(frame, column="median"):
    return ((frame[column] - frame["truth"]) ** 2).mean() ** 0.5


def test_areas_beat_their_direct_estimates_and_cover(people):
    sample = people.sample(2000, random_state=0)
    frame = estimates(people, sample)
    own = sample["ill"].astype(bool).groupby(sample["town"]).agg(["size", "mean"])
    np.testing.assert_allclose(frame[["sampled", "direct"]], own)
    assert error(frame) < 0.85 * error(frame, "direct")
    covered = frame["truth"].between(frame["lower"], frame["upper"]).mean()
    assert abs(covered - 0.9) < 3 * (0.9 * 0.1 / 200) ** 0.5


def test_a_covariate_speaks_for_areas_that_were_not_sampled(people):
    sample = people[people["town"].cat.codes < 150].sample(2000, random_state=0)
    known = {"deprivation": people.groupby("town")["deprivation"].first()}
    blind, told = (estimates(people, sample, **k)[150:] for k in ({}, {"covariates": known}))
    assert told["direct"].isna().all() and not told["sampled"].any()
    assert error(told) < 0.6 * error(blind)


def test_weights_undo_a_sample_of_the_ill(people):
    chance = np.where(people["ill"] == 1, 0.1, 0.03)
    sample = people.assign(w=1 / chance)[np.random.default_rng(0).random(len(people)) < chance]
    frame = estimates(people, sample, weights="w")
    assert abs((frame["median"] - frame["truth"]).mean()) < 0.03  # unweighted, it is 0.25 too high


def test_the_method_names_what_it_lacks(people):
    table = ll.Table(people[:500], factors=["town", "ill"])
    with pytest.raises(ValueError, match="needs an AdaptivePrior"):
        ll.average(table, method="multilevel", prior=ll.NormalPrior())
    with pytest.raises(ValueError, match="30 levels or more"):
        ll.average(ll.Table([[3, 1], [2, 4]]), method="multilevel")
