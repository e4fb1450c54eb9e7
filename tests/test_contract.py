"""What every predictor, kind of term, likelihood and prior must do, the manual's among them.

A new part fails the first test until one of `CASES` uses it.
"""

import inspect
import pkgutil
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import loglin_pymc as ll
from loglin_pymc.infer.nuts.chain import NutsChain
from loglin_pymc.kernels.laplace import log_joint
from loglin_pymc.kernels.nuts import log_density
from loglin_pymc.kernels.target import average_derivatives, information, project
from loglin_pymc.model import recognition
from loglin_pymc.model.factories import model_of
from loglin_pymc.model.model import Model
from loglin_pymc.model.modes import find_mode
from loglin_pymc.model.parts import Draws, Prior
from loglin_pymc.model.recognition import to_pymc
from tests.tables import QUIET, agree, mean_and_error, run_page

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(5, (3, 4, 2)) * (1 - np.eye(3, 4, dtype=int))[:, :, None]
GUESS = RNG.random(COUNTS.shape)
LABELS = np.resize(list("pqrqp"), COUNTS.shape)
SQUARE = [[22, 5, 2, 1], [3, 15, 6, 0], [1, 2, 18, 4], [0, 2, 1, 9]]
PAIRED, ORDINAL = {("A", "B"): ll.Square()}, {"B": ll.Ordinal(degree=3)}
PEOPLE = pd.DataFrame({name: RNG.choice(list("pqr"), 240) for name in "ABC"})
PATCHY = PEOPLE.mask(RNG.random(PEOPLE.shape) < 0.15)
SURVEY = {"w": RNG.lognormal(0, 0.4, 240), "psu": np.arange(240) // 6}
ITEMS = pd.concat([PATCHY.add_suffix(k).shift(k) for k in range(3)], axis=1)
STUDY = PEOPLE[["A"]].assign(ill=PEOPLE["B"] == "p", x=np.sin(np.arange(240)))
DESIGN = {"factors": list("ABC"), "weights": "w", "clusters": "psu"}


class Case(NamedTuple):
    table: ll.Table
    prior: Any = None
    formula: str = "A*B + C"
    smaller: str | None = None  # to average the two, and not the hierarchical space
    likelihood: str | None = None  # a class of the manual's


CASES = {
    "strata, zeros and offsets": Case(
        ll.Table(COUNTS, fixed=["A", "C"], structural_zeros=COUNTS == 0, offset=GUESS - 0.5),
        ll.NormalPrior(mean=GUESS),
    ),
    "hidden cells and flat terms": Case(
        ll.Table(COUNTS, unobserved=[{"A": 0, "B": 0}], censored=[{"A": 1, "B": 2}]),
        ll.NormalPrior({"C": np.inf}),
    ),
    "covariance": Case(
        ll.Table(SQUARE, symmetry=PAIRED),
        ll.NormalPrior(2, covariance={("margins(A, B)", "agreement_by_level(A, B)"): 1.2}),
        "A*B",
    ),
    "strata that are no margin": Case(
        ll.Table(SQUARE, symmetry=PAIRED, fixed=np.eye(4, dtype=int)), formula="A*B"
    ),
    "ordered levels": Case(ll.Table(COUNTS, symmetry=ORDINAL, fixed=["C"])),
    "censored": Case(ll.Table(COUNTS, censored=[{"A": 1, "B": 2}])),
    "scales": Case(ll.Table(COUNTS), ll.ScaledPrior(ll.NormalPrior({"C": np.inf}, mean=GUESS))),
    "a shared scale": Case(ll.Table(COUNTS), ll.ScaledPrior(shared=True)),
    "missing answers": Case(ll.Table(PATCHY, missing="at_random")),
    "missing answers beside an unobserved cell": Case(
        ll.Table(
            PATCHY[(PATCHY != "p").any(axis=1)],
            missing="at_random",
            unobserved=dict.fromkeys("ABC", "p"),
        )
    ),
    "missing answers in strata": Case(
        ll.Table(PATCHY.assign(C=PEOPLE.C), fixed="C", missing="at_random")
    ),
    "a survey": Case(ll.Table(PEOPLE.assign(**SURVEY), **DESIGN)),
    "a survey with gaps": Case(ll.Table(PATCHY.assign(**SURVEY), **DESIGN, missing="at_random")),
    "misclassified": Case(
        ll.Table(COUNTS, fixed="A", misclassified={"C": [[0.9, 0.1], [0.2, 0.8]]})
    ),
    "a validation study": Case(
        ll.Table(PATCHY, missing="at_random", misclassified={"A": 20 * np.eye(3) + 1})
    ),
    "not at random": Case(
        ll.Table(
            PATCHY.assign(C=PEOPLE.C, **SURVEY), **DESIGN, missing=ll.NotAtRandom({"A": {"p": 2}})
        ),
        formula="A*B*C",
        smaller="A + B + C",
    ),
    "latent classes": Case(
        ll.Table(20 * COUNTS, fixed="C", latent={"Z": 2}), None, "Z*(A + B + C) + A:C"
    ),
    "latent classes without cells": Case(
        ll.Table(ITEMS, missing="at_random", latent={"Z": 2}), None, f"Z*({' + '.join(ITEMS)})"
    ),
    "an outcome": Case(ll.Table(STUDY, outcome="ill"), None, "A*x[1] + x", "A"),
    "two outcomes, of factors": Case(ll.Table(PEOPLE, outcome=["A", "B"]), None, "C", "1"),
    "an outcome in a survey": Case(
        ll.Table(STUDY.assign(**SURVEY), outcome="A", weights="w", clusters="psu"), None, "x", "ill"
    ),
    "person-years": Case(
        ll.Table(STUDY.assign(t=SURVEY["w"]), outcome="ill", exposure="t"), None, "A + x[1]", "A"
    ),
    "matched sets": Case(
        ll.Table(STUDY.assign(set=np.arange(240) // 3), outcome="ill", matched="set"),
        formula="A + x[1]",
        smaller="A",
    ),
    "a covariate": Case(ll.Table(COUNTS, covariates={"x": GUESS}), None, "A + x*C", "A + C"),
    "unidiff": Case(ll.Table(COUNTS), None, "A + B + unidiff(A:B, C)", "A*B"),
    "rc": Case(ll.Table(SQUARE), None, "A + B + rc(A, B, 2)", "A*B"),
    "several kinds of term": Case(
        ll.Table(10 * COUNTS + 5, covariates={"x": GUESS[..., [0, 0]], "t": LABELS}),
        None,
        "A + B + t + unidiff(A:B + x, C) + rc(B, C)",
        "A + B + x",
    ),
    "the manual's term": Case(
        ll.Table(20 * np.array(SQUARE)), None, "A + B + fading(A, B)", "A + B"
    ),
    "the manual's likelihood": Case(ll.Table([3, 4, 8]), None, "A", likelihood="OutOfTen"),
}


@pytest.fixture(scope="module")
def manual():
    return run_page(Path(__file__).parents[1] / "docs" / "architecture.md")


def build(case, manual, patch):
    if case.likelihood:
        patch.setattr("loglin_pymc.model.model.likelihood_of", manual[case.likelihood])
    return model_of(case.table, case.formula, case.prior)


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def model(case, manual, monkeypatch):
    return build(case, manual, monkeypatch)


def classes_in(value):
    """Those of a model's parts, and of what they are composed of."""
    if isinstance(value, tuple):
        return set().union(*map(classes_in, value))
    members = [getattr(value, field.name) for field in fields(value)] if is_dataclass(value) else []
    return {type(value)}.union(*map(classes_in, members))


def is_a_part(kind):
    """Whether it is a class that has a compiled form, or that draws replicates."""
    if not inspect.isclass(kind) or inspect.isabstract(kind) or getattr(kind, "_is_protocol", 0):
        return False
    compiles = getattr(kind, "compile", Prior.compile) is not Prior.compile
    return compiles or hasattr(kind, "routine") or hasattr(kind, "replicate")


def test_every_part_has_a_case(manual):
    package = import_module("loglin_pymc.model")
    modules = pkgutil.walk_packages(package.__path__, "loglin_pymc.model.")
    namespaces = [manual, *(vars(import_module(each.name)) for each in modules)]
    parts = {kind for names in namespaces for kind in names.values() if is_a_part(kind)}
    assert {"Kronecker", "Scores", "Summed", "Normal", "OutOfTen"} <= {k.__name__ for k in parts}
    for case in CASES.values():
        with pytest.MonkeyPatch.context() as patch:
            parts -= classes_in(build(case, manual, patch))
    assert not parts


def slopes(function, point):
    """By central differences, with a row for each coordinate."""
    steps = 1e-5 * np.eye(len(point))
    return np.array([(function(point + h) - function(point - h)) / 2e-5 for h in steps])


def test_the_compiled_density_is_pymcs_and_has_its_gradient(model, monkeypatch):
    monkeypatch.setattr(recognition, "working_coefficients", lambda _: None)  # tested with surveys
    target, cells, width = model.target, model.cells, len(model.start)
    rng = np.random.default_rng(1)
    whitening = NutsChain.warmed(target, find_mode(target, model.start), rng, 40).whitening
    size = len(whitening.shift)
    stretch = {"directions": np.full((1, size), size**-0.5), "stretches": np.array([1.7])}
    whitening, z = whitening._replace(shift=rng.normal(size=size), **stretch), rng.normal(size=size)

    def at(z):
        point, gradient = np.empty((2, size))
        return log_density(target, whitening, z, point, gradient), point, gradient

    def free_values(z, built):
        """As the graph has them, with each scale on the log scale."""
        variables = model.named((point := at(z)[1])[None])
        variables |= model.prior.variables(model, variables["beta"][1], point[None, width:])
        values = {name: rows[0] for name, (_, rows) in variables.items()}
        values["prior_scale_log__"] = point[width:]
        return {v.name: values[v.name] for v in built.value_vars if v.name in values}

    value, point, gradient = at(z)
    np.testing.assert_allclose(slopes(lambda z: at(z)[0], z), gradient, atol=1e-5)
    for poisson in [True] if cells.censored.any() else [True, False] if cells.simple else [False]:
        built = to_pymc(model, poisson)
        values, rest = free_values(z, built), np.log(cells.totals).sum() * ("phi" in model.layout)
        jacobian = slopes(lambda z, b=built: np.concatenate([*free_values(z, b).values()]), z)
        if "phi" in built.named_vars and "phi" not in values:
            # At the φ that fits a total N, the integral over φ lacks Γ(N) / Nᴺ e⁻ᴺ.
            eta = model.predictor.log_rates(point[None, : len(model.term_of)], cells.offset)[0]
            sums = np.bincount(cells.stratum.clip(0), np.exp(eta) * cells.observed)
            values["phi"] = np.log(cells.totals / sums)
            rest = -stats.poisson.logpmf(cells.totals, cells.totals).sum()
        expected = built.compile_logp(mode="FAST_COMPILE")(values) + rest
        assert value == pytest.approx(expected + np.linalg.slogdet(jacobian)[1], abs=1e-6)


def test_the_information_is_the_curvature_along_the_predictors_jacobian(model):
    target, columns, width = model.target, np.arange(len(model.start)), len(model.term_of)
    point = np.r_[model.predictor.anywhere, model.start[width:]]
    zeros = np.zeros(len(model.predictor.cell_order))
    jacobian = slopes(lambda beta: model.predictor.log_rates(beta[None], zeros)[0], point[:width])
    np.testing.assert_allclose(model.predictor.rows(np.arange(len(zeros))), jacobian.T, atol=1e-7)

    def score(moved):
        """With the Jacobian held at `point`."""
        return project(target, columns, point, average_derivatives(target, moved[None])[0])

    found = information(target, columns, point, average_derivatives(target, point[None])[1])
    np.testing.assert_allclose(found, -slopes(score, point), atol=1e-6)


def test_jump_agrees_with_bridge_or_refuses(case, model):
    if model.cells.latent:
        pytest.skip("tests/latent compares them on a table that holds classes")
    space = [case.formula, case.smaller] if case.smaller else "hierarchical"

    def average(method):
        keywords = {"prior": case.prior, "estimates": "mixture", "cores": 1, **QUIET}
        return ll.average(case.table, space, method=method, **keywords)

    bridged, cells = average("bridge"), model.cells
    if not model.predictor.is_linear:
        with pytest.raises(ValueError, match=r"jump does not cover.*Use method='bridge'"):
            average("jump")
        return
    jumped = average("jump")
    assert agree(*map(ll.inclusion_probabilities, (bridged, jumped)))
    (mean, error), (other, other_error) = (
        mean_and_error(
            idata.posterior.beta
            if cells.study
            else idata.posterior.pi.stack(cell=cells.factors)[:, :, cells.possible]
        )
        for idata in (bridged, jumped)
    )
    assert (abs(mean - other) < 4.5 * np.hypot(error, other_error)).all()


def test_replicates_could_be_data(model, case):
    if not model.cells.grid.listed:
        pytest.skip("it has no cells to replicate")
    cells, rng = model.cells, np.random.default_rng(2)
    points = find_mode(model.target, model.start).mode + rng.normal(size=(200, len(model.start)))
    named = {name: rows for name, (_, rows) in model.named(points).items()}
    log_pi, means = model.log_probabilities(named["beta"])[0], np.tile(cells.totals, (200, 1))
    y = model.likelihood.replicate(Draws(log_pi, means, lambda: model.log_rates(named)), rng)
    if y is None:
        assert case.likelihood, "the package's own likelihoods all say how to replicate"
        return
    assert y.shape == log_pi.shape and (y >= 0).all() and y.std(axis=0).any()
    assert not y[:, ~cells.observed].any()
    assert cells.design or (y == y.round()).all()
    if case.likelihood == "OutOfTen":
        assert y.max() == 10
    elif cells.fixed is not None:
        np.testing.assert_allclose(y @ np.eye(len(cells.strata))[cells.stratum], means)


def test_what_is_saved_gives_the_same_density(model):
    saved, point = Model.from_dataset(model.to_dataset()), model.start + 0.1

    def density(target):
        columns, log_scales = np.arange(len(point)), np.full(target.prior.scales, 0.3)
        return log_joint(target, columns, point, log_scales)[0]

    assert saved.terms == model.terms or (model.cells.study and model.cells.has_exposure)
    assert saved.coefficients == model.coefficients
    assert density(saved.target) == pytest.approx(density(model.target))
