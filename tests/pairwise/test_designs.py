"""Questionnaires under a survey's design."""

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll
from loglin_pymc.results.posterior import Posterior

RUN = {"random_seed": 1, "progressbar": False, "target_mcse": 0.04}


def coins(rng, rows, columns):
    return pd.DataFrame(rng.integers(0, 2, (rows, columns))).add_prefix("q")


def test_large_weights_do_not_hide_an_association():
    sizes = [150, 100, 75, 175]
    frame = coins(np.random.default_rng(1), 500, 17)
    frame["a"], frame["b"] = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], sizes, axis=1)
    idata = ll.average(ll.Table(frame.assign(w=100 - 99 * frame["b"]), weights="w"), **RUN)
    ratio, error = np.log(ll.odds_ratios(idata, "a", "b")), np.sqrt(np.sum(np.divide(1, sizes)))
    assert ll.associations(idata).loc[("a", "b"), "verdict"] == "found"
    assert ratio.mean() == pytest.approx(np.log(3.5), abs=0.4 * error)
    assert ratio.std() == pytest.approx(error, rel=0.15)


def test_blank_rows_add_nothing_to_the_effective_size():
    frame = coins(np.random.default_rng(1), 250, 24).reindex(range(1000))
    weighted = ll.Table(frame.assign(w=2), weights="w", missing="at_random")
    assert "effective sample size is about 250," in str(weighted)
    assert ll.Table(frame, missing="at_random").cells.effective_size == 250


def test_clusters_widen_what_they_should_and_make_no_association(tmp_path):
    rng, psu = np.random.default_rng(1), np.repeat(np.arange(40), 50)
    frame = coins(rng, 2000, 21).assign(psu=psu)
    frame["a"], frame["b"] = np.repeat([[0, 1, 0, 1], [0, 0, 1, 1]], [12, 8, 8, 12], axis=1)[:, psu]
    frame["q1"] = frame["q0"] ^ (rng.random(2000) < 0.35)
    table = ll.Table(frame, clusters="psu")
    ll.save(ll.average(table, draws=2500, **RUN), tmp_path / "saved.nc")
    idata, scores = ll.load(tmp_path / "saved.nc"), table.cells.codes[:, -3:]
    saved = Posterior.of(idata).cells.design
    assert saved.covariance(scores) == pytest.approx(table.cells.design.covariance(scores))
    assert ll.associations(idata).query("probability > 0.5").index.tolist() == [("q0", "q1")]
    for factor in ("a", "q5"):
        error = frame.groupby("psu")[factor].mean().sem()
        assert 0.85 < ll.probabilities(idata, factor).isel({factor: 1}).std() / error < 1.2
