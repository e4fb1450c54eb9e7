"""A factor that nobody answered together with the others is nearly a latent one."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import loglin_pymc as ll
from loglin_pymc.infer.jump import rivals
from loglin_pymc.model.factories import model_of
from loglin_pymc.model.rivals import is_searched
from tests.tables import QUIET

FORMULA = "Z*(A + B + C + D + E + F)"
RNG = np.random.default_rng(0)
KIND = RNG.random(1000) < 0.45
ITEMS = pd.DataFrame({f: 1 * (RNG.random(1000) < np.where(KIND, 0.9, 0.1)) for f in "ABCDEF"})


def apart(no, yes):
    others = pd.DataFrame({"Z": [0] * no + [1] * yes})
    return ll.Table(pd.concat([ITEMS, others], ignore_index=True), missing="at_random")


def check_both_modes(idata, no, yes):
    """The items show who is of which kind, so only the answers to Z weigh the two modes."""
    share = stats.beta(KIND.sum(), (~KIND).sum()).ppf(np.arange(0.5, 100) / 100)
    same, mirrored = (stats.binom.pmf(k, no + yes, share).mean() for k in (yes, no))
    ratios = ll.odds_ratios(idata, "A", "Z")
    assert (ratios > 1).mean() == pytest.approx(same / (same + mirrored), abs=0.04)
    assert (abs(np.log(ratios)) > 3).all()


@pytest.mark.parametrize("answers", [(20, 21), (20, 20), (25, 18)])
def test_one_model_has_both_modes(answers):
    with pytest.warns(UserWarning, match="rival modes"):
        model = ll.poisson_model(apart(*answers), FORMULA)
    check_both_modes(ll.sample(model, **QUIET), *answers)


@pytest.mark.parametrize("answers", [(20, 21), (20, 20)])
def test_an_average_has_both_modes_and_no_verdict(answers):
    idata = ll.average(apart(*answers), **QUIET)
    check_both_modes(idata, *answers)
    assert (ll.associations(idata)["verdict"].xs("Z", level="b") == "undecided").all()
    assert "the data do not say" in " ".join(str(ll.report(idata)).split("Data")[0].split())


def test_chains_that_stay_in_one_mode_have_not_converged(monkeypatch):
    monkeypatch.setattr(rivals, "relabellings", lambda _: [])
    with pytest.warns(ll.ConvergenceWarning, match="rival modes"):
        idata = ll.average(apart(20, 21), max_order=2, estimates="mixture", **QUIET)
    assert not idata.posterior.attrs["converged"]


def test_a_few_missing_answers_are_spared_the_search():
    table = ll.Table(ITEMS.mask(RNG.random(ITEMS.shape) < 0.2), missing="at_random")
    assert not is_searched(model_of(table, "A*B + C"))
