"""The grid, the observations and the design, whether or not the cells are listed."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import loglin_pymc as ll
from loglin_pymc.table.cells import Cells
from loglin_pymc.table.units import as_rows


def units(factors, size=240):
    """Twelve clusters in three strata. Every cluster has the same number of units."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(size, factors))).add_prefix("q")
    return frame.assign(w=rng.lognormal(size=size), psu=frame.index % 12, s=frame.index % 3)


def test_complete_rows_have_no_map():
    seen = ll.Table(np.ones([2] * 10, int)).cells.observations
    assert seen.map.shape == (0, 1024)
    assert seen.by_class.sum() == 1024


@pytest.mark.parametrize("factors", [3, 24])
def test_independent_units_have_the_same_covariance_on_any_grid(factors):
    frame = units(factors).drop(columns=["psu", "s"])
    cells = ll.Table(frame, weights="w").cells
    assert cells.grid.listed == (factors == 3)
    codes = np.indices(cells.shape).reshape(3, -1).T if factors == 3 else cells.codes
    scores = frame.drop(columns="w").to_numpy() * (frame[["w"]] / frame["w"].mean()).to_numpy()
    found = cells.design.covariance(csr_array(codes.astype(float)), exact=True)
    assert found == pytest.approx(len(scores) * np.cov(scores.T), rel=1e-5)


def test_clusters_give_the_variance_between_their_totals():
    frame = units(3).assign(w=1.0)
    cells = ll.Table(frame, weights="w", clusters="psu", strata="s").cells
    totals = frame.groupby(["s", "psu"])[["q0", "q1", "q2"]].sum()
    expected = sum(4 * own.cov().to_numpy() for _, own in totals.groupby("s"))
    scores = csr_array(np.indices(cells.shape).reshape(3, -1).T.astype(float))
    assert cells.design.covariance(scores, exact=True) == pytest.approx(expected)


def test_a_saved_design_does_not_pass_its_clusters_for_independent_units():
    frame = units(3).assign(q0=lambda f: f["psu"] % 2)
    table = ll.Table(frame, weights="w", clusters="psu", strata="s")
    saved = ll.average(table, ["q0 + q1 + q2"], draws=50, random_seed=1).constant_data.to_dataset()
    ours, theirs = (
        c.design.covariance(np.eye(8)) for c in (Cells.from_dataset(saved), table.cells)
    )
    assert ours == pytest.approx(theirs)


@pytest.mark.parametrize("factors", [3, 24])
def test_rows_and_weights_survive_saving_and_unlisting(factors):
    frame = units(factors).drop(columns=["psu", "s"])
    frame["q1"] = frame["q1"].where(frame.index % 5 > 0)
    cells = ll.Table(frame, weights="w", missing="at_random").cells
    rows = as_rows(Cells.from_dataset(cells.to_dataset()))
    assert not rows.grid.listed
    assert rows.observations.counts[rows.incomplete].sum() == 48
    share = rows.weights @ rows.codes[:, 0] / 240
    assert share == pytest.approx(np.average(frame["q0"], weights=frame["w"]), rel=1e-6)
    with pytest.raises(ValueError, match="needs every cell"):
        _ = rows.counts
