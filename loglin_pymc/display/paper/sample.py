"""A paper's first table: who is in the sample."""

import numpy as np
import pandas as pd

from ...labels import MISSING
from ...results.posterior import factor_names
from ...results.tallies import counts_of, exposures, recorded, tallied
from ...table.cells import Cells
from ...table.table import Table, check_table
from ..documents.document import Document
from ..text import number, paragraph
from .frame import AT_RISK, PaperTable, grouped, of_counts, with_percent


def describe(table: Table, by: str | None = None) -> PaperTable:
    """A paper's first table: the number and percentage at each level of each factor.

    Parameters
    ----------
    table
        The data. With a survey's design, percentages are weighted and counts are not.
    by
        A factor, such as the outcome or the arm, each of whose levels gets its own columns.

    Returns
    -------
    pandas.DataFrame
        A row for the total, and one for each `variable` and `level`, with `n` and `percent`.
        A numeric covariate has one row, with its `mean` and `sd`.
        Missing answers have a row, and percentages are of those who answered. With person-years,
        `n` counts events and `exposure` is beside it. With `by`, the columns come under "All" and
        under names such as "arm: placebo". It prints as in a journal, and `save(path)` writes it
        as .docx, .xlsx, .md, .tex or .html.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> ll.describe(table, by="A").loc[("B", 1), ("A: 0", "percent")].item()
    40.0
    """
    check_table(table, listed=False)
    cells = table.cells
    if len(named := factor_names(by, cells, "by=")) > 1:
        raise ValueError("by= takes one factor. Make a table for each.")
    numbers = cells.study.numbers if cells.study else {}
    if numbers.keys() & named:
        raise ValueError(f"by= takes a factor, and {named[0]} is numeric. Group it in the data.")
    groups = ["All", *(f"{f}: {level}" for f in named for level in [*recorded(cells)[f], MISSING])]
    parts = {
        f: (_moments if f in numbers else _levels)(cells, f, named)
        for f in cells.factors
        if f not in named
    }
    total = _levels(cells, None, named)
    frame = pd.concat([total, *parts.values()], keys=["Total", *parts], names=["variable", "level"])
    shown = {g: group for g, group in enumerate(groups) if not g or total[g].iloc[0].any()}
    frame, groups = frame[list(shown)].rename(columns=shown, level=0), list(shown.values())
    notes = paragraph(
        "Values are n (%)," if not cells.has_exposure else "Values are events (%),",
        "with percentages of those in each column who answered."
        if cells.partial
        else "with percentages of each column.",
        "A number has its mean (standard deviation)." * bool(numbers),
        AT_RISK * cells.has_exposure,
        *of_counts(cells),
    )
    columns = {k: v for group in groups for k, v in _printed(group, frame[group]).items()}
    title = "Characteristics of the sample" + "".join(f", by {factor}" for factor in named)
    document = Document(title, {"": [grouped("Variable", frame.index, columns), notes]})
    return PaperTable.of(frame if named else frame["All"], document)


def _levels(cells: Cells, factor: str | None, by: list[str]) -> pd.DataFrame:
    """A factor's rows, or with none the totals. Groups are numbered, and 0 is everybody."""
    labels = [*recorded(cells)[factor], MISSING] if factor else [""]

    def sums(by_class: np.ndarray) -> pd.DataFrame:
        found = tallied(cells, [factor, *by] if factor else by, by_class).reshape(len(labels), -1)
        found = np.c_[found.sum(axis=1), found] if by else found
        return pd.DataFrame(found, pd.Index(labels, dtype=object))

    counts, weights = sums(counts_of(cells)).astype(int), sums(counts_of(cells, weighted=True))
    weights.iloc[-1] = np.nan
    columns = {"n": counts, "percent": 100 * weights / weights.sum()}
    if cells.has_exposure:
        columns["exposure"] = sums(exposures(cells))
    frame = pd.concat(columns, axis=1).swaplevel(axis=1)
    if factor and not counts[0].iloc[:-1].any():  # as of a latent factor
        return frame[:0]
    return frame[:-1] if factor and not counts[0].iloc[-1] else frame


def _moments(cells: Cells, factor: str, by: list[str]) -> pd.DataFrame:
    """A numeric covariate's one row."""
    assert cells.study

    def sums(by_class: np.ndarray) -> np.ndarray:
        found = tallied(cells, by, by_class).ravel()
        return np.r_[found.sum(), found] if by else found

    values, weights = cells.study.numbers[factor], cells.weights
    centre, units = values.mean(), sums(cells.observations.counts)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean, square = (sums(weights * (values - centre) ** k) / sums(weights) for k in (1, 2))
        spread = np.sqrt((square - mean**2).clip(0) * units / (units - 1))
    columns = {"n": units.astype(int), "mean": centre + mean, "sd": spread}
    rows = {name: pd.DataFrame([each], ["mean (SD)"]) for name, each in columns.items()}
    return pd.concat(rows, axis=1).swaplevel(axis=1)


def _printed(group: str, frame: pd.DataFrame) -> dict[str, list[str]]:
    texts = [
        with_percent(f"{row.n:,}", row.percent)
        if np.isnan(getattr(row, "mean", np.nan))
        else f"{number(row.mean)} ({number(row.sd)})"
        for row in frame.itertuples()
    ]
    columns = {group: texts}
    if "exposure" in frame:
        columns[f"{group}, at risk"] = ["" if np.isnan(t) else number(t) for t in frame["exposure"]]
    return columns
