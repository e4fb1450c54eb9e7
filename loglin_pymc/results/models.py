"""The posterior over models, over terms, and over the links between factors."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from itertools import combinations, compress

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints
from ..docstrings import documented
from ..errors import check_count
from ..limits import chunks
from ..table.cells import Cells
from ..terms.term import Part, Term, term_of
from .posterior import Posterior, Result

DECISIVE = 10  # a Bayes factor
PROBABLE = 0.75  # the probability that a verdict needs as well, as that allows for multiplicity


@documented
def model_probabilities(idata: Result) -> pd.DataFrame:
    """The probability of each model, best first.

    Returns
    -------
    pandas.DataFrame
        `probability` and its `mcse`, indexed by a formula that the factories accept, or by the name
        that the model was given. The result of a single model has one row.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.model_probabilities(idata).index[0]
    'B + A:B'
    """
    posterior = Posterior.of(idata)
    models = posterior.models
    order = _ranked(posterior)
    if "name" in models:
        names = models["name"].values[order].tolist()
    else:
        terms = np.array([term.formula for term in posterior.terms], object)
        names = [" + ".join(terms[row]) or "1" for row in models["has_term"].values[order]]
    columns = {name: models[name].values[order] for name in ("probability", "mcse")}
    return pd.DataFrame(columns, pd.Index(names, name="model"))


def _ranked(posterior: Posterior) -> Ints:
    """The models that were weighed, best first. Any others are those of the estimates alone."""
    weighed = posterior.models["probability"].values[: posterior.attrs.get("models_visited")]
    return np.argsort(-weighed, kind="stable")


@documented
def best_models(idata: Result, top: int = 10) -> pd.DataFrame:
    """The first rows of `model_probabilities`, with formulas as short as `A*B + C`.

    Parameters
    ----------
    top
        The number of models.

    Returns
    -------
    pandas.DataFrame
        `probability`, `mcse` and each model's `terms`. `.attrs["rest"]` is the probability of all
        the other models, and `.attrs["others"]` their number.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.best_models(idata, top=1)["terms"].to_dict()
    {'A*B': ('B', 'A:B')}
    """
    posterior = Posterior.of(idata)
    models, probability = posterior.models, posterior.models["probability"].values
    best, rest = np.split(_ranked(posterior), [check_count(top, "top")])
    chosen = [list(compress(posterior.terms, row)) for row in models["has_term"].values[best]]
    if "name" in models:
        names = models["name"].values[best].tolist()
    else:
        names = [_generating_class(terms, posterior.cells) for terms in chosen]
    frame = pd.DataFrame(
        {
            "probability": probability[best],
            "mcse": models["mcse"].values[best],
            "terms": [tuple(term.label for term in terms) for terms in chosen],
        },
        pd.Index(names, name="model"),
    )
    frame.attrs = {"rest": float(probability[rest].sum()), "others": len(rest)}
    return frame


def _generating_class(terms: list[Term], cells: Cells) -> str:
    """Write `A*B` wherever all that it expands to is in the model or in the fixed margin."""
    products = dict.fromkeys(term.parts for term in terms)

    def is_fixed(part: Part) -> bool:
        return part.factors <= set(cells.fixed or ())

    @cache
    def is_closed(parts: tuple[Part, ...]) -> bool:
        return all(map(is_fixed, parts)) or (
            parts in products and all(map(is_closed, combinations(parts, len(parts) - 1)))
        )

    implied = {low for p in products if is_closed(p) for low in combinations(p, len(p) - 1)}
    written = [
        ("*" if is_closed(parts) else ":").join(part.formula for part in parts)
        for parts in sorted(products, key=len, reverse=True)
        if parts not in implied
    ]
    return " + ".join(written) or "1"


@documented
def inclusion_probabilities(idata: Result) -> pd.DataFrame:
    """The evidence for each term. One that every model has is listed, and stratum terms are not.

    Returns
    -------
    pandas.DataFrame
        The `probability` that the term is in the model, its `mcse`, its `prior` probability, and
        `bayes_factor`. That is the term's own evidence, among the models that have its parents,
        and noise elsewhere in the table does not lower it. It is NaN for a term that the prior
        left in no doubt, or whose parents the draws seldom had.
        `.attrs["unidentified"]` names the terms left out as the data hold no information on them,
        and `.attrs["spanned"]` the covariates left out as the terms in every model span them.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.inclusion_probabilities(idata)["probability"].round(2).to_dict()
    {'B': 1.0, 'A:B': 1.0}
    """
    posterior = Posterior.of(idata)
    models = posterior.models
    frame = term_evidence(posterior).drop(columns="verdict")
    frame.insert(1, "mcse", models["inclusion_mcse"].values)
    frame.index = pd.Index(models["term"].values.tolist(), name="term")
    frame.attrs["unidentified"] = models["unidentified"].values.tolist()
    frame.attrs["spanned"] = models["spanned"].values.tolist() if "spanned" in models else []
    return frame


@documented
def associations(idata: Result) -> pd.DataFrame:
    """The evidence that each pair of factors is linked, given all the others.

    Returns
    -------
    pandas.DataFrame
        A row for each pair, the most probable and then the strongest first. `probability` is that
        of a model with some term that links the pair, and has the `mcse`, `prior` and
        `bayes_factor` of `inclusion_probabilities`. `strength` is the root mean square that those
        terms add to a log mean. `certain` marks the pairs on which all the models agree by
        construction, and `fixed` those whose margin the design fixed. `verdict` is "found" for a
        Bayes factor above 10 with a probability above ¾, "absent" for one below 1/10 with a
        probability below ¼, and otherwise "undecided", as it is if no unit answered both. For a
        pair that is certain it is "fixed", "assumed" or "left out".

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> ll.associations(idata)["verdict"].to_dict()
    {('A', 'B'): 'found'}
    """
    posterior = Posterior.of(idata)
    cells = posterior.cells
    pairs = list(combinations([f for f in cells.factors if len(cells.levels[f]) > 1], 2))
    links = interacting(posterior, pairs)
    frame = link_evidence(posterior, pairs, links)
    frame.index = pd.MultiIndex.from_tuples(pairs, names=["a", "b"])
    given = cells.study.predictors(cells.levels) if cells.study and cells.fixed else ()
    fixed = np.array(
        [set(pair) <= set(cells.fixed or ()) or set(pair) <= set(given) for pair in pairs], bool
    )
    frame.loc[fixed] = 1.0, 1.0, np.nan, "fixed"
    certain = frame["verdict"].isin(["fixed", "assumed", "left out"])
    frame.loc[~certain & frame.index.isin(never_together(cells)), "verdict"] = "undecided"
    frame.insert(1, "mcse", np.where(certain, 0, _errors(posterior, links)))
    strength = np.sqrt(_mean_squares(posterior, pairs, links))
    frame = frame.assign(strength=strength, certain=certain, fixed=fixed)
    return frame.iloc[np.lexsort([-frame["strength"], -frame["probability"].round(2)])]


def never_together(cells: Cells) -> list[tuple[str, str]]:
    """The pairs of observed factors that no unit answered both of."""
    if not cells.partial:
        return []
    factors, together = cells.factors[: -1 if cells.latent else None], cells.observations.together
    pairs = combinations(enumerate(factors), 2)
    return [(a, b) for (i, a), (j, b) in pairs if not together[i, j]]


def interacting(posterior: Posterior, groups: Sequence[Collection[str]]) -> Bools:
    """By term and group of factors: whether the term makes them all interact."""
    columns = defaultdict(list)
    for g, group in enumerate(groups):
        columns[frozenset(group)].append(g)
    sizes, found = set(map(len, columns)), np.zeros((len(posterior.terms), len(groups)), bool)
    for t, term in enumerate(posterior.terms):
        within = (frozenset(s) for each in term.span for k in sizes for s in combinations(each, k))
        found[t, [g for group in within for g in columns.get(group, ())]] = True
    return found


def having_any(posterior: Posterior, sets: Bools) -> Bools:
    """By draw from all the models, and column's set of terms: whether the draw has any."""
    return posterior.mixture.rows("included").astype(bool) @ csr_array(sets)


def term_evidence(posterior: Posterior) -> pd.DataFrame:
    factors = posterior.models.get("bayes_factor")
    return _evidence(posterior, np.eye(len(posterior.terms), dtype=bool), factors)


def link_evidence(
    posterior: Posterior, groups: Sequence[Collection[str]], sets: Bools | None = None
) -> pd.DataFrame:
    """For each group of factors, the evidence that they all interact. `sets` is `interacting`."""
    models, factors = posterior.models, None
    if "link_factors" in models:
        names = np.array(posterior.cells.factors, object)
        links = (frozenset(names[row]) for row in models["link_factors"].values.astype(bool))
        known = dict(zip(links, models["link_bayes_factor"].values, strict=True))
        factors = [known.get(frozenset(group), np.nan) for group in groups]
    return _evidence(posterior, interacting(posterior, groups) if sets is None else sets, factors)


def _evidence(posterior: Posterior, sets: Bools, factors: ArrayLike | None) -> pd.DataFrame:
    """For each column's set of terms, the evidence that the model has at least one of them.

    Formats 1 and 2 kept no Bayes `factors`, so theirs are posterior over marginal prior odds.
    """
    models = posterior.models
    if "prior_has_term" in models:
        prior = _chances(models, sets, "prior_")[0]
    else:
        prior = np.where(sets.any(axis=0), np.nan, 0)
    prior[sets[~models["optional"].values.astype(bool)].any(axis=0)] = 1
    probability, absence = _chances(models, sets)
    with np.errstate(all="ignore"):
        odds = probability / absence
        if factors is None:
            factors = np.where((prior > 0) & (prior < 1), odds * (1 - prior) / prior, np.nan)
    weight = np.where(np.isnan(prior), odds, factors)  # format 1 kept no prior: take it as ½
    decided = np.where(confined(posterior) @ sets, "undecided", verdicts(weight, probability))
    verdict = np.select([prior >= 1, ~sets.any(axis=0)], ["assumed", "left out"], decided)
    columns = {"probability": probability, "prior": prior, "bayes_factor": np.asarray(factors)}
    return pd.DataFrame(columns | {"verdict": verdict})


def confined(posterior: Posterior) -> Bools:
    """The terms of a factor whose levels lie in too few clusters for any verdict."""
    cells = posterior.cells
    names = set(compress(cells.factors, cells.design.confined if cells.design else ()))
    return np.array([bool(term.factors & names) for term in posterior.terms], bool)


def verdicts(bayes_factors: Floats, probabilities: Floats) -> np.ndarray:
    found = (bayes_factors > DECISIVE) & (probabilities > PROBABLE)
    absent = (bayes_factors < 1 / DECISIVE) & (probabilities < 1 - PROBABLE)
    return np.select([found, absent], ["found", "absent"], "undecided")


def _chances(models: xr.Dataset, sets: Bools, prefix: str = "") -> tuple[Floats, Floats]:
    """For each column's set of terms: the probabilities that the model has some, and none.

    The second is summed apart, as rounding would lose it beside a first that is nearly 1.
    """
    has = models[f"{prefix}has_term"].values.astype(bool)
    weights, inclusion = models[f"{prefix}probability"].values, models.get(f"{prefix}inclusion")
    some, none = np.zeros((2, sets.shape[1]))
    for i, members in enumerate(sets.T):
        holds = has[:, members].any(axis=1)
        some[i], none[i] = weights[holds].sum(), weights[~holds].sum()
        if inclusion is not None and members.any():
            # That finer estimate serves if one term is in whenever any of the set is.
            likeliest = np.flatnonzero(members)[inclusion.values[members].argmax()]
            finer = inclusion.values[likeliest]
            if np.array_equal(holds, has[:, likeliest]) and abs(finer - some[i]) > 1e-12:
                some[i], none[i] = finer, 1 - finer
    return np.where(none > 0, some.clip(0, 1), 1.0), none


def _mean_squares(posterior: Posterior, pairs: list[tuple[str, str]], links: Bools) -> Floats:
    """The mean square of the part of the log means that varies with both of each pair."""
    if "beta" not in posterior.data:
        return np.full(len(pairs), np.nan)
    beta, terms, cells = posterior.rows("beta"), posterior.terms, posterior.cells
    squares = np.bincount(term_of(terms), (beta**2).mean(axis=0), len(terms)) @ csr_array(links)
    if not cells.grid.listed:  # so the columns of T have a mean square of 1
        return squares / (cells.study.size(cells.levels) if cells.study else 1)
    predictor = posterior.table_model("associations").predictor
    size, sums = len(cells.counts), np.zeros(len(pairs))
    if predictor.is_orthonormal and all(len(term.span) == 1 for term in terms):
        return squares / size
    beta = beta[:: max(1, len(beta) // max(2**25 // (size * len(pairs) + 1), 50))]
    for rows in chunks(len(beta), size):
        eta = predictor.log_rates(beta[rows], np.zeros(size)).reshape(-1, *cells.shape)
        for p in np.flatnonzero(links.any(axis=0)):
            part = eta
            for factor in pairs[p]:
                part = part - part.mean(1 + cells.factors.index(factor), keepdims=True)
            sums[p] += (part**2).sum()
    return sums / len(beta) / size


def _errors(posterior: Posterior, links: Bools) -> Floats:
    """From the chains, or by the delta method from the errors of the models' evidence."""
    models = posterior.models
    if posterior.from_chains:
        return posterior.share_error(having_any(posterior, links))
    if "log_evidence_mcse" not in models:
        return np.zeros(links.shape[1])
    linked = models["has_term"].values.astype(bool) @ links
    weights, refined = models["probability"].values, models["refined"].values.astype(bool)
    errors = abs(linked - weights @ linked).T * weights * models["log_evidence_mcse"].values
    return np.sqrt((errors[:, refined] ** 2).sum(axis=1) + errors[:, ~refined].sum(axis=1) ** 2)
