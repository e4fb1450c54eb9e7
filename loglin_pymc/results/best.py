"""The most probable models, under short names."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from ..table.cells import Cells
from ..terms.term import Part, Term
from ..workers import check_count
from .draws import read_record
from .models import read_models


def best_models(idata: xr.DataTree, top: int = 10) -> pd.DataFrame:
    """The first rows of `model_probabilities`, with formulas as short as `A*B + C`.

    `terms` lists each model's terms. `.attrs["rest"]` is the probability of all the other models,
    and `.attrs["others"]` their number.
    """
    models, cells = read_models(idata), read_record(idata).cells
    known = read_record(idata).terms
    probability = models["probability"].values
    best, rest = np.split(np.argsort(-probability, kind="stable"), [check_count(top, "top")])
    has_term = models["has_term"].values.astype(bool)
    terms = [tuple(models["term"].values[row].tolist()) for row in has_term[best]]
    if "name" in models:
        names = models["name"].values[best].tolist()
    else:
        names = [
            _generating_class([t for t in known if t.label in model], cells) for model in terms
        ]
    frame = pd.DataFrame(
        {"probability": probability[best], "mcse": models["mcse"].values[best], "terms": terms},
        pd.Index(names, name="model"),
    )
    frame.attrs = {"rest": float(probability[rest].sum()), "others": len(rest)}
    return frame


def _generating_class(terms: list[Term], cells: Cells) -> str:
    """Write `A*B` wherever all that it expands to is in the model or in the fixed margin."""
    products = dict.fromkeys(term.parts for term in terms)

    def is_fixed(part: Part) -> bool:
        return part.factors <= set(cells.fixed or ())

    @cache
    def is_closed(parts: tuple[Part, ...]) -> bool:
        return all(map(is_fixed, parts)) or (
            parts in products and all(map(is_closed, combinations(parts, len(parts) - 1)))
        )

    implied = {low for p in products if is_closed(p) for low in combinations(p, len(p) - 1)}
    written = [
        ("*" if is_closed(parts) else ":").join(part.formula for part in parts)
        for parts in sorted(products, key=len, reverse=True)
        if parts not in implied
    ]
    return " + ".join(written) or "1"
