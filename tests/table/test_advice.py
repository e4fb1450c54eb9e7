"""A wrong argument is refused with advice, and following the advice gives the right table."""

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll

COUNTS = [[3, 7], [11, 5]]
LONG = "a,b,n\nx,u,3\nx,v,7\ny,u,11\ny,v,5\n"
WIDE = "a,u,v\nx,3,7\ny,11,5\n"
CELLS = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv"), "n": np.ravel(COUNTS)})
PEOPLE = CELLS.loc[CELLS.index.repeat(CELLS.n), ["a", "b"]].reset_index(drop=True)
X = np.array([[1.0, 2], [2, 5]])


def is_right(table):
    return table.factors == ("a", "b") and table.counts.values.tolist() == COUNTS


@pytest.mark.parametrize(
    ("wrong", "advice", "cure"),
    [
        ({"factors": []}, "Name at least one factor", {"factors": ["a", "b"]}),
        ({"factors": {"a", "b"}}, "must be a list", {"factors": ["a", "b"]}),
        ({"decimal": ";"}, "must be '.' or ','", {"decimal": "."}),
        ({"across": "b"}, "not both", {}),
        ({"skiprows": "none"}, "a number of rows", {"skiprows": 0}),
        ({"totals": "x"}, "maps a column", {"totals": {"a": []}}),
        ({"totals": {"aa": []}}, "'a'", {"totals": {"a": []}}),
        ({"totals": {"a": "xx"}}, "'x'", {}),
        ({"totals": {"a": ["x", "y"]}}, "Name only the levels", {}),
        ({"offset": X, "exposure": X}, "Pass one of them", {"exposure": X}),
        ({"offset": 5000 * X}, "exposure=", {"exposure": 5000 * X}),
        ({"symmetry": ll.Square()}, "takes a mapping", {"symmetry": {"a": ll.Nominal()}}),
        ({"symmetry": {"a": "nominal"}}, "Use ll.Nominal", {"symmetry": {"a": ll.Nominal()}}),
        ({"symmetry": {"aa": ll.Nominal()}}, "'a'", {"symmetry": {"a": ll.Nominal()}}),
        ({"symmetry": {"a": ll.Square()}}, "as a tuple", {"symmetry": {("a",): ll.Nominal()}}),
        ({"symmetry": {"a": ll.Nominal(), ("a", "b"): ll.Square()}}, "one symmetry", {}),
        ({"covariates": {"x": [[1, 2], [3, "c"]]}}, "all numbers", {"covariates": {"x": X}}),
        ({"covariates": {"x": [["c", "c"], ["c", "c"]]}}, "Leave it out", {}),
        ({"covariates": 3}, "or a mapping", {"covariates": {"x": X}}),
        ({"covariates": {"a": X}}, "a name that no factor has", {"covariates": {"x": X}}),
        ({"covariates": {"x": X * [1, np.inf]}}, "a finite value", {"covariates": {"x": X}}),
        ({"covariates": {"x": X * [1, np.nan]}}, "has no value", {"covariates": {"x": X}}),
    ],
)
def test_arguments(read, wrong, advice, cure):
    with pytest.raises((ValueError, TypeError), match=advice):
        read(LONG, counts="n", **wrong)
    assert is_right(read(LONG, counts="n", **cure))


@pytest.mark.parametrize(
    ("wrong", "advice", "cure"),
    [
        ({"weights": "naught"}, "leaves no data", {"weights": "one"}),
        ({"weights": "negative"}, "a positive number", {"weights": "one"}),
        ({"weights": ["one"]}, "the name of one column", {"weights": "one"}),
        ({"clusters": "one"}, "leave out clusters=", {}),
        ({"clusters": "gappy"}, "Fill it in", {"clusters": "school"}),
        (
            {"clusters": "school", "strata": "each"},
            "Merge",
            {"clusters": "school", "strata": "one"},
        ),
        ({"weights": "one", "exposure": X}, "Leave one of them out", {"weights": "one"}),
    ],
)
def test_designs(wrong, advice, cure):
    school = PEOPLE.index % 13
    frame = PEOPLE.assign(
        naught=0, one=1, negative=-1, school=school, each=school, gappy=school.where(school > 0)
    )
    with pytest.raises((ValueError, TypeError), match=advice):
        ll.Table(frame, factors=["a", "b"], **wrong)
    assert is_right(ll.Table(frame, factors=["a", "b"], **cure))


def test_what_is_not_a_file(read, tmp_path):
    with pytest.raises(TypeError, match="use Table"):
        ll.read_table(CELLS, counts="n")
    assert is_right(ll.Table(CELLS, counts="n"))
    with pytest.raises(ValueError, match="path of a file"):
        ll.read_table(tmp_path, counts="n")
    assert is_right(read(LONG, counts="n"))


def test_one_column_of_counts_is_no_cross_table(read):
    with pytest.raises(ValueError, match="pass counts="):
        read(LONG, across="c")
    assert is_right(read(LONG, counts="n"))
    assert is_right(read(WIDE, across="b"))


def test_a_cross_table_with_numbers_for_labels(read):
    text = "a,year,u,v\nx,1,1,3\nx,2,2,4\ny,1,5,2\ny,2,6,3\n"
    with pytest.raises(ValueError, match="factors="):
        read(text, across="b")
    table = read(text, across="b", factors=["a", "year"])
    assert table.counts.sum("year").values.tolist() == COUNTS


def test_an_unclosed_quote(read):
    people = pd.concat([PEOPLE] * 2000).to_csv(index=False)
    with pytest.raises(ValueError, match="closed"):
        read(people.replace("x,u", '"x,u', 1))
    assert (read(people).counts.values // 2000).tolist() == COUNTS


def test_text_that_is_damaged(read):
    with pytest.raises(ValueError, match="NUL"):
        read(LONG + "\0", counts="n")
    assert is_right(read(LONG.encode("utf-16-le"), counts="n", encoding="utf-16-le"))


@pytest.mark.parametrize(
    ("row", "keywords", "advice"),
    [
        ([None, "u", 1], {"fixed": "a"}, "remove the row"),
        ([None, "u", 1.5], {}, "remove the row"),
    ],
)
def test_a_partly_known_row_that_cannot_be_used(row, keywords, advice):
    frame = pd.concat([CELLS, pd.DataFrame([row], [4], CELLS.columns)])
    with pytest.raises(ValueError, match=advice):
        ll.Table(frame, counts="n", missing="at_random", **keywords)
    assert is_right(ll.Table(frame.drop(4), counts="n", missing="at_random", **keywords))


def test_an_empty_column():
    frame = CELLS.assign(c=None)
    with pytest.raises(ValueError, match="factors="):
        ll.Table(frame, counts="n", missing="drop")
    assert is_right(ll.Table(frame, counts="n", factors=["a", "b"], missing="drop"))


@pytest.mark.parametrize("base", ["population", "Person-years", "pop_2020", "n at risk", "total"])
def test_a_denominator_is_not_taken_for_a_level(read, base):
    text = f"group,cases,{base}\na,12,1000\nb,30,1500\nc,55,1720\n"
    frame = pd.DataFrame({"cases": [12, 30, 55], base: [1000, 1500, 1720]}, list("abc"))
    for reader, data in (read, text), (ll.Table, frame.rename_axis("group")):
        with pytest.raises(ValueError, match=f"counts='cases' and exposure='{base}'"):
            reader(data)
        assert reader(data, counts="cases", exposure=base).counts.values.tolist() == [12, 30, 55]
    assert read(text, out_of=False, totals={"column": []}).counts.shape == (3, 2)


@pytest.mark.parametrize("header", ["Y,N", "pop,rock,jazz", "low exposure,high exposure"])
def test_levels_are_not_taken_for_denominators(read, header):
    width = header.count(",") + 1
    counts = np.arange(12, 12 + 7 * 3 * width, 7).reshape(3, width)
    lines = [",".join(map(str, [label, *row])) for label, row in zip("abc", counts, strict=True)]
    assert (
        read("\n".join([f"group,{header}", *lines]), across="x").counts.values.tolist()
        == counts.tolist()
    )
