"""Every form of data gives the same cells."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.tables import check_cells

examples = settings(derandomize=True, deadline=None, max_examples=25, database=None)
tables = arrays(
    np.int64, array_shapes(min_dims=2, max_dims=3, max_side=3), elements=st.integers(0, 6)
).filter(
    lambda counts: all(
        np.moveaxis(counts, i, 0).any(axis=tuple(range(1, counts.ndim))).all()
        for i in range(counts.ndim)
    )
)

LONG = pd.DataFrame({"g": [1, 1, 2, 2], "o": ["yes", "no"] * 2, "count": [30, 20, 60, 15]})
PEOPLE = LONG.loc[LONG.index.repeat(LONG["count"]), ["g", "o"]].reset_index(drop=True)


def labelled(counts):
    levels = {
        name: [f"{name}{i}" for i in range(n)] for name, n in zip("uvw", counts.shape, strict=False)
    }
    return xr.DataArray(counts, levels, name="count")


def table(data, **keywords):
    cells = check_cells(data, **keywords)
    return cells.grid.labelled(cells.counts, "count")


@examples
@given(tables)
def test_the_form_changes_nothing(counts):
    array = labelled(counts)
    long = array.to_series().reset_index()
    people = long.loc[long.index.repeat(long["count"]), list(array.dims)].reset_index(drop=True)
    first, *rest = (people[name] for name in array.dims)
    for found in (
        table(array),
        table(array.to_series()),
        table(array.to_dataframe(), counts="count"),
        table(long, counts="count"),
        table(people),
        table(people.assign(count=1), counts="count").sortby(list(array.dims)),
        table(pd.crosstab(first, rest)).sortby(list(array.dims)),
        table(pd.crosstab(rest, first, margins=True))
        .transpose(*array.dims)
        .sortby(list(array.dims)),
    ):
        xr.testing.assert_identical(found, array)
    np.testing.assert_array_equal(table(counts.tolist()), counts)


@examples
@given(tables, st.randoms(use_true_random=False))
def test_row_order_changes_nothing_and_inputs_are_left_alone(counts, random):
    long = xr.DataArray(counts, dims=list("uvw")[: counts.ndim]).to_series().reset_index(name="n")
    shuffled = long.iloc[random.sample(range(len(long)), len(long))]
    offset, mask = shuffled.index.to_numpy(float), shuffled["n"].to_numpy() == 0
    before = shuffled.copy(), offset.copy(), mask.copy()

    cells = check_cells(shuffled, counts="n", offset=offset, structural_zeros=mask, fixed="u")

    np.testing.assert_array_equal(cells.counts, counts.ravel())
    np.testing.assert_array_equal(cells.possible, counts.ravel() > 0)
    np.testing.assert_array_equal(cells.offset, np.arange(counts.size) * cells.possible)
    pd.testing.assert_frame_equal(shuffled, before[0])
    np.testing.assert_array_equal([offset, mask], before[1:])
    assert offset.flags.writeable


def test_cells_are_read_only_copies():
    counts = np.array([[1, 2], [3, 4]])
    cells = check_cells(counts)
    counts[0, 0] = 9
    assert cells.counts[0] == 1
    assert not any(
        a.flags.writeable for a in (cells.counts, cells.possible, cells.offset, cells.stratum)
    )


def test_factors_selects_orders_and_renames():
    assert table(LONG, counts="count", factors=["o"]).values.tolist() == [90, 35]
    assert table(LONG, counts="count", factors={"o": "outcome", "g": "g"}).dims == ("outcome", "g")
    assert table([[1, 2], [3, 4]], factors=["r", "c"]).dims == ("r", "c")
    assert table(labelled(np.array([[1, 2], [3, 4]])), factors="v").values.tolist() == [4, 6]
    assert table(xr.DataArray([[1, 2]]), factors=["r", "c"]).dims == ("r", "c")
    assert table(pd.DataFrame([[0, 1], [1, 1], [0, 1]])).dims == ("0", "1")


@pytest.mark.parametrize("name", ["All", "Total"])
def test_margins_never_become_a_level(name):
    crosstab = pd.crosstab(PEOPLE.g, PEOPLE.o, margins=True, margins_name=name)
    xr.testing.assert_identical(table(crosstab), table(PEOPLE))
    xr.testing.assert_identical(table(crosstab.stack()), table(PEOPLE))
    assert table(crosstab, factors="g").sum() == 125
    assert (
        table(crosstab.loc[[1, 2]].stack().reset_index(name="n"), counts="n", factors="g").sum()
        == 125
    )
    crosstab.iloc[-1, 0] += 20
    with pytest.raises(ValueError, match="looks like a total"):
        table(crosstab)


def test_margins_are_seen_under_any_name_and_all_may_be_a_level():
    crosstab = pd.crosstab(PEOPLE.g, PEOPLE.o, margins=True, margins_name="Yhteensä")
    totals = {"g": ["Yhteensä"], "o": ["Yhteensä"]}
    with pytest.raises(ValueError, match=re.escape(f"totals={totals}")):
        table(crosstab)
    xr.testing.assert_identical(table(crosstab, totals=totals), table(PEOPLE))
    answers = pd.DataFrame([[9, 20, 4], [7, 3, 12]], ["a", "b"], ["None", "Some", "All"])
    assert table(answers).shape == (2, 3)


def test_individuals_are_not_taken_for_a_cross_table():
    answers = pd.DataFrame(np.random.default_rng(0).integers(1, 4, (40, 2)), columns=["p", "q"])
    for frame in (
        answers,
        answers.rename(index="s{}".format),
        answers.rename_axis("person"),
        answers.rename_axis(columns="question"),
        answers.set_index("p"),
    ):
        assert table(frame).dims == ("p", "q")
        assert table(frame).sum() == 40
    with pytest.raises(ValueError, match="may be individuals"):
        table(answers.rename_axis(index="id", columns="question"))


def test_a_cross_table_is_not_taken_for_individuals():
    assert table(pd.crosstab(PEOPLE.g.rename("site_id"), PEOPLE.o)).sum() == 125
    assert table(pd.crosstab([0, 1], [0, 1])).values.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match="For a cross-table"):
        table(pd.DataFrame([[30, 20], [60, 15]]))


@pytest.mark.parametrize("name", ["count", "Freq", "Anzahl"])
@pytest.mark.parametrize("factors", [None, ["g"]])
def test_a_row_per_cell_is_not_taken_for_individuals(name, factors):
    with pytest.raises(ValueError, match=f"counts='{name}'"):
        table(LONG.rename(columns={"count": name}), factors=factors)


@pytest.mark.parametrize(
    ("data", "keywords", "error", "message"),
    [
        ("ucb.csv", {}, TypeError, "read_table"),
        ({"a": [1]}, {}, TypeError, "not dict"),
        ([], {}, ValueError, "empty"),
        (LONG.head(0), {"counts": "count"}, ValueError, "empty"),
        (np.array(3), {}, ValueError, "single number"),
        ([[1, 2], [3]], {}, ValueError, "differ in length"),
        ([[1, 2]], {"factors": ["a"]}, ValueError, "2 axes"),
        ([[1, 2]], {"factors": ["A"]}, ValueError, "2 axes"),
        (LONG, {"counts": LONG["count"]}, TypeError, "name of one column"),
        ([[1, 2]], {"counts": "n"}, ValueError, "Leave counts= out"),
        (PEOPLE.o, {}, ValueError, "to_frame"),
        (LONG, {"counts": "cuont"}, ValueError, "Did you mean 'count'"),
        (LONG, {"counts": "count", "factors": ["g", "O"]}, ValueError, "Did you mean 'o'"),
        (LONG, {"counts": "count", "factors": ["g", "g"]}, ValueError, "'g' occurs 2 times"),
        (LONG, {"counts": "count", "factors": ["g", "count"]}, ValueError, "out of factors="),
        (LONG[["count"]], {"counts": "count"}, ValueError, "no column of labels"),
        (PEOPLE[["g", "o", "o"]], {}, ValueError, "'o' occurs 2 times"),
        (pd.DataFrame({"a": [[1], [2]]}), {}, TypeError, "'a' holds lists"),
    ],
)
def test_bad_data_is_named(data, keywords, error, message):
    with pytest.raises(error, match=message):
        check_cells(data, **keywords)
