"""Where PyMC's conventions, or its draws, could pass for something that they are not."""

import threading

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

import loglin_pymc as ll
from loglin_pymc.infer import sampling
from loglin_pymc.infer.diagnostics import Mixing
from loglin_pymc.model.recognition import observations
from tests.tables import QUIET, shipped

HUGE = ll.Table([[5e9, 1e9], [1e9, 1e9]])


def test_no_count_is_narrowed():
    with ll.poisson_model(HUGE, "A*B") as model:
        pm.Deterministic("first", model["pi"][0, 0])
    idata = ll.sample(model, **QUIET)
    assert float(ll.odds_ratios(idata, "A", "B").mean()) == pytest.approx(5, abs=1e-3)
    assert float(idata.posterior["first"].mean()) == pytest.approx(5 / 8, abs=1e-4)
    assert "8,000,000,000" in str(ll.report(idata))
    assert ll.maximum_likelihood(model).deviance == pytest.approx(0, abs=1e-3)
    assert observations(ll.multinomial_model(HUGE, "A").copy())["y"].sum() == 8e9
    censored = ll.Table(HUGE.counts, censored={"A": 0, "B": 0})
    assert observations(ll.poisson_model(censored, "A"))["y_censored"] == 5e9


def test_single_precision_keeps_the_counts_or_refuses():
    with pytensor.config.change_flags(floatX="float32"):
        model = ll.poisson_model(ll.Table([[70_000, 3], [40_000, 5]]), "A*B")
        assert observations(model)["y"].tolist() == [70_000, 3, 40_000, 5]
        with pytest.raises(ValueError, match="floatX"):
            ll.poisson_model(ll.Table([2**24 + 1, 5]), "A")


def normal_mean(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), observed=y)
    return model


def test_draws_of_another_density_are_refused():
    model, other = normal_mean([0.5, 1.0]), normal_mean([0.5, 2.5])
    idata = pm.sample(model=model, chains=2, quiet=True, **QUIET)
    bare = xr.DataTree.from_dict({"posterior": idata["posterior"].to_dataset()})
    for draws in idata, bare:
        found = ll.log_marginal_likelihood(model, draws, random_seed=1)
        exact = -np.log(2 * np.pi * np.sqrt(3)) - (1.25 - 1.5**2 / 3) / 2
        assert found.value == pytest.approx(exact, abs=4 * found.mcse)
        with pytest.raises(ValueError, match="another model"):
            ll.log_marginal_likelihood(other, draws)
    with model:
        pm.Potential("later", -(model["mean"] ** 2) / 50)
    with pytest.raises(ValueError, match="edited after"):
        ll.log_marginal_likelihood(model, idata)


def test_a_factory_model_takes_nothing_from_the_draws_of_other_data():
    model = ll.poisson_model(shipped("lang"), "group")
    other = ll.sample(ll.poisson_model(HUGE, "A"), **QUIET)
    given, alone = (
        ll.log_marginal_likelihood(model, draws, random_seed=1) for draws in (other, None)
    )
    assert given.value == pytest.approx(alone.value, abs=4 * np.hypot(given.mcse, alone.mcse))


def test_evidence_of_different_things_is_not_compared():
    table = shipped("lang")
    y, models = table.counts.values.ravel(), {}
    for name, observe in {
        "poisson": lambda: pm.Poisson("y", pm.Exponential("mu", 0.03), observed=y),
        "longer": lambda: pm.Poisson("y", pm.Exponential("mu", 0.03), observed=[*y, 0]),
        "normal": lambda: pm.Normal("y", pm.Exponential("mu", 0.03), 20, observed=y),
        "rows": lambda: pm.Multinomial(
            "y", [50, 75], pm.Dirichlet("p", [1, 1]), observed=y.reshape(2, 2)
        ),
    }.items():
        with pm.Model() as models[name]:
            observe()
    models["factory"] = ll.poisson_model(table, "1")
    for first, second, why in [
        ("poisson", "factory", "same totals"),
        ("rows", "factory", "same totals"),
        ("poisson", "rows", "same totals"),
        ("poisson", "longer", "different data"),
        ("poisson", "normal", "density"),
    ]:
        with pytest.raises(ValueError, match=why):
            ll.bayes_factor(models[first], models[second])


@pytest.mark.parametrize("name", ["Circular", "Ordered", "Interval"])
def test_a_transform_that_would_bias_the_evidence_is_named(name):
    transforms = pm.distributions.transforms
    with pm.Model() as model:
        if name == "Circular":
            pm.VonMises("x", np.pi, 4)
        elif name == "Ordered":
            pm.Normal("x", shape=4, transform=transforms.ordered, initval=np.arange(4.0))
        else:
            pm.Normal("x", transform=transforms.Interval(-1, 1))
    with pytest.raises(ValueError, match=f"transform of x, {name}"):
        ll.log_marginal_likelihood(model)


def test_a_frozen_chain_is_not_converged():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 30))
    assert Mixing.of([draws], 0).converged
    draws[2, :, 17] = 0.01
    found = Mixing.of([draws], 0)
    assert not found.converged
    assert found.r_hat == pytest.approx(az.rhat(draws[:, :, 17]))


def test_a_run_that_diverges_is_repeated_with_smaller_steps(monkeypatch):
    run, steps = sampling._run_chains, []

    def diverge_once(*arguments):
        stats = (draws := run(*arguments)).statistics
        stats["diverging"][0] = not steps
        steps.append(stats["step_size"].mean())
        return draws

    monkeypatch.setattr(sampling, "_run_chains", diverge_once)
    idata = ll.sample(
        ll.poisson_model(ll.Table([[5, 0], [0, 5]]), "A*B", ll.NormalPrior()), **QUIET
    )
    assert len(steps) == 2
    assert steps[1] < 0.8 * steps[0]
    assert not idata.sample_stats["diverging"].any()


def test_overlapping_averages_leave_blas_as_it_was():
    """The first to start is the first to finish."""
    started, joined, finished = (threading.Event() for _ in range(3))

    def run(announce, wait_for):
        def weight(terms):
            announce.set()
            assert wait_for.wait(120)
            return 0.0

        ll.average(shipped("lang"), model_prior=weight, method="laplace", draws=5, **QUIET)
        finished.set()

    with threadpool_limits(2, "blas"):
        before, first = threadpool_info(), threading.Thread(target=run, args=(started, joined))
        first.start()
        started.wait(120)
        run(joined, finished)
        first.join()
        assert threadpool_info() == before
