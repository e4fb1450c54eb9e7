"""Covariates, unidiff, rc and the ordered square, through the public calls."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multinomial, norm

import loglin_pymc as ll
from tests.tables import shipped

QUICK = {"draws": 500, "chains": 2, "random_seed": 1, "progressbar": False}
STEPS = abs(np.subtract(*np.indices((8, 8))))
MAINS = "origin + destination"
RATERS = "new_orleans, winnipeg"
GRADES = ["Certain", "Probable", "Possible", "Doubtful"]
LAYERED = np.array([[[30, 22], [9, 14]], [[12, 15], [28, 20]], [[6, 11], [19, 15]]])


def mobility(**more):
    return shipped("mobility", covariates={"d": STEPS, "band": STEPS.astype(str), **more})


def neurologists():
    return shipped("neurologists", symmetry={("new_orleans", "winnipeg"): ll.Square(GRADES)})


def fit(table, formula):
    return ll.maximum_likelihood(ll.poisson_model(table, formula))


@pytest.mark.parametrize(
    ("table", "formula", "deviance", "df"),
    [
        (mobility, f"{MAINS} + d", 163.524, 48),
        (mobility, f"{MAINS} + band", 114.125, 42),
        (mobility, f"{MAINS} + band + d", 114.125, 42),
        (mobility, f"{MAINS} + rc(destination, origin)", 96.150, 36),
        (mobility, f"{MAINS} + rc(origin, destination, 2)", 49.890, 25),
        (lambda: shipped("mental_health"), "SES + MHS + rc(SES, MHS)", 3.571, 8),
        (neurologists, f"new_orleans + winnipeg + trend({RATERS})", 9.429, 8),
        (neurologists, f"new_orleans + winnipeg + trend({RATERS}) + agreement({RATERS})", 9.416, 7),
    ],
)
def test_deviances_are_those_of_gnm(table, formula, deviance, df):
    found = fit(table(), formula)
    assert (found.deviance, found.df) == (pytest.approx(deviance, abs=0.002), df)


def test_crossed_covariates_are_read_as_in_a_regression():
    rng = np.random.default_rng(0)
    counts, x = rng.poisson(30, (4, 3, 2)), rng.normal(size=(4, 3, 1)).repeat(2, 2)
    found = fit(ll.Table(counts, covariates={"x": x}), "A + B + x*C").coefficients
    a, b, c = (
        np.eye(n)[at.ravel(), 1:] for n, at in zip(x.shape, np.indices(x.shape), strict=True)
    )
    centred, y = (x - x.mean()).reshape(-1, 1), counts.ravel()
    design, beta = np.c_[a, b, c, centred, centred * c, np.ones(24)], np.r_[np.zeros(8), 3.4]
    for _ in range(20):
        inverse = np.linalg.inv(design.T * np.exp(design @ beta) @ design)
        beta += inverse @ design.T @ (y - np.exp(design @ beta))
    assert list(found.index[-2:]) == ["x: per unit", "x: per unit × C: 1 vs 0"]
    np.testing.assert_allclose(found["estimate"], beta[:-1], atol=1e-6)
    np.testing.assert_allclose(found["standard_error"], np.sqrt(np.diag(inverse))[:-1], atol=1e-6)


def test_the_prior_depends_on_neither_the_units_nor_the_origins_of_scores():
    i, j = np.indices((8, 8))
    table = mobility(x=i * j, z=7 - 1000 * (i + 1990) * (j + 5))
    x, z = (
        ll.log_marginal_likelihood(ll.poisson_model(table, f"{MAINS} + {name}"), method="laplace")
        for name in "xz"
    )
    assert x.value == pytest.approx(z.value, abs=1e-6)


def test_the_default_space_finds_trend_without_agreement():
    idata = ll.average(neurologists(), **QUICK)
    found = ll.inclusion_probabilities(idata)["probability"]
    assert found[f"trend({RATERS})"] > 0.95
    assert found[f"agreement({RATERS})"] < 0.8


def test_an_ordered_square_of_three_levels_has_each_model():
    counts = np.array([[30, 12, 3], [10, 25, 14], [5, 9, 40]])
    square = ll.Table(counts, symmetry={("A", "B"): ll.Square(range(3))})
    lines = ll.Table(counts, symmetry={"A": ll.Ordinal(), "B": ll.Ordinal()})
    off = ll.Table(counts * (1 - np.eye(3, dtype=int)), structural_zeros=np.eye(3, dtype=bool))
    for ours, table, theirs in [("trend", lines, "+ A[1]:B[1]"), ("diagonal", off, "")]:
        expected = fit(table, f"A + B {theirs}").deviance
        assert fit(square, f"A + B + {ours}(A, B)").deviance == pytest.approx(expected)
    posterior = ll.sample(ll.dirichlet_model(square, 1), **QUICK).posterior
    np.testing.assert_allclose(
        posterior["pi"].mean(["chain", "draw"]), (counts + 1) / 157, atol=0.005
    )


def test_each_side_of_a_square_has_its_own_strength_with_a_third_factor():
    counts = np.ones((3, 3, 2)) * 3000
    counts[0, :, 1] *= 3
    table = ll.Table(counts, symmetry={("A", "B"): ll.Square()})
    strength = ll.associations(ll.sample(ll.poisson_model(table, "(A + B)*C"), **QUICK))["strength"]
    assert strength["A", "C"] == pytest.approx(np.log(3) * np.sqrt(2) / 6, abs=0.005)
    assert strength["B", "C"] < 0.01


@pytest.mark.parametrize("space", ["hierarchical", "graphical"])
def test_named_spaces_offer_a_covariate_unless_it_is_spanned(space):
    table = shipped("mobility", covariates={"d": STEPS, "rank": np.indices((8, 8))[0]})
    idata = ll.average(table, space, max_order=1, **QUICK)
    found = ll.inclusion_probabilities(idata)
    assert found.loc["d", "probability"] > 0.999 > found.loc["d", "prior"]
    assert found.attrs["spanned"] == ["rank"]
    slope = ll.coefficients(idata).loc["d: per unit"]
    assert (slope["mean"], slope["sd"]) == pytest.approx((-0.3629, 0.0132), abs=0.003)
    assert "already span them: rank" in str(ll.report(idata))


def test_a_covariate_is_read_from_a_column_and_filled_in(tmp_path):
    rows = pd.DataFrame({"A": list("aabbc"), "B": list("uvuvu"), "n": [5, 3, 2, 4, 1]})
    rows = rows.assign(size=["1,5", "1,5", "2", "2", "4"], side=list("llrrr"))
    rows.to_csv(path := tmp_path / "t.csv", sep=";", index=False)
    table = pickle.loads(pickle.dumps(ll.read_table(path, counts="n", covariates=["size", "side"])))
    assert table.factors == ("A", "B")
    steps = np.diff(table.basis("size").values[:, 1, 0])
    assert steps[1] == pytest.approx(4 * steps[0])
    with pytest.raises(ValueError, match=r"no value for cell \(A=c, B=v"):
        ll.Table(rows.assign(x=[1, 2, 3, 5, 8])[["A", "B", "n", "x"]], counts="n", covariates="x")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("rc(A, B, 2)", "fewer than the 2 levels"),
        ("rc(A, D)", "two of the factors"),
        ("rc(A, B):C", "only be added"),
        ("unidiff(A:B)", "and its layers"),
        ("unidiff(A:B, B)", "another factor"),
        ("unidiff(A:B, C", "never closed"),
        ("x:z", "their product"),
    ],
)
def test_a_bad_term_is_explained(formula, message):
    table = ll.Table(LAYERED, covariates={"x": LAYERED, "z": LAYERED**2})
    with pytest.raises(ValueError, match=message):
        ll.poisson_model(table, formula)


def test_jumps_and_named_spaces_refuse_products():
    with pytest.raises(ValueError, match="does not cover"):
        ll.average(ll.Table(LAYERED), ["A + B", "A + B + rc(A, B)"], method="jump")
    with pytest.raises(ValueError, match="List the models"):
        ll.average(ll.Table(LAYERED), keep="unidiff(A:B, C)")


def by_prior_draws(counts, logits):
    """The log evidence and its error, as the mean likelihood over draws from the prior."""
    logs = logits.reshape(len(logits), -1)
    logs = (logs - logsumexp(logs, 1, keepdims=True)) @ counts.ravel()
    weights, y = np.exp(logs - logs.max()), counts.ravel()
    constant = multinomial.logpmf(y, y.sum(), np.full(y.size, 1 / y.size)) + y.sum() * np.log(
        y.size
    )
    error = weights.std() / weights.mean() / np.sqrt(len(logs))
    return constant + logs.max() + np.log(weights.mean()), error


def centre(values, *axes):
    for axis in axes:
        values = values - values.mean(axis, keepdims=True)
    return values


@pytest.mark.parametrize("rank", [1, 2])
def test_the_evidence_of_rc_is_the_mean_likelihood_over_its_prior(rank):
    counts = np.array([[9, 4, 1, 3], [5, 5, 4, 2], [2, 4, 8, 3], [1, 3, 5, 7], [4, 1, 3, 6]])
    rng, size = np.random.default_rng(0), 200_000
    columns = np.linalg.qr(centre(rng.standard_normal((size, 4, rank)), 1)).Q
    rows = centre(rng.standard_normal((size, 5, rank)), 1) * 0.7 * np.sqrt(3 / (4 * rank))
    value, error = by_prior_draws(counts, rows @ columns.mT)
    model = ll.poisson_model(ll.Table(counts), f"rc(A, B, {rank})", ll.NormalPrior(scale=0.7))
    found = ll.log_marginal_likelihood(model, random_seed=1)
    assert found.value == pytest.approx(value, abs=4 * np.hypot(error, found.mcse))


def test_the_evidence_of_unidiff_is_the_mean_likelihood_over_its_prior():
    rng, size = np.random.default_rng(0), 200_000
    pattern = centre(rng.normal(0, 0.5, (size, 3, 2, 1)), 1, 2)
    strengths = np.exp(rng.normal(0, np.sqrt(0.5), (size, 1, 1, 2)))
    value, error = by_prior_draws(LAYERED, pattern * strengths / strengths.mean(3, keepdims=True))
    model = ll.multinomial_model(ll.Table(LAYERED), "unidiff(A:B, C)", ll.NormalPrior(scale=1))
    found = ll.log_marginal_likelihood(model, random_seed=1)
    assert found.value == pytest.approx(value, abs=4 * np.hypot(error, found.mcse))


def test_an_average_keeps_strengths_and_scores_through_a_file(tmp_path):
    rows, columns = np.array([-3, -1, 1, 3]) / np.sqrt(5), np.array([1, -2, 1]) / np.sqrt(2)
    counts = np.round(20_000 * np.exp(0.3 * np.outer(rows, columns)[..., None] * [1, 0.5]))
    table, margins = ll.Table(counts, covariates={"t": (counts > 2e4).astype(str)}), "A*C + B*C"
    ll.save(
        ll.average(table, [margins + "+ t", margins + "+ unidiff(A:B, C)"], **QUICK), tmp_path / "u"
    )
    assert ll.layer_strengths(idata := ll.load(tmp_path / "u")).sel(C=1).mean() == pytest.approx(
        0.5, abs=0.005
    )
    assert "times these strengths" in ll.report(idata).to_html()

    table = ll.Table(counts[..., 0].T, covariates={"t": np.eye(3, 4).astype(str)})
    ll.save(
        ll.average(table, ["A + B + rc(A, B)", "A + B + t + rc(A, B)"], **QUICK), tmp_path / "r"
    )
    found = ll.scores(idata := ll.load(tmp_path / "r"), weights="uniform").mean(["chain", "draw"])
    product = found["strength"] * found["row"] * found["column"]
    np.testing.assert_allclose(product[0], 0.3 * np.outer(columns, rows), atol=0.005)
    assert "The strength is" in ll.report(idata).to_html()


def test_layers_that_contradict_each_other_are_met_honestly():
    pattern = np.array([[900, 300], [300, 900]])
    formula, weaker = "A*C + B*C + unidiff(A:B, C)", np.array([[400, 800], [800, 400]])
    with pytest.warns(ll.BoundaryWarning, match="a strength runs to zero"):
        found = fit(ll.Table(np.dstack([weaker, weaker, pattern])), formula)
    # One layer can keep its own pattern, or the other two theirs. The rest are independent.
    lost = [fit(ll.Table(layer), "A + B").deviance for layer in (pattern, 2 * weaker)]
    assert found.deviance == pytest.approx(min(lost), abs=1e-3)
    assert found.coefficients["estimate"].isna().any()


def test_far_apart_modes_each_count_in_the_evidence_and_the_draws():
    """Either layer can keep its pattern. Without margins there are two parameters to integrate."""
    counts = np.dstack([[[450, 150], [150, 450]], [[150, 450], [451, 150]]])
    table, prior = ll.Table(counts), ll.NormalPrior(scale=1)
    pattern, logs = np.meshgrid(np.linspace(-3, 3, 601), np.linspace(-9, 9, 901))
    strengths = 2 * softmax(np.stack([logs, -logs], -1) / 2, axis=-1)
    signs = np.array([[1, -1], [-1, 1]])[..., None]
    logits = ((pattern[..., None] * strengths)[:, :, None, None] * signs / 4).reshape(-1, 8)
    heights = multinomial.logpmf(counts.ravel(), counts.sum(), softmax(logits, axis=1))
    heights += (norm.logpdf(pattern) + norm.logpdf(logs)).ravel() + np.log(0.01 * 0.02)

    with pytest.warns(ll.ConvergenceWarning, match="far-apart modes"):
        model = ll.multinomial_model(table, "unidiff(A:B, C)", prior)
    found = ll.log_marginal_likelihood(model, random_seed=1)
    assert found.value == pytest.approx(logsumexp(heights), abs=4 * found.mcse)
    share = softmax(heights) @ (logs > 0).ravel()
    options = {"random_seed": 1, "progressbar": False}
    for idata in (
        ll.sample(model, **options),
        ll.average(table, ["1", "unidiff(A:B, C)"], prior=prior, **options),
    ):
        assert (ll.layer_strengths(idata).sel(C=1) < 1).mean() == pytest.approx(share, abs=0.035)


@pytest.mark.parametrize("name", ["rc(1)", "unidiff(x)"])
def test_a_factor_may_be_named_like_a_call(name):
    results = []
    for first in "A", name:
        table = ll.Table(LAYERED, factors=[first, "B", "C"], symmetry={first: ll.Ordinal()})
        results.append(ll.average(table, keep=f"{first}:B", **QUICK))
    plain, named = (ll.model_probabilities(each)["probability"] for each in results)
    np.testing.assert_allclose(named, plain)
    for formula in [*named.index[:3], *ll.best_models(results[1], 3).index]:
        assert table.basis(formula).size


def test_a_name_that_spells_a_call_means_what_it_names():
    table = ll.Table(LAYERED, factors=["rc(B, C)", "B", "C"])
    assert table.basis("rc(B, C)").shape[-1] == table.shape[0] - 1
    with pytest.raises(ValueError, match=r"rc\(B, C\) has the name of a factor"):
        ll.poisson_model(table, "rc(C, B)")
    assert mobility(**{"rc(origin, destination)": STEPS**2}).basis("rc(origin, destination)").any()
