"""A paper's two tables, against counts made with pandas and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import loglin_pymc as ll


@pytest.fixture(scope="module")
def people():
    """Age confounds smoking, and the sample is so large that the prior hardly matters."""
    rng, n = np.random.default_rng(0), 40_000
    age = rng.integers(3, size=n)
    smokes = rng.random(n) < 0.2 + 0.25 * age
    ill = rng.logistic(size=n) < -2 + 0.8 * age + 0.6 * smokes
    return pd.DataFrame(
        {
            "age": np.array(["young", "middle", "old"])[age],
            "smokes": np.where(smokes, "yes", "no"),
            "ill": np.where(ill, "yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def cohort(average, people):
    return average(ll.Table(people, symmetry={"age": ll.Ordinal(["young", "middle", "old"])}))


def logistic(people, predictors):
    step = people["age"].map({"young": 0, "middle": 1, "old": 2})
    data = people.assign(y=(people["ill"] == "yes") * 1, step=step)
    fit = smf.logit(f"y ~ {predictors}", data).fit(disp=0)
    return np.exp(pd.concat([fit.params, fit.conf_int(0.05)], axis=1))


def test_odds_ratios_are_those_of_logistic_regression(people, cohort):
    table = ll.ratio_table(cohort, "ill", ci_prob=0.95)
    for row, kind, predictors, name in [
        (("smokes", "yes"), "crude", "smokes", "smokes[T.yes]"),
        (("smokes", "yes"), "adjusted", "smokes + age", "smokes[T.yes]"),
        (("age", "per step"), "crude", "step", "step"),
        (("age", "per step"), "adjusted", "smokes + step", "step"),
    ]:
        found = table.loc[row, [kind, f"{kind}_lower", f"{kind}_upper"]].astype(float)
        expected = logistic(people, predictors).loc[name]
        np.testing.assert_allclose(found, expected, rtol=0.01)  # under half a standard error
        assert table.loc[row, f"{kind}_classical"] == pytest.approx(expected.iloc[0], rel=0.001)


def test_risks_come_with_their_counts_and_follow_the_reference(people, cohort):
    keywords = {"predictors": "age", "reference": {"age": "old", "ill": "yes"}}
    table = ll.ratio_table(cohort, "ill", measure="risk_ratio", **keywords).loc["age"]
    well = (people["ill"] == "no").groupby(people["age"]).agg(["sum", "size", "mean"])
    well = well.loc[["young", "middle", "old"]]
    np.testing.assert_allclose(table[["events", "total", "percent"]], well * [1, 1, 100])
    np.testing.assert_allclose(table["crude"], well["mean"] / well["mean"]["old"], rtol=0.01)
    assert table["reference"].tolist() == [False, False, True]


@pytest.mark.parametrize(("measure", "events"), [("risk_ratio", 3), ("odds_ratio", 2)])
def test_each_level_of_an_outcome_has_its_rows(people, cohort, measure, events):
    table = ll.ratio_table(cohort, "age", measure=measure, predictors="smokes")
    counts = pd.crosstab(people["age"], people["smokes"])
    risks = counts / (counts.sum() if measure == "risk_ratio" else counts.loc["young"])
    found = table.xs("yes", level="level").droplevel("predictor")
    assert len(found) == events
    assert found["events"].to_dict() == counts["yes"][found.index].to_dict()
    np.testing.assert_allclose(found["crude"], (risks["yes"] / risks["no"])[found.index], 0.015)


def test_a_matched_case_control_study_has_no_risks_and_no_effect_of_the_matching(average):
    study = ll.read_table(ll.datasets.path("esoph"), counts="count", fixed=["status", "age"])
    idata = average(study, max_order=2)
    table = ll.ratio_table(idata, "status")
    assert table.index.unique("predictor").tolist() == ["alcohol", "tobacco"]
    assert "45 (22.5) 22 (2.8)" in " ".join(str(table).split())  # Breslow and Day's
    assert "percent" not in table and "matched on age" in " ".join(str(table).split())
    with pytest.raises(ValueError, match="measure='odds_ratio'"):
        ll.ratio_table(idata, "status", measure="risk_ratio")


def test_rates(average):
    doctors = ll.read_table(ll.datasets.path("doctors"), counts="count", exposure="years")
    row = ll.ratio_table(average(doctors)).loc[("smoker", "yes")]
    assert (row["events"], round(row["total"])) == (630, 142_247)  # Doll and Hill's
    assert row["crude_classical"] == pytest.approx(630 / 142_247 / (101 / 39_220))
    assert row["adjusted_lower"] < 1.42 < row["adjusted_upper"] < row["crude_upper"]
    assert ll.describe(doctors).loc[("smoker", "no"), "exposure"] == pytest.approx(39_220)


def test_a_survey_has_plain_counts_and_weighted_shares(average, people):
    people = people[:4000].assign(w=lambda d: 1 + 4 * (d["age"] == "old"))
    survey = ll.Table(people, weights="w")
    counts = pd.crosstab(people["smokes"], people["ill"])
    weights = pd.crosstab(people["smokes"], people["ill"], people["w"], aggfunc="sum")
    first = ll.describe(survey, "ill").loc[("smokes", "yes"), "ill: yes"]
    assert first["n"] == counts.loc["yes", "yes"]
    assert first["percent"] == pytest.approx(100 * weights["yes"]["yes"] / weights["yes"].sum())
    risks = weights["yes"] / weights.sum(axis=1)
    second = ll.ratio_table(average(survey), "ill").loc[("smokes", "yes")]
    assert (second["events"], second["percent"]) == (first["n"], pytest.approx(100 * risks["yes"]))
    assert second["crude"] == pytest.approx(risks["yes"] / risks["no"], rel=0.02)


def test_missing_answers_are_counted_apart_and_give_no_ratio(average, people):
    people = people[:600].assign(ill=lambda d: d["ill"].mask(d["age"] == "old"))
    table = ll.Table(people, missing="at_random", skipped={})
    first = ll.describe(table).loc["ill"]
    assert first.loc["(missing)", "n"] == people["ill"].isna().sum()
    assert first.loc["yes", "percent"] == pytest.approx(
        100 * (people["ill"].dropna() == "yes").mean()
    )
    second = ll.ratio_table(average(table), "ill", reference={"age": "young"}).loc["age"]
    assert second["adjusted"].isna().to_dict() == {"young": False, "middle": False, "old": True}


def test_a_questionnaire_is_described():
    rng = np.random.default_rng(0)
    items = pd.DataFrame(rng.choice(["no", "yes"], (300, 20))).add_prefix("q")
    table = ll.describe(ll.Table(items), "q0").xs("yes", level="level")
    expected = (items[items["q0"] == "no"] == "yes").sum()[1:]
    assert table["q0: no", "n"].to_dict() == expected.to_dict()


def test_the_note_says_where_the_counts_give_another_ratio(average):
    table = ll.ratio_table(average(ll.Table([[30, 1], [22, 9]], fixed="A")), measure="odds_ratio")
    assert "most for A 1 (crude: 12.3)" in " ".join(str(table).split())  # 9 × 30 / 22


def test_a_changed_table_is_not_saved_under_its_old_notes(cohort, tmp_path):
    table = ll.ratio_table(cohort, "ill")
    table["crude"] = 0
    with pytest.raises(ValueError, match="changed in place"):
        table.save(tmp_path / "t.md")


def test_labels_may_be_the_tables_own_words():
    frame = pd.DataFrame({"Total": ["a", "b", None, "a"], "by": ["x", None, None, "x"]})
    table = ll.describe(ll.Table(frame, missing="level"), "by")
    assert table["by: (missing)", "n"].tolist() == [2, 0, 1, 1]
