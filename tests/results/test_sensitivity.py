import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll

TABLE = ll.Table([[30, 20], [60, 15]], fixed="A")
QUICK = {"draws": 10, "random_seed": 1, "progressbar": False}


def test_the_default_scales_surround_the_default_prior():
    frame = ll.prior_sensitivity(TABLE, **QUICK)
    probability = frame["probability"].xs("A:B", level="term")
    assert probability.index.tolist() == [0.375, 0.75, 1.5, 3, 6]
    assert np.log(probability[1.5] / (1 - probability[1.5])) == pytest.approx(1.432, abs=0.01)
    assert probability[1.5] > probability[3.0] > probability[6.0]
    assert (frame["mcse"].xs("A:B", level="term") > 0).all()
    assert frame.attrs["held"] == ["B"]


@pytest.mark.parametrize(
    "prior",
    [
        lambda scale: ll.NormalPrior({"B": np.inf}, scale=scale),
        lambda scale: ll.ScaledPrior(ll.NormalPrior(scale=scale), df=5),
    ],
)
def test_a_given_prior_keeps_its_other_settings(prior):
    frame = ll.prior_sensitivity(TABLE, [0.5], prior=prior(2), model_prior=0.2, **QUICK)
    direct = ll.average(TABLE, prior=prior(0.5), model_prior=0.2, **QUICK)
    pd.testing.assert_frame_equal(frame.loc[0.5], ll.inclusion_probabilities(direct))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"prior": ll.NormalPrior.unit_information()}, "no scale to vary"),
        ({"prior": ll.ScaledPrior(ll.NormalPrior(2.0))}, "no scale to vary"),
        ({"method": "bic"}, "ignores the prior"),
        ({"space": {"name": None}}, "its own priors"),
        ({"scales": []}, "empty"),
        ({"scales": 2}, "a list of numbers"),
        ({"scales": [1, -1]}, "must be positive"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ll.prior_sensitivity(TABLE, **keywords)
