import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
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


def prose(idata, *arguments, **keywords):
    return " ".join(str(ll.report(idata, *arguments, **keywords)).split())


def answer(idata, *arguments, **keywords):
    return prose(idata, *arguments, **keywords).partition(" Data ---")[0]


def figures(draws, ratios=True):
    """How a report at 95% writes a single estimate."""
    return numerals.estimate(next(ll.summary(draws, 0.95).itertuples()), ratios, "95% interval")


def test_report_of_an_average(ucb):
    text = prose(ucb)
    best = ll.best_models(ucb).iloc[0]
    assert f"1 {best.name} {best['probability']:.3f}" in text
    assert "Admit and Dept found >0.999 <0.0001" in text
    assert "Admit and Gender undecided" in text
    assert "independent" not in text
    assert "association of Gender and Dept" not in text
    assert "no misfit" not in text
    assert "The run converged." in text
    assert not re.search(r"(?<![<>\d])(0\.0+|1\.000)\b", text)


def test_only_what_is_absent_is_called_independent(average):
    counts = np.multiply.outer([[3, 1], [1, 3]], [1, 1]) * 10**6
    text = prose(average(ll.Table(counts), prior=ll.NormalPrior(), model_prior=0.5))
    assert "1 is found and 2 are absent" in text
    assert "C is independent of A and B." in text


def test_the_best_model_may_misfit_where_the_average_does_not(average):
    idata = average(ll.Table([[62, 38], [46, 54]]), prior=ll.NormalPrior(scale=9), model_prior=0.5)
    assert "has a deviance of 5.18 on 1 degree of freedom (p-value 0.023), so it misfits" in prose(
        idata
    )


def test_a_table_with_exposures_leads_with_a_rate_ratio(average):
    idata = average(ll.read_table(ll.datasets.path("doctors"), counts="count", exposure="years"))
    ratios = ll.rate_ratios(idata, "smoker", adjust="age")
    lead = f"The rate ratio for smoker (yes vs no), adjusted for age, is {figures(ratios)}."
    assert lead in answer(idata, ci_prob=0.95)
    _, lower, upper, _ = ll.summary(ratios, 0.95).iloc[0]
    assert min(upper, 1.76) - max(lower, 1.15) > 0.8 * (1.76 - 1.15)
    assert "independent" not in prose(idata)
    assert "for age (80 vs 40)" in answer(idata, exposure="age")


def test_a_trial_leads_with_its_arms(average):
    table = ll.read_table(ll.datasets.path("bcg"), counts="count", fixed=["study", "arm"])
    idata = average(table)
    risks = ll.risk_ratios(idata, "tb", "arm", adjust="study").sel(tb="yes")
    text = answer(idata, ci_prob=0.95)
    assert f"tb = yes for arm (BCG vs control), adjusted for study, is {figures(risks)}" in text
    assert "evidence that the odds ratio varies with study" in text
    page = ll.report(idata).to_html()
    assert "The ratio at each level of study, and over them all" in page.partition("<h2>")[0]
    assert "Each tile" not in page


def test_a_case_control_study_is_given_no_risks(average):
    levels = {"case": ["yes", "no"], "smoker": ["yes", "no"]}
    idata = average(ll.Table(xr.DataArray([[90, 10], [60, 40]], levels), fixed="case"))
    odds = ll.odds_ratios(idata, "case", "smoker", reference="no")
    text = answer(idata, "case", ci_prob=0.95)
    assert f"odds ratio for case (yes vs no) and smoker (yes vs no) is {figures(odds)}" in text
    assert "risk" not in text


def test_two_ratings_lead_with_kappa(average):
    idata = average(ll.read_table(ll.datasets.path("neurologists"), counts="count"))
    kappa = ll.kappa(idata, "new_orleans", "winnipeg")
    assert f"Cohen's kappa, is {figures(kappa, ratios=False)}" in answer(idata, ci_prob=0.95)


def test_the_largest_odds_ratio_is_shown(average):
    idata = average(ll.read_table(ll.datasets.path("mobility"), counts="count"))
    ratios = ll.odds_ratio_summary(idata, "origin", "destination")["median"]
    assert ratios.idxmax() in ll.odds_ratio_summary(idata).index
    assert f"most marked odds ratio is {numerals.ratio(ratios.max())} " in answer(idata)


def test_an_outcome_is_compared_across_every_other_factor(hair_eye):
    text = answer(hair_eye, "Eye")
    assert "strong evidence that Eye is associated with Hair" in text
    assert "risk ratio of Eye = " in text
    ratios = ll.summary(ll.risk_ratios(hair_eye, "Eye", "Hair", adjust="Sex"), 0.95)
    shown = answer(hair_eye, "Eye", ci_prob=0.95)
    marked = ratios.iloc[[np.log(ratios["median"]).abs().argmax()]]
    assert numerals.estimate(next(marked.itertuples()), True, "95% interval") in shown


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"outcome": "admit"}, "Did you mean 'Admit'"),
        ({"outcome": "Admit", "exposure": "Admit"}, "only once"),
        ({"outcome": "Gender", "exposure": "Dept"}, "design fixed"),
        ({"exposure": "Admit"}, "outcome="),
        ({"ci_prob": 95}, "such as 0.95"),
    ],
)
def test_a_bad_question_is_explained(ucb, keywords, message):
    with pytest.raises(ValueError, match=message):
        ll.report(ucb, **keywords)


def test_terms_left_out_for_size_are_said_to_be(hair_eye):
    limited = hair_eye.copy()
    limited["posterior"].attrs["max_order"] = 2
    assert "more than 2 factors were left out" in answer(limited)
    assert "were left out" not in answer(hair_eye)


def test_a_report_keeps_the_font_and_no_more_of_a_style(average):
    idata = average(ll.Table([[30, 20], [60, 15]]))
    plain = ll.report(idata).to_html()
    with pyplot.rc_context({"axes.facecolor": "black"}):
        assert ll.report(idata).to_html() == plain
    with pyplot.rc_context({"font.sans-serif": ["DejaVu Serif"]}):
        assert ll.report(idata).to_html() != plain


def test_report_of_a_hidden_population(lists):
    text = prose(lists)
    assert f"a median of {ll.population_summary(lists)['median'].item()}" in text
    assert "cannot identify them: A:B:C." in text


def test_no_size_is_given_without_saying_that_it_has_no_bound(average):
    idata = average(ll.Table([[0, 500], [400, 0]], unobserved={"A": 0, "B": 0}))
    assert "no upper bound" in answer(idata).partition("median")[0]
    with pytest.warns(UserWarning, match="no upper bound"):
        sizes, frame = ll.population_size(idata), ll.population_summary(idata)
        ax = ll.plot_population(idata)
    for statement in sizes.attrs["note"], frame["note"].item(), ax.get_title():
        assert "no upper bound" in statement


def test_it_says_when_a_size_turns_on_the_scale(average, lists):
    table = ll.Table([[0, 30], [20, 1]], unobserved={"A": 0, "B": 0})
    text = answer(average(table, prior=ll.NormalPrior(scale=1), draws=2000))
    half = float(re.search(r"would be about (\d+) at half that scale", text)[1])
    rerun = ll.population_size(average(table, prior=ll.NormalPrior(scale=0.5), draws=2000))
    assert (rerun < half).mean() == pytest.approx(0.5, abs=0.05)  # of some 2,000 effective draws
    assert "size turns" not in answer(lists)


def test_it_says_when_a_verdict_turns_on_the_scale(average):
    table = ll.Table([[630, 370], [560, 440]])
    results = {s: average(table, prior=ll.NormalPrior(scale=s)) for s in (0.5, 1, 2)}
    verdicts = [ll.associations(idata)["verdict"].item() for idata in results.values()]
    assert verdicts == ["found", "found", "undecided"]
    assert "at twice that scale, A with B would be undecided" in answer(results[1])
    assert "turn on" not in answer(results[0.5])


def test_a_verdict_on_a_triangle_is_on_quasi_independence(average):
    counts = np.triu(np.full((4, 4), 20))
    text = answer(average(ll.Table(counts, structural_zeros=counts == 0)))
    assert "among the cells that can occur, and so for quasi-independence" in text
    layers = np.array([counts, counts])
    text = answer(average(ll.Table(layers, structural_zeros=layers == 0)))
    assert "For B with C, no association means quasi-independence" in text


def test_a_bayes_factor_does_not_depend_on_the_prior_probability(average):
    table = ll.Table([[30, 20], [60, 15]], fixed="A")
    idata = average(table, prior=ll.NormalPrior(), model_prior=0.2)
    held, term = ll.inclusion_probabilities(idata).itertuples()
    assert (held.prior, term.prior) == pytest.approx((1, 0.2))
    assert np.log(term.bayes_factor) == pytest.approx(1.432, abs=0.02)
    assert "moderate evidence that B and A are associated (Bayes factor 4.2)" in answer(idata)


def test_report_of_censored_cells(average):
    table = ll.Table([[9, 40], [35, 12]], censored=[{"A": 0, "B": 0}])
    idata = average(table, ["A + B"])
    assert 87 <= ll.population_summary(idata)["upper"].item() <= 96
    assert "The observed cells hold 87." in ll.report(idata).to_html()


def test_report_of_one_factor(average):
    summary = ll.report(average(ll.Table([18, 30, 52])))
    assert "Odds ratios" not in str(summary)
    assert summary.to_html().count("<img") == 2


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
    assert "did not converge" in str(ll.report(idata)).split("Answer")[0]


def test_report_of_pm_sample():
    model = ll.multinomial_model(ll.Table([[30, 20], [60, 15]], fixed="A"), "A*B")
    idata = pm.sample(500, chains=2, cores=1, model=model, random_seed=1, quiet=True)
    assert "The only model is A*B." in prose(idata)
    assert "The run converged." in prose(idata)
    assert figures(ll.risk_ratios(idata, "B", "A").sel(B=1)) in answer(idata, ci_prob=0.95)
    beta = idata["posterior"]["beta"]
    idata["posterior"]["beta"] = beta + beta["chain"]
    assert "did NOT converge" in prose(idata)


def test_the_page_is_repeatable_and_self_contained(ucb):
    page = ll.report(ucb).to_html()
    assert page == ll.report(ucb).to_html()
    assert re.findall(r'(?:src|href)="(.{15})', page) == ["data:image/png;"] * 3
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
    assert seen["drawn"] == [True] * 4
