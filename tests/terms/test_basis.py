import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import loglin_pymc as ll
from tests.tables import shipped, symmetric_tables

SQUARE = {("A", "B"): ll.Square()}


def blocks(table):
    """Each term's columns of T."""
    basis, parts = table.basis().values.reshape(table.counts.size, -1), table.components
    return dict(zip(parts.index, np.split(basis, parts.dimension.cumsum()[:-1], 1), strict=True))


def canonical(table):
    """The projection onto all the copies of each representation."""
    columns = blocks(table)
    groups = table.components.groupby("representation").groups.values()
    return [sum(columns[label] @ columns[label].T for label in group) for group in groups]


@given(symmetric_tables())
def test_the_basis_is_orthonormal_and_every_component_is_invariant(case):
    table, generators = case
    assert table.components.dimension.sum() == table.counts.size
    columns = blocks(table)
    basis = np.hstack(list(columns.values()))
    assert np.linalg.matrix_rank(basis) == len(basis)
    for oblique in "trend", "agreement":  # which are orthogonal to all but each other
        rest = np.hstack([part for label, part in columns.items() if oblique not in label])
        np.testing.assert_allclose(rest.T @ rest, np.eye(rest.shape[1]), atol=1e-9)
    for part in columns.values():
        for image in generators:
            np.testing.assert_allclose(part @ (part.T @ part[image]), part[image], atol=1e-8)


@given(symmetric_tables(most_blocks=2))
def test_the_prior_covariance_commutes_with_the_group(case):
    table, generators = case
    parts = table.components.iloc[1:]
    copies = [tuple(g[:2]) for g in parts.groupby("representation").groups.values() if len(g) > 1]
    terms = table.decomposition.sort(list(table.decomposition.terms()))
    basis = np.hstack(list(blocks(table).values())[1:])
    for prior in ll.NormalPrior(), ll.NormalPrior(2, covariance=dict.fromkeys(copies, 1.0)):
        resolved = prior.resolve(table, terms)
        linked = np.ix_(resolved.linked >= 0, resolved.linked >= 0)
        covariance = np.diag(resolved.variance)
        covariance[linked] = resolved.covariance
        covariance = basis @ covariance @ basis.T
        for image in generators:
            np.testing.assert_allclose(covariance[np.ix_(image, image)], covariance, atol=1e-7)


@given(symmetric_tables())
def test_every_label_survives_a_formula(case):
    table, _ = case
    for label, dimension in table.components.dimension.iloc[1::3].items():
        assert table.basis(f"1 + {label}").sizes["coefficient"] == dimension


def square_generators(r):
    swap = {0: 1, 1: 0}
    return [
        lambda cell: cell[::-1],
        lambda cell: tuple((i + 1) % r for i in cell),
        lambda cell: tuple(swap.get(i, i) for i in cell),
    ]


@pytest.mark.parametrize("r", [2, 3, 4, 5, 8])
def test_generators_give_the_decompositions_of_the_built_in_classes(r):
    rotation = np.roll(np.arange(r), 1)
    for shape, key, built_in, generators in [
        (r, "A", ll.Nominal(), [rotation, {0: 1, 1: 0}]),
        (r, "A", ll.Cyclic(), [rotation]),
        ((r, r), ("A", "B"), ll.Square(), square_generators(r)),
    ]:
        ours, theirs = (
            canonical(ll.Table(np.ones(shape, int), symmetry={key: symmetry}))
            for symmetry in (ll.Permutations(generators), built_in)
        )
        assert len(ours) == len(theirs)
        assert all(any(np.allclose(a, b, atol=1e-8) for b in theirs) for a in ours)


def test_a_rotation_is_numbered_by_frequency():
    ours, theirs = (
        blocks(ll.Table(np.ones(12, int), symmetry={"A": symmetry}))
        for symmetry in (ll.Permutations([np.roll(np.arange(12), 1)]), ll.Cyclic())
    )
    for label, part in theirs.items():
        np.testing.assert_allclose(ours[label] @ ours[label].T, part @ part.T, atol=1e-9)


def test_a_group_far_too_large_to_list():
    symmetry = {("A", "B"): ll.Permutations(square_generators(20))}  # of order 2 × 20!
    table = ll.Table(np.ones((20, 20), int), symmetry=symmetry)
    assert sorted(table.components.dimension) == [1, 1, 19, 19, 19, 170, 171]
    again = ll.Table(np.ones((20, 20), int), symmetry=symmetry)
    np.testing.assert_allclose(table.basis(), again.basis(), atol=1e-9)


def test_the_basis_of_the_papers_first_example():
    expected = [[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]
    np.testing.assert_allclose(shipped("lang").basis().values.reshape(4, 4), np.divide(expected, 2))


def terms(table, formula):
    names = table.basis(formula).coefficient.values
    return list(dict.fromkeys(name.rsplit(".", 1)[0] for name in names))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("C*A", "A C A:C"),
        ("(A + B + C)**2 - B:A", "A B C A:C B:C"),
        ("(A*B):C", "A:C B:C A:B:C"),
        ("A/B", "A A:B"),
        ("~ .^2 - A:(B + C) - 1", "A B C B:C"),
        ("A:B", "A:B"),
        ("1", ""),
    ],
)
def test_formulas_mean_the_terms_that_they_list(formula, expected):
    assert terms(ll.Table(np.ones((2, 3, 2), int)), formula) == expected.split()


def test_a_bare_factor_is_expanded_before_subtraction():
    table = ll.Table(np.ones((6, 2), int), factors=["a b", "z"], symmetry={"a b": ll.Cyclic()})
    assert terms(table, "`a b` - `a b[2]`") == ["a b[1]", "a b[3]"]
    assert len(terms(table, "(`a b` + z)**2")) == 7


def test_the_shorthands_of_a_square():
    table = ll.Table(np.ones((4, 4, 2), int), symmetry=SQUARE)
    names = {
        "A + B": "margins shift",
        "A:B": "agreement agreement_by_level exchange skew",
        "diagonal(B,A)": "agreement agreement_by_level",
        "A*B - symmetric(A, B)": "shift skew",
    }
    for formula, expected in names.items():
        assert terms(table, formula) == [f"{name}(A, B)" for name in expected.split()]
    assert terms(table, "A:C + B:C") == ["margins(A, B):C", "shift(A, B):C"]
    for formula in "A", "A*C + B":
        with pytest.raises(ValueError, match="not invariant"):
            table.basis(formula)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Admit*Dpet", "Did you mean 'Dept'"),
        ("count ~ Admit", "no response"),
        ("Admit *", "Cannot read"),
        ("(Admit", "Cannot read"),
        ("", "empty"),
        ("Admit**x", "cannot use"),
        ("__import__('os')", "Unknown name"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        shipped("ucb").basis(formula)


def test_general_strata_must_respect_the_symmetry():
    counts, diagonal = 1 + np.arange(16).reshape(4, 4), np.where(np.eye(4), "same", "different")
    parts = ll.Table(counts, symmetry=SQUARE, fixed=diagonal).components
    assert list(parts.index[parts.stratum]) == ["1", "agreement(A, B)"]
    with pytest.raises(ValueError, match=r"break the table's symmetry.*A:B"):
        ll.Table(counts, fixed=diagonal)
    with pytest.raises(ValueError, match="break the table's symmetry"):
        ll.Table(counts, symmetry=SQUARE, fixed="A")


def test_order_is_never_guessed_from_text():
    with pytest.raises(ValueError, match="order of the levels of 'month'"):
        shipped("leukaemia", symmetry={"month": ll.Cyclic()})
    with pytest.raises(ValueError, match="leaves out Mar"):
        shipped("leukaemia", symmetry={"month": ll.Cyclic(["Jan", "Feb"])})


def test_a_table_is_immutable_and_can_be_pickled():
    table = shipped("vision", symmetry={("right", "left"): ll.Square()})
    table.counts.values[:] = 0
    with pytest.raises(AttributeError):
        table.cells = None
    copy = pickle.loads(pickle.dumps(table))
    assert copy.counts.sum() == 7477
    assert copy.components.equals(table.components)


def test_dropping_an_empty_level_leaves_the_scores_of_the_others():
    dose = pd.Categorical(list("aabbee"), list("abcde"), ordered=True)
    data = pd.DataFrame({"dose": dose, "ill": [0, 1] * 3, "n": [5, 45, 8, 42, 35, 15]})
    table = ll.Table(data, counts="n", fixed="dose", symmetry={"dose": ll.Ordinal()})
    steps = np.diff(table.basis("dose[1]").values[:, 0, 0])
    assert steps[1] == pytest.approx(3 * steps[0])


def test_the_order_of_rows_cannot_change_a_group():
    def table(levels, generator):
        data = pd.DataFrame({"w": list(levels), "n": 1})
        return ll.Table(data, counts="n", symmetry={"w": ll.Permutations([generator])})

    first, second = (table(levels, {"N": "S", "S": "N"}).basis() for levels in ("NESW", "WSNE"))
    np.testing.assert_allclose(first, second.sel(w=first.w), atol=1e-12)
    with pytest.raises(ValueError, match="text carries none"):
        table("NESW", [1, 2, 3, 0])
