"""Tables on which a true figure could still mislead."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import loglin_pymc as ll
from tests.tables import QUIET


def answer(table, *space, **question):
    report = ll.report(ll.average(table, *space, draws=300, **QUIET), **question)
    return " ".join(str(report).split("\nData\n")[0].split())


def people(counts, **levels):
    cells = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    return cells.loc[cells.index.repeat(np.ravel(counts))].reset_index(drop=True)


def test_kappa_is_weighted_only_in_an_order_that_someone_chose():
    scale = ["low", "medium", "high"]
    ratings = people([[60, 30, 1], [30, 60, 30], [1, 30, 60]], a=scale, b=scale)
    assert "linear weights" not in answer(ll.Table(ratings))
    ordered = ratings.astype(pd.CategoricalDtype(scale, ordered=True))
    assert "linear weights in the order low, medium, high" in answer(ll.Table(ordered))


def test_a_level_with_no_data_is_not_the_baseline():
    rows = people([[400, 100], [200, 300]], g=["nonsmoker", "smoker"], ill=["no", "yes"])
    rows["g"] = pd.Categorical(rows.g, ["refused", "nonsmoker", "smoker"])
    text = answer(ll.Table(rows), outcome="ill")
    assert "smoker vs nonsmoker" in text
    assert "refused" not in text


def test_groups_are_standardised_to_the_same_strata():
    counts = [[[900, 100], [900, 100]], [[500, 500], [0, 0]]]  # by site, arm and outcome
    idata = ll.average(ll.Table(counts, fixed=["A", "B"]), draws=300, **QUIET)
    risks = ll.probabilities(idata, "C", "B", adjust="A").sel(C=1).mean(["chain", "draw"])
    np.testing.assert_allclose(risks, 0.1, atol=0.01)


def test_a_model_written_by_hand_has_only_the_terms_that_it_uses():
    table = ll.Table(np.full((2, 2), 200))
    with pm.Model() as independent:
        a, b = (pm.Dirichlet(name, [1.0, 1.0]) for name in "ab")
        pi = pm.Deterministic("pi", a[:, None] * b)
        pm.Multinomial("y", 800, pi.ravel(), observed=np.full(4, 200))
    models = {"by hand": independent, "saturated": ll.multinomial_model(table, "A*B")}
    idata = ll.average(table, models, **QUIET)
    assert ll.associations(idata).probability.item() == pytest.approx(
        ll.model_probabilities(idata).probability["saturated"]
    )


def test_fixed_events_have_no_rates():
    table = ll.Table([[4, 6], [10, 20]], fixed="A", exposure=[[100, 100], [300, 200]])
    with pytest.raises(ValueError, match="fixed those numbers of events"):
        ll.rates(ll.average(table, draws=50, **QUIET), "A")


def test_a_range_is_not_read_as_its_upper_end():
    frame = pd.DataFrame({"a": list("xyz"), "n": ["500", "100-199", "320"]})
    with pytest.raises(ValueError, match="'100-199' has a lower bound"):
        ll.Table(frame, counts="n", censored={"a": "y"})


def test_an_impossible_cell_gives_no_ratio():
    table = ll.Table([[30, 0], [20, 40]], fixed="A", structural_zeros={"A": 0, "B": 1})
    assert "No ratio answers" in answer(table)


def test_a_population_size_states_its_assumption():
    table = ll.Table([[0, 200], [300, 600]], unobserved={"A": 0, "B": 0})
    text = answer(table, ["A + B"])
    assert "which the data cannot test" in text
    median = re.search(r"a median of ([\d,]+)", text)[1].replace(",", "")
    assert int(median) == pytest.approx(900 * 800 / 600, abs=4)  # Petersen's, with an sd of 14


@pytest.mark.parametrize(
    ("possible", "rows", "columns"),
    [(np.triu(np.ones((3, 3))), (1, 0), (2, 1)), (np.tril(np.ones((3, 3))), (2, 1), (1, 0))],
)
def test_a_triangular_table_has_the_odds_ratio_that_exists(possible, rows, columns):
    counts = (np.array([[9, 20, 50], [30, 70, 10], [40, 15, 60]]) * 100 * possible).astype(int)
    idata = ll.average(ll.Table(counts, structural_zeros=possible == 0), draws=300, **QUIET)
    (a, b), (c, d) = counts[np.ix_(rows, columns)]
    label = ("A: {} vs {}".format(*rows), "B: {} vs {}".format(*columns))
    found = ll.odds_ratio_summary(idata)["median"].to_dict()
    assert found == pytest.approx({(*label, ""): a * d / (b * c)}, rel=0.02)
    assert " × ".join(label) in str(ll.report(idata))


def test_a_table_without_its_diagonal_has_odds_ratios():
    counts = np.array([[0, 20, 50, 9], [30, 0, 10, 40], [40, 15, 0, 70], [12, 33, 25, 0]]) * 100
    table = ll.Table(counts, structural_zeros=counts == 0, fixed="B")
    idata = ll.average(table, draws=300, **QUIET)
    median = ll.odds_ratio_summary(idata)["median"]["A: 2 vs 0", "B: 3 vs 1", ""]
    assert median == pytest.approx(70 * 20 / (15 * 9), rel=0.02)
    assert "No ratio" not in str(ll.report(idata, outcome="B"))


def test_the_odds_ratios_of_an_outcome_are_not_crowded_out():
    counts = np.random.default_rng(1).integers(20, 400, (6, 6, 2))
    idata = ll.average(ll.Table(counts), ["A*B + A*C + B*C"], draws=100, **QUIET)
    text = str(ll.report(idata, outcome="C"))
    assert all(f"{f}: {level} vs 0 × C: 1 vs 0" in text for f in "AB" for level in range(1, 6))


def test_variation_is_said_of_the_pair_that_it_concerns():
    counts = np.repeat([[400, 100], [100, 400]], 2).reshape(2, 2, 2)  # A goes with B, and not C
    assert "association of B and C" in answer(ll.Table(counts, fixed="A"))


@pytest.mark.filterwarnings("error")
def test_overwhelming_evidence_is_reported_without_a_warning():
    assert "strong evidence" in answer(ll.Table([[9000, 1000], [1000, 9000]]))
