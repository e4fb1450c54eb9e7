"""From rows to a table with `outcome=`, which keeps only the rows that occur."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints
from ..errors import Hint, Refusal, counted, listing, unknown
from ..io.names import find, requested
from ..io.request import EVENT, Request
from ..io.rows import COUNT_NAME, ID_NAME, INDIVIDUALS, Rows, combinations
from ..io.spelling import numbers
from ..io.survey import Sampling
from ..labels import MOST_CODES, Factor, encode, factor_name, positions, text
from ..limits import MAX_OUTCOME_CELLS, MAX_PREDICTOR_LEVELS, MAX_SET_WORK
from ..terms.regression import Numeric, knots_of
from .cells import Cells
from .covariates import named_covariates
from .grid import Grid
from .observations import Observations
from .reference import reference_among
from .scales import CODE, Symmetries, arrange, check_symmetry, scales, stray_numbers
from .study import Study
from .tally import MISSING_CHOICES, labelled
from .units import frequencies, with_design


def _names(given: Any, argument: str) -> list[str]:
    names = list(given) if isinstance(given, list | tuple | pd.Index) else [given]
    if not all(map(pd.api.types.is_scalar, names)) or any(isinstance(n, bool) for n in names):
        raise TypeError(
            f"With outcome=, {argument}= takes the name of a column, or a list of them."
        )
    return [text(name) for name in names if name is not None]


@dataclass(frozen=True)
class Outcomes:
    """What the keywords say of an outcome and its predictors."""

    outcomes: list[str]
    fixed: list[str]
    matched: list[str]
    covariates: dict[str, str]  # each one's column
    exposure: tuple[str, bool] | None  # the column of person-years, and whether it has their logs

    @classmethod
    def of(
        cls, outcome: Any, matched: Any, fixed: Any, covariates: Any, others: Mapping[str, Any]
    ) -> "Outcomes | None":
        """`others` holds `exposure`, `offset`, and the keywords that cannot go with an outcome."""
        if outcome is None:
            if matched is not None:
                raise ValueError(
                    "matched= needs outcome=, the column that tells cases from controls."
                )
            return None
        given = {name: value for name, value in others.items() if value is not None}
        if unfit := [f"{name}=" for name in given if name not in ("exposure", "offset")]:
            raise ValueError(
                f"{listing(unfit)} cannot go with outcome=, whose table has no cells for the "
                "predictors. Leave outcome= out, and name the predictors in fixed=."
            )
        columns = named_covariates(covariates)
        if len(given) > 1 or not all(
            isinstance(c, str) for c in [*given.values(), *columns.values()]
        ):
            raise TypeError(
                "With outcome=, covariates= and one of exposure= and offset= take the names of "
                "columns. Add the values to the data."
            )
        if not (outcomes := _names(outcome, "outcome")):
            raise ValueError("outcome= is empty. Name a column, or leave it out.")
        exposure = next(((text(c), name == "offset") for name, c in given.items()), None)
        return cls(outcomes, _names(fixed, "fixed"), _names(matched, "matched"), columns, exposure)

    def widened(self, request: Request) -> Request:
        """The outcomes and the sets need not be among `factors`, and the covariates may be."""
        factors = request.factors
        if factors:
            known = [*factors, *factors.values(), *request.made]
            named = [*self.outcomes, *self.fixed, *self.matched]
            factors = {c: name for c, name in factors.items() if c not in self.covariates.values()}
            factors |= (
                requested([*{n: 0 for n in named if find(n, known) not in known}] or None) or {}
            )
        counts = False if request.counts in self.outcomes and not request.arms else request.counts
        return replace(request, factors=factors, counts=counts, outcomes=tuple(self.outcomes))

    def read(
        self, rows: Rows, request: Request, sampling: Sampling | None, symmetry: Any, missing: Any
    ) -> tuple[Cells, Symmetries]:
        retype = (rows.file and rows.file.retype) or (lambda factor: factor)
        rows = replace(rows, labels={n: retype(rows.labels[c]) for c, n in rows.chosen.items()})
        outcomes, fixed, sets = (
            [_among(rows, name, argument) for name in getattr(self, field)]
            for field, argument in [("outcomes", "outcome"), ("fixed",) * 2, ("matched",) * 2]
        )
        if sampled := bool(sets or set(fixed) & set(outcomes)):  # as cases and controls
            sets += [name for name in fixed if name not in outcomes + sets]
        covariates = {factor_name(n): _column(rows, c) for n, c in self.covariates.items()}
        declared = check_symmetry(
            symmetry, [*(n for n in rows.labels if n not in sets), *covariates]
        )
        if joint := [key for key in declared if len(key) > 1]:
            raise ValueError(
                f"With outcome=, symmetry= takes one factor at a time, not {joint[0]}."
            )
        if isinstance(symmetry, Mapping) and (both := [n for n in covariates if (n,) in declared]):
            raise ValueError(f"{both[0]!r} is in covariates= and in symmetry=. Keep it in one.")
        stated = {name for (name,) in declared}
        measured = [
            name
            for name, factor in rows.labels.items()
            if name not in [*outcomes, *sets, *stated]
            and _is_measured(name, factor, rows, request.counts is None)
        ]
        numeric = [*measured, *covariates]
        rows = _complete(replace(rows, labels=rows.labels | covariates), outcomes, numeric, missing)
        rows = rows.only(frequencies(rows) > 0)
        if not len(rows.places):
            raise ValueError("Every count is zero, so there is nothing to analyse. Check counts=.")
        labels, units = dict(rows.labels), frequencies(rows)
        by_row: dict[str, Any] = {name: _numbers(name, labels.pop(name), rows) for name in numeric}
        own: dict[str, Any] = {}
        if sets:
            own["sets"] = combinations([labels.pop(name) for name in sets], len(units))
        if self.exposure:
            if len(outcomes) > 1 or sampled:
                raise ValueError("Person-years go with one outcome, which the design left free.")
            own["events"], note = _events(outcomes[0], labels.pop(outcomes[0]), rows)
            own["exposure"] = _exposure(*self.exposure, rows) / units
            rows = rows.noting(note)

        factors = _seen(replace(rows, labels=labels), outcomes)
        declared = {key: each for key, each in declared.items() if key[0] in factors}
        levels = arrange(declared, replace(rows, labels=factors))
        scores = scales(declared, factors, levels)
        codes = {n: np.r_[positions(levels[n], f.levels), -1][f.codes] for n, f in factors.items()}
        assumed = [repr(name) for (name,) in declared if name not in stated]
        for name, values in by_row.items():
            scores[name] = knots = knots_of(values.repeat(_thinned(units)))
            levels[name] = pd.Index(knots if (knots % 1).any() else knots.astype(np.int64))
            codes[name] = np.searchsorted((knots[1:] + knots[:-1]) / 2, values)
        order = [
            name
            for name in _in_order(rows, self.covariates, bool(request.factors))
            if name in levels
        ]
        levels = {name: levels[name].rename(name) for name in order}

        keys = [*own.values(), *by_row.values(), *(codes[name] for name in factors)]
        classes, first = _distinct(keys)
        numbers = {name: by_row[name][first] for name in order if name in by_row}
        study = Study(tuple(outcomes), numbers, **{n: values[first] for n, values in own.items()})
        grid = Grid(levels, None, has_exposure=bool(self.exposure), scores=scores, study=study)
        coded = np.transpose([codes[name][first] for name in order]).astype(np.int16)
        counts = np.bincount(classes, units).astype(np.int64)
        cells = Cells(
            grid, Observations.of_rows(grid, counts[:0], coded, counts), None, rows.account
        )
        cells = _with_fixed(cells, study, sampled)
        if assumed:
            cells = cells.noting(f"Took {listing(assumed)} as ordered; see symmetry=.")
        if numeric:
            each = "each with" if len(numeric) > 1 else "with"
            named = listing(map(repr, numbers), 20)
            cells = cells.noting(f"Took {named} as numeric, {each} a slope and a smooth curve.")
        if study.sets is not None:
            cells = _of_sets(cells, study.sets, sets, sampling)
        elif sampling:
            _refuse_sets_as_strata(sampling, len(units))
            cells = with_design(cells, sampling, rows.places, classes, units)
        for name, values in numbers.items():
            declared[(name,)] = Numeric.of(scores[name], values, cells.weights)
        return cells, declared


def _among(rows: Rows, name: str, argument: str) -> str:
    """The factor that an argument names, by its own name or its column's."""
    found = find(factor_name(name), rows.labels)
    if found not in rows.labels and (column := find(name, rows.chosen)) in rows.chosen:
        return rows.chosen[column]
    if found not in rows.labels:
        raise unknown(f"column in {argument}=", name, rows.labels)
    return found


def _in_order(rows: Rows, covariates: Mapping[str, str], listed: bool) -> list[str]:
    """As they were `listed` in `factors=`, with the covariates last, or else as in the data."""
    columns = {name: column for column, name in rows.chosen.items()}
    columns |= {factor_name(name): column for name, column in covariates.items()}
    place = {} if listed else {column: at for at, column in enumerate(rows.columns)}
    return sorted(columns, key=lambda name: place.get(columns[name], len(place)))


def _values(rows: Rows, column: str) -> pd.Series:
    if not rows.columns or rows.source is None:
        raise ValueError(f"{column!r} names a column, so the data must have a row for each unit.")
    return rows.source[find(column, rows.columns)].iloc[rows.places]


def _column(rows: Rows, column: str) -> Factor:
    given = _values(rows, column)
    values, words = numbers(given.to_numpy())
    if words.any():
        raise ValueError(
            f"The covariate {column!r} is {text(given.iloc[words.argmax()])!r} in "
            f"{rows.name(words)}, and with outcome= covariates are numbers. For labels, name it in "
            "factors=. For a code that means no answer, see na_values=."
        )
    return encode(column, pd.Series(values))


def _is_measured(name: str, factor: Factor, rows: Rows, unsure: bool) -> bool:
    """Whether a column has too many numbers to be a factor. Refuses one that is no predictor."""
    count, size = len(factor.levels), len(rows.places)
    if unsure and COUNT_NAME.fullmatch(name):
        raise Refusal(
            f"Column {name!r} looks like counts.", Hint("counts", name, "if it is"), INDIVIDUALS
        )
    if count <= MOST_CODES or (
        factor.listed and not factor.stored and count <= MAX_PREDICTOR_LEVELS
    ):
        return False
    if factor.levels.dtype.kind in "iuf":
        serial = count == size and (np.diff(np.sort(factor.levels)) == 1).all()
        tight = np.ptp(sizes := np.bincount(factor.codes + 1)[1:]) == 0 and 1 < sizes[0] <= 6
        if not (
            ID_NAME.fullmatch(name)
            or (rows.counts is None and factor.levels.dtype.kind != "f" and (serial or tight))
        ):
            return True
    elif count <= min(MAX_PREDICTOR_LEVELS, size / 6 if rows.counts is None else size):
        return False
    others = [column for column, own in rows.chosen.items() if own != name and column != EVENT]
    raise Refusal(
        f"Column {name!r} has {count:,} different values in {size:,} rows, like an identifier.",
        Hint("factors", others, "to leave it out"),
        *[Hint("matched", name, "if it labels matched sets of cases and controls")]
        * (count < size),
        Hint("covariates", [name], "if it is a measurement"),
    )


def _complete(rows: Rows, outcomes: list[str], numeric: list[str], missing: Any) -> Rows:
    """The rows that will be used. Only an outcome may still be blank."""
    if not isinstance(missing, str) or missing not in MISSING_CHOICES:
        raise unknown("choice of missing=, with outcome=,", missing, MISSING_CHOICES)
    blank = {name: factor.codes < 0 for name, factor in rows.labels.items()}
    blank = {name: where for name, where in blank.items() if where.any()}
    lacking = listing(f"{name!r} in {counted(int(at.sum()), 'row')}" for name, at in blank.items())
    predictors = [name for name in blank if name not in outcomes]
    unlevelled = [name for name in predictors if name in numeric]
    if blank and missing == "drop":
        return labelled(rows, missing)[0]
    if (blank and missing == "error") or (unlevelled if missing == "level" else predictors):
        hints = [Hint("missing", "drop", "to leave such rows out")]
        if not predictors:
            hints.append(Hint("missing", "at_random", "to keep them, for standardising over"))
        elif not unlevelled:
            hints.append(Hint("missing", "level", "to make a level of a predictor's blanks"))
        why = " The model is of the outcome alone, so it cannot fill in a predictor."
        raise Refusal(f"There is no value for {lacking}.{why * bool(predictors)}", *hints)
    if predictors:
        rows = rows.noting(
            f"Made a level of the blanks in {listing(map(repr, predictors))}. That adjusts only "
            "in part for a confounder that is missing."
        )
    if unanswered := [repr(name) for name in blank if name in outcomes]:
        units = frequencies(rows) @ np.any([blank[n] for n in blank if n in outcomes], axis=0)
        rows = rows.noting(
            f"Kept {counted(int(units), 'unit')} with no answer for {listing(unanswered)}, and "
            "assumed that it is missing at random given the predictors. No data can check that."
        )
    return rows


def _numbers(name: str, factor: Factor, rows: Rows) -> Floats:
    order = (found := factor.levels.to_numpy(float)).argsort()
    values = found[factor.codes]
    if not np.isfinite(found).all():
        raise ValueError(f"The covariate {name!r} is infinite in {rows.name(np.isinf(values))}.")
    if len(found) < 2:
        raise ValueError(f"The covariate {name!r} is always {text(found[0])}. Leave it out.")
    units = np.bincount(factor.codes, frequencies(rows))
    strays = found[order][stray_numbers(found[order], units[order], signed=True)]
    strays = strays[
        [bool(CODE.fullmatch(text(value))) for value in strays]
    ]  # and not just outliers
    if len(strays) and rows.blanked.get(name) != []:
        codes = [int(code) if code.is_integer() else code for code in strays.tolist()]
        raise Refusal(
            f"The covariate {name!r} is {listing(codes)} in {rows.name(np.isin(values, strays))}, "
            "far from its other values.",
            Hint("na_values", {**rows.blanked, name: codes}, "if that means no answer"),
            Hint("na_values", {**rows.blanked, name: []}, "if it is a real value"),
        )
    return values


def _events(name: str, factor: Factor, rows: Rows) -> tuple[Floats, str]:
    """Of each of a row's units, and what was taken for them."""
    if (factor.codes < 0).any():
        raise Refusal(
            f"There is no value for {name!r} in {rows.name(factor.codes < 0)}.",
            Hint("missing", "drop", "to leave such rows out, as they say nothing of a rate"),
        )
    if factor.levels.dtype.kind in "biuf":
        found = factor.levels.to_numpy(float)
        if ((found < 0) | (found % 1 > 0)).any() or sorted(found) == [1, 2] or not found.any():
            raise ValueError(
                f"With person-years, {name!r} must count each row's events from 0 up, and it has "
                f"{listing(map(text, np.sort(found)))}. Recode it, or give it two labels."
            )
        return found[factor.codes], f"Took {name!r} as the number of events in a row."
    if len(factor.levels) != 2:
        raise ValueError(
            f"With person-years, {name!r} must count events or have two labels, and it has "
            f"{listing(factor.levels)}. Make a column for the event that you mean."
        )
    factor = factor if factor.listed else factor.sorted()
    event = 1 - reference_among(factor.levels, [0, 1])
    return 1.0 * (factor.codes == event), f"Took {name} = {factor.levels[event]} as the event."


def _exposure(column: str, logged: bool, rows: Rows) -> Floats:
    values = numbers(_values(rows, column).to_numpy())[0]
    with np.errstate(over="ignore"):
        values = np.exp(values) if logged else values
    if (wrong := ~((values > 0) & np.isfinite(values))).any():
        raise ValueError(
            f"Column {column!r} gives no positive exposure in {rows.name(wrong)}. Correct it, or "
            "remove the row."
        )
    return values


def _seen(rows: Rows, outcomes: list[str]) -> dict[str, Factor]:
    """The factors, without a predictor's empty levels and with a level for its blanks."""
    factors, size = labelled(rows, "at_random")[1], 1
    for name, factor in factors.items():
        seen = np.isin(np.arange(len(factor.levels)), factor.codes)
        if name in outcomes and seen.sum() < 2:
            raise ValueError(f"The outcome {name!r} never varies, so there is nothing to explain.")
        if name in outcomes and (size := size * len(seen)) > MAX_OUTCOME_CELLS:
            raise ValueError(
                f"The outcome {name!r} has {len(seen):,} levels, and the outcomes may have "
                f"{MAX_OUTCOME_CELLS} combinations. Group its values. If it counts events, give "
                "their person-years as exposure=."
            )
        if name not in outcomes:
            factor = factor.without(~seen)
            factors[name] = factor.with_missing_level() if (factor.codes < 0).any() else factor
    return factors


def _thinned(units: Floats) -> Ints:
    """Numbers of units in about the same proportions, which are never very many."""
    return np.ceil(units / max(1, units.sum() / (1e5 + len(units)))).astype(np.int64)


def _distinct(keys: list[np.ndarray]) -> tuple[Ints, Ints]:
    """Which distinct row each row is, in the order of the keys, and the first of each."""
    classes = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        if classes.max() + 1 < len(classes):
            ranks = pd.factorize(key, sort=True)[0]
            classes = pd.factorize(classes * (ranks.max() + 1) + ranks, sort=True)[0]
    return classes, np.unique(classes, return_index=True)[1]


def _with_fixed(cells: Cells, study: Study, sampled: bool) -> Cells:
    """What the design fixed: the predictors, or else the outcome and what was matched on."""
    fixed: tuple[str, ...] | None = tuple(f for f in cells.factors if f not in study.outcomes)
    if not study.predictors(cells.levels):
        raise ValueError("outcome= needs a predictor that varies. See factors= and covariates=.")
    if study.exposure is not None:
        fixed = None
    elif sampled:
        fixed = study.outcomes
        if study.sets is not None:
            values = dict(zip(cells.factors, cells.codes.T, strict=True)) | study.numbers
            within = np.diff(study.sets) == 0
            fixed += tuple(f for f, own in values.items() if not np.diff(own)[within].any())
    return replace(cells, grid=replace(cells.grid, fixed=fixed))


def _of_sets(cells: Cells, sets: Ints, names: list[str], sampling: Sampling | None) -> Cells:
    assert cells.study and cells.fixed
    (outcome, *more), counts = cells.study.outcomes, cells.observations.counts
    if more or len(cells.levels[outcome]) != 2 or cells.partial or sampling:
        raise ValueError(
            "Matched sets need one outcome with two levels, no blank in it, and no survey design."
        )
    cases = np.bincount(sets, counts * cells.codes[:, cells.factors.index(outcome)])
    fewer = np.minimum(cases, (sizes := np.bincount(sets, counts)) - cases)
    if not fewer.any() or set(cells.factors) <= set(cells.fixed):
        raise ValueError(
            f"No set of {listing(map(repr, names))} has a case and a control who differ in a "
            "predictor, so there is nothing to compare. Check matched=."
        )
    if (fewer * sizes)[fewer > 1].sum() > MAX_SET_WORK:
        raise ValueError(
            f"The sets of {listing(map(repr, names))} have up to {sizes.max():,.0f} units, too "
            f"many to condition on. Make that a predictor, with fixed={outcome!r} alone."
        )
    lines = [
        f"Compared within {counted(len(sizes), 'matched set')} of {listing(map(repr, names))}."
    ]
    if idle := int((fewer == 0).sum()):
        lines.append(f"Of those, {idle:,} lack a case or a control, and so add nothing.")
    if constant := [repr(f) for f in cells.fixed if f != outcome]:
        lines.append(f"No set varies in {listing(constant)}, whose own effect is not estimated.")
    return cells.noting(*lines)


def _refuse_sets_as_strata(sampling: Sampling, rows: int) -> None:
    """R's `clogit` calls matched sets strata, but a survey's would not condition on them."""
    names = list(sampling.columns.values())
    only = all(role.startswith("strata") for role in sampling.columns)
    if only and rows <= 6 * (sampling.stratum.max(initial=0) + 1):
        raise Refusal(
            f"The strata of {listing(map(repr, names))} are as small as matched sets.",
            Hint("matched", names, "in place of strata=, if that is what they are"),
        )
