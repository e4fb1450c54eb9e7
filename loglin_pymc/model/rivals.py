"""The modes of a likelihood that is not concave, and a share of the posterior for each of them.

A latent factor with k levels gives each mode k! mirror images. Every image of every mode gets a
weight, which is a softmax of linear scores of β, so the weights add up to 1 at each point. A chain
on the posterior times one weight stays by its own mode, and the evidences of those products add up
to the whole, however much the modes overlap.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np
from scipy.linalg import cho_solve

from ..arrays import Floats, Ints
from ..kernels.algebra import add_multiple, dot
from ..kernels.compile import routine
from ..kernels.laplace import Laplace
from ..kernels.target import LINKAGE, Target
from ..table.cells import Cells
from .latent.likelihood import LocallyIndependent
from .latent.predictors import Classes, Classwise
from .model import Model
from .modes import RIVAL, find_mode, no_mode
from .relabelling import Relabelling

_STARTS = 6
_SAME = 9  # the squared distance, in standard errors, within which two modes are one
_LOOSE = 0.25  # the share of units that answer two factors, below which their link may be in doubt
_WIDTH = 4  # the most standard errors that the nearest image counts as away, lest a wall be steep
_MOST_LEVELS = 5  # of a loose factor, for every order of them to be tried


def loose_factors(cells: Cells) -> list[str]:
    """Those that few units answered together with some other factor."""
    if not (cells.partial and cells.grid.listed):
        return []
    together = cells.observations.together
    loose = together < _LOOSE * cells.totals.sum()
    rarer = np.diag(together)[:, None] <= np.diag(together)
    return [f for f, row in zip(cells.factors, loose & rarer, strict=True) if row.any()]


def is_loose(model: Model) -> bool:
    """Whether rival modes are to be expected, so that no fit may skip the search for them."""
    return bool(model.cells.latent or (model.predictor.is_linear and loose_factors(model.cells)))


def is_searched(model: Model) -> bool:
    """A few missing answers are spared the search: the complete rows decide between any modes."""
    other = not (model.likelihood.is_concave or model.cells.partial)
    return (is_loose(model) or (other and model.predictor.is_linear)) and len(model.term_of) > 0


def relabellings(model: Model) -> Iterator[list[Floats]]:
    """For each loose factor, the matrices that reorder its levels and keep every term's size."""
    cells, owner = model.cells, model.term_of
    for factor in loose_factors(cells):
        axis = cells.factors.index(factor)
        rows = model.predictor.rows(np.arange(cells.grid.size)).reshape(*cells.shape, -1)
        count, levels = cells.shape[axis], range(cells.shape[axis])
        swap = Relabelling(np.moveaxis(rows, axis, 0).reshape(count, -1, len(owner)))
        orders = permutations(levels) if count <= _MOST_LEVELS else [levels, levels[::-1]]
        within = (matrix * (owner[:, None] == owner) for matrix in map(swap.matrix, orders))
        yield [m for m in within if np.allclose(m @ m.T, np.eye(len(owner)))]


def quickest(model: Model, target: Target) -> Target:
    """Under local independence, a product over the items gives the same density as the cells."""
    cells, predictor = model.cells, model.predictor
    plain = cells.possible.all() and not cells.design
    if plain and isinstance(predictor, Classwise) and (itemwise := predictor.itemwise()):
        return replace(model, predictor=itemwise, likelihood=LocallyIndependent(cells)).target
    return target


def peaks(model: Model, target: Target, damping: float = 0.0) -> list[Laplace]:
    """The best mode found, and then its rivals. With a `damping`, the greatest likelihood."""
    predictor, width = model.predictor, len(model.term_of)

    def climb(beta: Floats) -> Laplace:
        start = np.r_[beta, model.start[width:]]
        return find_mode(target, start, damping, compiled=True, required=False)

    def height(fit: Laplace) -> float:
        return float(np.nan_to_num(fit.log_likelihood if damping else fit.log_evidence, nan=-1e300))

    if isinstance(predictor, Classes):
        fits = [*map(climb, predictor.starts(flat=damping > 0))]
    else:
        spread = 1.5 * math.sqrt(model.cells.grid.size / width)
        starts = np.random.default_rng(0).normal(0, spread, (_STARTS, width))
        fits = [*map(climb, [predictor.start, *starts])]
        for matrices in relabellings(model):
            beta = max(fits, key=height).mode[:width]
            fits += [climb(matrix @ beta) for matrix in matrices[1:]]
    best, *others = sorted(fits, key=height, reverse=True)
    if damping:
        return [best]
    if math.isnan(best.log_evidence):
        raise no_mode()
    found = [best]
    for fit in others:
        if height(fit) > height(best) - RIVAL:
            gaps = [
                (_images(model, fit.mode[:width]) - k.mode[:width]) @ _root(k, width) for k in found
            ]
            if (np.concatenate(gaps) ** 2).sum(axis=1).min() > _SAME:
                found.append(fit)
    return found


def likeliest(model: Model, damping: float) -> Laplace:
    """The best fit under a flat prior, with any classes by falling share."""
    (fit,) = peaks(model, model.target, damping)
    if not isinstance(model.predictor, Classes):
        return fit
    start = fit.mode.copy()
    start[: len(model.term_of)] = model.predictor.aligned(fit.mode[None, : len(model.term_of)])[0]
    return find_mode(model.target, start, damping, compiled=True, required=False)


def _root(fit: Laplace, width: int) -> Floats:
    return fit.root[:width, :width]


def mirrors(model: Model) -> int:
    return math.factorial(model.cells.shape[-1]) if model.cells.latent else 1


def _images(model: Model, beta: Floats) -> Floats:
    """A point, and then its mirror images."""
    if not isinstance(model.predictor, Classes):
        return beta[None]
    relabelling = model.predictor.relabelling
    return relabelling.images(beta, list(permutations(range(relabelling.levels))))


def scores(model: Model, fits: list[Laplace]) -> Floats:
    """By mode and image: the slopes and then the constant of Fisher's linear discriminant."""
    width = len(model.term_of)
    eye = np.eye(len(fits[0].mode))
    pooled = np.mean([cho_solve((fit.root, True), eye)[:width, :width] for fit in fits], axis=0)
    if isinstance(model.predictor, Classes):  # over enough orders to put any pair in any places
        swap, rng = model.predictor.relabelling, np.random.default_rng(0)
        orders = rng.permutation(list(permutations(range(swap.levels))))[:120]
        pooled = np.mean([m @ pooled @ m.T for m in map(swap.matrix, orders)], axis=0)
    modes = np.array([fit.mode[:width] for fit in fits])
    slopes = np.linalg.solve(pooled, modes.T).T
    constants = np.repeat(-(slopes * modes).sum(axis=1) / 2, mirrors(model))
    found = np.c_[np.concatenate([_images(model, each) for each in slopes]), constants]
    at_best = found @ np.r_[modes[0], 1]
    distances = np.sqrt(2 * (at_best[0] - at_best).clip(0))
    nearest = distances[distances > _WIDTH / 2].min(initial=np.inf)
    gentle = _WIDTH / nearest if _WIDTH < nearest < np.inf else 1
    return found.reshape(len(fits), -1, width + 1) * gentle


def fenced(model: Model, target: Target, fits: list[Laplace]) -> list[tuple[Target, Laplace]]:
    """For each mode, the target times its weight, and Laplace's evidence for that."""
    if len(fits) * mirrors(model) == 1:
        return [(target, fits[0])]
    if len(target.prior.covariance):
        raise ValueError("This posterior has several modes, so prior= cannot have covariance=.")
    every, found = scores(model, fits).reshape(len(fits) * mirrors(model), -1), []
    for k, fit in enumerate(fits):
        others = every - every[k * mirrors(model)]
        prior = target.prior._replace(covariance=others, linkage=_log_weight)
        weight = -np.logaddexp.reduce(others @ np.r_[fit.mode[: len(model.term_of)], 1])
        found.append(
            (target._replace(prior=prior), fit._replace(log_evidence=fit.log_evidence + weight))
        )
    return found


@routine(LINKAGE)
def _log_weight(
    mean: Floats,
    precision: Floats,
    linked: Ints,
    others: Floats,
    columns: Ints,
    values: Floats,
    gradient: Floats,
) -> float:
    """It takes the place of the prior's covariances, and `others` that of their matrix."""
    width, heights, top, total = others.shape[1] - 1, np.empty(len(others)), 0.0, 0.0
    for k in range(len(others)):
        heights[k] = dot(others[k], values, width) + others[k, width]
        top = max(top, heights[k])
    for k in range(len(others)):
        heights[k] = math.exp(heights[k] - top)
        total += heights[k]
    for k in range(len(others)):
        if heights[k] > 1e-16:
            add_multiple(gradient, -heights[k] / total, others[k], width)
    return -top - math.log(total)
