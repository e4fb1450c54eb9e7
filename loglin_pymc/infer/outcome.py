"""What each way of averaging is asked for, and what it hands back."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..workers import Workers, workers

CHAINS = ("jump", "simulated", "multilevel")  # the methods that visit models, and do not list them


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
    wanted_effort: float = np.inf  # of all the chains of a jump, which keep fewer draws to meet it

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

    @property
    def largest_error(self) -> float:
        return float(self.inclusion_mcse.max(initial=self.mcse.max()))


@dataclass(frozen=True)
class Outcome:
    weights: Weights
    model: Ints  # of each draw, chain after chain
    parameters: Floats  # a row for each draw
    problem: str  # why it did not converge, if it did not
    attrs: dict[str, Any] = field(default_factory=dict)
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    interrupted: bool = False
    effort: float = np.inf  # that a jump spent, in about nanoseconds


def weigh(
    on: Bools, included: Bools, log_prior: Floats, value: Floats, error: Floats, unrefined: Bools
) -> Weights:
    """Model probabilities from log evidence, with errors by the delta method.

    Monte Carlo errors are independent. Those of `unrefined` models may all lean one way.
    """
    probability = np.exp(log_prior + value - (log_prior + value).max())
    probability /= probability.sum()
    shift = probability * error
    noise, bias = np.where(unrefined, 0, shift) ** 2, np.where(unrefined, shift, 0)
    others = np.maximum(noise.sum() - noise, 0) + (bias.sum() - bias) ** 2
    mcse = probability * np.sqrt(((1 - probability) * error) ** 2 + others)
    inclusion_mcse = np.zeros(included.shape[1])
    if error.any():
        for t, has in enumerate(included.T):
            opposed = np.where(has, probability[~has].sum(), probability[has].sum())
            inclusion_mcse[t] = np.sqrt(noise @ opposed**2 + (bias @ opposed) ** 2)
    details = {"log_evidence": value, "log_evidence_mcse": error, "refined": ~unrefined}
    return Weights(on, probability, mcse, inclusion_mcse, details)


def imprecision(weights: Weights, run: Run) -> str:
    if weights.largest_error <= run.target_mcse:
        return ""
    return (
        f"Bridge sampling left a standard error of {weights.largest_error:.3g} in a probability, "
        f"for a target of {run.target_mcse:.3g}. Try method='jump' or a less vague prior, or raise "
        "target_mcse=."
    )


def mixture(
    weights: Weights, columns: Bools, draw: Callable[[Ints, Ints], Sequence[Floats]], run: Run
) -> Outcome:
    """Draws from listed models, in random order. Each model gets its share to within one draw.

    Row m of `columns` marks the parameters of model m. `draw(models, counts)` gives their draws.
    """
    total, probability = run.chains * run.draws, weights.probability
    marks = (np.arange(total) + run.rng.random()) / total
    model = np.searchsorted(np.cumsum(probability), marks * probability.sum())
    model = run.rng.permutation(np.minimum(model, len(probability) - 1))
    chosen, counts = np.unique(model, return_counts=True)
    parameters = np.zeros((total, columns.shape[1]))
    for m, draws in zip(chosen, draw(chosen, counts), strict=True):
        parameters[np.ix_(model == m, columns[m])] = draws
    return Outcome(weights, model, parameters, imprecision(weights, run))
