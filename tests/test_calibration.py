"""A short, seeded part of what `python -m calibration` checks."""

from pathlib import Path

import pytest

import loglin_pymc as ll
from calibration.controls import FAULTS, run_broken
from calibration.errors import STUDIES, compare, describe, honest
from calibration.ranks import NAMES, calibrate

REPLICATES = 40  # as many as the controls below need to fail


@pytest.mark.parametrize("name", NAMES)
def test_the_truth_looks_like_a_posterior_draw(name):
    verdict = calibrate(name, REPLICATES)
    assert verdict.passed, str(verdict)


@pytest.mark.parametrize("name", ["bridge-jacobian", "jump-jacobian"])
def test_a_broken_jacobian_is_caught(name):
    assert "FAILED" in run_broken(FAULTS[name], REPLICATES)


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_every_control_still_applies(fault):
    source = (Path(ll.__file__).parent / fault.file).read_text(encoding="utf-8")
    assert source.count(fault.right) == 1


def test_errors_match_the_spread_and_a_third_of_them_would_not():
    runs = list(STUDIES["summaries"](10))
    assert honest(compare(runs)), describe(compare(runs))
    shrunk = [{key: (value, error / 3) for key, (value, error) in run.items()} for run in runs]
    assert not honest(compare(shrunk))
