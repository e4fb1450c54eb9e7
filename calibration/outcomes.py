"""Outcomes drawn from the default prior, given predictors that stay fixed.

Only the columns of the design and their prior variances come from the library.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

import loglin_pymc as ll
from loglin_pymc.model.factories import model_of

_FORMULA = "group * dose"


@dataclass(frozen=True)
class Regression:
    size: int
    levels: int = 2
    averages: bool = True  # or else there is one model, which has every term
    cases: int = 0  # in each matched set of four

    def table(self, outcome: np.ndarray) -> ll.Table:
        """A skewed dose rises down the rows, so that the table keeps them in this order."""
        rng = np.random.default_rng(0)
        dose = np.sort(rng.lognormal(0, 0.6, self.size))
        group = np.where(rng.random(self.size) < dose / (2 + dose), "b", "a")
        people = pd.DataFrame({"ill": pd.Categorical(outcome, range(self.levels)), "group": group})
        people = people.assign(dose=dose, **({"set": people.index // 4} if self.cases else {}))
        return ll.Table(people, outcome="ill", matched="set" if self.cases else None)

    @cached_property
    def _whole(self) -> tuple:
        table = self.table(np.arange(self.size) % self.levels)
        model = model_of(table, _FORMULA)
        design = model.predictor.rows(model.predictor.cell_order)
        return model, design.reshape(-1, self.size, len(model.start)), table.components["parents"]

    def draw(self, rng: np.random.Generator) -> tuple[set[str], pd.Series, np.ndarray]:
        """The terms, the coefficients and the outcomes, given that every level is seen."""
        (model, design, parents), rate = self._whole, rng.beta(4, 4)
        terms = set(parents.index) - {term.label for term in model.terms}  # which strata absorb
        for term in model.terms:
            chance = {1: 1, 2: rate, 3: 0.5}[term.order] if self.averages else 1
            if (
                all("ill" not in p or p in terms for p in parents[term.label])
                and rng.random() < chance
            ):
                terms.add(term.label)
        scales = [2.5 ** rng.standard_normal() * (term.label in terms) for term in model.terms]
        beta = rng.normal(0, np.sqrt(model.prior.variance)) * np.take(scales, model.term_of)
        logits = design @ beta
        if self.cases:
            ways = np.array([np.isin(range(4), c) for c in combinations(range(4), self.cases)])
            chances = softmax(logits.reshape(-1, 4) @ ways.T, axis=1)
            outcome = ways[rng.multinomial(1, chances).argmax(axis=1)].ravel().astype(int)
        else:
            logits = np.r_[0 * logits, logits] if self.levels == 2 else logits
            outcome = rng.multinomial(1, softmax(logits, axis=0).T).argmax(axis=1)
        if len(set(outcome)) < self.levels:
            return self.draw(rng)
        return terms, pd.Series(beta, model.coefficients), outcome

    def fit(self, outcome: np.ndarray, rng: np.random.Generator) -> xr.DataTree:
        run = {"draws": 400, "chains": 1, "cores": 1, "random_seed": rng, "progressbar": False}
        if self.averages:
            return ll.average(self.table(outcome), estimates="mixture", target_mcse=0.04, **run)
        return ll.sample(ll.multinomial_model(self.table(outcome), _FORMULA), **run)


REGRESSIONS = {
    "outcome-binary": Regression(120),
    "outcome-nominal": Regression(90, levels=3, averages=False),
    "outcome-matched": Regression(80, averages=False, cases=2),
    "outcome-condensed": Regression(4000),
}
