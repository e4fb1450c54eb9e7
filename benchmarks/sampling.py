"""One model, beside the same model written by hand in PyMC. Each side has its own process."""

import json
import os
from pathlib import Path

import numpy as np

import loglin_pymc as ll

from .common import compare, python, read, two_way


def _both(name, formula, arrays, **environment):
    ours, theirs = (
        json.loads(
            python(
                "-m",
                "benchmarks.one_side",
                side,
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


def run(paths, folder):
    for name in ["hair_eye", "titanic", "mobility", *paths]:
        table, title = read(name), Path(name).stem
        if table.counts.size > 4096:
            continue
        formula, arrays = two_way(table), Path(folder, "model.npz")
        np.savez(
            arrays,
            T=table.basis(formula).values.reshape(table.counts.size, -1),
            sd=np.sqrt(ll.poisson_model(table, formula)["prior_variance"].data),
            y=table.counts.values.ravel(),
        )
        if name == "hair_eye":
            empty = {
                "NUMBA_CACHE_DIR": f"{folder}/numba",
                "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor",
            }
            ours, theirs = _both(name, formula, arrays, **empty)
            compare(f"{title}, empty caches", ours["wall"], "PyMC", theirs["wall"], "ESS/s")
        _both(name, formula, arrays)  # the one earlier run
        ours, theirs = _both(name, formula, arrays)
        compare(f"{title}, with compiling", ours["wall"], "PyMC", theirs["wall"], "ESS/s")
        compare(
            f"{title}, sampling alone", ours["sampling"], "low_rank", theirs["sampling"], "ESS/s"
        )
        compare(f"{title}, from import", ours["process"], "PyMC", theirs["process"])
