"""What each way of averaging is asked for, and what it hands back."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints
from ..workers import Workers, workers


@dataclass(frozen=True)
class Run:
    draws: int
    chains: int
    target_mcse: float
    max_sweeps: int | None
    rng: np.random.Generator
    cores: int
    executor: Any
    progressbar: bool

    def workers(self, shared: Any) -> AbstractContextManager[Workers]:
        return workers(shared, self.cores, self.executor, self.progressbar)


@dataclass(frozen=True)
class Weights:
    """The posterior over models."""

    on: Bools  # each model's switches
    probability: Floats
    mcse: Floats
    inclusion_mcse: Floats
    details: dict[str, np.ndarray] = field(default_factory=dict)  # more values by model


@dataclass(frozen=True)
class Outcome:
    weights: Weights
    included: Bools  # by chain, draw and term
    beta: csr_array  # a row for each draw, chain after chain
    stats: dict[str, np.ndarray]
    problem: str  # why it did not converge, if it did not
    attrs: dict[str, Any] = field(default_factory=dict)
    stuck: bool = False  # whether running for longer would not help


def weigh(
    on: Bools, included: Bools, log_prior: Floats, value: Floats, error: Floats, unrefined: Bools
) -> Weights:
    """Model probabilities from log evidence, with errors by the delta method.

    Monte Carlo errors are independent. Those of `unrefined` models may all lean one way.
    """
    probability = np.exp(log_prior + value - (log_prior + value).max())
    probability /= probability.sum()
    shake = probability * error
    noise, bias = np.where(unrefined, 0, shake) ** 2, np.where(unrefined, shake, 0)
    others = np.maximum(noise.sum() - noise, 0) + (bias.sum() - bias) ** 2
    mcse = probability * np.sqrt(((1 - probability) * error) ** 2 + others)
    inclusion_mcse = np.zeros(included.shape[1])
    if error.any():
        for t, has in enumerate(included.T):
            lever = np.where(has, probability[~has].sum(), probability[has].sum())
            inclusion_mcse[t] = np.sqrt(noise @ lever**2 + (bias @ lever) ** 2)
    details = {"log_evidence": value, "log_evidence_mcse": error, "refined": ~unrefined}
    return Weights(on, probability, mcse, inclusion_mcse, details)


def allot(probability: Floats, run: Run) -> Ints:
    """The model of each draw, in random order. Each gets its share to within one draw."""
    total = run.chains * run.draws
    marks = (np.arange(total) + run.rng.random()) / total
    model = np.searchsorted(np.cumsum(probability), marks * probability.sum())
    return run.rng.permutation(np.minimum(model, len(probability) - 1))


def scatter(model: Ints, draws: list[tuple[Ints, Floats]], width: int) -> csr_array:
    """Deal out the (columns, draws) of each allotted model, in order, to that model's rows."""
    rows = np.argsort(model, kind="stable")
    lengths = np.concatenate([np.full(len(beta), len(columns)) for columns, beta in draws])
    grouped = csr_array(
        (
            np.concatenate([beta.ravel() for _, beta in draws]),
            np.concatenate([np.tile(columns, len(beta)) for columns, beta in draws]),
            np.r_[0, np.cumsum(lengths)],
        ),
        (len(model), width),
    )
    return grouped[np.argsort(rows)]
