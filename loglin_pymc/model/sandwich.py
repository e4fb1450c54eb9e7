"""From draws under a survey's working likelihood to draws that have the design's own variance.

The working likelihood, of effective counts and cluster noise, weighs models well. But it describes
the population only if the model is true, and it takes no credit for strata or calibration. So one
affine map moves the coefficients that every draw has. The others stay, and so do their zeros.

Let J be the working information and P the prior's precision, so that the draws vary as (J + P)⁻¹.
The root of the weighted score equations varies as the sandwich S = H⁻¹ V H⁻¹. A posterior that
takes that root to vary as W follows it with the gain K = (I + W P)⁻¹, and has the mean squared
error K (S + W P W) Kᵀ. W is S where the design has freedom enough to estimate it, and else J⁻¹.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.linalg import eigh, solve_triangular
from scipy.sparse import diags_array, eye_array, vstack

from ..arrays import Bools, Floats, Ints, indicators
from ..errors import warn
from ..kernels.laplace import add_prior_precision
from ..kernels.target import average_derivatives, gram, information, log_likelihoods, project
from ..limits import chunks
from ..table.design import Design
from ..table.grid import margin_places
from ..workers import one_blas_thread
from .likelihoods.samples import NOISE, WORKING
from .model import Model
from .modes import find_mode
from .parts import Variables
from .priors.normal import Normal

_SPARSE = 5  # units, in a direction whose variance is half the design's and half the model's
_UNITS_EACH = 10  # to a coefficient, at which the covariances between terms get half their weight
_LEAST = 1e-6  # units, which stand for no information
_SETTLED = 0.01  # of a standard error
_MOST_STEPS = 12
_LONGEST_STEP = 2.0  # in a log mean
_MOST_CREDIT = 0.02  # the least share of its variance that a graph leaves a direction, for NUTS
_FIXED = 0.01  # the design effect below which a margin counts as fixed
_STILL = 0.01  # the least share of its spread that such a margin keeps, so that draws differ
_VAGUE = 4.0  # a variance of each effect on a log mean, which keeps a mode finite
_MOST_DRAWS = 400  # over which a score is averaged


def design_of(model: Model) -> Design | None:
    """That of a model of listed cells, if it is more than equal weights."""
    design = model.cells.design
    return design if design and model.cells.grid.listed and not design.is_plain else None


def design_draws(model: Model, parameters: Floats, held: Bools) -> Variables:
    """Rows of parameters by block, with the coefficients of the `held` terms moved."""
    variables, design = model.named(parameters), design_of(model)
    if design is None or not held[model.term_of].any():
        return variables
    sandwich = Sandwich(model, parameters, held, design)
    if not sandwich.is_unimodal:
        warn(
            "The draws lie in several modes, so they could not be given the design's own variance. "
            "Their intervals allow for weights and clusters, but not for a wrong model or strata."
        )
        return variables
    dims, beta = variables["beta"]
    moved = _raked(sandwich, sandwich.moved())
    return variables | {"beta": (dims, moved), WORKING: (dims, beta)}


@one_blas_thread()
def working_coefficients(model: Model) -> tuple[Floats, Floats] | None:
    """a and B, for a likelihood at a + B β that has the sandwich's centre and curvature.

    That is the adjustment of Chandler and Bate (2007). It serves a sampler that is not ours, whose
    draws nobody moves.
    """
    design, count = design_of(model), len(model.term_of)
    if design is None or not (count and model.predictor.is_linear):
        return None
    if model.cells.observations.chances or model.cells.latent:  # no one mode stands for these
        return None
    model = replace(model, prior=Normal.independent(np.full(count, _VAGUE * model.cells.grid.size)))
    mode = find_mode(model.target, model.start).mode
    return Sandwich(model, mode[None], np.ones(len(model.terms), bool), design).affine()


def as_weighted(model: Model) -> Model:
    """The model whose maximum solves the weighted score equations."""
    cells = model.cells
    weighted = replace(cells, design=cells.design.as_counts()) if cells.design else cells
    return replace(model, likelihood=model.likelihood.on(weighted))


def jacobian(model: Model, beta: Floats, columns: Ints) -> Floats:
    """Of η, by cell, in some of the coefficients."""
    step, points = 1.0 if model.predictor.is_linear else 1e-6, np.tile(beta, (len(columns) + 1, 1))
    points[np.arange(1, len(points)), columns] += step
    eta = model.predictor.log_rates(points, np.zeros(model.cells.grid.size))
    return (eta[1:] - eta[0]).T / step


def class_scores(model: Model, point: Floats, columns: Ints) -> Floats:
    """The gradient of the log chance of each class that was seen, in some of the coefficients."""
    cells, named = model.cells, {name: v for name, (_, v) in model.named(point[None]).items()}
    beta, seen = named["beta"][0], np.flatnonzero(cells.weights)
    fits = cells.observations.map.copy()
    fits.data = np.exp(cells.observations.log_weights(named)[0])
    pi = np.exp(model.log_probabilities(beta[None])[0][0])
    partly = diags_array(1 / (fits @ pi).clip(1e-300)) @ fits @ diags_array(pi)
    shares = vstack([eye_array(len(pi)), partly], "csr")[seen]
    by_stratum = indicators([cells.stratum.clip(0)]).T @ diags_array(pi)
    stratum = cells.observations.places(cells.stratum)[seen]
    scores = np.empty((len(seen), len(columns)))
    for some in chunks(len(columns), len(pi)):
        slopes = jacobian(model, beta, columns[some])
        scores[:, some] = shares @ slopes - (by_stratum @ slopes)[stratum]
    return scores


@dataclass(frozen=True, eq=False)
class Sandwich:
    """Matrices over the held coefficients are in the `basis`."""

    model: Model
    parameters: Floats  # draws under the working likelihood
    held: Bools  # by term
    design: Design

    @cached_property
    def own(self) -> Ints:
        return np.flatnonzero(self.held[self.model.term_of])

    @cached_property
    def noise(self) -> Ints:
        """The parameters that stand for the clusters, which the weighted likelihood lacks."""
        return np.arange(len(self.model.start))[self.model.layout.get(NOISE, ("", slice(0)))[1]]

    @cached_property
    def points(self) -> Floats:
        """The draws of all the other parameters."""
        return np.delete(self.parameters, self.noise, axis=1)

    @cached_property
    def others(self) -> Ints:
        """Those that stay: the coefficients that only some draws have, and any of the map's."""
        return np.setdiff1d(np.flatnonzero(self.points.any(axis=0)), self.own)

    @cached_property
    def weighted(self) -> Model:
        return as_weighted(self.model)

    @property
    def is_unimodal(self) -> bool:
        """Whether the mean of the draws fits as well as they do, as it must to stand for them."""
        if self.model.predictor.is_linear and self.model.likelihood.is_concave:
            return True
        points = np.r_[self.parameters.mean(axis=0)[None], _thinned(self.parameters)]
        at_mean, *own = log_likelihoods(self.model.target, points)
        return bool(at_mean > np.quantile(own, 0.01))

    @cached_property
    def _working(self) -> tuple[Floats, Floats, Floats]:
        """The basis, in which the information is I; the units behind each vector; and its dual."""
        cells, own, model = self.model.cells, self.own, self.model
        # One unit in each cell of the largest margin:
        sizes = [
            np.prod([len(cells.levels[f]) for f in term.factors], dtype=float)
            for term, held in zip(model.terms, self.held, strict=True)
            if held
        ]
        unit = np.full(cells.grid.size, max(sizes) / cells.grid.size)
        predictor, beta = model.target.predictor, self.parameters[:, : len(model.term_of)]
        metric = gram(predictor, beta.mean(axis=0), own, unit)
        metric[np.diag_indices(len(own))] += 1e-9 * metric.diagonal().max()
        units, vectors = eigh(self._derivatives[1][np.ix_(own, own)], metric)
        units = units.clip(_LEAST)
        return vectors / np.sqrt(units), units, metric @ vectors * np.sqrt(units)

    @property
    def basis(self) -> Floats:
        return self._working[0]

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        return _mean_derivatives(self.model, self.parameters)

    @cached_property
    def _marginal(self) -> tuple[Floats, Floats, Floats]:
        """With the noise integrated out: the mean score, J, and its block for the `others`."""
        (score, matrix), basis, noise = self._derivatives, self.basis, self.noise
        others = np.delete(np.arange(len(score)), noise)[self.others]
        crossed = basis.T @ matrix[np.ix_(self.own, noise)]
        slopes = np.linalg.solve(matrix[np.ix_(noise, noise)] + np.eye(len(noise)), crossed.T).T
        left = score[noise] - self.parameters[:, noise].mean(axis=0)
        return (
            basis.T @ score[self.own] - slopes @ left,
            np.eye(len(basis)) - slopes @ crossed.T,
            basis.T @ matrix[np.ix_(self.own, others)] - slopes @ matrix[np.ix_(noise, others)],
        )

    @cached_property
    def _prior(self) -> Floats:
        """P, at the scales that the data suggest."""
        target, count = self.model.target, len(self.own)
        log_scales, matrix = np.zeros(target.prior.scales), np.zeros((count, count))
        if len(log_scales) > 1:
            columns = np.flatnonzero(self.model.columns(self.held))
            start = self.parameters.mean(axis=0)[columns]
            log_scales = find_mode(target, start, columns=columns, required=False).log_scales
        add_prior_precision(target.prior, self.own, log_scales, 0.0, matrix)
        return self.basis.T @ matrix @ self.basis

    def _settle(self, points: Floats, reach: Floats | None = None) -> tuple[Floats, Floats, Floats]:
        """Shift the draws until their weighted score is `reach` times the prior's pull.

        That is H W. By default the prior pulls as on independent units, which leaves the draws
        near the root of the equations. Also returns H, and its block for the `others`.
        """
        own, basis, dual = self.own, self.basis, self._working[2]
        centre, possible = self.parameters[:, own].mean(axis=0), self.model.cells.possible
        points, zeros = points.copy(), np.zeros(len(possible))
        for _ in range(_MOST_STEPS):
            score, matrix = _mean_derivatives(self.weighted, points)
            values, vectors = np.linalg.eigh(basis.T @ matrix[np.ix_(own, own)] @ basis)
            curvature, mean = vectors * values.clip(_LEAST) @ vectors.T, points.mean(axis=0)
            factor = curvature if reach is None else reach
            pull = self._marginal[0] + self._prior @ (dual.T @ (mean[own] - centre))
            gap = basis.T @ score[own] - factor @ pull
            step = np.linalg.solve(curvature + factor @ self._prior, gap)
            ends = np.tile(mean[: len(self.model.term_of)], (2, 1))
            ends[1, own] += basis @ step
            change = np.diff(self.model.predictor.log_rates(ends, zeros), axis=0)[0, possible]
            points[:, own] += basis @ step / max(abs(change).max() / _LONGEST_STEP, 1)
            if abs(step).max() < _SETTLED:
                break
        return points, curvature, basis.T @ matrix[np.ix_(own, self.others)]

    def _variance(self, points: Floats, curvature: Floats) -> Floats:
        """S. Where units are few, the model adds what those that were not seen would have."""
        design, seen = self.design, self.design.seen
        scores = class_scores(self.weighted, points.mean(axis=0), self.own) @ self.basis
        squares = design.squares[seen] * (design.effective[seen] / design.weights[seen]) ** 2
        sparse = 1 / np.sqrt(1 + (self._working[1] / _SPARSE) ** 2)
        unseen = np.outer(sparse, sparse) * (np.eye(len(sparse)) - scores.T * squares @ scores)
        inverse = np.linalg.inv(curvature)
        return _power(inverse @ design.covariance(scores) @ inverse + unseen, 1)

    def _taken(self, variance: Floats, curvature: Floats) -> Floats:
        """W, which keeps the one-way margins near the weighted sample's.

        It ties none of them to an interaction, and lets their own prior pull on them no harder than
        if the units were independent.
        """
        design, working = self.design, np.linalg.inv(self._marginal[1])
        freedom = min(design.freedom, design.size)
        orders = np.array([term.order for term in self.model.terms])[self.model.term_of[self.own]]
        mains = self._working[2][orders == 1].T
        margins = curvature @ mains
        onto = mains @ np.linalg.solve(margins.T @ mains, margins.T)
        first, rest = (
            part @ (variance + (size / (size + freedom)) ** 2 * (working - variance)) @ part.T
            for part, size in ((onto, mains.shape[1]), (np.eye(len(onto)) - onto, len(onto)))
        )
        values, vectors = np.linalg.eigh(first)
        return vectors * values.clip(max=1) @ vectors.T + self._untied(rest, curvature, orders > 1)

    def _untied(self, taken: Floats, curvature: Floats, chosen: Bools) -> Floats:
        """The same, with the `chosen` terms tied only as H ties them, if units are few for each.

        A term that the prior holds near 0 corrects the others by its covariance with them. Where
        hundreds do so, and that comes from the same sample, they undo its weights.
        """
        rows, owner = self.basis[chosen], self.model.term_of[self.own][chosen]
        axes = np.linalg.solve(curvature, rows.T)
        axes = axes @ _power(rows @ axes, -0.5)
        trust = 1 / (1 + (_UNITS_EACH * len(rows) / self.design.size) ** 2)
        dual = curvature @ axes
        return axes @ (dual.T @ taken @ dual * np.where(owner[:, None] == owner, 1, trust)) @ axes.T

    def affine(self) -> tuple[Floats, Floats]:
        """For one draw at the mode: a and B such that a + B β is the working β."""
        working, mode = self._marginal[1], self.parameters[:, self.own]
        points, curvature, _ = self._settle(mode)
        root = np.linalg.cholesky(working)
        values, vectors = np.linalg.eigh(root.T @ self._variance(points, curvature) @ root)
        narrowing = vectors / np.sqrt(values.clip(_MOST_CREDIT)) @ vectors.T
        slopes = self.basis @ solve_triangular(root.T, narrowing) @ (self._working[2] @ root).T
        return mode[0] - slopes @ points[0], slopes

    def moved(self) -> Floats:
        """The draws of β."""
        own, others, prior = self.own, self.others, self._prior
        (_, working, crossed), points = self._marginal, self.points
        deviations = points - points.mean(axis=0)
        points, curvature, weighted = self._settle(points)
        taken = self._taken(variance := self._variance(points, curvature), curvature)
        gain = np.linalg.inv(np.eye(len(own)) + taken @ prior)
        wanted = gain @ (variance + taken @ prior @ taken) @ gain.T

        # Given the other coefficients, the draws are standardised and then given that variance.
        root = np.linalg.cholesky(working + prior)
        standard = deviations[:, own] @ (self._working[2] @ root)
        standard += deviations[:, others] @ solve_triangular(root, crossed, lower=True).T
        spread = solve_triangular(root.T, _power(root.T @ wanted @ root, 0.5))
        new = (
            standard @ spread.T
            - deviations[:, others] @ (gain @ np.linalg.solve(curvature, weighted)).T
        )
        points[:, own] = points[:, own].mean(axis=0) + new @ self.basis.T
        return self._settle(points, curvature @ taken)[0][:, : len(self.model.term_of)]


def _fixed_margins(sandwich: Sandwich) -> dict[tuple[int, ...], Ints]:
    """The axes of each margin that strata or calibration fix, and the coefficients that span it."""
    model, design, fixed = sandwich.weighted, sandwich.design, dict[tuple[int, ...], Ints]()
    cells, point = model.cells, sandwich.points.mean(axis=0)
    if len(cells.strata) > 1 or not model.predictor.is_linear:
        return fixed
    held = {term.factors for term in compress(model.terms, sandwich.held)}
    spans = {tuple(sorted(map(cells.factors.index, each))): each for each in held}
    for axes in sorted(spans, key=lambda axes: (len(axes), axes)):
        if len(axes) > 1 and not all((axis,) in fixed for axis in axes):
            continue
        within = sandwich.held & [t.factors <= spans[axes] for t in model.terms]
        columns = np.flatnonzero(within[model.term_of])
        totals = np.bincount(margin_places(cells.shape, axes), cells.adjusted)
        if len(columns) == len(totals) - 1 > 0 and totals.all():
            scores = class_scores(model, point, columns)
            of_units = design.squares[design.seen] @ scores**2
            if (design.variances(scores, exact=True) < _FIXED * of_units).all():
                fixed[axes] = columns
    return fixed


def _raked(sandwich: Sandwich, beta: Floats) -> Floats:
    """An affine map stills a fixed margin only to first order. Raking each draw does the rest."""
    if not (fixed := _fixed_margins(sandwich)):
        return beta
    model, design, cells = sandwich.weighted, sandwich.design, sandwich.model.cells
    joint = margin_places(cells.shape, sorted(set().union(*fixed)))
    first, total = np.unique(joint, return_index=True)[1], cells.adjusted.sum()
    parts = (beta[some] for some in chunks(len(beta), len(joint)))
    shares = np.vstack([np.exp(model.log_probabilities(b)[0]) @ indicators([joint]) for b in parts])
    steps = []
    for axes, columns in fixed.items():
        level = margin_places(cells.shape, axes)
        members, slopes = indicators([level[first]]), jacobian(model, beta[0], columns)
        slopes = slopes[np.unique(level, return_index=True)[1]]
        scores = class_scores(model, sandwich.points.mean(axis=0), columns) / total
        drawn, wanted = shares @ members, design.widening * design.variances(scores, exact=True)
        kept = np.clip(np.sqrt(wanted.sum() / (drawn @ slopes).var(axis=0).sum()), _STILL, 1)
        goal = np.bincount(level, cells.adjusted) / total * (drawn / drawn.mean(axis=0)) ** kept
        steps.append((members, goal, columns, np.linalg.pinv(slopes - slopes.mean(axis=0))))
    for members, goal, columns, inverse in steps * _MOST_STEPS:
        ratios = goal / (shares @ members)
        shares *= ratios @ members.T
        beta[:, columns] += np.log(ratios) @ inverse.T
    return beta


def _power(matrix: Floats, power: float) -> Floats:
    """Of the positive part of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(0) ** power @ vectors.T


def _thinned(draws: Floats) -> Floats:
    """Some of them, with the mean of all."""
    some = draws[:: -(-len(draws) // _MOST_DRAWS)]
    return some + (draws.mean(axis=0) - some.mean(axis=0))


def _mean_derivatives(model: Model, draws: Floats) -> tuple[Floats, Floats]:
    """The score and the information, averaged over draws."""
    gradient, curvature = average_derivatives(model.target, _thinned(draws))
    columns, mean = np.arange(draws.shape[1]), draws.mean(axis=0)
    return (
        project(model.target, columns, mean, gradient),
        information(model.target, columns, mean, curvature),
    )
