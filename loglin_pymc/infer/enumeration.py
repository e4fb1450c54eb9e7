"""Averaging over a space that is small enough to list."""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..kernels.laplace import laplace_each
from ..kernels.posterior import Target, column_terms, model_columns
from ..model.coefficients import CoefficientPrior
from ..model.record import Record
from ..model.spaces import Space
from ..workers import Workers, seeds
from .bridge import bridge_target
from .chain import draw_within, no_mode
from .classical import damping, ranks
from .ladder import FIRST_DRAWS, POOR_OVERLAP, affordable_draws, laplace_doubt, sample_and_bridge
from .outcome import Outcome, Run, Weights, allot, scatter, weigh

_CHEAP = 2**13  # models times cells, below which every model is bridged
_NEGLIGIBLE = 3e-4  # the most probability that Laplace's method may misplace


class Candidates(NamedTuple):
    target: Target
    term_of: Ints  # by column


def _screen(job: Candidates, task: tuple[Bools, bool]) -> Floats:
    """Laplace's log evidence, or else the greatest log likelihood, of some models."""
    models, flat = task
    target = (
        job.target._replace(prior=CoefficientPrior.flat(len(job.term_of))) if flat else job.target
    )
    padded = np.c_[models, np.ones(len(models), bool)]
    fits = laplace_each(target, padded, job.term_of, target.start(), damping(target) * flat)
    if np.isnan(fits).any():
        raise no_mode()
    return fits[:, int(flat)]


def _refine(job: Candidates, task: tuple[Bools, int, bool, int]) -> tuple[float, float, float, int]:
    """A model's `Bridged` evidence, and the most draws that it could be given."""
    included, draws, first, seed = task
    target = job.target.select(model_columns(job.term_of, included))
    if first:  # one bridge, whose bound may show that the model does not matter
        rng = np.random.default_rng([seed, 1])
        value, error, ceiling = bridge_target(target, draw_within(target, draws, seed)[None], rng)
    else:
        (value, error), ceiling = sample_and_bridge(target, draws, seed), np.inf
    return value, error, ceiling, affordable_draws(target, error)


def _draw(job: Candidates, task: tuple[Bools, int, int]) -> tuple[Ints, Floats]:
    included, draws, seed = task
    columns = model_columns(job.term_of, included)
    return columns, draw_within(job.target.select(columns), draws, seed)


def enumerate_models(
    space: Space, record: Record, prior: CoefficientPrior, method: str, run: Run
) -> Outcome:
    with run.workers(Candidates(Target.of(record, prior), column_terms(record))) as pool:
        return _enumerate(pool, space, record, method, run)


def _enumerate(pool: Workers, space: Space, record: Record, method: str, run: Run) -> Outcome:
    on, log_prior = space.settings()
    included = space.switches.included(on)
    batch = int(np.clip(2**17 // len(record.cells.counts), 1, max(1, len(on) // 64)))
    tasks = [(included[m : m + batch], method == "bic") for m in range(0, len(on), batch)]
    value = np.concatenate(pool.map(_screen, tasks, "Screening models"))
    if method == "bic":
        value -= ranks(record, included) / 2 * np.log(record.cells.totals.sum())

    if method == "bridge":
        every = space.names is not None or len(on) * len(record.cells.counts) <= _CHEAP
        weights = _bridge_models(
            pool, on, included, log_prior, value, record.dimensions, every, run
        )
    else:
        weights = weigh(on, included, log_prior, value, np.zeros(len(on)), np.ones(len(on), bool))

    model = allot(weights.probability, run)
    chosen, counts = np.unique(model, return_counts=True)
    draws = list(zip(included[chosen], counts, seeds(run.rng, len(chosen)), strict=True))
    beta = scatter(model, pool.map(_draw, draws, "Drawing"), len(pool.shared.term_of))
    shape = (run.chains, run.draws, included.shape[1])
    problem = imprecision(weights, run)
    return Outcome(weights, included[model].reshape(shape), beta, {"model": model}, problem)


def _bridge_models(
    pool: Workers,
    on: Bools,
    included: Bools,
    log_prior: Floats,
    laplace: Floats,
    dimensions: Ints,
    every: bool,
    run: Run,
) -> Weights:
    """Bridge the models that could matter, then bridge again, for longer, those that err most."""
    target, size = pool.shared.target, included @ dimensions + 1
    value, error = laplace.copy(), np.zeros(len(on))
    draws, most = np.zeros((2, len(on)), int)
    exact = np.zeros(len(on), bool)
    todo = np.arange(len(on)) if every else np.argmax(log_prior + laplace, keepdims=True)
    while len(todo):
        first = draws[todo] == 0
        draws[todo] = np.where(exact[todo], 4 * draws[todo], FIRST_DRAWS)
        tasks = list(
            zip(included[todo], draws[todo], first, seeds(run.rng, len(todo)), strict=True)
        )
        found, errors, ceiling, limit = np.transpose(pool.map(_refine, tasks, "Bridge sampling"))
        most[todo] = np.where(exact[todo], most[todo], limit)
        rough = first & ~(errors * np.sqrt(FIRST_DRAWS) < POOR_OVERLAP)
        gap = abs(ceiling - laplace[todo])[rough] + 1
        found[rough], errors[rough] = ceiling[rough] - gap / 2, gap / 4
        value[todo], error[todo], exact[todo] = found, errors, ~rough

        # Laplace's error grows with the number of parameters, at a rate that the bridges show.
        rate = (abs(value - laplace) / size)[draws > 0].max(initial=laplace_doubt(target))
        error[draws == 0] = rate * size[draws == 0]
        weights = weigh(on, included, log_prior, value, error, ~exact)
        todo = _doubtful(log_prior + value, error * ~exact, draws == 0)
        if not len(todo) and _largest_error(weights) > run.target_mcse / 2:
            shake = weights.probability * (1 - weights.probability) * error
            todo = np.flatnonzero(exact & (shake > shake.max() / 3) & (4 * draws <= most))
    return weights


def _doubtful(log_weight: Floats, doubt: Floats, untried: Bools) -> Ints:
    """The models whose rough evidence could misplace more than a negligible probability."""
    share, best = log_weight - np.logaddexp.reduce(log_weight), np.argmax(log_weight)
    slack = 2 * (doubt + doubt[best]) + 0.1 * (untried | untried[best])
    at_stake = np.exp(np.minimum(share + slack, 1)) - np.exp(share)
    at_stake[best] = 0
    if at_stake.sum() <= _NEGLIGIBLE:
        return np.zeros(0, int)
    rough = np.flatnonzero((doubt > 0) | untried)
    rough = rough[np.argsort(at_stake[rough])]
    chosen = np.union1d(rough[np.cumsum(at_stake[rough]) > _NEGLIGIBLE], rough[rough == best])
    return chosen[untried[chosen]] if untried[chosen].any() else chosen  # a first try is cheap


def _largest_error(weights: Weights) -> float:
    return float(weights.inclusion_mcse.max(initial=weights.mcse.max()))


def imprecision(weights: Weights, run: Run) -> str:
    if (error := _largest_error(weights)) <= run.target_mcse:
        return ""
    return (
        f"Bridge sampling left a standard error of {error:.3g} in a probability, for a target of "
        f"{run.target_mcse:.3g}. Try method='jump' or a less vague prior, or raise target_mcse=."
    )
