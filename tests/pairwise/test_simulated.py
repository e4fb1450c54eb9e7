"""The simulated likelihood, against the cells of tables that are small enough to list."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, polygamma, softmax
from scipy.stats import skew

import loglin_pymc as ll
from loglin_pymc.kernels.jump.quadratic import _softplus
from loglin_pymc.pairwise.averaging import Simulation
from loglin_pymc.pairwise.covariance import add_complete
from loglin_pymc.posterior.cells import margin_cells
from loglin_pymc.table.units import as_rows
from loglin_pymc.workers import workers
from tests.tables import agree

QUIET = {"random_seed": 1, "progressbar": False}
DRAWS = ["chain", "draw"]


def answers(shape, size, seed=0, three_way=0.0):
    """Rows from a table in which each factor leans on the next."""
    rng, grid = np.random.default_rng(seed), np.indices(shape)
    scores = [2 * grid[axis] / (levels - 1) - 1 for axis, levels in enumerate(shape)]
    logs = sum(0.3 * a + 0.4 * a * b for a, b in pairwise(scores))
    logs = logs + three_way * scores[0] * scores[2] * scores[3]
    cells = rng.choice(logs.size, size, p=softmax(logs).ravel())
    return pd.DataFrame(dict(zip("ABCDEFGH", np.unravel_index(cells, shape), strict=False)))


def chain(items, size, stay=0.7, seed=0):
    """Binary answers, each the same as the one before with this chance."""
    changes = np.random.default_rng(seed).random((size, items)) > np.r_[0.5, [stay] * (items - 1)]
    return pd.DataFrame(changes.cumsum(axis=1) % 2).add_prefix("q")


def assert_alike(ours, exact, sd=0.1):
    """Means within a quarter of a standard deviation, which is four times their joint error."""
    spread = exact.std(DRAWS)
    assert (abs(ours.mean(DRAWS) - exact.mean(DRAWS)) < 0.25 * spread).all()
    assert (abs(ours.std(DRAWS) / spread - 1) < sd).all()


@pytest.fixture(scope="module")
def questionnaire():
    return ll.average(ll.Table(chain(27, 2000)), draws=200, **QUIET)


def test_it_agrees_with_the_exact_chain_under_missing_answers():
    frame, rng = answers((2, 3, 4, 2), 1500), np.random.default_rng(1)
    frame["B"] = frame.B.mask(rng.random(1500) < 0.7 * frame.A)  # as after a filter question
    frame["C"] = frame.C.mask(rng.random(1500) < 0.2)
    table = ll.Table(frame, missing="at_random", symmetry={"C": ll.Ordinal()})
    ours, exact = (
        ll.average(
            table, max_order=2, method=method, estimates="mixture", target_mcse=0.015, **QUIET
        )
        for method in ("simulated", "jump")
    )
    found, wanted = ll.inclusion_probabilities(ours), ll.inclusion_probabilities(exact)
    assert (
        abs(found.probability - wanted.probability) <= 4 * np.hypot(found.mcse, wanted.mcse)
    ).all()
    for draws in (
        lambda idata: ll.probabilities(idata, "B", given="A"),
        lambda idata: ll.probabilities(idata, ["D", "C", "A"]),
        lambda idata: np.log(ll.odds_ratios(idata, "A", "B", adjust=["C", "D"])),
        lambda idata: ll.risk_differences(idata, "D", "C"),
    ):
        assert_alike(draws(ours), draws(exact))
    found, wanted = (ll.coefficients(idata, reference={"B": 1}) for idata in (ours, exact))
    assert found.index.equals(wanted.index)
    assert (abs(found["mean"] - wanted["mean"]) < 0.25 * wanted["sd"]).all()
    strengths = [ll.associations(idata).strength.nlargest(3) for idata in (ours, exact)]
    assert np.allclose(*strengths, rtol=0.03)


def test_terms_that_swap_are_weighed_as_by_bridge_sampling():
    frame = chain(2, 1000, stay=0.93)
    frame["other"] = 1 * (np.random.default_rng(1).random(1000) < 0.42 + 0.08 * frame.sum(axis=1))
    ours, exact = (
        ll.inclusion_probabilities(ll.average(ll.Table(frame), max_order=2, method=m, **QUIET))
        for m in ("simulated", "bridge")
    )
    assert exact.probability[["q0:other", "q1:other"]].between(0.1, 0.95).all()
    assert agree(ours, exact)


def test_an_empty_cell_keeps_the_long_tail_of_its_odds_ratio():
    """Against quadrature."""
    table, prior = ll.Table([[60, 25], [0, 15]], fixed=[]), ll.NormalPrior(scale=3)
    idata = ll.average(table, keep="A*B", prior=prior, method="simulated", **QUIET)
    design = table.basis("A*B").values.reshape(4, 3)
    sd = np.sqrt(ll.poisson_model(table, "A*B", prior)["prior_variance"].data)
    beta = np.stack(np.meshgrid(*[np.linspace(-9, 9, 91)] * 3), axis=-1).reshape(-1, 3)
    logs = log_softmax(beta @ design.T, axis=1)
    weights = softmax(logs @ [60, 25, 0, 15] - ((beta / sd) ** 2).sum(axis=1) / 2)
    exact = logs @ [1, -1, -1, 1]
    mean = weights @ exact
    spread = np.sqrt(weights @ (exact - mean) ** 2)
    draws = np.log(ll.odds_ratios(idata, "A", "B"))
    assert abs(draws.mean() - mean) < 0.15 * spread
    assert abs(draws.std() / spread - 1) < 0.07


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_sparse_pair_among_coin_flips_is_as_it_is_alone(seed):
    counts, rng = [[490, 0], [10, 1]], np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(501, 17))).add_prefix("coin")
    frame = frame.assign(A=frame.index >= 490, B=frame.index >= 500)
    like = {"model_prior": 0.1, "estimates": "mixture", "target_mcse": 0.02, "random_seed": seed}
    idata, alone = (ll.average(ll.Table(data), **like) for data in (frame, counts))
    assert idata.posterior.attrs["method"] == "simulated"
    ours, exact = (np.log(ll.odds_ratios(each, "A", "B")).values.ravel() for each in (idata, alone))
    out = idata.posterior.included.sel(term="A:B").values.ravel() == 0
    assert abs(1 - out.mean() - alone.posterior.included.sel(term="A:B").mean()) < 3 * 0.02
    assert np.median(ours[out]) == 0
    assert np.quantile(abs(ours[out]), 0.95) < 0.05
    for ratio in 2, 100, 1000:
        assert abs((ours > np.log(ratio)).mean() - (exact > np.log(ratio)).mean()) < 3 * 0.02


def test_the_cells_of_a_rare_level_share_its_few_people():
    """Given A the items are independent, so under a wide prior each share has a beta posterior."""
    rng, items = np.random.default_rng(0), list("BCDEFG")
    rare = np.transpose([rng.permutation(8) >= count for count in (1, 2, 2, 3, 3, 4)])
    frame = pd.DataFrame(np.r_[rng.random((400, 6)) < 0.5, rare], columns=items)
    frame["A"] = frame.index >= 400
    model = {"keep": f"A * ({'+'.join(items)})", "prior": ll.NormalPrior(scale=100)}
    model["model_prior"] = 1e-4  # for no other term
    idata = ll.average(ll.Table(frame), method="simulated", draws=8000, **model, **QUIET)
    for item in items:
        counts, signs = pd.crosstab(frame.A, frame[item]).values.ravel(), np.array([1, -1, -1, 1])
        mean, variance, third = (polygamma(k, counts) @ signs ** (k + 1) for k in range(3))
        draws = (np.log(ll.odds_ratios(idata, "A", item)).values.ravel() - mean) / variance**0.5
        assert abs(draws.mean()) < 0.05
        assert abs(draws.std() - 1) < 0.04
        assert abs(skew(draws) - third / variance**1.5) < 0.2


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_margin_of_rows_is_the_table_of_those_factors(weights):
    frame, rng = answers((2, 3, 4, 2), 500), np.random.default_rng(1)
    frame = frame.mask(rng.random(frame.shape) < 0.2).assign(w=rng.lognormal(size=500))
    whole, wanted = (
        ll.Table(frame, factors=list(factors), weights=weights, missing="at_random").cells
        for factors in ("ABCD", "BD")
    )
    found = margin_cells(as_rows(whole), ["D", "B"])
    assert np.array_equal(found.observations.by_class, wanted.observations.by_class)
    assert np.allclose(found.adjusted, wanted.adjusted)
    # The rows of a listed table keep smoothed squares of their weights.
    assert found.effective_size == pytest.approx(wanted.effective_size, rel=0.1)


def test_softplus_is_the_plain_one():
    points = np.r_[-800, np.linspace(-40, 40, 401), 800]
    assert np.allclose(list(map(_softplus, points)), np.logaddexp(0, points), rtol=1e-10, atol=0)


def test_weights_give_the_weighted_shares_and_their_linearised_errors():
    frame = answers((2, 2, 3, 2), 4000)
    frame["w"] = np.where(frame.A == 1, 6.0, 1.0) * np.random.default_rng(2).uniform(0.5, 1.5, 4000)
    everything = {"keep": "(A + B + C + D)**2", "prior": ll.NormalPrior(), "draws": 500}
    idata = ll.average(ll.Table(frame, weights="w"), method="simulated", **everything, **QUIET)
    risks = ll.probabilities(idata, "B", given="A").sel(B=1)
    for a, group in frame.groupby("A"):
        share = np.average(group.B, weights=group.w)
        error = np.linalg.norm(group.w * (group.B - share)) / group.w.sum()
        assert abs(risks.sel(A=a).mean() - share) < 0.2 * error
        assert abs(risks.sel(A=a).std() / error - 1) < 0.1


def test_a_table_of_too_many_cells_finds_its_chain(questionnaire):
    assert questionnaire["posterior"].attrs["method"] == "simulated"
    found = ll.associations(questionnaire).nlargest(26, "strength")
    assert set(found.index) == {(f"q{i}", f"q{i + 1}") for i in range(26)}
    # Neighbours agree with chance 0.7, and so those two apart with chance 0.58.
    others = [f"q{i}" for i in range(27) if i not in (4, 5)]
    for draws, truth in (
        (ll.odds_ratios(questionnaire, "q4", "q5", adjust=others), (0.7 / 0.3) ** 2),
        (ll.odds_ratios(questionnaire, "q4", "q6"), (0.58 / 0.42) ** 2),
        (ll.probabilities(questionnaire, "q5", "q4").sel(q4=1, q5=1), 0.7),
    ):
        assert abs(np.log(draws).mean() - np.log(truth)) < 3.5 * np.log(draws).std()


def test_pooling_over_rows_is_pooling_over_cells():
    frame = chain(13, 1000)
    idata = ll.average(ll.Table(frame), method="simulated", draws=50, **QUIET)
    cells = ll.probabilities(idata).transpose(*DRAWS, "q4", "q5", ...).values.reshape(200, 2, 2, -1)
    sizes = cells.sum(axis=1)
    weights = sizes.prod(axis=1) / sizes.sum(axis=1)
    risks = (cells[:, 1] / sizes * weights[:, None]).sum(axis=2)
    ratios = ll.risk_ratios(idata, "q4", "q5", adjust=frame.columns.drop(["q4", "q5"])).sel(q4=1)
    exact = risks[:, 1] / risks[:, 0]
    assert abs(ratios.values.ravel() - exact).mean() < 0.2 * exact.std()


def test_the_result_is_saved_predicted_and_reported(questionnaire, tmp_path):
    totals = pd.Series([30_000, 70_000], pd.Index([0, 1], name="q0"))
    ll.save(ll.predict_population(questionnaire, totals, "q1", random_seed=1), tmp_path / "a.nc")
    loaded = ll.load(tmp_path / "a.nc")
    population = loaded["predictions"]["population"]
    assert (population.sum("q1") == totals.to_xarray()).all()
    assert (
        abs(population.sum("q0").sel(q1=1).mean() - 58_000) < 4 * population.sum("q0").std(DRAWS)[1]
    )
    assert np.allclose(ll.probabilities(loaded, "q0"), [0.3, 0.7])
    with pytest.raises(ValueError, match=r"without q3.*margin=.*group='posterior'"):
        ll.probabilities(loaded, "q3")
    unraked = ll.probabilities(loaded, "q3", group="posterior")
    assert unraked.equals(ll.probabilities(questionnaire, "q3"))
    text = " ".join(str(ll.report(loaded, progressbar=False)).split())
    assert "method='simulated'" in text
    assert "terms of more than 2 factors were not weighed" in text
    assert "Predicted counts" in text
    assert len(ll.plot_graph(loaded).lines) < 61


@pytest.mark.parametrize("three_way", [0.0, 0.25])
def test_a_missing_higher_term_shows_in_its_margin(three_way):
    table = ll.Table(answers((2, 3, 2, 2, 3), 2000, three_way=three_way))
    check = ll.check_fit(ll.average(table, method="simulated", draws=50, **QUIET), **QUIET)
    assert (check.p_values.p_value.min() < 0.01) == bool(three_way)
    assert not three_way or check.residuals.idxmax() == "A:C:D"


def test_well_separated_modes_are_warned_of(monkeypatch):
    monkeypatch.setattr("loglin_pymc.pairwise.rounds._LONGEST_SPAN", 128)  # to give up sooner
    rng = np.random.default_rng(0)
    frame = pd.DataFrame((rng.random((600, 1)) < 0.3) ^ (rng.random((600, 27)) < 0.01))
    with pytest.warns(ll.ConvergenceWarning, match="well-separated modes"):
        ll.average(ll.Table(frame.add_prefix("q")), method="simulated", draws=25, **QUIET)


def test_chains_that_disagree_double_their_run_within_the_budget(monkeypatch):
    monkeypatch.setattr("loglin_pymc.pairwise.chains.indicator_r_hat", lambda _: np.array([9.0]))
    table, model = ll.Table([[60, 25], [20, 45]]), {"keep": "A*B", "prior": ll.NormalPrior(100)}
    with pytest.warns(ll.ConvergenceWarning, match="did not converge in 3,200 sweeps"):
        idata = ll.average(table, method="simulated", draws=200, max_sweeps=5000, **model, **QUIET)
    counts, signs = np.array([60, 25, 20, 45]), np.array([1, -1, -1, 1])
    mean, variance = polygamma(0, counts) @ signs, polygamma(1, counts).sum()
    draws = np.log(ll.odds_ratios(idata, "A", "B"))
    assert draws.size == 800
    assert abs(draws.mean() - mean) < 4 * np.sqrt(variance / 800)


def test_a_seed_gives_the_same_draws_on_an_executor():
    table, quick = (
        ll.Table(answers((2, 3, 2, 2), 300)),
        {"method": "simulated", "draws": 25, **QUIET},
    )
    with ThreadPoolExecutor(3) as executor:
        spread = ll.average(table, executor=executor, **quick)
    assert spread.equals(ll.average(table, cores=1, **quick))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (ll.probabilities, "margin="),
        (ll.fitted_counts, "margin="),
        (lambda idata: ll.predict_population(idata, 10**6), "margin="),
        (lambda idata: ll.disclosure_risk(idata, 10**6), "keys="),
        (ll.population_size, "predict_population"),
    ],
)
def test_a_call_that_needs_every_cell_names_what_to_ask(questionnaire, call, advice):
    with pytest.raises(ValueError, match=advice):
        call(questionnaire)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda table: table.counts, "factors="),
        (lambda table: ll.poisson_model(table, "q0*q1"), "ll.average"),
        (lambda table: ll.average(table, method="jump"), "method='simulated'"),
        (lambda table: ll.average(table, "graphical"), "keep="),
        (lambda table: ll.average(table, keep="q0*q1*q2"), "q0:q1:q2 in keep="),
        (lambda table: ll.average(table, prior=ll.NormalPrior(np.inf)), "flat"),
        (lambda _: ll.Table(chain(30, 50), fixed="q0"), "leave out fixed="),
        (lambda _: ll.Table(chain(141, 50)), "140 factors, and this one has 141"),
        (
            lambda _: ll.Table(
                chain(40, 50) + chain(40, 50, seed=1) * 2 + chain(40, 50, seed=2) * 4
            ),
            "10,000 parameters",
        ),
    ],
)
def test_what_a_table_of_rows_cannot_do_is_refused(call, advice):
    with pytest.raises(ValueError, match=advice):
        call(ll.Table(chain(30, 50)))


def test_the_quick_covariance_is_the_plain_one():
    table = ll.Table(answers((3, 2, 4, 3), 200), symmetry={"C": ll.Ordinal()})
    responses, rng = (
        Simulation.of(table, "hierarchical", None, 2, ll.NormalPrior(), 0.5).responses,
        np.random.default_rng(0),
    )
    codes, weights = responses.rows.codes, rng.random(len(responses.rows.codes))
    cells = np.ravel_multi_index(codes.T, table.shape)
    design = table.basis("(A + B + C + D)**2").values.reshape(72, -1)[cells] * np.sqrt(72)
    dummies, matrix = (
        responses.predictor.dummies(codes[:30]),
        np.zeros(design.shape[1:] * 2, np.float32),
    )
    with workers(responses) as pool:
        add_complete(pool, matrix, codes, weights, dummies @ dummies.T / 30)
    design -= design[:30].mean(axis=0)
    assert np.allclose(matrix, design.T * weights @ design, atol=1e-3)
