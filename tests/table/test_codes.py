"""Missing codes and value labels, in every format and every role."""

import datetime
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
import xarray as xr

import loglin_pymc as ll
from loglin_pymc.errors import Refusal

FORMATS = ["csv", "xlsx", "parquet", "dta", "sav"]
STEPS = ["None", "Little", "Some", "Much", "Complete"]
DESIGN = {"weights": "w", "clusters": "psu", "strata": "region"}


@pytest.fixture
def saved(tmp_path):
    def saved(frame, end, labels=None, **about):
        file = tmp_path / f"survey.{end}"
        if end in ("dta", "sav"):
            write = getattr(pyreadstat, f"write_{end}")
            write(frame, file, variable_value_labels=labels, **about)
        else:
            getattr(frame, f"to_{end.replace('xlsx', 'excel')}")(file, index=False)
        return file

    return saved


def survey(rng, codes, n=240):
    """Answers from 1 to 5, of which about a sixth are replaced by the codes."""
    trust = rng.integers(1, 6, n)
    return pd.DataFrame(
        {
            "group": rng.choice(["a", "b"], n),
            "trust": np.where(rng.random(n) < 1 / 6, rng.choice(codes, n), trust),
            "w": rng.integers(4, 40, n) / 8,
            "psu": np.arange(n) % 20 + 100,
            "region": np.arange(n) % 2 + 200,
        }
    )


def assert_same(table, expected):
    """In all but the names of the levels."""
    np.testing.assert_array_equal(table.counts, expected.counts)
    np.testing.assert_allclose(table.cells.weights, expected.cells.weights)
    assert table.cells.effective_size == pytest.approx(expected.cells.effective_size)
    np.testing.assert_allclose(table.basis(), expected.basis(), atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_one_survey_in_five_formats(saved, advised, seed):
    rng = np.random.default_rng(seed)
    codes = [[-1, -2], [99], [8, 9], [-9, 998, 999], [77, 88], [-8], [9], [-99, -1]][seed]
    frame, reasons = survey(rng, codes), ["Not known", "Declined", "Absent"][: len(codes)]
    steps = dict(enumerate(STEPS, 1))
    labels = {
        "trust": (steps if seed % 2 else {1: STEPS[0], 5: STEPS[4]})
        | dict(zip(codes, reasons, strict=True)),
        "psu": {code: ["urban", "rural"][code % 3 > 0] for code in range(100, 120)},
    }
    keywords = {"factors": ["group", "trust"], "symmetry": {"trust": ll.Ordinal()}, **DESIGN}
    clean = frame.assign(trust=frame.trust.mask(frame.trust.isin(codes)))
    expected = ll.Table(clean, missing="drop", **keywords)
    assert expected.counts.sum() == clean.trust.count() < len(frame)
    for end in FORMATS:
        file = saved(frame, end, labels)
        table, taken = advised(ll.read_table, file, **keywords)
        assert taken == ["na_values", "missing"]
        assert_same(table, expected)
        for marks in [codes, {"trust": codes}, *[reasons] * (end in ("dta", "sav"))]:
            assert_same(ll.read_table(file, na_values=marks, missing="drop", **keywords), expected)
    declared = {"missing_ranges": {"trust": codes}, "variable_measure": {"trust": "ordinal"}}
    file = saved(frame, "sav", labels, **declared)
    assert_same(advised(ll.read_table, file, factors=["group", "trust"], **DESIGN)[0], expected)


@pytest.mark.parametrize(
    ("answers", "codes"),
    [
        (range(1, 11), [-5, -4, -2, -1]),
        (range(11), [-2, -1]),
        (range(1, 5), [-2, -1]),
        (range(11), [77, 88, 99]),
        (range(1, 8), [9]),
        (range(1, 11), [55]),
        (range(1, 4), [1000]),
        (range(-3, 4), [-9]),
        (range(18, 91), [98, 99]),
        (range(18, 100), [-1, 999]),
        (range(1990, 2020), [0, 9999]),
        (np.arange(15, 40, 0.5), [99.9]),
    ],
)
def test_codes_that_stray_from_a_scale_are_named(answers, codes):
    frame = pd.DataFrame({"q": [*answers, *codes] * 8})
    with pytest.raises(Refusal, match="na_values=") as refusal:
        ll.Table(frame, symmetry=ll.Ordinal())
    blank, kept = (hint.keywords for hint in refusal.value.hints)
    assert blank == {"na_values": {"q": codes}}
    table = ll.Table(frame, symmetry=ll.Ordinal(), missing="drop", **blank)
    assert table.cells.levels["q"].tolist() == list(answers)
    assert ll.Table(frame, symmetry=ll.Ordinal(), **kept).shape == (frame.q.nunique(),)
    assert ll.Table(frame, symmetry=ll.Nominal()).shape == (frame.q.nunique(),)


def test_codes_that_na_values_left_out_are_still_named():
    frame = pd.DataFrame({"q": [*range(1, 14), -1, -4] * 3})
    with pytest.raises(Refusal, match=r"na_values=\{'q': \[-1, -4\]\}"):
        ll.Table(frame, na_values=[-1], missing="drop")


@pytest.mark.parametrize(
    "answers",
    [
        range(1, 10),
        range(-3, 4),
        [-2, -1, 1, 2],
        range(18, 100),
        range(0, 101, 5),
        [1, 2, 4, 8],
        [0, 10, 50, 250],
        [1972, 1973, 1975, 1988, 1998, 1999],
        range(-20, 41),
        [-1.5, 0, 2, 7],
    ],
)
def test_ordinary_numbers_are_a_scale(answers):
    table = ll.Table(pd.DataFrame({"q": list(answers) * 30}), symmetry=ll.Ordinal())
    assert table.shape == (len(answers),)


@pytest.mark.parametrize("code", [6, 99])
def test_a_missing_level_is_never_on_the_scale(saved, advised, code):
    frame = survey(np.random.default_rng(0), [code])[["group", "trust"]]
    labels = {"trust": dict(enumerate(STEPS, 1)) | {code: "Don't know"}}
    about = {"variable_measure": {"trust": "ordinal"}}
    table, taken = advised(ll.read_table, saved(frame, "sav", labels, **about))
    assert (table.cells.levels["trust"].tolist(), taken) == (STEPS, ["na_values", "missing"])
    file = saved(frame, "sav", labels, missing_ranges={"trust": [code]}, **about)
    for symmetry in None, {"trust": ll.Ordinal([*STEPS, "Don't know"])}:
        with pytest.raises(Refusal, match="no place"):
            ll.read_table(file, missing="level", symmetry=symmetry)
    assert_same(advised(ll.read_table, file, missing="level")[0], table)
    assert ll.read_table(file, missing="level", symmetry=ll.Nominal()).shape == (2, 6)
    blanks = {"na_values": code, "missing": "level"}
    with pytest.raises(Refusal, match="no place"):
        ll.Table(frame, symmetry={"trust": ll.Ordinal()}, **blanks)
    with pytest.raises(Refusal, match="Don't know"):
        ll.Table(pd.read_stata(saved(frame, "dta", labels)))


@pytest.mark.parametrize("end", FORMATS)
@pytest.mark.parametrize("role", ["weights", "clusters", "strata", "covariates"])
def test_a_missing_code_in_another_role_names_its_row(saved, end, role):
    frame = survey(np.random.default_rng(0), [1], 40)
    frame["x"] = np.where(frame.group == "a", 1, 2) * frame.trust
    column = (DESIGN | {"covariates": "x"})[role]
    frame.loc[6, column] = 999
    keywords = {"factors": ["group", "trust"], "missing": "drop", role: column}
    for marks in [999], {column: 999}:
        with pytest.raises(ValueError, match=r"blank in data row 7\b.*na_values= by column"):
            ll.read_table(saved(frame, end), na_values=marks, **keywords)
    if end == "sav":
        with pytest.raises(ValueError, match="blank in data row 7"):
            ll.read_table(saved(frame, end, missing_ranges={column: [999]}), **keywords)


@pytest.mark.parametrize("end", FORMATS)
def test_a_missing_code_for_a_count_or_an_exposure(saved, end):
    file = saved(pd.DataFrame({"x": ["a", "b"], "k": [3, 99], "t": [-1, 7]}), end)
    with pytest.raises(ValueError, match=r"blank in cell \(x=b\).*by column"):
        ll.read_table(file, counts="k", factors="x", na_values=99)
    with pytest.raises(ValueError, match=r"blank in cell \(x=a\)"):
        ll.read_table(file, counts="k", exposure="t", na_values=-1)


def test_a_stray_value_of_a_covariate(advised):
    frame = pd.DataFrame({"site": list("abcd"), "km": [3, 12, 7, 999], "k": [5, 9, 4, 8]})
    with pytest.raises(Refusal, match="999 in data row 4"):
        ll.Table(frame, counts="k", covariates="km")
    assert "km" in advised(ll.Table, frame, counts="k", covariates="km")[0].components.index


@pytest.mark.parametrize("mark", ["NA", "#N/A"])
def test_a_blank_is_no_cluster(read, mark):
    rows = [f"{'ab'[i % 2]},{mark if i == 3 else i % 5}\n" for i in range(30)]
    with pytest.raises(ValueError, match="blank in data row 4"):
        read("x,psu\n" + "".join(rows), clusters="psu")


@pytest.mark.parametrize("spelt", ["-1", "-1.0", "-1,00", "\N{MINUS SIGN}1", "-01"])
def test_a_code_is_matched_however_it_is_written(read, spelt):
    table = read(f"q;k\n1;5\n{spelt};6\n2;7\n", counts="k", na_values=-1, missing="drop")
    assert table.counts.to_series().to_dict() == {1: 5, 2: 7}


def test_na_values_is_never_ignored():
    frame = pd.DataFrame({"q": ["Yes", "Don't know"] * 2, "unused": 9})
    with pytest.raises(ValueError, match='Did you mean "Don\'t know"'):
        ll.Table(frame, factors="q", na_values="dont know")
    assert "Found no 9 of na_values=" in repr(ll.Table(frame, factors="q", na_values={"unused": 9}))
    assert ll.Table([[4, 0], [2, 3]], na_values=0, unobserved={"A": 0, "B": 1}).shape == (2, 2)


@pytest.mark.parametrize("end", ["dta", "sav"])
def test_codes_that_share_a_label_stay_apart(saved, end):
    labels = {"origin": {1: "Other", 2: "Coast", 3: "Other", 5: "4"}}
    table = ll.read_table(saved(pd.DataFrame({"origin": [1, 2, 3, 3, 4]}), end, labels))
    expected = {"Other (1)": 1, "Coast": 1, "Other (3)": 2, "4 (4)": 1, "4 (5)": 0}
    assert table.counts.to_series().to_dict() == expected


def test_the_codes_of_a_partly_labelled_scale_are_its_scores(saved):
    frame, labels = pd.DataFrame({"q": [0, 1, 2, 6, 10] * 4}), {"q": {0: "Left", 10: "Right"}}
    table = ll.read_table(saved(frame, "dta", labels), symmetry=ll.Ordinal())
    assert table.cells.grid.scale("q").tolist() == [0, 1, 2, 6, 10]


def test_the_measure_of_a_variable_without_labels(saved):
    frame = pd.DataFrame({"grade": np.arange(120) % 4, "ward": np.arange(120) % 15})
    assert set(ll.read_table(saved(frame, "sav")).symmetry) == {("ward",)}
    measures = {"grade": "ordinal", "ward": "nominal"}
    table = ll.read_table(saved(frame, "sav", variable_measure=measures))
    assert set(table.symmetry) == {("grade",)}


@pytest.mark.parametrize(("end", "shown"), [("dta", "%td"), ("sav", "DATE11"), ("parquet", "")])
def test_a_bad_date_in_a_column_that_is_not_used(saved, tmp_path, end, shown):
    frame = pd.DataFrame({"x": ["a", "b", "b"], "k": [3, 4, 9], "day": [1e14, 0, 1]})
    if end == "parquet":
        days = pa.array([2 * 10**9, 0, 1], pa.date32())
        file = tmp_path / "t.parquet"
        pyarrow.parquet.write_table(pa.table(frame).set_column(2, "day", days), file)
    else:
        file = saved(frame, end, variable_format={"day": shown})
    assert ll.read_table(file, factors="x").counts.values.tolist() == [1, 2]
    assert ll.read_table(file, factors="x", counts="k").counts.values.tolist() == [3, 13]
    days = pd.DataFrame({"day": [datetime.date(2024, month, 1) for month in (3, 1, 3)]})
    counts = ll.read_table(saved(days, end)).counts.to_series().to_dict()
    assert counts == {"2024-01-01": 1, "2024-03-01": 2}


def test_a_categorical_of_integers_in_parquet(saved):
    codes = np.arange(120)
    frame = pd.DataFrame(
        {"grade": pd.Categorical(codes % 4, ordered=True), "ward": pd.Categorical(codes % 15)}
    )
    table = ll.read_table(saved(frame, "parquet"))
    assert set(table.symmetry) == {("grade",)}
    xr.testing.assert_identical(table.basis(), ll.Table(frame).basis())


def test_a_code_outranks_a_label_that_is_spelt_like_it(saved):
    labels = {"children": {1: "0", 2: "1", 10: "9", 9: "Refused"}}
    file = saved(pd.DataFrame({"children": [1, 2, 9, 10]}), "dta", labels)
    table = ll.read_table(file, na_values=9, missing="drop")
    assert table.cells.levels["children"].tolist() == ["0", "1", "9"]


@pytest.mark.parametrize("end", [*FORMATS, "array"])
def test_no_keyword_is_accepted_and_ignored(saved, end):
    frame = survey(np.random.default_rng(0), [1], 60).assign(size=9, half=lambda f: f.group + "s")
    frame["x"] = np.where(frame.group == "a", 1, 2) * frame.trust
    cell, plain = {"group": "a", "trust": 1}, {"factors": ["group", "trust"]}
    if end == "array":
        make = partial(ll.Table, ll.Table(frame, **plain).counts)
    else:
        make = partial(ll.read_table, saved(frame, end, {"trust": {5: "Complete"}}))
    values = DESIGN | dict.fromkeys(["structural_zeros", "unobserved", "censored"], cell)
    values |= dict.fromkeys(["counts", "offset", "exposure", "covariates"], "x")
    values |= {"out_of": "size", "fixed": "half", "symmetry": {"trust": ll.Ordinal()}}
    values |= {"na_values": [5], "totals": {"group": "a"}, "missing": "skip", "across": "z"}
    values |= {"sheet": 3, "skiprows": [5], "sep": ";", "decimal": ";", "encoding": "nope"}
    without = repr(make(**plain))
    for keyword, value in values.items():
        with suppress(ValueError, TypeError):
            assert repr(make(**plain, **{keyword: value})) != without, keyword


@pytest.mark.parametrize("end", FORMATS)
@pytest.mark.parametrize("code", [99, 9999.99])
def test_a_weight_that_looks_like_a_code_is_asked_about(saved, advised, end, code):
    frame = survey(np.random.default_rng(0), [1], 40)
    frame.loc[6, "w"] = code
    keywords = {"factors": ["group", "trust"], "weights": "w"}
    with pytest.raises(Refusal, match=f"'w' is {code} in data row 7"):
        ll.read_table(saved(frame, end), **keywords)
    assert advised(ll.read_table, saved(frame, end), **keywords)[0].counts.sum() == 40
    assert ll.Table(frame.assign(w=[1, 99] * 20), **keywords).counts.sum() == 40


@pytest.mark.parametrize(("role", "column"), DESIGN.items())
def test_a_design_value_that_is_labelled_as_missing(saved, role, column):
    frame = survey(np.random.default_rng(0), [1], 40).astype({column: float})
    frame.loc[6, column] = 7
    file = saved(frame, "dta", {column: {7: "Not recorded"}})
    with pytest.raises(Refusal, match="is 7 in data row 7"):
        ll.read_table(file, factors=["group", "trust"], **{role: column})


def test_an_exposure_that_looks_like_a_code():
    frame = pd.DataFrame({"site": list("abcdef"), "years": [120, 9999, 98, 150, 77, 101], "k": 5})
    with pytest.raises(Refusal, match="9999 in data row 2"):
        ll.Table(frame, counts="k", exposure="years")


def test_a_negative_code_in_a_covariate():
    frame = pd.DataFrame({"site": list("abcdef"), "age": [31, 45, -9, 38, 52, 60], "k": 5})
    with pytest.raises(Refusal, match="-9 in data row 3"):
        ll.Table(frame, counts="k", covariates="age")


@pytest.mark.parametrize("codes", ["LMH", ["1", "2", "10"]])
def test_codes_that_are_text_give_no_order(saved, codes):
    labels = {"q": dict(zip(codes, STEPS, strict=False))}
    frame = pd.DataFrame({"q": list(codes) * 4})
    file = saved(frame, "sav", labels, variable_measure={"q": "ordinal"})
    assert not ll.read_table(file).symmetry
    with pytest.raises(ValueError, match="needs the order"):
        ll.read_table(file, symmetry=ll.Ordinal())


def test_a_missing_code_as_stata_spells_it(saved):
    frame, labels = pd.DataFrame({"q": [1, 2, "a", 1]}), {"q": {1: "A", 2: "B"}}
    file = saved(frame, "dta", labels, missing_user_values={"q": ["a"]})
    assert ll.read_table(file, na_values=".a", missing="drop").counts.values.tolist() == [2, 1]
