"""How much the conclusions owe to the scale of the prior."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from ..infer.averaging import average
from ..model.priors import NormalPrior, ScaledPrior, check_positive, check_prior
from ..table.table import Table
from ..workers import progress
from .models import inclusion_probabilities, read_models

_MULTIPLES = (0.25, 0.5, 1, 2, 4)


def prior_sensitivity(
    table: Table, scales: Iterable[float] | None = None, **keywords: Any
) -> pd.DataFrame:
    """Each term's inclusion `probability` and its `mcse`, indexed by prior `scale` and `term`.

    It calls `average` with these keywords once for each scale. `scales` replace the `scale` of
    `prior`, which keeps its other settings, and default to that scale times ¼, ½, 1, 2 and 4.
    `.attrs["scale"]` is the prior's own, and `.attrs["held"]` lists the terms in every model.
    """
    prior = check_prior(keywords.pop("prior", None))
    base = (prior.base or NormalPrior()) if isinstance(prior, ScaledPrior) else prior
    _check_scale_matters(base, keywords)
    scales = _check_scales([base.scale * k for k in _MULTIPLES] if scales is None else scales)
    frames = {}
    with progress("Prior scales", len(scales), keywords.get("progressbar", True)) as bar:
        for scale in scales:
            normal = replace(base, scale=scale)
            rescaled = replace(prior, base=normal) if isinstance(prior, ScaledPrior) else normal
            idata = average(table, prior=rescaled, **keywords)
            frames[scale] = inclusion_probabilities(idata)
            bar.update()
    frame, models = pd.concat(frames, names=["scale"]), read_models(idata)
    held = models["term"].values[~models["optional"].values].tolist()
    frame.attrs |= {"scale": base.scale, "held": held}
    return frame


def _check_scale_matters(base: NormalPrior, keywords: dict[str, Any]) -> None:
    check_positive(base.scale, "The scale of prior=")
    if not isinstance(base.variance, Mapping | None):
        raise ValueError(
            "prior= sets every variance directly, so it has no scale to vary. Leave it out, use "
            "ll.NormalPrior(scale=...), or give variance= for only some terms."
        )
    if isinstance(keywords.get("space"), Mapping):
        raise ValueError("A mapping of models has its own priors. List formulas in space= instead.")
    if keywords.get("method") == "bic":
        raise ValueError("method='bic' ignores the prior. Use 'laplace' for a quick answer.")


def _check_scales(scales: Any) -> list[float]:
    if isinstance(scales, str) or not isinstance(scales, Iterable):
        raise TypeError(f"scales takes a list of numbers, such as [0.5, 1, 2], not {scales!r}.")
    if not (listed := list(scales)):
        raise ValueError("scales is empty. List some, or leave it out.")
    for scale in listed:
        check_positive(scale, "Each of scales")
    return sorted(set(map(float, listed)))
