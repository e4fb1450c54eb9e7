"""Several tables in one PyMC model, and PyMC variables as offsets and prior means."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import loglin_pymc as ll
from tests.tables import QUIET, mean_and_error

YEARS = {"2019": [[30, 20], [22, 31]], "2020": [[41, 12], [25, 30]], "2021": [[18, 19], [20, 26]]}
ONE = {"cores": 1, "chains": 2, **QUIET}


def agree(ours, theirs):
    (mean, error), (other, other_error) = map(mean_and_error, (ours, theirs))
    return (abs(mean.values - other.values) < 4 * np.hypot(error.values, other_error.values)).all()


@pytest.fixture(scope="module")
def years():
    """One year has the Poisson form, whose flat φ the evidence must allow for."""
    with pm.Model() as model:
        prior = ll.NormalPrior(scale=pm.LogNormal("scale", 0, 0.5))
        for year, counts in YEARS.items():
            with pm.Model(year):
                factory = ll.poisson_model if year == "2020" else ll.multinomial_model
                factory(ll.Table(counts, fixed="A"), "A*B", prior)
    return model, ll.sample(model, draws=2000, **ONE)


def test_each_year_matches_the_model_written_by_hand(years):
    counts = np.array([*YEARS.values()])
    with pm.Model() as by_hand:
        scale = pm.LogNormal("scale", 0, 0.5)
        level, ratio = (
            pm.Normal("level", 0, 2 * scale, shape=3),
            pm.Normal("ratio", 0, scale, shape=3),
        )
        logits = level[:, None] + ratio[:, None] * np.array([0.5, -0.5])
        pm.Binomial("y", counts.sum(axis=2), logit_p=logits, observed=counts[..., 0])
    theirs = ll.sample(by_hand, draws=2000, **ONE).posterior
    assert agree(years[1].posterior["scale"], theirs["scale"])
    for k, year in enumerate(YEARS):
        ratios = np.log(ll.odds_ratios(ll.submodel(years[1], int(year)), "A", "B")).squeeze()
        assert agree(ratios, theirs["ratio"][..., k])
        assert agree(ratios**2, theirs["ratio"][..., k] ** 2)


def evidence_by_quadrature(tables):
    grid, scales = np.linspace(-4, 4, 321), np.exp(logs := np.linspace(-2.5, 2.5, 101))
    levels, ratios = (stats.norm.pdf(grid, 0, k * scales[:, None]) / 40 for k in (2, 1))
    total = stats.norm.pdf(logs, 0, 0.5) / 20
    for (a, b), (c, d) in tables:
        first, second = (expit(grid[:, None] + sign * grid / 2) for sign in (1, -1))
        chances = stats.binom.pmf(a, a + b, first) * stats.binom.pmf(c, c + d, second)
        total = total * (levels @ chances * ratios).sum(axis=1)
    return np.log(total.sum())


def test_the_evidence_matches_quadrature(years):
    found = ll.log_marginal_likelihood(*years, random_seed=1)
    assert found.value == pytest.approx(evidence_by_quadrature(YEARS.values()), abs=4 * found.mcse)
    stacked = ll.Table([*YEARS.values()], fixed=["A", "B"])
    assert ll.bayes_factor(found, ll.poisson_model(stacked, "C"), random_seed=1).log > 0
    with pytest.raises(ValueError, match="different data"):
        ll.bayes_factor(found, ll.poisson_model(ll.Table(YEARS["2019"], fixed="A"), "B"))


def test_all_years_are_left_out_together_and_pair_up_with_one_table(years):
    whole = ll.loo(years[1])
    assert whole.elpd == pytest.approx(sum(ll.loo(ll.submodel(years[1], y)).elpd for y in YEARS))
    stacked = ll.Table([*YEARS.values()], factors=["year", "A", "B"], fixed=["year", "A"])
    apart = ll.loo(ll.sample(ll.poisson_model(stacked, "year*A*B"), **ONE))
    assert abs(whole.elpd_i - apart.elpd_i).max() < 0.2 < whole.elpd_i.std()
    assert len(az.compare({"shared": whole, "apart": apart})) == 2


def test_a_submodel_is_a_result_like_any_other(years, tmp_path):
    model, idata = years
    idata = idata.copy()
    idata["prior"] = ll.sample_prior(model, random_seed=1)["prior"]
    idata.to_netcdf(tmp_path / "all.nc", engine="h5netcdf")
    ll.save(ll.submodel(idata, "2020"), tmp_path / "one.nc")
    one = ll.load(tmp_path / "one.nc")
    assert one.observed_data["y"].values.tolist() == [41, 12, 25, 30]
    assert (
        one.posterior_predictive["y"].sel(observed_cell=["1, 0", "1, 1"]).sum(axis=2) == 55
    ).all()
    assert ll.check_fit(one, random_seed=1).p_values["p_value"].between(0.1, 0.9).all()
    assert ll.prior_posterior(one).notna().all(axis=None)
    assert "odds" in str(ll.report(one))


def test_tables_of_other_shapes_keep_their_own_dims():
    with pm.Model() as model:
        with pm.Model("France"), pm.Model("2020") as inner:
            ll.poisson_model(ll.Table([[3, 4], [5, 6]]), "A*B")
        with pm.Model("Spain"):
            ll.dirichlet_model(ll.Table([[3, 4, 1], [5, 6, 2]]))
        ll.multinomial_model(ll.Table([[1, 2], [3, 4]]), "A*B")
        with pytest.raises(ValueError, match="of its own"):
            ll.poisson_model(ll.Table([1, 2]), "A")
    prior = ll.sample_prior(model, draws=10, random_seed=1)
    assert prior.prior["Spain::pi"].dims[2:] == ("A", "Spain::B")
    assert ll.probabilities(ll.submodel(prior, "Spain"), group="prior").shape == (1, 10, 2, 3)
    assert ll.submodel(prior, "France::2020").observed_data["y"].sum() == 18
    with pytest.raises(ValueError, match="outermost"):
        ll.sample(inner)


def test_errors_say_which_call_to_make(years):
    with pytest.raises(ValueError, match=r"ll.submodel\(idata, '20"):
        ll.odds_ratios(years[1], "A", "B")
    with pytest.raises(ValueError, match="Choose from: 2019, 2020, 2021"):
        ll.submodel(years[1], "1999")
    with pytest.raises(ValueError, match="no submodel"):
        ll.submodel(ll.submodel(years[1], "2020"), "2020")


def test_a_doubtful_exposure_widens_the_rate_ratio():
    """With flat terms, the means are two gammas, and the exposure keeps its prior."""
    frame = pd.DataFrame({"group": ["b", "a", "b"], "deaths": [25, 40, 35]})
    with pm.Model() as model:
        years = pm.math.stack([100, pm.LogNormal("years", np.log(500), 0.3), 200])
        table = ll.Table(frame, counts="deaths", exposure=years)
        ll.poisson_model(table, "group", ll.NormalPrior(np.inf))
    idata, rng = ll.sample(model, draws=2000, **ONE), np.random.default_rng(0)
    rates = ll.rates(idata, "group")
    ratios = np.log(rates.sel(group="b") / rates.sel(group="a"))
    exact = ratios.copy(
        data=np.log(rng.gamma(60, 1 / 300, (2, 2000)) / rng.gamma(40, 1 / 500, (2, 2000)))
    )
    exact += rng.normal(0, 0.3, exact.shape)
    assert agree(ratios, exact)
    assert agree((ratios - 0.9) ** 2, (exact - 0.9) ** 2)
    np.testing.assert_allclose(abs(np.log(ll.rate_ratios(idata, "group")).squeeze()), abs(ratios))
    lean = idata.copy()
    lean["posterior"] = idata["posterior"].to_dataset().drop_vars(["pi", "mu"])
    np.testing.assert_allclose(ll.probabilities(lean), idata.posterior["pi"])
    with pytest.raises(ValueError, match=r"needs a pm\.Model"):
        ll.average(table)


@pytest.mark.parametrize("zeros", [None, np.eye(3, dtype=bool)])
def test_variables_give_the_density_that_their_values_would(zeros):
    counts, rng = [[0, 12, 5], [9, 0, 14], [4, 11, 0]], np.random.default_rng(0)
    guess, offset = rng.uniform(1, 3, (3, 3)), rng.normal(size=3) + np.zeros((3, 1))

    def density(guess, offset, **point):
        table = ll.Table(counts, structural_zeros=zeros, offset=offset)
        model = ll.multinomial_model(table, "A + B", ll.NormalPrior(mean=guess))
        return model.logp().eval({model.value_vars[0]: np.arange(4) / 5}, mode="FAST_COMPILE")

    with pm.Model():
        random_mean = density(pm.Data("guess", guess), offset)
    with pm.Model():
        random_offset = density(None, pm.Data("offset", offset[0]))
    assert random_mean == pytest.approx(density(guess, offset))
    assert random_offset == pytest.approx(density(None, offset))


def test_variables_that_cannot_serve_are_refused():
    table = ll.Table([3, 5, 4])
    with pm.Model():
        logs = pm.Normal("logs", shape=3)
        with pytest.raises(ValueError, match=r"pm\.math\.exp"):
            ll.poisson_model(table, "A", ll.NormalPrior(mean=logs))
        with pytest.raises(ValueError, match="has shape"):
            ll.poisson_model(table, "A", ll.NormalPrior(mean=pm.math.exp(logs[:2])))
        with pytest.raises(ValueError, match="has shape"):
            ll.Table([3, 5, 4], offset=logs[:2])
        with pytest.raises(ValueError, match="same order"):
            pm.modelcontext(None).add_coord("B", [2, 1, 0])
            turned = ll.Table([3, 5, 4], factors="B")
            ll.poisson_model(turned, "B", ll.NormalPrior(mean=pm.math.exp(logs)))
        with pytest.raises(ValueError, match="as offset="):
            ll.poisson_model(ll.Table([3, 5, 4], exposure=logs), "A")
    with pytest.raises(ValueError, match="not in this model"):
        ll.poisson_model(ll.Table([3, 5, 4], offset=logs), "A")
