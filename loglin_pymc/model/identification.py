"""What a table's zeros and hidden cells leave undetermined: terms, estimates and posteriors."""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpotrf

from ..arrays import Bools, Floats, Ints
from ..errors import listing
from ..kernels.target import information
from ..table.cells import Cells, Kind
from .likelihoods.composed import likelihood_of
from .model import Model
from .priors.normal import Normal

_ROUNDING = 1e-10  # the columns have lengths of about 1, and so eigenvalues are at most that


def with_flat_prior(model: Model) -> Model:
    return replace(model, prior=Normal.independent(np.full(len(model.term_of), np.inf)))


def gram_within_strata(model: Model, rows: Bools) -> Floats:
    """TᵀT over some cells, after centring in each stratum."""
    cells, width = model.cells, len(model.term_of)
    plain = Cells.of_counts(cells.grid, cells.counts, np.full(len(rows), Kind.OBSERVED))
    target = with_flat_prior(replace(model, likelihood=likelihood_of(plain))).target
    order, stratum = model.predictor.cell_order, np.maximum(cells.stratum, 0)
    shares = rows / np.sqrt(np.bincount(stratum, rows).clip(1))[stratum]
    curvature = np.r_[rows[order], shares[order][target.likelihood.groups.items]]
    return information(target, np.arange(width), model.predictor.anywhere, curvature)


def rank(gram: Floats) -> int:
    return len(gram) - null_space(gram).shape[1]


def null_space(gram: Floats) -> Floats:
    if not len(gram) or not dpotrf(gram - _ROUNDING * np.eye(len(gram)))[1]:  # the quicker test
        return gram[:, :0]
    values, vectors = np.linalg.eigh(gram)  # LAPACK's search for a few can fail where they repeat
    return vectors[:, values <= _ROUNDING]


def uninformed_terms(model: Model, ancestry: Bools) -> Bools:
    """The terms that, beyond their ancestors, move no cell that has a count or a bound.

    Row t of `ancestry` marks term t and its ancestors, which come before it.
    """
    informative = model.cells.observed | model.cells.censored
    informed, blind = np.zeros((2, len(model.terms)), bool)
    if informative.all():
        return blind
    gram = gram_within_strata(model, informative)
    for t in reversed(range(len(model.terms))):
        if not informed[t]:
            columns = ancestry[t, model.term_of]
            found, lower = rank(gram[np.ix_(columns, columns)]), columns & (model.term_of != t)
            if found == columns.sum():
                informed |= ancestry[t]
            else:
                blind[t] = found == rank(gram[np.ix_(lower, lower)])
    return blind


def free_changes(model: Model, pinned: Bools, others: Ints) -> Floats:
    """How the log means of `others` can move while those of the `pinned` cells stay put."""
    cells, rows = model.cells, model.predictor.rows
    free = null_space(gram_within_strata(model, pinned))
    if not free.size:
        return np.zeros((len(others), 0))
    anchor = np.zeros(len(cells.strata), int)  # a pinned cell of each stratum, which sets φ
    anchor[cells.stratum[pinned]] = np.flatnonzero(pinned)
    change = (rows(others) - rows(anchor)[cells.stratum[others]]) @ free
    return np.where(abs(change) < _ROUNDING, 0, change)


def vanishing_cells(model: Model) -> Bools:
    """The cells whose means can run to zero while the likelihood only grows (§6 of the paper).

    Such a direction is zero where the count is positive and at most zero in the other cells. One
    linear programme makes it negative in as many as it can.
    """
    cells = model.cells
    positive = cells.observed & (cells.counts > 0)
    empty = np.flatnonzero((cells.observed | cells.censored) & ~positive)
    vanishing = np.zeros(len(positive), bool)
    change = free_changes(model, positive, empty) if len(empty) else np.zeros(0)
    if not change.any():
        return vanishing
    from scipy.optimize import linprog  # which is slow to import
    from scipy.sparse import eye_array, hstack

    # Maximise Σ t, where change · direction + t ≤ 0 and 0 ≤ t ≤ 1.
    solution = linprog(
        np.r_[np.zeros(change.shape[1]), -np.ones(len(empty))],
        A_ub=hstack([change, eye_array(len(empty))]),
        b_ub=np.zeros(len(empty)),
        bounds=[(None, None)] * change.shape[1] + [(0, 1)] * len(empty),
    )
    if not solution.success:
        raise ValueError(f"Could not decide whether the estimate exists: {solution.message}")
    vanishing[empty] = solution.x[change.shape[1] :] > 0.5
    return vanishing


def unbounded_cells(model: Model) -> Bools:
    """The unobserved cells whose means can grow without limit, at no cost in likelihood.

    Such a direction is zero where the count is positive, and at most zero where it is 0 or a bound.
    """
    cells = model.cells
    positive = cells.observed & (cells.counts > 0)
    others = np.flatnonzero(cells.possible & ~positive)
    change = free_changes(model, positive, others)
    unobserved = cells.kind[others] == Kind.UNOBSERVED
    unbounded = np.zeros(len(positive), bool)
    for row in np.flatnonzero(unobserved & change.any(axis=1)):
        from scipy.optimize import linprog

        limits = change[~unobserved]
        rise = linprog(-change[row], limits, np.zeros(len(limits)), bounds=(-1, 1))
        unbounded[others[row]] = -rise.fun > 1e-7
    return unbounded


def check_propriety(model: Model) -> None:
    """Refuse flat terms along which the likelihood does not fall away."""
    if not (names := model.flat_terms):
        return
    cells, flat = model.cells, model.select(np.isin([term.label for term in model.terms], names))
    if cells.study:
        raise ValueError(
            f"With outcome=, a flat prior on {listing(names)} could leave the posterior improper. "
            "Give it a finite variance, or use ll.maximum_likelihood, which ignores the prior."
        )
    if any(term.multiplies for term in flat.terms):
        raise ValueError(
            f"The posterior is improper with flat priors on {listing(names)}. Give terms whose "
            "parameters multiply, such as unidiff and rc, a finite variance."
        )
    if (vanishing := vanishing_cells(flat)).any():
        cause = "the means of these empty cells can run to zero"
    elif null_space(gram_within_strata(flat, cells.possible)).size and cells.observed.all():
        raise ValueError(
            f"The posterior is improper. With flat priors on {listing(names)}, the other terms "
            "span a covariate. Leave it out, or give it a finite variance."
        )
    elif null_space(gram_within_strata(flat, cells.observed)).size:
        cause, vanishing = (
            "some of them act only on these cells, which hold no count",
            ~cells.observed,
        )
    else:
        return
    raise ValueError(
        f"The posterior is improper. With flat priors on {listing(names)}, {cause}: "
        f"{listing(map(cells.grid.name, np.flatnonzero(vanishing)))}. Give them a finite variance."
    )
