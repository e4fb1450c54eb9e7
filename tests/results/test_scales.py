"""Results that need the order of levels, and margins that are shares."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.inter_rater import cohens_kappa

import loglin_pymc as ll
from tests.tables import QUIET

RATERS = ("r1", "r2")
WORDS = ["low", "medium", "high"]


def rated(counts, levels, symmetry=None):
    index = pd.MultiIndex.from_product([levels] * 2, names=RATERS)
    table = ll.Table(index.repeat(np.ravel(counts)).to_frame(index=False), symmetry=symmetry)
    return ll.average(table, draws=250, **QUIET)


def test_text_has_no_order_until_it_is_given_one(tmp_path):
    counts = np.array([[60, 20, 1], [18, 50, 22], [1, 19, 59]])
    ll.save(rated(counts, WORDS), tmp_path / "r.nc")
    idata = ll.load(tmp_path / "r.nc")
    with pytest.raises(ValueError, match=r"needs the order.*\('r1', 'r2'\): ll.Square"):
        ll.kappa(idata, *RATERS, "quadratic")
    with pytest.raises(ValueError, match=r"needs the order.*'r1': ll.Ordinal"):
        ll.odds_ratios(idata, *RATERS, reference="previous")
    for symmetry in {RATERS: ll.Square(WORDS)}, {"r2": ll.Ordinal(WORDS)}:
        found = ll.kappa(rated(counts, WORDS, symmetry), *RATERS, "quadratic").median()
        classical = cohens_kappa(counts, wt="quadratic")
        assert found == pytest.approx(classical.kappa, abs=classical.std_kappa)


def test_kappa_uses_the_scores(tmp_path):
    counts, scores = np.array([[70, 35, 2], [35, 70, 4], [2, 4, 28]]), np.array([1, 2, 5])
    with pytest.raises(ValueError, match=r"spacing of 1, 2, 5 is in doubt"):
        ll.kappa(rated(counts, scores), *RATERS, "quadratic")
    cases = [
        ({RATERS: ll.Square({1: 1, 2: 2, 5: 5})}, scores),
        (ll.Ordinal(), scores),
        ({RATERS: ll.Square([1, 2, 5])}, np.arange(3)),
    ]
    for symmetry, spacing in cases:
        ll.save(idata := rated(counts, scores, symmetry), tmp_path / "r.nc")
        first = idata["posterior"]["pi"].values[0, 0]
        expected = cohens_kappa(first, weights=(spacing[:, None] - spacing) ** 2.0).kappa
        found = ll.kappa(ll.load(tmp_path / "r.nc"), *RATERS, "quadratic")
        assert found[0, 0] == pytest.approx(expected)


def test_a_trend_is_along_the_declared_scores():
    counts = pd.DataFrame([[900, 100], [850, 150], [500, 500]], WORDS, ["no", "yes"])
    counts = counts.rename_axis(index="dose", columns="ill")
    scores, texts = dict(zip(WORDS, [0, 1, 5], strict=True)), []
    for frame, levels in (counts, scores), (counts.rename(index=scores), None):
        table = ll.Table(frame, fixed="dose", symmetry={"dose": ll.Ordinal(levels)})
        text = " ".join(str(ll.report(ll.average(table, draws=100, **QUIET))).split())
        texts.append(text[text.index("per unit") :][:30])
    assert texts[0] == texts[1]


@pytest.mark.parametrize("whole", [1, 100])
def test_margins_may_be_shares(whole):
    idata = ll.average(ll.Table([[120, 80], [50, 150]]), draws=100, **QUIET)
    a, b = (
        pd.Series([share, 1 - share], pd.Index([0, 1], name=name)) * whole
        for name, share in (("A", 0.51), ("B", 0.3))
    )
    raked = ll.predict_population(idata, [a, b], **QUIET)
    np.testing.assert_allclose(ll.probabilities(raked, "A").sel(A=0), 0.51)
    np.testing.assert_allclose(ll.probabilities(raked, "B").sel(B=0), 0.3)
    ratios = (ll.odds_ratios(each, "A", "B") for each in (raked, idata))
    np.testing.assert_allclose(*ratios, rtol=1e-4)
    assert "given as shares" in str(ll.report(raked, progressbar=False))
    with pytest.raises(ValueError, match="were shares"):
        ll.population_summary(raked)
    alone = ll.predict_population(idata, a, **QUIET)["predictions"]["population"]
    np.testing.assert_allclose(alone.sum("B").sel(A=0), 0.51)
    sized = ll.predict_population(idata, [a, b * 9000 / whole], **QUIET)
    np.testing.assert_allclose(sized["predictions"]["population"].sum("B").sel(A=0), 4590)
