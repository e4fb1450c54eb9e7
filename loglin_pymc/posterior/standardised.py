"""The posterior of a table with `outcome=`, whose margins are sums over the rows of its sample."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Floats, Ints, Seed
from ..infer.diagnostics import mcse
from ..model.coding import AVERAGED, Reading, is_nominal
from ..model.likelihoods.responses import Responses
from ..model.model import Model
from ..model.predictors.features import Settings
from ..model.predictors.regression import Regression
from ..randomness import generator
from .cells import OverRows, Reduction
from .draws import DrawGroup
from .fit import FitCheck
from .fitted import Fitted, Step
from .table import NoReplicates, TablePosterior

FITTED = "(fitted)"

_MOST_SETTINGS = 512
_GROUPS = 10  # of fitted risk


class Standardised:
    """It implements `Margins`. In a margin, a numeric covariate is grouped by its nearest knot."""

    def __init__(self, model: Model, draws: DrawGroup) -> None:
        assert isinstance(model.predictor, Regression)
        self.model, self.predictor, self.cells, self.draws = (
            model,
            model.predictor,
            model.cells,
            draws,
        )
        self.features = features = model.predictor.features
        beta = draws.rows("beta") * self.predictor.unit
        self.fitted = Fitted(features, self.predictor.products, beta, features.outcomes)
        self._smaller: dict[tuple, Fitted] = {}

    def given_only(self, named: Sequence[str], crossed: Sequence[str]) -> Fitted:
        predictors = [f for f in crossed if f not in self.features.outcomes]
        key = frozenset(named), frozenset(predictors if len(predictors) > 1 else ())
        if key not in self._smaller:
            self._smaller[key] = self.fitted.given_only(named, predictors)
        return self._smaller[key]

    def _groups(self, factors: Sequence[str]) -> tuple[Ints, list[int]]:
        self.draws.check_size(prod(shape := [len(self.cells.levels[f]) for f in factors]))
        group = np.zeros(len(self.cells.codes), np.int64)
        for factor, size in zip(factors, shape, strict=True):
            group = group * size + self.cells.codes[:, self.cells.factors.index(factor)]
        return group, shape

    def arranged(self, values: Floats, outcomes: list[str], factors: Sequence[str]) -> Floats:
        """Logs with an axis for each factor, from values by draw, cell and predictors' levels."""
        order = [*outcomes, *(f for f in factors if f not in outcomes)]
        values = values.reshape(len(values), *(len(self.cells.levels[f]) for f in order))
        values = values.sum(axis=tuple(1 + a for a, f in enumerate(order) if f not in factors))
        order = [f for f in order if f in factors]
        with np.errstate(divide="ignore"):
            return np.log(values).transpose(0, *(1 + order.index(f) for f in factors))

    def log_margin(self, factors: Sequence[str], reduction: Reduction | None = None) -> Floats:
        outcomes = self.features.outcomes
        group, shape = self._groups([f for f in factors if f not in outcomes])
        logs = self.arranged(self.fitted.totals({}, group, prod(shape)), outcomes, factors)
        return reduction(logs) if reduction else logs

    def log_exposure(self, factors: Sequence[str]) -> Floats:
        outcomes = [f for f in factors if f in self.features.outcomes]
        group, shape = self._groups([f for f in factors if f not in outcomes])
        sizes = np.bincount(group, self.fitted.sizes, prod(shape))
        cells = prod(len(self.cells.levels[f]) for f in outcomes)
        return self.arranged(np.tile(sizes, (1, cells, 1)), outcomes, factors)[0]

    def settings(self, factors: Sequence[str]) -> list[Settings]:
        """Every combination of their levels."""
        levels, numbers = self.cells.levels, self.features.study.numbers
        if (count := prod(len(levels[f]) for f in factors)) > _MOST_SETTINGS:
            raise ValueError(
                f"That asks for {count:,} combinations of the predictors, and the limit is "
                f"{_MOST_SETTINGS}. Move some of them from given= to adjust=."
            )
        points = [levels[f] if f in numbers else range(len(levels[f])) for f in factors]
        return [dict(zip(factors, each, strict=True)) for each in product(*points)]

    def log_risks(
        self, factors: Sequence[str], adjust: Sequence[str], moved: Settings | None = None
    ) -> Floats:
        """Or rates, had everybody these levels of the predictors, and their own of `adjust`."""
        if outcomes := [f for f in adjust if f in self.features.outcomes]:
            raise ValueError(
                f"A risk cannot be adjusted for the outcome {outcomes[0]}. Use given=."
            )
        fitted = self.given_only([*factors, *adjust], [*factors, *(moved := moved or {})])
        settings = self.settings([f for f in factors if f not in fitted.outcomes])
        values = np.concatenate([fitted.totals({**each, **moved}) for each in settings], axis=-1)
        return self.arranged(values / fitted.sizes.sum(), fitted.outcomes, factors)

    def over_rows(self, named: Sequence[str]) -> OverRows:
        """The sample is one stratum, whose risks are standardised."""

        def reduced(factors: Sequence[str], reduction: Reduction, _: bool) -> Floats:
            logs = self.log_risks(factors, [f for f in named if f not in factors])
            return reduction(logs.reshape(len(logs), -1, 1))

        return reduced

    def table(self, factors: Sequence[str]) -> TablePosterior:
        self.cells.grid.require_cells("This call")
        raise AssertionError

    def log_rows(self) -> Floats:
        return self.fitted.log_rows()

    def steps(self, factor: str, level: Ints, base: Ints) -> list[Step]:
        """Of each level against its base. If they are the same, there is one step, the slope."""
        levels, observed = self.cells.levels[factor], self.features.observed(factor)
        if numeric := factor in self.features.study.numbers:
            values = levels.to_numpy(float)
        else:
            values = np.arange(len(levels), dtype=float)
        if (level != base).any():
            marks = np.where(
                observed == level[:, None], 1, np.where(observed == base[:, None], 0, np.nan)
            )
            return [
                Step(values[a], values[b], 1.0, own + (np.nan if numeric else 0))
                for a, b, own in zip(level, base, marks, strict=True)
            ]
        if numeric:
            return [Step(values[-1], values[0], float(np.ptp(values)), observed - values[0])]
        own = self.cells.grid.trend(factor)
        return [Step(values[-1], 0, own[-1] - own[0], own[observed] - own[0])]

    def weights(self, outcomes: list[str], chosen: Mapping[str, Floats]) -> Floats:
        """By cell of the outcomes: a product of weights by level, which by default are shares."""
        out = np.ones(1) if outcomes else np.array([-1.0, 1.0])
        for factor in outcomes:
            codes = self.features.observed(factor) + 1
            totals = np.bincount(codes, self.cells.weights, len(self.cells.levels[factor]) + 1)[1:]
            out = np.kron(out, chosen.get(factor, totals / totals.sum()))
        return out

    def reading(self, base: Mapping[str, int]) -> Reading:
        """With each main effect of a predictor averaged over the sample."""
        model, cells, features = self.model, self.cells, self.features
        labels, matrix = model.reading(base, False)
        place = {label: row for row, label in enumerate(labels)}
        for t, term in enumerate(model.terms):
            parts = [part for part in term.parts if part.factors - {*features.study.outcomes}]
            if not term.dimension or len(parts) != 1:
                continue
            (factor,), nominal = parts[0].factors, is_nominal(parts[0], cells)
            if not (nominal or parts[0].label == f"{factor}[1]"):
                continue
            codings = self.predictor.codings(term, model.term_of == t, base)
            rows = codings[factor][1]
            steps = self.steps(factor, rows.argmax(1), (rows.argmin if nominal else rows.argmax)(1))
            for choice in product(*(range(len(names)) for names, _ in codings.values())):
                at = dict(zip(codings, choice, strict=True))
                weights = self.weights(
                    features.outcomes, {f: codings[f][1][i] for f, i in at.items()}
                )
                row = self.fitted.effects(weights, factor, [steps[at[factor]]], {})[0]
                if not nominal and factor not in features.study.numbers:  # in the coding's own unit
                    row *= rows[0] @ cells.grid.trend(factor)
                label = " × ".join(codings[f][0][i] for f, i in at.items())
                labels[label], matrix[place[label]] = AVERAGED, row * self.predictor.unit
        return labels, matrix

    def check_fit(self, random_seed: Seed) -> FitCheck:
        """Pearson's discrepancy within tenths of the fitted risk, and along each predictor."""
        cells, fitted, rng = self.cells, self.fitted, generator(random_seed)
        study, fits = self.features.study, Responses(cells).fits
        if cells.design or study.sets is not None:
            raise NoReplicates(
                "With outcome=, no new sample is drawn for a survey or matched sets."
            )
        complete = (fits.sum(axis=0) == 1) | (study.events is not None)
        seen = (fits if study.events is None else study.events[None]) * cells.weights
        ranks = pd.Series(fitted.typical[-1]).rank(method="dense", pct=True).to_numpy()
        groupings = {FITTED: np.ceil(_GROUPS * ranks).astype(np.int64) - 1}
        groupings |= {
            f: cells.codes[:, cells.factors.index(f)] for f in study.predictors(cells.levels)
        }
        rows, residuals, expected = {}, {}, {}
        for name, group in groupings.items():
            group, count = (
                np.where(complete, group.astype(np.int64), group.max() + 1),
                int(group.max()) + 2,
            )
            means = fitted.totals({}, group, count)[..., :-1].clip(1e-300)
            counts = np.array([np.bincount(group, own, count)[:-1] for own in seen])
            if study.events is None:  # as though a group's units had one risk, for the replicates
                totals = counts.sum(axis=0).round().astype(np.int64)
                shares = np.moveaxis(means / means.sum(axis=1, keepdims=True), 1, -1)
                new = np.moveaxis(rng.multinomial(totals, shares), -1, 1)
            else:
                new = rng.poisson(means)
            own, theirs = (((y - means) ** 2 / means).sum(axis=(1, 2)) for y in (counts, new))
            beyond = theirs >= own
            error = mcse(self.draws.by_chain(beyond[:, None]))[0]
            rows[name] = own.mean(), theirs.mean(), beyond.mean(), error
            labels = cells.levels.get(name, range(1, _GROUPS + 1))
            for label, y, mean in zip(labels, counts[-1], means[:, -1].T, strict=False):
                key = f"{name}: {label}"
                residuals[key], expected[key] = ((y - mean) / np.sqrt(mean)).mean(), mean.mean()
        columns = ["observed", "replicated", "p_value", "mcse"]
        frame = pd.DataFrame(rows, columns).T.rename_axis("discrepancy")
        arrays = (
            xr.DataArray([*each.values()], {"group": list(each)}) for each in (residuals, expected)
        )
        return FitCheck(frame, *arrays)
