"""Latent classes, against published fits, closed forms and estimates made another way."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln, logsumexp, softmax

import loglin_pymc as ll
from loglin_pymc.display.command import main
from loglin_pymc.kernels.laplace import log_joint
from loglin_pymc.kernels.target import average_derivatives, information, project
from loglin_pymc.model.factories import model_of
from loglin_pymc.model.rivals import quickest
from tests.tables import DRAWS, QUIET, agree, shipped

# From R's poLCA: the deviance, the shares, their standard errors, and each item's last level.
PUBLISHED = {
    ("values", 2): (2.72, [0.7208, 0.2792], 0.0561, {"B": [0.33, 0.94], "D": [0.132, 0.769]}),
    ("carcinoma", 2): (62.365, [0.5012, 0.4988], 0.0463, {"B": [0.983, 0.354], "F": [0.423, 0]}),
    ("carcinoma", 3): (15.262, [0.4447, 0.3736, 0.1817], 0.0407, {"A": [1, 0.057, 0.513]}),
}


def formula(table):
    return f"kind*({' + '.join(table.factors[:-1])})"


def people(count, items, seed=0, share=0.3):
    """Two classes, and the chance of a 1 for each class and item."""
    rng = np.random.default_rng(seed)
    chances = np.array([rng.uniform(0.05, 0.3, items), rng.uniform(0.7, 0.95, items)])
    kind = (rng.random(count) < share).astype(int)
    answers = (rng.random((count, items)) < chances[kind]).astype(int)
    return pd.DataFrame(answers).add_prefix("q"), kind, chances


def shares(idata, **keywords):
    return ll.probabilities(idata, "kind", **keywords)


@pytest.fixture(scope="module")
def values():
    return ll.average(shipped("values", latent={"kind": 2}), **QUIET)


@pytest.mark.filterwarnings("ignore::loglin_pymc.BoundaryWarning")
@pytest.mark.parametrize(("name", "count"), PUBLISHED)
def test_the_published_fits(name, count):
    deviance, expected, error, chances = PUBLISHED[name, count]
    table = shipped(name, latent={"kind": count})
    model = ll.poisson_model(table, formula(table), ll.NormalPrior(scale=6))
    fit = ll.maximum_likelihood(model)
    assert fit.deviance == pytest.approx(deviance, abs=0.01)
    assert fit.parameters == count * len(table.factors) - 1
    found = fit.fitted.sum(table.factors[:-1])
    np.testing.assert_allclose(found / found.sum(), expected, atol=1e-3)
    idata = ll.sample(model, **QUIET)
    np.testing.assert_allclose(shares(idata).mean(DRAWS), expected, atol=error)
    profiles = ll.class_profiles(idata)
    for item, own in chances.items():
        rows = profiles.loc[(item, 2)]
        assert (abs(rows["mean"] - own) < rows["sd"].clip(0.01)).all()


def test_classes_of_one_size_are_told_apart_by_profile():
    table = shipped("carcinoma", latent={"kind": 2})
    idata = ll.sample(ll.multinomial_model(table, formula(table)), **QUIET)
    assert 0.1 < (shares(idata).sel(kind=1) < 0.5).mean() < 0.5
    chances = ll.probabilities(idata, "A", given="kind").sel(A=2)
    assert (chances.sel(kind=1) > chances.sel(kind=2)).all()


def tempered_evidence(codes, counts, classes, rng, size=1500):
    """By sequential Monte Carlo from the default prior, which visits every mirror mode."""

    def log_likelihood(z):
        effects = z[:, 1:] - z[:, 1:].mean(axis=1, keepdims=True)
        logits = 2 * z[:, :1, 1:] + 4 / np.sqrt(2) * effects[..., 1:]
        logs = logits @ codes.T - np.logaddexp(0, logits).sum(axis=2, keepdims=True)
        weights = softmax(np.sqrt(2) * effects[..., :1], axis=1)
        return np.log((weights * np.exp(logs)).sum(axis=1)) @ counts

    z = rng.standard_normal((size, classes + 1, codes.shape[1] + 1))
    value, heights = gammaln(counts.sum() + 1) - gammaln(counts + 1).sum(), log_likelihood(z)
    heats = np.linspace(0, 1, 61) ** 3
    for heat, rise in zip(heats[1:], np.diff(heats), strict=True):
        value += logsumexp(rise * heights) - np.log(size)
        kept = rng.choice(size, size, p=softmax(rise * heights))
        z, heights = z[kept], heights[kept]
        for step in rng.choice([0.1, 0.2, 0.4], 10):
            trial = np.sqrt(1 - step**2) * z + step * rng.standard_normal(z.shape)
            found = log_likelihood(trial)
            moved = np.log(rng.random(size)) < heat * (found - heights)
            z[moved], heights[moved] = trial[moved], found[moved]
    return value


@pytest.mark.parametrize(
    ("counts", "classes"),
    [([20, 3, 4, 3, 2, 3, 4, 14], 2), ([4, 3, 4, 3, 2, 3, 4, 3], 2), ([9, 2, 1, 2, 2, 1, 2, 7], 3)],
    ids=["apart", "overlapping", "a class too many"],
)
def test_the_evidence_counts_mirror_modes(counts, classes):
    """Miscounting them would err by log 2 or more."""
    table = ll.Table(np.reshape(counts, (2, 2, 2)), latent={"kind": classes})
    found = ll.log_marginal_likelihood(ll.poisson_model(table, formula(table)), random_seed=1)
    codes = np.array(list(product([0, 1], repeat=3)))
    expected = tempered_evidence(codes, np.array(counts), classes, np.random.default_rng(0))
    assert found.value == pytest.approx(expected, abs=0.15)  # three errors of the second


def test_the_number_of_classes():
    found = ll.latent_classes(shipped("values"), 2, **QUIET)
    assert found["probability"].idxmax() == 2 and found["probability"].sum() == pytest.approx(1)
    found = ll.latent_classes(shipped("carcinoma", latent={"kind": 2}), [2, 3], **QUIET)
    assert found.loc[3, "probability"] > 0.99


def test_two_tests_in_two_populations():
    """Hui and Walter's model is saturated, so exact counts give back its parameters."""
    ill, positive = np.array([0.1, 0.5]), np.array([[0.05, 0.9], [0.02, 0.8]])
    tests = np.stack([1 - positive, positive], axis=1)
    counts = np.einsum("gk,ak,bk->gab", np.c_[1 - ill, ill], *tests) * 100_000
    table = ll.Table(counts.round(), factors=["farm", "a", "b"], fixed="farm", latent={"kind": 2})
    idata = ll.average(table, **QUIET)
    found = shares(idata, given="farm").sel(kind=2).mean(DRAWS)
    np.testing.assert_allclose(found, ill, atol=0.003)
    found = ll.class_profiles(idata)["mean"].xs(1, level="level")
    np.testing.assert_allclose(found, positive.ravel(), atol=0.003)
    assert "too few cells to weigh" in str(ll.report(idata))


def test_local_dependence_is_weighed_and_not_held():
    data, _, _ = people(2000, 5)
    data["q1"] = data["q1"].where(np.random.default_rng(1).random(2000) < 0.6, data["q0"])
    idata = ll.average(ll.Table(data, latent={"kind": 2}), **QUIET)
    verdicts = ll.associations(idata)["verdict"]
    assert verdicts.index[verdicts == "found"].tolist() == [("q0", "q1")]
    assert (verdicts.xs("kind", level="b") == "assumed").all()
    assert idata.posterior.attrs["estimates"] == "mixture"
    assert shares(idata).sel(kind=2).mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("items", [4, 12])
def test_weights_and_missing_answers(items):
    """Half of one class was left out, and the weights put it back."""
    data, kind, chances = people(3000, items, share=0.2)
    rng = np.random.default_rng(2)
    data = data.mask(rng.random(data.shape) < 0.1).assign(w=np.where(kind, 2.0, 1.0))
    data = data[(kind == 0) | (rng.random(3000) < 0.5)]
    table = ll.Table(data, weights="w", missing="at_random", latent={"kind": 2})
    idata = ll.sample(ll.poisson_model(table, formula(table)), draws=300, **QUIET)
    share = shares(idata).sel(kind=2)
    assert abs(share.mean() - 0.2) < 3 * share.std() < 0.06
    found = ll.class_profiles(idata).xs(1, level="level")
    assert (abs(found["mean"] - chances.T.ravel()) < 4 * found["sd"]).all()
    assert "Fit" in str(ll.report(idata, progressbar=False))


def test_clusters_that_differ_in_their_classes():
    """The items show the class, so its share has about the variance of a mean of the clusters."""
    data, kind, _ = people(1200, 8)
    order = np.argsort(kind + np.random.default_rng(4).normal(0, 0.6, 1200))
    table = ll.Table(
        data.iloc[order].assign(psu=np.arange(1200) // 30), clusters="psu", latent={"kind": 2}
    )
    idata = ll.sample(ll.poisson_model(table, formula(table)), draws=300, **QUIET)
    error = kind[order].reshape(40, 30).mean(axis=1).std(ddof=1) / np.sqrt(40)
    assert shares(idata).sel(kind=2).std() == pytest.approx(error, rel=0.2)


def test_rows_give_the_density_and_the_curvature_of_cells(monkeypatch):
    data, _, _ = people(200, 3)
    rng = np.random.default_rng(3)
    data = data.assign(q3=rng.integers(3, size=200)).mask(rng.random((200, 4)) < 0.1)
    data["g"] = rng.integers(2, size=200)
    models = []
    for limit in (1000, 1):
        monkeypatch.setattr("loglin_pymc.table.latent.MAX_LATENT_CELLS", limit)
        table = ll.Table(data, fixed="g", missing="at_random", latent={"kind": 3})
        models.append(model_of(table, formula(table)))
    point, root = rng.normal(0, 0.5, len(models[0].start)), np.sqrt(models[0].cells.grid.size)
    columns, found = np.arange(len(point)), []
    targets = [*(model.target for model in models), quickest(models[0], models[0].target)]
    assert targets[2] is not targets[0]
    for model, target, unit in zip([*models, models[0]], targets, [root, 1, root], strict=True):
        beta = unit * point
        _, value, gradient = log_joint(target, columns, beta, np.zeros(1))
        found.append(np.r_[value, unit * gradient, model.predictor.profiles(beta[None]).ravel()])
        scores = [
            project(target, columns, beta, average_derivatives(target, moved[None])[0])
            for moved in beta + 1e-5 * np.r_[np.eye(len(beta)), -np.eye(len(beta))]
        ]
        curvature = information(target, columns, beta, average_derivatives(target, beta[None])[1])
        np.testing.assert_allclose(
            curvature, np.subtract(*np.split(np.array(scores), 2)) / -2e-5, atol=1e-5
        )
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-8)


def test_thirty_items(tmp_path):
    data, kind, chances = people(500, 30)
    data["q1"] = data["q0"]
    table = ll.Table(data.assign(g=np.arange(500) % 2), fixed="g", latent={"kind": 2})
    ll.save(ll.average(table, draws=200, **QUIET), tmp_path / "many.nc")
    idata = ll.load(tmp_path / "many.nc")
    found = ll.probabilities(idata, "q7", given="kind").sel(q7=1)
    assert (abs(found.mean(DRAWS) - chances[:, 7]) < 3 * found.std(DRAWS)).all()
    each = data.assign(g=np.arange(500) % 2).join(
        ll.memberships(idata), on=list(table.factors[:-1])
    )
    assert ((each[2] > 0.5) == kind).all()
    text = " ".join(str(ll.report(idata)).split())
    assert "too many to weigh it" in text and "The worst are q0 × q1" in text
    with pytest.raises(ValueError, match="q0:q1 links observed factors"):
        ll.poisson_model(table, formula(table) + " + q0:q1")


def test_jump_agrees_with_bridge():
    table = ll.Table(people(300, 4)[0], latent={"kind": 2})
    keywords = {"keep": "q0:q1 + q0:q2 + q0:q3 + q1:q2", "target_mcse": 0.02, **QUIET}
    jumped, bridged = (ll.average(table, method=m, **keywords) for m in ("jump", "bridge"))
    assert agree(*map(ll.inclusion_probabilities, (jumped, bridged)), largest=0.03)


def test_memberships_follow_bayes_rule(values):
    pi = values.posterior["pi"].sel(A=2, B=1, C=2, D=2)
    expected = (pi / pi.sum("kind")).mean(DRAWS)
    np.testing.assert_allclose(ll.memberships(values).loc[(2, 1, 2, 2)], expected, atol=0.02)


def test_the_fit_is_of_the_observed_table(values):
    fitted = ll.fitted_counts(values)
    assert fitted["observed"].tolist() == shipped("values").counts.values.ravel().tolist()
    assert ll.check_fit(values, random_seed=1).residuals.dims == tuple("ABCD")


def test_the_report_leads_with_the_classes(values, capsys):
    assert (
        str(report := ll.report(values)).split("\n")[4].startswith("The classes of kind hold 0.7")
    )
    assert "profiles" in report.to_html()
    path = str(ll.datasets.path("values"))
    assert main([path, "--counts", "count", "--latent", "kind=2", "--seed", "1", "--quiet"]) == 0
    assert "The classes of kind hold 0.7" in capsys.readouterr().out


def test_a_model_with_too_many_parameters_says_so():
    idata = ll.average(ll.Table([[30, 10], [12, 25]], latent={"kind": 2}), **QUIET)
    assert "The data do not determine these figures" in str(ll.report(idata))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"latent": {"A": 2}}, "is in the data"),
        ({"latent": {"x": 2, "y": 2}}, "takes one factor"),
        ({"latent": "kind"}, "takes one factor"),
        ({"latent": {"kind": 2.5}}, "from 1 to 7"),
        ({"latent": {"kind": 2}, "misclassified": {"A": np.eye(2) * 0.8 + 0.1}}, "already allows"),
        ({"latent": {"pi": 2}}, "pi"),
        ({"latent": {"kind": 2}, "censored": dict.fromkeys("ABCD", 1)}, "cannot go with"),
    ],
)
def test_what_a_table_refuses(keywords, message):
    with pytest.raises(ValueError, match=message):
        shipped("values", **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {"estimates": "pairs"},
        {"space": "graphical"},
        {"method": "bic"},
        {"prior": ll.NormalPrior(np.inf)},
    ],
)
def test_what_an_average_refuses(keywords):
    with pytest.raises(ValueError, match="latent="):
        ll.average(shipped("values", latent={"kind": 2}), **keywords)
