import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings

import loglin_pymc as ll
from loglin_pymc import averaging
from loglin_pymc.infer.jump import ensemble
from tests.tables import DRAWS, QUIET, agree, mean_and_error, shipped, symmetric_tables

NORMAL = {"prior": ll.NormalPrior(), "model_prior": 0.5}
UNIT = {"prior": ll.NormalPrior.unit_information(), "model_prior": "uniform"}
DESIGNS = {"ucb": ["Gender", "Dept"], "hair_eye": [], "titanic": []}


def both(table, *space, **keywords):
    return [ll.average(table, *space, method=m, **keywords, **QUIET) for m in ("bridge", "jump")]


@pytest.mark.parametrize(
    ("name", "keywords", "best", "inclusion", "within"),
    [  # from a separate dense implementation
        (
            "ucb",
            NORMAL,
            [0.7698, 0.1897, 0.0405],
            {"Admit:Gender": 0.2302, "Admit:Gender:Dept": 0.1897},
            0.01,
        ),
        (
            "hair_eye",
            NORMAL,
            [0.7897, 0.1976, 0.0078],
            {"Hair:Sex": 0.2025, "Eye:Sex": 0.0128},
            0.01,
        ),
        (
            "titanic",
            NORMAL,
            [0.7656, 0.1391, 0.0525],
            {"Class:Sex:Age": 0.9389, "Sex:Age": 0.9917},
            0.02,
        ),
        (
            "titanic",
            UNIT,
            [0.4287, 0.3177, 0.1407],
            {"Sex:Age": 0.8592, "Class:Sex:Age": 0.5326},
            0.02,
        ),
    ],
)
def test_the_reference_averages(name, keywords, best, inclusion, within):
    bridged, jumped = both(shipped(name, fixed=DESIGNS[name]), target_mcse=0.005, **keywords)
    for idata, tolerance in (bridged, within), (jumped, 0.02):
        np.testing.assert_allclose(
            ll.model_probabilities(idata).probability[:3], best, atol=tolerance
        )
        found = ll.inclusion_probabilities(idata)
        np.testing.assert_allclose(
            found.probability[list(inclusion)], list(inclusion.values()), atol=tolerance
        )
        np.testing.assert_allclose(
            idata.posterior.included.mean(DRAWS), found.probability, atol=1e-3
        )
        assert found.mcse.max() <= 0.005
    assert agree(ll.inclusion_probabilities(bridged), ll.inclusion_probabilities(jumped))


@pytest.mark.parametrize("space", ["graphical", "decomposable", "all"])
@pytest.mark.parametrize("name", DESIGNS)
def test_jump_and_bridge_agree_in_every_space(name, space):
    assert agree(*map(ll.inclusion_probabilities, both(shipped(name, fixed=DESIGNS[name]), space)))


def test_agreement_needs_small_errors_as_well_as_small_gaps():
    def found(probability, mcse):
        return pd.DataFrame({"probability": [probability], "mcse": [mcse]})

    assert agree(found(0.5, 0.001), found(0.52, 0.01))
    for error in 0.001, 0.01, 0.1, np.inf, np.nan:
        assert not agree(found(0.5, 0.001), found(0.6, error))
    assert not agree(found(0.5, 0.1), found(0.5, 0.1))


@settings(max_examples=12)
@given(symmetric_tables(most_blocks=1))
def test_a_member_of_the_group_changes_nothing(case):
    table, generators = case
    moved = table.counts.copy(data=table.counts.values.ravel()[generators[0]].reshape(table.shape))
    keywords = {"method": "laplace", "prior": ll.NormalPrior(), "draws": 1, **QUIET}
    if len(table.components) > 12:
        keywords["space"] = list(table.components.index[:12])
    first, second = (
        ll.model_probabilities(ll.average(t, **keywords)).probability.sort_index()
        for t in (table, ll.Table(moved, symmetry=table.symmetry))
    )
    assert first.sum() == pytest.approx(1)
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_the_order_of_factors_and_levels_changes_nothing():
    """Laplace's method integrates a learned scale coefficient by coefficient, so only the exact
    methods are invariant under the default prior."""
    counts = shipped("hair_eye").counts
    shuffled = counts.transpose("Sex", "Hair", "Eye").isel(Hair=[2, 0, 3, 1])

    def probabilities(**keywords):
        results = (ll.average(ll.Table(c), **keywords, **QUIET) for c in (counts, shuffled))
        return [ll.model_probabilities(idata).reset_index(drop=True) for idata in results]

    first, second = probabilities(method="laplace", draws=1, **NORMAL)
    np.testing.assert_allclose(first.probability, second.probability, rtol=1e-4)
    assert agree(*probabilities())


def test_each_model_is_named_by_a_formula_that_the_factories_accept():
    counts = np.random.default_rng(0).poisson(9, (3, 3, 4))
    symmetry = {("âge group", "1st"): ll.Square(), "a+b (c)": ll.Cyclic()}
    table = ll.Table(counts, factors=["âge group", "1st", "a+b (c)"], symmetry=symmetry)
    idata = ll.average(table, max_order=2, method="laplace", draws=1, **QUIET)
    models = idata["models"].to_dataset().sortby("probability", ascending=False)
    for rank, formula in list(enumerate(ll.model_probabilities(idata).index))[::9]:
        found = ll.log_marginal_likelihood(ll.poisson_model(table, formula), method="laplace")
        assert found.value == pytest.approx(models.log_evidence[rank].item(), abs=1e-4)


def test_a_mapping_of_models():
    table = shipped("lang", fixed="group")
    with pm.Model() as by_hand:
        pm.Multinomial(
            "y", [50, 75], pm.Dirichlet("pi", np.full((2, 2), 0.5)), observed=table.counts.values
        )
    models = {
        "same": ll.poisson_model(table, "outcome"),
        "conjugate": ll.dirichlet_model(table),
        "by hand": by_hand,
    }
    idata = ll.average(table, models, **QUIET)
    found = ll.model_probabilities(idata).loc[list(models)]
    odds = ll.bayes_factor(models["conjugate"], models["same"], random_seed=1).value
    expected = pd.Series([1, odds, odds], list(models)) / (1 + 2 * odds)
    assert (abs(found.probability - expected) < 4 * found.mcse + 1e-3).all()
    ratios = ll.odds_ratios(idata, "group", "outcome")
    assert (ratios == 1).mean().item() == pytest.approx(found.probability["same"], abs=1e-3)
    mean, error = mean_and_error(idata.posterior.pi[:, :, 0, 0])
    assert (
        abs(mean - (expected["same"] * 0.72 + (1 - expected["same"]) * 30.5 / 51))
        < 4 * error + 1e-3
    )
    with pytest.raises(ValueError, match="another table"):
        ll.average(shipped("lang"), {"same": models["same"]})


def test_a_space_of_one_model():
    for table in ll.Table([[3, 4], [5, 6]]), ll.Table([7]):
        for idata in both(table, max_order=1):
            assert ll.model_probabilities(idata).probability.tolist() == [1]
            np.testing.assert_allclose(idata.posterior.pi.sum(table.factors), 1)


@pytest.fixture(scope="module")
def six_factors():
    return ll.Table(np.random.default_rng(0).poisson(5, (2,) * 6))


def test_a_large_space_is_jumped_over_and_arviz_reads_the_result(six_factors):
    idata = ll.average(six_factors, **QUIET)
    attrs, found = idata.posterior.attrs, ll.inclusion_probabilities(idata)
    assert (attrs["method"], attrs["converged"]) == ("jump", 1)
    assert 0 < attrs["jump_acceptance_rate"] < 1
    assert attrs["models_visited"] == len(ll.model_probabilities(idata)) > 100
    unsure = found[found.probability.between(0.05, 0.95)]
    indicators = idata.mixture.to_dataset()[["included"]].sel(term=unsure.index)
    assert az.rhat(indicators).included.max() < 1.01
    ratios = unsure.mcse / az.mcse(indicators).included.values  # each has a noise of 7%
    assert ratios.mean() == pytest.approx(1, abs=4 * 0.07 / np.sqrt(len(ratios)))


def test_a_run_that_stops_short_says_what_to_change(six_factors):
    with pytest.warns(ll.ConvergenceWarning, match="budget.*Raise max_sweeps=") as caught:
        idata = ll.average(six_factors, max_sweeps=200, **QUIET)
    assert caught[0].filename == __file__
    assert (idata.posterior.attrs["converged"], idata.posterior.sizes["draw"]) == (0, 200)


def test_an_interrupt_returns_the_draws_so_far(six_factors, monkeypatch):
    advance = ensemble.Ensemble.advance

    def interrupted(sampler, until):
        if sampler.count:
            raise KeyboardInterrupt
        advance(sampler, until)

    monkeypatch.setattr(ensemble.Ensemble, "advance", interrupted)
    monkeypatch.setattr(ensemble, "_ROUND_EFFORT", 1e7)
    with pytest.warns(ll.ConvergenceWarning, match="interrupted"):
        idata = ll.average(six_factors, target_mcse=0.002, **QUIET)
    assert 0 < idata.posterior.sizes["draw"] < 31_250


def test_chains_that_cannot_cross_are_not_called_converged():
    """The model prior cancels a Bayes factor of e^5372, which leaves two far-apart modes."""
    table = ll.Table(1000 * np.eye(4) + 1)
    odds = ll.bayes_factor(*(ll.poisson_model(table, f) for f in ("A*B", "A + B")), random_seed=1)
    with pytest.warns(ll.ConvergenceWarning, match="could not cross.*A:B"):
        ll.average(
            table, method="jump", model_prior=lambda terms: -odds.log * ("A:B" in terms), **QUIET
        )


@pytest.mark.parametrize(
    "counts",
    [
        [[1, 0], [0, 0]],
        [[10**9, 0], [0, 10**9]],
        [[10**9, 0, 3], [0, 5, 10**9]],
        np.array([[2e9, 1e9], [1e9, 2e9]], np.int32),
        np.bincount([3, 77, 77, 140, 250], minlength=400).reshape(5, 5, 4, 4),
    ],
)
def test_extreme_tables(counts):
    table = ll.Table(counts)
    bridged, jumped = both(table, max_order=2, draws=1000)
    assert agree(ll.inclusion_probabilities(bridged), ll.inclusion_probabilities(jumped))
    sampled = ll.sample(ll.poisson_model(table, "A*B"), **QUIET)
    for idata in bridged, jumped, sampled:
        ratios = ll.odds_ratios(idata, "A", "B")
        assert np.isfinite(np.log(ratios)).all()
        if np.min(counts) > 0:
            assert ratios.mean().item() == pytest.approx(4, abs=5e-4)


@pytest.mark.parametrize("plot", ["rootogram", "interval"])
def test_arviz_predictive_plots_take_an_averaged_result(plot):
    from matplotlib import pyplot

    idata = ll.average(shipped("hair_eye"), draws=50, **QUIET)
    assert idata.posterior_predictive.y.shape[2:] == idata.observed_data.y.shape
    getattr(az, f"plot_ppc_{plot}")(idata, backend="matplotlib")
    assert pyplot.gcf().axes[0].has_data()


def test_a_hopeless_model_with_many_parameters_is_only_bounded():
    """In about one run of ten the bound is too loose to rule it out, and it is bridged."""
    table, prior = ll.Table(np.random.default_rng(0).poisson(1, (8, 8))), ll.NormalPrior(1000)
    runs = [ll.average(table, prior=prior, draws=10, random_seed=seed) for seed in range(9)]
    bridged = sum(idata["models"].refined.values for idata in runs)
    assert bridged[0] == 9 and bridged[1] <= 4
    assert all(ll.inclusion_probabilities(idata).probability["A:B"] < 1e-20 for idata in runs)


def test_auto_enumerates_when_a_jump_run_fails(monkeypatch):
    monkeypatch.setattr(averaging, "_MOST_CONTENDERS", 0)
    table = shipped("hair_eye")
    jumped, rescued = ll.average(table, **QUIET), ll.average(table, max_sweeps=10, **QUIET)
    assert [idata.posterior.attrs["method"] for idata in (jumped, rescued)] == ["jump", "bridge"]
    assert rescued.posterior.attrs["converged"]
    assert agree(ll.inclusion_probabilities(jumped), ll.inclusion_probabilities(rescued))
