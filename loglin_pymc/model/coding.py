"""Orthonormal coefficients as the contrasts that a reader knows from a regression."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import permutations, product

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.sparse import lil_array

from ..arrays import Floats, Ints
from ..table.cells import Cells
from ..terms.term import Part, Term, term_of
from .extended import Extended
from .pairwise import Pairwise
from .parts import Predictor
from .reference import reference_level
from .summands import Slopes, Strengths

type Coding = tuple[list[str], Floats]  # labels, and a row of weights for each

_ROUNDING = 1e-9


def readable(
    cells: Cells,
    terms: Sequence[Term],
    predictor: Predictor,
    reference: Mapping[str, int] | None = None,
) -> Coding:
    """Labels, and the matrix that turns β into those contrasts. An rc term has none.

    As under R's default contrasts, a term is read at the reference level of the nominal factors
    that it interacts with. It is read at the mean of the others, and of any covariate.
    """
    base = {f: reference_level(cells, f) for f in cells.factors} | dict(reference or {})
    if not isinstance(predictor, Extended):
        return _contrasts(cells, terms, predictor.rows, base)
    owner, kronecker = term_of(terms), predictor.base
    plain = [terms[t] for t in np.unique(owner[predictor.plain])]
    labels, own = _contrasts(cells, plain, kronecker.rows, base)
    raw = np.eye(len(owner))[predictor.plain]  # the coefficients of T beside whole covariates
    families, codings = dict[Part, list[Slopes]](), list[Coding]()
    for each in predictor.summands:
        term = terms[owner[each.own]]
        if isinstance(each, Slopes):
            raw[:, each.linear] -= np.array(
                [kronecker.coefficients(v[each.row]) for v in each.lower]
            ).T
            families.setdefault(term.parts[0], []).append(each)
        elif isinstance(each, Strengths):
            codings.append(_log_strengths(cells, term, each, base, len(owner)))
    slopes = [_slopes(cells, terms, family, base) for family in families.values()]
    codings = [(labels, own @ raw), *slopes, *codings]
    return [name for names, _ in codings for name in names], np.vstack([m for _, m in codings])


def readable_pairs(
    cells: Cells, terms: Sequence[Term], predictor: Pairwise, reference: Mapping[str, int]
) -> Coding:
    """The same for a table that has no cells. Its matrix is sparse."""
    base, ends = (
        dict.fromkeys(cells.factors, 0) | dict(reference),
        np.cumsum([0, *(t.dimension for t in terms)]),
    )
    features = predictor.mixing @ predictor.dummies(np.array([[*base.values()]], np.int8))
    mains = {term.parts[0]: t for t, term in enumerate(terms) if term.order == 1}
    codings, at_base = {}, {}
    for part, t in mains.items():
        (factor,), own = part.factors, predictor.left[ends[t] : ends[t + 1]]
        codes = np.outer(range(len(cells.levels[factor])), np.equal(cells.factors, factor))
        vectors = (predictor.mixing[own] @ predictor.dummies(codes)).T
        names, weights = _code(part, cells, [factor], vectors, base)
        codings[part], at_base[part] = (names, weights @ vectors), features[own].T
    labels, matrix = list[str](), lil_array((ends[-1], ends[-1]))
    for t, term in enumerate(terms):
        names, blocks = zip(*(codings[part] for part in term.parts), strict=True)
        labels += map(" × ".join, product(*names))
        matrix[ends[t] : ends[t + 1], ends[t] : ends[t + 1]] = reduce(np.kron, blocks)
        for held, part in permutations(term.parts, 2):
            if _is_nominal(held, cells):
                block = reduce(
                    np.kron, (at_base[p] if p == held else codings[p][1] for p in term.parts)
                )
                matrix[ends[mains[part]] : ends[mains[part] + 1], ends[t] : ends[t + 1]] = block
    return labels, matrix.tocsr()


def _slopes(
    cells: Cells, terms: Sequence[Term], family: list[Slopes], base: Mapping[str, int]
) -> Coding:
    """A covariate's effects, and their contrasts over the factors that it is crossed with."""
    owner, first = term_of(terms), family[0]
    whole = [terms[owner[each.own]] for each in family]
    crossed = [Term(t.parts[1:], len(s.crossed)) for t, s in zip(whole, family, strict=True)]
    names, contrasts = _contrasts(
        cells, crossed, lambda at: np.hstack([s.crossed.T[s.row[at]] for s in family]), base
    )
    columns = np.hstack([each.linear.reshape(len(first.effects), -1) for each in family])
    matrix = np.zeros((columns.size, len(owner)))
    matrix[:, columns.T.ravel()] = np.kron(contrasts, first.effects)
    effects = [f"{whole[0].parts[0].label}: {label}" for label in first.labels]
    return [effect + f" × {name}" * bool(name) for name in names for effect in effects], matrix


def _log_strengths(
    cells: Cells, term: Term, strengths: Strengths, base: Mapping[str, int], width: int
) -> Coding:
    factors = strengths.factors(cells)
    names = [", ".join(map(str, cell)) for cell in product(*(cells.levels[f] for f in factors))]
    first = strengths.column[np.ravel_multi_index([base[f] for f in cells.factors], cells.shape)]
    differences = strengths.layers.T - strengths.layers[:, first]
    chosen = _independent(differences / abs(differences).max())
    matrix = np.zeros((len(chosen), width))
    matrix[:, strengths.nonlinear] = differences[chosen]
    return [f"{term}: log strength, {names[c]} vs {names[first]}" for c in chosen], matrix


def _contrasts(
    cells: Cells, terms: Sequence[Term], rows: Callable[[Ints], Floats], base: Mapping[str, int]
) -> Coding:
    """For terms of factors alone. `rows` gives rows of their design matrix."""
    owner = term_of(terms)
    labels, matrix = list[str](), np.zeros((len(owner), len(owner)))
    for t, term in enumerate(terms):
        if not term.dimension:
            continue
        groups = [[f for f in cells.factors if f in part.factors] for part in term.parts]
        design = rows(_margin_cells(cells, [f for group in groups for f in group], base))
        sizes = [np.prod([len(cells.levels[f]) for f in group]) for group in groups]
        own = design[:, owner == t].reshape(*sizes, -1)
        codings = [
            _code(part, cells, group, np.moveaxis(own, i, 0).reshape(sizes[i], -1), base)
            for i, (part, group) in enumerate(zip(term.parts, groups, strict=True))
        ]
        above = np.array([_extends(other, term, cells) for other in terms])[owner]
        weights: np.ndarray = np.ones((1, 1))
        for _, each in codings:
            weights = np.kron(weights, each)
        matrix[np.ix_(owner == t, above)] = weights @ design[:, above]
        labels += map(" × ".join, product(*(names for names, _ in codings)))
    return labels, matrix


def _is_nominal(part: Part, cells: Cells) -> bool:
    return part.label in cells.factors


def _extends(other: Term, term: Term, cells: Cells) -> bool:
    """Whether one term is the other, or its interaction with nominal factors."""
    further = set(other.parts) - set(term.parts)
    return set(term.parts) <= set(other.parts) and all(_is_nominal(p, cells) for p in further)


def _margin_cells(cells: Cells, factors: list[str], base: Mapping[str, int]) -> Ints:
    """The cells in which only these factors leave their reference levels."""
    axes = [axis.ravel() for axis in np.indices([len(cells.levels[f]) for f in factors])]
    at = dict(base) | dict(zip(factors, axes, strict=True))
    return np.atleast_1d(np.ravel_multi_index([at[f] for f in cells.factors], cells.shape))


def _code(
    part: Part, cells: Cells, factors: list[str], vectors: Floats, base: Mapping[str, int]
) -> Coding:
    """Contrasts of the cells of a part's factors, as many as the rank of its `vectors`."""
    levels = [cells.levels[factor] for factor in factors]
    shape, unit = [len(each) for each in levels], np.eye(len(vectors))
    names = [", ".join(map(str, cell)) for cell in product(*levels)]
    names = names if len(factors) == 1 else [f"({name})" for name in names]
    first = int(np.ravel_multi_index([base[factor] for factor in factors], shape))
    basis = orth(vectors, _ROUNDING)
    if _is_nominal(part, cells):
        chosen = [cell for cell in range(len(names)) if cell != first]
    elif basis.shape[1] > 1:
        chosen = _independent(basis - basis[first])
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


def _independent(rows: Floats) -> list[int]:
    """The first rows that span them all, by Gram and Schmidt."""
    rest, chosen = rows.copy(), []
    for i in range(len(rest)):
        if (length := np.linalg.norm(rest[i])) > 1e-7:
            rest -= np.outer(rest @ rest[i], rest[i]) / length**2
            chosen.append(i)
    return chosen
