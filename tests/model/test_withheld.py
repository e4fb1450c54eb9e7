"""Answers that are missing not at random."""

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll
from loglin_pymc.results.blanks import sweep_blanks
from tests.tables import QUIET, same_quantiles

RNG = np.random.default_rng(0)
RUN = {"cores": 1, **QUIET}
WIDE = {"prior": ll.NormalPrior(scale=10), **RUN}
POLL = pd.DataFrame(
    {"age": [*"yyyooo"], "vote": ["yes", "no", None] * 2, "n": [500, 300, 700, 400, 900, 150]}
)


def share_of_no(counts, odds, scale):
    """Among the blanks, the odds of "no" are those among the answers, times the ratio."""
    yes, no, blank = RNG.dirichlet(counts, 100_000).T
    ratio = odds * RNG.lognormal(0, scale, len(no))
    return no + blank * ratio * no / (ratio * no + yes)


def slovenia(missing, draws=None):
    table = ll.read_table(ll.datasets.path("slovenia"), counts="count", missing=missing)
    idata = ll.average(table, draws=draws, **RUN)
    assert idata.posterior.attrs["converged"]
    return ll.probabilities(idata, ["attend", "independence"]).sel(attend="yes", independence="yes")


@pytest.mark.parametrize(("odds", "scale"), [(3, 0), (1000, 0), (1, 1), (3, 0.5)])
def test_shares_are_those_of_the_closed_form(odds, scale):
    missing = ll.NotAtRandom({"vote": {"no": odds}}, scale=scale)
    idata = ll.average(ll.Table(POLL, counts="n", missing=missing), ["age*vote"], **WIDE)
    shares = ll.probabilities(idata, "vote", "age").sel(vote="no")
    same_quantiles(shares.sel(age="y"), share_of_no([500, 300, 700], odds, scale))
    same_quantiles(shares.sel(age="o"), share_of_no([400, 900, 150], odds, scale))


def test_slovenia_holds_the_plebiscite_and_is_less_sure_than_at_random():
    at_random, doubted = slovenia("at_random"), slovenia(ll.NotAtRandom())
    assert at_random.median() == pytest.approx(0.883, abs=0.002)
    assert doubted.quantile(0.055) < 0.885 < doubted.quantile(0.945)
    assert doubted.std() > 2 * at_random.std()


def test_even_odds_are_missing_at_random_under_any_pattern_of_blanks():
    nearly = ll.NotAtRandom({"attend": {"no": 1.0001}}, scale=0)
    same_quantiles(slovenia(nearly, 500), slovenia("at_random").values.ravel())


def test_weights_that_depend_on_the_answer():
    sample = pd.DataFrame({"vote": ["yes", "no", None], "n": [500, 950, 400], "w": [3, 1, 2]})
    missing = ll.NotAtRandom({"vote": {"no": 3}}, scale=0)
    table = ll.Table(sample, counts="n", weights="w", missing=missing)
    share = ll.probabilities(ll.average(table, ["vote"], **WIDE)).sel(vote="no")
    yes, no, blank = (RNG.dirichlet(sample.n, 100_000) * [3, 1, 2]).T
    exact = (no + blank * 3 * no / (3 * no + yes)) / (yes + no + blank)
    assert share.mean() == pytest.approx(exact.mean(), abs=exact.std() / 4)
    assert share.std() == pytest.approx(exact.std(), rel=0.15)


def test_a_saved_result_deals_out_the_blanks_by_its_own_odds(tmp_path):
    table = ll.Table(POLL, counts="n", missing=ll.NotAtRandom({"vote": {"no": 3}}))
    ll.save(ll.average(table, ["age*vote"], draws=500, **WIDE), tmp_path / "poll.nc")
    idata = ll.load(tmp_path / "poll.nc")
    census = ll.predict_population(idata, 2950, random_seed=1).predictions["population"]
    same_quantiles(census.sel(age="y", vote="no") / 1500, share_of_no([500, 300, 700], 3, 1))
    assert ll.check_fit(idata, random_seed=1).p_values["p_value"].between(0.3, 0.7).all()
    text = " ".join(str(ll.report(idata)).split())
    assert "3 times for vote = no" in text and "missing at random" not in text


@pytest.mark.parametrize(
    ("odds", "keywords", "message"),
    [
        ({"vote": {"nope": 3}}, {}, "Did you mean 'no'"),
        ({"age": {"y": 3}}, {}, "'age', which has no blanks"),
        ({"vote": {"no": 0}}, {}, "must be a number"),
        (None, {"misclassified": {"age": [[9, 1], [1, 9]]}}, "cannot go with NotAtRandom"),
    ],
)
def test_bad_odds_are_refused(odds, keywords, message):
    with pytest.raises(ValueError, match=message):
        ll.Table(POLL, counts="n", missing=ll.NotAtRandom(odds), **keywords)


def test_sensitivity_finds_the_odds_at_which_a_majority_goes():
    """Among the young it is lost once 450 of the 700 blanks are "no", at odds of 3."""
    table = ll.Table(POLL, counts="n", missing="at_random")

    def young(idata):
        return ll.probabilities(idata, "vote", "age").sel(vote="no", age="y")

    keywords = {"estimate": young, "space": ["age*vote"], "draws": 500, **WIDE}
    found = ll.prior_sensitivity(table, [1, 3, 8], vary={"vote": "no"}, threshold=0.5, **keywords)
    assert found.index.names[0] == "odds"
    assert found["p_above"].tolist() == pytest.approx([0, 0.5, 1], abs=0.06)
    assert "where vote is no" in ll.plot_prior_sensitivity(found).get_xlabel()

    doubted = ll.Table(POLL, counts="n", missing=ll.NotAtRandom())
    found = ll.prior_sensitivity(doubted, [0, 0.5], **keywords)
    exact = [np.quantile(share_of_no([500, 300, 700], 1, scale), 0.945) for scale in (0, 0.5)]
    assert found["upper"].tolist() == pytest.approx(exact, abs=0.015)
    with pytest.raises(ValueError, match="the table needs blanks"):
        ll.prior_sensitivity(ll.Table(POLL, counts="n", missing="drop"), vary="missing")


def test_the_report_says_when_the_prior_has_moved_the_odds():
    """The groups answer alike but differ in their blanks, so only even odds keep them alike."""
    rows = [
        (group, vote, n)
        for group, blanks in enumerate([20, 200, 600, 1200])
        for vote, n in (("yes", 300), ("no", 300), (None, blanks))
    ]
    poll = pd.DataFrame(rows, columns=["group", "vote", "n"])
    table = ll.Table(poll, counts="n", missing=ll.NotAtRandom())
    for keywords, moved in (RUN, True), (WIDE, False):
        text = " ".join(
            str(ll.report(ll.average(table, ["group*vote"], draws=250, **keywords))).split()
        )
        assert ("has moved the odds for vote (yes vs no)" in text) == moved


def test_a_sweep_weighs_a_surveys_blanks_as_a_declaration_does():
    sample = POLL.assign(w=[3, 1, 2, 5, 1, 1])
    plain, declared = (
        ll.Table(sample, counts="n", weights="w", missing=missing)
        for missing in ("at_random", ll.NotAtRandom({"vote": {"no": 4}}, scale=0))
    )
    swept = sweep_blanks(plain, {"vote": "no"}).table(4)
    np.testing.assert_allclose(swept.cells.design.effective, declared.cells.design.effective)
