"""The versions of the saved format, and how each becomes the next."""

from itertools import combinations

import numpy as np
import xarray as xr

from ..arrays import Floats
from ..table.cells import Kind
from ..terms.symmetry import span
from ..terms.term import Part, Span, Term, terms_to_dataset

FORMAT_VERSION = 3  # which adds the group `mixture` to an average, and Bayes factors to `models`


def migrated(data: xr.Dataset) -> xr.Dataset:
    """A result's `constant_data`, in the current format."""
    version = int(data["table_format"])
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This result has format version {version}, and this release of loglin_pymc reads "
            f"versions up to {FORMAT_VERSION}. Upgrade loglin_pymc to open it."
        )
    if version == 2 and "basis_kind" in data:
        data = data.assign_coords(basis_kind_name=["covariate", "unidiff", "rc"])
    return _from_version_1(data) if version == 1 else data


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
    likelihood = "CensoredPoisson" if (data["table_kind"] == Kind.CENSORED).any() else "Multinomial"
    return data.assign_coords(table_part=["Kronecker", likelihood, prior])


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
