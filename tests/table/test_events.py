"""Events out of a size, and other numbers that are not what they might be taken for."""

import io

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll
from loglin_pymc.errors import Refusal
from tests.tables import QUIET

TRIALS = np.array([[14, 40, 25, 38], [61, 210, 90, 199], [7, 33, 12, 35], [102, 180, 131, 171]])
# By trial, arm (the control first) and event (no, yes).
COUNTS = [[[n0 - e0, e0], [n1 - e1, e1]] for e1, n1, e0, n0 in TRIALS.tolist()]
ARMS = "arm,events,total\ncontrol,120,200\ntreated,160,200\n"
PAIRED = {"counts": "events", "out_of": "total"}


def trials(names, order=(0, 1, 2, 3), **more):
    frame = pd.DataFrame(TRIALS, columns=names).iloc[:, list(order)]
    return pd.concat([pd.DataFrame({"study": list("ABCD"), **more}), frame], axis="columns")


@pytest.mark.parametrize("more", [{}, {"year": [1998, 2004, 2004, 2011]}])
@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["event.e", "n.e", "event.c", "n.c"], (0, 1, 2, 3)),
        (["r1", "n1", "r2", "n2"], (1, 0, 3, 2)),
        (["dead_drug", "total_drug", "dead_placebo", "total_placebo"], (0, 2, 1, 3)),
        (["tote", "behandelt", "tote_k", "kontrollen"], (0, 1, 2, 3)),
    ],
)
def test_a_row_per_trial(read, advised, names, order, more):
    frame = trials(names, order, **more)
    with pytest.raises(Refusal, match="out_of="):
        read(frame.to_csv(index=False))
    paired = {"counts": names[::2], "out_of": names[1::2]}
    table, taken = advised(read, frame.to_csv(index=False), **paired)
    assert (table.factors, taken) == (("study", "arm", "event"), ["factors"] * len(more))
    assert table.counts.values.tolist() == COUNTS
    assert table.cells.fixed == ("study", "arm")
    assert ll.Table(frame, factors="study", **paired).counts.values.tolist() == COUNTS
    assert advised(read, frame.to_csv(index=False))[0].counts.values.tolist() == COUNTS


def test_the_factors_that_are_made_can_be_renamed_and_pooled():
    frame = trials(["dead_drug", "n_drug", "dead_placebo", "n_placebo"])
    paired = {"counts": ["dead_drug", "dead_placebo"], "out_of": ["n_drug", "n_placebo"]}
    table = ll.Table(frame, factors={"arm": "given", "event": "dead"}, **paired)
    assert table.counts.sel(given="drug", dead="yes") == TRIALS[:, 0].sum()
    assert (table.shape, table.cells.fixed) == ((2, 2), ("given",))
    assert ll.Table(frame, fixed=[], **paired).cells.fixed == ()
    frame.loc[1, ["dead_drug", "n_drug"]] = None
    assert ll.Table(frame, **paired).cells.possible.sum() == 14


@pytest.mark.parametrize("given", [{}, {"across": "outcome"}, {"counts": "events"}, PAIRED])
@pytest.mark.parametrize("footer", ["", "Total,280,400\n"])
def test_a_row_per_arm(read, advised, given, footer):
    table, taken = advised(read, ARMS + footer, **given)
    assert table.counts.values.tolist() == [[80, 120], [40, 160]]
    assert taken == ["counts", "out_of"] * (given != PAIRED)


def test_the_ratios_are_of_events_among_those_at_risk(read):
    idata = ll.average(read(ARMS, **PAIRED), draws=500, **QUIET)
    assert ll.odds_ratios(idata, "arm", "event").median() == pytest.approx(8 / 3, rel=0.08)
    assert ll.risk_ratios(idata, "event", "arm").sel(event="yes").median() == pytest.approx(
        4 / 3, rel=0.03
    )


def test_a_row_per_cluster_is_its_individuals():
    rows = pd.DataFrame({"school": range(12), "arm": list("ab") * 6, "k": range(3, 15), "n": 20})
    people = rows.loc[rows.index.repeat(20)]
    people["event"] = np.where(np.tile(range(20), 12) < people.k, "yes", "no")
    design = {"clusters": "school", "fixed": "arm"}
    table = ll.Table(rows, counts="k", out_of="n", **design)
    expected = ll.Table(people, factors=["arm", "event"], **design)
    np.testing.assert_allclose(table.cells.design.noise, expected.cells.design.noise, atol=1e-9)


@pytest.mark.parametrize(
    ("content", "keywords", "message"),
    [
        (
            ARMS,
            {"counts": "total", "out_of": "events"},
            "'total' is more than 'events' in data row 1",
        ),
        (ARMS.replace("160", ""), PAIRED, "'events' is blank in data row 2"),
        (ARMS.replace("160", "0.8"), PAIRED, "whole numbers"),
        (ARMS, {"out_of": "total"}, "for each column of events"),
        (ARMS, PAIRED | {"out_of": ["total", "arm"]}, "same length"),
        (ARMS, PAIRED | {"out_of": "totl"}, "Did you mean 'total'"),
        (ARMS, PAIRED | {"across": "x"}, "not both"),
        (ARMS, PAIRED | {"exposure": [[1, 2], [3, 4]]}, "cannot go with out_of="),
        (ARMS, PAIRED | {"unobserved": {"arm": "treated"}}, "unobserved= cannot go"),
    ],
)
def test_bad_events(read, content, keywords, message):
    with pytest.raises(ValueError, match=message):
        read(content, **keywords)


def test_two_levels_of_which_one_is_always_larger(read):
    content, counts = "arm,dead,alive\na,12,88\nb,30,70\n", [[12, 88], [30, 70]]
    with pytest.raises(Refusal, match="out_of=False"):
        read(content)
    for keywords in {"out_of": False}, {"across": "status"}:
        assert read(content, **keywords).counts.values.tolist() == counts
    assert read(content.replace("dead,alive", "yes,no")).counts.values.tolist() == counts


@pytest.mark.parametrize("name", ["Freq", "n", "Anzahl"])
@pytest.mark.parametrize("factors", [None, ["arm"]])
def test_frequencies_are_not_weights(read, advised, name, factors):
    content = f"arm,dead,{name}\nc,no,300\nc,yes,200\nt,no,400\nt,yes,100\n"
    table, taken = advised(read, content, weights=name, factors=factors)
    assert (table.counts.sum(), taken) == (1000, ["counts"])


def test_frequencies_of_the_patterns_that_occur_and_weights_that_are_whole(advised):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.integers(0, 3, (400, 6)), columns=list("abcdef"))
    patterns = people.value_counts().reset_index(name="k")
    assert advised(ll.Table, patterns, weights="k")[0].counts.sum() == 400
    assert not advised(ll.Table, people.assign(w=rng.integers(1, 9, 400)), weights="w")[1]


@pytest.mark.parametrize("flag", [" p", "e", "*", " (b)"])
@pytest.mark.parametrize("keywords", [{}, {"across": "year"}])
def test_numbers_with_flags_are_not_labels(read, flag, keywords):
    content = "geo,2019,2020,2021\nAT,422!,431!,57\nBE,1 518!,530!,61\nCZ,97!,104!,39\n"
    with pytest.raises(ValueError, match=r"flag|look like counts"):
        read(content.replace("!", flag), **keywords)
    with pytest.raises(ValueError, match="look like counts"):
        ll.Table(pd.read_csv(io.StringIO(content.replace("!", flag)), dtype=str).iloc[:, :3])
    with pytest.raises(ValueError, match="counts='value'"):
        read(f"geo,value\nAT,422{flag}\nBE,518{flag}\nCZ,97\n")
    assert read(content.replace("!", ""), **keywords).counts.sum() == 3259


@pytest.mark.parametrize("sites", [1, 3, 12])
@pytest.mark.parametrize("total", [False, True])
def test_arithmetic_alone_never_deletes_a_level(sites, total):
    sizes = 40 + 13 * np.arange(sites)
    frame = pd.DataFrame({"placebo": 2 * sizes, "low": sizes, "high": sizes})
    frame = frame.assign(Total=4 * sizes) if total else frame
    frame = frame.rename(index="site {}".format).rename_axis(index="site", columns="arm")
    try:
        table = ll.Table(frame)
    except Refusal as refusal:
        (keep,) = (hint for hint in refusal.hints if hint.case == "to keep it")
        table = ll.Table(frame, **keep.keywords)
    assert table.cells.levels["arm"].tolist() == ["placebo", "low", "high"]


@pytest.mark.parametrize("given", [{}, {"across": "outcome"}])
def test_arms_are_known_by_the_pattern_of_their_names(read, advised, given):
    """With rare events and equal arms, the last size is nearly the sum of the other columns."""
    table, _ = advised(read, "study,Ee,Ne,Ec,Nc\nA,14,990,11,1010\nB,6,2030,29,2060\n", **given)
    assert table.counts.sum("event").values.tolist() == [[1010, 990], [2060, 2030]]


def test_sizes_under_any_name_are_no_factor(read, advised):
    table, _ = advised(read, "arm,deaths,patients\na,14,123\nb,36,306\n", counts="deaths")
    assert table.counts.values.tolist() == [[109, 14], [270, 36]]


@pytest.mark.parametrize("form", ["{}/{}", "{} ({}%)"])
def test_two_figures_in_a_field_are_no_label(read, form):
    rows = [f"s{a},{form.format(a, b)},{form.format(c, d)}\n" for a, b, c, d in TRIALS]
    with pytest.raises(Refusal, match="its own column"):
        read("study,drug,placebo\n" + "".join(rows))


def test_trials_with_one_name_are_not_added_up(advised):
    frame = trials(["r1", "n1", "r2", "n2"]).assign(study=list("AABC"))
    paired = {"counts": ["r1", "r2"], "out_of": ["n1", "n2"]}
    for each, shape in (frame, (3, 2, 2)), (frame.drop(columns="study"), (2, 2)):
        table, taken = advised(ll.Table, each, **paired)
        assert (table.shape, taken) == (shape, ["factors"])
