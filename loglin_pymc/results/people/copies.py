"""Completed copies of the data, and synthetic ones. Each comes from a draw of its own."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import pandas as pd

from ...arrays import Ints, Seed
from ...docstrings import documented
from ...errors import check_count, listing
from ...io.names import find, refuse_repeats
from ...io.request import STRATA
from ...io.rows import Rows, combinations
from ...io.source import Reading, Source
from ...io.spelling import numbers
from ...labels import MISSING, NOT_ASKED, Factor, encode, text
from ...limits import MAX_RETURNED_VALUES
from ...pairwise.model import PairwiseModel
from ...randomness import generator
from ...table.cells import Cells
from ...table.misclassified import Misclassified
from ...table.skips import with_skips
from ...workers import one_blas_thread, progress
from ..posterior import Posterior, Result
from .clusters import Clusters
from .joints import Joint, joint_of


@documented
@one_blas_thread()
def impute(
    idata: Result,
    data: pd.DataFrame,
    m: int = 20,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> list[pd.DataFrame]:
    """Fill in the missing answers several times over, for Rubin's rules.

    A row's blanks are drawn together, given its answers and under the table's own `missing=`.
    Under a survey's design they describe the population, so analyse each copy with that design.
    With `clusters=` they also take after the answers in their own cluster.

    Parameters
    ----------
    data
        A row for each individual, as the table was given them: with its missing codes, and for
        a Stata or SPSS file with either codes or labels. Only the table's factors are filled in,
        and nothing else predicts them, so the table needs every variable of the later analysis.
    m
        How many copies.

    Returns
    -------
    list of pandas.DataFrame
        Each has the index, dtypes and other columns of `data`. A question that was not asked stays
        as it was.

    Examples
    --------
    >>> import pandas as pd
    >>> data = pd.DataFrame({"sex": ["f", "m"] * 20, "vote": ["yes", "no", "no", None] * 10})
    >>> idata = ll.average(ll.Table(data, missing="at_random"), draws=100, random_seed=1)
    >>> [copy["vote"].hasnans for copy in ll.impute(idata, data, m=2, random_seed=1)]
    [False, False]
    """
    posterior, rng = _of_people(idata, "posterior", progressbar), generator(random_seed)
    cells = posterior.cells
    _check_imputable(cells, data)
    places = [_place(data, cells.source.column(f).name, f) for f in _recorded(cells)]
    readings = [
        cells.source.column(factor).read(data.iloc[:, place], cells.levels[factor])
        for factor, place in zip(cells.factors, places, strict=False)
    ]
    codes = _coded(cells, readings)
    lacking = np.flatnonzero((blank := codes < 0)[:, : len(places)].any(axis=1))
    _check_blanks(cells, data, blank, lacking)
    clusters = _clusters(data, cells.source) if len(lacking) else None
    drawn = np.flatnonzero(blank.any(axis=1)) if clusters else lacking  # some only for their class
    axes, copies = np.flatnonzero(blank[:, : len(places)].any(axis=0)).tolist(), []
    for joint in _joints(posterior, m, codes.size, rng):
        filled, copy = codes.copy(), data.copy()
        filled[drawn] = joint.completed(codes[drawn], rng)
        if len(nowhere := drawn[(filled[drawn] < 0).any(axis=1)]):
            raise ValueError(
                f"The table rules out every cell that row {nowhere[0] + 1:,} "
                "of data= could be in. Correct the row, or structural_zeros=."
            )
        for axis in axes:
            if clusters:
                logs = joint.log_chances(filled, blank, axis)
                filled[blank[:, axis], axis] = clusters.redrawn(logs, codes[:, axis], rng)
            asked = cells.levels[cells.factors[axis]] != NOT_ASKED
            rows = np.flatnonzero(blank[:, axis] & asked[filled[:, axis]])
            copy.isetitem(places[axis], readings[axis].filled(rows, filled[rows, axis]))
        copies.append(copy)
    return copies


@documented
@one_blas_thread()
def synthesize(
    idata: Result,
    n: int | None = None,
    m: int = 1,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> list[pd.DataFrame]:
    """Draw files of new individuals, who are associated as the posterior says.

    They carry no formal guarantee of privacy: a model that fits a rare person can draw that person.

    Like every estimate, they describe the population and its true answers. So they have no weights,
    no missing answers unless those are a level, and no misclassification. Totals that the design
    fixed keep their proportions, and so do those given to `predict_population`.

    Parameters
    ----------
    n
        The rows of each file: by default, as many as the sample has.
    m
        How many files.

    Returns
    -------
    list of pandas.DataFrame
        Each has the data's column for every observed factor, with its name, labels and dtype. A
        question that would not be asked is blank.

    Examples
    --------
    >>> table = ll.Table([[30, 20], [60, 15]], factors=["arm", "cured"], fixed="arm")
    >>> (people,) = ll.synthesize(ll.average(table, draws=100, random_seed=1), random_seed=1)
    >>> people["arm"].value_counts().to_dict()
    {1: 75, 0: 50}
    """
    group = "predictions" if "predictions" in getattr(idata, "children", ()) else "posterior"
    posterior, rng = _of_people(idata, group, progressbar), generator(random_seed)
    cells, whole = posterior.cells, posterior.model.cells
    n = int(whole.totals.sum()) if n is None else check_count(n, "n")
    factors = [factor for factor in cells.factors if factor != whole.latent]
    columns = [whole.source.column(factor) for factor in factors]
    values = {c.name: c.written(cells.levels[f]) for c, f in zip(columns, factors, strict=True)}
    files = []
    for joint in _joints(posterior, m, n * len(factors), rng):
        pairs = zip(values.items(), joint.new(n, rng).T, strict=False)
        frame = {name: own.take(codes).reset_index(drop=True) for (name, own), codes in pairs}
        files.append(pd.DataFrame(frame))
    return files


def _of_people(idata: Result, group: str, progressbar: bool) -> Posterior:
    posterior = Posterior.of(idata, group, progressbar)
    model = posterior.model
    if not (model.cells.grid.listed or model.cells.latent or isinstance(model, PairwiseModel)):
        raise ValueError(
            "With outcome=, the model says nothing of the predictors, so it cannot draw people. "
            "Make a Table without outcome=, with any numeric columns cut into groups."
        )
    if model.cells.has_exposure:
        raise ValueError(
            "With exposure= or offset=, the table counts events and not people, so it has no rows "
            "to draw. Make a Table of individuals."
        )
    return posterior


def _recorded(cells: Cells) -> list[str]:
    return [factor for factor in cells.factors if factor != cells.latent]


def _joints(posterior: Posterior, m: int, size: int, rng: np.random.Generator) -> Iterator[Joint]:
    """From draws that lie as far apart as they can."""
    if check_count(m, "m") > len(posterior):
        raise ValueError(
            f"Each of m={m:,} copies needs a draw of its own, and the result has "
            f"{len(posterior):,}. Lower m=, or fit again with more draws=."
        )
    if m * size > MAX_RETURNED_VALUES:
        raise ValueError(
            f"The copies would hold {m * size:,} answers, and the limit is "
            f"{MAX_RETURNED_VALUES:,}. Ask for fewer rows or a lower m=, in several calls."
        )
    chosen = (np.arange(m) * len(posterior) + rng.integers(len(posterior))) // m
    with progress("Drawing people", m, posterior.progressbar) as bar:
        for draw in chosen:
            yield joint_of(posterior.at(draw))
            bar.update()


def _check_imputable(cells: Cells, data: object) -> None:
    if not isinstance(data, pd.DataFrame):
        raise TypeError(
            f"data= must be a DataFrame with a row for each individual, not a "
            f"{type(data).__name__}. Read a file with pandas first."
        )
    if isinstance(cells.observations.mechanism, Misclassified):
        raise ValueError(
            "With misclassified=, the result is of true levels and the data hold recorded ones, so "
            "a completed column would mix the two. Fit without it to impute, or use ll.synthesize."
        )
    if kept := [repr(f) for f, levels in cells.levels.items() if MISSING in levels]:
        raise ValueError(
            f"The table made a level of the blanks in {listing(kept)}, so it says nothing of the "
            "answers behind them. Fit it again with missing='at_random'."
        )


def _place(data: pd.DataFrame, *names: str) -> int:
    """The position of the column that has the first of these names that any has."""
    columns = [*map(text, data.columns)]
    for name in (find(name, columns) for name in names):
        if name in columns:
            refuse_repeats([each for each in columns if each == name], "data=")
            return columns.index(name)
    indexed = names[0] in map(text, data.index.names)
    raise ValueError(
        f"The table was made with a column {names[0]!r}, which data= lacks. "
        + ("Pass data.reset_index()." if indexed else f"It has: {listing(columns)}.")
    )


def _coded(cells: Cells, readings: list[Reading]) -> Ints:
    """By row and factor. A question that was not asked is no blank."""
    size, pairs = len(readings[0].codes), zip(cells.levels.items(), readings, strict=False)
    labels = {name: Factor(levels, reading.codes, True) for (name, levels), reading in pairs}
    rows = Rows(labels, {}, None, np.arange(size), (size,))
    labels = with_skips(rows, cells.source.skips)[0].labels
    codes = [labels[f].codes if f in labels else np.full(size, -1) for f in cells.factors]
    return np.transpose(codes).astype(np.int64)


def _check_blanks(cells: Cells, data: pd.DataFrame, blank: np.ndarray, lacking: Ints) -> None:
    fixed = [f for f in cells.factors if f in (cells.fixed or ()) or cells.grid.is_fixed(f)]
    if unknown := [f for f in compress(cells.factors, blank.any(axis=0)) if f in fixed]:
        raise ValueError(
            f"The design fixed the totals of {listing(map(repr, unknown))}, so the result cannot "
            "predict it, and data= has blanks there. Remove those rows, or fit without fixed=."
        )
    name = cells.source.roles.get("counts")
    if name is None or name not in map(text, data.columns):
        return
    if (numbers(data.iloc[lacking, _place(data, name)].to_numpy())[0] > 1).any():
        raise ValueError(
            f"A row of data= stands for as many people as {name!r} says, and each needs answers of "
            f"their own. Pass data.loc[data.index.repeat(data[{name!r}])].drop(columns={name!r})."
        )


def _clusters(data: pd.DataFrame, source: Source) -> Clusters | None:
    if "clusters" not in source.roles:
        return None
    columns = {
        role: data.iloc[:, _place(data, name)]
        for role, name in source.roles.items()
        if role.startswith(("clusters", STRATA, "weights"))
    }
    weights = numbers(columns.pop("weights", pd.Series(np.ones(len(data)))).to_numpy())[0]
    groups = [encode(role, column) for role, column in columns.items()]
    return Clusters(combinations(groups, len(data)), np.nan_to_num(weights))
