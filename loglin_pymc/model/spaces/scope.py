"""From the arguments of `average` to a space of models."""

from collections.abc import Iterable
from itertools import accumulate, islice
from typing import Any

import numpy as np

from ...errors import check_count, listing, unknown
from ...limits import MAX_JUMP_PARAMETERS
from ...table.table import Table
from ...table.unanswered import untestable_pairs
from ...terms.basis import check_parameters
from ...terms.formula import parse
from ...terms.regression import parse_regression
from ...terms.term import Term
from ..identification import gram_within_strata, rank, uninformed_terms
from ..model import Model
from ..priors.invariant import NormalPrior
from .graphs import Decomposable, Graphical
from .space import Hierarchical, Invariant, Listed, ModelPrior, Scope, Space

SPACES: dict[str, type[Space]] = {
    "hierarchical": Hierarchical,
    "graphical": Graphical,
    "decomposable": Decomposable,
    "all": Invariant,
}

NARROW = "Narrow the space with max_order=, or use fewer factors or levels."

_TRIPLES, _SATURATED = 2500, 512  # parameters
_CROSSED = 600  # likewise, for the predictors of an outcome to interact


def named_space(
    table: Table, name: str, keep: str | None, max_order: int | None, model_prior: ModelPrior
) -> Space:
    if name not in SPACES:
        raise unknown("space", name, SPACES)
    kind, basis = SPACES[name], table.decomposition
    kept = set() if keep is None else set(free_terms(table, keep, "keep="))
    chosen = 0
    if max_order is not None:
        check_count(max_order, "max_order")
    elif chosen := affordable_order(table, _SATURATED if kind.cuts_orders else MAX_JUMP_PARAMETERS):
        chosen = max_order = max([chosen, *(term.order for term in kept)])
    terms, width = [], 0
    for term in basis.terms(max_order):
        if not table.is_stratum(term):
            terms.append(term)
            check_parameters(width := width + term.dimension, NARROW)

    if multiplied := [term for term in kept if term.multiplies]:
        raise ValueError(
            f"keep= holds {listing(multiplied)}, which named spaces and reversible jump do not "
            "cover. List the models to compare: space=[formula, ...]."
        )
    offered = {term for term in [*basis.covariates, *kept] if term.extra}
    while missing := {p for term in offered for p in basis.parents(term) if p.extra} - offered:
        offered |= missing
    terms += [term for term in offered if not table.is_stratum(term)]
    terms += [
        term
        for term in kept - set(terms)
        if basis.is_curve(term) and term.order <= (max_order or 99)
    ]
    if outside := kept - set(terms):
        raise ValueError(
            f"keep= holds {listing(basis.sort(outside))}, so 0 models of "
            f"max_order={max_order} have it. Raise max_order=, or keep less."
        )
    held = set(kept)
    if kind.holds_parents:
        held.update(filter(basis.is_held, terms))
        for term in reversed(basis.sort(terms)):
            if term in held:
                held.update(
                    parent for parent in basis.parents(term) if not table.is_stratum(parent)
                )
    spanned = _spanned(table, held)
    terms = basis.sort(term for term in terms if term not in spanned)
    dropped = [term for term in _unidentified(table, terms) if term not in held]
    return kind(
        Scope(table, [t for t in terms if t not in dropped], held, dropped, chosen, spanned),
        model_prior,
    )


def affordable_order(table: Table, most: int = _SATURATED) -> int:
    """The most factors in a term by default, or 0 for any number.

    Pairs are always weighed, triples if all the terms so far have at most 2,500 parameters, and
    each higher order if they have at most `most`. With numeric covariates, triples are the limit.
    """
    cells = table.cells
    if cells.study and not cells.study.is_tabular(cells.levels):
        width = sum(term.dimension for term in islice(table.decomposition.terms(3), _CROSSED + 1))
        return 2 + (width <= _CROSSED)
    if table.decomposition.size <= most:
        return 0
    for order in range(3, len(table.factors) + 1):
        terms = (t for t in table.decomposition.terms(order) if not table.is_stratum(t))
        limit = max(most, _TRIPLES) if order == 3 else most
        if any(width > limit for width in accumulate(term.dimension for term in terms)):
            return order - 1
    return 0


def listed_space(table: Table, formulas: Any, model_prior: ModelPrior) -> Listed:
    if not isinstance(formulas, Iterable):
        raise TypeError(
            f"space= takes one of {listing(SPACES)}, a list of formulas, or a mapping from name to "
            f"pm.Model, not {formulas!r}."
        )
    models: dict[frozenset[Term], str] = {}
    for formula in formulas:
        terms = frozenset(free_terms(table, formula, "space="))
        if terms in models:
            raise ValueError(
                f"space= lists one model twice, as {models[terms]!r} and as {formula!r}, which "
                "would double its prior weight. Leave one out."
            )
        models[terms] = formula
    if not models:
        raise ValueError("space= is empty: it has 0 models. List some, or use 'hierarchical'.")
    return Listed(table, {formula: set(terms) for terms, formula in models.items()}, model_prior)


def free_terms(table: Table, formula: str, argument: str = "formula") -> list[Term]:
    """A formula's terms, apart from those that the strata absorb."""
    terms = (parse_regression if table.cells.study else parse)(
        formula, table.decomposition, argument
    )
    return [term for term in terms if not table.is_stratum(term)]


def _spanned(table: Table, held: set[Term]) -> list[Term]:
    """The covariates that add nothing to the held terms and the strata."""
    basis = table.decomposition
    if not (offered := [term for term in basis.covariates if term not in held]):
        return []
    terms = [*basis.sort(held), *offered]
    model = Model.of(table, terms, NormalPrior(), held)
    gram, lower = gram_within_strata(model, model.cells.possible), model.term_of < len(held)
    ranks = [
        rank(gram[np.ix_(used, used)])
        for used in (lower | (model.term_of == t) for t in range(len(held) - 1, len(terms)))
    ]
    return [term for term, found in zip(offered, ranks[1:], strict=True) if found == ranks[0]]


def _unidentified(table: Table, terms: list[Term]) -> list[Term]:
    pairs = untestable_pairs(table.cells)
    assumed = np.array([any(pair <= term.factors for pair in pairs) for term in terms], bool)
    if table.cells.observed.all():
        return [terms[t] for t in np.flatnonzero(assumed)]
    position = {term: t for t, term in enumerate(terms)}
    ancestry = np.eye(len(terms), dtype=bool)
    for t, term in enumerate(terms):
        parents = [position[p] for p in table.decomposition.parents(term) if p in position]
        ancestry[t] |= ancestry[parents].any(axis=0)
    blind = uninformed_terms(Model.of(table, terms, NormalPrior(), ()), ancestry)
    return [terms[t] for t in np.flatnonzero(blind | assumed)]
