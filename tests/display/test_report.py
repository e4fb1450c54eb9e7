import html
import json
import os
import re
import shutil
import subprocess

import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot

import loglin_pymc as ll
from loglin_pymc.display import text as numerals

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PROBE = """<script>onload = () => document.body.textContent = JSON.stringify({
    title: document.title,
    text: document.body.innerText,
    tags: [...document.querySelectorAll('.loglin-report *')].map(element => element.localName),
    drawn: [...document.images].map(image => image.naturalWidth > 0),
})</script>"""


def prose(idata):
    return " ".join(str(ll.report(idata)).split())


def test_report_of_an_average(ucb):
    text = prose(ucb)
    assert "1 Admit*Dept 0.77" in text
    assert "Admit is independent of Gender given Dept." in text
    assert "Admit:Dept >0.999 <0.0001" in text
    assert "The run converged." in text
    assert not re.search(r"(?<![<>\d])(0\.0+|1\.000)\b", text)


def test_report_of_a_hidden_population(lists):
    text = prose(lists)
    assert f"a median of {ll.population_summary(lists)['median'].item()}" in text
    assert "cannot identify them: A:B:C." in text


def test_report_of_censored_cells(average):
    table = ll.Table([[9, 40], [35, 12]], censored=[{"A": 0, "B": 0}])
    idata = average(table, ["A + B"])
    assert 87 <= ll.population_summary(idata)["upper"].item() <= 96
    assert "The observed cells hold 87." in ll.report(idata).to_html()


def test_report_of_one_factor(average):
    summary = ll.report(average(ll.Table([18, 30, 52])))
    assert "Odds ratios" not in str(summary)
    assert summary.to_html().count("<img") == 3


def test_an_approximation_claims_no_standard_error(average):
    text = prose(average(ll.Table([[30, 20], [60, 15]]), method="laplace"))
    assert "whose error is not estimated" in text
    assert "Probability MCSE" not in text


def test_a_run_that_did_not_converge_says_so_first(average):
    table = ll.read_table(ll.datasets.path("hair_eye"), counts="count")
    with pytest.warns(ll.ConvergenceWarning):
        idata = average(
            table,
            method="jump",
            draws=None,
            target_mcse=0.02,
            max_sweeps=10,
            prior=ll.NormalPrior(scale=0.5),
        )
    assert "did not converge" in str(ll.report(idata)).split("Data")[0]


def test_report_of_pm_sample():
    model = ll.multinomial_model(ll.Table([[30, 20], [60, 15]], fixed="A"), "A*B")
    idata = pm.sample(500, chains=2, cores=1, model=model, random_seed=1, quiet=True)
    assert "The only model is A*B." in prose(idata)
    assert "The run converged." in prose(idata)
    beta = idata["posterior"]["beta"]
    idata["posterior"]["beta"] = beta + beta["chain"]
    assert "did NOT converge" in prose(idata)


def test_the_page_is_repeatable_and_self_contained(ucb):
    page = ll.report(ucb).to_html()
    assert page == ll.report(ucb).to_html()
    assert re.findall(r'(?:src|href)="(.{15})', page) == ["data:image/png;"] * 5
    assert not pyplot.get_fignums()


def test_control_characters_do_not_reach_the_terminal(average):
    table = ll.Table(pd.Series([5, 9], pd.Index(["a\x1b[2J", "b"], name="A")))
    assert r"a\x1b[2J" in prose(average(table))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (numerals.probability(0), "<0.001"),
        (numerals.probability(0.9996), ">0.999"),
        (numerals.probability(1, draws=100), ">0.990"),
        (numerals.standard_error(4e-5), "<0.0001"),
        (numerals.ratio(1), "1"),
        (numerals.ratio(1.0004), "1.0004"),
        (numerals.ratio(2e-7), "2.00e-07"),
        (numerals.number(99.96), "100"),
    ],
)
def test_nothing_is_rounded_to_certainty(text, expected):
    assert text == expected


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
def test_hostile_labels_stay_text_in_chromium(hostile, hostile_table, tmp_path):
    page = tmp_path / "report.html"
    ll.report(hostile).save(page)
    page.write_text(page.read_text("utf-8") + PROBE, "utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    command = [CHROMIUM, *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["title"] == "Log-linear analysis of <i>$f$, _g and h"
    assert all(
        level in seen["text"] for found in hostile_table.cells.levels.values() for level in found
    )
    assert not {"b", "i", "script"} & set(seen["tags"])
    assert seen["drawn"] == [True] * 6
