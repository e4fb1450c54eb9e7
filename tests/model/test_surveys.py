"""Weights, clusters and strata, against the design-based formulas."""

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll
from loglin_pymc.display.command import main
from loglin_pymc.model.likelihoods.composed import likelihood_of

RUN = {"random_seed": 1, "progressbar": False}
DESIGN = {"weights": "w", "clusters": "psu", "strata": "zone"}


@pytest.fixture(scope="module")
def survey():
    """B follows A, and is oversampled. C is the same throughout a cluster, and follows nothing."""
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(60), 50)
    a = (rng.random(3000) < rng.beta(3, 3, 60)[cluster]).astype(int)
    b = (rng.random(3000) < 0.3 + 0.3 * a).astype(int)
    w = np.where(b, 10, 40) * rng.uniform(0.5, 1.5, 3000)
    columns = {"A": a, "B": b, "C": rng.integers(0, 2, 60)[cluster], "w": w}
    return pd.DataFrame(columns | {"psu": cluster % 6, "zone": cluster // 6})


@pytest.fixture(scope="module")
def averaged(survey):
    return ll.average(ll.Table(survey, **DESIGN), **RUN)


def linearised(survey, values, within, clustered):
    """A ratio estimate, and its standard error by Taylor's series."""
    w = survey["w"] * within
    estimate = (w * values).sum() / w.sum()
    influence = w * (values - estimate) / w.sum()
    if not clustered:
        return estimate, np.sqrt((influence**2).sum())
    totals = influence.groupby([survey["zone"], survey["psu"]]).sum().groupby("zone")
    return estimate, np.sqrt((totals.var() * totals.size()).sum())


@pytest.mark.parametrize("clustered", [False, True])
def test_shares_have_the_design_based_estimates_and_errors(survey, clustered):
    table = ll.Table(survey, factors=["A", "B"], **DESIGN if clustered else {"weights": "w"})
    idata = ll.sample(ll.multinomial_model(table, "A*B"), **RUN)
    for draws, values, within in [
        (ll.probabilities(idata, "A").sel(A=1), survey["A"], 1),
        (ll.probabilities(idata, "B").sel(B=1), survey["B"], 1),
        (ll.probabilities(idata, "B", given="A").sel(A=1, B=1), survey["B"], survey["A"]),
    ]:
        estimate, error = linearised(survey, values, within, clustered)
        assert draws.mean() == pytest.approx(estimate, abs=0.25 * error)
        assert 0.95 < draws.std() / error < (1.25 if clustered else 1.05)


def test_clustering_alone_makes_no_association():
    rng = np.random.default_rng(1)
    cluster = np.repeat(np.arange(40), 100)
    frame = pd.DataFrame({"A": np.repeat([0, 1, 0, 1], [12, 8, 8, 12])[cluster], "psu": cluster})
    frame["B"] = (cluster >= 20) ^ (rng.random(4000) < 0.05)

    def probability(method, **design):
        table = ll.Table(frame, factors=["A", "B"], **design)
        idata = ll.average(table, method=method, prior=ll.NormalPrior(), model_prior=0.5, **RUN)
        return ll.inclusion_probabilities(idata).loc["A:B", "probability"]

    assert probability("bridge") > 0.999
    found = {m: probability(m, clusters="psu") for m in ("bridge", "jump", "laplace", "bic")}
    assert max(found.values()) < 0.7
    assert found["jump"] == pytest.approx(found["bridge"], abs=0.04)


def test_equal_weights_and_their_scale_change_nothing(survey):
    def evidence(frame, **design):
        model = ll.poisson_model(ll.Table(frame, factors=["A", "B"], **design), "A*B")
        return ll.log_marginal_likelihood(model, method="laplace").value

    assert evidence(survey.assign(w=7.3), weights="w") == pytest.approx(evidence(survey), abs=1e-6)
    for scale in (1e-200, np.pi, 1e200):
        rescaled = survey.assign(w=survey["w"] * scale)
        assert evidence(rescaled, **DESIGN) == pytest.approx(evidence(survey, **DESIGN), abs=1e-6)


def test_a_count_stands_for_that_many_units_of_one_weight(survey):
    units = survey.assign(w=survey["w"].round(-1).clip(10))
    grouped = units.value_counts().reset_index()
    one = ll.Table(units, **DESIGN).cells.design
    other = ll.Table(grouped.sort_values([*"ABC"]), counts="count", **DESIGN).cells.design
    assert other.effective == pytest.approx(one.effective)
    assert other.noise.T @ other.noise == pytest.approx(one.noise.T @ one.noise)


def test_fixed_strata_weigh_as_in_the_population(survey):
    idata = ll.average(ll.Table(survey, factors=["A", "B"], fixed="B", weights="w"), **RUN)
    share = np.average(survey["B"], weights=survey["w"])
    assert ll.probabilities(idata, "B").sel(B=1).values == pytest.approx(share)
    assert ll.fitted_counts(idata, "B").loc[1, "fitted"] == pytest.approx(3000 * share)


def test_a_zero_weight_leaves_a_row_out_and_keeps_its_cluster(survey):
    table = ll.Table(survey.assign(w=survey["w"] * (survey["psu"] == 0)), **DESIGN)
    assert table.counts.sum() == 500
    assert "Left out 2,500 rows whose 'w' is 0." in table.account
    assert "60 clusters" in str(table)


def test_a_row_with_no_weight_needs_no_cluster(survey, tmp_path):
    outside = survey[:5].assign(w=0, psu=np.nan, zone=[np.nan, 0, 1, 98, 99])
    frame = pd.concat([outside, survey], ignore_index=True)
    frame.to_csv(tmp_path / "survey.csv", index=False)
    for table in ll.Table(frame, **DESIGN), ll.read_table(tmp_path / "survey.csv", **DESIGN):
        assert "Left out 5 rows whose 'w' is 0." in table.account
        assert table.account[-2:] == ll.Table(survey, **DESIGN).account[-2:]


def test_a_column_of_the_design_may_be_a_factor(survey):
    assert ll.Table(survey, **DESIGN).factors == ("A", "B", "C")
    assert ll.Table(survey, factors=["zone", "A"], **DESIGN).shape == (10, 2)


def test_the_check_passes_the_design_and_fails_a_wrong_model(survey, averaged):
    assert (ll.check_fit(averaged, random_seed=1).p_values["p_value"] > 0.05).all()
    fitted = ll.fitted_counts(averaged)
    assert fitted["observed"].between(fitted["replicate_lower"], fitted["replicate_upper"]).all()
    wrong = ll.average(ll.Table(survey, **DESIGN), ["A + B + C"], draws=200, **RUN)
    assert (ll.check_fit(wrong, random_seed=1).p_values["p_value"] < 0.01).all()


def test_a_prediction_undoes_the_oversampling_of_a_large_sample(survey, averaged):
    population = ll.predict_population(averaged, 12_000, random_seed=1).predictions["population"]
    assert (population >= ll.Table(survey, **DESIGN).counts).all()
    assert (population.sum([*"ABC"]) == 12_000).all()
    share = population.sel(B=1).sum(["A", "C"]).mean() / 12_000
    assert abs(share - ll.probabilities(averaged, "B").sel(B=1).mean()) < 0.001


def test_raking_meets_every_margin_and_keeps_the_odds_ratio(averaged):
    margins = [
        pd.Series([4e6, 6e6], pd.Index([0, 1], name="A")),
        pd.Series([7.5e6 + 0.5, 2.5e6 - 0.5], pd.Index([1, 0], name="B")),
    ]
    raked = ll.predict_population(averaged, margins, random_seed=1)
    population = raked.predictions["population"]
    assert population.sum(["B", "C"]).sel(A=0).values == pytest.approx(4e6)
    assert population.sum(["A", "C"]).sel(B=0).values == pytest.approx(2.5e6 - 0.5)
    before, after = (
        ll.odds_ratios(raked, "A", "B", given="C", group=group).values
        for group in ("posterior", "predictions")
    )
    assert after == pytest.approx(before, rel=0.02)
    assert ll.population_summary(raked, "A")["median"].tolist() == pytest.approx([4e6, 6e6])

    with pytest.raises(ValueError, match="A has 10,000,000 and that of B has 20,000,000"):
        ll.predict_population(averaged, [margins[0], 2 * margins[1]])
    both = pd.Series(2.5e6, pd.MultiIndex.from_product([[0, 1]] * 2, names=["A", "C"]))
    with pytest.raises(ValueError, match=r"disagree: in \(A=0\)"):
        ll.predict_population(averaged, [margins[0], both])


def test_margins_that_no_table_has_are_refused():
    table = ll.Table([[0, 20], [30, 40]], structural_zeros={"A": 0, "B": 0})
    margins = [pd.Series([900, 100], pd.Index([0, 1], name=name)) for name in "AB"]
    with pytest.raises(ValueError, match="Raking found no population"):
        ll.predict_population(ll.average(table, draws=20, **RUN), margins)


def test_the_command_takes_the_design_and_saves_it(survey, tmp_path, capsys):
    survey.to_csv(tmp_path / "survey.csv", index=False)
    options = [word for name, column in DESIGN.items() for word in (f"--{name}", column)]
    options += ["--missing", "at_random", "--seed", "1", "--save", str(tmp_path / "saved.nc")]
    assert main([str(tmp_path / "survey.csv"), *options]) == 0
    printed = capsys.readouterr().out
    kish = survey["w"].sum() ** 2 / (survey["w"] ** 2).sum()
    assert "60 clusters in 'psu', 10 strata in 'zone'" in " ".join(printed.split())
    assert f"{kish:,.0f} from the weights alone" in " ".join(printed.split())
    assert str(ll.report(ll.load(tmp_path / "saved.nc"))) in printed


def test_calls_with_no_method_for_a_design_say_so(survey, averaged):
    model = ll.poisson_model(ll.Table(survey, **DESIGN), "A*B + C")
    unclustered = ll.poisson_model(ll.Table(survey, factors=[*"ABC"], weights="w"), "A + B + C")
    for call, message in [
        (lambda: ll.population_size(averaged), "use predict_population"),
        (lambda: ll.bayes_factor(model, unclustered), "different data"),
        (lambda: ll.Table(survey.assign(t=1), exposure="t", **DESIGN), "cannot go with weights="),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("w", -2, r"'w' is negative \(-2\) in data row 8"),
        ("w", np.nan, "'w' is blank in data row 8"),
        ("w", np.inf, r"'w' is infinite \(inf\) in data row 8"),
        ("w", "heavy", r"'w' is not a number \(heavy\) in data row 8"),
        ("psu", np.nan, "'psu' is blank in data row 8"),
        ("zone", 99, "'zone' has strata with only one cluster in 'psu': 99, in data row 8.*Merge"),
    ],
)
def test_a_bad_design_is_named_by_column_and_row(survey, column, value, message, tmp_path):
    frame = survey.astype({column: object})
    frame.loc[7, column] = value
    frame.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(ValueError, match=message):
        ll.Table(frame, **DESIGN)
    with pytest.raises(ValueError, match=message):
        ll.read_table(tmp_path / "bad.csv", **DESIGN)


def test_a_column_of_weights_among_the_factors_is_offered(survey):
    frame = survey[["A", "w"]].rename(columns={"w": "weight"})
    for keywords in ({}, {"counts": False}):
        with pytest.raises(ValueError, match="weights='weight'"):
            ll.Table(frame, **keywords)
    with pytest.raises(ValueError, match=r"the limit is.*weights='weight'"):
        ll.Table(survey.assign(D=survey.index % 9).rename(columns={"w": "weight"}), counts=False)
    assert "'weight' as sampling weights; see weights=" in str(ll.Table(frame, factors="A"))


def test_rows_with_no_answer_add_nothing_to_the_effective_size():
    rows = pd.DataFrame({"a": ["x", "y", None] * 40, "w": np.repeat([1, 3], 60)})
    table = ll.Table(rows, weights="w", missing="at_random")
    assert f"about {160**2 / 400:.0f}, of 120 units" in str(table)  # Kish's, of the 80 who answered
    many = pd.concat([rows] * 5).assign(w=2.0)
    tables = [ll.Table(many, factors=["a"], missing="at_random", weights=w) for w in ("w", None)]
    assert [likelihood_of(table.cells).size for table in tables] == pytest.approx([400, 400])
