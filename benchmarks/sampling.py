"""One model, beside the same model written by hand in PyMC. Each side has its own process."""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np

import loglin_pymc as ll

from .common import compare, python, read, timed, two_way


def _both(prior, name, formula, arrays, **environment):
    ours, theirs = (
        json.loads(
            python(
                "-m",
                "benchmarks.one_side",
                side,
                prior,
                name,
                formula,
                arrays,
                env=os.environ | environment,
            )
        )
        for side in ("ours", "by hand")
    )
    gap = abs(np.subtract(ours["mean"], theirs["mean"]))
    assert (gap < 5 * np.hypot(ours["mcse"], theirs["mcse"])).all(), "the posteriors differ"
    return ours, theirs


def _first_average(name, method, folder):
    call = f"ll.average(read({name!r}), method={method!r}, **QUIET)"
    code = f"import loglin_pymc as ll; from benchmarks.common import QUIET, read; {call}"
    empty = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{method}"}
    seconds = timed(partial(python, "-c", code, env=empty))[1]
    print(f"{name}, first average by {method}, empty caches: {seconds:.3g} s", flush=True)


def run(paths, folder):
    _first_average("ucb", "bridge", folder)
    _first_average("titanic", "jump", folder)
    for name in ["hair_eye", "titanic", "mobility", *paths]:
        table, title = read(name), Path(name).stem
        if table.counts.size > 4096:
            continue
        formula, arrays = two_way(table), Path(folder, "model.npz")
        both = partial(_both, name=name, formula=formula, arrays=arrays)
        _describe(table, formula, ll.NormalPrior(), arrays)
        if name == "hair_eye":
            empty = {
                "NUMBA_CACHE_DIR": f"{folder}/numba",
                "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor",
            }
            ours, theirs = both("normal", **empty)
            compare(f"{title}, empty caches", ours["wall"], "PyMC", theirs["wall"], "ESS/s")
            compare(f"{title}, empty caches", ours["process"], "PyMC", theirs["process"])
        both("normal")  # the one earlier run
        ours, theirs = both("normal")
        compare(f"{title}, with compiling", ours["wall"], "PyMC", theirs["wall"], "ESS/s")
        compare(
            f"{title}, sampling alone", ours["sampling"], "low_rank", theirs["sampling"], "ESS/s"
        )
        compare(f"{title}, from import", ours["process"], "PyMC", theirs["process"])
        _describe(table, formula, None, arrays)
        ours, theirs = both("default")
        compare(f"{title}, default prior", ours["wall"], "PyMC", theirs["wall"], "ESS/s")


def _describe(table, formula, prior, path):
    """Save what the model by hand needs."""
    model = ll.poisson_model(table, formula, prior)
    dimensions = model["basis_dimension"].data
    np.savez(
        path,
        T=table.basis(formula).values.reshape(table.counts.size, -1),
        sd=np.sqrt(model["prior_variance"].data),
        term=np.repeat(np.arange(len(dimensions)), dimensions),
        y=table.counts.values.ravel(),
    )
