import pickle

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import loglin_pymc as ll
from loglin_pymc.infer import sampling
from loglin_pymc.infer.nuts import chain
from loglin_pymc.model.recognition import recognise
from tests.tables import DRAWS, JEFFREYS, QUIET, mean_and_error, shipped

PM = {"draws": 500, "chains": 2, "quiet": True, **QUIET}
SPARSE = {"fixed": "A", "structural_zeros": np.eye(3, dtype=bool)}
OFF_DIAGONAL = [[0, 12, 5], [9, 0, 14], [4, 11, 0]]


@pytest.mark.parametrize("factory", [ll.poisson_model, ll.multinomial_model])
def test_plain_pymc_and_arviz_work(factory):
    model = factory(ll.Table(OFF_DIAGONAL, **SPARSE), "B")
    ours, theirs = ll.sample(model, **QUIET), pm.sample(model=model, **PM)
    assert set(ours.posterior.data_vars) == set(theirs.posterior.data_vars)
    for idata in ours, theirs:
        np.testing.assert_allclose(idata.posterior.pi.sum("B"), 1)
        assert not np.diagonal(idata.posterior.pi, axis1=2, axis2=3).any()
        assert len(az.summary(idata, var_names="beta")) == 2
        assert (
            ll.predict_population(idata, {0: 50, 1: 60, 2: 70}).predictions.population[0, 0].sum()
            == 180
        )
    (mean, error), (other, other_error) = (mean_and_error(i.posterior.beta) for i in (ours, theirs))
    assert (abs(mean - other) < 4 * np.hypot(error, other_error)).all()
    again = pm.sample_posterior_predictive(ours, model, **QUIET).posterior_predictive.y
    cells = again.values.reshape(4, 1000, -1) - ours.posterior_predictive.y.values
    assert (abs(cells.mean(axis=(0, 1))) < 4 * cells.std(axis=(0, 1)) / np.sqrt(4000)).all()
    pm.compute_log_likelihood(ours, model=model, progressbar=False)
    assert np.isfinite(ours.log_likelihood.y).all()


def test_loo_is_per_cell_on_the_poisson_form():
    model = ll.poisson_model(ll.Table(np.random.default_rng(0).poisson(20, (6, 7))), "A")
    idata = pm.compute_log_likelihood(ll.sample(model, **QUIET), model=model, progressbar=False)
    assert az.loo(idata).n_data_points == 42
    assert {"lp", "diverging", "energy", "tree_depth", "acceptance_rate"} <= set(idata.sample_stats)
    mean, error = mean_and_error(idata.posterior.mu.sum(["A", "B"]))
    assert abs(mean - idata.observed_data.y.sum()) < 4 * error


def test_the_reference_posteriors():
    lang = ll.multinomial_model(
        shipped("lang", fixed="group"), "group*outcome", ll.NormalPrior(JEFFREYS)
    )
    ucb = ll.poisson_model(shipped("ucb", fixed=["Gender", "Dept"]), "Admit*Dept", ll.NormalPrior())
    for model, first, means, log_evidence in [
        (lang, {"outcome": 0}, [0.599033, 0.798149], -9.215),
        (
            ucb,
            {"Admit": 0, "Gender": 0},
            [0.643011, 0.630683, 0.350759, 0.339688, 0.252447, 0.066912],
            -65.504,
        ),
    ]:
        idata = ll.sample(model, **QUIET)
        mean, error = mean_and_error(idata.posterior.pi.isel(first))
        assert (abs(mean - means) < 4 * error).all()
        assert ll.log_marginal_likelihood(model, idata, random_seed=1).value == pytest.approx(
            log_evidence, abs=0.02
        )


def test_a_potential_changes_the_posterior_and_the_evidence():
    """A Gaussian potential on β turns one normal prior into another."""
    table = shipped("lang", fixed="group")
    with ll.poisson_model(table, "group*outcome", ll.NormalPrior(1.0)) as edited:
        pm.Potential("pull", -19 / 2 * (edited["beta"] ** 2).sum())
    tight = ll.poisson_model(table, "group*outcome", ll.NormalPrior(1 / 20))
    idata = ll.sample(edited, **QUIET)
    (mean, error), (other, other_error) = (
        mean_and_error(draws.posterior.beta) for draws in (idata, ll.sample(tight, **QUIET))
    )
    assert (abs(mean - other) < 4 * np.hypot(error, other_error)).all()
    found = ll.bayes_factor(
        ll.log_marginal_likelihood(edited, idata, random_seed=1), tight, random_seed=1
    )
    assert found.log == pytest.approx(-np.log(20), abs=4 * found.mcse)
    assert ll.bayes_factor(edited, tight, method="laplace").log == pytest.approx(
        -np.log(20), abs=0.005
    )
    with pytest.raises(ValueError, match="another model"):
        ll.log_marginal_likelihood(edited, ll.sample(tight, **QUIET))
    with pytest.raises(ValueError, match="that it came with"):
        ll.maximum_likelihood(edited)


def test_edits_are_noticed_and_copies_are_not_edits():
    model = ll.poisson_model(shipped("lang"), "group*outcome")
    for copy in model, model.copy(), pickle.loads(cloudpickle.dumps(model)):
        assert not recognise(copy).edited
    assert recognise(pm.do(model, {"beta": np.zeros(3)})).edited
    assert recognise(pm.do(model, {"phi": np.zeros(1)})).edited
    assert recognise(pm.observe(model, {"phi": np.zeros(1)})).edited
    with model:
        pm.Normal("more", model["beta"][0], observed=1.0)
    assert recognise(model).edited


def test_a_hyperprior_by_hand_matches_the_scaled_prior():
    table = shipped("hair_eye")
    with pm.Model() as by_hand:
        variance = 2 * pm.InverseGamma("spread", 2, 2)
        assert ll.multinomial_model(table, "Hair*Eye", ll.NormalPrior(variance)) is by_hand
    stock = ll.poisson_model(
        table, "Hair*Eye", ll.ScaledPrior(ll.NormalPrior(2), df=4, shared=True)
    )
    idata = ll.sample(by_hand, **QUIET)
    found = ll.bayes_factor(
        ll.log_marginal_likelihood(by_hand, idata, random_seed=1), stock, random_seed=1
    )
    assert abs(found.log) < 4 * found.mcse
    mean, error = mean_and_error(np.log(idata.posterior.spread))
    other, other_error = mean_and_error(np.log(ll.sample(stock, **QUIET).posterior.prior_scale))
    assert abs(mean - other) < 4 * np.hypot(error, other_error)


@pytest.mark.parametrize("keywords", [{}, {"fixed": "A"}, SPARSE])
def test_the_dirichlet_model_is_conjugate(keywords):
    table = ll.Table(OFF_DIAGONAL, **keywords)
    alpha = np.arange(1, 10).reshape(3, 3) / 4
    model = ll.dirichlet_model(table, alpha)
    rows = 3 if keywords else 1
    live = table.cells.possible.reshape(rows, -1)
    prior, counts = alpha.reshape(rows, -1) * live, np.reshape(OFF_DIAGONAL, (rows, -1))
    exact = sum(
        stats.dirichlet_multinomial.logpmf(y[used], a[used], y.sum())
        for y, a, used in zip(counts, prior, live, strict=True)
    )
    assert ll.log_marginal_likelihood(model).value == pytest.approx(exact)
    pi = ll.sample(model, draws=5000, **QUIET).posterior.pi
    total = (prior + counts).sum(axis=1, keepdims=True)
    mean = ((prior + counts) / total).reshape(3, 3)
    variance = (mean * (1 - mean)).reshape(rows, -1) / (total + 1)
    assert (abs(pi.mean(DRAWS) - mean) <= 4 * np.sqrt(variance.reshape(3, 3) / 20_000)).all()
    squares = (pi - mean) ** 2
    assert (
        abs(squares.mean(DRAWS) - variance.reshape(3, 3))
        <= 4 * squares.std(DRAWS) / np.sqrt(20_000)
    ).all()
    if keywords is SPARSE:
        with model:
            pm.Potential("nothing", 0 * model["beta"][0])
        found = ll.log_marginal_likelihood(model, random_seed=1)
        assert found.value == pytest.approx(exact, abs=4 * found.mcse)


@pytest.mark.parametrize("factory", [ll.poisson_model, ll.multinomial_model])
def test_the_model_with_no_terms(factory):
    model = factory(ll.Table([3, 5, 4]), "1")
    idata = ll.sample(model, **QUIET)
    np.testing.assert_allclose(idata.posterior.pi, 1 / 3)
    exact = stats.multinomial.logpmf([3, 5, 4], 12, [1 / 3] * 3)
    for method in "bridge", "laplace", "bic":
        assert ll.log_marginal_likelihood(model, idata, method=method).value == pytest.approx(exact)


def test_a_seed_gives_one_result_on_any_number_of_cores():
    model = ll.poisson_model(ll.Table(np.random.default_rng(0).poisson(3, (2,) * 12)), "A*B")
    one, two = (ll.sample(model, draws=200, cores=cores, **QUIET) for cores in (1, 2))
    assert one.posterior.equals(two.posterior)
    rng = np.random.default_rng(0)
    first, second = (ll.sample(model, draws=200, random_seed=rng, progressbar=False) for _ in "12")
    assert not first.posterior.equals(second.posterior)


def test_a_short_run_warns():
    with pytest.warns(ll.ConvergenceWarning, match="Raise draws="):
        ll.sample(ll.poisson_model(shipped("titanic"), "Class*Sex*Age"), draws=10, **QUIET)


def test_counts_that_were_replaced_are_the_ones_that_results_use():
    counts, prior = np.array([[100, 300], [550, 50]]), ll.AdaptivePrior(0.4)
    model = ll.poisson_model(ll.Table([[30, 10], [5, 55]], fixed="A"), "A*B", prior)
    observed, rebuilt = (
        pm.observe(model, {"y": counts.ravel()}),
        ll.poisson_model(ll.Table(counts, fixed="A"), "A*B", prior),
    )
    idata = ll.sample(observed, **QUIET)
    assert (ll.predict_population(idata, {0: 400, 1: 600}).predictions.population == counts).all()
    found = ll.bayes_factor(
        ll.log_marginal_likelihood(observed, idata, random_seed=1), rebuilt, random_seed=1
    )
    assert abs(found.log) < 4 * found.mcse
    for other in model, pm.do(rebuilt, {"phi": np.ones(2)}):
        with pytest.raises(ValueError, match=r"different data|arbitrary"):
            ll.bayes_factor(observed, other)


def test_a_hyperprior_from_outside_the_model_is_refused():
    with pytest.raises(ValueError, match="not in this model"):
        ll.poisson_model(shipped("lang"), "group", ll.NormalPrior(pm.HalfNormal.dist()))


def test_thinning_hides_no_divergence(monkeypatch):
    run = sampling._run_chains

    def diverging_once(*arguments):
        draws = run(*arguments)
        draws.statistics["diverging"][:] = np.arange(len(draws.z)) == 7
        return draws

    monkeypatch.setattr(sampling, "_run_chains", diverging_once)
    monkeypatch.setattr(chain, "effective_size", lambda _: np.array(72))  # so it keeps one in three
    model = ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A*B")
    with pytest.warns(ll.ConvergenceWarning, match="1 transitions diverged"):
        idata = ll.sample(model, draws=200, random_seed=1, progressbar=False)
    assert np.flatnonzero(idata["sample_stats"]["diverging"]).tolist() == [2]
