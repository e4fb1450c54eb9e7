import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import loglin_pymc as ll

FORMAT_1 = Path(__file__).with_name("format_1") / "averaged.nc"
QUICK = {"draws": 300, "random_seed": 1, "progressbar": False}
TABLE = ll.Table([[30, 20], [60, 15]])


def labelled(**levels):
    index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return ll.Table(pd.Series(np.arange(len(index)) + 10, index))


@pytest.fixture(scope="module")
def results():
    model = ll.poisson_model(TABLE, "A*B")
    odd = labelled(
        **{"âge group": ["<b>x</b>", "NA", "日本"], "model": [True, False], "x.y": [0.5, 2]}
    )
    hidden = ll.Table([[0, 20], [60, 15]], unobserved=[{"A": 0, "B": 0}])
    return {
        "bridge": ll.average(TABLE, **QUICK),
        "jump": ll.average(TABLE, method="jump", **QUICK),
        "listed": ll.average(TABLE, ["A + B", "A*B"], prior=ll.ScaledPrior(), **QUICK),
        "no_terms": ll.sample(ll.poisson_model(TABLE, "1"), **QUICK),
        "nuts": ll.sample(model, **QUICK),
        "dirichlet": ll.sample(ll.dirichlet_model(TABLE), **QUICK),
        "pymc": pm.sample(500, chains=2, cores=1, model=model, random_seed=1, quiet=True),
        "prior": ll.sample_prior(model, draws=20, random_seed=1),
        "predictions": ll.predict_population(ll.average(TABLE, **QUICK), 1000),
        "hidden": ll.average(hidden, **QUICK),
        "odd_labels": ll.average(odd, **QUICK),
    }


def test_every_kind_of_result_comes_back_whole_in_another_process(results, tmp_path):
    for name, idata in results.items():
        ll.save(idata, tmp_path / f"{name}.nc")
    script = (
        "import pathlib, pickle, sys, loglin_pymc as ll;"
        "files = pathlib.Path(sys.argv[1]).iterdir();"
        "pickle.dump({file.stem: ll.load(file) for file in files}, sys.stdout.buffer)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, check=True)
    loaded = pickle.loads(done.stdout)
    assert loaded.keys() == results.keys()
    for name, idata in results.items():
        xr.testing.assert_identical(loaded[name], idata)
        if name != "prior":
            assert str(ll.report(loaded[name])) == str(ll.report(idata))


def test_plain_xarray_does_as_well(results, tmp_path):
    for name, idata in results.items():
        idata.to_netcdf(tmp_path / f"{name}.nc")
        with xr.open_datatree(tmp_path / f"{name}.nc") as opened:
            group = "prior" if name == "prior" else "posterior"
            xr.testing.assert_equal(
                ll.probabilities(opened, group=group), ll.probabilities(idata, group=group)
            )
            assert ll.model_probabilities(opened).equals(ll.model_probabilities(idata))


def test_format_1_stays_readable():
    idata = ll.load(FORMAT_1)
    models = ll.model_probabilities(idata)["probability"]
    assert models.to_dict() == pytest.approx(
        {"outcome + group:outcome": 0.806, "outcome": 0.194}, abs=1e-3
    )
    assert idata["observed_data"]["y"].values.tolist() == [30, 20, 60, 15]
    ratios = ll.odds_ratios(idata, "group", "outcome")
    assert float(ratios.median()) == pytest.approx(1 / 0.46954, abs=1e-4)
    del idata["posterior"]["pi"]  # so that the stored basis is read
    xr.testing.assert_allclose(ll.odds_ratios(idata, "group", "outcome"), ratios)
    assert "group fixed" in str(ll.report(idata))


ANSWERS = {  # as given by the release that wrote each file
    f"{file.parent.name}/{name}": answers
    for file in sorted(Path(__file__).parent.glob("format_*/answers.json"))
    for name, answers in json.loads(file.read_text("utf-8")).items()
}


@pytest.mark.parametrize("name", ANSWERS)
def test_every_kind_of_result_in_an_earlier_format_gives_its_answers(name, tmp_path):
    idata, answers = ll.load(Path(__file__).parent / f"{name}.nc"), ANSWERS[name]
    ll.save(idata, tmp_path / "again.nc")
    xr.testing.assert_identical(ll.load(tmp_path / "again.nc"), idata)
    pairs = ll.associations(idata)["probability"]
    for key, found in {
        "models": ll.model_probabilities(idata)["probability"],
        "inclusion": ll.inclusion_probabilities(idata)["probability"],
        "associations": pairs.set_axis(pairs.index.map(" & ".join)),
    }.items():
        assert found.to_dict() == pytest.approx(answers[key])
    assert ll.best_models(idata).index.tolist() == answers["best"]
    _, _, a, *_, b = ll.probabilities(idata, group="posterior").dims
    tolerance = 1e-3 if "questionnaire" in name else 1e-7  # whose margins are approximated
    a, b = answers.get("pair", (a, b))
    ratios = ll.odds_ratios(idata, a, b, group="posterior").mean(["chain", "draw"])
    np.testing.assert_allclose(ratios.values.ravel(), answers["odds_ratios"], tolerance)
    if "population" in answers:  # its counts are drawn afresh
        sizes = ll.population_size(idata, random_seed=1)
        error = sizes.std().item() * (2 / sizes.size) ** 0.5
        assert sizes.mean().item() == pytest.approx(answers["population"], abs=4 * error)
    if "predicted" in answers:
        means = idata["predictions"]["population"].mean(["chain", "draw"])
        np.testing.assert_allclose(means.values.ravel(), answers["predicted"])
    if "rates" in answers:
        np.testing.assert_allclose(
            ll.rates(idata).mean(["chain", "draw"]).values.ravel(), answers["rates"]
        )
    assert ("Predicted counts" in str(ll.report(idata))) == name.endswith(("predicted", "raked"))


def test_a_newer_format_is_refused(tmp_path):
    idata = ll.load(FORMAT_1)
    idata["constant_data"]["table_format"] = 99
    idata.to_netcdf(tmp_path / "new.nc")
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        ll.load(tmp_path / "new.nc")


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    idata, file = ll.load(FORMAT_1), tmp_path / "result.nc"
    ll.save(idata, file)
    before = file.read_bytes()
    idata["models"]["notes"] = ("note", np.array([{}, 1], object))
    with pytest.raises((ValueError, TypeError)):
        ll.save(idata, file)
    assert file.read_bytes() == before
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_a_write_that_fails_half_way_spares_the_process_and_the_old_file(tmp_path):
    file = tmp_path / "result.nc"
    file.write_text("old")
    script = """
import gc, resource, sys, loglin_pymc as ll
idata, save = ll.load(sys.argv[1]), ll.save
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    save(idata, sys.argv[2])
except OSError as error:
    print(error.strerror)
gc.collect()
"""
    command = [sys.executable, "-c", script, FORMAT_1, file]
    assert "too large" in subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert file.read_text() == "old"
    assert list(tmp_path.iterdir()) == [file]


def test_saving_over_a_file_keeps_its_links_and_permissions(tmp_path):
    file, link = tmp_path / "result.nc", tmp_path / "latest.nc"
    file.touch(0o600)
    link.symlink_to(file)
    ll.save(ll.load(FORMAT_1), link)
    ll.save(ll.load(file), file)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o600


def test_bad_paths_and_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        ll.save(ll.load(FORMAT_1), tmp_path / "no" / "result.nc")
    with pytest.raises(FileNotFoundError, match="no file"):
        ll.load(tmp_path / "result.nc")
    (tmp_path / "cut.nc").write_bytes(FORMAT_1.read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        ll.load(tmp_path / "cut.nc")
