"""The anchors of the chain over models: which they are, and how they and the other terms move."""

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from ...arrays import Bools, Floats, Ints
from ...kernels.jump.leapfrog import Metric, wide_part
from ...kernels.jump.state import Conditionals, Problem
from ...kernels.surrogate import Surrogate
from ...model.switches import Switches

SURE = 0.999  # the least share of the draws that have an anchor

_CERTAIN = 12.0  # the log Bayes factor past which a term may be an anchor
_ERROR = 0.05  # what the surrogate may wrongly add to that, for each coefficient
_WIDE = 200  # coefficients of one term
_LONGER = 10  # about how many more steps `leapfrog` takes than a dense trajectory
_PROBES = 256  # draws, which give each cell's standard deviation to 4%


def _root(surrogate: Surrogate, precision: Floats, columns: Ints) -> Floats:
    matrix = surrogate.information[np.ix_(columns, columns)]
    matrix[np.diag_indices_from(matrix)] += precision[columns]
    return np.linalg.cholesky(matrix)


def tied_terms(problem: Problem) -> Bools:
    """The terms that must be anchors, as `gibbs` needs a proper prior that rotation leaves alone.

    They are the nuisance, and any whose prior is flat, has covariances or has unequal variances.
    """
    prior, first = problem.target.prior, problem.starts[problem.term_of]
    unsuited = (prior.linked >= 0) | (prior.precision == 0)
    unsuited |= ~np.isclose(prior.precision, prior.precision[first], 1e-9, 0)
    unsuited |= prior.scale_of != prior.scale_of[first]
    tied = np.bincount(problem.term_of, unsuited, len(problem.own_scale)) > 0
    tied[-1] = True
    return tied


def anchors_of(
    problem: Problem, surrogate: Surrogate, precision: Floats, shares: Floats, reached: Bools
) -> Bools:
    """The terms that are surely in and that the data pin down, and those that are tied."""
    prior, starts, anchored = problem.target.prior, problem.starts, tied_terms(problem)
    columns = np.flatnonzero((reached | (shares > 0.25))[problem.term_of])
    if not len(columns):
        return anchored
    root = _root(surrogate, precision, columns)
    mean = cho_solve((root, True), (surrogate.slope + precision * prior.mean)[columns])
    covariance = lapack.dpotri(root, lower=True)[0]  # its lower triangle
    for term in np.flatnonzero((shares > SURE) & ~anchored):
        own = slice(*np.searchsorted(columns, starts[term : term + 2]))
        spread, q = np.linalg.cholesky(covariance[own, own]), precision[starts[term]]
        z = solve_triangular(spread, mean[own], lower=True, check_finite=False)
        log_factor = (z @ z + np.log(q * np.diag(spread) ** 2).sum()) / 2
        log_factor -= q * (prior.mean[columns[own]] ** 2).sum() / 2
        informed = not problem.own_scale[term] or q * np.diag(covariance)[own].mean() < 0.5
        anchored[term] = (not problem.rules.needed[term] and (informed or len(z) < 4)) or (
            informed and log_factor > _CERTAIN + _ERROR * len(z)
        )
    return anchored


def conditionals_of(
    problem: Problem, switches: Switches, surrogate: Surrogate, precision: Floats, anchored: Bools
) -> Conditionals:
    if (tied_terms(problem) & ~anchored).any():
        raise ValueError(
            "This method needs one prior variance for all of a term's coefficients. Pass such a "
            "prior=, or use method='jump' or 'bridge' on a table of fewer factors."
        )
    starts, mean = problem.starts, problem.target.prior.mean.copy()
    anchors, visits = np.flatnonzero(anchored[problem.term_of]), np.flatnonzero(~anchored)
    matrix, slope = surrogate
    root = _root(surrogate, precision, anchors)
    others, regression = ~anchored[problem.term_of], np.zeros((len(anchors), len(slope)))
    regression[:, others] = cho_solve((root, True), matrix[anchors][:, others], check_finite=False)
    centre = cho_solve((root, True), (slope + precision * mean)[anchors], check_finite=False)
    slope = slope - (slope + precision * mean)[anchors] @ regression
    coupling = matrix[anchors].T @ -regression.astype(matrix.dtype) if len(visits) else 0 * matrix
    coupling += matrix
    coupling[:, anchors], slope[anchors] = regression.T, centre
    sizes = np.diff(starts)
    rotation = np.ones((len(slope), sizes[visits].max(initial=1)))
    for term in visits[sizes[visits] > 1]:
        own = slice(*starts[term : term + 2])
        rotation[own, : sizes[term]] = turn = np.linalg.eigh(coupling[own, own])[1].T
        coupling[own], slope[own], mean[own] = (
            turn @ coupling[own],
            turn @ slope[own],
            turn @ mean[own],
        )
        coupling[:, own] = coupling[:, own] @ turn.T
        coupling[own, own] = np.diag(np.diag(coupling[own, own]))

    switch_of, term_of = np.full(len(sizes), -1), np.full(len(switches), -1)
    if (owner := switches.owners) is not None and switches.extra is None:
        below = problem.rules.descendants
        for switch, term in enumerate(owner):
            family = owner[[switch, *below.items[below.start[switch] : below.start[switch + 1]]]]
            if not anchored[family].any():
                switch_of[term], term_of[switch] = switch, term
    np.fill_diagonal(coupling, np.diag(coupling).clip(0))
    coupling = coupling.astype(np.float32, copy=False)
    diagonal = np.diag(coupling).astype(float)
    nodes = np.where(problem.own_scale, 16 * np.ceil(np.sqrt(sizes) / 3.2).clip(1, 8), 1).astype(
        int
    )
    return Conditionals(
        visits, anchors, switch_of, term_of, rotation, coupling, diagonal, slope, mean, nodes, root
    )


def metric_of(problem: Problem, given: Conditionals) -> Metric:
    """For the anchors, if some are so wide that `leapfrog` is quicker than their dense factor."""
    target, anchors, root = problem.target, given.anchors, given.root
    sizes = np.append(np.diff(problem.starts)[:-1], 0)  # the nuisance columns are not in T
    wide, count = sizes[problem.term_of[anchors]] >= _WIDE, len(anchors)
    narrow = np.flatnonzero(~wide)
    if not wide.any() or count**2 < _LONGER * (5 * target.cost + count * len(narrow)):
        return Metric(anchors[:0], np.zeros(0), np.zeros((0, 0)))
    covariances = cho_solve(
        (root, True), 1.0 * (np.arange(count)[:, None] == narrow), check_finite=False
    )
    directions, draws = (np.zeros((rows, len(given.slope))) for rows in (len(narrow), _PROBES))
    spread = np.linalg.cholesky(covariances[narrow])
    directions[:, anchors] = solve_triangular(spread, covariances.T, lower=True)
    normals = np.random.default_rng(0).standard_normal((count, _PROBES))
    draws[:, anchors] = solve_triangular(root, normals, "T", lower=True, check_finite=False).T
    variances = sum(wide_part(target, anchors[wide], draw) ** 2 for draw in draws) / _PROBES
    return Metric(anchors[wide], np.sqrt(variances * np.size(variances) / wide.sum()), directions)
