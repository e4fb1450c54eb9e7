"""Answers that may be wrong, against Rogan and Gladen's correction of Dirichlet draws."""

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll
from tests.tables import QUIET, same_quantiles

RNG = np.random.default_rng(0)
TESTED = pd.DataFrame({"group": [*"aabb"], "test": ["neg", "pos"] * 2, "n": [1400, 600, 900, 1100]})
KNOWN = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], ["neg", "pos"], ["neg", "pos"])
STUDY = (200 * KNOWN).round()
WIDE = {"prior": ll.NormalPrior(scale=10), "cores": 1, **QUIET}


def corrected(groups, matrix, size=200_000):
    """By group, draws of the true shares p for which p × matrix has the recorded ones.

    The Dirichlet's prior is flat in the recorded log odds, and is reweighted to the true ones.
    """
    recorded = np.stack([RNG.dirichlet(counts, size) for counts in groups], axis=1)
    if (matrix := matrix.to_numpy()).max() > 1:
        matrix = np.stack([RNG.dirichlet(row + 0.5, size) for row in matrix], axis=1)
    true = recorded @ np.linalg.inv(matrix)
    weights = (recorded / true).prod(axis=(1, 2)) / np.linalg.det(matrix) ** len(groups)
    return RNG.choice(true, size // 2, p=weights / weights.sum())


@pytest.mark.parametrize("matrix", [KNOWN, STUDY], ids=["known", "validated"])
@pytest.mark.parametrize("method", ["bridge", "jump"])
def test_shares_are_those_of_the_closed_form(matrix, method):
    table = ll.Table(TESTED, counts="n", fixed="group", misclassified={"test": matrix})
    shares = ll.probabilities(ll.average(table, method=method, **WIDE), "test", "group")
    exact = corrected([[1400, 600], [900, 1100]], matrix)
    same_quantiles(shares.sel(test="pos", group="a"), exact[:, 0, 1])
    same_quantiles(shares.sel(test="pos", group="b"), exact[:, 1, 1])


def test_a_small_study_keeps_a_huge_sample_unsure():
    counts = pd.Series([520_000, 300_000, 200_000], pd.Index([*"xyz"], name="code"))
    study = pd.DataFrame(
        300 * np.eye(3) + [[0, 30, 9], [20, 0, 25], [5, 40, 0]], [*"xyz"], [*"xyz"]
    )
    idata = ll.average(ll.Table(counts, misclassified={"code": study}), ["code"], **WIDE)
    same_quantiles(ll.probabilities(idata).sel(code="y"), corrected([counts], study)[:, 0, 1])


def test_weights_that_depend_on_the_recorded_answer():
    """Positives were sampled at four times the rate."""
    sample = pd.DataFrame({"test": ["neg", "pos"], "n": [700, 1200], "w": [4, 1]})
    table = ll.Table(sample, counts="n", weights="w", misclassified={"test": KNOWN})
    share = ll.probabilities(ll.average(table, ["test"], **WIDE)).sel(test="pos")
    error = np.sqrt(700 * (4 * 0.3) ** 2 + 1200 * 0.7**2) / 4000 / 0.7  # by linearisation
    assert share.mean() == pytest.approx((0.3 - 0.1) / 0.7, abs=error / 5)
    assert share.std() == pytest.approx(error, rel=0.15)


def test_true_levels_may_differ_from_those_recorded_and_survive_saving(tmp_path):
    matrix = {"well": {"neg": 80, "unclear": 15, "pos": 5}, "ill": {"pos": 70, "unclear": 30}}
    counts = pd.DataFrame({"test": ["pos", "neg", "unclear", None], "n": [2450, 5600, 1950, 500]})
    table = ll.Table(counts, counts="n", missing="at_random", misclassified={"test": matrix})
    assert table.counts.to_series().to_dict() == {"neg": 5600, "unclear": 1950, "pos": 2450}
    ll.save(ll.average(table, ["test"], draws=200, **WIDE), tmp_path / "saved.nc")
    idata = ll.load(tmp_path / "saved.nc")
    ill = ll.summary(ll.probabilities(idata)).loc["ill"]
    assert ill["lower"] < 0.3 < ill["upper"]
    assert "from a validation study of 200" in " ".join(str(ll.report(idata)).split())
    census = ll.predict_population(idata, 10_500, random_seed=1).predictions["population"]
    assert census.sel(test="ill").std() > 0.8 * 10_500 * ll.probabilities(idata)[..., 0].std()


def test_a_recorded_answer_may_lie_in_a_structural_zero():
    impossible = {"group": "a", "test": "pos"}
    table = ll.Table(TESTED, counts="n", structural_zeros=impossible, misclassified={"test": KNOWN})
    assert table.cells.observations.map.toarray()[:2].tolist() == [[0.9, 0, 0, 0], [0.1, 0, 0, 0]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"misclassified": {"tset": KNOWN}}, "Did you mean 'test'"),
        ({"misclassified": {"test": KNOWN.T}}, "may need transposing"),
        ({"misclassified": {"test": np.eye(3)}}, "each recorded level: neg, pos"),
        ({"misclassified": {"test": KNOWN[["neg"]]}}, "each recorded level: neg, pos"),
        ({"misclassified": {"test": [[5, 5], [9, 9]]}}, "no data can tell"),
        ({"misclassified": {"test": [[5, -1], [1, 9]]}}, "from 0 up"),
        ({"misclassified": {"test": KNOWN}, "fixed": "test"}, "misclassified and fixed"),
        ({"misclassified": {"test": KNOWN}, "exposure": [1, 2, 3, 4]}, "exposure= cannot go"),
    ],
)
def test_bad_matrices_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        ll.Table(TESTED, counts="n", **keywords)
