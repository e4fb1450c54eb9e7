"""A table of counts with its design and its symmetry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import listing
from ..io.codes import decoded
from ..io.events import with_events
from ..io.formats import DataFile
from ..io.names import usable
from ..io.request import EVENT, Request
from ..io.rows import Rows, lists_cells, to_rows
from ..io.source import Source
from ..io.survey import Declared, Replicates, read_design
from ..io.totals import without_totals
from ..labels import text
from ..limits import MAX_RETURNED_VALUES
from ..terms.basis import Basis, Block
from ..terms.formula import parse
from ..terms.levels import Nominal
from ..terms.symmetry import Symmetry
from ..terms.term import Extra, Term, coefficient_labels
from .cells import Cells, Kind
from .covariates import covariate_columns, read_covariates
from .grid import Grid
from .kinds import ARGUMENT, count_cells, declared_kinds, log_exposure, random_offset
from .latent import with_latent
from .lists import check_undeclared
from .misclassified import Misclassified
from .outcomes import Outcomes
from .scales import Symmetries, arrange, check_symmetry, scales
from .skips import ruled_out
from .strata import find_strata, stratum_test, without_empty_levels
from .tally import Tally, tally
from .units import partial_counts, unlisted, with_units
from .withheld import NotAtRandom


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Table:
    """An immutable table of counts. Every model of one table has the same strata.

    A table with too many cells to list, such as a whole questionnaire, keeps its distinct rows.

    Parameters
    ----------
    data
        A DataFrame with a row per individual or per cell, a `pd.crosstab`, a Series of counts,
        a DataArray, an array or a nested list.
    counts
        The column that holds the counts, where there is a row per cell. False says that each row
        is an individual, though a column may look like counts.
    out_of
        The column of sizes, where `counts` holds events, as in 12 out of 200. It makes the factor
        "event", and by default fixes all the others. Two lists pair up the columns of a row per
        trial, with the control last, and make "arm" too. False says that no column holds sizes.
    factors
        The columns to use, a mapping that also renames them, or the names of an array's axes.
    outcome
        The factor or factors to explain, given all the others. Only the rows that occur are kept,
        and a column of more than 12 distinct numbers is a numeric covariate. With `exposure` the
        outcome marks or counts events, and with `fixed=outcome` it is that of cases and controls.
    matched
        With `outcome`, the column or columns that label matched sets of cases and controls.
    fixed
        What the design fixed: None for nothing, [] for the total, factor names for their
        margin, or a stratum label for each cell.
    symmetry
        A mapping from a factor, or a tuple of factors, to its symmetry, or one symmetry for every
        factor. Of the rest, an ordered Categorical or a column of more than 12 distinct numbers is
        ordinal, and any other nominal.
    structural_zeros, unobserved, censored
        Cells that cannot occur, whose count is unknown, and whose count is an upper bound: a
        boolean array, or a list of `{factor: level}` selections. They may hold a mark such as <5.
        `unobserved=[]` says that none is, where the factors look like capture lists.
    offset, exposure
        The known exposure of each cell, or the column that holds it: as a logarithm, or as it is.
        For a factory it may be a PyMC variable, shaped as the data or broadcast to the table.
    weights
        The column of sampling weights, whose scale does not matter. A weight of 0 leaves a row out.
    clusters, strata
        The columns of a survey's primary sampling units, and of the strata within which they were
        drawn and are numbered. `strata` may be a list. Each is a factor too if `factors` lists it.
    fpc
        The column with each stratum's number of primary units in the population.
    lonely
        For a stratum with one primary unit: "error"; "certain", if it was bound to be drawn; or
        "centre", which compares it with the overall mean.
    replicates
        `ll.Replicates(columns, method)`, in place of `clusters`, `strata` and `fpc`.
    covariates
        Columns, or a mapping from a name to a value for each cell in the forms of `offset`, for
        formulas to use. Numbers give one slope. Text or a Categorical gives an effect for each
        label: a topological term. With `outcome`, they are numeric columns of individuals, each
        with a slope and a smooth curve.
    missing
        What to do with rows that lack a label: "error", "drop", "level", or "at_random", which
        sums the likelihood over what they could be. `NotAtRandom` does so too, and lets the chance
        of a blank depend on the answer withheld.
    skipped
        Who was not asked a question, as in `{"daily": {"drives": "no"}}`. They get the level
        `(not asked)`. `{}` says that no blank is a skip.
    misclassified
        For a factor, a matrix with a row for each true level and a column for each recorded one:
        probabilities, or the counts of a validation study. The table is then of the true levels.
    na_values
        Codes or labels that mean "missing": a list for every column that is used, or a mapping
        from column to list. An empty list says that a column has none.
    totals
        A mapping from a column to those of its levels that are totals, and so are left out. In
        other columns a level is a total if it adds up the others and is named like one.
    latent
        A factor that nobody observed, with its number of levels, as in `{"kind": 2}`. It comes
        last, and in results its levels are 1, 2, ... by falling share.

    Returns
    -------
    Table
        With `factors`, `shape`, `counts`, `components` and an `account` of what was read.

    Notes
    -----
    A DataFrame without `counts` is a cross-table if both its axes have names, as `pd.crosstab`
    gives them, or if its index holds labels and its numbers vary like counts. Otherwise each row is
    an individual. A column in which nearly every row differs is refused as an identifier: leave it
    out of `factors`, or make it a Categorical if those are its levels.

    Levels are stored as integers, floats or text, so that results can be saved. Spaces around text
    are trimmed. "Yes" and "yes" stay two levels, with a warning unless the column is a Categorical.

    A total adds up the other levels in every slice of the table, to within rounding, even in a
    column that `factors` leaves out. One called "Total", "All" or the like, or with no label, is
    removed. Any other total or subtotal is refused until `totals` settles it, unless its counts are
    so small that they may add up by chance. An array without labels has no totals.

    An empty level of a fixed nominal factor is dropped. The cells of any other empty stratum become
    structural zeros. A column of stratum labels must be left out of `factors`, or it is a factor
    like any other.

    A factor may have any name. One that results use for themselves, such as chain, sample, beta or
    any that starts with prior_, gains a trailing underscore there, and a slash, a colon or a
    backtick becomes an underscore. Beside a factor called y, the observed counts are `y_`.

    Examples
    --------
    >>> table = ll.Table([[30, 20], [60, 15]], factors=["group", "outcome"], fixed="group")
    >>> print(table)
    Table: 2 × 2, 125 counted, group fixed
      group (nominal): 0, 1
      outcome (nominal): 0, 1
    >>> int(table.counts.sel(group=1, outcome=0))
    60
    """

    cells: Cells
    symmetry: Symmetries
    decomposition: Basis
    is_stratum: Callable[[Term], bool]  # whether the flat parameters φ stand in for a term

    def __init__(
        self,
        data: Any,
        *,
        counts: Any = None,
        out_of: Any = None,
        factors: Any = None,
        outcome: Any = None,
        fixed: Any = None,
        matched: Any = None,
        symmetry: Mapping[Any, Symmetry] | Symmetry | None = None,
        structural_zeros: Any = None,
        unobserved: Any = None,
        censored: Any = None,
        offset: Any = None,
        exposure: Any = None,
        covariates: Any = None,
        weights: Any = None,
        clusters: Any = None,
        strata: Any = None,
        fpc: Any = None,
        lonely: str = "error",
        replicates: Replicates | None = None,
        missing: str | NotAtRandom = "error",
        skipped: Mapping[Any, Any] | None = None,
        misclassified: Mapping[Any, Any] | None = None,
        na_values: Any = None,
        totals: Mapping[Any, Any] | None = None,
        latent: Mapping[str, int] | None = None,
    ) -> None:
        kinds = dict(zip(ARGUMENT, (structural_zeros, unobserved, censored), strict=True))
        per_cell = {ARGUMENT[kind]: cells for kind, cells in kinds.items()}
        per_cell |= {"offset": offset, "exposure": exposure}
        design = Declared.of(weights, clusters, strata, fpc, replicates, lonely)
        roles = named_columns(per_cell) | design.columns | covariate_columns(covariates)
        unusual = per_cell | {"skipped": skipped, "misclassified": misclassified, "latent": latent}
        outcomes = Outcomes.of(outcome, matched, fixed, covariates, unusual)
        request = Request.of(factors, counts, out_of, None if outcomes else fixed, roles)
        request = replace(
            outcomes.widened(request) if outcomes else request, matching=design.matching
        )
        stored = data.rows(request) if isinstance(data, DataFile) else to_rows(data, request)
        known = decoded(stored, request, na_values, missing == "level")
        rows = with_events(known, request)
        rows, sampling = read_design(without_totals(rows, totals), design)
        rows = _renamed(rows)
        if outcomes:
            self.__setstate__((*outcomes.read(rows, request, sampling, symmetry, missing), []))
            return
        if rows.paired:
            _refuse_with_units(per_cell, "out_of=", "unobserved")
            others = [new for old, new in rows.chosen.items() if old != EVENT]
            fixed = others if fixed is None else fixed
        declared = check_symmetry(symmetry, list(rows.chosen.values()))
        stated = set(declared)
        tallied = tally(rows, missing, skipped, misclassified, partial(arrange, declared))
        if sampling or tallied.partial:
            cause = "misclassified=" if misclassified else "missing answers"
            _refuse_with_units(
                per_cell, f"{next(iter(design.columns)).split()[0]}=" if sampling else cause
            )
        if lists_cells(tallied.shape):
            cells = _cells(tallied, kinds, fixed, offset, exposure)
            rigid = [f for key, each in declared.items() if not each.can_drop_levels for f in key]
            cells = with_units(without_empty_levels(cells, rigid), tallied, sampling)
        else:
            of_cells = per_cell | {"covariates": covariates}
            of_cells |= {"skipped": skipped or None, "misclassified": misclassified or None}
            of_cells |= {"missing": None if misclassified else tallied.mechanism}
            cells = unlisted(
                _unlisted_grid(tallied, None if latent else fixed, of_cells), tallied.rows, sampling
            )
        scores = scales(declared, tallied.factors, cells.levels)
        random = random_offset(tallied, offset, exposure, cells.grid)
        source = Source.of(stored, known, rows.chosen, design.columns, tallied.skips)
        grid = replace(cells.grid, scores=scores, random_offset=random)
        cells = replace(cells, grid=grid, source=source)
        if assumed := [repr(key[0]) for key in declared if key not in stated]:
            cells = cells.noting(f"Took {listing(assumed)} as ordered; see symmetry=.")
        found, notes = read_covariates(tallied, covariates, cells)
        if latent is not None:
            cells = with_latent(cells, latent, fixed)
        for array in (cells.observations.by_cell, cells.possible, cells.offset, cells.stratum):
            array.flags.writeable = False
        self.__setstate__((cells.noting(*notes), declared, found))

    def __getstate__(self) -> tuple[Cells, Symmetries, list[Any]]:
        return self.cells, self.symmetry, [term.extra for term in self.decomposition.covariates]

    def __setstate__(self, state: tuple[Cells, Symmetries, list[Extra]]) -> None:
        cells, declared, covariates = state
        owner = {factor: key for key in declared for factor in key}
        keys = dict.fromkeys(owner.get(factor, (factor,)) for factor in cells.factors)
        blocks = [
            Block(declared.get(key, Nominal()), {factor: cells.levels[factor] for factor in key})
            for key in keys
        ]
        if study := cells.study:
            basis, is_stratum = study.terms(blocks, cells.levels, cells.fixed)
        else:
            basis = Basis(blocks, cells.factors, covariates)
            is_stratum = stratum_test(cells, basis)
        vars(self).update(
            cells=cells, symmetry=declared, decomposition=basis, is_stratum=is_stratum
        )

    @property
    def factors(self) -> tuple[str, ...]:
        return self.cells.factors

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def account(self) -> tuple[str, ...]:
        """What was read, skipped, dropped and assumed, in sentences."""
        return self.cells.account

    @property
    def counts(self) -> xr.DataArray:
        """The labelled counts, of complete rows and unweighted. An unobserved cell holds NaN."""
        self.cells.grid.require_cells("`counts`")
        if isinstance(wrong := self.cells.observations.mechanism, Misclassified):
            return wrong.counted(self.cells.grid, self.cells.observations)
        unknown = self.cells.observations.unobserved
        counts = (
            np.where(unknown, np.nan, self.cells.counts) if unknown.any() else self.cells.counts
        )
        return self.cells.grid.labelled(counts.copy(), "count")

    @property
    def components(self) -> pd.DataFrame:
        """A row for each term: its dimension, its parents, and whether the strata absorb it.

        Terms with the same `representation` are copies, which a prior may correlate. A table that
        keeps only its rows lists the terms of one and two factors.
        """
        basis, most = (
            self.decomposition,
            None if self.cells.grid.listed else 2 + bool(self.cells.study),
        )
        terms = [basis.constant, *basis.sort([*basis.terms(most), *basis.covariates])]
        labels = {term: term.label for term in terms}
        return pd.DataFrame(
            {
                "dimension": [term.dimension for term in terms],
                "parents": [
                    tuple(labels[p] for p in basis.parents(t) if p in labels) for t in terms
                ],
                "stratum": [self.is_stratum(term) for term in terms],
                "representation": pd.Series(map(basis.representation, terms)).factorize()[0],
            },
            pd.Index(labels.values(), name="label"),
        )

    def basis(self, formula: str | None = None) -> xr.DataArray:
        """T itself, or its columns for the terms of a formula, with the dim `coefficient` last.

        Parameters
        ----------
        formula
            The terms whose columns to give. By default all, with the constant.

        Returns
        -------
        xarray.DataArray

        Examples
        --------
        >>> ll.Table([[30, 20], [60, 15]]).basis("A + B").shape
        (2, 2, 2)
        """
        self.cells.grid.require_cells("`basis`")
        basis = self.decomposition
        width = basis.size
        if formula is not None:
            terms = parse(formula, basis)
            width = sum(term.dimension for term in terms)
        if basis.size * width > MAX_RETURNED_VALUES:
            raise ValueError(
                f"That part of T has {basis.size * width:,} entries; the limit is "
                f"{MAX_RETURNED_VALUES:,}. Pass a formula with fewer terms."
            )
        if formula is None:
            terms = [basis.constant, *basis.sort(list(basis.terms()))]
        labels = coefficient_labels(terms)
        return xr.DataArray(
            basis.columns(terms, np.arange(basis.size)).reshape(*self.shape, width),
            self.cells.levels | {"coefficient": labels},
            name="T",
        )

    def __repr__(self) -> str:
        lines = [f"Table: {self.cells.summary()}"]
        kinds = {f: type(s).__name__.lower() for key, s in self.symmetry.items() for f in key}
        for factor in self.factors:
            lines.append(
                f"  {factor} ({kinds.get(factor, 'nominal')}): {self.cells.grid.span(factor)}"
            )
        return "\n".join([*lines, *self.account])

    def _repr_html_(self) -> str:
        heading = f"<pre>{escape(repr(self))}</pre>"
        if self.cells.grid.size > 400 or self.cells.study:
            return heading
        counts = self.counts.to_series().map("{:,.0f}".format).replace("nan", "?")
        counts = counts.mask(~self.cells.possible, "·") if self.cells.counts.any() else counts
        grid = counts.unstack(sort=False) if len(self.shape) > 1 else counts.to_frame().T
        return heading + grid.to_html(classes="tex2jax_ignore mathjax_ignore", border=0)


def check_table(table: Any, listed: bool = True) -> None:
    """`listed` asks for one that lists its cells."""
    if not isinstance(table, Table):
        raise TypeError(
            f"table must be a Table, not a {type(table).__name__}. Make one with ll.Table(data) "
            "or ll.read_table(path)."
        )
    if listed and not (table.cells.latent or table.cells.study):
        table.cells.grid.require_cells(
            "A PyMC model",
            "Use ll.average, with keep= for the terms that you are sure of, or choose fewer "
            "factors with factors=.",
        )


def named_columns(arguments: Mapping[str, object]) -> dict[str, str]:
    """The column that each argument names, if it does. Such a column is not a factor."""
    return {role: text(given) for role, given in arguments.items() if isinstance(given, str)}


def _renamed(rows: Rows) -> Rows:
    chosen = usable(rows.chosen)
    changes = [
        f"{rows.chosen[c]!r} is {name!r}" for c, name in chosen.items() if name != rows.chosen[c]
    ]
    note = f"In results and formulas, {listing(changes)}. Arguments take either name."
    return replace(rows, chosen=chosen).noting(*[note] * bool(changes))


def _refuse_with_units(per_cell: Mapping[str, object], cause: str, *more: str) -> None:
    for argument in ("censored", "offset", "exposure", *more):
        if per_cell[argument] is not None:
            raise ValueError(
                f"{argument}= cannot go with {cause}: it describes whole cells, and no method here "
                "shares it among their units. Leave one of them out."
            )


def _cells(
    tallied: Tally, kinds: Mapping[Kind, object], fixed: object, offset: object, exposure: object
) -> Cells:
    kind = declared_kinds(tallied, kinds)
    kind[ruled_out(tallied.skips, tallied.levels)] = Kind.STRUCTURAL
    if isinstance(tallied.mechanism, Misclassified) and (kind == Kind.UNOBSERVED).any():
        raise ValueError("unobserved= cannot go with misclassified=. Leave one of them out.")
    for hidden in (Kind.UNOBSERVED, Kind.CENSORED):
        if fixed is not None and (kind == hidden).any():
            raise ValueError(
                f"{ARGUMENT[hidden]}= cannot go with fixed=: a total cannot be fixed by design "
                "while some of its counts are unknown. Leave fixed= out."
            )
    counts, kind, notes = count_cells(tallied, kind)
    if kinds[Kind.UNOBSERVED] is None and not tallied.rows.paired:
        notes += check_undeclared(tallied, counts, kind)
    strata = find_strata(tallied, fixed, counts + partial_counts(tallied), kind != Kind.STRUCTURAL)
    kind[strata.of_cell < 0] = Kind.STRUCTURAL
    grid = Grid(
        tallied.levels,
        strata.fixed,
        listed=True,
        possible=(possible := kind != Kind.STRUCTURAL),
        offset=log_exposure(tallied, offset, exposure, counts, possible),
        stratum=strata.of_cell,
        strata=pd.Index(strata.labels, name="stratum"),
        has_exposure=offset is not None or exposure is not None,
    )
    return Cells.of_counts(grid, counts, kind).noting(*tallied.rows.account, *notes)


def _unlisted_grid(tallied: Tally, fixed: Any, of_cells: Mapping[str, object]) -> Grid:
    """`of_cells` holds the arguments that need cells, none of which may be given."""
    given = [name for name, value in of_cells.items() if value is not None]
    given += ["fixed"] * (fixed is not None and (not isinstance(fixed, list | tuple) or any(fixed)))
    if given:
        raise ValueError(
            f"{listing(f'{name}=' for name in given)} cannot go with a table of "
            f"{len(tallied.shape)} factors that has too many cells to list. Choose fewer with "
            "factors=."
            + " Or leave out fixed=, which does not change the associations."
            * (given == ["fixed"])
        )
    return Grid(tallied.levels, None if fixed is None else ())
