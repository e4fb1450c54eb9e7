"""`average` for a table of many areas: when it applies, and which terms it weighs."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import xarray as xr

from ..errors import check_count
from ..infer.assemble import check_size
from ..infer.averaged import Weighed, result
from ..infer.outcome import Run
from ..limits import MAX_AREA_PARAMETERS, MAX_AREAS, MAX_SHARED_PARAMETERS
from ..model.likelihoods.composed import likelihood_of
from ..model.model import Model
from ..model.predictors.extended import predictor_of
from ..model.priors.adaptive import AdaptivePrior
from ..model.priors.invariant import TermPrior
from ..model.spaces.scope import free_terms
from ..model.spaces.space import Hierarchical, ModelPrior, Scope
from ..table.table import Table
from ..terms.levels import Nominal
from ..terms.term import Term
from .chains import draw
from .layout import Layout

METHOD, TARGET_MCSE = "multilevel", 0.02
MANY_LEVELS = 30

_SHARED, _OWN = 100, 2500  # parameters, up to which terms above the pairs are weighed by default


def area_of(table: Table) -> str:
    return table.factors[table.shape.index(max(table.shape))]


def obstacle(
    table: Table, space: Any, prior: TermPrior, model_prior: ModelPrior, max_order: int | None
) -> str:
    """What the method needs and this request lacks, if anything."""
    cells, area, sizes = table.cells, area_of(table), sorted([1, *table.shape])
    nominal = any(area in key and not isinstance(s, Nominal) for key, s in table.symmetry.items())
    if not cells.grid.listed or nominal or not 1 < sizes[-2] < MANY_LEVELS <= sizes[-1]:
        return f"one nominal factor of {MANY_LEVELS} levels or more, and a few smaller ones"
    covariates, design = table.decomposition.covariates, cells.design
    needs = {
        f"at most {MAX_AREAS:,} areas": sizes[-1] <= MAX_AREAS,
        "the default space=": isinstance(space, str) and space == "hierarchical",
        "a max_order= of 2 or more": max_order != 1,
        "an AdaptivePrior": isinstance(prior, AdaptivePrior),
        "a model_prior= that is no function": not callable(model_prior),
        "no missing or misclassified answers": not cells.partial,
        "no exposure, and every cell observed": cells.observed.all() and not cells.has_exposure,
        f"no margin fixed but that of {area}": len(cells.strata) == 1 or cells.fixed == (area,),
        "no clusters or replicates": not design or not len(design.noise),
        f"covariates that depend on {area} alone": all(c.factors == {area} for c in covariates),
    }
    return next((need for need, met in needs.items() if not met), "")


def average_areas(
    table: Table,
    keep: str | None,
    max_order: int | None,
    prior: TermPrior,
    model_prior: ModelPrior,
    pairs: bool,
    run: Run,
) -> xr.DataTree:
    """With `pairs`, the estimates are from the models that hold every pair."""
    scope = _scope(table, area := area_of(table), keep, max_order)
    terms = scope.terms
    check_size(run.chains * run.draws, sum(term.dimension for term in terms))
    predictor = predictor_of(table, terms, scope.held, MAX_AREA_PARAMETERS)
    model = Model(terms, predictor, likelihood_of(table.cells), prior.resolve(table, terms))
    layout = Layout(table, area, model)

    def weigh(scope: Scope, run: Run) -> Weighed:
        space = Hierarchical(scope, model_prior)
        return Weighed(space, draw(layout, space, run), METHOD, run)

    whole, held = weigh(scope, run), scope.held | {term for term in terms if term.order <= 2}
    if not pairs or whole.included[:, [term in held for term in terms]].all():
        return result(model, whole, whole if pairs else None)
    return result(model, whole, weigh(replace(scope, held=held), replace(run, target_mcse=1)))


def _scope(table: Table, area: str, keep: str | None, max_order: int | None) -> Scope:
    """Every model lets each covariate act on each factor."""
    basis = table.decomposition
    kept = set() if keep is None else set(free_terms(table, keep, "keep="))
    most = len(table.factors) if max_order is None else check_count(max_order, "max_order")
    every = [term for term in basis.terms(most) if not table.is_stratum(term)]
    shared = [term for term in every if area not in term.factors]
    own = [term for term in every if area in term.factors]
    if max_order is None:
        shared, own = _affordable(shared, _SHARED), _affordable(own, _OWN)
    mains = [term for term in shared if term.order == 1]
    crossed = {basis.term(basis.index(t), c.extra) for c in basis.covariates for t in mains}
    held = crossed | {term for term in [*mains, *own] if basis.is_held(term)} | set(mains)
    while kept:
        if (term := kept.pop()).multiplies or (
            term.extra and any(area in p.factors for p in term.parts[1:])
        ):
            raise ValueError(f"method={METHOD!r} cannot hold {term}. Use another method=.")
        if not table.is_stratum(term) and not (term.extra and len(term.parts) == 1):
            held.add(term)
            kept.update(basis.parents(term))
    terms = basis.sort({*shared, *own, *held})
    terms = [
        t
        for t in terms
        if t.extra or all(p in terms or table.is_stratum(p) for p in basis.parents(t))
    ]
    if (width := sum(t.dimension for t in terms if t.extra or area not in t.factors)) > (
        MAX_SHARED_PARAMETERS
    ):
        raise ValueError(
            f"The areas share {width:,} parameters; the limit is {MAX_SHARED_PARAMETERS:,}. Use "
            "fewer factors, levels or regions, or set max_order=2."
        )
    order = max(term.order for term in terms if area in term.factors)
    return Scope(table, terms, held, (), order * (max_order is None and order < most))


def _affordable(terms: list[Term], most: int) -> list[Term]:
    """The pairs, and each higher order while all of them have at most so many parameters."""
    terms = sorted(terms, key=lambda term: term.order)
    widths = accumulate(term.dimension for term in terms)
    beyond = [term.order for term, width in zip(terms, widths, strict=True) if width > most]
    return [term for term in terms if term.order < max([3, *beyond[:1]]) or not beyond]
