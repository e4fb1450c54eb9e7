"""Flipping the switches of a space of models, with the prior odds of each flip."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..model.switches import Rules
from .compile import inner, kernel

_CACHED_WEIGHTS = 2**16


class Board(NamedTuple):
    """A setting of the switches, and counts that make each flip a local update."""

    on: Bools
    parents_off: Ints
    children_on: Ints
    votes: Ints  # by term
    cached_keys: Ints
    cached_weights: Floats

    @classmethod
    def of(cls, rules: Rules, on: Bools) -> "Board":
        cached = _CACHED_WEIGHTS if rules.has_extra else 0
        board = cls(
            np.zeros(len(on), bool),
            np.diff(rules.parents.start),
            np.zeros(len(on), np.int64),
            np.zeros(len(rules.quorum), np.int64),
            np.zeros(cached, np.int64),
            np.zeros(cached),
        )
        for switch in np.flatnonzero(on):
            flip(rules, board, int(switch))
        return board


@kernel
def flip(rules: Rules, board: Board, switch: int) -> float:
    """Flip a free switch, and return the change in the log prior weight."""
    sign = -1 if board.on[switch] else 1
    board.on[switch] = sign > 0
    change = rules.log_on - rules.log_off
    for k in range(rules.parents.start[switch], rules.parents.start[switch + 1]):
        board.children_on[rules.parents.items[k]] += sign
    for k in range(rules.children.start[switch], rules.children.start[switch + 1]):
        child = rules.children.items[k]
        if board.parents_off[child] == (sign > 0):  # the child is set free, or no longer is
            change += rules.log_off
        board.parents_off[child] -= sign
    for k in range(rules.terms.start[switch], rules.terms.start[switch + 1]):
        board.votes[rules.terms.items[k]] += sign
    return sign * change


@inner
def log_extra(rules: Rules, board: Board, ask: Callable[[], float]) -> float:
    """The part of the log weight that Python computes, through a cache of fixed size."""
    if not rules.has_extra:
        return 0.0
    key = 0x6A09E667F3BCC908
    for switch in range(len(board.on)):
        if board.on[switch]:  # a 64-bit mixing hash
            key = (key + switch) * 0x2545F4914F6CDD1D
            key ^= (key >> 32) & 0xFFFFFFFF
    slot = key % len(board.cached_keys)
    if board.cached_keys[slot] != key:
        board.cached_keys[slot], board.cached_weights[slot] = key, ask()
    return board.cached_weights[slot]
