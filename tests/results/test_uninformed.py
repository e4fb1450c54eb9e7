"""Estimates that no observed answer informs are marked wherever they are shown."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import loglin_pymc as ll
from tests.tables import QUIET

MARK = "rests on no answer"
CITIES = pd.DataFrame(
    [(city, answer, n) for city in "ABCD" for answer, n in (("no", 3500), ("yes", 1500))]
    + [("E", None, 5000), ("A", None, 40)],
    columns=["city", "smokes", "n"],
)


@pytest.fixture(scope="module")
def cities():
    table = ll.Table(CITIES, counts="n", missing="at_random", skipped={})
    return ll.average(table, draws=200, **QUIET)


def marked(frame):
    return frame.index[frame["uninformed"]].tolist()


def test_summaries_mark_the_silent_city_alone(cities):
    shares = ll.probabilities(cities, "smokes", "city")
    assert marked(ll.summary(shares)) == [("no", "E"), ("yes", "E")]
    assert marked(ll.summary(100 * shares.sel(smokes="yes"))) == ["E"]
    assert marked(ll.summary(shares.sel(smokes="yes", city="E"))) == ["probability"]
    assert "uninformed" not in ll.summary(shares.sel(city="A"))
    assert "uninformed" not in ll.summary(ll.probabilities(cities, "city"))
    risks = ll.risk_ratios(cities, "smokes", "city").sel(smokes="yes")
    assert marked(ll.summary(risks)) == ["E vs A"]
    assert ll.odds_ratio_summary(cities, "smokes", "city", reference={"city": "E"}).uninformed.all()
    assert marked(ll.coefficients(cities)) == ["city: E vs A × smokes: yes vs no"]
    assert marked(ll.fitted_counts(cities)) == [("E", "no"), ("E", "yes")]


def test_plots_and_the_report_mark_it(cities):
    predicted = ll.predict_population(cities, 100_000, random_seed=1)
    plots = [ll.plot_odds_ratios, ll.plot_fit, ll.plot_mosaic, ll.plot_population]
    for ax in [ll.plot_forest(ll.probabilities(cities)), *(plot(predicted) for plot in plots)]:
        ax.figure.canvas.draw()
        texts = [" ".join(each.get_text().split()) for each in ax.figure.findobj(plt.Text)]
        assert any(MARK in text for text in texts)
        plt.close(ax.figure)
    report = str(ll.report(predicted))
    assert "Nobody answered smokes where city is E" in " ".join(report.split())
    rows = [
        line.split()[:2] for line in report.splitlines() if line.startswith("  ") and MARK in line
    ]
    assert rows == [["city:", "E"], ["E", "no"], ["E", "yes"]]


def share_by_em(poll):
    """Of votes for independence, if answering is unrelated to that vote given the other answers."""
    columns = [poll[f].map({"yes": 0, "no": 1}) for f in ("independence", "secession", "attend")]
    codes = np.transpose([*columns, poll["answered"]]).astype(float)[:, :, None]
    fits, pi = (np.isnan(codes) | (codes == np.indices([2] * 4).reshape(4, -1))).all(1), np.ones(16)
    for _ in range(500):
        n = (pi * (poll["count"].to_numpy() / (fits @ pi) @ fits)).reshape(2, 4, 2)
        pi = (n.sum(2, keepdims=True) * n.sum(0) / n.sum((0, 2))[:, None] / n.sum()).ravel()
    return pi[:8].sum()


def test_a_column_that_says_who_answered_gets_an_answer():
    poll = pd.read_csv(ll.datasets.path("slovenia"))
    poll["answered"] = poll["independence"].notna()
    idata = ll.average(ll.Table(poll, counts="count", missing="at_random"), cores=1, **QUIET)
    assert idata.posterior.attrs["converged"]
    shares = ll.summary(ll.probabilities(idata, "independence", "answered").sel(independence="yes"))
    assert marked(shares) == ["False"]
    assert shares.loc["True", "median"] == pytest.approx(1599 / 1747, abs=0.003)
    overall = ll.probabilities(idata, "independence").sel(independence="yes").values
    assert overall.mean() == pytest.approx(share_by_em(poll), abs=overall.std() / 2)
    with pytest.raises(ValueError, match="NotAtRandom has no odds"):
        ll.average(ll.Table(poll, counts="count", missing=ll.NotAtRandom()))
    assert "Nobody answered independence where answered is False" in " ".join(
        str(ll.report(idata)).split()
    )


def test_a_wave_that_lacked_a_question_borrows_from_the_other():
    poll = pd.read_csv(ll.datasets.path("slovenia"))
    waves = pd.concat([poll.assign(wave=1), poll.assign(wave=2, independence=None)])
    table = ll.Table(waves, counts="count", missing="at_random", skipped={})
    idata = ll.average(table, draws=250, **QUIET)
    assert "independence:wave" in ll.inclusion_probabilities(idata).attrs["unidentified"]
    shares = ll.summary(ll.probabilities(idata, "independence", "wave").sel(independence="yes"))
    assert shares["uninformed"].tolist() == [False, True]
