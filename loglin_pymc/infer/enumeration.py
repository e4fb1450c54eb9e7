"""Averaging over a space that is small enough to list."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..kernels.laplace import Laplace, laplace_each
from ..kernels.target import Target
from ..model.identification import with_flat_prior
from ..model.model import Model
from ..model.modes import no_mode
from ..model.rivals import is_loose
from ..model.spaces.space import Space
from ..randomness import seeds
from ..workers import Workers
from .classical import damping, greatest_log_likelihood, ranks
from .diagnostics import FEWEST_EFFECTIVE, effective_size
from .evidence.bridge import FIRST_DRAWS, POOR_OVERLAP, affordable_draws
from .evidence.multimodal import Multimodal
from .nuts.chain import Draws, NutsChain, thinned
from .outcome import Outcome, Run, Weights, mixture, weigh

_CHEAP = 2**13  # models times cells, below which every model is bridged
_FEW = 100  # draws of a model, which would take less time than its warm-up
_NEGLIGIBLE = 3e-4  # the most probability that Laplace's method may misplace


def laplace_effort(model: Model) -> float:
    """Of Laplace's method for a model of this size, in about nanoseconds."""
    target, size = model.target, len(model.start)
    step = target.cost * (3 + len(target.likelihood.signs) + size / 8) + size**3 / 20
    return (5 if target.prior.scales == 1 else 15) * step * (10 if is_loose(model) else 1)  # starts


def laplace_error(model: Model) -> float:
    """A generous guess at Laplace's error in the log evidence, for each parameter.

    On sparse tables it is about 0.01 under a moderate prior, and up to 0.1 under a vague one.
    """
    cells, prior = model.cells, model.target.prior
    if cells.study:
        return 0.02
    sparse = float((cells.counts[cells.observed | cells.censored] < 5).mean())
    if prior.scales > 1 or not len(prior.mean):
        return max(0.05 * sparse, 0.01)
    precision = np.median(prior.precision) * len(cells.counts) / len(prior.mean)  # of a log mean
    return sparse * max(0.1 / (1 + 5 * float(precision)), 0.01)


def screen(model: Model, included: Bools, flat: bool = False) -> Floats:
    """Laplace's log evidence, or else the greatest log likelihood, of the terms in each row."""
    linear = model.predictor.is_linear and not is_loose(model)  # else each has its own start
    if flat and (not linear or any(block.precision for block in model.likelihood.nuisance)):
        return np.array([greatest_log_likelihood(model.select(row)) for row in included])
    if not linear:
        return np.array([Multimodal(model.select(row), model).laplace() for row in included])
    model = with_flat_prior(model) if flat else model
    ridge = damping(model.target) * flat
    found = laplace_each(model.target, model.columns(included), model.start, ridge)
    if np.isnan(found).any():
        raise no_mode()
    return found[:, int(flat)]


def _screen_flat(model: Model, included: Bools) -> Floats:
    return screen(model, included, flat=True)


def refine(model: Model, task: tuple[Bools, int, bool, int]) -> tuple[float, float, float, int]:
    """The `Bridged` evidence of some terms, and the most draws that it could be given."""
    included, count, ladder, seed = task
    posterior = Multimodal(model.select(included), model)
    found = posterior.bridge(int(count), np.random.default_rng(seed), ladder)
    return *found, affordable_draws(posterior.targets[0], found.error)


def draw_model(model: Model, task: tuple[Bools, int, int]) -> Floats:
    selected, count, rng = model.select(task[0]), int(task[1]), np.random.default_rng(task[2])
    if not len(selected.start):
        return np.zeros((count, 0))

    def run(target: Target, fit: Laplace) -> Draws:
        sampler = NutsChain.at(target, fit, np.pi / 2)
        if count > _FEW or not sampler.is_near_normal(rng):
            sampler = NutsChain.warmed(target, fit, rng)
        return thinned(selected, partial(sampler.draw, rng=rng), count)

    return Multimodal(selected, model).draw(run, rng).points[:, : len(selected.start)]


class Enumeration:
    """Every model of a space. `model` has all their terms."""

    def __init__(self, space: Space, model: Model, run: Run) -> None:
        self.model, self.run, self.listed = model, run, space.names is not None
        self.on, self.log_prior = space.settings()
        self.included = space.switches.included(self.on)

    def _each(self, flat: bool) -> Floats:
        count = len(self.on)
        batch = int(np.clip(2**17 // len(self.model.predictor.cell_order), 1, max(8, count // 64)))
        tasks = [self.included[m : m + batch] for m in range(0, count, batch)]
        with self.run.workers(self.model) as pool:
            return np.concatenate(
                pool.map(_screen_flat if flat else screen, tasks, "Screening models")
            )

    @cached_property
    def laplace(self) -> Floats:
        return self._each(flat=False)

    def contenders(self) -> int:
        """How many models hold all but a hundredth of the probability, by Laplace's method."""
        weight = np.sort(self.log_prior + self.laplace)
        return int(
            (np.logaddexp.accumulate(weight) > np.logaddexp.reduce(weight) + np.log(0.01)).sum()
        )

    def average(self, method: str) -> Outcome:
        run, count = self.run, len(self.on)
        if method == "bic":
            penalty = ranks(self.model, self.included) / 2 * np.log(self.model.likelihood.size)
            value = self._each(flat=True) - penalty
        else:
            value = self.laplace
        with run.workers(self.model) as pool:
            if method == "bridge":
                weights = self._bridge(pool)
            else:
                no_error, unrefined = np.zeros(count), np.ones(count, bool)
                weights = weigh(self.on, self.included, self.log_prior, value, no_error, unrefined)

            def draw(chosen: Ints, counts: Ints) -> list[Floats]:
                tasks = zip(self.included[chosen], counts, seeds(run.rng, len(chosen)), strict=True)
                return pool.map(draw_model, list(tasks), "Drawing")

            outcome = mixture(weights, self.model.columns(self.included), draw, run)
        return replace(outcome, problem=outcome.problem or self._poor_mixing(outcome))

    def _poor_mixing(self, outcome: Outcome) -> str:
        """Thinning has a limit, and a chain over products of parameters may need more."""
        counts, ridged = np.bincount(outcome.model), self.model.map_parameters > 0
        for m in np.flatnonzero(counts >= max(counts.sum() / 10, 4 * FEWEST_EFFECTIVE)):
            if ridged or not self.model.select(self.included[m]).predictor.is_linear:
                size = effective_size(outcome.parameters[None, outcome.model == m]).min()
                if size < FEWEST_EFFECTIVE:
                    return (
                        f"The {counts[m]:,} draws of a model whose parameters multiply are worth "
                        f"only {size:.0f}. Raise draws="
                        + ("." if ridged else ", or give rc fewer dimensions.")
                    )
        return ""

    def _bridge(self, pool: Workers) -> Weights:
        """Bridge the models that could matter, then add bridges to those that err most."""
        laplace, log_prior, included, run = self.laplace, self.log_prior, self.included, self.run
        count, size = len(included), self.model.columns(included).sum(axis=1) + 1
        value, error, exact = laplace.copy(), np.zeros(count), np.zeros(count, bool)
        draws, most = np.zeros((2, count), int)
        remote = log_prior + laplace < (log_prior + laplace).max() + np.log(_NEGLIGIBLE)
        every = self.listed or count * len(self.model.predictor.cell_order) <= _CHEAP
        todo = np.arange(count) if every else np.argmax(log_prior + laplace, keepdims=True)
        goal, growth = run.target_mcse / 3, 0.0
        while len(todo):
            first = draws[todo] == 0  # a first bridge's bound may show that a model is unlikely
            kept = draws[todo] * exact[todo]
            least = np.where(first & remote[todo], 0.2, 1) * FIRST_DRAWS
            new = np.maximum(np.minimum(growth * kept, most[todo] - kept), least).astype(int)
            draws[todo] = kept + new
            tasks = list(zip(included[todo], new, ~first, seeds(run.rng, len(todo)), strict=True))
            found, errors, ceiling, limit = np.transpose(pool.map(refine, tasks, "Bridge sampling"))
            most[todo] = np.where(exact[todo], most[todo], limit)
            rough = first & ~(errors * np.sqrt(draws[todo]) < POOR_OVERLAP)
            gap = abs(ceiling - laplace[todo])[rough] + 1
            found[rough], errors[rough] = ceiling[rough] - gap / 2, gap / 4
            share = new / draws[todo]
            value[todo] = share * found + (1 - share) * value[todo]
            error[todo], exact[todo] = np.hypot(share * errors, (1 - share) * error[todo]), ~rough

            # Laplace's error grows with the number of parameters, at a rate that the bridges show.
            rate = (abs(value - laplace) / size)[draws > 0].max(initial=laplace_error(self.model))
            error[draws == 0] = rate * size[draws == 0]
            weights = weigh(self.on, included, log_prior, value, error, ~exact)
            todo = _doubtful(log_prior + value, error * ~exact, draws == 0)
            if not len(todo) and weights.largest_error > goal:
                growth = np.clip(1.2 * (weights.largest_error / goal) ** 2 - 1, 0.5, 3)
                shift = weights.probability * (1 - weights.probability) * error
                todo = np.flatnonzero(exact & (shift > shift.max() / 3) & (draws < most))
        return weights


def _doubtful(log_weight: Floats, error: Floats, untried: Bools) -> Ints:
    """The models whose rough evidence could misplace more than a negligible probability."""
    share, best = log_weight - np.logaddexp.reduce(log_weight), np.argmax(log_weight)
    slack = 2 * (error + error[best]) + 0.1 * (untried | untried[best])
    at_stake = np.exp(np.minimum(share + slack, 1)) - np.exp(share)
    at_stake[best] = 0
    if at_stake.sum() <= _NEGLIGIBLE:
        return np.zeros(0, int)
    rough = np.flatnonzero((error > 0) | untried)
    rough = rough[np.argsort(at_stake[rough])]
    chosen = np.union1d(rough[np.cumsum(at_stake[rough]) > _NEGLIGIBLE], rough[rough == best])
    return chosen[untried[chosen]] if untried[chosen].any() else chosen  # a first try is cheap
