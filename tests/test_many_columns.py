"""Tables with more cells than a 64-bit integer can count."""

import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll

QUICK = {"random_seed": 1, "progressbar": False, "draws": 100, "target_mcse": 0.1}


@pytest.fixture(scope="module")
def answers():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.choice(["no", "yes"], (300, 66))).add_prefix("q")


def test_a_question_that_a_group_left_blank_is_marked(answers):
    frame = answers.assign(q1=answers.q1.mask(answers.q0 == "no"))
    idata = ll.average(ll.Table(frame, missing="at_random", skipped={}), **QUICK)
    marks = ll.summary(ll.probabilities(idata, "q1", given="q0"))["uninformed"]
    assert marks.groupby("q0").mean().to_dict() == {"no": 1, "yes": 0}


def test_a_paper_counts_the_events_of_each_predictor(answers):
    idata = ll.average(ll.Table(answers, outcome="q65"), **QUICK)
    found = ll.ratio_table(idata, predictors=["q0"], progressbar=False).loc["q0"]
    counts = pd.crosstab(answers.q0, answers.q65)
    assert found["events"].tolist() == counts["yes"].tolist()
    assert found["total"].tolist() == counts.sum(axis=1).tolist()


def test_latent_classes_refuse_to_adjust_for_every_item(answers):
    frame = pd.concat([answers, answers.mask(answers.shift() == "yes", "yes")])
    idata = ll.average(ll.Table(frame, latent={"class": 2}), random_seed=1, progressbar=False)
    with pytest.raises(ValueError, match="Name a few factors"):
        ll.ratio_table(idata, "q0", progressbar=False)
