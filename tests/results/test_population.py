import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import softmax

import loglin_pymc as ll
from loglin_pymc.results.populations.counts import _at_most
from tests.tables import DRAWS, QUIET, grid, mean_and_error, multinomial, shipped

COUNTS = xr.DataArray([[1, 0, 6], [3, 1, 2]], {"area": ["north", "south"], "job": ["a", "b", "c"]})
TOTALS = pd.Series({"south": 30, "north": 19})
SIZE = 40_000


@pytest.fixture(scope="module")
def conjugate():
    return ll.sample(ll.dirichlet_model(ll.Table(COUNTS, fixed="area")), draws=SIZE // 4, **QUIET)


def test_predictions_are_dirichlet_multinomial(conjugate):
    result = ll.predict_population(conjugate, TOTALS, random_seed=1)
    population = result.predictions.population
    assert "predictions" not in conjugate.children
    assert (population >= COUNTS).all()
    for area, total in TOTALS.items():
        draws, counts = population.sel(area=area), COUNTS.sel(area=area).values
        assert (draws.sum("job") == total).all()
        exact = stats.dirichlet_multinomial(counts + 0.5, total - counts.sum())
        assert (
            abs(draws.mean(DRAWS) - counts - exact.mean()) < 4 * np.sqrt(exact.var() / SIZE)
        ).all()
        squares = (draws - counts - exact.mean()) ** 2
        assert (
            abs(squares.mean(DRAWS) - exact.var()) < 4 * squares.std(DRAWS) / np.sqrt(SIZE)
        ).all()
    shares = ll.probabilities(result, "job", group="predictions")
    xr.testing.assert_allclose(shares, population.sum("area") / 49)


def test_a_census_returns_the_sample_and_billions_cost_no_more(conjugate):
    assert (
        ll.predict_population(conjugate, COUNTS.sum("job")).predictions.population == COUNTS
    ).all()
    vast = ll.predict_population(conjugate, {"north": 8e9, "south": 10**12}).predictions.population
    assert (vast.sum("job") == [8 * 10**9, 10**12]).all()


def test_risk_matches_brute_force(conjugate):
    risk = ll.disclosure_risk(conjugate, TOTALS)
    population = ll.predict_population(conjugate, TOTALS, random_seed=1).predictions.population
    assert len(risk) == 5
    for (area, job), row in risk.iterrows():
        counts = population.sel(area=area, job=job).values
        for name, simulated in {"unique": counts == 1, "match": 1 / counts}.items():
            assert row[name] == pytest.approx(
                simulated.mean(), abs=4 * simulated.std() / np.sqrt(SIZE)
            )
    shares = conjugate.posterior.pi.sel(area="north", job="a")
    error = ((1 - shares) ** 12).std().item() / np.sqrt(SIZE)
    assert risk.loc[("north", "a"), "unique_mcse"] == pytest.approx(error, rel=0.35)  # 64 batches
    assert risk.attrs["expected_uniques"] == pytest.approx(risk.unique.sum())


def test_post_stratification_reaches_a_stratum_with_no_one_sampled():
    table = ll.Table(COUNTS.reindex(area=["north", "south", "east"], fill_value=0))
    idata = ll.sample(ll.poisson_model(table, "area + job"), **QUIET)
    totals = pd.Series({"east": 500, "north": 100, "south": 70}).rename_axis("area")
    population = ll.predict_population(idata, totals, random_seed=1).predictions.population
    assert (population.sum("job") == totals.to_xarray()).all()
    mean, error = mean_and_error(population.sel(area="east") - 500 * ll.probabilities(idata, "job"))
    assert (abs(mean) < 4 * error).all()


@pytest.mark.parametrize(
    ("totals", "message"),
    [
        ({"north": 6, "south": 30}, "stratum north is 6, below the 7"),
        ({"north": 60}, "no number for the stratum south"),
        ({"north": 60, "south": 30, "nroth": 5}, "'nroth'. Did you mean 'north'"),
        ({"north": 60.5, "south": 30}, "stratum north must be a whole number"),
        ({"north": np.inf, "south": 30}, "stratum north must be a whole number"),
        (100, "each stratum"),
        (pd.Series([60, 30]), "never matched by position"),
        ([60, 30], "never matched by position"),
        (COUNTS.sum("area") * 9, "each stratum"),
    ],
)
def test_bad_totals_name_the_stratum(conjugate, totals, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ll.predict_population(conjugate, totals)


@pytest.mark.parametrize("factory", [ll.poisson_model, ll.multinomial_model])
def test_two_lists_against_quadrature(factory):
    table = ll.Table([[np.nan, 40], [30, 22]], unobserved=[{"A": 0, "B": 0}])
    design, seen = table.basis("A + B").values.reshape(4, 2), multinomial([40, 30, 22])
    eta, weights = grid(design, 3.0, lambda eta: seen(eta[..., 1:]))
    odds = np.exp(eta[:, 0]) / np.exp(eta[:, 1:]).sum(axis=1)
    exact = 92 * (1 + np.average(odds, weights=np.exp(weights)))
    prior = ll.NormalPrior(3)
    for idata in (
        ll.sample(factory(table, "A + B", prior), **QUIET),
        ll.average(table, prior=prior, **QUIET),
    ):
        sizes = ll.population_size(idata, "A", random_seed=1)
        assert (sizes[:, :, 1] == 52).all()
        mean, error = mean_and_error(sizes.sum("A"))
        assert abs(mean - exact) < 4 * error


def test_terms_that_the_lists_cannot_identify_stay_out():
    counts = np.random.default_rng(0).poisson(20, (2, 2, 2, 3)).astype(float)
    counts[0, 0, 0] = np.nan
    table = ll.Table(counts, unobserved=np.isnan(counts))
    for space in "hierarchical", "graphical":
        found = ll.inclusion_probabilities(
            ll.average(table, space, method="jump", draws=200, **QUIET)
        )
        assert found.attrs["unidentified"] == ["A:B:C", "A:B:C:D"]
        assert "A:B:D" in found.index
    with pytest.warns(UserWarning, match="prior alone"):
        ll.population_size(ll.sample(ll.poisson_model(table, "A*B*C"), **QUIET))
    with pytest.warns(UserWarning, match="In 100% of the draws"):
        ll.population_size(ll.average(table, ["A*B*C"], draws=100, **QUIET))


def test_a_term_that_is_identified_in_part_stays_in():
    table = ll.Table([[60, 10, 12], [9, 70, 11], [14, 0, 65]], unobserved=[{"A": 2, "B": 1}])
    found = ll.inclusion_probabilities(ll.average(table, draws=100, **QUIET))
    assert found.probability["A:B"] > 0.999
    assert not found.attrs["unidentified"]
    fits = [
        ll.maximum_likelihood(ll.poisson_model(table, f)).fitted[2, 1] for f in ("A*B", "A + B")
    ]
    assert np.isnan(fits).tolist() == [True, False]


def test_unnamed_totals_are_placed_by_their_labels_or_refused():
    counts = xr.DataArray(np.ones((2, 2, 2), int), {"a": ["p", "q"], "b": [0, 1], "c": [0, 1]})
    idata = ll.average(ll.Table(counts, fixed=["b", "a"]), draws=5, **QUIET)
    totals = {(0, "p"): 10, (0, "q"): 20, (1, "p"): 30, (1, "q"): 40}
    population = ll.predict_population(idata, totals).predictions.population
    assert (population.sum("c") == [[10, 30], [20, 40]]).all()
    idata = ll.average(ll.Table(counts, fixed=["c", "b"]), draws=5, **QUIET)
    with pytest.raises(ValueError, match="Cannot tell which factor"):
        ll.predict_population(idata, dict.fromkeys([(0, 0), (0, 1), (1, 0), (1, 1)], 9))


def test_a_censored_cell_lowers_the_expected_counts():
    table = ll.Table([[5, 100], [100, 100]], censored=[{"A": 0, "B": 0}])
    idata = ll.sample(ll.poisson_model(table, "1"), **QUIET)
    expected = ll.check_fit(idata, random_seed=1).expected[1, 1].item()
    assert expected == pytest.approx(idata.posterior.mu.mean().item())
    assert expected < 80


def test_a_censored_cell_among_zeros_has_a_population():
    """Its Gram matrix has repeated eigenvalues, on which one of LAPACK's solvers fails."""
    table = ll.Table([[[10, 30], [0, 7]], [[54, 0], [9, 0]]], censored={"A": 0, "B": 0, "C": 0})
    sizes = ll.population_size(ll.average(table, method="jump", draws=200, **QUIET))
    assert 100 <= sizes.min() < sizes.max() <= 110


def test_a_vast_censored_cell_stays_within_its_bound():
    table = ll.Table([[1.1e11, 1e11], [1e11, 1e11]], censored=[{"A": 0, "B": 0}])
    idata = ll.average(table, ["A + B"], draws=50, **QUIET)
    filled = ll.population_size(idata, ["A", "B"], random_seed=1)[:, :, 0, 0]
    assert (abs(filled / 1e11 - 1) < 1e-4).all()


@pytest.mark.parametrize(
    ("mean", "bound"),
    [(0.5, 0), (3, 0), (3, 5), (9, 5), (400, 30), (1e4, 9_800), (1e11, 1e11 - 1e6)],
)
def test_censored_counts_are_poisson_below_their_bound(mean, bound):
    drawn = _at_most(np.full((20_000, 1), mean), np.array([int(bound)]), np.random.default_rng(1))
    counts = np.arange(max(bound - 2e6, 0), bound + 1)
    weights = softmax(np.r_[0, np.cumsum(np.log(mean / counts[1:]))])
    shortfalls = bound - counts
    for power in (1, 2):
        exact = weights @ shortfalls**power
        error = np.sqrt(weights @ (shortfalls**power - exact) ** 2 / len(drawn))
        assert abs(((bound - drawn) ** power).mean() - exact) <= 4 * error
    assert 0 <= drawn.min() <= drawn.max() <= bound


def test_the_number_seen_is_never_given_as_the_population():
    lists = pd.DataFrame({"a": ["in", "in", "out"], "b": ["in", "out", "in"], "n": [5, 9, 7]})
    idata = ll.average(ll.Table(lists, counts="n"), draws=10, **QUIET)
    with pytest.raises(ValueError, match=r"unobserved=\[\{'a': 'out', 'b': 'out'\}\]"):
        ll.population_size(idata)


def test_the_fit_check_rejects_independence_and_accepts_its_own_data():
    table, formula = shipped("hair_eye"), "Hair + Eye + Sex"
    idata = ll.sample(ll.poisson_model(table, formula), **QUIET)
    check = ll.check_fit(idata, random_seed=1)
    assert (check.p_values.p_value < 0.001).all()
    mu = idata.posterior.mu
    xr.testing.assert_allclose(
        check.residuals,
        ((table.counts - mu) / np.sqrt(mu)).mean(DRAWS).transpose(*table.factors),
        atol=0.03,
    )
    deviance = ll.maximum_likelihood(ll.poisson_model(table, formula)).deviance
    assert check.p_values.observed["deviance"] == pytest.approx(deviance + 8, abs=0.5)
    assert check.p_values.replicated["chi_squared"] == pytest.approx(32, abs=0.6)

    rng, p_values = np.random.default_rng(1), []
    for _ in range(8):
        simulated = ll.Table(table.counts.copy(data=rng.poisson(mu[0, 0])))
        fit = ll.average(simulated, [formula], draws=250, **QUIET)
        p_values.append(ll.check_fit(fit, random_seed=1).p_values.p_value)
    assert np.min(p_values) > 0.001
    assert 0.2 < np.mean(p_values) < 0.8


def test_replicates_respect_the_design():
    counts = np.array([[0, 12, 5], [9, 0, 14], [4, 11, 0]])
    fixed, free = (
        ll.average(ll.Table(counts, fixed=f), **QUIET).posterior_predictive.y for f in ("A", None)
    )
    assert (fixed.values.reshape(-1, 3, 3).sum(axis=2) == counts.sum(axis=1)).all()
    assert free.sum("observed_cell").var().item() == pytest.approx(2 * 55, rel=0.07)
    idata = ll.average(ll.Table(counts, structural_zeros=counts == 0), **QUIET)
    assert idata.posterior_predictive.y.sizes["observed_cell"] == 6
    assert np.array_equal(np.isnan(ll.check_fit(idata).residuals), counts == 0)


def test_observed_counts_the_partly_known_rows_that_it_can_place():
    frame = pd.DataFrame(
        {"A": [*"aaabbbb", None, None], "B": [*"xy", None, *"xy", None, None, *"xx"]}
    )
    idata = ll.average(ll.Table(frame, missing="at_random"), ["A + B"], draws=100, **QUIET)
    result = ll.predict_population(idata, 100, random_seed=1)
    for by in ["A"], ["B"], ["A", "B"]:
        found = ll.population_summary(result, by)
        assert found["observed"].tolist() == frame.groupby(by).size().tolist()
        assert found.attrs["unplaced"] == frame[by].isna().any(axis="columns").sum()
    assert "include 5 sampled units" in " ".join(str(ll.report(result)).split())
