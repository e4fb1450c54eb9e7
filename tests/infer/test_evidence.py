import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp
from statsmodels.datasets import anes96

import loglin_pymc as ll
from loglin_pymc.infer.evidence import bridge
from tests.tables import JEFFREYS, QUIET, grid, mean_and_error, multinomial, shipped

X = np.array([0.3, -1.2, 2.2, 0.8, 1.9])


def beta_binomial(rng, size):
    with pm.Model() as model:
        pm.Binomial("y", 12, pm.Beta("p", 0.5, 2), observed=1)
    return model, {"p": rng.beta(1.5, 13, size)}, stats.betabinom.logpmf(1, 12, 0.5, 2)


def normal_with_unknown_variance(rng, size):
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 2, 3)
        pm.Normal("y", pm.Normal("mean", 0, variance**0.5), variance**0.5, observed=X)
    variance = (3 + (X @ X - X.sum() ** 2 / 6) / 2) / rng.gamma(4.5, size=size)
    draws = {"variance": variance, "mean": rng.normal(X.sum() / 6, np.sqrt(variance / 6))}
    return model, draws, stats.multivariate_t(shape=1.5 * (np.eye(5) + 1), df=4).logpdf(X)


def dirichlet_multinomial(rng, size):
    alpha, y = np.array([0.5, 1, 2, 3]), np.array([0, 4, 1, 9])
    with pm.Model() as model:
        pm.Multinomial("y", 14, pm.Dirichlet("p", alpha), observed=y)
    return (
        model,
        {"p": rng.dirichlet(alpha + y, size)},
        stats.dirichlet_multinomial.logpmf(y, alpha, 14),
    )


def dependent_bounds(rng, size):
    with pm.Model() as model:
        pm.Uniform("inner", 0, pm.Uniform("outer", 1, 3))
    outer = rng.uniform(1, 3, size)
    return model, {"outer": outer, "inner": rng.uniform(0, outer)}, 0.0


@pytest.mark.parametrize(
    "case", [beta_binomial, normal_with_unknown_variance, dirichlet_multinomial, dependent_bounds]
)
def test_bridge_gives_the_closed_form_evidence_of_models_written_by_hand(case):
    model, draws, exact = case(np.random.default_rng(1), (4, 1000))
    dims = ("chain", "draw", "category")
    posterior = xr.Dataset({name: (dims[: values.ndim], values) for name, values in draws.items()})
    found = ll.log_marginal_likelihood(
        model, xr.DataTree.from_dict({"posterior": posterior}), random_seed=1
    )
    assert 0 < found.mcse < 0.01
    assert found.value == pytest.approx(exact, abs=3 * found.mcse)


def test_a_model_is_sampled_if_need_be_and_a_discrete_one_is_refused():
    model, _, exact = beta_binomial(np.random.default_rng(1), 1)
    found = ll.log_marginal_likelihood(model, random_seed=1)
    assert found.value == pytest.approx(exact, abs=3 * found.mcse)
    with model:
        pm.Bernoulli("coin", 0.5)
    with pytest.raises(ValueError, match="discrete: coin"):
        ll.log_marginal_likelihood(model)


OFF_DIAGONAL = [[0, 12, 5], [9, 0, 14], [4, 11, 0]]


@pytest.mark.parametrize(
    ("counts", "keywords", "prior", "against", "expected", "given_to"),
    [
        ([[5, 0], [0, 5]], {"fixed": "A"}, ll.NormalPrior(JEFFREYS), None, 5.607, 0.01),
        ([[[9, 0], [0, 0]], [[0, 1], [0, 7]]], {}, None, None, 12.92, 0.03),
        ([[90, 10], [10, 90]], {}, None, None, 68.865, 0.01),
        (OFF_DIAGONAL, {"structural_zeros": np.eye(3, dtype=bool)}, None, None, -0.822, 0.01),
        ([[8, 2], [3, 7], [0, 0]], {"fixed": "A"}, None, None, 1.374, 0.01),
        ([[30, 20], [60, 15]], {"fixed": "A"}, None, None, 1.432, 0.01),
        ([[60, 15], [30, 20]], {"fixed": "A"}, None, None, 1.432, 0.01),
        ([[[30], [20]], [[60], [15]]], {"fixed": "A"}, None, None, 1.432, 0.01),
        (
            [[40, 15], [4, 41]],
            {"symmetry": {("A", "B"): ll.Square()}},
            None,
            "symmetric(A, B)",
            0.776,
            0.01,
        ),
        ([18, 30, 52], {"offset": np.log([0.2, 0.3, 0.5])}, None, "1", -4.731, 0.01),
        ([[12, 5], [3, 9], [7, 7]], {}, None, None, 0.926, 0.01),
    ],
)
def test_awkward_tables(counts, keywords, prior, against, expected, given_to):
    table, prior = ll.Table(counts, **keywords), prior or ll.NormalPrior()
    formulas = "*".join(table.factors), against or " + ".join(table.factors)
    found = ll.bayes_factor(*(ll.poisson_model(table, f, prior) for f in formulas), random_seed=1)
    assert found.log == pytest.approx(expected, abs=given_to + 3 * found.mcse)


def test_a_real_association_in_a_large_sparse_table():
    table = ll.Table(anes96.load_pandas().data, factors=["educ", "income"])

    def log_factor(prior, method):
        models = (ll.poisson_model(table, f, prior) for f in ("educ*income", "educ + income"))
        return ll.bayes_factor(*models, method=method, random_seed=1).log

    assert log_factor(None, "bridge") > 10
    assert log_factor(ll.NormalPrior(), "bridge") > 10
    assert log_factor(ll.NormalPrior.unit_information(), "laplace") < -200


@pytest.mark.parametrize("prior", [ll.NormalPrior(400), ll.ScaledPrior(ll.NormalPrior(4), df=3)])
def test_the_ladder_of_temperatures_agrees_with_quadrature(prior, monkeypatch):
    rungs, direct = [], bridge._to_normal

    def poor_at_first(*arguments):
        rungs.append(None)
        return direct(*arguments) if len(rungs) % 4 == 0 else (0.0, np.inf, 0.0)

    monkeypatch.setattr(bridge, "_to_normal", poor_at_first)
    found = ll.log_marginal_likelihood(
        ll.poisson_model(ll.Table([9, 0]), "A", prior), random_seed=1
    )
    beta = np.sinh(np.linspace(-12, 12, 20_001))
    density = stats.norm(0, 20) if isinstance(prior, ll.NormalPrior) else stats.t(3, 0, 2)
    likelihood = np.exp(multinomial([9, 0])(np.outer(beta, [1, -1]) / np.sqrt(2)))
    exact = np.log(np.trapezoid(likelihood * density.pdf(beta), beta))
    assert len(rungs) >= 4
    assert found.value == pytest.approx(exact, abs=4 * found.mcse)


@pytest.mark.parametrize("variance", [1e-8, 1e8])
def test_extreme_prior_variances(variance):
    table = shipped("lang")
    design = table.basis("group*outcome").values.reshape(4, 3) * np.sqrt(min(variance, 1))
    _, weights = grid(design, max(variance, 1), multinomial(table.counts))
    model = ll.poisson_model(table, "group*outcome", ll.NormalPrior(variance))
    found = ll.log_marginal_likelihood(model, random_seed=1)
    assert found.value == pytest.approx(logsumexp(weights), abs=4 * found.mcse + 1e-6)


def test_a_posterior_that_cannot_be_explored_is_refused():
    model = ll.poisson_model(ll.Table(5 * np.eye(4)), "A*B", ll.NormalPrior(1e12))
    with pytest.raises(ValueError, match="prior variances"):
        ll.log_marginal_likelihood(model, random_seed=1)


def test_censoring_against_quadrature():
    counts, hidden = np.array([[9, 20], [14, 35]]), [{"A": 0, "B": 0}]
    table = ll.Table(counts, censored=hidden)
    design = table.basis("A + B").values.reshape(4, 2)

    def log_likelihood(eta):
        means = 20 * np.exp(eta)
        exact = stats.poisson.logpmf(counts.ravel()[1:], means[..., 1:]).sum(axis=-1)
        return stats.poisson.logcdf(9, means[..., 0]) + exact

    eta, weights = grid(np.c_[design, np.ones(4)], np.array([3, 3, 1e10]), log_likelihood, reach=8)
    exact = logsumexp(weights) + np.log(2 * np.pi * 1e10) / 2 + np.log(69)
    share, means = np.exp(weights - logsumexp(weights)), 20 * np.exp(eta[:, 0])
    size = 69 + share @ (
        means * np.exp(stats.poisson.logcdf(8, means) - stats.poisson.logcdf(9, means))
    )

    model = ll.poisson_model(table, "A + B", ll.NormalPrior(3))
    idata = ll.sample(model, **QUIET)
    for found in (
        ll.log_marginal_likelihood(model, given, random_seed=1) for given in (idata, None)
    ):
        assert found.value == pytest.approx(exact, abs=4 * found.mcse)
    averages = (
        ll.average(table, max_order=1, prior=ll.NormalPrior(3), method=m, **QUIET)
        for m in ("bridge", "jump")
    )
    for result in idata, *averages:
        mean, error = mean_and_error(ll.population_size(result, random_seed=1))
        assert abs(mean - size) < 4 * error


def test_unlike_models_are_not_compared():
    model = ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A*B")
    for other in ll.Table([[20, 30], [60, 15]]), ll.Table([[30, 20], [60, 15]], fixed="A"):
        with pytest.raises(ValueError, match="different data"):
            ll.bayes_factor(model, ll.poisson_model(other, "B"))


def test_savage_dickey_on_a_sparse_table_and_where_it_does_not_apply():
    table = shipped("titanic")

    def models(small, prior=None, large="(Class + Sex + Age + Survived)**3"):
        return [ll.poisson_model(table, formula, prior) for formula in (small, large)]

    nested = "(Class + Sex + Age + Survived)**3 - Class:Sex:Age"
    ratio, bridged = (
        ll.bayes_factor(*models(nested), method=method, random_seed=1)
        for method in ("savage-dickey", "bridge")
    )
    assert ratio.log == pytest.approx(bridged.log, abs=4 * np.hypot(ratio.mcse, bridged.mcse))
    for pair, message in [
        (models("Class + Sex"), "tail"),
        (models("Class", large="Sex + Age + Survived:Class"), "nested"),
        (models(nested, ll.ScaledPrior(shared=True)), "scale"),
    ]:
        with pytest.raises(ValueError, match=message):
            ll.bayes_factor(*pair, method="savage-dickey", random_seed=1)


def test_laplaces_method_does_not_depend_on_the_order_of_the_levels():
    counts = np.array([[41, 3, 0, 9], [12, 20, 2, 1], [0, 7, 30, 4]])
    first, second = (
        ll.log_marginal_likelihood(ll.poisson_model(ll.Table(each), "A*B"), method="laplace").value
        for each in (counts, counts[[2, 0, 1]][:, [1, 3, 0, 2]])
    )
    assert first == pytest.approx(second, abs=1e-6)
