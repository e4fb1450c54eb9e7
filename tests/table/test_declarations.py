"""Kinds of cell, offsets and strata."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import loglin_pymc as ll
from loglin_pymc.table.cells import Kind
from tests.tables import check_cells

# Rows run against the table's order, so that a value in the wrong place shows.
LONG = pd.DataFrame({"g": [2, 2, 1, 1], "o": [True, False] * 2, "n": [0, 15, 30, 20]})
LAST = [True, False, False, False]


def check(frame=LONG, **keywords):
    return check_cells(frame, counts="n", **keywords)


@pytest.mark.parametrize(
    "cells",
    [
        {"g": 2, "o": True},
        [{"g": "2", "o": "True"}],
        {"g": [2.0], "o": (True,)},
        LAST,
        LONG.n == 0,
        (LONG.n == 0)[::-1],
        LONG.set_index(["o", "g"]).n == 0,
        [[False, False], [False, True]],
        xr.DataArray([[True, False], [False, False]], {"o": [True, False], "g": [2, 1]}),
    ],
)
def test_every_way_to_select_a_cell(cells):
    assert check(structural_zeros=cells).kind.tolist() == [0, 0, 0, Kind.STRUCTURAL]


def test_a_column_that_an_argument_names_is_not_a_factor():
    frame = LONG.assign(lost=LAST, time=[1.0, 2, 3, 4])
    cells = check(frame, unobserved="lost", offset="time")
    assert cells.factors == ("g", "o")
    assert cells.kind[3] == Kind.UNOBSERVED
    assert cells.offset.tolist() == [4, 3, 2, 1]


def test_a_selection_covers_the_factors_that_it_leaves_out():
    for censored in ({"g": 2}, xr.DataArray([True, False], {"g": [2, 1]})):
        cells = check(censored=censored)
        assert cells.kind.tolist() == [0, 0, Kind.CENSORED, Kind.CENSORED]
        assert cells.counts.tolist() == [20, 30, 15, 0]


def test_a_cross_table_takes_masks_in_its_own_layout():
    crosstab = LONG.pivot(index="g", columns="o", values="n").iloc[::-1]
    for mask in (crosstab == 0, (crosstab == 0).to_numpy(), (crosstab == 0).T):
        assert check_cells(crosstab, structural_zeros=mask).kind.tolist() == [0, 0, 0, 1]


def test_a_structural_diagonal_may_be_blank_but_not_positive():
    diagonal = np.eye(2, dtype=bool)
    assert check_cells([[None, 5], [9, 0]], structural_zeros=diagonal).kind.tolist() == [1, 0, 0, 1]
    with pytest.raises(ValueError, match=r"\(A=1, B=1\), where the count is 2"):
        check_cells([[0, 5], [9, 2]], structural_zeros=diagonal)


def test_exposures_add_up_and_an_absent_cell_needs_one():
    frame = pd.concat([LONG[1:], LONG[3:]]).assign(t=np.log([1, 2, 3, 4]))
    with pytest.raises(ValueError, match=r"no exposure for cell \(g=2, o=True\)"):
        check(frame, offset="t")
    cells = check(frame, offset="t", structural_zeros={"g": 2, "o": True})
    np.testing.assert_allclose(np.exp(cells.offset), [7, 2, 1, 1])


def test_values_per_row_follow_dropped_rows():
    frame = pd.DataFrame({"x": ["a", None, "b"], "n": [1, 2, 3]})
    assert check(frame, offset=[1, 2, 3], missing="drop").offset.tolist() == [1, 3]


def test_arrays_keep_the_users_layout_when_levels_are_rearranged():
    cells = check_cells(
        [[0, 2], [3, 4]],
        structural_zeros=[[True, False], [False, False]],
        symmetry={"A": ll.Ordinal([1, 7, 0])},
    )
    assert cells.counts.tolist() == [3, 4, 0, 0, 0, 2]
    assert cells.kind.tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("fixed", "names", "strata", "stratum"),
    [
        (None, None, ["all"], [0, 0, 0, 0]),
        ([], (), ["all"], [0, 0, 0, 0]),
        ("o", ("o",), ["False", "True"], [0, 1, 0, 1]),
        ([7, 8, 8, 7], (), ["7", "8"], [0, 1, 1, 0]),
        ([["a", "b"], ["b", "a"]], (), ["a", "b"], [0, 1, 1, 0]),
        (xr.DataArray(["b", "a"], {"g": [2, 1]}), (), ["a", "b"], [0, 0, 1, 1]),
    ],
)
def test_designs(fixed, names, strata, stratum):
    cells = check(fixed=fixed)
    assert (cells.fixed, cells.strata.tolist(), cells.stratum.tolist()) == (names, strata, stratum)


def test_a_column_outside_the_factors_labels_strata():
    cells = check(LONG.assign(batch=list("abba")), factors=["g", "o"], fixed="batch")
    assert (cells.fixed, cells.totals.tolist()) == ((), [20, 45])


def test_an_empty_level_of_a_fixed_factor_is_dropped_unless_rigid():
    counts = [[8, 2], [0, 0], [3, 7]]
    assert check_cells(counts).shape == (3, 2)
    assert check_cells(counts, fixed="A").levels["A"].tolist() == [0, 2]
    cells = check_cells(counts, fixed="A", symmetry={"A": ll.Cyclic()})
    assert cells.kind.tolist() == [0, 0, 1, 1, 0, 0]
    assert cells.stratum.tolist() == [0, 0, -1, -1, 1, 1]


def test_empty_combinations_of_fixed_factors_are_structural():
    cells = check_cells([[[9, 0], [0, 0]], [[0, 0], [0, 7]]], fixed=["B", "A"])
    assert (cells.fixed, cells.strata.tolist()) == (("A", "B"), ["0, 0", "1, 1"])
    assert cells.stratum.tolist() == [0, 0, -1, -1, -2, -2, 1, 1]
    np.testing.assert_array_equal(cells.possible, cells.stratum >= 0)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"structural_zeros": {"G": 1}}, "factor in structural_zeros= 'G'. Did you mean 'g'"),
        ({"structural_zeros": {"g": 3}}, "level of 'g' in structural_zeros= 3"),
        ({"structural_zeros": {}}, "every cell"),
        ({"structural_zeros": [True, False]}, r"shape \(2,\)"),
        ({"structural_zeros": [0, 2, 0, 0]}, "True or False"),
        ({"structural_zeros": LAST, "unobserved": LAST}, "Both"),
        ({"unobserved": {"g": 1}}, "where the count is 20"),
        ({"unobserved": LAST, "fixed": []}, "cannot go with fixed="),
        ({"censored": "nope"}, "column 'nope'"),
        ({"offset": [0, np.nan, 0, 0]}, r"blank in cell \(g=2, o=False\)"),
        ({"offset": xr.DataArray([1.0], {"g": [1]})}, "Missing or repeated: 2"),
        ({"offset": xr.DataArray([1.0, 2.0])}, "dimension of offset="),
        ({"offset": pd.Series([1.0, 2.0], ["p", "q"])}, "index of offset="),
        ({"fixed": ["G"]}, "factor in fixed= 'G'"),
        ({"fixed": ["g", "o"]}, "every factor"),
        ({"fixed": ["a", "a", "b", None]}, r"no stratum for cell \(g=1, o=False\)"),
        ({"factors": ["g"], "censored": LAST}, r"rows of cell \(g=2\) disagree"),
    ],
)
def test_bad_declarations_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        check(**keywords)


@pytest.mark.parametrize("argument", ["fixed", "offset", "structural_zeros"])
def test_a_declaration_of_the_wrong_type_is_named(argument):
    with pytest.raises(TypeError, match=f"{argument}="):
        check(**{argument: True})
