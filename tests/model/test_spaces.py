from itertools import chain, combinations

import numpy as np
import pytest

import loglin_pymc as ll
from loglin_pymc.model.spaces.scope import named_space
from tests.tables import QUIET, agree


def space(shape, name="hierarchical", keep=None, max_order=None, model_prior=0.5, **keywords):
    table = ll.Table(np.ones(shape, int), **keywords)
    return named_space(table, name, keep, max_order, model_prior)


@pytest.mark.parametrize("name", ["graphical", "decomposable"])
def test_an_edge_that_the_data_cannot_identify_lists_no_model_twice(name):
    """Two lists never show their own association, so only their links to C can be weighed."""
    table = ll.Table([[[0, 0], [20, 31]], [[25, 12], [9, 14]]], unobserved={"A": 0, "B": 0})
    found, expected = (
        ll.model_probabilities(ll.average(table, each, method="laplace", draws=10, **QUIET))
        for each in (name, "hierarchical")
    )
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found["probability"], expected["probability"], rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "factors", "size"),
    [
        ("hierarchical", 3, 9),
        ("hierarchical", 4, 114),
        ("hierarchical", 5, 6894),
        ("graphical", 4, 64),
        ("decomposable", 4, 61),
        ("decomposable", 5, 822),
        ("all", 3, 128),
    ],
)
def test_the_spaces_have_their_known_sizes(name, factors, size):
    on, _ = space((2,) * factors, name).settings()
    assert len(np.unique(on, axis=0)) == len(on) == size


def test_keep_max_order_and_fixed_margins_narrow_a_space():
    assert len(space((2, 3, 4), keep="A:B").settings()[0]) == 5
    assert len(space((2, 3, 4), max_order=2).settings()[0]) == 8
    assert len(space((2, 3, 4), fixed=["A", "B"]).settings()[0]) == 5
    assert len(space((2, 3, 4), "graphical", fixed=["A", "B"]).settings()[0]) == 4
    assert len(space((2,) * 4, "graphical", max_order=2).settings()[0]) == 41  # no triangles
    assert len(space((2,) * 4, "decomposable", max_order=2).settings()[0]) == 38  # forests
    assert len(space((2, 1, 3, 4), "decomposable").settings()[0]) == 8


def test_the_default_spaces_of_other_symmetries_hold_the_classical_models():
    ordinal = dict.fromkeys("AB", ll.Ordinal())
    assert len(space((4, 4), symmetry=ordinal).settings()[0]) == 6
    assert len(space((4, 4), "graphical", symmetry=ordinal).settings()[0]) == 2
    assert len(space((4, 4), symmetry={("A", "B"): ll.Square()}).settings()[0]) == 9
    assert len(space((4, 4), "graphical", symmetry={("A", "B"): ll.Square()}).settings()[0]) == 3
    assert len(space(12, symmetry={"A": ll.Cyclic()}).settings()[0]) == 64


def test_the_default_model_prior_needs_no_normalising():
    models = space((2,) * 4, model_prior=0.3)
    on, weight = models.settings()
    assert np.exp(weight).sum() == pytest.approx(1)
    assert np.exp(weight[on[:, 0]]).sum() == pytest.approx(0.3)
    by_term = np.exp(weight) @ models.switches.included(on)
    drawn, exact = models.switches.prior_sample(on[0], np.random.default_rng(1))
    np.testing.assert_allclose(exact, by_term)
    np.testing.assert_allclose(
        models.switches.included(drawn).mean(axis=0), by_term, atol=4 * np.sqrt(0.25 / len(drawn))
    )


def subsets(items):
    return chain.from_iterable(combinations(items, k) for k in range(len(items) + 1))


@pytest.mark.parametrize("name", ["hierarchical", "graphical", "decomposable", "all", "listed"])
@pytest.mark.parametrize(
    "model_prior", ["learned", 0.3, "uniform", lambda terms: -0.4 * len(terms)]
)
def test_with_no_information_the_chain_returns_the_model_prior(name, model_prior):
    """Under so tight a prior, all the models predict alike."""
    table = ll.Table(np.ones((2,) * (4 if name in ("hierarchical", "decomposable") else 3), int))
    formulas = [" + ".join(("1", *terms)) for terms in subsets(["A", "B:C", "C"])]
    keywords = {"space": formulas if name == "listed" else name, "model_prior": model_prior}
    keywords["prior"] = ll.NormalPrior(1e-14)
    exact = ll.average(table, method="laplace", draws=1, **keywords, **QUIET)
    np.testing.assert_allclose(np.ptp(exact["models"].log_evidence.values), 0, atol=1e-9)
    jumped = ll.average(table, method="jump", **keywords, **QUIET)
    assert agree(ll.inclusion_probabilities(jumped), ll.inclusion_probabilities(exact))
    by_term = ll.inclusion_probabilities(exact)
    np.testing.assert_allclose(by_term["prior"], by_term["probability"], atol=1e-8)
    found, expected = ll.model_probabilities(jumped), ll.model_probabilities(exact)
    assert set(found.index) <= set(expected.index)
    assert agree(found.loc[expected.index[:5]], expected.iloc[:5])


@pytest.mark.parametrize(
    ("shape", "keywords", "message"),
    [
        ((2,) * 6, {"method": "bridge"}, "7,785,062 models.*method='jump'"),
        ((2,) * 8, {"method": "laplace"}, "at least.*method='jump'"),
        ((2,) * 16, {"max_order": 16}, "limit is 10,000.*max_order="),
        ((2, 2, 2), {"keep": "A:B:C", "max_order": 2}, "0 models.*max_order="),
        ((2, 2, 2), {"space": []}, "0 models"),
        ((2, 2, 2), {"model_prior": lambda terms: -np.inf}, "0 models"),
        (
            (2,) * 4,
            {"space": "decomposable", "keep": "A:B + B:C + C:D + A:D", "max_order": 2},
            "0 models",
        ),
        ((2, 2), {"space": ["A*B", "B*A"]}, "twice"),
        ((2, 2), {"space": "hierarchial"}, "Did you mean 'hierarchical'"),
        ((2, 2), {"model_prior": 1}, "strictly between"),
        ((2, 2), {"model_prior": lambda terms: np.nan}, "must return a log weight"),
        ((2, 2), {"draws": 0}, "draws="),
        ((2, 2), {"random_seed": -1}, "random_seed="),
    ],
)
def test_an_impossible_request_is_explained(shape, keywords, message):
    with pytest.raises(ValueError, match=message):
        ll.average(ll.Table(np.ones(shape, int)), progressbar=False, **keywords)


def test_an_error_in_the_model_prior_reaches_the_user_from_compiled_code():
    def weigh(terms):
        return 1 / (terms != {"A", "B", "C", "D", "B:D"})

    with pytest.raises(ZeroDivisionError):
        ll.average(ll.Table(np.ones((2,) * 4, int)), model_prior=weigh, method="jump", **QUIET)
