"""Models that do not nest: a pair may be linked in several ways, and a list may hold any mix."""

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll

COUNTS = np.array([[30, 20, 12], [22, 25, 20], [11, 19, 28]])
SCORES = np.outer([1.0, 2, 3], [1, 2, 3])
QUICK = {"method": "laplace", "draws": 50, "random_seed": 1, "progressbar": False}


def prior_of_a_link(idata):
    return ll.associations(idata).loc[("A", "B"), "prior"]


def test_a_covariate_and_an_interaction_both_count_towards_a_link():
    table = ll.Table(COUNTS, covariates={"x": SCORES})
    neither = 4 * 5 / (8 * 9)  # the mean of (1 - p)² under Beta(4, 4)
    assert prior_of_a_link(ll.average(table, **QUICK)) == pytest.approx(1 - neither)
    listed = ll.average(table, ["A + B", "A + B + x", "A*B"], **QUICK)
    assert prior_of_a_link(listed) == pytest.approx(2 / 3)


def test_a_link_that_every_model_makes_in_its_own_way_is_assumed():
    table = ll.Table(np.full((3, 3), 20), covariates={"x": SCORES})
    idata = ll.average(table, ["A + B + x", "A*B"], **QUICK)
    assert ll.associations(idata)["verdict"].tolist() == ["assumed"]


@pytest.mark.filterwarnings("ignore::loglin_pymc.ConvergenceWarning")
@pytest.mark.parametrize(("model_prior", "draws"), [(0.5, 4000), ("uniform", 1000)])
def test_the_prior_of_a_link_in_a_space_too_large_to_list(model_prior, draws):
    options = QUICK | {"method": "jump", "max_sweeps": 100, "model_prior": model_prior}
    idata = ll.average(ll.Table(np.full((2,) * 4, 5)), "all", **options)
    error = np.sqrt(15 / 16**2 / draws)  # four terms hold both A and B
    assert prior_of_a_link(idata) == pytest.approx(15 / 16, abs=4 * error)


def test_a_small_model_in_the_list_leaves_a_covariates_evidence_alone():
    table, pair = ll.Table(COUNTS, covariates={"x": SCORES}), ["A + B", "A + B + x"]
    found = [
        ll.model_probabilities(ll.average(table, space, **QUICK))["probability"][pair]
        for space in (pair, [*pair, "1"])
    ]
    np.testing.assert_allclose(*(each / each.sum() for each in found), rtol=1e-3)


def test_a_model_with_other_values_of_a_covariate_is_refused():
    table, other = (ll.Table(COUNTS, covariates={"x": x}) for x in (SCORES, SCORES**2))
    models = {
        "own": ll.poisson_model(table, "A + B + x"),
        "other": ll.poisson_model(other, "A + B + x"),
    }
    with pytest.raises(ValueError, match="other covariates"):
        ll.average(table, models, draws=50, random_seed=1, progressbar=False)


def test_a_loose_target_does_not_upset_the_check_of_a_jump():
    table = ll.Table([[300, 20], [10, 450]])
    idata = ll.average(table, method="jump", target_mcse=0.3, random_seed=1, progressbar=False)
    assert ll.inclusion_probabilities(idata).loc["A:B", "probability"] == 1


def test_there_is_no_deviance_if_nobody_gave_every_answer():
    rows = [(a, b, None) for a in "ny" for b in "ny"] + [(None, b, c) for b in "ny" for c in "ny"]
    table = ll.Table(pd.DataFrame(rows * 5, columns=list("ABC")), missing="at_random")
    with pytest.raises(ValueError, match="No unit has every answer"):
        ll.maximum_likelihood(ll.poisson_model(table, "A + B + C"))
