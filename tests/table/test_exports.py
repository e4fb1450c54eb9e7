"""What survey tools, statistical offices and other programs export, and the advice they get."""

import csv
import datetime
import io
import itertools
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import loglin_pymc as ll
from loglin_pymc.errors import Refusal

ANSWERS = ["Bus,No"] * 12 + ["Bus,Yes"] * 21 + ["Car,No"] * 17 + ["Car,Yes"] * 10
PEOPLE = [[12, 21], [17, 10]]
CENSUS = [[410, 432], [1620, 1655], [590, 455]]
BIRTHS = [[412, 36, 21], [388, 41, 17], [170, 15, 0]]
BY = {"counts": "Births", "factors": ["Region", "Group"]}
WITHHELD = {"Region": "West", "Group": "c"}


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def values(table):
    return table.counts.fillna(-1).values.tolist()


def births(last, footer=('"---"', '"Dataset: births"', '"---"', '"1. Some rows are hidden."')):
    cells = itertools.product(["North", "South", "West"], "abc")
    rows = [f'\t"{r}"\t"{r[0]}"\t"{g}"\t' for r, g in cells]
    rows = [f"{row}{n}" for row, n in zip(rows, [*np.ravel(BIRTHS)[:-1], last], strict=True)]
    return lines('"Notes"\t"Region"\t"Code"\t"Group"\tBirths', *rows[: 9 if last else 8], *footer)


def census(noise=(0, 0, 0), unit=1, total="T"):
    rows = ["unit,age,sex,OBS_VALUE,share,flag"]
    for age, (f, m), off in zip(["young", "grown", "old"], CENSUS, noise, strict=True):
        for sex, n in {"F": f, "M": m, total: f + m + off}.items():
            rows += [f"NR,{age},{sex},{round(n / unit) * unit},{n / 5162:.4f},{'p' * (n > 3000)}"]
    return lines(*rows)


def cured(read, content, keyword, choice=0, **keywords):
    """The table that a user gets by following the advice of the refusal."""
    with pytest.raises(Refusal, match=f"{keyword}=") as refusal:
        read(content, **keywords)
    hint = [hint for hint in refusal.value.hints if hint.keyword == keyword][choice]
    return read(content, **keywords | {keyword: hint.value})


def workbook(rows, merges=()):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    book.save(stream)
    return stream.getvalue()


def test_further_rows_of_the_header_are_skipped_where_numbers_show_them_up(read):
    rows = (f"100,R_{i},{answer}" for i, answer in enumerate(ANSWERS))
    content = lines("Done,Who,Q1,Q2", "Progress,Response,How?,Happy?", "{a},{b},{c},{d}", *rows)
    table = read(content, factors=["Q1", "Q2"])
    assert values(table) == PEOPLE
    assert "Skipped 2 rows (2, 3) as headings or notes." in repr(table)
    for skiprows in ([1, 2], lambda row: row in (1, 2)):
        assert values(read(content, factors=["Q1", "Q2"], skiprows=skiprows)) == PEOPLE


@pytest.mark.parametrize(
    "content",
    [
        lines("Q1,Q2", "How do you travel?,Happy?", *ANSWERS),
        lines("Q1,Q2", *ANSWERS, "Source: a survey, wave 2"),
        lines("Q1,Q2", *ANSWERS[:30], "Q1,Q2", *ANSWERS[30:]),
        lines("Survey, wave 2", "", "Q1,Q2", *ANSWERS),
        lines("Q1,Q2", *ANSWERS, "Exported on Monday,"),
    ],
)
def test_rows_in_doubt_are_named(read, content):
    assert values(cured(read, content, "skiprows")) == PEOPLE


def test_notes_around_a_single_column(read):
    content = lines("Table 1", "vote", "no", "yes", "yes", "no", "yes", "---", "Source: a poll")
    assert values(cured(read, content, "skiprows")) == [2, 3]


def test_a_row_of_sums_below_individuals(read):
    content = lines("id,a,b", *(f"{i},{i % 2},{i % 3}" for i in range(12)), "Yhteensä,6,12")
    assert values(cured(read, content, "skiprows", factors=["a", "b"])) == [[2, 2, 2]] * 2


def test_a_row_in_doubt_may_be_data(read):
    assert cured(read, lines("Q1,Q2", "Tram,Maybe", *ANSWERS), "skiprows", 1).counts.sum() == 61


def test_totals_under_other_names(read):
    content = lines(
        '"Sex by age"',
        "",
        "Age,All persons,Females,Males",
        "All categories: Age,5162,2620,2542",
        *(f"{age},{f + m},{f},{m}" for age, (f, m) in zip("abc", CENSUS, strict=True)),
    )
    table = cured(read, content, "totals", across="Sex")
    assert values(table) == CENSUS
    assert "'All categories: Age' of 'Age'; 'All persons' of 'Sex'" in repr(table)


@pytest.mark.parametrize("total", ["T", "9", ""])
@pytest.mark.parametrize("noise", [(0, 0, 0), (1, -1, 0), (-1, 2, 1)])
def test_a_coded_total_is_found_before_its_column_is_summed_out(read, noise, total):
    content = census(noise, total=total)
    get = partial(cured, read, content, "totals") if total else partial(read, content)
    assert values(get(counts="OBS_VALUE", factors=["age", "sex"])) == CENSUS
    assert values(get(counts="OBS_VALUE", factors="age")) == [842, 3275, 1045]


def test_a_total_among_coarsely_rounded_counts(read):
    table = cured(read, census((8, -9, 9), 10), "totals", counts="OBS_VALUE", factors="sex")
    assert values(table) == [2620, 2550]


def test_subtotals(read):
    rows = {"US": 1380, "East": 711, "ME": 305, "NY": 406, "West": 669, "CA": 550, "OR": 119}
    content = lines("area,n", *(f"{k},{n}" for k, n in rows.items()))
    table = cured(read, content, "totals", counts="n")
    assert values(table) == [305, 406, 550, 119]


@pytest.mark.parametrize(
    "rows",
    [
        "N,a,412 ,b,36 N-total,,448 S,a,388 ,b,41 S-total,,429 Total,,877",
        "N,a,412 N,b,36 N-tulos,,448 S,a,388 S,b,41 S-tulos,,429 Kaikki,,877",
        "N,a,412 N,b,36 N,N-all,448 S,a,388 S,b,41 S,S-all,429",
        "N,a,412 N,b,36 N,,448 S,a,388 S,b,41 S,,429 ,,877",
    ],
)
def test_a_subtotal_for_each_group(read, rows):
    content = lines("region,group,n", *rows.split())
    blank = "N-total" in rows or "N,," in rows
    get = partial(read, content) if blank else partial(cured, read, content, "totals")
    assert values(get(counts="n")) == [[412, 36], [388, 41]]
    assert values(get(counts="n", factors="region")) == [448, 429]


def test_a_total_with_a_part_that_is_not_shown(read):
    table = cured(read, census((9, 31, 12)), "totals", counts="OBS_VALUE", factors=["age", "sex"])
    assert values(table) == CENSUS


def test_a_sum_by_chance_is_no_total(read):
    assert values(read("x,n\na,2\nb,3\nc,5\n", counts="n")) == [2, 3, 5]
    assert values(read("x,p,q\na,1,2\nb,2,1\nc,3,3\n", across="z")) == [[1, 2], [2, 1], [3, 3]]
    assert read("x,n\na,5000\nb,5000\nc,1\n", counts="n").shape == (3,)
    assert ll.Table([[100, 200, 300], [150, 250, 400], [250, 450, 700]]).shape == (3, 3)
    doubtful = "x,n\na,412\nb,430\nc,842\n"
    assert values(cured(read, doubtful, "totals", counts="n")) == [412, 430]
    assert values(cured(read, doubtful, "totals", 1, counts="n")) == [412, 430, 842]


def test_row_numbers_and_totals(read):
    content = lines(
        '"","arm","better","same","worse","Total"',
        '"1","drug",30,12,8,50',
        '"2","placebo",18,17,15,50',
        '"3","Total",48,29,23,100',
    )
    assert values(read(content, across="outcome")) == [[30, 12, 8], [18, 17, 15]]


def test_a_header_without_a_name_for_the_row_names(read):
    content = lines("travel,happy", *(f"{i + 1},{answer}" for i, answer in enumerate(ANSWERS)))
    assert values(read(content)) == PEOPLE
    spaced = lines(*(" ".join(f'"{v}"' for v in row.split(",")) for row in content.split()))
    assert values(read(spaced)) == PEOPLE
    assert values(cured(read, content.replace(",", " "), "sep")) == PEOPLE
    assert values(cured(read, lines("my view", "for it", "not so", "for it"), "sep", 1)) == [2, 1]


def test_a_bare_na_among_quoted_text_or_numbers_is_missing(read):
    content = lines('"","a","b"', '"1","EU",1', '"2",NA,2', '"3","NA",NA', '"4","NA",2')
    table = cured(read, content, "missing")
    assert table.counts.to_series().to_dict() == {
        ("EU", 1): 1,
        ("EU", 2): 0,
        ("NA", 1): 0,
        ("NA", 2): 1,
    }
    assert "Dropped 2 rows for a missing label: 'a' in 1 row, 'b' in 1 row." in table.account
    assert cured(read, content, "missing", 1).counts.sum() == 4
    assert cured(read, content, "missing", 2).cells.observations.counts.sum() == 2


def test_na_values(read):
    content = "x,z,n\n1,a,5\n-9,a,6\n2,?,7\n2,a,-9\n"
    for marks in (["?", -9], {"x": -9, "z": ["?"], "n": [-9]}):
        keywords = {"counts": "n", "na_values": marks, "missing": "drop"}
        assert values(cured(read, content, "unobserved", **keywords)) == [[5], [-1]]
    with pytest.raises(ValueError, match="column in na_values="):
        read(content, counts="n", na_values={"w": 1})


@pytest.mark.parametrize("mark", ["Suppressed", ":", "NA", None])
def test_a_withheld_count(read, mark):
    table = read(births(mark), unobserved=WITHHELD, **BY)
    assert (table.shape, table.counts.sum()) == ((3, 3), 1100)
    assert values(cured(read, births(mark), "unobserved", **BY)) == values(table)
    assert values(cured(read, births(mark), "structural_zeros", **BY)) == BIRTHS
    assert values(read(births("0"), **BY)) == BIRTHS


@pytest.mark.parametrize(("mark", "bound"), [("<5", 4), ("≤ 5", 5), ("1-9", 9)])
def test_a_mark_gives_its_bound(read, mark, bound):
    cells = cured(read, births(mark), "censored", **BY).cells
    assert cells.counts[cells.censored].tolist() == [bound]
    assert values(read(births("x"), censored=WITHHELD, **BY))[2][2] == -1


def test_labels_that_span_rows(read):
    rows = [["site", "by", "no", "yes"], ["E", "a", 14, 19], [None, "b", 12, 30]]
    rows += [["W", "a", 10, 21], [None, "b", 22, 13]]
    expected = [[[14, 19], [12, 30]], [[10, 21], [22, 13]]]
    assert values(read(workbook(rows, ["A2:A3", "A4:A5"]), "t.xlsx", across="happy")) == expected
    content = lines(*(",".join(str(v or "") for v in row) for row in rows))
    assert values(read(content, across="happy")) == expected
    with pytest.raises(ValueError, match="merged counts"):
        read(workbook(rows, ["A2:A3", "A4:A5", "C2:C3"]), "t.xlsx", across="happy")


def test_typed_cells(read):
    days = [datetime.datetime(2024, month, 1) for month in (3, 1)]
    content = workbook([["day", "dose", "n"], [days[0], 12.125, 3], [days[1], 1.5, 1234]])
    levels = read(content, "t.xlsx", counts="n", decimal=",").cells.levels
    assert levels["day"].tolist() == ["2024-01-01", "2024-03-01"]
    assert levels["dose"].tolist() == [1.5, 12.125]


def test_nothing_in_another_column_blocks_a_file(read, tmp_path):
    rows = (f'{answer},{i % 3},"1,234",#REF!,{i}' for i, answer in enumerate(ANSWERS))
    assert values(read(lines("a,b,count,z,z,", *rows), factors=["a", "b"])) == PEOPLE
    frame = pd.DataFrame({"a": [1, 1, 2], "origin": [1, 2, 3]})
    labels = {"origin": {1: "Other", 2: "Coast", 3: "Other"}}
    pyreadstat.write_dta(frame, tmp_path / "t.dta", variable_value_labels=labels)
    assert values(ll.read_table(tmp_path / "t.dta", factors="a")) == [2, 1]


def test_the_weight_of_an_spss_file(read, tmp_path):
    def weighted(weights):
        frame = pd.DataFrame({"x": ["a long label", "b", "b"], "wt": weights})
        pyreadstat.write_sav(frame, tmp_path / "t.sav")
        content = bytearray((tmp_path / "t.sav").read_bytes())
        content[76] = 3  # the header's place for the weight: x takes two units
        return bytes(content)

    assert values(cured(read, weighted([35, 1, 1]), "counts", name="w.sav", factors="x")) == [35, 2]
    survey = cured(read, weighted([0.5, 1, 1.5]), "weights", name="w.sav")
    assert survey.cells.adjusted == pytest.approx([0.5, 2.5])
    with pytest.warns(UserWarning, match="weighted by 'wt'"):
        assert values(read(weighted([0.5, 1, 1.5]), "w.sav", factors="x", counts=False)) == [1, 2]


@pytest.mark.parametrize("end", ["sav", "dta"])
def test_unchosen_and_missing_codes(tmp_path, end):
    file, (unsure, refused) = tmp_path / f"t.{end}", (8, 9) if end == "sav" else "ab"
    labels = {"q": {1: "low", 2: "mid", 3: "high", unsure: "Don't know", refused: "Refused"}}
    frame = pd.DataFrame({"q": [1, 3, 3, unsure, refused, refused]})
    if end == "sav":
        pyreadstat.write_sav(
            frame, file, variable_value_labels=labels, missing_ranges={"q": [8, 9]}
        )
    else:
        missing = {"q": ["a", "b"]}
        pyreadstat.write_dta(frame, file, variable_value_labels=labels, missing_user_values=missing)
    scale = {"low": 1, "mid": 0, "high": 2}
    assert ll.read_table(file, missing="drop").counts.to_series().to_dict() == scale
    kept = ll.read_table(file, missing="level").counts.to_series().to_dict()
    assert kept == scale | {"Don't know": 1, "Refused": 2}


def test_sas(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"x": ["a", "b"], "N": [3, 4]}), tmp_path / "t.xpt")
    assert values(ll.read_table(tmp_path / "t.xpt", counts="n")) == [3, 4]


@pytest.mark.parametrize("sep", ",;")
def test_several_answers_stay_text(read, sep):
    content = lines(f"q{sep}n", f'"1,2"{sep}4', f"3{sep}7")
    assert read(content, counts="n").cells.levels["q"].tolist() == ["1,2", "3"]
    assert read(content, counts="n", decimal=",").cells.levels["q"].tolist() == [1.2, 3]


def test_a_byte_order_mark_and_another_case(read):
    assert values(read("x\tCOUNT\r\né\t3\r\nb\t4\r\n".encode("utf-16"), counts="count")) == [3, 4]


def test_the_factor_across_is_not_summed_out(read):
    content = "g,d,yes,no\nm,A,512,313\nf,A,89,19\nm,B,353,207\nf,B,17,8\n"
    assert read(content, across="admit", factors=["g", "d"]).factors == ("g", "d", "admit")


def test_other_advice(read):
    remarks = "g,yes,no,note\na,30,20,\nb,60,15,revised\n"
    assert values(cured(read, remarks, "factors", across="x")) == [[30, 20], [60, 15]]
    numbered = ",dose,yes,no\n1,0,30,20\n2,10,60,15\n3,50,11,19\n"
    assert cured(read, numbered, "factors", across="x").counts.sum() == 155
    assert cured(read, numbered, "factors", 1, across="x").counts.sum() == 215
    assert cured(read, "x,30,20\na,60,15\nb,22,31\n", "skiprows", across="z").counts.sum() == 128
    assert values(cured(read, "x,age\na,30\nb,12\n", "counts", 1, factors="x")) == [1, 1]
    assert values(cured(read, "x,n,flag\na,3,\nb,4,\nc,9,p\n", "factors", counts="n")) == [3, 4, 9]
    assert values(cured(read, "x,n\na,30\nb,12\n", "counts")) == [30, 12]
    assert values(cured(read, "x;n\na;1.234\nb;2\n", "decimal", counts="n")) == [1234, 2]
    assert values(cured(read, "x;n\na;1.000\nb;2\n", "decimal", 1, counts="n")) == [1, 2]
    assert values(cured(read, "x,p,q\na,1,1\nb,1,2\n", "across")) == [[1, 1], [1, 2]]
    assert values(cured(read, "x,n\né,3\n".encode("cp1252"), "encoding", counts="n")) == [3]
    identified = lines("who,a,b", *(f"p{i},{answer}" for i, answer in enumerate(ANSWERS)))
    assert values(cured(read, identified, "factors")) == PEOPLE
    at_risk = {"counts": "n", "exposure": "t"}
    assert cured(read, "x,n,t\na,3,9\nb,0,0\n", "structural_zeros", **at_risk).cells.kind[1]


def test_a_cycle_with_a_gap():
    months = pd.Series(range(20, 29), pd.Index([1, 2, 3, 4, 5, 9, 10, 11, 12], name="month"))
    with pytest.raises(ValueError, match="gap between 5 and 9"):
        ll.Table(months, symmetry={"month": ll.Cyclic()})
    assert ll.Table(months, symmetry={"month": ll.Cyclic(range(1, 13))}).shape == (12,)


@pytest.mark.parametrize(
    ("levels", "scores"),
    [
        (None, [0, 1, 2, 4, 100]),
        ([0, 1, 2, 4, 100], range(5)),
        ({0: 0, 1: 1, 2: 1, 4: 1, 100: 2}, [0, 1, 1, 1, 2]),
    ],
)
def test_numbers_are_their_own_scores(levels, scores):
    doses = pd.Series([5, 6, 7, 8, 9], pd.Index([0, 1, 2, 4, 100], name="dose"))
    table = ll.Table(doses, symmetry={"dose": ll.Ordinal(levels, degree=3)})
    trend = table.basis("dose[1]").values.ravel()
    assert np.corrcoef(trend, scores)[0, 1] == pytest.approx(1)
    np.testing.assert_allclose(table.basis().values @ table.basis().values.T, np.eye(5), atol=1e-12)


def test_many_numbers_and_ordered_categories_are_ordinal():
    age = np.arange(130) % 13 + 20
    frame = pd.DataFrame({"age": age, "band": pd.cut(age, 3), "code": age % 12})
    table = ll.Table(frame)
    assert set(table.symmetry) == {("age",), ("band",)}
    assert "Took 'age', 'band' as ordered" in repr(table)
    assert "age" in ll.Table(frame, symmetry={"age": ll.Nominal()}).components.index


@pytest.mark.parametrize("years", [[18790, 10673, 5710], [38.8, 20.1, 5.7]])
def test_an_offset_that_was_not_logged(read, years):
    content = lines("age,n,t", *map("{},{},{}".format, "abc", [12, 30, 28], years))
    with pytest.raises(Refusal, match="exposure='t'"):
        read(content, counts="n", offset="t")
    np.testing.assert_allclose(read(content, counts="n", exposure="t").cells.offset, np.log(years))


def test_the_account_reaches_the_saved_result_and_the_report(read, tmp_path):
    table = read(census(total="Total"), counts="OBS_VALUE", factors=["age", "sex"])
    ll.save(ll.average(table, draws=50, random_seed=1, progressbar=False), tmp_path / "r.nc")
    report = " ".join(str(ll.report(ll.load(tmp_path / "r.nc"), progressbar=False)).split())
    assert "Read 9 rows" in report
    assert "Removed 3 rows of totals: 'Total' of 'sex'." in report


def random_file(rng):
    """A table, a file of it, the keywords that go with that, and whether the file is clean."""
    shape = rng.integers(2, 5, rng.integers(2, 4))
    layout = rng.choice(["individuals", "long", "wide"])
    most = rng.choice([5, 12] if layout == "individuals" else [60, 500, 20_000])
    names = ["one", "two", "three"][: len(shape)]
    levels = [[f"{name} {i}" for i in range(n)] for name, n in zip(names, shape, strict=True)]
    index = pd.MultiIndex.from_product(levels, names=names)
    counts = written = pd.Series(rng.integers(1, most, len(index)), index, name="value")
    totals, title, footer = rng.random(3) < 0.4
    if layout == "individuals":
        frame = index.repeat(counts).to_frame(index=False).sample(frac=1, random_state=rng)
        keywords = {}
    else:
        for name in names if totals else []:
            if rng.random() < 0.7:
                margin = written.groupby([n for n in names if n != name], sort=False).sum()
                margin = pd.concat({rng.choice(["Total", "Kaikki", "_T"]): margin}, names=[name])
                parts = [written, margin.reorder_levels(names)]
                written = pd.concat(parts[:: rng.choice([1, -1])])
        frame = (written if layout == "long" else written.unstack(sort=False)).reset_index()
        keywords = {"counts": "value"} if layout == "long" else {"across": names[-1]}
    titles = [[["Table 4"]], [["Table 4, revised"], []], [["A survey"], ["Unit", "persons"], []]]
    footers = [
        [["Source: a census"]],
        [[], ["Notes"], ["1", "Rounded"]],
        [["* estimated"], ["---"]],
    ]
    rows = [list(frame.columns), *frame.to_numpy().tolist()]
    rows = titles[rng.integers(3)] * int(title) + rows + footers[rng.integers(3)] * int(footer)
    if rng.random() < 0.15:
        return (
            counts,
            workbook(rows),
            keywords | {"name": "t.xlsx"},
            not (totals or title or footer),
        )
    stream = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
    csv.writer(stream, delimiter=rng.choice(list(",;\t")), quoting=int(quoting)).writerows(rows)
    return counts, stream.getvalue(), keywords, not (totals or title or footer)


def test_random_files_are_read_exactly_or_refused(read):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(150):
        counts, content, keywords, clean = random_file(rng)
        try:
            try:
                table = read(content, **keywords)
            except Refusal as refusal:
                if clean or refusal.hints[0].keyword != "totals":
                    raise
                table = read(content, **keywords | refusal.hints[0].keywords)
        except ValueError:
            assert not clean, content
            refused += 1
        else:
            assert table.counts.to_series().to_dict() == counts.to_dict(), content
    assert refused < 30
