import numpy as np
import pytest

import loglin_pymc as ll
from loglin_pymc.display.sections.words import read_model
from loglin_pymc.results.posterior import Posterior

SQUARE = {"symmetry": {("A", "B"): ll.Square()}}
EYE = np.eye(4, dtype=bool)


def reading(shape, formula, **keywords):
    table = ll.Table(np.ones(shape, int) * ~keywords.get("structural_zeros", np.False_), **keywords)
    posterior = Posterior.of(ll.average(table, [formula], method="laplace", draws=1, chains=1))
    return " ".join(read_model(posterior, [term.label for term in posterior.terms]))


@pytest.mark.parametrize(
    ("shape", "formula", "keywords", "said", "unsaid"),
    [
        ((2, 2, 2), "A + B + C", {}, "A, B and C are mutually independent.", "associated"),
        ((2, 2, 2), "A*C + B*C", {}, "A is independent of B given C.", "vary"),
        ((2, 2, 2), "A*B + C", {}, "C is independent of A and B.", "given"),
        ((2, 2, 2), "(A + B + C)**2", {}, "the same odds ratios", "independent"),
        ((2, 2, 2), "A:B:C", {}, "A and B may vary with C", "independent"),
        ((2, 2, 2), "A*C", {"fixed": ["B", "C"]}, "A is independent of B given C.", "B is"),
        ((2, 2, 2), "A + B", {}, "does not depend on C", "depend on A"),
        ((2, 2, 2), "A + B", {"fixed": "C"}, "mutually independent", "does not depend"),
        ((2,) * 4, "A*B + B*C + C*D + A*D", {}, "B is independent of D given A and C.", "vary"),
        ((2, 1, 2), "A + C", {}, "A and C are independent.", "B"),
        ((4, 4), "A + B", {"structural_zeros": EYE}, "are quasi-independent", " independent"),
        ((3,), "1", {"offset": np.log([1, 2, 3])}, "rate of a cell does not depend", "probability"),
        ((4, 4), "A + B", SQUARE, "A and B are independent.", "Swapping"),
        ((4, 4), "A + B", SQUARE | {"fixed": 1 * EYE}, "Away from the diagonal", " independent"),
        ((4, 4), "A + B + diagonal(A, B)", SQUARE, "Away from the diagonal", " independent"),
        ((4, 4), "symmetric(A, B)", SQUARE, "Swapping A with B", "independent"),
        ((4, 4), "A + B + symmetric(A, B)", SQUARE, "is symmetric, though", "Swapping"),
        ((4, 4), "A*B", SQUARE, "may be associated", "symmetric"),
        ((4, 4, 2), "margins(A, B)*C", SQUARE, "A is independent of B given C.", "vary"),
        ((12,), "A[2]", {"symmetry": {"A": ll.Cyclic()}}, "a period of 6 levels", "trend"),
        ((5, 2), "A + B + A[1]:B", {"symmetry": {"A": ll.Ordinal()}}, "linear", "independent"),
        ((3,), "A[1]", {"symmetry": {"A": ll.Ordinal({0: 0, 1: 1, 2: 9})}}, "may differ", "linear"),
    ],
)
def test_readings(shape, formula, keywords, said, unsaid):
    text = reading(shape, formula, **keywords)
    assert said in text
    assert unsaid not in text
