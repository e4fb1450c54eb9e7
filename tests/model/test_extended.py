"""Covariates, unidiff and rc: the predictor against dense versions, and the prior's invariance."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import loglin_pymc as ll
from loglin_pymc.kernels.target import log_likelihoods
from loglin_pymc.model.model import Model
from loglin_pymc.model.spaces.scope import free_terms

RNG = np.random.default_rng(0)
SHAPE = (5, 6, 3)
TABLE = ll.Table(
    RNG.poisson(20, SHAPE),
    covariates={
        "x": np.broadcast_to(RNG.normal(size=(5, 6, 1)), SHAPE),
        "t": RNG.choice(list("pqr"), SHAPE),
    },
)


def model_of(formula, prior=None):
    return Model.of(TABLE, free_terms(TABLE, formula), prior or ll.NormalPrior())


def log_rates(predictor, beta):
    return predictor.log_rates(np.atleast_2d(beta), np.zeros(90))


def test_a_copy_for_another_process_finds_its_own_summands():
    model = model_of("x + unidiff(A:B, C) + rc(A, C)")
    beta, copy = model.predictor.anywhere[None], pickle.loads(pickle.dumps(model.target))
    assert (copy.predictor.data.integers != model.target.predictor.data.integers).sum() == 3
    assert log_likelihoods(copy, beta) == log_likelihoods(model.target, beta)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_prior_of_rc_is_that_of_normal_scores_on_a_uniform_space(rank):
    model, rng = model_of(f"rc(A, B, {rank})", ll.ScaledPrior()), np.random.default_rng(1)
    (scores,) = model.predictor.summands
    drawn = scores.right(model.prior.draw(model, 4000, rng)[:, scores.nonlinear])
    for direction in (*scores.frame, np.ones(4) @ scores.frame / 2):
        shares = ((drawn @ direction) ** 2).sum(axis=1)
        assert stats.kstest(shares, stats.beta(rank / 2, (4 - rank) / 2).cdf).pvalue > 1e-4


def test_rc_is_on_the_scale_of_the_whole_interaction():
    rng, sizes = np.random.default_rng(2), []
    for formula in "A:B", "rc(A, B)", "rc(A, B, 2)":
        model = model_of(formula)
        sizes.append((log_rates(model.predictor, model.prior.draw(model, 4000, rng)) ** 2).mean())
    np.testing.assert_allclose(sizes, sizes[0], rtol=0.05)  # five standard errors


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_change_of_frame_keeps_every_table(rank):
    ours = model_of(f"A + rc(A, B, {rank})").predictor
    theirs = next(ours.attempts())
    beta = np.random.default_rng(3).standard_normal((50, len(ours.start)))
    moved = ours.restated(theirs, beta)
    np.testing.assert_allclose(log_rates(ours, moved), log_rates(theirs, beta), atol=1e-6)
    np.testing.assert_allclose(theirs.restated(ours, moved), beta, atol=1e-4)
    assert not replace(ours, origin=beta[0]).centred(beta[0]).start[ours.angles].round(6).any()
