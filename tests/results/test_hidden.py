"""Hidden populations: the allowance for what no data can test, and lists that nobody declared."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import loglin_pymc as ll
from benchmarks.hidden import simulated, study
from loglin_pymc.errors import Refusal
from loglin_pymc.infer import assemble
from loglin_pymc.table.lists import on_no_list
from tests.tables import QUIET, grid, mean_and_error, multinomial

NONE = dict.fromkeys("ABC", 0)
# The 1,528 victims on one of Kosovo's four lists, as the other three saw them (Ball et al. 2002).
KOSOVO = [[[0, 31], [217, 32]], [[177, 18], [181, 27]]]


def text_of(idata):
    return " ".join(str(ll.report(idata, progressbar=False)).split())


def people(chances, size, seed=0):
    """Those whom some list catches, of people who are all alike."""
    listed = np.random.default_rng(seed).random((size, len(chances))) < chances
    return pd.DataFrame(listed[listed.any(axis=1)].astype(int)).rename(columns="ABCDE".__getitem__)


@pytest.fixture(scope="module")
def kosovo():
    table = ll.Table(KOSOVO, unobserved=NONE)
    return ll.average(table, **QUIET), ll.average(table, heterogeneity=0, **QUIET)


def test_one_of_kosovos_lists_is_found_from_the_others(kosovo):
    allowed, bare = (ll.population_summary(idata, ci_prob=0.9).iloc[0] for idata in kosovo)
    assert allowed["lower"] < 1528 < allowed["upper"]
    assert bare["upper"] < 1200


@pytest.mark.parametrize("name", ["half at 0.1, half at 0.5", "80% at 0.07, two lists"])
def test_unequal_catchability_is_covered_only_with_the_allowance(name):
    rng = np.random.default_rng(0)
    populations = [simulated(name, rng) for _ in range(8)]
    found = study(populations, rng, draws=250, chains=2)
    assert found.coverage["default"] >= 6 / 8  # which 90% intervals reach 96 times in 100
    assert found.coverage["none"] <= 2 / 8


def test_the_allowance_multiplies_only_the_unseen_cell(kosovo):
    allowed, bare = (idata.posterior["pi"].values.reshape(-1, 8) for idata in kosovo)
    logs = np.log(allowed / allowed[:, 1:2] / (bare / bare[:, 1:2]))
    np.testing.assert_allclose(logs[:, 1:], 0, atol=1e-9)
    # A normal of sd 0.25 plus a half-normal of scale 0.5 is skew-normal.
    assert stats.kstest(logs[:, 0], stats.skewnorm(2, 0, np.hypot(0.25, 0.5)).cdf).pvalue > 0.01
    assert kosovo[0].models.equals(kosovo[1].models)
    twice = ll.average(ll.Table(KOSOVO, unobserved=NONE), heterogeneity=2, **QUIET)
    np.testing.assert_allclose(twice.posterior["prior_allowance"].values.ravel(), 2 * logs[:, 0])


def test_every_view_of_the_size_has_the_same_draws(kosovo, tmp_path, monkeypatch):
    idata = kosovo[0]
    sizes, share = ll.population_size(idata, random_seed=1), idata.posterior["pi"][..., 0, 0, 0]
    assert abs(np.log(sizes * (1 - share) / 683)).mean() < 0.03  # the noise of the counts
    ll.save(idata, tmp_path / "lists.nc")
    assert ll.population_size(ll.load(tmp_path / "lists.nc"), random_seed=1).equals(sizes)
    monkeypatch.setattr(assemble, "MAX_STORED_VALUES", 0)
    large = ll.average(ll.Table(KOSOVO, unobserved=NONE), **QUIET)
    assert "pi" not in large.posterior
    np.testing.assert_allclose(ll.probabilities(large, ["A", "B", "C"])[..., 0, 0, 0], share)


def test_the_report_says_what_the_allowance_adds(kosovo):
    allowed, bare = (ll.population_summary(idata).iloc[0] for idata in kosovo)
    text = text_of(kosovo[0])
    assert f"a median of {allowed['median']:,}" in text
    assert "the number on no list was multiplied by about 1.4" in text
    share, median = re.search(r"for (\d+)% of .* the size would be (\d+)", text).groups()
    widths = [each["upper"] - each["lower"] for each in (bare, allowed)]
    assert int(share) == pytest.approx(100 * (1 - widths[0] / widths[1]), abs=2)
    assert int(median) == pytest.approx(bare["median"], abs=3)
    assert "makes no allowance" in text_of(kosovo[1])


@pytest.mark.parametrize(
    ("keywords", "allowed"),
    [
        ({"prior": ll.AdaptivePrior(2), "model_prior": 0.5, "space": "graphical"}, True),
        ({"prior": ll.NormalPrior()}, False),
        ({"space": ["A*B + C"]}, False),
        ({"space": ["A*B + C"], "heterogeneity": 1}, True),
    ],
)
def test_models_or_a_prior_of_your_own_are_taken_as_stated(keywords, allowed):
    table = ll.Table(KOSOVO, unobserved=NONE)
    idata = ll.average(table, method="laplace", draws=20, **keywords, **QUIET)
    assert ("prior_allowance" in idata.posterior) == allowed


def test_other_cells_have_no_direction_and_censored_ones_no_allowance():
    counts = np.array([[[90, 31], [217, 0]], [[177, 18], [181, 27]]])
    table = ll.Table(counts, unobserved={"A": 0, "B": 1, "C": 1})
    idata = ll.average(table, method="laplace", draws=500, **QUIET)
    logs = idata.posterior["prior_allowance"].values.ravel()
    assert stats.kstest(logs, stats.norm(0, np.hypot(0.25, 0.5)).cdf).pvalue > 0.01
    assert "in either direction" in text_of(idata)
    with_its_term = ll.Table([[60, 10, 12], [9, 70, 11], [14, 0, 65]], unobserved={"A": 2, "B": 1})
    for table in ll.Table(counts, censored=NONE), with_its_term:
        assert "prior_allowance" not in ll.average(table, draws=20, **QUIET).posterior


@pytest.mark.parametrize(
    "labels", [(0, 1), (False, True), ("No", "Yes"), ("un", "obs"), (2, 1), ("lost", "found")]
)
def test_the_cells_on_no_list_are_found_beside_other_factors(labels):
    frame = people([0.3, 0.4, 0.5], 400).map(labels.__getitem__)
    frame["male"] = np.arange(len(frame)) % 2
    none = dict.fromkeys("ABC", labels[0])
    table = ll.Table(frame, unobserved=none)
    assert (on_no_list(table.cells) == table.cells.hidden).all()
    with pytest.raises(Refusal) as refused:
        ll.Table(frame)
    assert [hint.keyword for hint in refused.value.hints[:2]] == ["unobserved", "structural_zeros"]
    for keyword, value, _ in refused.value.hints:
        cells = ll.Table(frame, **{keyword: value}).cells
        assert (~cells.observed).sum() == 2 * len(value)


@pytest.mark.parametrize("heterogeneity", [-1, np.nan, "yes", None])
def test_a_bad_allowance_is_refused(heterogeneity):
    with pytest.raises(ValueError, match="heterogeneity= must be"):
        ll.average(ll.Table(KOSOVO, unobserved=NONE), heterogeneity=heterogeneity)
    with pytest.raises(ValueError, match="this table has none"):
        ll.average(ll.Table([[3, 4], [5, 6]]), heterogeneity=1)


def test_sparse_lists_with_nothing_declared_are_refused():
    counts = people([0.1, 0.07, 0.06, 0.03, 0.03], 1000).value_counts().reset_index()
    with pytest.raises(ValueError, match=r"unobserved=.*'E': 0.*structural_zeros="):
        ll.Table(counts, counts="count")
    for believed in ll.Table(KOSOVO), ll.Table(people([0.3, 0.3], 500)):
        assert "unobserved=" in " ".join(believed.account)


def test_ordinary_sparse_tables_are_not_taken_for_lists():
    rng = np.random.default_rng(0)
    for items, size, loading in product([3, 5, 8, 12], [30, 100, 1000], [0, 1, 3] * 3):
        trait = rng.normal(size=(size, 1)) * loading * rng.choice([-1, 1], items)
        answers = trait + rng.normal(0.5, 1, items) + rng.logistic(size=(size, items)) > 0
        table = ll.Table(pd.DataFrame(answers).add_prefix("item"), counts=False)
        assert "Nobody has" not in " ".join(table.account)


@pytest.mark.parametrize("counts", [[[0, 500], [400, 0]], [[[0, 50], [40, 0]], [[60, 0], [0, 0]]]])
def test_lists_that_never_overlap_get_no_advice_to_simplify(counts):
    table = ll.Table(counts, unobserved=dict.fromkeys("ABC"[: np.ndim(counts)], 0))
    idata = ll.average(table, draws=250, **QUIET)
    with pytest.warns(UserWarning, match="no upper bound") as caught:
        ll.population_size(idata)
    assert not re.search("max_order|drop|heterogeneity=0", f"{caught[0].message} {text_of(idata)}")


def test_a_tiny_group_without_overlap_puts_only_its_own_size_in_doubt():
    counts = [[[0, 300], [200, 150]], [[0, 1], [1, 0]]]
    table = ll.Table(counts, factors=["group", "A", "B"], unobserved={"A": 0, "B": 0})
    idata = ll.average(table, draws=250, **QUIET)
    assert "note" not in ll.population_summary(idata)
    with pytest.warns(UserWarning, match=r"no upper bound .* in cell \(group=1, A=0, B=0\)"):
        ll.population_summary(idata, "group")


def test_lists_with_missing_answers_against_quadrature(tmp_path):
    """Whoever is not on A must be on B, and whoever is on A may be."""
    rows = {(0, 1): 30, (1, 0): 30, (1, 1): 22, (0, None): 10, (1, None): 25}
    frame = pd.DataFrame([(*row, n) for row, n in rows.items()], columns=["A", "B", "n"])
    table = ll.Table(frame, counts="n", missing="at_random", unobserved={"A": 0, "B": 0})
    design, whole = table.basis("A + B").values.reshape(4, 2), multinomial([40, 30, 22])

    def likelihood(eta):
        on_a, seen = (np.logaddexp.reduce(eta[..., first:], axis=-1) for first in (2, 1))
        return whole(eta[..., 1:]) + 25 * (on_a - seen)

    eta, weights = grid(design, 3.0, likelihood)
    odds = np.exp(eta[:, 0]) / np.exp(eta[:, 1:]).sum(axis=1)
    exact, prior = 117 * (1 + np.average(odds, weights=np.exp(weights))), ll.NormalPrior(3)
    ll.save(ll.average(table, prior=prior, **QUIET), tmp_path / "lists.nc")
    model = ll.poisson_model(table, "A + B", prior)
    for idata in ll.load(tmp_path / "lists.nc"), ll.sample(model, **QUIET):
        sizes = ll.population_size(idata, "A", random_seed=1)
        assert (sizes[:, :, 1] == 77).all()
        mean, error = mean_and_error(sizes.sum("A"))
        assert abs(mean - exact) < 4 * error
    assert ll.maximum_likelihood(model).deviance == pytest.approx(0, abs=1e-4)


def test_lists_with_a_partly_missing_factor_keep_everybody():
    frame, rng = people([0.3, 0.4, 0.3], 1500), np.random.default_rng(1)
    frame["sex"] = rng.choice(np.array(["f", "m", None]), len(frame), p=[0.5, 0.25, 0.25])
    table = ll.Table(frame, missing="at_random", unobserved=NONE)
    idata = ll.average(table, draws=250, **QUIET)
    total, by_sex = ll.population_summary(idata), ll.population_summary(idata, "sex")
    assert total["observed"].item() == len(frame)
    assert total["lower"].item() < 1500 < total["upper"].item()
    assert by_sex["lower"]["f"] < 1000 < by_sex["upper"]["f"]
    assert f"hold {len(frame):,}" in text_of(idata)
    frame.loc[0, ["A", "B", "C", "sex"]] = 0, 0, 0, None
    with pytest.raises(ValueError, match="unobserved= covers every cell"):
        ll.Table(frame, missing="at_random", unobserved=NONE)
