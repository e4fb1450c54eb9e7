"""Tables on which a plausible prior or sampler gives a wrong verdict. The settings are default."""

from itertools import combinations

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from statsmodels.datasets import anes96, fair

import loglin_pymc as ll
from tests.tables import DRAWS, QUIET, agree, shipped

NORMAL = {"prior": ll.NormalPrior(), "model_prior": 0.5}


def probability(idata, term):
    return ll.inclusion_probabilities(idata).probability[term]


def sampled(logits, total, rng):
    pi = np.exp(logits) / np.exp(logits).sum()
    return pi, rng.multinomial(total, pi.ravel()).reshape(pi.shape)


def test_a_small_three_way_term_with_many_parameters_is_found():
    """No clearer than in the mobility of three countries, where its G² is 213 on 128 df."""
    rng = np.random.default_rng(0)
    shared = rng.normal(0, 0.4, (9, 9, 1)) + 1.5 * np.eye(9)[:, :, None]
    margins = rng.normal(0, 0.5, (9, 1, 3)) + rng.normal(0, 0.5, (1, 9, 3))
    logits = shared + margins + rng.normal(0, 0.115, (9, 9, 3))
    table = ll.Table(sampled(logits, 16_000, rng)[1], fixed="C")
    fit = ll.maximum_likelihood(ll.poisson_model(table, "(A + B + C)**2"))
    assert fit.df == 128
    assert fit.deviance < 213
    assert probability(ll.average(table, **QUIET), "A:B:C") > 0.99


def test_many_small_effects_are_found_and_covered():
    rng = np.random.default_rng(0)
    pi, counts = sampled(rng.normal(0, 0.2, (10, 10)), 5000, rng)
    idata = ll.average(ll.Table(counts), **QUIET)
    assert probability(idata, "A:B") > 0.95
    lower, upper = idata.posterior.pi.quantile([0.05, 0.95], DRAWS).values
    assert ((lower < pi) & (pi < upper)).mean() == pytest.approx(0.9, abs=3 * 0.03)


def test_one_department_may_differ_from_the_rest():
    idata = ll.average(shipped("ucb", fixed=["Gender", "Dept"]), **QUIET)
    assert ll.odds_ratios(idata, "Admit", "Gender", given="Dept").sel(Dept="A").median() < 1


def test_huge_effects_in_tiny_tables():
    assert probability(ll.average(ll.Table([[5, 0], [0, 5]], fixed="A"), **QUIET), "A:B") > 0.9
    idata = ll.average(ll.Table([[18, 2], [3, 17]]), **QUIET)
    ratio = ll.odds_ratio_summary(idata, "A", "B").iloc[0]
    assert 1 < ratio["lower"] < 51 < ratio["upper"]


def test_a_bound_is_information():
    table = ll.Table([[100, 100], [100, 4]], censored={"A": 1, "B": 1})
    assert probability(ll.average(table, **QUIET), "A:B") > 0.99


def test_a_bound_among_large_counts_is_a_wall_that_the_chains_handle():
    counts = np.array([[30_000, 20_000], [15_000, 9000]])
    large, small = (
        ll.poisson_model(ll.Table(c, censored={"A": 1, "B": 1}), "A*B", ll.NormalPrior())
        for c in (counts, counts // 10)
    )
    found = ll.log_marginal_likelihood(large, random_seed=1)
    assert found.mcse < 0.05
    assert found.value == pytest.approx(-23.70, abs=0.01 + 4 * found.mcse)
    for model in large, small:
        idata = ll.sample(model, **QUIET)
        assert az.ess(idata, var_names="beta").beta.min() > 400
        assert az.rhat(idata, var_names="beta").beta.max() < 1.01


def test_terms_that_touch_no_data_link_nothing():
    rng, diagonal = np.random.default_rng(0), np.eye(5, dtype=bool)
    square = ll.Table(
        rng.poisson(20, (5, 5)) * ~diagonal,
        structural_zeros=diagonal,
        symmetry={("A", "B"): ll.Square()},
    )
    found = ll.inclusion_probabilities(ll.average(square, **QUIET))
    agreements = {"agreement(A, B)", "agreement_by_level(A, B)"}
    assert set(found.attrs["unidentified"]) == agreements
    assert agreements.isdisjoint(found.index)

    within = np.repeat(np.eye(3, dtype=bool), 3, axis=1)
    nested = ll.average(
        ll.Table(rng.poisson(20, (3, 9)) * within, structural_zeros=~within), **QUIET
    )
    assert list(ll.inclusion_probabilities(nested).attrs["unidentified"]) == ["A:B"]
    assert not (ll.associations(nested).probability > 0).any()


def test_a_population_with_no_upper_bound_says_so():
    table = ll.Table([[np.nan, 500], [400, 0]], unobserved={"A": 0, "B": 0})
    idata = ll.average(table, **QUIET)
    with pytest.warns(UserWarning, match="no upper bound"):
        assert "no upper bound" in ll.population_summary(idata, random_seed=1).to_string()
    assert "no upper bound" in str(ll.report(idata))


@pytest.mark.parametrize("keywords", [{}, {"chains": 1}, NORMAL])
def test_chains_reach_a_term_whose_parents_are_all_null(keywords):
    signs = np.prod(2 * np.indices((2,) * 5)[:4] - 1, axis=0)
    table = ll.Table(sampled(0.1 * signs, 10_000, np.random.default_rng(0))[1])
    assert probability(ll.average(table, method="jump", **keywords, **QUIET), "A:B:C:D") > 0.99


def test_chains_cross_between_the_two_chords_of_a_four_cycle():
    rng, logits = np.random.default_rng(0), np.zeros((3, 3, 3, 3, 2))
    for edge in (0, 1), (1, 2), (2, 3), (0, 3):
        logits += rng.normal(0, 0.5, [3 if axis in edge else 1 for axis in range(5)])
    table = ll.Table(sampled(logits, 100_000, rng)[1])
    bridged, *others = (
        ll.inclusion_probabilities(ll.average(table, "decomposable", method=method, **QUIET))
        for method in ("bridge", "auto", "jump")
    )
    assert bridged.probability[["A:C", "B:D"]].sum() > 0.99
    assert all(agree(bridged, other) for other in others)


@pytest.mark.parametrize("survey", [anes96, fair], ids=["anes96", "fair"])
def test_no_clear_association_in_a_survey_is_missed(survey):
    people = survey.load_pandas().data.drop(columns=["popul", "logpopul"], errors="ignore")
    if survey is fair:
        people["affairs"] = people["affairs"] > 0
    else:
        people["age"] //= 10  # in years, its tables have up to 1,704 cells and are slow
    found = {
        pair: ll.associations(
            ll.average(ll.Table(people, factors=list(pair)), draws=100, **QUIET)
        ).probability.item()
        for pair in combinations(people, 2)
        if chi2_contingency(pd.crosstab(*(people[name] for name in pair))).pvalue < 0.001
    }
    assert len(found) > 15
    assert not {pair: p for pair, p in found.items() if p < 0.75}
