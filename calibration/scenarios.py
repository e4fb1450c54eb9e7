"""The designs, priors and samplers that are calibrated together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import loglin_pymc as ll

from .recording import Recorded, at_random, misclassified, surveyed, withheld

type Cell = tuple[int, ...]

EXTRAS = {
    "covariates": "distance + side",
    "unidiff": "unidiff(A:B, C)",
    "rc": "rc(A, B)",
    "rc2": "rc(A, B, 2)",
}
_STEPS = np.subtract(*np.indices((3, 4)))
COVARIATES = {"distance": 10.0 * abs(_STEPS) + 5, "side": np.sign(_STEPS).astype(str)}


@dataclass(frozen=True)
class Scenario:
    """A table's design, a prior, and the call that fits them. The factors are A, B, ..."""

    method: str  # a factory, which is given `formula`, or a method of `ll.average`
    shape: tuple[int, ...]
    total: int  # observed in each stratum
    formula: str | None = None
    fixed: list[str] | None = None
    symmetry: Mapping[Any, Any] | None = None
    structural_zero: Cell | None = None
    unobserved: Cell | None = None
    latent: bool = False  # whether nobody sees the last factor
    recording: Callable[[np.ndarray, np.random.Generator], Recorded] | None = None
    extra: str | None = None  # a key of `EXTRAS`, which adds to the terms of `formula`
    censored: Cell | None = None
    bound: int = 0  # of the censored cell
    offset: np.ndarray | None = None
    adaptive: bool = False  # or else the prior is normal
    scale: float = 1.5
    df: float | None = None  # of a ScaledPrior
    shared: bool = False
    covariance: Mapping[tuple[str, str], float] = field(default_factory=dict)
    concentration: float = 0.5
    space: str = "hierarchical"
    max_order: int | None = None
    model_prior: float | str = 0.5
    estimates: str = "mixture"  # with "pairs", the truth too has every pair

    @property
    def averages(self) -> bool:
        return self.method in ("bridge", "jump", "simulated")

    def mask(self, cell: Cell | None) -> np.ndarray:
        mask = np.zeros(self.shape, bool)
        if cell is not None:
            mask[cell] = True
        return mask

    def table(self, counts: np.ndarray) -> ll.Table:
        if self.latent:
            latent = {"ABCDEF"[counts.ndim - 1]: self.shape[-1]}
            return ll.Table(counts.sum(axis=-1), fixed=self.fixed, latent=latent)
        impossible, hidden = self.mask(self.structural_zero), self.mask(self.unobserved)
        censored = self.mask(self.censored)
        return ll.Table(
            np.select([hidden, censored, impossible], [np.nan, self.bound, 0], counts),
            fixed=self.fixed,
            symmetry=self.symmetry,
            covariates=COVARIATES if self.extra == "covariates" else None,
            structural_zeros=impossible,
            unobserved=hidden if hidden.any() else None,
            censored=censored if censored.any() else None,
            offset=self.offset,
        )

    def partly_known(self, counts: np.ndarray, rng: np.random.Generator) -> ll.Table:
        people = np.repeat(np.indices(self.shape).reshape(3, -1), counts.ravel(), axis=1)
        codes, keywords = self.recording(people, rng)
        columns = zip("ABC", codes[:3], self.shape, strict=True)
        frame = pd.DataFrame({f: pd.Categorical.from_codes(x, range(n)) for f, x, n in columns})
        return ll.Table(
            frame.assign(weight=codes[3]) if "weights" in keywords else frame,
            fixed=self.fixed,
            structural_zeros=self.mask(self.structural_zero),
            **keywords,
        )

    @property
    def prior(self) -> ll.AdaptivePrior | ll.NormalPrior | ll.ScaledPrior:
        if self.adaptive:
            return ll.AdaptivePrior(self.scale)
        prior = ll.NormalPrior(scale=self.scale, covariance=self.covariance)
        return prior if self.df is None else ll.ScaledPrior(prior, df=self.df, shared=self.shared)

    def fit(self, counts: np.ndarray, rng: np.random.Generator) -> xr.DataTree:
        table = self.partly_known(counts, rng) if self.recording else self.table(counts)
        run = {"draws": 400, "chains": 1, "cores": 1, "random_seed": rng, "progressbar": False}
        if self.averages:
            return ll.average(
                table,
                self.space,
                max_order=self.max_order,
                prior=self.prior,
                model_prior=self.model_prior,
                estimates=self.estimates,
                method=self.method,
                target_mcse=0.05 if self.method == "simulated" else 0.04,
                **run,
            )
        if self.method == "dirichlet_model":
            return ll.sample(ll.dirichlet_model(table, self.concentration), **run)
        formula = f"{self.formula} + {EXTRAS[self.extra]}" if self.extra else self.formula
        return ll.sample(getattr(ll, self.method)(table, formula, self.prior), **run)


_LISTS = {"shape": (2, 2, 2), "total": 60, "unobserved": (0, 0, 0), "scale": 1.0}
_ORDINAL = {"shape": (2, 4), "total": 25, "fixed": ["A"], "symmetry": {"B": ll.Ordinal(degree=2)}}
_SQUARE = {
    "shape": (3, 3),
    "symmetry": {("A", "B"): ll.Square()},
    "scale": 1.0,
    "covariance": {("margins(A, B)", "agreement_by_level(A, B)"): 0.8},  # a correlation of 0.8
}
_DIHEDRAL = ll.Permutations([[1, 2, 3, 0], [3, 2, 1, 0]])
_DEFAULT = {"adaptive": True, "scale": 1.0, "model_prior": "learned"}
_PAIRS = {"estimates": "pairs", **_DEFAULT}
_LATENT = {"latent": True, **_DEFAULT}
_CENSORED = {"shape": (2, 2, 2), "total": 100, "censored": (0, 0, 0), "bound": 10, **_DEFAULT}
_EXPOSED = {"shape": (2, 2, 3), "offset": np.sin(np.arange(12)).reshape(2, 2, 3), **_DEFAULT}

SCENARIOS = {
    "poisson-square": Scenario("poisson_model", total=10, formula="A*B", **_SQUARE),
    "poisson-unobserved": Scenario("poisson_model", formula="A*B + C", **_LISTS),
    "multinomial-ordinal": Scenario(
        "multinomial_model", formula="A*B", df=3, structural_zero=(0, 3), **_ORDINAL
    ),
    "covariates": Scenario("poisson_model", (3, 4), 60, "A + B", extra="covariates", scale=0.7),
    "unidiff": Scenario(
        "poisson_model", (3, 2, 3), 80, "A*B + B*C", ["C"], extra="unidiff", scale=0.7
    ),
    "rc": Scenario("multinomial_model", (4, 3), 150, "A + B", extra="rc", scale=0.7),
    "rc-two": Scenario("poisson_model", (4, 4), 300, "A + B", extra="rc2", scale=0.7),
    "dirichlet-fixed": Scenario("dirichlet_model", (2, 4), 6, fixed=["A"], structural_zero=(1, 0)),
    "bridge-sparse": Scenario("bridge", (2, 2, 3), 8, fixed=["A"], structural_zero=(0, 0, 0)),
    "bridge-cyclic": Scenario("bridge", (5,), 20, symmetry={"A": ll.Cyclic()}, scale=0.5, df=3),
    "bridge-square": Scenario("bridge", total=80, **_SQUARE),
    "bridge-unobserved": Scenario("bridge", max_order=2, **_LISTS),
    "jump-sparse": Scenario("jump", (2, 2, 2, 2), 20, structural_zero=(1, 1, 1, 1)),
    "jump-ordinal": Scenario("jump", df=3, model_prior=0.7, **_ORDINAL),
    "jump-square": Scenario("jump", total=80, **_SQUARE),
    "jump-unobserved": Scenario("jump", max_order=2, model_prior=0.2, **_LISTS),
    "jump-permutations": Scenario(
        "jump", (4, 2), 40, fixed=[], symmetry={"A": _DIHEDRAL}, df=5, shared=True, space="all"
    ),
    "jump-missing": Scenario("jump", (2, 2, 3), 80, recording=at_random),
    "bridge-missing": Scenario(
        "bridge", (2, 2, 2), 30, fixed=["A"], structural_zero=(1, 1, 1), recording=at_random
    ),
    "jump-graphical": Scenario("jump", (2, 2, 3), 100, space="graphical"),
    "default-poisson-offset": Scenario("poisson_model", total=200, formula="A*B*C", **_EXPOSED),
    "default-poisson-censored": Scenario("poisson_model", formula="A*B + C", **_CENSORED),
    "default-bridge-offset": Scenario("bridge", total=300, fixed=["A"], **_EXPOSED),
    "default-bridge-censored": Scenario(
        "bridge", (2, 3), 100, censored=(0, 0), bound=10, **_DEFAULT
    ),
    "default-jump": Scenario("jump", (2, 2, 2, 3), 2000, **_DEFAULT),
    "default-jump-square": Scenario("jump", (3, 3), 300, symmetry=_SQUARE["symmetry"], **_DEFAULT),
    "default-jump-missing": Scenario("jump", (2, 2, 3), 200, recording=at_random, **_DEFAULT),
    "default-jump-withheld": Scenario("jump", (2, 2, 2), 150, recording=withheld, **_DEFAULT),
    "default-jump-misclassified": Scenario(
        "jump", (2, 2, 3), 150, recording=misclassified, **_DEFAULT
    ),
    "default-jump-censored": Scenario("jump", **_CENSORED),
    "default-jump-decomposable": Scenario(
        "jump", (2, 2, 2, 2), 2000, space="decomposable", **_DEFAULT
    ),
    "survey": Scenario("jump", (2, 2, 3), 4000, recording=surveyed, **_PAIRS),
    "questionnaire": Scenario("simulated", (2, 2, 2, 2, 3), 500, max_order=2, **_DEFAULT),
    "latent": Scenario("poisson_model", (2, 2, 2, 3, 2), 150, "E*(A + B + C + D)", **_LATENT),
    "latent-groups": Scenario(
        "multinomial_model", (2, 2, 2, 3, 3), 60, "E*(A + B + C + D)", ["A"], **_LATENT
    ),
    "latent-jump": Scenario("jump", (2, 2, 2, 2, 2), 200, max_order=2, **_LATENT),
    "pairs-bridge": Scenario("bridge", (2, 2, 3), 150, fixed=["A"], **_PAIRS),
    "pairs-jump": Scenario("jump", (2, 2, 2, 3), 300, **_PAIRS),
    "pairs-jump-ordinal": Scenario("jump", (2, 2, 4), 300, symmetry={"C": ll.Ordinal()}, **_PAIRS),
}
