"""Every fast path beside the plain computation."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest
from hypothesis import given
from scipy import stats
from scipy.special import logsumexp

import loglin_pymc as ll
from loglin_pymc.infer import diagnostics
from loglin_pymc.infer.nuts.whitening import fit_surrogate
from loglin_pymc.kernels.algebra import exp_nonpositive
from loglin_pymc.kernels.jump.trajectory import birth_and_death
from loglin_pymc.kernels.surrogate import Gaussian, extend, subspace
from loglin_pymc.kernels.target import average_derivatives, information, log_likelihoods, project
from loglin_pymc.model.factories import model_of
from loglin_pymc.model.likelihoods.censored import poisson_cdf
from loglin_pymc.model.modes import find_mode
from loglin_pymc.results.populations.disclosure import risks
from tests.tables import symmetric_tables

RNG = np.random.default_rng(0)


def dense_columns(table, term):
    """The Kronecker product of the components' own vectors, in the table's order."""
    labels, columns, factors = {part.label for part in term.parts}, np.ones((1, 1)), []
    for block in table.decomposition.blocks:
        own = [part.vectors() for part in block.components if part.label in labels]
        columns = np.kron(columns, own[0] if own else np.full((1, block.size), block.size**-0.5))
        factors += block.factors
    columns = columns.reshape(-1, *(table.counts.sizes[factor] for factor in factors))
    return (
        columns.transpose(0, *(1 + factors.index(f) for f in table.factors))
        .reshape(len(columns), -1)
        .T
    )


def check_transforms(table, formula):
    model, rng = model_of(table, formula, ll.NormalPrior()), np.random.default_rng(0)
    dense = np.hstack([dense_columns(table, term) for term in model.terms])
    beta, offset = rng.normal(size=(1, dense.shape[1])), rng.random(len(dense))
    np.testing.assert_allclose(
        model.predictor.log_rates(beta, offset), beta @ dense.T + offset, atol=1e-10
    )
    np.testing.assert_allclose(model.predictor.coefficients(offset), offset @ dense, atol=1e-10)
    strata, y = np.eye(len(table.cells.strata))[table.cells.stratum], table.counts.values.ravel()
    fitted = np.exp(dense @ beta[0])
    fitted *= strata @ ((y @ strata) / (fitted @ strata))
    between = dense.T @ (strata * fitted[:, None]) / np.sqrt(y @ strata)
    target, columns = model.target, np.arange(beta.size)
    by_cell, curvature = average_derivatives(target, beta)
    np.testing.assert_allclose(
        project(target, columns, beta[0], by_cell), (y - fitted) @ dense, atol=1e-9
    )
    expected = dense.T @ (dense * fitted[:, None]) - between @ between.T
    np.testing.assert_allclose(
        information(target, columns, beta[0], curvature), expected, atol=1e-9
    )


@given(symmetric_tables())
def test_the_halves_apply_any_basis(case):
    check_transforms(case[0], "*".join(case[0].factors))


def test_the_halves_apply_a_large_basis_with_strata():
    table = ll.Table(1 + RNG.poisson(1, (3, 8, 2, 5, 4, 6)), fixed=["B", "E"])
    check_transforms(table, "(A + B + C + D + E + F)**2 - B*E")


def test_the_halves_apply_triples_and_a_factor_of_many_levels():
    triples = ll.Table(1 + RNG.poisson(1, (3,) * 7))
    many = ll.Table(1 + RNG.poisson(1, (2, 130, 3)))
    for table, formula, special in (
        (triples, f"({'+'.join('ABCDEFG')})**3", "rights"),
        (many, "A*B*C", "steps"),
    ):
        assert len(model_of(table, formula).predictor.arrays[special])
        check_transforms(table, formula)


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
    assert poisson_cdf(float(bound), np.log(mean)) == pytest.approx(
        (expected, hazard), abs=1e-9, rel=1e-9
    )


@pytest.mark.parametrize("excess", [-0.02, -1e-4, 0, 2e-3, 0.02, 0.5])
def test_the_poisson_distribution_function_at_a_large_bound(excess):
    bound, mean = 30_000, 30_001 * np.exp(excess)
    expected = logsumexp(stats.poisson.logpmf(np.arange(bound + 1), mean))
    hazard = mean * np.exp(stats.poisson.logpmf(bound, mean) - expected)
    assert poisson_cdf(float(bound), np.log(mean)) == pytest.approx(
        (expected, hazard), abs=1e-7, rel=1e-7
    )


@pytest.mark.parametrize("unsampled", [0, 1, 30, 10**4, 10**9])
def test_the_chance_of_a_match(unsampled):
    for count in 1, 2, 9, 400, 5000:
        for mean in 1e-6, 0.3, 8, 390, 450, 2900, 10**5:
            share = min(mean / max(unsampled, 1), 0.999)
            others = np.arange(min(unsampled, 2 * mean + 100) + 1)
            mass = stats.binom.pmf(others, unsampled, share)
            sums = unsampled * np.array([np.log1p(-share), share, share**2])
            found = risks(np.r_[count, sums].reshape(4, 1, 1)).ravel()
            expected = [mass[0] * (count == 1), (mass / (count + others)).sum()]
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-300)


COUNTS = RNG.poisson(5, (3, 4, 2)) * (1 - np.eye(3, 4, dtype=int))[:, :, None]


def test_the_scales_integrate_to_students_t():
    prior = model_of(
        ll.Table([[3, 5, 2], [4, 1, 6]]), "B", ll.ScaledPrior(ll.NormalPrior(2), df=5)
    ).prior
    beta = np.array([[0.3, -1.2], [0, 0], [40, 3]])
    expected = stats.multivariate_t(shape=2 * np.eye(2), df=5).logpdf(beta)
    np.testing.assert_allclose(prior.log_marginal(np.arange(2), beta), expected, atol=1e-4)


def test_a_death_is_undone_by_a_birth():
    """Run as Python, with the normals that it asks for supplied."""
    model = model_of(ll.Table([[4, 0, 1], [0, 3, 7]]), "A*B", ll.NormalPrior())
    target, columns, rng = model.target, np.arange(5), np.random.default_rng(0)
    beta = find_mode(target, model.start).mode + rng.normal(size=5) / 2
    surrogate = fit_surrogate(target, beta[None])
    gaussian = Gaussian(
        surrogate, np.zeros(5), target.prior.precision, columns, np.zeros((5, 5)), np.zeros(5)
    )
    extend(gaussian, 0, 5)
    own, turn = subspace(gaussian, 5, np.array([3, 4]))[0], np.tril(gaussian.root).T

    def run(beta, births, deaths, normals):
        source = SimpleNamespace(standard_normal=iter(normals).__next__)
        start = log_likelihoods(target, beta[None])[0]
        return birth_and_death(target, gaussian, 5, beta, start, births, deaths, source)

    smaller, _, gain = run(beta, own[:0], own, [])
    np.testing.assert_allclose(smaller[3:], 0, atol=1e-12)
    back, _, returned = run(smaller, own, own[:0], own @ (turn @ beta - gaussian.centre))
    np.testing.assert_allclose(back, beta)
    assert abs(gain) > 0.01
    assert returned == pytest.approx(-gain)


def test_long_batches_show_a_drift_and_are_not_fooled_by_many_series():
    noise = np.random.default_rng(0).normal(size=(4, 1000, 500))
    noise[0, :, 0] += 0.3
    raised = diagnostics.cautious_mcse(noise) > diagnostics.mcse(noise)
    assert np.flatnonzero(raised).tolist() == [0]


def test_errors_and_r_hat_on_a_known_process():
    noise = np.random.default_rng(0).normal(size=(4, 5000, 100))
    for draw in range(1, 5000):
        noise[:, draw] += 0.6 * noise[:, draw - 1]
    assert diagnostics.mcse(noise).mean() == pytest.approx(1 / 0.4 / np.sqrt(20_000), rel=0.03)
    assert diagnostics.indicator_r_hat(noise > 0).max() < 1.01
    noise[0] += 2
    assert diagnostics.indicator_r_hat(noise > 0).min() > 1.04
    labels = np.digitize(noise[:, :, 0], [-1, 2])
    np.testing.assert_allclose(
        diagnostics.share_mcse(labels), diagnostics.mcse(labels[..., None] == [0, 1, 2])
    )
