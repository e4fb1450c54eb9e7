"""A space of models as a set of switches, which enumeration lists and reversible jump flips."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from math import log
from typing import Any

import numba
import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaln

from ..arrays import Bools, Floats, Ints
from ..kernels.compile import Lists, Packed, Routine, integers, kernel, reals, routine, slots
from ..kernels.switches import WEIGHT, Rules, Setting, walk_prior

RATE_PRIOR = 4.0, 4.0  # the parameters of the beta prior on a learned rate

_CACHED_WEIGHTS = 2**16
_AT = slots("keys weights")  # of that cache
_PRIOR_DRAWS, _CHAIN_DRAWS = 4000, 1000
_asking = threading.local()


@dataclass(frozen=True)
class CompiledWeight:
    """An `extra` that the kernels call without going through Python."""

    function: Routine
    data: Packed

    def __call__(self, on: Bools) -> float:
        return float(self.each(on[None])[0])

    def each(self, on: Bools) -> Floats:
        return _weigh_each(self.function, self.data, np.ascontiguousarray(on))


@dataclass(frozen=True, eq=False)
class Switches:
    """A model is a setting of switches, each of which may be on only if its parents are.

    A term is in the model when `needed` of its switches are on. A switch whose parents are on is
    on with probability `chance`, or with a learned rate that it shares with others. If `chance` is
    None, all settings weigh alike. `extra` may add to a model's log weight, and -inf bars it.
    """

    parents: list[list[int]]  # which come before their children
    term_switches: list[list[int]]
    needed: Ints
    chance: float | None = None
    rates: Sequence[Sequence[int]] = ()
    extra: Callable[[Bools], float] | None = None

    @classmethod
    def conjunctions(cls, parents: list[list[int]], term_switches: list[list[int]]) -> "Switches":
        """Switches under which a term needs all of its own, so one with none is always in."""
        return cls(parents, term_switches, np.array(list(map(len, term_switches)), np.int64))

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def _votes(self) -> csr_array:
        return _incidence(self.term_switches, len(self))

    @cached_property
    def _parents(self) -> csr_array:
        return _incidence(self.parents, len(self))

    @cached_property
    def ancestors(self) -> list[list[int]]:
        found: list[list[int]] = []
        for parents in self.parents:
            found.append(sorted(set(parents).union(*(found[parent] for parent in parents))))
        return found

    @cached_property
    def ancestry(self) -> list[list[int]]:
        """By term, its switches and their ancestors."""
        return [
            sorted(set(own).union(*(self.ancestors[s] for s in own))) for own in self.term_switches
        ]

    @cached_property
    def owners(self) -> Ints | None:
        """The term of each switch, if every switch has one term and no term has two switches."""
        votes = self._votes.T.tocsr()
        paired = (np.diff(votes.indptr) == 1).all() and (np.diff(self._votes.indptr) <= 1).all()
        return votes.indices.astype(np.int64) if paired else None

    def dimensions(self, of_terms: Ints) -> Floats:
        """About how many coefficients hang on each switch."""
        return self._votes.T @ (of_terms / np.maximum(self.needed, 1) ** 2)

    @property
    def _log_chances(self) -> tuple[float, float]:
        return (0.0, 0.0) if self.chance is None else (log(self.chance), log(1 - self.chance))

    @cached_property
    def rules(self) -> Rules:
        """With one more term, which is always in, for the likelihood's nuisance parameters."""

        def inverse(lists: list[list[int]]) -> Lists:
            matrix = _incidence(lists, len(self)).T.tocsr()
            return Lists(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64))

        weight = self.extra.function if isinstance(self.extra, CompiledWeight) else _from_python
        return Rules(
            Lists.of(self.parents),
            inverse(self.parents),
            inverse(self.ancestors),
            inverse(self.term_switches),
            np.append(self.needed, 0),
            Lists.of([*self.ancestry, []]),
            Lists.of(self.rates),
            RATE_PRIOR,
            _no_weight if self.extra is None else weight,
        )

    def setting(self, on: Bools) -> Setting:
        if isinstance(self.extra, CompiledWeight):
            data = self.extra.data
        else:
            cached = _CACHED_WEIGHTS if self.extra else 0
            data = _AT.pack(keys=np.zeros(cached, np.int64), weights=np.zeros(cached))
        parents, count = self._parents, on.astype(np.int64)
        return Setting(
            on.copy(),
            parents @ (1 - count),
            parents.T @ count,
            np.append(self._votes @ count, 0),
            np.full(len(on), self._log_chances[0]),
            np.full(len(on), self._log_chances[1]),
            data,
        )

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Let this thread's kernels call `extra`. Its errors are raised once they return."""
        _asking.function, _asking.errors = self.extra, []
        try:
            yield
        finally:
            _asking.function = None
        if _asking.errors:
            raise _asking.errors[0]

    def included(self, on: Bools) -> Bools:
        """The terms of one model, or of one in each row, or of one for each chain and draw."""
        if on.ndim > 2:
            return np.stack([self.included(chain) for chain in on])
        return np.ascontiguousarray(self.needed <= (self._votes @ on.T).T)

    def free(self, on: Bools) -> Bools:
        """The switches whose parents are all on, for the setting in each row."""
        return (self._parents @ ~on.T).T == 0

    @property
    def are_coins(self) -> bool:
        """Whether each optional term is in by its own toss, once its parents are."""
        return self.chance is not None and self.extra is None and self.owners is not None

    def log_extra(self, on: Bools) -> float:
        return 0.0 if self.extra is None else self.extra(on)

    def log_weights(self, on: Bools) -> Floats:
        """The log prior weight of the model in each row."""
        off = ~on & self.free(on)
        weight, fixed = np.zeros(len(on)), np.ones(len(self), bool)
        for shared in map(list, self.rates):
            weight += _log_rate_mean(on[:, shared].sum(axis=1), off[:, shared].sum(axis=1))
            fixed[shared] = False
        for side, log_chance in zip((on, off), self._log_chances, strict=True):
            weight += side[:, fixed].sum(axis=1) * log_chance
        if isinstance(self.extra, CompiledWeight):
            return weight + self.extra.each(on)
        return weight if self.extra is None else weight + [self.extra(row) for row in on]

    def prior_sample(self, start: Bools, rng: np.random.Generator) -> tuple[Bools, Floats]:
        """Settings drawn from the prior, and each term's prior probability.

        Both are exact, or else come from a chain that begins at `start`.
        """
        if self.extra is not None or self.chance is None:
            slow = not isinstance(self.extra, CompiledWeight | None)
            sweeps = (10**5 if slow else 10**6) // (len(self) + 1) // _CHAIN_DRAWS + 1
            on, counts = (
                np.empty((_CHAIN_DRAWS, len(self)), bool),
                np.zeros(len(self.needed), np.int64),
            )
            with self.asking():
                walk_prior(self.rules, self.setting(start), sweeps, on, counts, rng)
            return on, counts / (sweeps * _CHAIN_DRAWS)
        chances = np.full((_PRIOR_DRAWS, len(self)), self.chance)
        for shared in self.rates:
            chances[:, list(shared)] = rng.beta(*RATE_PRIOR, (_PRIOR_DRAWS, 1))
        drawn = self._rooted(rng.random(chances.shape) < chances)
        needs = _incidence(self.ancestry, len(self))
        log_chance, fixed = np.zeros(len(self.needed)), needs.sum(axis=1)
        for shared in self.rates:
            count = needs[:, list(shared)].sum(axis=1)
            log_chance += _log_rate_mean(count, 0 * count)
            fixed = fixed - count
        return drawn, np.exp(log_chance) * self.chance**fixed

    def allows(self, on: Bools) -> bool:
        rooted = all(on[self.parents[s]].all() for s in np.flatnonzero(on))
        return rooted and self.log_extra(on) > -np.inf

    def random(self, density: float, rng: np.random.Generator) -> Bools:
        """A setting that obeys the parents, with about that share of the free switches on."""
        return self._rooted(rng.random(len(self)) < density)

    def _rooted(self, on: Bools) -> Bools:
        for s, parents in enumerate(self.parents):
            on[..., s] &= on[..., parents].all(axis=-1)
        return on

    def settings(self) -> Bools:
        """Every setting that obeys the parents."""
        on = np.zeros((1, len(self)), bool)
        for s, parents in enumerate(self.parents):
            more = on[on[:, parents].all(axis=1)]
            more[:, s] = True
            on = np.concatenate([on, more])
        return on

    def count(self, effort: int, most: float = np.inf) -> tuple[int, bool]:
        """The number of settings that obey the parents, and whether that is exact or a floor.

        Partial settings that leave the same later switches free are counted together. The floor
        may be any that is above `most`.
        """
        if (floor := 2 ** self.parents.count([])) > most:
            return floor, False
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


def _log_rate_mean(on: Ints, off: Ints) -> Floats:
    """log E[ρ^on (1 − ρ)^off] for a learned rate ρ."""
    return betaln(RATE_PRIOR[0] + on, RATE_PRIOR[1] + off) - betaln(*RATE_PRIOR)


def _incidence(lists: Sequence[Sequence[int]], width: int) -> csr_array:
    start, items = Lists.of(lists)
    return csr_array((np.ones(len(items), np.int32), items, start), (len(lists), width))


@kernel
def _weigh_each(function: Routine, data: Packed, on: Bools) -> Floats:
    out = np.empty(len(on))
    for row in range(len(on)):
        out[row] = function(data, on[row])
    return out


@routine(WEIGHT)
def _no_weight(data: Packed, on: Bools) -> float:
    return 0.0


def _ask(on: Bools) -> float:
    try:
        return np.nan if _asking.errors else _asking.function(on)
    except Exception as error:
        _asking.errors.append(error)
        return np.nan


@numba.njit
def _call_python(on: Bools) -> float:
    with numba.objmode(weight="float64"):
        weight = _ask(on)
    return weight  # noqa: RET504  (Numba needs the name)


class _Uncached(Routine):
    """Loaded from Numba's cache, a routine loses the Python objects that it calls, and crashes."""

    @cached_property
    def _compiled(self) -> Any:
        return numba.cfunc(self._signature)(self._function)


@partial(_Uncached, WEIGHT)
def _from_python(data: Packed, on: Bools) -> float:
    """A user's own function, through a cache of fixed size."""
    keys, weights, key = integers(data, _AT.keys), reals(data, _AT.weights), 0x6A09E667F3BCC908
    for switch in range(len(on)):
        if on[switch]:  # a 64-bit mixing hash
            key = (key + switch) * 0x2545F4914F6CDD1D
            key ^= (key >> 32) & 0xFFFFFFFF
    slot = key % len(keys)
    if keys[slot] != key:
        keys[slot], weights[slot] = key, _call_python(on)
    return weights[slot]
