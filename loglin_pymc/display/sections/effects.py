"""What a report says of covariates, and of unidiff and rc terms."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from ...model.coding import readable
from ...model.kinds.covariate import Slopes
from ...model.kinds.rc import Scores
from ...model.kinds.summand import Summand
from ...model.kinds.unidiff import Strengths
from ...results.effects.scores import layer_strengths, scores, summands_of
from ...results.interval import Interval
from ...results.posterior import Posterior
from ...results.summaries import summary
from .. import plots
from ..text import Element, Picture, Tabular, counted, estimate, joined, probability

_MOST_ROWS = 40
_LEAST_SHARE = 0.05  # of the draws, for a term of an average to be described


def _present(posterior: Posterior, kind: type[Summand]) -> Iterator[tuple[int, Posterior, str]]:
    """Each term of a kind, the draws that have it, and a sentence if those are not all."""
    for t in summands_of(posterior, kind) if "beta" in posterior.data else ():
        share = posterior.rows("included")[:, t].mean() if "included" in posterior.data else 1
        if share >= _LEAST_SHARE:
            chance = posterior.models["probability"] @ posterior.models["has_term"][:, t]
            given = f" This is given that term, whose probability is {probability(float(chance))}."
            yield t, posterior.having(t), given * bool(share < 1)


def _table(
    posterior: Posterior, heading: str, frame: pd.DataFrame, ratios: bool = False
) -> Iterator[Element]:
    names = [", ".join(map(str, row)) for row in frame.index.to_frame().to_numpy()]
    rows = [[n, estimate(row, ratios)] for n, row in zip(names, frame.itertuples(), strict=True)]
    yield Tabular([heading, f"Median and {posterior.interval.name}"], rows[:_MOST_ROWS], 1)
    if len(rows) > _MOST_ROWS:
        yield f"Not shown: {counted(len(rows) - _MOST_ROWS, 'more row')}."


def _picture(caption: str, plot: str, posterior: Posterior, label: str) -> Picture:
    """The plot goes by name, so that a report in text does not load matplotlib."""
    return Picture(caption, lambda ax: getattr(plots, plot)(posterior, label, ax=ax))


def covariates(posterior: Posterior) -> Iterator[Element]:
    summands = summands_of(posterior, Slopes)
    for t, having, given in _present(posterior, Slopes):
        name, model = posterior.terms[t].parts[0].label, posterior.table_model("A covariate")
        labels, matrix = readable(model.cells, model.terms, model.predictor)
        # A term's contrasts are those that it moves, and that no lower term of its covariate does.
        moves = {u: abs(matrix[:, s.linear]).max(axis=1) > 1e-12 for u, s in summands.items()}
        own = moves[t] & np.char.startswith(labels, f"{name}: ")
        for u in summands:
            if set(posterior.terms[u].parts) < set(posterior.terms[t].parts):
                own &= ~moves[u]
        draws = having.rows("beta") @ matrix[own].T
        yield f"What {posterior.terms[t]} adds to the log of a mean count.{given}"
        labelled = having.labelled(draws, {"effect": np.array(labels)[own]}, "log")
        yield from _table(posterior, "Effect", summary(labelled, posterior.interval))


def strengths(posterior: Posterior) -> Iterator[Element]:
    for t, having, given in _present(posterior, Strengths):
        label = posterior.terms[t].label
        frame = summary(layer_strengths(having, label), posterior.interval)
        layers = joined(list(map(str, frame.index.names)))
        yield (
            f"Under {label}, every level of {layers} has one pattern of association. Its log odds "
            f"ratios are those of the first level, times these strengths.{given}"
        )
        yield from _table(posterior, layers, frame[1:], True)
        if len(frame) <= _MOST_ROWS:
            yield _picture("The strength in each layer.", "plot_layer_strengths", having, label)


def row_column(posterior: Posterior) -> Iterator[Element]:
    for t, having, given in _present(posterior, Scores):
        label = posterior.terms[t].label
        *sides, strength = scores(having, label).data_vars.values()
        sizes = joined(
            [estimate(row, False) for row in summary(strength, posterior.interval).itertuples()]
        )
        yield (
            f"Under {label}, the log of a mean count gains a strength times the scores of its two "
            "levels, which have mean 0 and variance 1 over the counts. "
            + (f"The strength is {sizes}." if strength.shape[-1] == 1 else "")
            + (f"By dimension, the strengths are {sizes}." if strength.shape[-1] > 1 else "")
            + given
        )
        yield from (_scores(side, posterior.interval) for side in sides)
        if sum(side.shape[-1] for side in sides) <= _MOST_ROWS:
            yield _picture("The scores.", "plot_scores", having, label)


def _scores(side: xr.DataArray, interval: Interval) -> Tabular:
    factor, count = str(side.dims[-1]), side.shape[-2]
    frames = [summary(side[..., d, :], interval) for d in range(count)]
    columns = [[estimate(row, False) for row in frame.itertuples()] for frame in frames]
    rows = [[str(level), *rest] for level, *rest in zip(frames[0].index, *columns, strict=True)]
    return Tabular([factor, *(f"Score{f' {d + 1}' * (count > 1)}" for d in range(count))], rows, 1)
