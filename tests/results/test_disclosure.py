"""Disclosure risk, against populations that are drawn cell by cell."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import loglin_pymc as ll
from loglin_pymc.pairwise.averaging import Simulation
from loglin_pymc.pairwise.completions import Completions

QUIET = {"random_seed": 1, "progressbar": False}
SHAPE = 2, 3, 5, 4
TOTALS = pd.Series([250, 400], pd.Index([0, 1], name="A"))


def people(size=120, missing=0.0):
    rng, grid = np.random.default_rng(0), np.indices(SHAPE)
    logs = 0.5 * grid[0] * grid[1] - 0.5 * grid[2] + 0.15 * grid[2] * grid[3]
    cells = rng.choice(logs.size, size, p=softmax(logs).ravel())
    frame = pd.DataFrame(dict(zip("ABCD", np.unravel_index(cells, SHAPE), strict=True)))
    return frame.mask(rng.random(frame.shape) < missing)


def matching(population, record):
    """By draw, the number in a predicted population who agree with what a record shows."""
    shown = {key: value for key, value in record.items() if pd.notna(value)}
    return population.sel(shown).stack(sample=["chain", "draw"]).T.values.reshape(2000, -1).sum(1)


@pytest.mark.parametrize("method", ["jump", "simulated"])
@pytest.mark.parametrize(("missing", "weighted"), [(0, False), (0.08, False), (0, True)])
def test_risks_are_those_of_predicted_populations(method, missing, weighted):
    frame, keys = people(missing=missing), ["D", "B", "C"]
    frame["w"] = 1 + 2.0 * (frame.B == 1)
    table = ll.Table(
        frame, factors=[*"ABCD"], weights="w" if weighted else None, missing="at_random"
    )
    idata = ll.average(table, max_order=2, method=method, draws=500, **QUIET)
    population = ll.predict_population(idata, TOTALS, [*"ABCD"], **QUIET).predictions["population"]
    risk = ll.disclosure_risk(idata, TOTALS, keys)
    records = risk.index.to_frame(index=False)
    seen = frame[keys].fillna(-1).value_counts()
    assert risk["count"].tolist() == seen[pd.MultiIndex.from_frame(records.fillna(-1))].tolist()

    # Under weights the two take a cell's chance of selection from different smoothings of them.
    counts, slack = (
        np.array([matching(population, r) for _, r in records.iterrows()]),
        0.01 * weighted,
    )
    for name, values in {"unique": counts == 1, "match": 1 / counts}.items():
        variances = risk[name] * (1 - risk[name]) if name == "unique" else values.var(axis=1)
        errors = np.sqrt(variances / 2000 + 1 / 2000**2)
        assert (abs(risk[name] - values.mean(axis=1)) < 4.5 * errors + slack).all()
    draws, alone = ll.disclosure_summary(idata, TOTALS, keys, **QUIET), counts[risk["count"] == 1]
    assert draws.attrs["sample_uniques"] == len(alone)
    wanted = (alone == 1).sum(axis=0), (1 / alone).sum(axis=0)
    for ours, theirs in zip(draws.values.reshape(-1, 2).T, wanted, strict=True):
        assert abs(ours.mean() - theirs.mean()) < 4 * theirs.std() * np.sqrt(2 / 2000) + 5 * slack
        assert ours.std() == pytest.approx(theirs.std(), rel=0.1)


def test_the_report_of_a_prediction_gives_the_files_risk():
    frame = people()
    idata = ll.average(ll.Table(frame), max_order=2, draws=250, **QUIET)
    text = " ".join(str(ll.report(ll.predict_population(idata, 120, **QUIET))).split())
    alone = (frame.value_counts() == 1).sum()  # and in a census they are all unique
    assert f"the sample has {alone} unique records" in text
    assert f"unique in the population too is {alone} (" in text
    assert not ll.disclosure_summary(idata, 1000, "A").any()
    with pytest.raises(ValueError, match="factor in keys="):
        ll.disclosure_risk(idata, 1000, "E")


def test_a_large_sparse_table_is_simulated_and_holds_its_pairs():
    frame = pd.DataFrame(np.random.default_rng(0).integers(7, size=(300, 6))).add_prefix("q")
    idata = ll.average(ll.Table(frame), draws=50, **QUIET)
    assert idata.posterior.attrs["method"] == "simulated"
    assert idata.posterior.attrs["estimates"] == "pairs"
    assert idata.posterior.included.all()
    assert ll.inclusion_probabilities(idata).probability.iloc[6:].mean() < 0.3
    draws = ll.disclosure_summary(idata, 30_000, **QUIET).sel(risk="population_uniques")
    truth = draws.attrs["sample_uniques"] * (1 - 7.0**-6) ** 29_700
    assert abs(draws.mean() - truth) < 3 * draws.std()


def test_cells_that_are_fuller_than_the_pairs_say_lower_the_risk():
    rng, shape = np.random.default_rng(0), (7,) * 5
    rates = rng.gamma(1, size=shape).ravel()  # which no pair shows
    cells = rng.choice(len(rates), 20_000, p=rates / rates.sum())
    frame = pd.DataFrame(np.transpose(np.unravel_index(cells[:2000], shape))).add_prefix("q")
    idata = ll.average(ll.Table(frame), method="simulated", draws=100, **QUIET)
    draws = ll.disclosure_summary(idata, len(cells), **QUIET).sel(risk="population_uniques")
    truth = (np.bincount(cells)[cells[:2000]] == 1).sum()
    of_pairs = draws.attrs["sample_uniques"] * np.exp(-18_000 / len(rates))
    assert abs(draws.mean() - truth) < 3 * draws.std() < of_pairs - truth


def test_sums_over_completions_are_sums_over_cells():
    table, rng = ll.Table(people(), symmetry={"C": ll.Ordinal()}), np.random.default_rng(0)
    request = Simulation.of(table, "hierarchical", None, 2, ll.NormalPrior(), 0.5)
    predictor, anyone = request.responses.predictor, request.responses.anyone
    beta = rng.normal(0, 0.3, (3, len(predictor.left)))
    logs = beta @ table.basis("(A + B + C + D)**2").values.reshape(120, -1).T * np.sqrt(120)
    cells, couplings = np.indices(SHAPE).reshape(4, -1).T, predictor.couplings(beta)
    codes = np.where(rng.random((60, 4)) < 0.5, -1, cells[::2])
    fits = ((codes[:, None] == cells) | (codes[:, None] < 0)).all(axis=2)
    wanted = logsumexp(logs[:, None], axis=2, b=fits) - logsumexp(logs, axis=1, keepdims=True)
    for rows, completions in Completions.by_pattern(predictor, codes):
        found = completions.log_sums(couplings) - anyone.log_sums(couplings)
        assert np.allclose(found, wanted[:, rows])
    shares, dummies = softmax(logs[0]), predictor.dummies(cells)
    assert np.allclose(anyone.products(couplings[0]), dummies * shares @ dummies.T)
    drawn = np.bincount(
        np.ravel_multi_index(anyone.draw(couplings[0], 10**5, rng).T, SHAPE), None, 120
    )
    assert (abs(drawn - 1e5 * shares) < 4.5 * np.sqrt(1e5 * shares + 1)).all()
