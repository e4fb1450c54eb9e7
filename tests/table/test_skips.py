"""Questions that some were not asked."""

import re

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll
from loglin_pymc.display.command import main
from tests.tables import QUIET

SMOKING = pd.DataFrame(
    {"ever": ["No", "Yes", "Yes"], "now": [None, "No", "Yes"], "n": [1100, 480, 420]}
)
NEVER = {"now": {"ever": "No"}}


@pytest.mark.parametrize("missing", ["error", "at_random", "drop", "level"])
def test_those_not_asked_count_among_everybody(missing):
    table = ll.Table(SMOKING, counts="n", skipped=NEVER, missing=missing)
    assert table.counts.values.tolist() == [[0, 0, 1100], [480, 420, 0]]
    assert table.cells.possible.tolist() == [False, False, True, True, True, False]


def test_a_fifth_smoke_and_the_report_says_so():
    idata = ll.average(ll.Table(SMOKING, counts="n", skipped=NEVER), draws=300, **QUIET)
    assert ll.probabilities(idata, "now").sel(now="Yes").median() == pytest.approx(0.21, abs=0.002)
    text = " ".join(str(ll.report(idata)).split())
    assert "(not asked) for 1,100 units" in text
    assert re.search(r"are 0\.2[01]\d \(0\.19\d to 0\.22\d\) for ever: Yes and now: Yes", text)


@pytest.mark.parametrize("missing", ["error", "at_random", ll.NotAtRandom()])
def test_an_undeclared_skip_gets_a_message_that_offers_it(missing):
    with pytest.raises(ValueError, match=r"skipped=\{'now': \{'ever': 'No'\}\}"):
        ll.Table(SMOKING, counts="n", missing=missing)


def test_a_few_blanks_together_are_no_skip():
    few = pd.concat([SMOKING.assign(n=[3, 48, 42]), SMOKING[:1].assign(ever="Yes", n=30)])
    assert ll.Table(few, counts="n", missing="at_random").shape == (2, 2)


def test_skips_follow_each_other_and_mix_with_missing_answers():
    rows = [
        ("no", None, None),
        ("yes", "no", None),
        ("yes", "yes", "far"),
        ("yes", "yes", "near"),
        ("yes", "yes", None),
        (None, "no", None),
    ]
    frame = pd.DataFrame(rows, columns=["drives", "daily", "trip"])
    skipped = {"trip": {"daily": "no"}, "daily": {"drives": "no"}}
    table = ll.Table(frame, skipped=skipped, missing="at_random")
    assert table.counts.sel(drives="no", daily="(not asked)", trip="(not asked)") == 1
    assert table.cells.possible.sum() == 4
    assert np.diff(table.cells.observations.map.indptr).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("skipped", "message"),
    [
        ({"now": {"ever": "Yes"}}, "not asked in data row 2 and 1 more, where it has an answer"),
        ({"now": {"ever": "no"}}, "Did you mean 'No'"),
        ({"now": {"evr": "No"}}, "Did you mean 'ever'"),
        (NEVER | {"ever": {"now": "No"}}, "would decide whether it is asked"),
    ],
)
def test_wrong_skips_are_refused(skipped, message):
    with pytest.raises(ValueError, match=message):
        ll.Table(SMOKING, counts="n", skipped=skipped)


def test_the_command_offers_and_takes_each_kind_of_answer(tmp_path, capsys):
    SMOKING.to_csv(file := tmp_path / "smoking.csv", index=False)
    (matrix := tmp_path / "errors.csv").write_text("true,No,Yes\nNo,99,1\nYes,5,95\n")
    command = [str(file), "--counts", "n", "--quiet", "--draws", "200", "--seed", "1"]
    assert main([*command, "--missing", "at_random"]) == 2
    assert "Pass --skipped now ever=No if" in capsys.readouterr().err
    assert (
        main([*command, "--skipped", "now", "ever=No", "--misclassified", "ever", str(matrix)]) == 0
    )
    text = " ".join(capsys.readouterr().out.split())
    assert "(not asked)" in text and "a true Yes as Yes in 95.0%" in text
    odds = ["--missing", "not_at_random", "--blank-odds", "now", "Yes", "2", "--blank-scale", "0"]
    assert main([*command, *odds, "--factors", "now"]) == 0
    assert "2 times for now = Yes" in " ".join(capsys.readouterr().out.split())
