"""`ci_prob=` reaches every interval of a call, and no other call."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_base import rc_context, rcParams
from matplotlib import rcParams as style

import loglin_pymc as ll
from loglin_pymc.display.plots.canvas import as_image

PROBABILITIES = [0.5, 0.98] * 20


def test_summaries_from_two_threads_each_get_their_own_interval():
    rng = np.random.default_rng(0)
    grid = rng.permuted(np.tile(np.linspace(0, 1, 4001), (40, 1)), axis=1)
    draws = xr.DataArray(grid.T[None], dims=["chain", "draw", "entry"])
    before = dict(rcParams)
    with ThreadPoolExecutor(2) as pool:
        frames = list(pool.map(partial(ll.summary, draws), PROBABILITIES))
    for frame, wanted in zip(frames, PROBABILITIES, strict=True):
        assert np.allclose(frame["upper"] - frame["lower"], wanted, atol=1e-3)
    assert dict(rcParams) == before


def test_reports_from_two_threads_are_those_of_one(lists):
    def page(ci_prob):
        return ll.report(lists, ci_prob=ci_prob, progressbar=False).to_html()

    before, alone = style.copy(), [page(0.5), page(0.98)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(page, [0.5, 0.98])) == alone
    assert "50% interval" in alone[0]
    assert "50%" not in alone[1].partition("</style>")[2]
    assert style == before


def drawn(plot):
    return lambda idata, **keywords: as_image(lambda ax: plot(idata, ax=ax, **keywords))[0]


def sensitivity(_, **keywords):
    table = ll.Table([[0, 200], [300, 600]], unobserved={"A": 0, "B": 0})
    size = partial(ll.population_size, random_seed=1)
    return ll.prior_sensitivity(table, [1], estimate=size, draws=100, random_seed=1, **keywords)


def report(idata, **keywords):
    return ll.report(idata, **keywords).to_html()


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (ll.coefficients, "ucb"),
        (ll.odds_ratio_summary, "ucb"),
        (partial(ll.odds_ratio_summary, a="Admit", b="Gender"), "ucb"),
        (ll.fitted_counts, "ucb"),
        (ll.departures, "ucb"),
        (lambda idata, **keywords: ll.prior_posterior(idata, **keywords).attrs, "ucb"),
        (ll.population_summary, "lists"),
        (ll.population_summary, "hostile"),
        (sensitivity, "lists"),
        (drawn(partial(ll.plot_odds_ratios, a="Admit", b="Gender", given="Dept")), "ucb"),
        (drawn(ll.plot_fit), "ucb"),
        (drawn(ll.plot_mosaic), "ucb"),
        (drawn(ll.plot_prior_posterior), "ucb"),
        (drawn(ll.plot_population), "lists"),
        (drawn(ll.plot_population), "hostile"),
        (report, "ucb"),
    ],
)
def test_the_keyword_does_all_that_the_setting_of_arviz_does(call, result, request):
    idata = request.getfixturevalue(result)

    def found(setting, **keywords):
        with rc_context({"stats.ci_prob": setting}):
            answer = call(idata, **keywords)
        return answer.to_csv() if isinstance(answer, pd.DataFrame) else answer

    assert found(0.5, ci_prob=0.95) == found(0.95) != found(0.5)
