"""Compiled predictors that hold records, such as one that makes room after another's η."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numba import typeof
from numba.extending import intrinsic

from ...arrays import Floats, Ints
from ...kernels.compile import PACKED, Packed, integers, pack, routine, slots
from ...kernels.target import APPLY, GRAM, TRANSPOSE, CompiledPredictor

_AT = slots("cells room predictor")


class Linked(Packed):
    """Packed arrays, and then the addresses of records, which another process looks up again."""

    _numba_type_ = PACKED

    @classmethod
    def of(cls, arrays: Sequence[Any], records: Sequence[Any]) -> Self:
        data = cls(*pack(*arrays, [each.address for each in records]))
        vars(data)["source"] = arrays, records  # which also keeps them at those addresses
        return data

    def __reduce__(self) -> Any:
        return Linked.of, vars(self)["source"]


@intrinsic
def record_at(_: Any, address: Any, kind: Any) -> Any:
    """The record of that kind at an address."""

    def cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return kind.instance_type(address, kind), cast


def padded(predictor: CompiledPredictor, cells: int, room: int) -> CompiledPredictor:
    """With zeros after η, in which the likelihood gets the parameters that are its own."""
    if not room:
        return predictor
    return CompiledPredictor(Linked.of([cells, room], [predictor]), _apply, _transpose, _gram)


def is_padded(predictor: CompiledPredictor) -> bool:
    return predictor.apply is _apply


@routine(APPLY)
def _apply(data: Packed, beta: Floats) -> Floats:
    own = record_at(integers(data, _AT.predictor)[0], _PREDICTOR)
    eta = own.apply(own.data, beta)
    out = np.zeros(len(eta) + integers(data, _AT.room)[0])
    for i in range(len(eta)):
        out[i] = eta[i]
    return out


@routine(TRANSPOSE)
def _transpose(data: Packed, beta: Floats, values: Floats) -> Floats:
    own = record_at(integers(data, _AT.predictor)[0], _PREDICTOR)
    return own.transpose(own.data, beta, values[: integers(data, _AT.cells)[0]])


@routine(GRAM)
def _gram(data: Packed, beta: Floats, columns: Ints, weights: Floats) -> Floats:
    own = record_at(integers(data, _AT.predictor)[0], _PREDICTOR)
    return own.gram(own.data, beta, columns, weights[: integers(data, _AT.cells)[0]])


_PREDICTOR = typeof(CompiledPredictor(pack(), _apply, _transpose, _gram))
