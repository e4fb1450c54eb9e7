"""What a covariate, a unidiff term and an rc term add to the log rates.

Each is Σ_d left[d, row] · right[d, column], where a cell has a row and a column in two margins of
the table. The left side is linear in some coefficients, and the right side is a function of others.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import helmert
from scipy.special import betainc, betaincinv, gammainc, gammaincc, gammainccinv

from ...arrays import Floats, Ints
from ...kernels.algebra import add_multiple, dot
from ...kernels.compile import inner
from ...table.cells import Cells
from ..parts import Tensor

_WAVES = 64  # in the series for an angle, which is then good to 1e-9
_REACH = 9.0  # standard deviations, beyond which a normal has no mass in double precision
_TINY = 1e-30
_ATTEMPTS = 8  # the most further searches for a mode


@dataclass(frozen=True, eq=False)
class Summand(ABC):
    """All fields are arrays, which is how it is saved. Those by cell are in the table's order."""

    linear: Ints  # the coefficients of the left side
    nonlinear: Ints  # and of the right
    left: Floats  # by coefficient, d and row
    row: Ints
    column: Ints

    code: ClassVar[int]  # by which `compiled_right` knows it

    @property
    def own(self) -> int:
        """The position of one of its term's coefficients."""
        return int(np.r_[self.linear, self.nonlinear][-1])

    @property
    def constants(self) -> tuple[Floats, Floats]:
        """For `compiled_right`."""
        return np.zeros((0, 0)), np.zeros((0, 0))

    def factors(self, cells: Cells) -> list[str]:
        """Those that make up its columns."""
        places = self.column.reshape(cells.shape)
        return [f for axis, f in enumerate(cells.factors) if np.diff(places, axis=axis).any()]

    @abstractmethod
    def right(self, theta: Tensor, xp: Any = np) -> Tensor:
        """By d and column, after any axes of draws. `xp` is NumPy or PyTensor's likeness of it."""

    def attempts(self, theta: Floats, rng: np.random.Generator) -> Iterator[tuple[Self, Floats]]:
        """Itself with right sides that may lead to other modes than the one at `theta`."""
        yield from ()

    def centred(self, beta: Floats) -> Self:
        """With coordinates that suit the neighbourhood of `beta`."""
        return self

    def restate(self, other: Self, beta: Floats) -> None:
        """Change rows of `beta`, in place, from the other's coordinates to its own."""
        return


@dataclass(frozen=True, eq=False)
class Slopes(Summand):
    """A covariate's vectors, each times the columns of a term of factors, less `lower`."""

    crossed: Floats  # those columns
    lower: Floats  # the part that the model's lower terms already give
    effects: Floats
    labels: np.ndarray

    code = 0

    def right(self, theta: Tensor, xp: Any = np) -> Tensor:
        return xp.ones((1, 1), "float64")


@dataclass(frozen=True, eq=False)
class Strengths(Summand):
    """What strengths add to a pattern that the model also has as a term of its own.

    They average 1. So the pattern is the average layer's, and stays finite as a strength nears 0.
    """

    layers: Floats  # what each coefficient adds to each layer's log strength

    code = 1

    @property
    def constants(self) -> tuple[Floats, Floats]:
        return self.layers, np.zeros((0, 0))

    def right(self, theta: Tensor, xp: Any = np) -> Tensor:
        logs = theta @ self.layers
        strengths = xp.exp(logs - logs.max(axis=-1, keepdims=True))
        return (strengths / strengths.mean(axis=-1, keepdims=True) - 1)[..., None, :]

    def attempts(self, theta: Floats, rng: np.random.Generator) -> Iterator[tuple[Self, Floats]]:
        """A layer that contradicts the pattern is left weak, and its own may make a better mode."""
        strengths = self.right(theta)[0] + 1
        for c in np.argsort(strengths)[: np.clip((strengths < 0.5).sum(), 1, _ATTEMPTS)]:
            layer = self.layers[:, c]
            yield self, 2 * layer / (layer @ layer + _TINY)


@dataclass(frozen=True, eq=False)
class Scores(Summand):
    """An interaction of rank m: free row scores, times m orthonormal column scores.

    Only the space that the column scores span matters. It is reached from that of the first m rows
    of `frame` by m turns, each towards some direction among the other rows. So an interaction has
    just one set of coefficients, and there are no signs or rotations to tell apart. A turn's angle
    is such a function of its coefficients' length that, if they are standard normal, the space is
    uniformly distributed. The prior is then the same whatever the frame.
    """

    frame: Floats  # orthonormal contrasts of the columns

    code = 2

    @classmethod
    def of(cls, own: Ints, row: Ints, column: Ints, rank: int, counts: Ints) -> Self:
        table = np.zeros((row.max() + 1, column.max() + 1))
        np.add.at(table, (row, column), counts)
        rows, columns = (helmert(size) for size in table.shape)
        frame = _frame(rows @ np.log(table + 0.5), columns, rank)
        left = np.kron(np.eye(rank), rows).reshape(-1, rank, len(table))
        left *= np.sqrt(table.size / len(counts))
        return cls(own[: len(left)], own[len(left) :], left, row, column, frame)

    @property
    def rank(self) -> int:
        return self.left.shape[1]

    @property
    def constants(self) -> tuple[Floats, Floats]:
        return self.frame, _angle_series(self.rank, len(self.frame) - self.rank)

    def _turn(self, x: Tensor, d: int, theta: Tensor, xp: Any, sign: int = 1) -> Tensor:
        """Turn d, applied to the vectors x."""
        rest, (frequencies, *series) = self.frame[self.rank :], self.constants[1]
        own = theta[..., d * len(rest) : (d + 1) * len(rest)]
        length = xp.sqrt((own**2).sum(axis=-1, keepdims=True) + _TINY)
        angle = sign * (xp.sin(length * frequencies) * series[d]).sum(axis=-1, keepdims=True)
        e, u = self.frame[d], own @ rest / length
        a, b = (x * e).sum(axis=-1, keepdims=True), (x * u).sum(axis=-1, keepdims=True)
        return x + (xp.cos(angle) - 1) * (a * e + b * u) + xp.sin(angle) * (a * u - b * e)

    def right(self, theta: Tensor, xp: Any = np) -> Tensor:
        scores = []
        for d, x in enumerate(self.frame[: self.rank]):
            for turn in range(d, -1, -1):
                x = self._turn(x, turn, theta, xp)
            scores.append(x)
        return xp.stack(scores, axis=-2)

    def interaction(self, beta: Floats) -> Floats:
        """By row and column, for each row of `beta`."""
        left = np.tensordot(beta[:, self.linear], self.left, 1)
        return left.mT @ self.right(beta[:, self.nonlinear])

    def attempts(self, theta: Floats, rng: np.random.Generator) -> Iterator[tuple[Self, Floats]]:
        for _ in range(_ATTEMPTS if len(theta) else 0):
            turned = np.linalg.qr(rng.standard_normal((len(self.frame),) * 2)).Q
            yield replace(self, frame=turned @ self.frame), 0 * theta

    def centred(self, beta: Floats) -> Self:
        return replace(self, frame=_frame(self.interaction(beta[None])[0], self.frame, self.rank))

    def restate(self, other: Self, beta: Floats) -> None:
        rank, rest = self.rank, self.frame[self.rank :]
        interaction, scores = other.interaction(beta), other.right(beta[:, self.nonlinear])
        # Score d has no part along the frame's rows d + 1 to m, and a positive one along row d.
        rotation, triangle = np.linalg.qr((scores @ self.frame[:rank].T)[..., ::-1])
        signs = np.where(np.diagonal(triangle, axis1=1, axis2=2) < 0, -1, 1)
        scores = (signs[..., None] * rotation.mT @ scores)[:, ::-1]
        theta = np.zeros((len(beta), len(self.nonlinear)))
        for d in range(rank if len(rest) else 0):
            x = scores[:, d]
            for turn in range(d):
                x = self._turn(x, turn, theta, np, -1)
            tail = betainc((d + 1) / 2, len(rest) / 2, ((x @ self.frame[d]) ** 2).clip(_TINY, 1))
            away = x @ rest.T
            ratio = 2 * gammainccinv(len(rest) / 2, tail) / ((away**2).sum(axis=1) + _TINY)
            theta[:, d * len(rest) : (d + 1) * len(rest)] = away * np.sqrt(ratio)[:, None]
        left = self.right(theta) @ interaction.mT
        beta[:, self.nonlinear] = theta
        beta[:, self.linear] = (left[:, None] * self.left).sum((2, 3)) / (self.left[0] ** 2).sum()


KINDS: Sequence[type[Summand]] = (Slopes, Strengths, Scores)


def _frame(interaction: Floats, contrasts: Floats, rank: int) -> Floats:
    """The singular vectors, with the strongest of the leading ones last.

    A score that turns through a right angle makes the earlier scores' coordinates singular, and
    a weak one may well turn so far.
    """
    vectors = np.linalg.svd(interaction @ contrasts.T)[2] @ contrasts
    return np.concatenate([vectors[:rank][::-1], vectors[rank:]])


@cache
def _angle_series(rank: int, size: int) -> Floats:
    """Frequencies, and for each turn the sine series of its angle in its coefficients' length.

    Under the uniform distribution, the squared sine of turn d is Beta(size / 2, (d + 1) / 2).
    """
    reach, steps = math.sqrt(size) + _REACH, np.arange(_WAVES) + 0.5
    frequencies, lengths = steps * np.pi / reach, steps * reach / _WAVES
    a, b, squares = max(size, 1) / 2, np.arange(1, rank + 1)[:, None] / 2, lengths**2 / 2
    sines = betaincinv(a, b, gammainc(a, squares))
    cosines = betaincinv(b, a, gammaincc(a, squares))
    sines, cosines = np.where(sines < 0.5, [sines, 1 - sines], [1 - cosines, cosines])
    angles = np.arctan2(np.sqrt(sines), np.sqrt(cosines))
    return np.vstack([frequencies, angles @ np.sin(np.outer(lengths, frequencies)) * 2 / _WAVES])


@inner
def compiled_right(code: int, first: Floats, second: Floats, theta: Floats, slopes: int) -> Floats:
    """A row with the right side, and then one with each of its first `slopes` derivatives."""
    if code == 1:
        return _strengths(first, theta, slopes)
    if code == 2:
        return _scores(first, second, theta, slopes)
    return np.ones((1, 1))


@inner
def _strengths(layers: Floats, theta: Floats, slopes: int) -> Floats:
    count, top, total = layers.shape[1], -np.inf, 0.0
    out, shares = np.empty((1 + slopes, count)), np.zeros(count)
    for k in range(len(theta)):
        add_multiple(shares, theta[k], layers[k], count)
    for c in range(count):
        top = max(top, shares[c])
    for c in range(count):
        shares[c] = math.exp(shares[c] - top)
        total += shares[c]
    for c in range(count):
        out[0, c] = count * shares[c] / total - 1
    for k in range(slopes):
        mean = dot(shares, layers[k], count) / total
        for c in range(count):
            out[1 + k, c] = count * shares[c] / total * (layers[k, c] - mean)
    return out


@inner
def _scores(frame: Floats, series: Floats, theta: Floats, slopes: int) -> Floats:
    """The turns are applied from last to first, to the scores and to their derivatives so far."""
    rank, width = len(series) - 1, frame.shape[1]
    size = len(frame) - rank
    out, u = np.zeros((1 + slopes, rank * width)), np.empty(width)
    for turn in range(rank - 1, -1, -1):
        own, e = theta[turn * size : (turn + 1) * size], frame[turn]
        length = math.sqrt(dot(own, own, size) + _TINY)
        phase, angle, rate = series[0, 0] * length, 0.0, 0.0
        wave = complex(math.cos(phase), math.sin(phase))
        step = wave * wave  # the frequencies are the odd multiples of the first
        for k in range(series.shape[1]):
            angle += series[1 + turn, k] * wave.imag
            rate += series[1 + turn, k] * series[0, k] * wave.real
            wave *= step
        cos, sin, drop = math.cos(angle), math.sin(angle), -2 * math.sin(angle / 2) ** 2
        for i in range(width):
            u[i], out[0, turn * width + i] = 0.0, e[i]
        for j in range(size):
            add_multiple(u, own[j] / length, frame[rank + j], width)
        for d in range(turn, rank):
            for k in range(
                slopes, -1, -1
            ):  # the scores come last, as the others need them unturned
                j = k - 1 - turn * size
                if k and j < 0:
                    continue
                is_own = k > 0 and j < size
                x = out[0 if is_own else k, d * width :]
                a, b, to = dot(x, e, width), dot(x, u, width), out[k, d * width :]
                along_e, along_u = drop * a - sin * b, drop * b + sin * a
                if is_own:
                    share = own[j] / length
                    tilt = (dot(x, frame[rank + j], width) - share * b) / length
                    add_multiple(to, along_u / length, frame[rank + j], width)
                    along_e = -(sin * a + cos * b) * rate * share - sin * tilt
                    along_u = ((cos * a - sin * b) * rate - along_u / length) * share + drop * tilt
                add_multiple(to, along_e, e, width)
                add_multiple(to, along_u, u, width)
    return out
