import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import loglin_pymc as ll
from tests.tables import QUIET, shipped

EYES, CLASSES = ("right", "left"), ("origin", "destination")
NO_DIAGONAL = {"structural_zeros": np.eye(8, dtype=bool)}


def mobility(**keywords):
    return ll.Table(shipped("mobility").counts * (1 - np.eye(8, dtype=int)), **keywords)


def table(name):
    return {
        "square eyes": lambda: shipped("vision", symmetry={EYES: ll.Square()}),
        "ordinal eyes": lambda: shipped("vision", symmetry=dict.fromkeys(EYES, ll.Ordinal())),
        "square classes": lambda: shipped("mobility", symmetry={CLASSES: ll.Square(range(1, 9))}),
        "ordinal classes": lambda: mobility(
            symmetry=dict.fromkeys(CLASSES, ll.Ordinal()), **NO_DIAGONAL
        ),
    }[name]()


@pytest.mark.parametrize(
    ("name", "formula", "deviance", "df"),
    [  # from R's glm
        ("square eyes", "right + left", 6671.512, 9),
        ("square eyes", "symmetric(right, left)", 19.2492, 6),
        ("square eyes", "right + left + symmetric(right, left)", 7.2708, 3),
        ("square eyes", "right + left + diagonal(right, left)", 199.1062, 5),
        ("ordinal eyes", "right + left + right[1]:left[1]", 1818.87, 8),
        ("ordinal classes", "origin + destination", 446.8403, 41),
        ("ordinal classes", "origin + destination + origin[1]:destination[1]", 58.4358, 40),
        ("square classes", "origin + destination + diagonal(origin, destination)", 446.8403, 41),
        (
            "square classes",
            "origin*destination - exchange(origin, destination) - skew(origin, destination)",
            58.4358,
            40,
        ),
    ],
)
def test_the_classical_models(name, formula, deviance, df):
    fit = ll.maximum_likelihood(ll.poisson_model(table(name), formula))
    assert (fit.deviance, fit.df, fit.exists) == (pytest.approx(deviance, abs=1e-3), df, True)


def test_fitted_counts_with_offsets_and_strata_match_a_glm():
    rng = np.random.default_rng(0)
    counts, offset = rng.poisson(6, (3, 4, 5)), rng.normal(size=(3, 4, 5))
    rates = ll.Table(counts, offset=offset, fixed="C")
    design = sm.add_constant(rates.basis("A*B + C").values.reshape(60, -1))
    glm = sm.GLM(counts.ravel(), design, sm.families.Poisson(), offset.ravel()).fit()
    fit = ll.maximum_likelihood(ll.multinomial_model(rates, "A*B"))
    np.testing.assert_allclose(fit.fitted.values.ravel(), glm.mu, rtol=1e-5)
    assert (fit.deviance, fit.df) == (pytest.approx(glm.deviance), glm.df_resid)


def test_structural_zeros_take_parameters_with_them():
    fit = ll.maximum_likelihood(ll.poisson_model(ll.Table(5 - 5 * np.eye(8), **NO_DIAGONAL), "A*B"))
    assert (fit.deviance, fit.df, fit.parameters) == (pytest.approx(0, abs=1e-8), 0, 55)


def test_an_estimate_that_does_not_exist_is_reported():
    counts = np.arange(8).reshape(2, 2, 2) % 7
    with pytest.warns(ll.BoundaryWarning, match=r"\(A=0, B=0, C=0\), \(A=1, B=1, C=1\) run"):
        fit = ll.maximum_likelihood(ll.poisson_model(ll.Table(counts), "(A + B + C)**2"))
    assert (fit.exists, fit.df, fit.df_adjusted) == (False, 1, 0)
    np.testing.assert_allclose(fit.fitted, counts, atol=1e-5)


def test_bic_is_the_same_one_model_at_a_time_and_over_a_space():
    sparse = shipped("titanic", structural_zeros=[{"Class": "Crew", "Age": "Child"}])
    idata = ll.average(sparse, method="bic", model_prior="uniform", draws=1, **QUIET)
    best = ll.model_probabilities(idata).iloc[[0, 3]]
    factor = ll.bayes_factor(*(ll.poisson_model(sparse, f) for f in best.index), method="bic")
    assert factor.value == pytest.approx(
        best.probability.iloc[0] / best.probability.iloc[1], rel=1e-5
    )


@pytest.mark.parametrize("fixed", [None, ["Gender", "Dept"]])
def test_coefficients_and_their_errors_are_those_of_a_glm(fixed):
    data = pd.read_csv(ll.datasets.path("ucb"))
    data["Gender"] = pd.Categorical(data["Gender"], ["Male", "Female"])
    formula = "(Admit + Gender + Dept)**2"
    glm = sm.GLM.from_formula(f"count ~ {formula}", data, family=sm.families.Poisson()).fit()
    fit = ll.maximum_likelihood(ll.poisson_model(shipped("ucb", fixed=fixed), formula))
    assert fit.p_value == pytest.approx(stats.chi2.sf(glm.deviance, 5))
    ours, theirs = "Admit: Rejected vs Admitted", "Admit[T.Rejected]"
    for row, name in {
        ours: theirs,
        f"{ours} × Gender: Female vs Male": f"{theirs}:Gender[T.Female]",
        f"{ours} × Dept: C vs A": f"{theirs}:Dept[T.C]",
    }.items():
        expected = [each[name] for each in (glm.params, glm.bse, glm.pvalues)]
        np.testing.assert_allclose(fit.coefficients.loc[row], expected, rtol=1e-4)


def test_the_doctors_rate_ratio():
    model = ll.poisson_model(shipped("doctors", exposure="years"), "age + smoker")
    found = ll.maximum_likelihood(model).coefficients.loc["smoker: yes vs no"]
    np.testing.assert_allclose(found[["estimate", "standard_error"]], [0.3545, 0.1074], atol=1e-4)


def test_a_coefficient_that_runs_to_infinity_has_no_estimate():
    with pytest.warns(ll.BoundaryWarning):
        fit = ll.maximum_likelihood(ll.poisson_model(ll.Table([[5, 9], [4, 0]], fixed="A"), "A*B"))
    finite, infinite = fit.coefficients[["estimate", "standard_error"]].to_numpy()
    np.testing.assert_allclose(finite, [np.log(9 / 5), (1 / 9 + 1 / 5) ** 0.5], rtol=1e-5)
    assert np.isnan([*infinite, fit.p_value]).all()
