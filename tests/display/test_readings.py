"""What a reader who knows the classical answer should find at the top of a report."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import loglin_pymc as ll
from loglin_pymc.display.sections.ranges import in_order
from loglin_pymc.display.sections.verdicts import graded
from tests.tables import QUIET

FIGURES = r"(-?[\d.]+) \((?:95% interval )?(-?[\d.]+) to (-?[\d.]+)\)"


def answer(idata, **question):
    return " ".join(str(ll.report(idata, ci_prob=0.95, **question)).split("\nData\n")[0].split())


def after(words, text):
    """The first two estimates that follow these words, each with its interval."""
    assert words in text
    return np.array(re.findall(FIGURES, text.partition(words)[2])[:2], float)


@pytest.fixture(scope="module")
def esoph():
    table = ll.read_table(ll.datasets.path("esoph"), counts="count", fixed="status")
    return ll.average(table, **QUIET)


@pytest.fixture(scope="module")
def crossing():
    """Women are less often ill than men when young, and more often when old."""
    rng = np.random.default_rng(1)
    age, female, site = (rng.integers(k, size=6000) for k in (3, 2, 2))
    ill = rng.random(6000) < expit(-2 + 0.5 * age + 0.8 * (age - 1) * female)
    return pd.DataFrame({"age": 30 + 20 * age, "female": female, "site": site, "ill": 1 * ill})


def test_a_trial_has_its_ratio_and_a_grade():
    text = answer(ll.average(ll.Table([[255, 52], [268, 27]], fixed="A"), **QUIET))
    ours, classical = after("The risk ratio of B = 1", text)
    np.testing.assert_allclose(ours, [0.58, 0.36, 0.87], rtol=0.06)
    assert classical[0] == pytest.approx(27 / 295 / (52 / 307), abs=0.001)
    assert re.search("There is (moderate|strong) evidence that B and A are associated", text)
    assert "estimates='pairs'" in text
    assert "undecided" not in text.partition("Bayes factor")[0]
    assert "differ much" not in text


def test_heavy_smoking_holds_the_logistic_estimate(esoph):
    text = answer(esoph, outcome="status")
    (_, lower, upper), classical = after("tobacco: 30+ vs 0-9g/day", text)
    assert lower < classical[0] == 5.16 < upper
    assert "From logistic regression" in text
    assert "The two estimates differ much" in text


def test_the_suggested_order_can_be_pasted(esoph):
    keyword = re.search(r"symmetry=\{.*?\}", str(ll.report(esoph)), re.DOTALL)[0]
    table = eval(f"ll.read_table(ll.datasets.path('esoph'), counts='count', {keyword})")
    assert {"age[1]", "alcohol[1]", "tobacco[1]"} <= set(table.components.index)


def test_the_reference_and_the_adjustment_can_be_chosen(esoph):
    question = {"outcome": "status", "exposure": "tobacco", "reference": {"tobacco": "30+"}}
    for adjust, words in [([], "crude"), (["age"], "adjusted for age")]:
        text = answer(esoph, adjust=adjust, **question)
        draws = ll.odds_ratios(esoph, "status", "tobacco", adjust=adjust, reference="30+")
        ours, _ = after("tobacco: 0-9g/day vs 30+", text)
        assert ours[0] == pytest.approx(ll.summary(draws)["median"].iloc[0], rel=0.01)
        assert f"Each ratio below is {words}." in text
    for mistake, message in [({"adjust": "status"}, "only once"), ({"reference": "x"}, "Unknown")]:
        with pytest.raises(ValueError, match=message):
            ll.report(esoph, "status", **mistake)


def test_an_effect_that_varies_is_shown_by_level(average, crossing):
    text = answer(average(ll.Table(crossing)), outcome="ill")
    assert "very strong evidence that the odds ratio for female varies with age" in text
    by_age = text.partition("by age.")[2]
    assert after("age: 30", by_age)[0, 2] < 1 < after("age: 70", by_age)[0, 1]
    assert "varies with site" not in text


def test_so_is_an_association_that_varies(average):
    text = answer(average(ll.Table([[[90, 30], [30, 90]], [[30, 90], [90, 30]]], fixed="A")))
    assert after("A: 1", text)[0, 2] < 1 < after("A: 0", text)[0, 1]
    assert after("A: 0", text)[1, 0] == 9


def test_an_ordered_exposure_leads_with_its_average_trend(average, crossing):
    idata = average(ll.Table(crossing, symmetry={"age": ll.Ordinal()}))
    text = answer(idata, outcome="ill", exposure="age")
    fit = smf.logit("ill ~ age + female + site", crossing).fit(disp=0)
    ours, classical = np.log(after("and age (per unit), adjusted for female and site, is", text))
    assert classical[0] == pytest.approx(fit.params.age, abs=0.0005)
    assert ours[0] == pytest.approx(fit.params.age, abs=fit.bse.age)  # which for men is 0.025
    assert "varies with female" in text
    assert "50 vs 30" in answer(idata, outcome="ill", exposure="age", reference={"age": 30})


def test_a_stratum_that_lacks_a_group_has_no_ratio(average):
    idata = average(ll.read_table(ll.datasets.path("titanic"), counts="count"))
    text = answer(idata, outcome="Survived", exposure="Age")
    assert "Class: 3rd" in text
    assert "Class: Crew" not in text  # which had no children


def test_an_empty_cell_has_no_classical_estimate(average):
    assert "No classical estimate exists" in answer(average(ll.Table([[20, 0], [12, 9]])))


def test_paired_answers_lead_with_their_change(average):
    table = ll.Table([[794, 150], [86, 570]], symmetry={("A", "B"): ll.Square()})
    text = answer(average(table))
    odds = 150 / 86 * np.exp(np.array([0, -1.96, 1.96]) * np.sqrt(1 / 150 + 1 / 86))
    error = np.sqrt(236 - 64**2 / 1600) / 1600
    for words, exact in [
        ("From A to B, the paired odds ratio", odds),
        ("The share of 1 changes by", 0.04 + np.array([0, -1.96, 1.96]) * error),
    ]:
        ours, classical = after(words, text)
        np.testing.assert_allclose(classical, exact, rtol=0.005)
        assert ours[0] == pytest.approx(exact[0], abs=(exact[2] - exact[1]) / 10)
    assert text.index("paired odds ratio") < text.index("kappa")


def test_a_larger_square_compares_rises_with_falls(average):
    square = {("right", "left"): ll.Square()}
    table = ll.read_table(ll.datasets.path("vision"), counts="count", symmetry=square)
    text, counts = answer(average(table)), table.counts.values
    exact = np.triu(counts, 1).sum() / np.tril(counts, -1).sum()
    np.testing.assert_allclose(after("moves towards 4", text)[:, 0], exact, atol=0.03)
    shift = (counts[:, 0].sum() - counts[0].sum()) / counts.sum()
    assert after("Change in its share", text)[1, 0] == pytest.approx(shift, rel=0.005)


@pytest.mark.parametrize(
    ("bayes_factor", "verdict", "words"),
    [
        (500, "found", ("for", "very strong")),
        (20, "found", ("for", "strong")),
        (20, "undecided", ("for", "moderate")),
        (8, "undecided", ("for", "moderate")),
        (0.5, "undecided", ("neither", "")),
        (0.2, "undecided", ("against", "moderate")),
        (0.0, "absent", ("against", "very strong")),
    ],
)
def test_grades(bayes_factor, verdict, words):
    assert graded(pd.Series({"bayes_factor": bayes_factor, "verdict": verdict})) == words


@pytest.mark.parametrize(
    "labels",
    [
        ["under 25", "25-39", "40-54", "55+"],
        ["<9years", "9-11years", "12years", ">12years"],
        ["(0,19]", "(19,100]", "(100,200]", "(200,Inf]"],
        ["None", "1 to 4", "5 or more"],
        ["Less than $10,000", "$10,000–$99,999", "$100,000 and over"],
        ["9y", "10y", "11y"],
    ],
)
def test_ranges_are_put_in_order(labels):
    assert in_order(sorted(labels)) == labels


@pytest.mark.parametrize(
    "labels",
    [[1, 2, 3], ["1a", "1b", "2a"], ["6 months", "1-2 years", "3+ years"], ["0-9", "10+", "other"]],
)
def test_other_labels_are_not(labels):
    assert in_order(labels) is None
