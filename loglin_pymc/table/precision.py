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
from .partial import shared_out, smooth_fit
from .survey import Sampling, Survey

type Axes = tuple[int, ...]

_PRIOR_UNITS = 3  # the weight with which a smoother fit enters a cell's or a margin's own
_SWEEPS = 4
_NEGLIGIBLE = 0.05  # an excess of variance that would widen an interval by a fortieth
_MOST_LEVERAGE = 0.75
_MOST_SCORES = 1000  # beyond which the noise in terms of three or more factors is not sought


def with_survey(
    cells: Cells, sampling: Sampling, places: Ints, classes: Ints, frequencies: Floats
) -> Cells:
    """Each row of the data has its place, its class, and the number of units that it stands for."""
    size, fits, weight = len(cells.counts), cells.fits, sampling.weight[places]
    weight = weight * (frequencies.sum() / (frequencies @ weight))
    units, sums, squares = (
        np.bincount(classes, frequencies * weight**power, size + len(cells.partial))
        for power in range(3)
    )
    pilot = smooth_fit(sums, fits, cells.shape, cells.possible)
    n, first, second = (shared_out(values, fits, pilot) for values in (units, sums, squares))
    mean_weight = _smooth_ratio(first, n, np.ones(size), cells.shape)
    scale = _smooth_ratio(second, first, mean_weight, cells.shape)

    # A partly known row counts for what it would on average, were its cell known.
    worth = np.r_[1 / scale, fits @ (pilot / scale) / (fits @ pilot)]
    effective, noise, inflation = sums * worth, np.zeros((0, size)), 1.0
    if sampling.cluster is not None:
        by_cluster = csr_array(
            (frequencies * weight * worth[classes], (sampling.cluster[places], classes)),
            (len(sampling.stratum), len(sums)),
        )
        noise, inflation = _cluster_noise(cells, by_cluster, sampling.stratum, pilot / scale)
    by_weights = float(sums[~cells.silent].sum() ** 2 / squares[~cells.silent].sum())
    survey = Survey(sums, effective, scale, mean_weight, noise, by_weights / inflation)
    account = sampling.account(int(units.sum()), by_weights, survey.size)
    return replace(cells, survey=survey, account=(*cells.account, *account))


def _margin(shape: Sequence[int], axes: Axes) -> Ints:
    """Each cell's position in a margin."""
    own = [length if axis in axes else 1 for axis, length in enumerate(shape)]
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape).ravel()


def _up_to(order: int, shape: Sequence[int]) -> list[Axes]:
    return [axes for k in range(order) for axes in combinations(range(len(shape)), k + 1)]


def _smooth_ratio(top: Floats, bottom: Floats, unit: Floats, shape: tuple[int, ...]) -> Floats:
    """top / bottom in each cell, shrunk towards a product of one- and two-way effects.

    `unit` is what one more unit would add to `bottom`.
    """
    ratio, held = np.full(len(top), top.sum() / bottom.sum()), np.flatnonzero(bottom)
    margins = [axes for axes in _up_to(2, shape) if len(axes) < len(shape)]
    groups = [_margin(shape, axes)[held] for axes in margins]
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
        ratio *= effect[_margin(shape, axes)]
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
            f"and with clusters= the limit is {MAX_CLUSTERED_SCORES:,}. Choose fewer factors with "
            "factors=, or merge levels."
        )
    higher = [order for order in range(3, len(shape) + 1) if width(order) <= _MOST_SCORES]
    blocks = [indicators([cells.stratum.clip(0)])] + [
        indicators([_margin(shape, axes) for axes in combinations(range(len(shape)), order)])
        for order in (min(2, len(shape)), *higher[-1:])
    ]
    return hstack(blocks, "csr"), np.cumsum([block.shape[1] for block in blocks])


def _products(counts: csr_array, weights: Floats, scores: csr_array) -> Floats:
    """Σ weight t tᵀ, where t is the total score of a row of counts. Short rows are paired first."""
    counts, width = diags_array(np.sqrt(weights)) @ counts, scores.shape[1]
    pairs = np.sum(np.diff(counts.indptr).astype(float) ** 2)
    if min(pairs, counts.shape[1] ** 2) < 2**24 and 100 * pairs < len(weights) * width**2:
        return (scores.T @ (counts.T @ counts) @ scores).toarray()
    blocks = ((counts[at : at + 1000] @ scores).toarray() for at in range(0, len(weights), 1000))
    return sum((block.T @ block for block in blocks), np.zeros((width, width)))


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


def _between(by_cluster: csr_array, stratum: Ints, scores: csr_array) -> Floats:
    """The variance of the total score, from that between clusters within strata.

    A large cluster pulls the fit towards itself, and so understates its own deviation. That is
    stretched as a jackknife would: by the share of the sample that goes when it is left out.
    """
    clusters, by_stratum = np.bincount(stratum), csr_array(indicators([stratum]).T @ by_cluster)
    factor, sizes = (clusters / (clusters - 1))[stratum], by_cluster.sum(axis=1)
    variance = _products(by_cluster, factor, scores)
    variance -= _products(by_stratum, 1 / (clusters - 1), scores)

    lost = factor * (sizes - (by_stratum.sum(axis=1) / clusters)[stratum]) / sizes.sum()
    large = np.flatnonzero(lost > 0.002)
    means = diags_array(1 / clusters[stratum[large]]) @ by_stratum[stratum[large]]
    stretch = (1 - lost[large].clip(max=_MOST_LEVERAGE)) ** -2 - 1
    return variance + _products(by_cluster[large] - means, factor[large] * stretch, scores)


def _cluster_noise(
    cells: Cells, by_cluster: csr_array, stratum: Ints, pilot: Floats
) -> tuple[Floats, float]:
    """Changes to the log means whose scores have the variance that clustering adds.

    Also the mean design effect of clustering, over the one- and two-way terms. `by_cluster` has the
    effective count of each cluster and class.
    """
    columns, ends = _scores(cells)
    shares = diags_array(1 / (cells.fits @ pilot)) @ cells.fits @ diags_array(pilot)
    scores = vstack([eye_array(len(pilot)), shares], "csr") @ columns  # by class
    information = (scores.T @ diags_array(by_cluster.sum(axis=0)) @ scores).toarray()
    # A trace of information in every cell keeps the noise in empty ones within bounds.
    trace = cells.possible * math.prod(sorted(cells.shape)[-2:]) / (4 * len(pilot))
    metric = information + (columns.T @ diags_array(trace) @ columns).toarray()
    bases = _whitened(metric, ends)[1:]

    freedom = len(stratum) - len(np.unique(stratum))
    # The excess is only an estimate, and a poor one if a few clusters hold much of the sample. It
    # grows as Student's t does, on Satterthwaite's degrees of freedom.
    squares = by_cluster.sum(axis=1) ** 2
    student = 1 + 2.5 / min(freedom, squares.sum() ** 2 / (squares @ squares))
    excess = _between(by_cluster, stratum, scores) - information
    noise, inflation = [np.zeros((len(pilot), 0))], 1.0
    for higher, white in enumerate(bases):
        values, vectors = np.linalg.eigh(white.T @ excess @ white)
        if higher:  # so many scores, over so few clusters, give about this much by chance
            values -= len(values) / freedom
        elif len(values):
            inflation += max(values.mean(), 0)
        kept = values > _NEGLIGIBLE
        noise.append(columns @ (white @ (vectors[:, kept] * np.sqrt(student * values[kept]))))
    return np.hstack(noise).T.copy(), inflation
