"""The versions of the saved format, and how each becomes the next."""

from itertools import combinations

import numpy as np
import xarray as xr

from ..arrays import Floats
from ..table.design import Design
from ..terms.symmetry import span
from ..terms.term import Part, Span, Term, terms_to_dataset
from .parts import USERS

FORMAT_VERSION = 3

_LIKELIHOODS_OF_2 = ("Multinomial", "CensoredPoisson", "PartlyClassified", "Weighted")
_OTHER_PARTS_OF_2 = (
    *("Kronecker", "Extended", "Pairwise", "Simulated"),
    *("Normal", "InverseGammaMixture", "WrittenInPyMC", "Dirichlet", "LogNormalMixture"),
)


def check_whole(data: xr.Dataset) -> None:
    """Refuse a result from which a part was selected."""
    factors = data["table_factor"].values.tolist()
    if "table_cell" in data:
        whole = (
            {*factors, "stratum"} <= set(data.dims)
            and np.array_equal(
                data["table_cell"].values.ravel(), np.arange(data["table_cell"].size)
            )
            and data.sizes["stratum"] == data["table_stratum"].max() + 1
        )
    else:
        whole = [data.sizes.get(f) for f in factors] == data["table_shape"].values.tolist()
    cut = "cut or reordered along a factor"
    if whole:
        cut = "cut along its terms or coefficients"
        whole = (
            "term" in data.dims and data.sizes.get("coefficient") == data["basis_dimension"].sum()
        )
    if not whole:
        raise ValueError(
            f"This result was {cut}, so it no longer holds its table. Pass the whole result, and "
            "select from what comes back."
        )


def migrated(data: xr.Dataset) -> xr.Dataset:
    """A result's `constant_data`, in the current format."""
    version = int(data["table_format"])
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This result has format version {version}, and this release of loglin_pymc reads "
            f"versions up to {FORMAT_VERSION}. Upgrade loglin_pymc to open it."
        )
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        data = step(data)
    return data.assign(table_format=FORMAT_VERSION)


def _from_version_2(data: xr.Dataset) -> xr.Dataset:
    """Version 2 kept a questionnaire's rows and weights apart from those of other tables.

    It also had no group `mixture` and no Bayes factors, which the summaries do without.
    """
    if "table_partial_codes" in data:
        data = data.rename(
            {f"table_partial{n}": f"table_row{n}" for n in ("", "_codes", "_counts")}
        )
    if "table_survey_size" in data:  # which kept the sums of squares only as it had smoothed them
        weights, effective = data["table_survey_weights"], data["table_survey_effective"]
        data = data.assign(table_survey_squares=weights**2 / effective.clip(1e-300))
    if "table_row_weights" in data:
        data = data.assign(table_fixed=0 * data["table_shape"])
        weights, squares = data["table_row_weights"], data["table_row_squares"]
        if not np.allclose(squares, data["table_row_counts"]):
            design = Design(
                weights.sum().item() ** 2 / squares.sum().item(), weights.values, squares.values
            )
            data = data.assign(design.to_dataset())
    if "basis_kind" in data:
        data = data.assign_coords(basis_kind_name=["covariate", "unidiff", "rc"])
    names = [
        "Composed" if n in _LIKELIHOODS_OF_2 else n if n in _OTHER_PARTS_OF_2 else USERS + n
        for n in data["table_part"].values.tolist()
    ]
    return data.assign_coords(table_part=names)


def _from_version_1(data: xr.Dataset) -> xr.Dataset:
    """Version 1 had no parts of terms, only their labels, and did not name the model's parts."""
    factors, dimensions = data["table_factor"].values.tolist(), data["basis_dimension"].values
    parts: dict[str, Part] = {}
    terms = []
    for t, label in enumerate(data["term"].values.tolist()):
        involved = [
            f for f, flag in zip(factors, data["basis_factors"].values[t], strict=True) if flag
        ]
        for name in set(label.split(":")) - set(parts):
            found = _factors_named(name, involved)
            column = _column(data, dimensions[:t].sum()) if dimensions[t] else None
            parts[name] = Part(name, _span(name, found, column, factors))
        terms.append(Term(tuple(parts[name] for name in label.split(":")), int(dimensions[t])))
    data = data.drop_vars("basis_factors").assign(terms_to_dataset(terms, factors))

    variance = data.get("prior_variance", xr.full_like(data["basis_left_index"], np.nan, float))
    if "prior_concentration" in data:
        prior = "Dirichlet"
    elif variance.isnull().any() or "prior_variance" not in data:
        prior, data = "WrittenInPyMC", data.assign(prior_flat=np.isinf(variance))
    elif (data["prior_group"] >= 0).any():
        prior, data = "InverseGammaMixture", data.rename(prior_df="prior_shape")
    else:
        prior = "Normal"
    return data.assign_coords(table_part=["Kronecker", "Multinomial", prior])


def _factors_named(name: str, involved: list[str]) -> list[str]:
    """The factors of a component called `A`, `A[1]`, `shift(A, B)` or `cells(A, B)[1]`."""
    alone = [f for f in involved if f == name] or [f for f in involved if name.startswith(f + "[")]
    return (
        alone[:1]
        or [f for f in involved if any(a + f + b in name for a in "( " for b in ",)")]
        or involved
    )


def _column(data: xr.Dataset, j: int) -> Floats:
    halves = (
        data[f"basis_{side}"].values[data[f"basis_{side}_index"].values[j]]
        for side in ("left", "right")
    )
    return np.kron(*halves)[data["basis_position"].values]


def _span(name: str, own: list[str], column: Floats | None, factors: list[str]) -> Span:
    """Main effects, if no two of the component's factors interact in it, or else their product."""
    if column is None:
        additive = name.startswith(("margins(", "shift("))
    else:
        axes = combinations(map(factors.index, own), 2)
        additive = all(np.allclose(np.diff(np.diff(column, axis=a), axis=b), 0) for a, b in axes)
    return span(*([factor] for factor in own)) if additive else span(own)
