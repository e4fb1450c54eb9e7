"""`rc(A, B)`: Goodman's row–column association, an interaction of low rank."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.linalg import helmert
from scipy.special import betainc, betaincinv, gammainc, gammaincc, gammainccinv

from ...arrays import Floats
from ...errors import listing
from ...kernels.algebra import add_multiple, dot
from ...kernels.compile import Packed, matrix, routine, slots
from ...table.cells import Cells
from ...terms.basis import Basis
from ...terms.term import Extra, Term, quoted, term_of
from ..coding import Reading
from ..parts import Tensor
from .summand import RIGHT, Context, Parse, Summand

_WAVES = 64  # in the series for an angle, which is then good to 1e-9
_REACH = 9.0  # standard deviations, beyond which a normal has no mass in double precision
_TINY = 1e-30
_ATTEMPTS = 8  # the most further searches for a mode
_AT = slots("frame series")


@routine(RIGHT)
def _scores(constants: Packed, theta: Floats, slopes: int) -> Floats:
    """The turns are applied from last to first, to the scores and to their derivatives so far."""
    frame, series = matrix(constants, _AT.frame), matrix(constants, _AT.series)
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
            for k in range(slopes, -1, -1):  # the scores last, as the others need them unturned
                j = k - 1 - turn * size
                if k and j < 0:
                    continue
                is_own = k > 0 and j < size
                x = out[0 if is_own else k, d * width :]
                a, b, to = dot(x, e, width), dot(x, u, width), out[k, d * width :]
                along_e, along_u = drop * a - sin * b, drop * b + sin * a
                if is_own:
                    share = own[j] / length
                    swing = (dot(x, frame[rank + j], width) - share * b) / length
                    add_multiple(to, along_u / length, frame[rank + j], width)
                    along_e = -(sin * a + cos * b) * rate * share - sin * swing
                    along_u = ((cos * a - sin * b) * rate - along_u / length) * share + drop * swing
                add_multiple(to, along_e, e, width)
                add_multiple(to, along_u, u, width)
    return out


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

    name = "rc"
    routine = _scores
    has_angles = True

    @classmethod
    def declare(cls, arguments: list[str], basis: Basis, parse: Parse) -> Extra:
        names = [name.strip("`") for name in arguments[:2]]
        number = re.fullmatch(r"(?:dimensions\s*=\s*)?(\d+)", ",".join(arguments[2:]) or "1")
        pair = [factor for factor in basis.factors if factor in names]
        if len(pair) != 2 or not number:
            raise ValueError(
                f"rc({', '.join(arguments)}) must name two of the factors "
                f"{listing(basis.factors)}, and perhaps a number of dimensions, as in rc(A, B, 2)."
            )
        wide, narrow = sorted(pair, key=lambda factor: -basis.shape[factor])
        p, q, rank = basis.shape[wide] - 1, basis.shape[narrow] - 1, int(number[1])
        if not 1 <= rank <= q:
            raise ValueError(
                f"rc takes at least one dimension, and fewer than the {q + 1} levels of "
                f"{narrow!r}, not {rank}."
            )
        label = f"rc({', '.join(map(quoted, pair))}{f', {rank}' * (rank > 1)})"
        # The whole interaction's variance, shared among the coefficients that are not angles.
        variance = q / (4 * (p + 1) * (q + 1) * rank)
        span = frozenset([frozenset(pair)])
        return Extra(cls.name, label, span, rank * (p + q - rank), variance, (wide, narrow, rank))

    @classmethod
    def of(cls, term: Term, details: tuple[str, str, int], context: Context) -> Self:
        (*pair, rank), own, counts = details, context.own[term], context.cells.counts
        row, column = (context.basis.margin({factor})[1] for factor in pair)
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
    def _series(self) -> Floats:
        return _angle_series(self.rank, len(self.frame) - self.rank)

    @property
    def constants(self) -> Packed:
        return _AT.pack(frame=self.frame, series=self._series)

    @classmethod
    def reading(
        cls, family: Sequence[Self], cells: Cells, terms: Sequence[Term], *_: Any
    ) -> Reading:
        """None, as its coefficients are coordinates that suit the data. `ll.scores` reads it."""
        return {}, np.zeros((0, len(term_of(terms))))

    def _turn(self, x: Tensor, d: int, theta: Tensor, xp: Any, sign: int = 1) -> Tensor:
        """Turn d, applied to the vectors x."""
        rest, (frequencies, *series) = self.frame[self.rank :], self._series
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
