import numpy as np
import pytest
import xarray as xr

import loglin_pymc as ll
from tests.tables import DRAWS, QUIET, shipped

TABLE = shipped("ucb", fixed=["Gender", "Dept"])


@pytest.fixture(scope="module")
def averaged():
    return ll.average(TABLE, draws=500, **QUIET)


def test_probabilities_against_plain_sums(averaged):
    sizes, pi = TABLE.counts.sum("Admit"), averaged.posterior.pi
    joint = pi * sizes / sizes.sum()
    pooled = (pi * sizes.sum("Gender") / sizes.sum()).sum("Dept")
    for found, expected in [
        (ll.probabilities(averaged), joint),
        (ll.probabilities(averaged, ["Dept", "Admit"]), joint.sum("Gender")),
        (ll.probabilities(averaged, given=["Gender", "Dept"]), pi),
        (
            ll.probabilities(averaged, "Admit", "Gender"),
            joint.sum("Dept") / joint.sum(["Dept", "Admit"]),
        ),
        (ll.probabilities(averaged, "Admit", "Gender", adjust="Dept"), pooled),
    ]:
        xr.testing.assert_allclose(found, expected.transpose(*found.dims))


def test_odds_ratios_are_exactly_one_where_the_model_says_so(averaged):
    absent = averaged.posterior.included.sel(term="Admit:Gender") == 0
    by_department = ll.odds_ratios(averaged, "Admit", "Gender", "Dept")
    adjusted = ll.odds_ratios(averaged, "Admit", "Gender", adjust="Dept")
    assert ((adjusted == 1) == absent).all()
    assert ((by_department == 1) == absent).all()
    assert adjusted.Gender.item() == "Female vs Male"


def test_the_marginal_odds_ratio_weighs_strata_by_their_size():
    idata = ll.sample(ll.poisson_model(TABLE, "Admit*Gender*Dept"), **QUIET)
    assert ll.odds_ratios(idata, "Admit", "Gender").median() == pytest.approx(1.84, abs=0.03)


def test_swapping_two_levels_inverts_the_ratio_and_its_label():
    counts = shipped("lang").counts.assign_coords(group=["new", "old"])
    first, second = (
        ll.odds_ratios(
            ll.sample(ll.poisson_model(ll.Table(c), "group*outcome"), **QUIET), "group", "outcome"
        )
        for c in (counts, counts[::-1])
    )
    assert (first.group.item(), second.group.item()) == ("old vs new", "new vs old")
    assert np.log(first).mean().item() == pytest.approx(
        -np.log(second).mean().item(), abs=4 * 0.4 / np.sqrt(1000)
    )


def test_with_offsets_the_ratios_are_of_rates():
    table = ll.Table([[10, 20], [30, 5]], offset=np.log([[1, 2], [7, 1]]))
    assert (
        ll.odds_ratios(ll.sample(ll.poisson_model(table, "A + B"), **QUIET), "A", "B") == 1
    ).all()


def test_coefficients_alone_or_stacked_draws_give_the_same(averaged):
    expected, lean = ll.probabilities(averaged, "Admit", "Dept"), averaged.copy()
    lean["posterior"] = averaged.posterior.to_dataset().drop_vars("pi")
    xr.testing.assert_allclose(ll.probabilities(lean, "Admit", "Dept"), expected)
    thinned = averaged.isel(draw=slice(None, None, 7))
    xr.testing.assert_allclose(ll.probabilities(thinned, "Admit", "Dept"), expected[:, ::7])


def test_a_large_table_keeps_only_its_coefficients():
    counts = np.random.default_rng(0).poisson(2, (2,) * 14)
    idata = ll.sample(
        ll.poisson_model(ll.Table(counts), "A*B", ll.NormalPrior()), draws=600, **QUIET
    )
    assert set(idata.posterior) == {"beta", "phi"}
    margin = ll.probabilities(idata, ["A", "B"], progressbar=False).mean(DRAWS)
    np.testing.assert_allclose(
        margin, counts.reshape(2, 2, -1).sum(axis=2) / counts.sum(), atol=3e-4
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda idata: ll.probabilities(idata, "admit"), "Did you mean 'Admit'"),
        (lambda idata: ll.probabilities(idata, "Admit", "Admit"), "only once"),
        (
            lambda idata: ll.odds_ratios(idata, "Admit", "Dept", group="predictions"),
            "predict_population",
        ),
        (lambda idata: ll.probabilities(idata["posterior"]), "whole result"),
        (lambda idata: ll.probabilities(idata.sel(Dept=["A", "B"])), "was cut"),
        (lambda idata: ll.probabilities(idata.sel(Dept="A")), "was cut"),
        (lambda idata: ll.probabilities(idata.isel(Admit=[1, 0])), "reordered"),
        (lambda idata: ll.probabilities(idata.isel(draw=slice(0))), "no draws"),
    ],
)
def test_a_bad_request_is_explained(averaged, call, message):
    with pytest.raises(ValueError, match=message):
        call(averaged)
