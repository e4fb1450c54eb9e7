"""Rounds that fit a quadratic log likelihood to simulated rows, until one more changes nothing.

Each round simulates rows at the posterior mean, expands the log likelihood there, and runs the
chains over models on that expansion, which gives the next mean.
"""

import math

import numpy as np

from ..arrays import Floats
from ..errors import listing
from ..infer.outcome import Run
from ..kernels.surrogate import Surrogate
from ..randomness import seeds
from ..table.observations import Codes
from ..workers import Workers, progress
from .chains import Chains
from .information import Information
from .model import Simulated
from .score import WALKERS, Batch, Responses, Task, resample, simulate
from .sparse import SparseCells

_TASKS = 8  # of simulation in a round, whose spread gives its error
_ROWS = _TASKS * WALKERS  # in each sweep
_MOST_ROUNDS = 20
_ROUND_EFFORT = 3e10  # the most that one round may spend on simulating, in about nanoseconds
_FIRST_SPAN, _SPAN, _LONGEST_SPAN = 8, 128, 2048  # sweeps of the rows away from the data
_SETTLED = 0.15  # a step after which rounds are pooled
_TOO_FAR, _HALVINGS = 3.0, 6  # a step that is taken back by halves, and how often
_STUCK = 0.15  # the correlation between a row's first and last answers


class Rounds:
    """`step` is how far the last round moved the posterior, and `error` how far chance may have.

    Both are in posterior standard deviations, as a root mean square over the directions that the
    data inform, whose number is `freedom`. An error of e is that of N / e² independent rows.
    """

    def __init__(self, responses: Responses, chains: Chains, start: Floats, run: Run) -> None:
        self.responses, self.chains, self.run = responses, chains, run
        self.information = Information(responses)
        self.centre, self.slope, self.deviations = start, 0 * start, 0 * start[None]
        self.changes, self.cells = self.deviations, SparseCells.none(start)
        self.batches: list[Batch] = []
        self.count, self.simulated, self.freedom, self.drift = 0, 0, 0.0, 0.0
        self.step = self.scatter = self.error = np.inf
        self.span, self.walks = _FIRST_SPAN, 1
        self.length = int(np.clip(1e8 / chains.effort / chains.thin, 20, 200))  # of the chains

    def settle(self) -> str:
        """Run the rounds. Returns what is wrong after the last, if anything."""
        with progress("Simulating rows", 5, self.run.progressbar) as bar:
            while True:
                before = len(self.cells.expected)
                self._refit()
                bar.total = max(bar.total, self.count + 1)
                bar.update()
                settled = self.step < max(_SETTLED, 2 * self.error) < 3 * _SETTLED
                # Draws that lacked the sparse cells' own terms put the centre far from those cells.
                settled &= bool(before) or not len(self.cells.expected)
                stuck = self._stuck() if self.span >= _SPAN else []
                last = self.count == _MOST_ROUNDS
                if stuck and (last or (settled and self.span == _LONGEST_SPAN)):
                    return (
                        f"Simulated rows do not move between the answers to {listing(stuck)}: the "
                        "model has well-separated modes, whose shares simulation cannot weigh. "
                        "Leave out items that repeat others, or analyse distinct groups apart."
                    )
                if settled and not stuck and (last or self.error <= 1.2 * self.run.target_mcse):
                    return ""
                if last:
                    return (
                        f"Simulation did not settle: after {self.count} rounds the posterior still "
                        f"moves by {self.step:.2g} of a standard deviation, so too few of the "
                        "simulated rows are effective. Merge rare levels, or use fewer factors."
                    )
                self._plan(bool(stuck))
                self._draw()

    def _plan(self, stuck: bool) -> None:
        """Enough rows to see the next step, or once that is small, to reach the target."""
        sweeps, near = self.span * self.walks, self.step < 3 * _SETTLED
        wanted = self.responses.rows.effective_size * (8 / self.step) ** 2 / _ROWS
        if near:
            pooled = sum(batch.sweeps for batch in self.batches) / _TASKS
            wanted = max(
                pooled * ((self.scatter / self.run.target_mcse) ** 2 - (self.step < _SETTLED)), 1
            )
            self.length = min(int(1.5 * self.length), 600)
        self.span = int(np.clip(self.span * (4 if stuck and near else 1), _SPAN, _LONGEST_SPAN))
        most = min(
            _ROUND_EFFORT / self.responses.effort / _ROWS,
            sweeps * (64 if self.step < _SETTLED else 4),
        )
        self.walks = math.ceil(max(min(wanted, most), 1) / self.span)

    def _draw(self) -> None:
        beta = self.chains.learn(self.length)
        mean, information = beta.mean(axis=(0, 1)), self.information
        self.deviations = beta.reshape(-1, len(mean)) - mean
        some = self.deviations[:: -(-len(self.deviations) // 800)]
        self.changes = information.times(some)
        self.freedom = float((self.changes * some).sum(axis=1).mean())
        apart = beta.mean(axis=1) - mean  # so the centre is this far from the true mean
        self.drift = (information.times(apart) * apart).sum() / (len(apart) * (len(apart) - 1))
        mean += self.cells.lift(self.deviations)
        # Rounds that have settled differ by chance, or swing about the answer.
        self.centre = mean if self.count < 4 else (mean + self.centre) / 2

    def _simulate(self, pool: Workers) -> list[Batch]:
        """At the centre, or nearer to the last if the quadratic foretells it very badly."""
        rows, rng, aim = self.responses.rows, self.run.rng, self.centre
        snapshots = min(self.span, int(np.clip(20 * rows.totals[0] / _ROWS, 32, 96)))
        for _ in range(_HALVINGS):
            starts = rows.codes[resample(rows.weights, _ROWS, rng)]
            tasks = [
                Task(self.centre, starts[k::_TASKS], self.span, self.walks, snapshots, seed)
                for k, seed in enumerate(seeds(rng, _TASKS))
            ]
            new = pool.map(simulate, tasks)
            self.simulated += _ROWS * (snapshots if self.responses.anyone else new[0].sweeps)
            if not self.count:
                return new
            self.step = self._spread(self._slopes(new).mean(axis=0) - self.slope)
            if self.step < _TOO_FAR:
                break
            self.centre = (self.centre + self.batches[-1].centre) / 2
        self.centre, short = new[0].centre, aim - new[0].centre
        self.step = math.hypot(
            self.step, math.sqrt(abs(self.information.times(short) @ short) / self.freedom)
        )
        return new

    def _refit(self) -> None:
        with self.run.workers(self.responses) as pool:
            new, moved = self._simulate(pool), np.inf
            if self.count:
                change = _mean(new, "score") - _mean(self.batches, "score")
                moved = self._spread(self.information.adjusted(change[None]))
            self._inform(pool, new, float(np.interp(moved, [_SETTLED, 0.5, 1.5], [1, 0.6, 0])))
        self.batches = self.batches * (self.step < _SETTLED) + new
        slopes, sweeps = self._slopes(self.batches), np.array([b.sweeps for b in self.batches])
        self.slope = np.average(slopes, 0, sweeps)
        if self.count:
            apart = (slopes - self.slope) * np.sqrt(sweeps / sweeps.sum() / (1 - 1 / len(sweeps)))[
                :, None
            ]
            self.scatter = self._spread(apart)
            self.error = math.hypot(
                self.scatter,
                self._information_error(self.step * sweeps[-_TASKS:].sum() / sweeps.sum()),
            )
        self._aim()
        self.count += 1

    def _aim(self) -> None:
        products, centre = (_mean(self.batches, name) for name in ("products", "centre"))
        information = self.information
        self.cells = (
            SparseCells.of(information, self.slope, centre, products, self.changes)
            if self.step <= 3 * _SETTLED  # so that the information is not damped
            else SparseCells.none(centre)
        )
        self.chains.aim(*self.cells.flattened(Surrogate(information.matrix, self.slope)))

    def _inform(self, pool: Workers, new: list[Batch], memory: float) -> None:
        """A row costs far more here than in the score, and far fewer are needed."""
        information, rng, mean = self.information, self.run.rng, _mean(new, "products")
        enough = max(min(1e9 / information.effort, 2**17), 2 * len(self.slope), 12 * self.freedom)
        if (
            memory < 1
            or information.count < 2 * enough
            or self._information_error(0) > self.run.target_mcse / 2
        ):
            codes = rng.permutation(_codes(new))[: int(enough)]
            information.add(pool, codes, self.centre, mean, memory, rng)
        data = np.concatenate([batch.codes[0] for batch in new])
        information.damp(pool, data, mean, min(self.step / 2, 0.5) * (self.step > 3 * _SETTLED))

    def _information_error(self, step: float) -> float:
        """The information's own error, which acts on the distance from the centre to the mean."""
        return math.sqrt((self.drift + self.freedom * step**2 + 2) / self.information.count)

    def _slopes(self, batches: list[Batch]) -> Floats:
        scores = self.information.adjusted(np.array([batch.score for batch in batches]))
        return scores + self.information.times(np.array([batch.centre for batch in batches]))

    def _spread(self, changes: Floats) -> float:
        """How far such changes in the slope would move the posterior."""
        return math.sqrt(((self.deviations @ changes.T) ** 2).mean() / self.freedom)

    def _stuck(self) -> list[str]:
        """The factors in which the last round's rows still show where they began."""
        predictor, batches = self.responses.predictor, self.batches[-_TASKS:]
        first, last = (
            predictor.dummies(np.concatenate([batch.codes[at] for batch in batches]))[1:]
            for at in (0, -1)
        )
        share = first.mean(axis=1)
        covariance = (first * last).mean(axis=1) - share * last.mean(axis=1)
        stuck = predictor.owner[covariance > _STUCK * share * (1 - share) + 4 / _ROWS]
        return [self.responses.rows.factors[factor] for factor in np.unique(stuck)]

    def likelihood(self, beta: Floats) -> Simulated:
        """Given the posterior's draws."""
        products, centre = (_mean(self.batches, name) for name in ("products", "centre"))
        centre -= self.cells.lift(beta - beta.mean(axis=0))
        return Simulated(self.responses.rows, _codes(self.batches[-_TASKS:]), products, centre)


def _mean(batches: list[Batch], name: str) -> Floats:
    return np.average([getattr(b, name) for b in batches], 0, [b.sweeps for b in batches])


def _codes(batches: list[Batch]) -> Codes:
    return np.concatenate([snapshot for batch in batches for snapshot in batch.codes[1:]])
