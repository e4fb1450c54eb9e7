"""How a survey's totals vary: between primary units within strata, or between replicates.

Those are the textbook's formulas. They understate a variance that rests on few clusters, because a
fit follows the clusters that it rests on, so an allowance is kept beside them.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack, vstack
from scipy.special import ndtri, stdtrit

from ..arrays import Bools, Floats, Ints
from ..io.survey import Sampling
from .cells import Cells
from .design import Design, Deviations, Matrix
from .observations import Codes

_MOST_LEVERAGE = 0.75
_FEW = 1 / 8  # the concentration of a subgroup, beyond the sample's, at which it gets an allowance
_CONFINED = 0.4  # the concentration of a level that lies in one or two clusters
_LEAST_CORRELATION = 0.01  # within clusters
_LEAST_FREEDOM = 10  # that unequal replicates leave: below it, one outlier sets the estimate
_MOST_CLASSES = 1500  # for which many deviations give way to the root of their covariance


class Units(NamedTuple):
    """The rows of the data that are used."""

    places: Ints
    classes: Ints  # among those that were seen
    weights: Floats  # of one unit
    counts: Floats

    def totals(self, group: Ints, groups: int) -> csr_array:
        """The weights by group and class. `group` is indexed by place."""
        shape = groups, self.classes.max() + 1
        return csr_array((self.counts * self.weights, (group[self.places], self.classes)), shape)


def with_deviations(cells: Cells, design: Design, sampling: Sampling, units: Units) -> Design:
    if sampling.method:
        own, freedom = _replicated(sampling, units), sampling.freedom
        widening = _student(min(freedom, _satterthwaite(own, design.squares[design.seen])))
        design = replace(design, deviations=own, freedom=freedom, widening=widening)
        return _with_allowance(cells, design, own, 1 / (freedom + 1), [])
    if sampling.columns.keys() == {"weights"} and design.is_plain:
        return design
    sampled, unsampled = sampling.sampled, sampling.unsampled
    factor = unsampled * sampled / (sampled - 1).clip(1)
    by_stratum = units.totals(sampling.stratum, len(sampled))
    strata = Deviations(by_stratum, -factor / sampled * (sampled > 1))
    design = replace(design, freedom=sampling.freedom, widening=_student(sampling.freedom))
    if sampling.cluster is None:
        squares = units.counts * units.weights**2 * factor[sampling.stratum[units.places]]
        own = Deviations.of_units(np.bincount(units.classes, squares))
        return replace(design, deviations=_joined([own, strata]))

    stratum = np.zeros(sampling.cluster.max() + 1, np.int64)
    stratum[sampling.cluster[units.places]] = sampling.stratum[units.places]
    totals = units.totals(sampling.cluster, len(stratum))
    sizes = totals @ (design.weights / design.squares.clip(1e-300))[design.seen]
    if np.count_nonzero(sizes) == 1:
        raise ValueError(
            f"The rows that are used all lie in one cluster of {sampling.columns['clusters']!r}, "
            "so nothing shows how clusters vary. To describe it alone, leave out clusters=."
        )
    # A large cluster pulls the fit towards itself, and so understates its own deviation. That is
    # stretched as a jackknife would: by the share of the sample that goes when it is left out.
    typical = np.bincount(stratum, sizes, len(sampled)) / sampled
    lost = factor[stratum] * (sizes - typical[stratum]) / sizes.sum()
    large = np.flatnonzero(lost > 0.002)
    means = diags_array((sampled > 1)[stratum[large]] / sampled[stratum[large]])
    stretch = (1 - lost[large].clip(max=_MOST_LEVERAGE)) ** -2 - 1
    stretched = Deviations(
        totals[large] - means @ by_stratum[stratum[large]], factor[stratum[large]] * stretch
    )
    satterthwaite = (sizes @ sizes) ** 2 / (sizes**4).sum()
    design = replace(
        design,
        deviations=_joined([Deviations(totals, factor[stratum]), strata]),
        widening=_student(min(design.freedom, satterthwaite)),
    )
    share = totals.sum(axis=1) / totals.sum()
    clusters = Deviations(totals, (unsampled > 0)[stratum].astype(float))
    return _with_allowance(cells, design, clusters, share @ share, [stretched])


def _student(freedom: float) -> float:
    """The factor that gives a normal's 95% interval the width of Student's."""
    return float(stdtrit(max(freedom, 1), 0.975) / ndtri(0.975)) ** 2


def _replicated(sampling: Sampling, units: Units) -> Deviations:
    """Each replicate is scaled to the sample's total, so that a share has its exact variance."""
    full = np.bincount(units.classes, units.counts * units.weights)
    totals = np.empty((len(sampling.scales), len(full)))
    for row, weights in zip(totals, sampling.replicate_weights(units.places), strict=True):
        row[:] = np.bincount(units.classes, units.counts * weights)
        row[:] = row * full.sum() / row.sum() if row.sum() > 0 else full
    totals -= full if sampling.method == "sdr" else totals.mean(axis=0)
    return Deviations(totals, sampling.scales)


def _satterthwaite(replicates: Deviations, squares: Floats) -> float:
    """The freedom of a variance to which a few replicates add most, as those of large clusters do.

    Replicates of equal variance differ in length by chance, as far as their products show.
    """
    rows = np.sqrt(replicates.multipliers)[:, None] * replicates.totals / np.sqrt(squares)
    products = (rows @ rows.T) ** 2
    by_chance = 2 * (products.sum() - products.trace()) / max(len(rows) - 1, 1)
    excess = products.trace() - by_chance
    return max(float((rows**2).sum() ** 2 / excess), _LEAST_FREEDOM) if excess > 0 else np.inf


def _joined(parts: list[Deviations]) -> Deviations:
    totals, multipliers = zip(*parts, strict=True)
    whole = Deviations(vstack(list(map(csr_array, totals)), "csr"), np.concatenate(multipliers))
    count = whole.totals.shape[1]
    if count > _MOST_CLASSES or whole.totals.size <= count**2:
        return whole
    values, vectors = np.linalg.eigh(whole.covariance(Deviations.of_units(np.ones(count)).totals))
    return Deviations(vectors.T, values)


def _with_allowance(
    cells: Cells, design: Design, clusters: Deviations, overall: float, parts: list[Deviations]
) -> Design:
    """A subgroup in few clusters is taken to vary between them as the whole sample does.

    The *concentration* of a subgroup is the sum of its squared shares in the clusters, and the
    whole sample's is `overall`. Subgroups are levels and, in a listed table, pairs of them.
    """
    weights, squares = design.weights[design.seen], design.squares[design.seen]
    codes, owner = _codes(cells, design.seen), np.repeat(range(len(cells.shape)), cells.shape)
    levels = hstack([_members(codes, cells.shape, [a]) for a in range(len(cells.shape))], "csc")

    def concentrations(members: Matrix) -> tuple[Floats, Floats]:
        """And what they would be if each unit were a cluster."""
        whole = (weights @ members).clip(1e-100) ** 2
        return clusters.variances(members) / whole, squares @ members / whole

    def shortfalls(own: Floats, of_units: Floats) -> Floats:
        """The share of a variance that the fit hides, and as much again for its few freedoms."""
        excess = own - of_units - overall
        return np.where(excess > _FEW, 2 * excess, 0).clip(max=1)

    own, of_units = concentrations(levels)
    spread = (of_units > 0) & ((own < _CONFINED) | (own < 1.5 * of_units))
    confined = np.bincount(owner, spread) < np.bincount(owner, of_units > 0).clip(max=2)
    members, shortfall = levels, shortfalls(own, of_units)
    if cells.grid.listed and len(cells.shape) > 2:
        both = combinations(range(len(cells.shape)), 2)
        pairs = hstack([_members(codes, cells.shape, list(axes)) for axes in both], "csc")
        theirs = concentrations(pairs)
        within = (pairs.T @ levels).toarray() == pairs.sum(axis=0)[:, None]
        beyond = shortfalls(*theirs) - _largest(within, shortfall)
        members, own = hstack([levels, pairs], "csc"), np.r_[own, theirs[0]]
        shortfall = np.r_[shortfall, np.where(beyond > 2 * _FEW, beyond, 0)]
    if not cells.grid.listed:  # where it is, `precision.py` finds the effective size
        centred = levels.toarray() - weights @ levels / weights.sum()
        alone = squares @ centred**2
        effect = np.mean(design.variances(centred, exact=True)[alone > 0] / alone[alone > 0])
        design = replace(design, size=design.size / max(effect, 1))
    if len(few := np.flatnonzero(shortfall)):
        parts = [*parts, Deviations.of_units(_largest(members, shortfall) * squares)]
        for tilt in _tilts(design, levels, overall):
            parts.append(
                _tilted(weights, tilt, members[:, few], (shortfall * own.clip(max=1))[few])
            )
    return replace(design, allowance=_joined(parts) if parts else None, confined=confined)


def _codes(cells: Cells, classes: Ints) -> Codes:
    if not cells.grid.listed:
        return cells.codes[classes]
    whole, partly = np.split(classes, [np.searchsorted(classes, cells.grid.size)])
    coded = cells.codes[partly - cells.grid.size]
    return np.r_[np.transpose(np.unravel_index(whole, cells.shape)), coded]


def _members(codes: Codes, shape: tuple[int, ...], axes: list[int]) -> csr_array:
    """By class and cell of a margin: whether the class is known to be in it."""
    known, sizes = np.flatnonzero((codes[:, axes] >= 0).all(axis=1)), np.take(shape, axes)
    places = np.ravel_multi_index(tuple(codes[:, axes][known].T), sizes)
    return csr_array((np.ones(len(known)), (known, places)), (len(codes), sizes.prod()))


def _largest(marks: Matrix | Bools, values: Floats) -> Floats:
    """The largest value that each row marks, or 0."""
    return (csr_array(marks) @ diags_array(values)).max(axis=1).toarray()


def _tilts(design: Design, levels: csr_array, overall: float) -> Floats:
    """Rows of relative changes by class, whose squares add to how one cluster's shares vary."""
    weights, squares = design.weights[design.seen], design.squares[design.seen]
    shares = weights / weights.sum()
    centred = levels.toarray() - shares @ levels
    values, vectors = np.linalg.eigh(centred.T * shares @ centred)
    white = centred @ (vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10]))
    excess = design.covariance(white, exact=True) - white.T * squares @ white
    values, vectors = np.linalg.eigh(excess / weights.sum() ** 2 / overall)
    kept = values > _LEAST_CORRELATION
    return (white @ (vectors[:, kept] * np.sqrt(values[kept].clip(max=1)))).T


def _tilted(weights: Floats, tilt: Floats, members: csr_array, multipliers: Floats) -> Deviations:
    """Each subgroup tilted against the whole sample, so that overall shares hardly change.

    With t for a subgroup's tilted weights, a for its share and u for the whole sample's, that is
    Σ m (t − a u)². The square is completed so that the rows t stay sparse.
    """
    own, whole = csr_array(members.T @ diags_array(weights)), weights * tilt
    sizes = own.sum(axis=1)
    rows = own @ diags_array(tilt) - diags_array(own @ tilt / sizes) @ own
    shares = (rows @ tilt) / (whole @ tilt)
    total = max(multipliers @ shares**2, 1e-300)
    mean = (multipliers * shares) @ rows / total
    totals = vstack([rows, csr_array(np.array([whole - mean, mean]))], "csr")
    return Deviations(totals, np.r_[multipliers, total, -total])
