"""Every fast path beside the plain computation."""

import numba
import numpy as np
import pytest
from hypothesis import given
from scipy import stats
from scipy.special import logsumexp

import loglin_pymc as ll
from loglin_pymc.infer.chain import find_mode
from loglin_pymc.infer.stock import read_stock
from loglin_pymc.kernels import diagnostics
from loglin_pymc.kernels.exponential import exp_nonpositive
from loglin_pymc.kernels.likelihood import _poisson_cdf, information
from loglin_pymc.kernels.margins import log_rates
from loglin_pymc.kernels.posterior import log_densities, whitened
from loglin_pymc.results.disclosure import risks
from tests.tables import symmetric_tables

RNG = np.random.default_rng(0)


def check_transforms(table, formula):
    target = read_stock(ll.poisson_model(table, formula)).target
    design, rng = target.likelihood.design, np.random.default_rng(0)
    dense = table.basis(formula).values.reshape(table.counts.size, -1)
    beta, weights = rng.normal(size=(2, dense.shape[1])), rng.random(len(dense))
    np.testing.assert_allclose(
        log_rates(design, beta, weights), beta @ dense.T + weights, atol=1e-10
    )
    np.testing.assert_allclose(design.project(weights), weights @ dense, atol=1e-10)
    strata = np.eye(len(table.cells.strata))[table.cells.stratum]
    between = dense.T @ (strata * weights[:, None]) / np.sqrt(weights @ strata)
    expected = dense.T @ (dense * weights[:, None]) - between @ between.T
    found = information(target.likelihood, target.columns, weights[design.cell_order])
    np.testing.assert_allclose(found, expected, atol=1e-10)


@given(symmetric_tables())
def test_the_halves_apply_any_basis(case):
    check_transforms(case[0], "*".join(case[0].factors))


def test_the_halves_apply_a_large_basis_with_strata():
    table = ll.Table(1 + RNG.poisson(1, (3, 8, 2, 5, 4, 6)), fixed=["B", "E"])
    check_transforms(table, "(A + B + C + D + E + F)**2 - B*E")


def test_the_exponential():
    x = np.r_[-RNG.exponential(100, 10_000).clip(max=700), 0]
    vectorised = numba.njit(lambda x: np.array([exp_nonpositive(value) for value in x]))
    np.testing.assert_allclose(vectorised(x), np.exp(x), rtol=1e-13)
    assert not vectorised(np.array([-np.inf, -800.0])).any()


@pytest.mark.parametrize("bound", [0, 1, 7, 5000])
@pytest.mark.parametrize("mean", [1e-3, 0.9, 7.0, 60.0, 4900.0, 5200.0])
def test_the_poisson_distribution_function(bound, mean):
    expected = logsumexp(stats.poisson.logpmf(np.arange(bound + 1), mean))
    hazard = mean * np.exp(stats.poisson.logpmf(bound, mean) - expected)
    assert _poisson_cdf(float(bound), np.log(mean)) == pytest.approx(
        (expected, hazard), abs=1e-9, rel=1e-9
    )


@pytest.mark.parametrize("unsampled", [0, 1, 30, 10**4, 10**9])
def test_the_chance_of_a_match(unsampled):
    for count in 1, 2, 9, 400, 5000:
        for mean in 1e-6, 0.3, 8, 390, 450, 2900, 10**5:
            share = min(mean / max(unsampled, 1), 0.999)
            others = np.arange(min(unsampled, 2 * mean + 100) + 1)
            mass = stats.binom.pmf(others, unsampled, share)
            found = risks(np.log([[share]]), np.array([count]), np.array([unsampled])).ravel()
            expected = [mass[0] * (count == 1), (mass / (count + others)).sum()]
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-300)


COUNTS = RNG.poisson(5, (3, 4, 2)) * (1 - np.eye(3, 4, dtype=int))[:, :, None]
ORDINAL = {"B": ll.Ordinal(degree=3)}
CASES = {
    "strata, zeros and offsets": (
        {
            "fixed": ["A", "C"],
            "structural_zeros": COUNTS == 0,
            "offset": RNG.normal(size=COUNTS.shape),
        },
        ll.NormalPrior(mean=RNG.random(COUNTS.shape)),
    ),
    "hidden cells and flat terms": (
        {"unobserved": [{"A": 0, "B": 0}], "censored": [{"A": 1, "B": 2}]},
        ll.NormalPrior({"C": np.inf}),
    ),
    "covariance": ({"symmetry": ORDINAL}, ll.NormalPrior(2, covariance={("B[1]", "B[3]"): 1.5})),
}


@pytest.mark.parametrize("case", CASES)
def test_the_kernels_compute_the_density_of_the_graph(case):
    keywords, prior = CASES[case]
    table = ll.Table(COUNTS, **keywords)
    model = ll.poisson_model(table, "A*B + C", prior)
    stock = read_stock(model)
    target, cells, width = stock.target, table.cells, len(stock.record.term_of)
    fit, z = find_mode(target), np.random.default_rng(1).normal(size=len(target.columns))
    point = fit.mode + np.linalg.solve(fit.root.T, z)
    beta, flat = point[:width], np.isinf(stock.prior.variance)
    values = {"beta_flat": beta[flat], "beta_normal": beta[~flat]} if flat.any() else {"beta": beta}
    logp = model.compile_logp(mode="FAST_COMPILE")

    if cells.censored.any():
        expected = (
            logp(values | {"phi": point[width:] / np.sqrt(COUNTS.size)}) - np.log(COUNTS.size) / 2
        )
    else:  # at the φ that fits each total N, the rest of its integral is Γ(N) over Nᴺ exp(−N)
        rates = np.exp(log_rates(stock.record.design, beta[None], cells.offset.copy())[0])
        phi = np.log(cells.totals / np.bincount(cells.stratum, rates * cells.observed))
        rest = -stats.poisson.logpmf(cells.totals, cells.totals) - np.log(cells.totals)
        expected = logp(values | {"phi": phi}) + rest.sum()
    value, gradient = whitened(target, fit.mode, fit.root, z)
    assert value == pytest.approx(expected + np.log(cells.totals).sum(), abs=1e-8)
    assert log_densities(target, point[None])[0] == pytest.approx(value)

    def slope(at, step):
        ahead, behind = (whitened(target, fit.mode, fit.root, at + s * step) for s in (1, -1))
        return [(a - b) / 2e-5 for a, b in zip(ahead, behind, strict=True)]

    steps = 1e-5 * np.eye(len(z))
    np.testing.assert_allclose([slope(z, h)[0] for h in steps], gradient, atol=1e-6)
    np.testing.assert_allclose([slope(0 * z, h)[1] for h in steps], -np.eye(len(z)), atol=1e-6)


def test_the_scales_integrate_to_students_t():
    table = ll.Table([[3, 5, 2], [4, 1, 6]])
    scaled, plain = (
        read_stock(ll.poisson_model(table, "B", prior)).target
        for prior in (ll.ScaledPrior(ll.NormalPrior(2), df=5), ll.NormalPrior(2))
    )
    beta = np.array([[0.3, -1.2]])
    expected = stats.multivariate_t(shape=2 * np.eye(2), df=5).logpdf(beta)
    expected -= stats.multivariate_normal(cov=2 * np.eye(2)).logpdf(beta)
    assert log_densities(scaled, beta) - log_densities(plain, beta) == pytest.approx(expected)


def test_errors_and_r_hat_on_a_known_process():
    noise = np.random.default_rng(0).normal(size=(4, 5000, 100))
    for draw in range(1, 5000):
        noise[:, draw] += 0.6 * noise[:, draw - 1]
    assert diagnostics.mcse(noise).mean() == pytest.approx(1 / 0.4 / np.sqrt(20_000), rel=0.03)
    assert diagnostics.r_hat(noise).max() < 1.01
    noise[0] += 1
    assert diagnostics.r_hat(noise).min() > 1.04
    labels = np.digitize(noise[:, :, 0], [-1, 2])
    np.testing.assert_allclose(
        diagnostics.share_mcse(labels), diagnostics.mcse(labels[..., None] == [0, 1, 2])
    )
