"""A space of models as a set of switches, which enumeration lists and reversible jump flips."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints


class Lists(NamedTuple):
    """A list of lists: list i is `items[start[i] : start[i + 1]]`."""

    start: Ints
    items: Ints

    @classmethod
    def of(cls, matrix: csr_array) -> "Lists":
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64))


class Rules(NamedTuple):
    """The switches as compiled code reads them."""

    parents: Lists
    children: Lists
    terms: Lists
    quorum: Ints
    log_on: float
    log_off: float
    has_extra: bool


def incidence(lists: Sequence[Sequence[int]], width: int) -> csr_array:
    start = np.cumsum([0, *map(len, lists)])
    items = np.array([item for row in lists for item in row], np.int64)
    return csr_array((np.ones(len(items), np.int32), items, start), (len(lists), width))


@dataclass(frozen=True, eq=False)
class Switches:
    """A model is a setting of switches, each of which may be on only if its parents are.

    A term is in the model when `quorum` of its switches are on. Each switch whose parents are on
    adds `log_on` or `log_off` to the model's log weight, and `extra` may add more: -inf bars it.
    """

    parents: list[list[int]]  # which come before their children
    term_switches: list[list[int]]
    quorum: Ints
    log_on: float = 0.0
    log_off: float = 0.0
    extra: Callable[[Bools], float] | None = None

    @classmethod
    def conjunctions(cls, parents: list[list[int]], term_switches: list[list[int]]) -> "Switches":
        """Switches under which a term needs all of its own, so one with none is always in."""
        return cls(parents, term_switches, np.array(list(map(len, term_switches)), np.int64))

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def _votes(self) -> csr_array:
        return incidence(self.term_switches, len(self))

    @property
    def rules(self) -> Rules:
        parents = incidence(self.parents, len(self))
        return Rules(
            Lists.of(parents),
            Lists.of(parents.T.tocsr()),
            Lists.of(self._votes.T.tocsr()),
            self.quorum,
            self.log_on,
            self.log_off,
            self.extra is not None,
        )

    def included(self, on: Bools) -> Bools:
        """The terms of one model, or of one in each row."""
        return np.ascontiguousarray(self.quorum <= (self._votes @ on.T).T)

    def log_extra(self, on: Bools) -> float:
        return 0.0 if self.extra is None else self.extra(on)

    def log_weight(self, on: Bools) -> float:
        free = np.array([on[parents].all() for parents in self.parents], bool)
        return on.sum() * self.log_on + (free & ~on).sum() * self.log_off + self.log_extra(on)

    def allows(self, on: Bools) -> bool:
        rooted = all(on[self.parents[s]].all() for s in np.flatnonzero(on))
        return rooted and self.log_extra(on) > -np.inf

    def random(self, density: float, rng: np.random.Generator) -> Bools:
        """A setting that obeys the parents, with about that share of the free switches on."""
        on = rng.random(len(self)) < density
        for s, parents in enumerate(self.parents):
            on[s] &= on[parents].all()
        return on

    def settings(self) -> tuple[Bools, Floats]:
        """Every model of the space, with its log weight."""
        on, weight = np.zeros((1, len(self)), bool), np.zeros(1)
        for s, parents in enumerate(self.parents):
            free = on[:, parents].all(axis=1)
            more, more_weight = on[free], weight[free] + self.log_on
            more[:, s] = True
            on = np.concatenate([on, more])
            weight = np.concatenate([weight + free * self.log_off, more_weight])
        if self.extra is not None:
            weight += [self.extra(setting) for setting in on]
        return on[weight > -np.inf], weight[weight > -np.inf]

    def count(self, effort: int) -> tuple[int, bool]:
        """The number of settings that obey the parents, and whether that is exact or a floor.

        Partial settings that leave the same later switches free are counted together.
        """
        barred_by = [0] * len(self)
        for s in reversed(range(len(self))):
            for parent in self.parents[s]:
                barred_by[parent] |= barred_by[s] | 1 << s
        ways = Counter({0: 1})  # keyed by the barred switches, from the current one on
        for s in range(len(self)):
            if (effort := effort - len(ways)) < 0:
                return ways.total(), False
            earlier, ways = ways, Counter()
            for barred, count in earlier.items():
                ways[(barred | barred_by[s] >> s) >> 1] += count
                if not barred & 1:
                    ways[barred >> 1] += count
        return ways.total(), True
