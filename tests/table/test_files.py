"""Files as people and programs save them."""

import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from loglin_pymc import datasets
from loglin_pymc.table.reading import read_table

CELLS = "group,outcome,count\n1,yes,30\n1,no,20\n2,yes,60\n2,no,15\n"
WIDE = "group,yes,no,Total\n1,30,20,50\n2,60,15,75\nTotal,90,35,125\n"
FRAME = pd.read_csv(io.StringIO(CELLS))


def assert_clean(table):
    assert table.counts.to_series().to_dict() == {
        (1, "yes"): 30,
        (1, "no"): 20,
        (2, "yes"): 60,
        (2, "no"): 15,
    }


@pytest.mark.parametrize(
    "content",
    [
        CELLS,
        CELLS.replace(",", "\t"),
        CELLS.replace(",", " | "),
        CELLS.replace("\n", "\r"),
        CELLS.replace("\n", ",\n"),
        CELLS.replace("30", "3.0E+01"),
        "sep=;\n" + CELLS.replace(",", ";"),
        "A trial, in two groups\nExported,today\n\n" + CELLS + " \n,,\n",
        "\ufeffResults\r\n\r\ngroup;outcome;count\r\n1;yes;30,0\r\n1; no ;20,0\r\n\r\n"
        "2;yes;60,0\r\n2;no;15,0\r\n;;\r\n",
        FRAME.to_csv(),
        CELLS + "Total,,125\n",
    ],
)
def test_a_row_per_cell(read, content):
    assert_clean(read(content, counts="count"))


@pytest.mark.parametrize("title", ["", "Survey\n", "Survey,\n,\n", "Survey\n\n"])
def test_a_row_per_individual(read, title):
    table = read(title + "smoker,cough\nyes,no\nno,no\nyes,yes\nyes,no\n")
    assert table.counts.values.tolist() == [[1, 0], [2, 1]]


def test_a_cross_table(read):
    assert_clean(read(WIDE))
    assert_clean(read("Results\n" + WIDE.removeprefix("group")))
    assert read(WIDE, across="outcome").factors == ("group", "outcome")
    assert read(WIDE, factors={"group": "arm", "column": "outcome"}).factors == ("arm", "outcome")
    nested = "sex,dose,1,2\nf,1,3,0\nf,2,1,1\nm,1,0,2\nm,2,4,1\n"
    table = read(nested, factors=["sex", "dose", "grade"], across="grade")
    assert table.counts.sel(sex="m", dose=2, grade=1) == 4


@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        (["NA", "None"], ["NA", "None"]),
        (["10", "9"], [9, 10]),
        (["1,5", "0,5"], [0.5, 1.5]),
        (["01", "2"], ["01", "2"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1,000", "500"], ["1,000", "500"]),
        (["<b>x</b>", "=1+1"], ["<b>x</b>", "=1+1"]),
    ],
)
def test_only_plain_numbers_become_numbers(read, labels, levels):
    table = read("x;n\n" + "".join(f"{label};3\n" for label in labels), counts="n")
    assert table.counts["x"].values.tolist() == levels


@pytest.mark.parametrize(
    ("count", "decimal", "value"),
    [
        ("1,234", ".", 1234),
        ("1.234", ",", 1234),
        ("1.000", ".", 1),
        ("1 234", None, 1234),
        ("1.234.567", None, 1234567),
        ("1,234.0", None, 1234),
    ],
)
def test_thousands(read, count, decimal, value):
    assert read(f"x;n\na;{count}\nb;2\n", counts="n", decimal=decimal).counts[0] == value


def test_columns_of_offsets_and_flags(read):
    content = "x;n;t;lost\na;NA;-0,693;TRUE\nb;2;1,099;FALSE\n"
    cells = read(content, counts="n", offset="t", unobserved="lost").cells
    assert (cells.offset.tolist(), cells.hidden.tolist()) == ([-0.693, 1.099], [True, False])


def test_a_long_file_with_an_identifier(read):
    content = "id,x\n" + "".join(f"{i},{'ab'[i % 2]}\n" for i in range(300))
    assert read(content, factors="x").counts.values.tolist() == [150, 150]
    with pytest.raises(ValueError, match="'id' has 300 different values"):
        read(content)
    with pytest.raises(ValueError, match="Line 302 has 3 fields"):
        read(content + "300,a,b\n", factors="x")


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman"])
def test_another_encoding_is_asked_for(read, encoding):
    content = "x,n\nété,3\nhiver,4\n".encode(encoding)
    with pytest.raises(ValueError, match="encoding="):
        read(content, counts="n")
    assert read(content, counts="n", encoding=encoding).counts["x"][0] == "été"


@pytest.mark.parametrize(
    ("content", "keywords", "message"),
    [
        (CELLS, {}, "counts='count'"),
        (CELLS.replace("20", ""), {"counts": "count"}, r"blank in cell \(group=1, outcome=no\)"),
        (CELLS.replace("20", "20.5"), {"counts": "count"}, r"20\.5 in cell \(group=1, outcome=no"),
        (CELLS.replace("20", "1.000"), {"counts": "count"}, "ambiguous. Pass decimal=','"),
        (CELLS.replace("20", "20,5"), {"counts": "count"}, "Line 3 has 4 fields"),
        (CELLS.replace("1,no", '1,"no'), {"counts": "count"}, "never closed"),
        (CELLS.replace("1,no", "#REF!,no"), {"counts": "count"}, "no label for 'group' in 1 row"),
        (CELLS.replace(",", " "), {"counts": "count"}, "sep=' '"),
        (CELLS.replace("outcome", "group"), {"counts": "count"}, "'group' occurs 2 times"),
        (CELLS.replace("outcome", ""), {"counts": "count"}, "Column 2 has values but no name"),
        (CELLS + CELLS, {"counts": "count"}, "also occurs among the data"),
        ("yes,no\nno,no\nyes,yes\n", {}, "also occurs among the data"),
        ("a,b\nyes,no\n,no\nno,no\n", {}, "'a' in 1 row, first in data row 2"),
        ("yes,no,maybe\n30,20,11\n60,15,42\n", {}, "across="),
        (
            WIDE.replace("60", "about 60").replace("50", "9").replace("Total", "3"),
            {"totals": {"group": [], "column": []}},
            "not a number",
        ),
        ("Survey, wave 2\n\na,b\n" + "yes,no\n" * 3, {}, "header may be"),
        ("", {}, "empty"),
        ("a,b\n", {}, "no rows of data"),
        (CELLS, {"sep": ";;"}, "sep= must be"),
        (CELLS, {"encoding": "nope"}, "Unknown encoding="),
        (CELLS, {"sheet": 1}, "sheet= does not apply"),
        (CELLS, {"name": "table.json"}, "does not read .json"),
        *(
            (CELLS, {"name": f"t.{end}"}, "could not be read")
            for end in ("xlsx", "dta", "sav", "pq")
        ),
    ],
)
def test_a_bad_file_gets_its_cause(read, content, keywords, message):
    with pytest.raises(ValueError, match=message):
        read(content, **keywords)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nope\.csv"):
        read_table(tmp_path / "nope.csv")


def test_excel(tmp_path):
    file = tmp_path / "book.xlsx"
    with pd.ExcelWriter(file) as book:
        FRAME.to_excel(book, sheet_name="long", index=False, startrow=2, startcol=1)
        book.sheets["long"]["A1"] = "Results"
        pd.read_csv(io.StringIO(WIDE)).to_excel(book, sheet_name="wide", index=False)
    assert_clean(read_table(file, counts="count"))
    assert_clean(read_table(file, sheet=1))
    with pytest.raises(ValueError, match=r"long, wide\. Choose with sheet="):
        read_table(file)
    with pytest.raises(ValueError, match="Did you mean 'wide'"):
        read_table(file, sheet="Wide")


def test_parquet(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    assert_clean(read_table(tmp_path / "t.parquet", counts="count"))


@pytest.mark.parametrize(
    ("end", "write"), [("dta", pyreadstat.write_dta), ("sav", pyreadstat.write_sav)]
)
def test_value_labels_keep_the_order_of_their_codes(tmp_path, end, write):
    coded = FRAME.assign(outcome=np.array([1, 2, 1, 2], dtype="int32"))
    write(coded, tmp_path / f"t.{end}", variable_value_labels={"outcome": {1: "yes", 2: "no"}})
    table = read_table(tmp_path / f"t.{end}", counts="count")
    assert_clean(table)
    assert table.counts["outcome"].values.tolist() == ["yes", "no"]


@pytest.mark.parametrize(
    ("name", "shape", "total"),
    [
        ("hair_eye", (4, 4, 2), 592),
        ("lang", (2, 2), 125),
        ("leukaemia", (12,), 507),
        ("mobility", (8, 8), 3498),
        ("titanic", (4, 2, 2, 2), 2201),
        ("ucb", (2, 2, 6), 4526),
        ("vision", (4, 4), 7477),
    ],
)
def test_shipped_tables(name, shape, total):
    table = read_table(datasets.path(name), counts="count")
    assert (table.shape, table.counts.sum()) == (shape, total)


def test_an_unknown_data_set_offers_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'ucb'"):
        datasets.path("UCB")


@pytest.mark.parametrize(
    ("weights", "decimal"),
    [
        (["617.0", "1,234"], None),
        (["617,00", "1.234,00"], None),
        (["617,5", "1 235,0"], None),
        (["0,617", "1,234"], None),
        (["1.234", "2.468"], None),
        (["617", "1,234"], "."),
        (["617", "1.234"], ","),
    ],
)
def test_weights_may_run_into_thousands(read, weights, decimal):
    content = "group;w\na;{}\nb;{}\n".format(*weights)
    table = read(content, weights="w", decimal=decimal, counts=False)
    np.testing.assert_allclose(table.cells.adjusted, [2 / 3, 4 / 3], rtol=1e-6)
    if decimal:
        with pytest.raises(ValueError, match="ambiguous"):
            read(content, weights="w")


def test_a_covariate_may_run_into_thousands(read):
    content, keywords = "a;km;n\nx;950;5\ny;{};8\nz;{};7\n", {"counts": "n", "covariates": "km"}
    with pytest.raises(ValueError, match="ambiguous"):
        read(content.format("1,234", "-2,500"), **keywords)
    plain = read(content.format(1234, -2500), **keywords).basis("km")
    for numbers, decimal in (("1,234", "-2,500"), "."), (("1.234,0", "-2.500,0"), None):
        found = read(content.format(*numbers), decimal=decimal, **keywords)
        np.testing.assert_allclose(found.basis("km"), plain)


@pytest.mark.parametrize("heading", ["%", "Row %", "yes (%)", "pct_yes", "Percent"])
def test_percentages_are_not_counts(read, heading):
    content = f"group,yes,no,{heading}\n1,30,20,60\n2,60,15,80\n"
    with pytest.raises(ValueError, match="holds percentages"):
        read(content, across="outcome")
    assert_clean(read(content, factors=["group", "outcome"], across="outcome"))
    assert read("group,0-9%,10%\na,30,20\nb,60,15\n").shape == (2, 2)


def test_a_count_split_at_its_thousands_is_not_a_row_with_a_name(read):
    with pytest.raises(ValueError, match="Line 2 has 3 fields"):
        read("year,count\n2001,1,234\n2002,2,345\n", counts="count")
    assert read("year,count\n1,2001,234\n2,2002,345\n", counts="count").counts.sum() == 579


def test_the_account_names_what_was_left_out_and_no_more(read):
    table = read(CELLS + "note\n", counts="count", skiprows=lambda row: row > 4)
    assert "Skipped 1 row (6) as asked." in table.account
    table = read(",sex,count\n2001,m,5\n2002,f,4\n", counts="count")
    assert any("first column" in line for line in table.account)


def test_rare_files_do_not_break_the_reader(read):
    assert_clean(read("group,yes,no\n1,３０,20\n2,60,15\n"))
    assert read("a,z,z\nx,1,1\ny,1,1\nx,1,1\n,,note\n", factors="a", missing="drop").shape == (2,)
    assert read("y,Y,count\na,u,1\nb,v,2\n", counts="count").factors == ("y", "Y")
