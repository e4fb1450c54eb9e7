"""Flipping the switches of a space of models, with the prior odds of each flip."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from ..arrays import Bools, Floats, Ints
from .compile import PACKED, Lists, Packed, Routine, kernel, lean
from .records import record

WEIGHT = types.float64(PACKED, types.boolean[::1])


@record
class Rules(NamedTuple):
    """The switches as compiled code reads them."""

    parents: Lists
    children: Lists
    descendants: Lists
    terms: Lists
    needed: Ints  # by term, how many of its switches must be on
    ancestry: Lists  # by term, its switches and their ancestors
    rates: Lists  # the switches that share each learned rate of inclusion
    rate_prior: tuple[float, float]  # the parameters of the beta prior on each of those
    extra: Routine  # (data, on) → what else the model's log weight has


@record
class Setting(NamedTuple):
    """The switches that are on, and counts that make each flip a local update."""

    on: Bools
    parents_off: Ints
    children_on: Ints
    votes: Ints  # by term
    log_on: Floats
    log_off: Floats
    data: Packed  # of `Rules.extra`, which may write to it


@lean
def flip(rules: Rules, setting: Setting, switch: int) -> float:
    """Flip a free switch, and return the change in the log prior weight."""
    sign = -1 if setting.on[switch] else 1
    setting.on[switch] = sign > 0
    change = setting.log_on[switch] - setting.log_off[switch]
    for k in range(rules.parents.start[switch], rules.parents.start[switch + 1]):
        setting.children_on[rules.parents.items[k]] += sign
    for k in range(rules.children.start[switch], rules.children.start[switch + 1]):
        child = rules.children.items[k]
        if setting.parents_off[child] == (sign > 0):  # the child is set free, or no longer is
            change += setting.log_off[child]
        setting.parents_off[child] -= sign
    for k in range(rules.terms.start[switch], rules.terms.start[switch + 1]):
        setting.votes[rules.terms.items[k]] += sign
    return sign * change


@lean
def draw_rates(rules: Rules, setting: Setting, rng: np.random.Generator) -> None:
    for r in range(len(rules.rates.start) - 1):
        on, off = rules.rate_prior
        for k in range(rules.rates.start[r], rules.rates.start[r + 1]):
            switch = rules.rates.items[k]
            on += setting.on[switch]
            off += setting.parents_off[switch] == 0 and not setting.on[switch]
        on, off = rng.standard_gamma(on), rng.standard_gamma(off)
        log_on, log_off = math.log(on / (on + off)), math.log(off / (on + off))
        for k in range(rules.rates.start[r], rules.rates.start[r + 1]):
            setting.log_on[rules.rates.items[k]] = log_on
            setting.log_off[rules.rates.items[k]] = log_off


@kernel
def walk_prior(
    rules: Rules, setting: Setting, sweeps: int, on: Bools, counts: Ints, rng: np.random.Generator
) -> None:
    """A Markov chain over the prior on models.

    It fills `on`, with that many `sweeps` a row, and counts the sweeps in which each term is in.
    """
    extra = rules.extra(setting.data, setting.on)
    for row in range(len(on)):
        for _ in range(sweeps):
            draw_rates(rules, setting, rng)
            for switch in range(len(setting.on)):
                if setting.parents_off[switch] or setting.children_on[switch]:
                    continue
                if rng.random() < 0.8:  # or else a switch at even odds would only alternate
                    change = flip(rules, setting, switch)
                    proposed = rules.extra(setting.data, setting.on)
                    if proposed - extra + change > -rng.standard_exponential():
                        extra = proposed
                    else:
                        flip(rules, setting, switch)
            for term in range(len(counts)):
                counts[term] += setting.votes[term] >= rules.needed[term]
        for switch in range(len(setting.on)):
            on[row, switch] = setting.on[switch]
