"""The posterior over models and over terms."""

import numpy as np
import pandas as pd
import xarray as xr

from .draws import read_record


def model_probabilities(idata: xr.DataTree) -> pd.DataFrame:
    """Each model's `probability` and its `mcse`, best first.

    The index is a formula that the factories accept, or the name that the model was given. The
    result of a single model has one row.
    """
    models = read_models(idata)
    order = np.argsort(-models["probability"].values, kind="stable")
    if "name" in models:
        names = models["name"].values[order].tolist()
    else:
        terms = np.array([term.formula for term in read_record(idata).terms], object)
        names = [" + ".join(terms[row]) or "1" for row in models["has_term"].values[order]]
    columns = {name: models[name].values[order] for name in ("probability", "mcse")}
    return pd.DataFrame(columns, pd.Index(names, name="model"))


def inclusion_probabilities(idata: xr.DataTree) -> pd.DataFrame:
    """The `probability` that each term is in the model, and its `mcse`.

    A term that every model has is listed with probability 1. Stratum terms are not listed.
    `.attrs["unidentified"]` names the terms that unobserved cells kept out of the space.
    """
    models = read_models(idata)
    has, weights = models["has_term"].values, models["probability"].values
    frame = pd.DataFrame(
        {
            "probability": np.array(
                [1.0 if c.all() else min(weights[c].sum(), 1.0) for c in has.T]
            ),
            "mcse": models["inclusion_mcse"].values,
        },
        pd.Index(models["term"].values.tolist(), name="term"),
    )
    frame.attrs["unidentified"] = models["unidentified"].values.tolist()
    return frame


def read_models(idata: xr.DataTree) -> xr.Dataset:
    """The `models` group, which for a single model is made up on the spot."""
    terms = [term.label for term in read_record(idata).terms]
    if "models" in idata.children:
        return idata["models"].to_dataset()
    if "posterior" in idata.children and "included" in idata["posterior"]:
        raise ValueError("This averaged result has lost its `models` group. Pass the whole result.")
    return xr.Dataset(
        {
            "probability": ("model", [1.0]),
            "mcse": ("model", [0.0]),
            "has_term": (("model", "term"), np.ones((1, len(terms)), bool)),
            "inclusion_mcse": ("term", np.zeros(len(terms))),
            "optional": ("term", np.zeros(len(terms), bool)),
            "unidentified": ("unidentified_term", []),
        },
        {"term": terms},
    )
