"""From the arguments of `average` to a space of models."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import listing, unknown
from ..kernels.rank import Identification
from ..model.graphs import Decomposable, Graphical
from ..model.spaces import Hierarchical, Invariant, Listed, ModelPrior, Scope, Space
from ..table.table import Table
from ..terms.basis import check_parameters
from ..terms.formula import parse
from ..terms.term import Term
from ..workers import check_count

SPACES: dict[str, type[Space]] = {
    "hierarchical": Hierarchical,
    "graphical": Graphical,
    "decomposable": Decomposable,
    "all": Invariant,
}

NARROW = "Narrow the space with max_order=, or use fewer factors or levels."


def named_space(
    table: Table, name: str, keep: str | None, max_order: int | None, model_prior: ModelPrior
) -> Space:
    if name not in SPACES:
        raise unknown("space", name, SPACES)
    kind, basis = SPACES[name], table.decomposition
    if max_order is not None:
        check_count(max_order, "max_order")
    terms, width = [], 0
    for term in basis.terms(max_order):
        if not table.is_stratum(term):
            terms.append(term)
            check_parameters(width := width + term.dimension, NARROW)

    kept = set() if keep is None else _free_terms(table, keep, "keep=")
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
    terms = basis.sort(terms)
    dropped = _unidentified_terms(table, terms, held) if table.cells.hidden.any() else set()
    labels = [term.label for term in basis.sort(dropped)]
    return kind(Scope(table, [t for t in terms if t not in dropped], held, labels), model_prior)


def listed_space(table: Table, formulas: Any, model_prior: ModelPrior) -> Listed:
    if not isinstance(formulas, Iterable):
        raise TypeError(
            f"space= takes one of {listing(SPACES)}, a list of formulas, or a mapping from name to "
            f"pm.Model, not {formulas!r}."
        )
    models: dict[frozenset[Term], str] = {}
    for formula in formulas:
        terms = frozenset(_free_terms(table, formula, "space="))
        if terms in models:
            raise ValueError(
                f"space= lists one model twice, as {models[terms]!r} and as {formula!r}, which "
                "would double its prior weight. Leave one out."
            )
        models[terms] = formula
    if not models:
        raise ValueError("space= is empty: it has 0 models. List some, or use 'hierarchical'.")
    return Listed(table, {formula: set(terms) for terms, formula in models.items()}, model_prior)


def _free_terms(table: Table, formula: str, argument: str) -> set[Term]:
    return {t for t in parse(formula, table.decomposition, argument) if not table.is_stratum(t)}


def _unidentified_terms(table: Table, terms: list[Term], held: set[Term]) -> set[Term]:
    """Terms that, beyond their parents, move only hidden cells, and the terms that need those.

    A term that the observed cells identify in part stays, or their associations would be lost.
    """
    basis = table.decomposition
    identification = Identification(table.cells, basis.design(terms))
    position = {term: t for t, term in enumerate(terms)}
    lineage = np.eye(len(terms), dtype=bool)  # each term with its ancestors
    for t, term in enumerate(terms):
        lineage[t] |= lineage[[position[p] for p in basis.parents(term) if p in position]].any(
            axis=0
        )
    owner = np.repeat(np.arange(len(terms)), [term.dimension for term in terms])

    safe, blind = np.zeros((2, len(terms)), bool)
    for t in reversed(range(len(terms))):
        if safe[t] or terms[t] in held:
            continue
        observed, possible = identification.ranks(lineage[t, owner])
        if observed == possible:
            safe |= lineage[t]
        else:
            before = identification.ranks(lineage[t, owner] & (owner != t))
            blind[t] = observed == before[0] and possible > before[1]
    return {terms[t] for t in np.flatnonzero(lineage[:, blind].any(axis=1))} - held
