"""Parts that no built-in one resembles: jump agrees with bridge sampling, or refuses."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import loglin_pymc as ll
from loglin_pymc.infer.nuts import whitening
from loglin_pymc.model.priors.adaptive import LogNormalMixture
from loglin_pymc.model.priors.invariant import TermPrior
from loglin_pymc.model.priors.normal import Normal
from loglin_pymc.terms.term import term_of
from tests.tables import QUIET, agree

TABLE = ll.Table([[30, 20, 25], [22, 28, 24], [20, 21, 38]])  # of 2 + 2 + 4 coefficients
EQUAL = Normal.independent(np.r_[np.ones(4), np.full(4, 0.1)])
UNEQUAL = Normal.independent(np.r_[1, 3, 1, 1, 100, 0.01, 0.01, 0.1])


@dataclass(frozen=True)
class Given(TermPrior):
    prior: Normal
    scale = 1.0

    def resolve(self, table, terms):
        assert len(term_of(terms)) == len(self.prior.mean)
        return self.prior

    def rescaled(self, scale):
        raise NotImplementedError


def scaled(base, group):
    return LogNormalMixture.over(base, np.array(group), 2.0)


PRIORS = {
    "unequal variances": UNEQUAL,
    "unequal variances with one scale": scaled(UNEQUAL, [0, 0, 1, 1, 2, 2, 2, 2]),
    "a scale for each coefficient": scaled(EQUAL, range(8)),
    "a scale for part of a term": scaled(EQUAL, [0, 0, 1, 1, 2, -1, -1, -1]),
    "a scale that part of another term shares": scaled(EQUAL, [0, 2, 1, 1, 2, 2, 2, 2]),
    "unequal means and a shared scale": scaled(replace(EQUAL, mean=np.cos(range(8)) / 4), [0] * 8),
}


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_a_users_prior(prior):
    bridged, jumped = (
        ll.inclusion_probabilities(ll.average(TABLE, prior=Given(prior), method=method, **QUIET))
        for method in ("bridge", "jump")
    )
    assert 0.02 < bridged.probability["A:B"] < 0.98
    assert agree(bridged, jumped)


def test_a_prior_that_is_not_normal_given_its_scales_is_refused(monkeypatch):
    linked = replace(EQUAL, linked=np.r_[0:2, [-1] * 6], covariance=np.eye(2) / 2 + 0.5)
    with pytest.raises(ValueError, match="no learned scale"):
        ll.average(TABLE, prior=Given(scaled(linked, [0] * 8)), method="jump", **QUIET)

    compiled = Normal.compile
    monkeypatch.setattr(
        Normal, "compile", lambda *given: compiled(*given)._replace(log_constant=np.zeros(8))
    )
    with pytest.raises(ValueError, match="log_constant"):
        ll.average(TABLE, prior=Given(EQUAL), method="jump", **QUIET)


def test_the_chain_of_a_questionnaire_refuses_unequal_variances():
    with pytest.raises(ValueError, match="one prior variance"):
        ll.average(TABLE, prior=Given(UNEQUAL), method="simulated", **QUIET)


@pytest.mark.parametrize("factor", [0.5, 3])
def test_a_wrong_curvature_only_slows_the_chains(factor, monkeypatch):
    exact, information = ll.average(TABLE, method="bridge", **QUIET), whitening.information
    monkeypatch.setattr(whitening, "information", lambda *given: factor * information(*given))
    jumped = ll.average(TABLE, method="jump", **QUIET)
    assert agree(*map(ll.inclusion_probabilities, (exact, jumped)))
