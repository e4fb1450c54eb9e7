"""Levels, their order, and the names of factors."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from loglin_pymc import Ordinal
from tests.tables import check_cells


def levels(labels, **keywords):
    return check_cells(pd.DataFrame({"x": labels}), **keywords).levels["x"].tolist()


@pytest.mark.parametrize(
    ("labels", "expected", "ordered"),
    [
        (["b", "a", "b "], ["a", "b"], False),
        ([10, 2, 10], [2, 10], True),
        ([2.0, 1.0], [1, 2], True),
        (np.array([0.2, 0.1], dtype="float32"), [0.1, 0.2], True),
        (pd.array([2, 1], dtype="UInt8"), [1, 2], True),
        ([True, False], ["False", "True"], True),
        ([1, "a", "1"], ["1", "a"], False),
        (["é", "e\u0301"], ["é"], False),
        (["NA", "None"], ["NA", "None"], False),
        (pd.to_datetime(["2021-01-01", "2020-05-01"]), ["2020-05-01", "2021-01-01"], True),
        (pd.cut([15, 5], [2, 10, 20]), ["(2, 10]", "(10, 20]"], True),
        (pd.Categorical(["a"], ["c", "a"]), ["c", "a"], False),
        (pd.Categorical(["a"], ["c", "a"], ordered=True), ["c", "a"], True),
    ],
)
def test_levels_are_plain_and_in_order(labels, expected, ordered, tmp_path):
    frame = pd.DataFrame({"x": labels})
    with nullcontext() if ordered else pytest.raises(ValueError, match="needs the order"):
        check_cells(frame, symmetry={"x": Ordinal()})
    cells = check_cells(frame)
    assert list(map(repr, cells.levels["x"].tolist())) == list(map(repr, expected))
    cells.grid.labelled(cells.counts).to_netcdf(tmp_path / "saved.nc")
    assert xr.load_dataarray(tmp_path / "saved.nc")["x"].values.tolist() == expected


def test_text_keeps_its_order_in_a_row_per_cell():
    cells = check_cells(pd.DataFrame({"x": ["b", "a", "b"], "n": [1, 2, 4]}), counts="n")
    assert cells.levels["x"].tolist() == ["b", "a"]
    assert cells.counts.tolist() == [5, 2]


def test_levels_that_differ_only_by_case_are_named():
    with pytest.warns(UserWarning, match="'Yes' and 'yes'"):
        assert levels(["Yes", "yes", "yes "]) == ["Yes", "yes"]
    assert levels(pd.Categorical(["AA", "Aa"])) == ["AA", "Aa"]


@pytest.mark.parametrize("blank", [None, np.nan, "", "  "])
def test_rows_without_a_label(blank):
    frame = pd.DataFrame({"x": ["a", blank, "b", blank], "z": [1, 3, 2, 1]})
    with pytest.raises(ValueError, match=r"'x' in 2 rows.*missing='drop'.*missing='level'"):
        check_cells(frame)
    assert check_cells(frame, missing="drop").counts.tolist() == [1, 0, 0, 1]
    assert check_cells(frame, missing="level").levels["x"].tolist() == ["a", "b", "(missing)"]
    with pytest.raises(ValueError, match="missing="):
        check_cells(frame, missing="ignore")


def test_dropping_every_row_is_refused():
    with pytest.raises(ValueError, match="leaves no data"):
        levels([None, None], missing="drop")
