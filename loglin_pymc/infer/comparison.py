"""Bayes factors."""

import math
from dataclasses import dataclass

import numpy as np
import pymc as pm

from ..arrays import Seed
from ..errors import unknown
from ..workers import generator, one_blas_thread
from .evidence import METHODS, Evidence, estimate, with_error
from .identity import Identity
from .stock import check_model, read_stock, unedited


@dataclass(frozen=True)
class BayesFactor:
    """The evidence for one model over another. `mcse` is the standard error of `log`."""

    log: float
    mcse: float
    method: str

    @property
    def value(self) -> float:
        """The factor itself, which overflows where `log` is above 709."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        factor = f"{self.value:.4g}" if abs(self.log) < 700 else f"10^{self.log / math.log(10):.1f}"
        return f"Bayes factor {factor} (log {with_error(self.log, self.mcse)}, {self.method})"


def bayes_factor(
    model: pm.Model | Evidence,
    against: pm.Model | Evidence,
    *,
    method: str = "bridge",
    random_seed: Seed = None,
) -> BayesFactor:
    """The Bayes factor for `model` against another model of the same data.

    Either may be an estimate from `log_marginal_likelihood`. `method` is one of that function's,
    or "savage-dickey" for nested factory models.
    """
    if method not in (methods := (*METHODS, "savage-dickey")):
        raise unknown("method", method, methods)
    rng, sides = generator(random_seed), (model, against)
    _identity(model, "model").check_against(_identity(against, "against"), flat=method != "bic")
    if method == "savage-dickey":
        from .savage_dickey import savage_dickey  # importing scipy.stats takes half a second

        if any(isinstance(side, Evidence) for side in sides):
            raise ValueError("Savage–Dickey needs the two models, not estimates of their evidence.")
        large, small = (unedited(read_stock(side), "Savage–Dickey") for side in sides)
        with one_blas_thread():
            return BayesFactor(*savage_dickey(large, small, rng), method)
    top, bottom = (s if isinstance(s, Evidence) else estimate(s, None, method, rng) for s in sides)
    if (top.method == "bic") != (bottom.method == "bic"):
        raise ValueError(
            "BIC leaves out a constant, so both sides must use method='bic' or neither."
        )
    names = " and ".join(dict.fromkeys([top.method, bottom.method]))
    return BayesFactor(top.value - bottom.value, math.hypot(top.mcse, bottom.mcse), names)


def _identity(side: pm.Model | Evidence, argument: str) -> Identity:
    if isinstance(side, Evidence):
        return side.identity
    check_model(side, argument)
    return Identity.of(side, read_stock(side))
