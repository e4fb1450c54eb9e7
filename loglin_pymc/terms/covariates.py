"""A number or a label for each cell, as a term."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from ..arrays import Floats, Ints
from .term import Extra, Span

_ROUNDING = 1e-10  # the share of a covariate's variance below which an interaction is none


class Effects(NamedTuple):
    """What a reader is shown of a covariate, whose columns are centred and free of units."""

    labels: list[str]
    effects: Floats  # a row for each label: how much it changes each column


def of_numbers(name: str, values: Floats, factors: Sequence[str]) -> Extra:
    """One slope. If the values are an interaction, their main effects do not set its scale."""
    centred = values - values.mean()
    span = _span(centred, factors)
    order, spread = max(map(len, span)), centred
    if order > 1:
        axes = set(range(values.ndim))
        spread = centred - sum(centred.mean(tuple(axes - {a}), keepdims=True) for a in axes)
    unit = np.sqrt((spread**2).mean())
    effects = np.array([[1 / unit]])
    # It may be as large as the whole of the greatest interaction in which it lies.
    shares = {f: (size - 1) / (2 * size) for f, size in zip(factors, values.shape, strict=True)}
    variance = max(prod(shares[f] for f in sorted(each)) for each in span if len(each) == order)
    details, columns = Effects(["per unit"], effects), centred.reshape(-1, 1) / unit
    return Extra("covariate", name, span, 1, variance, details, columns=columns)


def of_labels(name: str, codes: Ints, levels: Sequence[str], factors: Sequence[str]) -> Extra:
    """An exchangeable effect for each label, as a nominal factor has for each level."""
    count = len(levels)
    contrasts = helmert(count) * np.sqrt(count)
    vectors = contrasts[:, codes]
    vectors -= vectors.mean(tuple(range(1, vectors.ndim)), keepdims=True)
    # A random combination has a part in every interaction that some vector has one in.
    mixed = np.tensordot(np.random.default_rng(0).standard_normal(count - 1), vectors, 1)
    span = _span(mixed, factors)
    variance, columns = 2.0 ** -max(map(len, span)) / count, vectors.reshape(count - 1, -1).T
    labels = [f"{level} vs {levels[0]}" for level in levels[1:]]
    details = Effects(labels, (contrasts[:, 1:] - contrasts[:, :1]).T)
    return Extra("covariate", name, span, count - 1, variance, details, columns=columns)


def _span(values: Floats, factors: Sequence[str]) -> Span:
    """The largest sets of factors that interact in the values."""
    for size in values.shape:
        values = np.tensordot(values, helmert(size, full=True), (0, 1))
    squares = values**2
    for axis, size in enumerate(values.shape):
        squares = np.add.reduceat(squares, [0, 1][:size], axis)
    present = squares > _ROUNDING * squares.sum()
    above = present.astype(np.int64)  # how many of a set's supersets are present, with itself
    for axis in range(above.ndim):
        above = np.flip(np.flip(above, axis).cumsum(axis), axis)
    names = np.array(factors, object)
    return frozenset(frozenset(names[row > 0]) for row in np.argwhere(present & (above == 1)))
