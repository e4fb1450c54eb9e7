"""Orthonormal coefficients as the contrasts that a reader knows from a regression."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import prod

import numpy as np
import pandas as pd
from scipy.linalg import orth

from ..arrays import Floats, Ints
from ..table.cells import Cells
from ..table.reference import reference_level
from ..terms.term import Part, Term, term_of
from .parts import Predictor

type Coding = tuple[list[str], Floats]  # labels, and a row of weights for each
type Reading = tuple[dict[str, str], Floats]  # the same, with where each label is read

_ROUNDING = 1e-9
AVERAGED, AT_REFERENCE = "averaged over the sample", "at the reference levels"


def readable(
    cells: Cells,
    terms: Sequence[Term],
    predictor: Predictor,
    reference: Mapping[str, int] | None = None,
) -> Coding:
    """`Predictor.reading` for one model, which is R's."""
    base = {f: reference_level(cells, f) for f in cells.factors} | dict(reference or {})
    labels, matrix = predictor.reading(cells, terms, base, averaged=False)
    return list(labels), matrix


def contrasts(
    cells: Cells,
    terms: Sequence[Term],
    rows: Callable[[Ints], Floats],
    base: Mapping[str, int],
    sums: Callable[[Floats], Floats] | None,
    least: int,
) -> Reading:
    """For terms of factors alone. `rows` gives rows of their design matrix.

    Given `sums`, which multiplies by its transpose, terms of order `least` or more are averaged.
    """
    owner = term_of(terms)
    labels, matrix = dict[str, str](), np.zeros((len(owner), len(owner)))
    for t, term in enumerate(terms):
        if not term.dimension:
            continue
        groups = [[f for f in cells.factors if f in part.factors] for part in term.parts]
        factors = [f for group in groups for f in group]
        design = rows(_margin_cells(cells, factors, base))
        sizes = [np.prod([len(cells.levels[f]) for f in group]) for group in groups]
        own = design[:, owner == t].reshape(*sizes, -1)
        vectors = [np.moveaxis(own, i, 0).reshape(size, -1) for i, size in enumerate(sizes)]
        sides = list(zip(term.parts, groups, vectors, strict=True))
        codings = [code_part(part, cells, group, each, base) for part, group, each in sides]
        if sums and term.order >= least and sum(varying := [varies(u, term) for u in terms]) > 1:
            above, where = np.array(varying)[owner], AVERAGED
            weights = [
                fitted_line(part, plain, each, _sample(cells, group).sum(axis=1))
                for (part, group, each), (_, plain) in zip(sides, codings, strict=True)
            ]
            shares = _sample(cells, factors).sum(axis=0) / cells.adjusted.sum()
            back = np.argsort(_by_margin(cells, factors), axis=None)
            block = np.array([sums(np.outer(row, shares).take(back)) for row in _kron(weights)])
        else:
            above = np.array([_extends(other, term, cells) for other in terms])[owner]
            where = AT_REFERENCE if above.sum() > term.dimension else ""
            block = _kron([plain for _, plain in codings]) @ design
        matrix[np.ix_(owner == t, above)] = block[:, above]
        labels |= dict.fromkeys(map(" × ".join, product(*(names for names, _ in codings))), where)
    return labels, matrix


def _kron(matrices: list[Floats]) -> Floats:
    whole: np.ndarray = np.ones((1, 1))
    for each in matrices:
        whole = np.kron(whole, each)
    return whole


def _by_margin(cells: Cells, factors: list[str]) -> Ints:
    """The cells, with a row for each cell of a margin."""
    axes = [cells.factors.index(factor) for factor in factors]
    places = np.moveaxis(np.arange(len(cells.counts)).reshape(cells.shape), axes, range(len(axes)))
    return places.reshape(prod(places.shape[: len(axes)]), -1)


def _sample(cells: Cells, factors: list[str]) -> Floats:
    return cells.adjusted[_by_margin(cells, factors)]


def _is_trend(part: Part) -> bool:
    return [part.label] == [f"{factor}[1]" for factor in part.factors]


def fitted_line(part: Part, weights: Floats, vectors: Floats, sizes: Floats) -> Floats:
    """For a trend, the weights of its least-squares slope when its levels have these sizes."""
    if not _is_trend(part):
        return weights
    scores = orth(vectors, _ROUNDING)[:, 0]
    tilts = (sizes + _ROUNDING) * (scores - np.average(scores, weights=sizes + _ROUNDING))
    return np.outer(weights @ scores, tilts / (tilts @ scores))


def varies(other: Term, term: Term) -> bool:
    """Whether one term is the other, makes it vary with further factors, or bends its trends."""
    return all(
        part in other.parts
        or (_is_trend(part) and any(p.label.startswith(part.label[:-2]) for p in other.parts))
        for part in term.parts
    )


def is_nominal(part: Part, cells: Cells) -> bool:
    return part.label in cells.factors


def _extends(other: Term, term: Term, cells: Cells) -> bool:
    """Whether one term is the other, or its interaction with nominal factors."""
    further = set(other.parts) - set(term.parts)
    return set(term.parts) <= set(other.parts) and all(is_nominal(p, cells) for p in further)


def _margin_cells(cells: Cells, factors: list[str], base: Mapping[str, int]) -> Ints:
    """The cells in which only these factors leave their reference levels."""
    axes = [axis.ravel() for axis in np.indices([len(cells.levels[f]) for f in factors])]
    at = dict(base) | dict(zip(factors, axes, strict=True))
    return np.atleast_1d(np.ravel_multi_index([at[f] for f in cells.factors], cells.shape))


def code_part(
    part: Part, cells: Cells, factors: list[str], vectors: Floats, base: Mapping[str, int]
) -> Coding:
    """Contrasts of the cells of a part's factors, as many as the rank of its `vectors`."""
    levels = [cells.levels[factor] for factor in factors]
    shape, unit = [len(each) for each in levels], np.eye(len(vectors))
    names = [", ".join(map(str, cell)) for cell in product(*levels)]
    names = names if len(factors) == 1 else [f"({name})" for name in names]
    first = int(np.ravel_multi_index([base[factor] for factor in factors], shape))
    basis = orth(vectors, _ROUNDING)
    if is_nominal(part, cells):
        chosen = [cell for cell in range(len(names)) if cell != first]
    elif basis.shape[1] > 1:
        chosen = independent(basis - basis[first])
    elif slope := _slope(basis[:, 0].reshape(shape), levels):
        return [f"{part.label}: per {slope[0]}"], basis.T * slope[1]
    else:
        last = np.flatnonzero(abs(basis) > _ROUNDING)[-1]  # which sets the sign
        values = (basis[:, 0] * np.sign(basis[last, 0])).round(9)
        chosen, first = [int(values.argmax())], int(values.argmin())
    labels = [f"{part.label}: {names[cell]} vs {names[first]}" for cell in chosen]
    return labels, unit[chosen] - unit[first]


def _slope(values: Floats, levels: list[pd.Index]) -> tuple[str, float] | None:
    """If the values are linear in each factor: per what, and by how much they change."""
    for per in ("unit", "step"):
        if per == "unit" and not all(each.dtype.kind in "if" for each in levels):
            continue
        slopes = values
        for each in levels:
            scores = each.to_numpy(float) if per == "unit" else np.arange(len(each))
            slopes = np.diff(np.moveaxis(slopes, 0, -1)) / np.diff(scores)
        if np.ptp(slopes) < 1e-6 * abs(slopes).max() and abs(slopes).max() > 1e-13:
            return per, float(slopes.mean())
    return None


def independent(rows: Floats) -> list[int]:
    """The first rows that span them all, by Gram and Schmidt."""
    rest, chosen = rows.copy(), []
    for i in range(len(rest)):
        if (length := np.linalg.norm(rest[i])) > 1e-7:
            rest -= np.outer(rest @ rest[i], rest[i]) / length**2
            chosen.append(i)
    return chosen
