"""How large an association is, and whether it is there, are answered apart."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

import loglin_pymc as ll
from tests.tables import QUIET, mean_and_error, shipped

QUICK = {"draws": 100, **QUIET}
WEAK = ll.Table([[[30, 24], [22, 28]], [[26, 24], [19, 33]]])


def among_coins(counts, coins):
    """The people of a 2×2 table, each with some further answers that are coin flips."""
    a, b = np.repeat(np.indices((2, 2)).reshape(2, -1), np.ravel(counts), axis=1)
    flips = np.random.default_rng(0).integers(2, size=(coins, len(a)))
    return ll.Table(pd.DataFrame({"A": a, "B": b} | {f"x{i}": x for i, x in enumerate(flips)}))


@pytest.mark.parametrize("method", ["bridge", "jump"])
def test_estimates_are_those_of_keeping_every_pair(method):
    ours = ll.average(WEAK, method=method, **QUIET)
    kept = ll.average(WEAK, keep="(A + B + C)**2", estimates="mixture", random_seed=2)
    (mean, error), (other, other_error) = (mean_and_error(i.posterior.pi) for i in (ours, kept))
    assert (abs(mean - other) < 4 * np.hypot(error, other_error)).all()
    assert ours.posterior.included.sel(term=["A:B", "A:C", "B:C"]).all()
    assert 0.1 < ours.posterior.included.sel(term="A:B:C").mean() < 0.9
    assert (ll.odds_ratios(ours, "A", "C", adjust="B") != 1).all()


@pytest.mark.parametrize("method", ["bridge", "jump"])
def test_the_evidence_is_the_same_for_both_kinds_of_estimate(method):
    pairs, mixture = (
        ll.average(WEAK, estimates=kind, method=method, **QUIET) for kind in ("pairs", "mixture")
    )
    pd.testing.assert_frame_equal(*map(ll.model_probabilities, (pairs, mixture)))
    pd.testing.assert_frame_equal(
        *(ll.associations(i).iloc[:, :4] for i in (pairs, mixture)), check_like=True
    )
    assert (pairs.mixture.included == mixture.posterior.included).all()


def test_each_draw_points_to_its_own_model():
    idata = ll.average(among_coins([[60, 40], [35, 65]], 4), **QUIET)
    assert idata.models.sizes["model"] > len(ll.model_probabilities(idata))
    assert (
        idata.models.has_term.values[idata.sample_stats.model] == idata.posterior.included
    ).all()
    assert idata.models.probability.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("keywords", "kind"),
    [
        ({}, "pairs"),
        ({"prior": ll.NormalPrior(), "method": "laplace"}, "pairs"),
        ({"model_prior": 0.5}, "mixture"),
        ({"model_prior": 0.5, "estimates": "pairs"}, "pairs"),
        ({"space": "graphical"}, "mixture"),
        ({"space": "all"}, "mixture"),
        ({"space": ["A + B + C", "A*B*C"]}, "mixture"),
        ({"method": "simulated"}, "mixture"),
    ],
)
def test_which_draws_auto_picks(keywords, kind):
    posterior = ll.average(WEAK, **keywords, **QUICK).posterior
    assert posterior.attrs["estimates"] == kind
    assert posterior.included.sel(term="A:C").all() == (kind == "pairs")


@pytest.mark.parametrize("keywords", [{"space": "graphical"}, {"space": ["A*B"]}])
def test_pairs_are_refused_where_they_cannot_be_held(keywords):
    with pytest.raises(ValueError, match="estimates='pairs'"):
        ll.average(WEAK, estimates="pairs", **keywords)


def test_a_shift_and_a_rate_are_held_like_pairs():
    square = ll.Table([[80, 21], [19, 60]], symmetry={("A", "B"): ll.Square()})
    assert ll.average(square, **QUICK).posterior.included.all()
    rates = ll.average(ll.Table([40, 42], exposure=[100, 100]), **QUICK)
    assert (ll.rate_ratios(rates, "A") != 1).all()


@pytest.mark.parametrize(
    ("counts", "coins"), [([[280, 220], [242, 258]], 30), ([[60, 40], [35, 65]], 10)]
)
def test_noise_elsewhere_lowers_a_probability_and_not_a_bayes_factor(counts, coins):
    alone, among = (
        ll.associations(ll.average(table, **QUIET)).loc["A", "B"]
        for table in (ll.Table(counts), among_coins(counts, coins))
    )
    assert 0.5 < among["bayes_factor"] / alone["bayes_factor"] < 2
    assert among["probability"] < alone["probability"]
    assert among["verdict"] != "absent"


@pytest.mark.parametrize("model_prior", ["learned", 0.2, "uniform", lambda terms: -len(terms)])
def test_the_highest_term_is_weighed_against_the_model_of_its_parents(model_prior):
    """In this table the parents are sure, and all the evidence for them is left out."""
    idata = ll.average(shipped("ucb"), model_prior=model_prior, method="laplace", **QUICK)
    evidence = idata.models.log_evidence.values[
        np.argsort(idata.models.has_term.sum("term").values)
    ]
    found = ll.inclusion_probabilities(idata)["bayes_factor"].iloc[-1]
    assert np.log(found) == pytest.approx(evidence[-1] - evidence[-2])


def test_a_bayes_factor_under_a_learned_rate_against_its_definition():
    """The other pairs keep their prior, which is uniform given their number, and A:B has ½."""
    idata = ll.average(WEAK, max_order=2, method="laplace", **QUICK)
    has, evidence = idata.models.has_term.to_pandas(), idata.models.log_evidence.values
    others = np.log([20 / 72, 16 / 72, 20 / 72])[has[["A:C", "B:C"]].sum(axis=1)]  # Beta(4, 4)
    sides = [logsumexp((evidence + others)[has["A:B"] == side]) for side in (True, False)]
    found = ll.inclusion_probabilities(idata).loc["A:B", "bayes_factor"]
    assert np.log(found) == pytest.approx(np.subtract(*sides))


def test_a_verdict_needs_the_probability_as_well():
    table = ll.Table([[60, 40], [35, 65]])
    found = ll.associations(ll.average(table, model_prior=0.01, **QUICK)).iloc[0]
    assert found["probability"] == pytest.approx(expit(np.log(found["bayes_factor"] / 99)))
    assert found["bayes_factor"] > 10
    assert found["verdict"] == "undecided"


def test_costly_estimates_keep_fewer_draws_unless_their_number_is_given(monkeypatch):
    full = ll.average(WEAK, method="jump", draws=1250, **QUIET)
    monkeypatch.setattr("loglin_pymc.averaging._SLIGHT_EFFORT", 0)
    monkeypatch.setattr("loglin_pymc.averaging._SECOND_SHARE", 1e-3)
    short, given = (ll.average(WEAK, method="jump", draws=n, **QUIET) for n in (None, 400))
    assert [each.sizes["draw"] for each in (short.posterior, short.mixture)] == [250, 1250]
    assert given.posterior.sizes["draw"] == 400
    (mean, error), (other, other_error) = (mean_and_error(i.posterior.pi) for i in (short, full))
    assert (abs(mean - other) < 4 * np.hypot(error, other_error)).all()
    assert ll.report(short).sections.keys() == ll.report(full).sections.keys()
