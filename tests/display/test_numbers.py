"""The numbers behind the plots, against plainer ways of finding them."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import loglin_pymc as ll

COUNTS = np.random.default_rng(0).poisson(25, (3, 3, 2))
DIAGONAL = np.eye(3, dtype=bool)[:, :, None].repeat(2, axis=2)


@pytest.mark.parametrize("kind", ["eti", "hdi"])
def test_intervals_follow_arviz(hair_eye, kind):
    logs = np.log(ll.odds_ratios(hair_eye, "Hair", "Eye"))
    with az.rc_context({"stats.ci_kind": kind, "stats.ci_prob": 0.5}):
        ours = ll.odds_ratio_summary(hair_eye, "Hair", "Eye")
        assert "50%" in ll.plot_odds_ratios(hair_eye).get_xlabel()
    theirs = getattr(az, kind)(logs, prob=0.5).values.reshape(-1, 2)
    np.testing.assert_allclose(np.log(ours[["lower", "upper"]]), theirs, atol=0.01)


@pytest.mark.parametrize(
    "table",
    [
        ll.Table(COUNTS),
        ll.Table(COUNTS, fixed="A", offset=np.log(COUNTS[::-1] / 10)),
        ll.Table(COUNTS * ~DIAGONAL, structural_zeros=DIAGONAL),
        ll.Table(COUNTS, symmetry={("A", "B"): ll.Square()}, fixed=DIAGONAL.astype(int)),
    ],
)
def test_main_odds_ratios_are_the_adjusted_ones(average, table):
    idata = average(table, ["A*B*C"])
    main = ll.odds_ratio_summary(idata)
    assert len(main) >= 2
    for a, b, rest in ("ABC", "ACB", "BCA"):
        named = ll.odds_ratio_summary(idata, a, b, adjust=rest)
        np.testing.assert_allclose(main.loc[named.index], named)


def test_an_odds_ratio_is_one_as_often_as_its_term_is_out(average):
    table = ll.read_table(ll.datasets.path("ucb"), counts="count", fixed=["Gender", "Dept"])
    ucb = average(table, estimates="mixture")
    row = ll.odds_ratio_summary(ucb, "Admit", "Gender", adjust="Dept").iloc[0]
    absent = 1 - ll.inclusion_probabilities(ucb).loc["Admit:Gender", "probability"]
    assert row["p_equal"] == pytest.approx(absent, abs=0.003)
    assert row[["p_below", "p_equal", "p_above"]].sum() == pytest.approx(1)


def test_departures_are_the_residuals_of_each_draw_from_independence(hair_eye):
    mu = 592 * ll.probabilities(hair_eye, ["Hair", "Eye"])
    independent = mu.sum("Eye") * mu.sum("Hair") / 592
    residual = ((mu - independent) / np.sqrt(independent)).median(["chain", "draw"])
    found = ll.departures(hair_eye, ["Hair", "Eye"])
    np.testing.assert_allclose(found["median"], residual.values.ravel(), atol=0.01)


@pytest.mark.parametrize(
    ("table", "formula", "against"),
    [
        (ll.Table(COUNTS), "(A + B + C)**2", "(A + B + C)**2"),
        (ll.Table(COUNTS, fixed=["A", "B"]), "C", None),
        (ll.Table(COUNTS, offset=np.log(COUNTS[::-1])), "A + B + C", None),
        (ll.Table(COUNTS * ~DIAGONAL, structural_zeros=DIAGONAL), "A + B + C", None),
    ],
)
def test_a_model_does_not_depart_from_itself(average, table, formula, against):
    found = ll.departures(average(table, [formula]), against=against).dropna()
    assert len(found) == table.cells.possible.sum()
    assert not found[["lower", "upper"]].any(axis=None)


def test_departures_do_not_depend_on_the_unit_of_exposure(average):
    zeros = [{"A": 0, "B": 0, "C": 0}]
    counts = np.where(np.arange(COUNTS.size).reshape(COUNTS.shape), COUNTS, 0)
    tables = (ll.Table(counts, structural_zeros=zeros, exposure=counts * 0 + t) for t in (1, 12))
    years, months = (ll.departures(average(t, ["A + B + C"]), ["A", "B"]) for t in tables)
    np.testing.assert_allclose(years["reference"], months["reference"], rtol=0.01)


def test_departures_fill_in_unobserved_cells(lists):
    size = ll.population_size(lists, random_seed=1).values.mean()
    assert ll.departures(lists)["expected"].sum() == pytest.approx(size, rel=0.02)


def test_an_edge_has_the_probability_of_its_interaction(hair_eye):
    edges, terms = ll.associations(hair_eye), ll.inclusion_probabilities(hair_eye)
    assert edges.index[0] == ("Hair", "Eye")
    np.testing.assert_allclose(
        edges[terms.columns], terms.loc[edges.index.map(":".join)], atol=1e-12
    )


def test_the_margins_of_a_square_are_no_edge(average):
    idata = average(ll.Table(COUNTS[:, :, 0], symmetry={("A", "B"): ll.Square()}))
    agreement = ll.inclusion_probabilities(idata).loc["agreement(A, B)", "probability"]
    assert ll.associations(idata)["probability"].item() == pytest.approx(agreement, abs=0.002)


@pytest.mark.parametrize("space", ["hierarchical", "all"])
@pytest.mark.parametrize("fixed", [None, "a b"])
def test_short_formulas_mean_the_same_models(average, space, fixed):
    table = ll.Table(
        COUNTS[:, :2], factors=["a b", "B", "C"], fixed=fixed, symmetry={"a b": ll.Ordinal()}
    )
    best = ll.best_models(average(table, space, method="laplace"), 300)
    absorbed = set(table.components.query("stratum").index)
    for formula, terms in best["terms"].items():
        assert set(table.basis(formula)["coefficient"].values) - absorbed == set(terms)


def test_fitted_counts_agree_with_the_check_of_fit(ucb, lists):
    for idata in (ucb, lists):
        expected = ll.check_fit(idata, random_seed=1).expected.to_series().dropna()
        np.testing.assert_allclose(ll.fitted_counts(idata)["fitted"], expected, rtol=0.02)
    fixed = ll.fitted_counts(ucb, "Dept")
    assert (fixed["replicate_lower"] == fixed["observed"]).all()
    assert (fixed["replicate_upper"] == fixed["observed"]).all()


def test_population_summary(lists, hostile):
    whole = ll.population_summary(lists).iloc[0]
    assert whole["observed"] == 172 < whole["lower"] < whole["median"] < whole["upper"]
    median = hostile["predictions"]["population"].sum(["<i>$f$", "_g"]).median(["chain", "draw"])
    np.testing.assert_allclose(ll.population_summary(hostile, "h")["median"], median, atol=1)


def test_the_densities_at_zero_give_the_bayes_factor(average):
    idata = average(ll.Table([[30, 20], [60, 15]], fixed="A"), prior=ll.NormalPrior(), draws=4000)
    densities = ll.prior_posterior(idata)
    assert densities.index.name == "A:B"
    prior, posterior = densities.loc[0.0]
    assert np.log(prior / posterior) == pytest.approx(1.432, abs=0.2)


def test_prior_densities_of_other_families(average):
    table = ll.Table([[30, 20], [60, 15]])
    scaled = ll.prior_posterior(average(table, prior=ll.ScaledPrior(ll.NormalPrior(4.0))), "A:B")
    np.testing.assert_allclose(scaled["prior"], stats.t.pdf(scaled.index, 3, scale=2))
    uniform = ll.sample(ll.dirichlet_model(ll.Table([7, 9]), 1), random_seed=1)
    logistic = ll.prior_posterior(uniform)["prior"]
    np.testing.assert_allclose(
        logistic, stats.logistic.pdf(logistic.index, scale=0.5**0.5), atol=0.04
    )
