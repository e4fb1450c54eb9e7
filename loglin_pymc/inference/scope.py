"""From the arguments of `average` to a space of models."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..beliefs.graphs import Decomposable, Graphical
from ..beliefs.spaces import Hierarchical, Invariant, Listed, ModelPrior, Scope, Space
from ..errors import listing, unknown
from ..kernels.rank import unidentified
from ..structure.basis import Term, check_parameters
from ..structure.formula import parse
from ..structure.table import Table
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
            check_parameters(width := width + basis.dimension(term), NARROW)

    kept = set() if keep is None else _free_terms(table, keep, "keep=")
    if outside := kept - set(terms):
        raise ValueError(
            f"keep= holds {listing(map(basis.label, basis.sort(outside)))}, so 0 models of "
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
    dropped = _unidentified_terms(table, terms, held, kept) if table.cells.hidden.any() else set()
    labels = [basis.label(term) for term in basis.sort(dropped)]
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


def _unidentified_terms(
    table: Table, terms: list[Term], held: set[Term], kept: set[Term]
) -> set[Term]:
    """Drop the highest terms that leave a hidden cell to the prior, until none does."""
    basis, dropped = table.decomposition, set[Term]()
    while True:
        left = [term for term in terms if term not in dropped]
        owner = np.repeat(np.arange(len(left)), [basis.dimension(term) for term in left])
        guilty = {left[t] for t in owner[unidentified(table.cells, basis.design(left))]}
        highest = guilty - {parent for term in guilty for parent in basis.parents(term)}
        if stuck := (highest & held) - kept if highest <= held else None:
            raise ValueError(
                f"The observed cells cannot identify {listing(sorted(map(basis.label, stuck)))}, "
                "so the prior alone would set the unobserved counts. Observe some cell of every "
                "level, or name the term in keep= to accept that."
            )
        if highest <= held:
            return dropped
        dropped |= highest - held
        for term in left:
            if dropped.intersection(basis.parents(term)) and term not in held:
                dropped.add(term)
