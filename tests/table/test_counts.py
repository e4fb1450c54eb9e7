"""Counts, and the limits on a table's size."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from tests.tables import check_cells


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (-1, "negative"),
        (np.inf, "infinite"),
        (20.5, "survey weights"),
        ("many", "not a number"),
        (10**30, "over the limit"),
        (None, "zero, structural or unobserved"),
    ],
)
def test_a_bad_count_names_its_cell(count, message):
    with pytest.raises(ValueError, match=rf"cell \(A=0, B=1\).*{message}"):
        check_cells([[30, count], [60, 15]])


def test_repeated_cells_do_not_hide_a_bad_count():
    for counts in ([5, -1], [0.5, 0.5], [5, None]):
        with pytest.raises(ValueError, match=r"\(x=a\)"):
            check_cells(pd.DataFrame({"x": ["a", "a"], "n": counts}), counts="n")


def test_masked_and_nullable_counts_are_blank():
    for data in (np.ma.masked_equal([3, 9], 9), pd.Series([3, None], dtype="Int64")):
        assert check_cells(data, unobserved={"A": 1}).counts.tolist() == [3, 0]


def test_totals():
    assert check_cells(np.array([[2e9, 1e9], [1e9, 2e9]], dtype="int32")).totals == [6 * 10**9]
    assert check_cells([10.0, 0.07 * 100]).counts.tolist() == [10, 7]
    with pytest.raises(ValueError, match="Every observed count is zero"):
        check_cells([[0, 0], [0, 0]])
    with pytest.raises(ValueError, match="add up to"):
        check_cells([9e11, 9e11])


def test_a_factor_may_have_one_level():
    assert check_cells([[3, 4]]).shape == (1, 2)


@pytest.mark.parametrize(("columns", "cells"), [(141, "about 10.42"), (400, "about 10.120")])
def test_too_many_cells_are_refused_before_they_are_allocated(columns, cells):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (200, columns)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"{cells} cells.*4,194,304.*factors="):
            check_cells(frame)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("identifier", [np.arange(40), [f"p{i}" for i in range(40)]])
@pytest.mark.parametrize("counts", [None, "n"])
def test_an_identifier_is_refused_though_the_cells_fit(identifier, counts):
    frame = pd.DataFrame({"who": identifier, "x": ["a", "b"] * 20})
    frame = frame.assign(n=2) if counts else frame
    with pytest.raises(ValueError, match=r"'who' has 40 different.*80 cells.*limit.*factors="):
        check_cells(frame, counts=counts)
    assert check_cells(frame, counts=counts, factors="x").shape == (2,)
    assert check_cells(frame.astype({"who": "category"}), counts=counts).shape == (40, 2)
