"""ArviZ's own calls on our results. As everywhere in the tests, a warning is an error."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll
from tests.tables import DRAWS, QUIET, shipped

ONE = {"cores": 1, **QUIET}
EACH = pytest.mark.parametrize("kind", ["average", "model", "survey"])


def survey():
    """Those with A = 1 are sampled at a third of the rate, and clusters differ in B."""
    rng, cluster = np.random.default_rng(0), np.arange(900) // 15
    a = rng.random(900) < 0.3
    b = rng.random(900) < rng.uniform(0.2, 0.5, 60)[cluster] + 0.2 * a
    weights = (1 + 2 * a) * rng.lognormal(0, 0.4, 900)
    frame = pd.DataFrame({"A": a * 1, "B": b * 1, "weight": weights, "cluster": cluster})
    return ll.Table(frame, weights="weight", clusters="cluster")


@cache
def result(kind):
    if kind == "model":
        return ll.sample(ll.multinomial_model(shipped("lang", fixed="group"), "outcome"), **ONE)
    return ll.average(survey() if kind == "survey" else shipped("lang", fixed="group"), **ONE)


@EACH
def test_the_summary_is_short_and_has_no_gap(kind):
    frame = az.summary(result(kind))
    assert frame.notna().all(axis=None)
    assert len(frame) <= 8


def test_the_summary_leaves_out_a_term_that_no_draw_has():
    table = ll.Table(np.random.default_rng(0).poisson(200, (2,) * 5))
    idata = ll.average(table, method="simulated", model_prior=0.01, draws=100, **ONE)
    assert idata.posterior.sizes["coefficient"] < idata.constant_data.sizes["coefficient"]
    assert az.summary(idata).notna().all(axis=None)
    assert ll.odds_ratios(idata, "D", "E").median() == pytest.approx(1)
    with_cells = ll.sample(ll.poisson_model(table, "A + B + C + D + E"), **ONE)
    assert ll.loo(idata).elpd == pytest.approx(ll.loo(with_cells).elpd, abs=1)


@EACH
@pytest.mark.filterwarnings("ignore:Dataset.to_array")  # which ArviZ calls on any result
@pytest.mark.parametrize("plot", ["trace", "forest", "rank", "ppc_rootogram"])
def test_a_plot_draws(kind, plot):
    figure = getattr(az, f"plot_{plot}")(result(kind)).viz["figure"].item()
    assert any(ax.has_data() for ax in figure.axes)


@EACH
def test_replicates_are_labelled_and_lie_about_the_counts(kind):
    seen, drawn = result(kind).observed_data["y"], result(kind).posterior_predictive["y"]
    table = survey() if kind == "survey" else shipped("lang")
    counts = table.counts.to_series().rename(str)
    assert drawn.get_index("observed_cell").tolist() == [*map(", ".join, counts.index)]
    assert seen.values.tolist() == counts.tolist()
    assert (abs(drawn.mean(DRAWS) - seen) < 2 * drawn.std(DRAWS)).all()


@EACH
def test_loo_called_directly_says_what_to_call(kind):
    with pytest.raises(TypeError, match=r"Call ll\.loo\(idata\)"):
        az.loo(result(kind))


def test_compare_takes_an_average_and_a_model_and_a_survey_is_refused():
    found = az.compare({kind: ll.loo(result(kind)) for kind in ("model", "average")})
    assert found.index.tolist() == ["average", "model"]
    assert 1 < found.loc["model", "dse"] < 4
    with pytest.raises(ValueError, match=r"ll\.bayes_factor"):
        ll.loo(result("survey"))
