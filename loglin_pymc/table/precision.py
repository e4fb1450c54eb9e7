"""How precise a survey's weighted table is: a scale for each cell, and the noise of clusters.

The weights in a cell add up to W, with a variance near Σw². With s = Σw² / Σw, W / s has the mean
and variance of a Poisson count. Clusters add more variance, in directions that their totals show.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack

from ..arrays import Floats, Ints, indicators
from ..limits import MAX_CLUSTERED_SCORES
from .cells import Cells
from .design import Design
from .grid import margin_places
from .observations import shared_out, smooth_fit

type Axes = tuple[int, ...]

_PRIOR_UNITS = 3  # the weight with which a smoother fit enters a cell's or a margin's own
_SWEEPS = 4
_NEGLIGIBLE = 0.05  # an excess of variance that would widen an interval by a fortieth
_MOST_SCORES = 1000  # beyond which the noise in terms of three or more factors is not sought


def with_precision(cells: Cells, design: Design, *, clustered: bool = False) -> Design:
    size, fits, sums = cells.grid.size, cells.observations.map, design.weights
    pilot = smooth_fit(sums, fits, cells.grid)
    n, first, second = (
        shared_out(values, fits, pilot)
        for values in (cells.observations.by_class, sums, design.squares)
    )
    mean_weight = _smooth_ratio(first, n, np.ones(size), cells.shape)
    scale = _smooth_ratio(second, first, mean_weight, cells.shape)

    # A partly known row counts for what it would on average, were its cell known.
    worth = np.r_[1 / scale, fits @ (pilot / scale) / (fits @ pilot)]
    design = replace(design, effective=sums * worth, scale=scale, mean_weight=mean_weight)
    if not clustered:
        return replace(design, noise=np.zeros((0, size)))
    noise, inflation = _cluster_noise(cells, design, worth, pilot / scale)
    return replace(design, noise=noise, size=design.size / inflation)


def _up_to(order: int, shape: Sequence[int]) -> list[Axes]:
    return [axes for k in range(order) for axes in combinations(range(len(shape)), k + 1)]


def _smooth_ratio(top: Floats, bottom: Floats, unit: Floats, shape: tuple[int, ...]) -> Floats:
    """top / bottom in each cell, shrunk towards a product of one- and two-way effects.

    `unit` is what one more unit would add to `bottom`.
    """
    ratio, held = np.full(len(top), top.sum() / bottom.sum()), np.flatnonzero(bottom)
    margins = [axes for axes in _up_to(2, shape) if len(axes) < len(shape)]
    groups = [margin_places(shape, axes)[held] for axes in margins]
    effects = [np.ones(math.prod(shape[a] for a in axes)) for axes in margins]
    fitted, units = ratio[held] * bottom[held], bottom[held] / unit[held]
    for _ in range(_SWEEPS):
        for group, effect in zip(groups, effects, strict=True):
            fitted /= effect[group]
            seen, expected, count = (
                np.bincount(group, values, len(effect)) for values in (top[held], fitted, units)
            )
            some = count > 0
            prior = _PRIOR_UNITS * expected[some] / count[some]
            effect[some] = (seen[some] + prior) / (expected[some] + prior)
            fitted *= effect[group]
    for axes, effect in zip(margins, effects, strict=True):
        ratio *= effect[margin_places(shape, axes)]
    return (top + _PRIOR_UNITS * unit * ratio) / (bottom + _PRIOR_UNITS * unit)


def _scores(cells: Cells) -> tuple[csr_array, Ints]:
    """Columns that span the fixed strata, the two-way terms and higher ones; and their ends."""
    shape = cells.shape

    def width(order: int) -> int:
        margins = combinations(shape, min(order, len(shape)))
        return sum(map(math.prod, margins))

    if width(2) + len(cells.strata) > MAX_CLUSTERED_SCORES:
        raise ValueError(
            f"The table's two-way margins and strata have {width(2) + len(cells.strata):,} cells, "
            f"and with clusters or replicates the limit is {MAX_CLUSTERED_SCORES:,}. Choose fewer "
            "factors with factors=, or merge levels."
        )
    higher = [order for order in range(3, len(shape) + 1) if width(order) <= _MOST_SCORES]
    blocks = [indicators([cells.stratum.clip(0)])] + [
        indicators([margin_places(shape, axes) for axes in combinations(range(len(shape)), order)])
        for order in (min(2, len(shape)), *higher[-1:])
    ]
    return hstack(blocks, "csr"), np.cumsum([block.shape[1] for block in blocks])


def _whitened(metric: Floats, ends: Ints) -> list[Floats]:
    """For each block of columns, an orthonormal basis of what it adds to those before it."""
    done, bases = np.zeros((len(metric), 0)), []
    for block in np.split(np.eye(len(metric)), ends[:-1], axis=1):
        rounding = 1e-11 * np.diag(metric) @ block.sum(axis=1)
        block = block - done @ (done.T @ metric @ block)
        values, vectors = np.linalg.eigh(block.T @ metric @ block)
        values, vectors = values[values > rounding], vectors[:, values > rounding]
        bases.append(block @ (vectors / np.sqrt(values)))
        done = np.c_[done, bases[-1]]
    return bases


def _cluster_noise(
    cells: Cells, design: Design, worth: Floats, pilot: Floats
) -> tuple[Floats, float]:
    """Changes to the log means whose scores have the variance that clustering adds.

    Also the mean design effect of clustering, over the one- and two-way terms. `worth` is the
    effective count of a unit of weight in each class.
    """
    (columns, ends), fits = _scores(cells), cells.observations.map
    shares = diags_array(1 / (fits @ pilot)) @ fits @ diags_array(pilot)
    scores = vstack([eye_array(len(pilot)), shares], "csr") @ columns  # by class
    information = (scores.T @ diags_array(design.effective) @ scores).toarray()
    # A trace of information in every cell keeps the noise in empty ones within bounds.
    trace = cells.possible * math.prod(sorted(cells.shape)[-2:]) / (4 * len(pilot))
    metric = information + (columns.T @ diags_array(trace) @ columns).toarray()
    bases = _whitened(metric, ends)[1:]

    effective = (diags_array(worth) @ scores)[design.seen]
    excess = design.covariance(effective) / design.widening - information
    noise, inflation = [np.zeros((len(pilot), 0))], 1.0
    for higher, white in enumerate(bases):
        values, vectors = np.linalg.eigh(white.T @ excess @ white)
        if higher:  # so many scores, over so few clusters, give about this much by chance
            values -= len(values) / max(design.freedom, 1)
        elif len(values):
            inflation += max(values.mean(), 0)
        kept = values > _NEGLIGIBLE
        spreads = np.sqrt(design.widening * values[kept])
        noise.append(columns @ (white @ (vectors[:, kept] * spreads)))
    return np.hstack(noise).T.copy(), inflation
