"""Designs against R's survey 4.1, whose figures for `tests/surveys.py` are written here."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.stats import norm, t

import loglin_pymc as ll
from loglin_pymc.display.command import main
from loglin_pymc.results.posterior import Posterior
from tests.surveys import replicates, survey

RUN = {"random_seed": 1, "progressbar": False}
FRAME, WIDE = survey(), ll.NormalPrior(scale=10)
BOTH = {"clusters": "psu", "strata": "zone"}
# Keywords; svymean's error for A; svyglm's slope of B on A, and its error; degf.
LINEARISED = {
    "weights": ({}, 0.02395273, 0.9460736, 0.1950682, 479),
    "strata": ({"strata": "zone"}, 0.02371454, 0.9460736, 0.1953144, 473),
    "two strata": ({"strata": ["region", "kind"]}, 0.02371454, 0.9460736, 0.1953144, 473),
    "fpc": ({"strata": "zone", "fpc": "people"}, 0.02030966, 0.9460736, 0.1672973, 473),
    "clusters": ({"clusters": "psu"}, 0.04795989, 0.9460736, 0.1877523, 13),
    "both": (BOTH, 0.05321324, 0.9460736, 0.1867719, 7),
    "both and fpc": (BOTH | {"fpc": "psus"}, 0.04192219, 0.9460736, 0.1358005, 7),
    "certain": (BOTH | {"lonely": "certain"}, 0.05293599, 1.002661, 0.1349896, 6),
    "centre": (BOTH | {"lonely": "centre"}, 0.05495217, 1.002661, 0.1555095, 6),
}
REPLICATED = {
    "brr": ({}, 0.05096166, 0.1822402, 7),
    "fay": ({"fay": 0.3}, 0.05156948, 0.1824147, 7),
    "sdr": ({}, 0.05200691, 0.1830863, 7),
    "jk1": ({}, 0.0492058, 0.191832, 13),
    "jkn": ({"scales": 0.5}, 0.05338531, 0.1872999, 7),
    "bootstrap": ({}, 0.02841821, 0.09706918, 5),
}


def table_of(frame=FRAME, factors="AB", **design):
    return ll.Table(frame, factors=list(factors), weights="w", **design)


def classical(table):
    """The error of A's share, and the log odds ratio's row."""
    slope = ll.maximum_likelihood(ll.multinomial_model(table, "A*B")).coefficients.iloc[-1]
    fit = ll.maximum_likelihood(ll.multinomial_model(table, "A + B")).coefficients.iloc[0]
    return fit["standard_error"] / (2 + 2 * np.cosh(fit["estimate"])), slope


def student(freedom):
    return t.ppf(0.975, freedom) / norm.ppf(0.975)


@pytest.mark.parametrize("name", LINEARISED)
def test_maximum_likelihood_is_svyglm(name):
    design, error, estimate, spread, freedom = LINEARISED[name]
    share, slope = classical(
        table_of(FRAME.query("psu != 3") if "lonely" in design else FRAME, **design)
    )
    expected = [estimate, spread, 2 * t.sf(estimate / spread, freedom)]
    assert [share, *slope] == pytest.approx([error, *expected], rel=1e-4)


@pytest.mark.parametrize("name", REPLICATED)
def test_each_method_of_replicates_has_surveys_variance(name, tmp_path):
    keywords, error, spread, freedom = REPLICATED[name]
    replicates(FRAME, name).to_csv(tmp_path / "file.csv", index=False)
    given = ll.Replicates(r"rep\d+", name.replace("fay", "brr"), **keywords)
    table = ll.read_table(tmp_path / "file.csv", factors=[*"AB"], weights="w", replicates=given)
    share, slope = classical(table)
    assert share == pytest.approx(error, rel=1e-5)
    # R refits each replicate. Linearising differs at second order, by up to 5% in so few clusters.
    assert slope["standard_error"] == pytest.approx(spread, rel=0.05)
    assert table.cells.design.freedom == freedom


def test_the_deviance_has_rao_and_scotts_test():
    """svychisq uses Pearson's statistic in place of the deviance."""
    for other, p_value in ("B", 0.001366), ("C", 0.6463):
        model = ll.multinomial_model(table_of(factors="A" + other, **BOTH), f"A + {other}")
        assert ll.maximum_likelihood(model).p_value == pytest.approx(p_value, rel=0.1)


@pytest.mark.parametrize("name", ["weights", "fpc", "both and fpc"])
def test_a_single_model_is_svyglm_at_its_degrees_of_freedom(name):
    design, _, estimate, spread, freedom = LINEARISED[name]
    idata = ll.sample(ll.multinomial_model(table_of(**design), "A*B", WIDE), **RUN)
    slope = np.log(ll.odds_ratios(idata, "A", "B"))
    assert slope.mean() == pytest.approx(estimate, abs=0.1 * spread)
    assert slope.std() == pytest.approx(spread * student(freedom), rel=0.08)


@pytest.mark.parametrize("name", ["fpc", "both"])
def test_an_average_is_svymean(name):
    design, error, _, _, freedom = LINEARISED[name]
    share = ll.probabilities(ll.average(table_of(factors="ABC", **design), **RUN), "A").sel(A=1)
    assert share.mean() == pytest.approx(0.4664391, abs=0.15 * error)
    assert share.std() == pytest.approx(error * student(freedom), rel=0.1)


def test_the_design_effect_is_svybys():
    idata = ll.sample(ll.multinomial_model(table_of(**BOTH), "A*B", WIDE), **RUN)
    share = ll.summary(100 * ll.probabilities(idata, "A").sel(A=1), design_effect=True)
    given = ll.summary(ll.probabilities(idata, "B", given="A").sel(B=1), design_effect=True)
    assert share["design_effect"].item() == pytest.approx(5.45, rel=0.15)
    # svyby takes a subgroup's size as it fell in the sample, and not as it would by chance.
    shares = FRAME.groupby("A")["w"].agg(lambda w: w.sum() / FRAME["w"].sum() * 480 / len(w))
    assert given["design_effect"].values == pytest.approx([1.315, 0.831] * shares.values, rel=0.15)
    ratio = ll.summary(ll.odds_ratios(idata, "A", "B"), design_effect=True)["design_effect"]
    simple = (FRAME["w"].sum() / 480 / FRAME.groupby([*"AB"])["w"].sum()).sum()
    assert ratio.item() == pytest.approx(0.1867719**2 / simple, rel=0.15)
    with pytest.raises(ValueError, match="design_effect= needs"):
        ll.summary(idata.posterior["beta"], design_effect=True)


def test_a_margin_that_strata_fix_has_almost_no_spread():
    frame = FRAME.assign(w=FRAME["people"] / FRAME.groupby("zone")["w"].transform("size"))
    table = table_of(frame, ["region", "A"], strata="zone")
    shares = ll.probabilities(ll.average(table, **RUN), "region")
    truth = frame.groupby("region")["w"].sum().values / frame["w"].sum()
    simple = np.sqrt(truth * (1 - truth) / 480)
    assert (abs(shares.mean(["chain", "draw"]) - truth) < 0.01 * simple).all()
    assert (shares.std(["chain", "draw"]) < 0.01 * simple).all()


def test_many_terms_of_noise_do_not_undo_the_weights():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"f{k}": rng.integers(k, size=500) for k in (2, 6, 7, 10)})
    frame["alike"] = frame["f2"] ^ (rare := rng.random(500) < 0.1)
    frame["w"] = np.where(rare, 3, 1) * rng.choice([0.5, 1, 2], 500)
    few = ll.Table(frame, factors=["f2", "alike"], weights="w")
    *_, direct = ll.maximum_likelihood(ll.multinomial_model(few, "f2*alike")).coefficients.values
    idata = ll.average(ll.Table(frame, weights="w"), max_order=2, draws=250, **RUN)
    draws = np.log(ll.odds_ratios(idata, "f2", "alike"))
    assert abs(draws.mean() - direct[0]) < 0.5 * direct[1]
    assert 0.85 < draws.std() / direct[1] < 1.2


def test_a_variance_of_zero_is_never_rounded_below_it():
    frame = FRAME.assign(w=FRAME["people"] / FRAME.groupby("zone")["w"].transform("size"))
    design = table_of(frame, ["region"], strata="zone").cells.design
    scores = np.random.default_rng(0).normal(size=(len(design.seen), 50))
    variances = design.variances(scores, exact=True)
    assert ((variances >= 0) & (variances < 1e-9)).all()


def test_calibrated_replicates_get_their_credit():
    frame = replicates(FRAME, "jk1")
    columns = ["w", *frame.filter(like="rep")]
    frame[columns] /= frame.groupby("A")[columns].transform("sum")
    by_replicate = frame["B"] @ frame[columns[1:]] / 2
    table = table_of(frame, replicates=ll.Replicates(columns[1:], "jk1"))
    idata = ll.average(table, **RUN)
    error = np.sqrt(13 * by_replicate.var(ddof=0))
    assert ll.probabilities(idata, "B").sel(B=1).std() == pytest.approx(
        error * student(13), rel=0.1
    )
    assert ll.probabilities(idata, "A").sel(A=1).std() < 0.0002  # 0.049 before calibration


@pytest.mark.parametrize(("large", "freedom"), [(0, 39), (4, 10)])
def test_a_few_large_clusters_leave_replicates_less_freedom(large, freedom):
    rng = np.random.default_rng(0)
    cluster = np.arange(40).repeat(np.where(np.arange(40) < large, 600, 30))
    frame = pd.DataFrame(rng.integers(4, size=(len(cluster), 2)), columns=[*"AB"]).astype(str)
    others = pd.DataFrame(1 - np.eye(40)[cluster]).add_prefix("rep")
    table = table_of(frame.join(others).assign(w=1), replicates=ll.Replicates(r"rep\d+", "jk1"))
    assert np.sqrt(table.cells.design.widening) == pytest.approx(student(freedom), rel=0.02)


def test_equal_weights_give_the_unweighted_draws():
    plain = ll.average(ll.Table(FRAME, factors=[*"AB"]), draws=50, **RUN)
    weighted = ll.average(table_of(FRAME.assign(w=3.7)), draws=50, **RUN)
    assert weighted.posterior["pi"].values == pytest.approx(plain.posterior["pi"].values)


def test_weights_do_not_bias_a_share_in_a_sparse_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 5, (4000, 5)), columns=[*"ABCDE"])
    frame["x"], frame["w"] = np.repeat([0, 1], 2000), [1] * 2000 + [0.2, 0.2, 0.2, 3.4] * 500
    idata = ll.average(ll.Table(frame, weights="w"), max_order=2, draws=200, **RUN)
    share = ll.probabilities(idata, "x").sel(x=1)
    assert share.mean() == pytest.approx(0.5, abs=0.002)
    assert share.std() == pytest.approx(np.sqrt((frame["w"] ** 2).sum()) / 8000, rel=0.1)


@pytest.fixture(scope="module")
def oversampled():
    """A group of 5% is half the sample, and the model omits its association."""
    frame = pd.DataFrame({"A": [0, 0, 1, 1], "B": [0, 1, 0, 1], "n": [1400, 600, 900, 1100]})
    table = ll.Table(frame.assign(w=[19, 19, 1, 1]), counts="n", weights="w")
    error = np.sqrt(frame["n"] @ (np.repeat([19, 1], 2) * (frame["B"] - 0.3125)) ** 2) / 40_000
    return table, error


@pytest.mark.parametrize("route", ["sample", "average", "pymc"])
def test_a_wrong_model_still_describes_the_population(oversampled, route):
    table, error = oversampled
    model = ll.multinomial_model(table, "A + B")
    idata = {
        "sample": lambda: ll.sample(model, **RUN),
        "average": lambda: ll.average(table, max_order=1, **RUN),
        "pymc": lambda: pm.sample(tune=400, chains=2, cores=1, model=model, quiet=True, **RUN),
    }[route]()
    share = ll.probabilities(idata, "B").sel(B=1)
    assert share.mean() == pytest.approx(0.95 * 0.3 + 0.05 * 0.55, abs=0.15 * error)
    assert share.std() == pytest.approx(error, rel=0.1)
    assert (ll.check_fit(idata, random_seed=1).p_values["p_value"] < 0.01).all()


def test_a_copied_model_and_a_saved_result_keep_their_clusters(tmp_path):
    table = table_of(**BOTH)
    model = ll.multinomial_model(table, "A*B")
    one, other = (ll.sample(each, draws=300, **RUN) for each in (model, model.copy()))
    assert other.posterior["pi"].values == pytest.approx(one.posterior["pi"].values)
    ll.save(one, tmp_path / "saved.nc")
    saved = Posterior.of(ll.load(tmp_path / "saved.nc")).cells.design
    assert saved.covariance(np.eye(4)) == pytest.approx(table.cells.design.covariance(np.eye(4)))


def test_left_out_terms_stay_exactly_zero():
    posterior = ll.average(table_of(factors="ABC", **BOTH), draws=200, **RUN).posterior
    lacking = posterior["included"].sel(term="A:B:C").values == 0
    assert lacking.any()
    assert not posterior["beta"].values[lacking][:, -2:].any()


def one_treated(seed, effect=0.0):
    rng = np.random.default_rng(seed)
    psu = np.repeat(np.arange(30), 60)
    chance = 0.5 + 0.15 * rng.standard_normal(30).clip(-3, 3)[psu] * (1 - (psu == 0) * bool(effect))
    ill = rng.random(1800) < chance + effect * (psu == 0)
    return ll.Table(pd.DataFrame({"arm": psu == 0, "ill": ill, "psu": psu}), clusters="psu")


def test_a_level_in_one_cluster_has_an_honest_interval_and_no_verdict():
    spreads = []
    for table in *map(one_treated, range(4)), one_treated(4, effect=0.45):
        idata = ll.average(table, draws=300, **RUN)
        assert ll.associations(idata)["verdict"].item() == "undecided"
        spreads.append(ll.risk_differences(idata, "ill", "arm").isel(ill=1).std().item())
    assert "The levels of 'arm' cannot be told from the one or two clusters" in str(table)
    # Clusters differ by 0.15, and one's sample by 0.06 more. The prior narrows that by a third.
    assert 0.09 < np.mean(spreads[:4]) < 0.2


def test_a_subgroup_in_one_cluster_is_refused():
    with pytest.raises(ValueError, match="all lie in one cluster"):
        table_of(FRAME.assign(w=FRAME["w"] * (FRAME["psu"] == 0)), **BOTH)


def test_unused_replicates_are_pointed_out():
    frame = replicates(FRAME, "fay").rename(columns=lambda name: name.replace("rep", "PWGTP"))
    with pytest.warns(UserWarning, match="'PWGTP0' to 'PWGTP7', which look like replicate weights"):
        assert "see replicates=" in str(table_of(frame))
    with pytest.raises(ValueError, match="Declare them with replicates="):
        ll.Table(frame, weights="w")


def test_the_command_takes_replicates_and_several_strata(tmp_path, capsys):
    replicates(FRAME, "fay").to_csv(path := tmp_path / "file.csv", index=False)
    common = [str(path), "--factors", "A", "B", "--weights", "w", "--seed", "1"]
    assert main([*common, "--replicates", r"rep\d+", "brr", "--fay", "0.3"]) == 0
    assert "8 replicates by 'brr'" in " ".join(capsys.readouterr().out.split())
    design = ["--clusters", "psu", "--strata", "region", "--strata", "kind", "--fpc", "psus"]
    assert main([*common, *design, "--lonely", "centre"]) == 0
    assert "7 strata in 'region' by 'kind'" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (lambda: {"strata": "zone", "fpc": "psus"}, "less than the number that were sampled"),
        (lambda: {"fpc": "people"}, "differs from the rest of its stratum"),
        (lambda: {"clusters": "psu", "strata": "psu"}, "only one cluster"),
        (lambda: {"lonely": "center"}, "Did you mean 'centre'"),
        (lambda: {"lonely": "centre", "clusters": "psu"}, "needs strata="),
        (lambda: {"replicates": "rep"}, r"takes ll.Replicates"),
        (lambda: {"replicates": ll.Replicates("rep", "brr")}, "must match whole names"),
        (lambda: {"replicates": ll.Replicates("rep(", "brr")}, "is neither"),
        (lambda: {"replicates": ll.Replicates(r"w|rep\d", "brr")}, "the full sample's weights"),
        (lambda: {"replicates": ll.Replicates(r"rep\d", "jkn")}, "needs scales="),
        (lambda: {"replicates": ll.Replicates(r"rep\d", "jk1", fay=0.5)}, "only with the method"),
        (lambda: {"replicates": ll.Replicates(r"rep\d", "jkn", scales=[1, 1])}, "each of 8"),
        (lambda: {"replicates": ll.Replicates(["C", "kind"], "brr")}, "only factors, multiply"),
        (lambda: {"replicates": ll.Replicates(["rep0", "gap"], "brr")}, "'gap' is not a number"),
        (lambda: {"replicates": ll.Replicates(r"rep\d", "brr"), **BOTH}, "stands in for clusters="),
    ],
)
def test_a_bad_design_says_what_to_do(design, message):
    frame = replicates(FRAME, "brr").assign(gap=FRAME["w"].where(FRAME.index != 7))
    with pytest.raises((ValueError, TypeError), match=message):
        table_of(frame, **design())


@pytest.mark.parametrize(
    "unseen",
    [
        {"missing": "at_random"},
        {"missing": ll.NotAtRandom(scale=0.1)},
        {"missing": "at_random", "misclassified": {"B": [[490, 10], [10, 490]]}},
    ],
)
def test_what_was_not_seen_goes_with_a_design(unseen):
    frame = FRAME.assign(B=FRAME["B"].mask(FRAME.index % 5 == 0))
    idata = ll.average(table_of(frame, **BOTH, **unseen), draws=500, **RUN)
    share, error = ll.probabilities(idata, "A").sel(A=1), LINEARISED["both"][1]
    assert share.mean() == pytest.approx(0.4664391, abs=0.2 * error)
    assert share.std() == pytest.approx(error * student(7), rel=0.12)
