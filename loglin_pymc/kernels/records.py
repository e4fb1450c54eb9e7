"""Named tuples that kernels read through one address.

Numba passes a plain tuple field by field, and counts references to each of its arrays wherever it
is named. For a whole model that is most of the time to compile, and much of the time to call.
"""

import struct
import sys
import zlib
from functools import cache, cached_property
from itertools import count
from typing import Any, cast

import numpy as np
from numba import from_dtype, typeof, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

CODE = sys._getframe().f_code  # of this module, which is part of every kernel's version


def record[T: type](fields: T) -> T:
    """For a NamedTuple of numbers, arrays, routines and tuples, that only Python builds.

    Kernels may read its fields and write into its arrays, but may not return any of them.
    """
    shared = {"__module__": fields.__module__, "__doc__": fields.__doc__}
    return cast(T, type(fields.__name__, (_Record, fields), shared))


class _Record:
    @cached_property
    def _numba_type_(self: Any) -> types.Type:
        fields = tuple(zip(self._fields, map(_type_of, self), strict=True))
        return _record_type(type(self).__name__, fields)

    @cached_property
    def address(self: Any) -> int:
        block = np.frombuffer(b"".join(map(_words, self)), np.int64).copy()
        return vars(self).setdefault("_block", block).ctypes.data  # the first thread's is kept

    def __getstate__(self) -> None:
        """An address means nothing to another process."""


def _type_of(value: Any) -> types.Type:
    """As `typeof`, which is slow for arrays."""
    if isinstance(value, np.ndarray) and value.flags.carray:
        return _array_type(value.dtype, value.ndim)
    return typeof(value)


@cache
def _array_type(dtype: np.dtype, ndim: int) -> types.Type:
    return types.Array(from_dtype(dtype), ndim, "C")


def _words(value: Any) -> bytes:
    """The value in words of eight bytes."""
    if isinstance(value, np.ndarray):
        head = value.size, value.itemsize, value.ctypes.data
        return struct.pack(f"{3 + 2 * value.ndim}q", *head, *value.shape, *value.strides)
    if hasattr(value, "address"):
        return struct.pack("Q", value.address)
    if isinstance(value, tuple):
        return b"".join(map(_words, value))
    return struct.pack("d" if isinstance(value, float) else "q", value)


class _RecordType(types.Type):
    def __init__(self, name: str, fields: tuple[tuple[str, types.Type], ...]) -> None:
        self.fields = dict(fields)
        super().__init__(f"{name}_{zlib.crc32(str(fields).encode()):x}")


_record_type = cache(_RecordType)
typeof_impl.register(_Record, lambda value, _: value._numba_type_)
register_model(_RecordType)(models.OpaqueModel)


@unbox(_RecordType)
def _unbox(_: Any, value: Any, c: Any) -> NativeValue:
    number = c.pyapi.object_getattr_string(value, "address")
    address = c.builder.alloca(c.pyapi.voidptr)
    with c.builder.if_then(c.builder.not_(failed := c.pyapi.c_api_error())):
        c.builder.store(c.pyapi.long_as_voidptr(number), address)
        c.pyapi.decref(number)
    return NativeValue(c.builder.load(address), is_error=failed)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _RecordType

    def generic_resolve(self, kind: _RecordType, name: str) -> types.Type | None:
        return kind.fields.get(name)


@lower_getattr_generic(_RecordType)
def _read(context: Any, builder: Any, record: _RecordType, address: Any, name: str) -> Any:
    """What `_words` wrote. Each is marked as constant, so that loops need not read it again."""
    kinds = list(record.fields.values())
    places = count(sum(map(_length, kinds[: list(record.fields).index(name)])))
    constant = builder.module.add_metadata([])

    def load(kind: Any) -> Any:
        form = context.get_value_type(kind)
        if isinstance(kind, types.Array):  # a view, which owns nothing
            model, array = context.data_model_manager[kind], form(None)
            for field in ("nitems", "itemsize", "data", "shape", "strides"):
                array = model.set(builder, array, load(model.get_type(field)), field)
            return array
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, [load(member) for member in kind])
        word = builder.gep(address, [context.get_constant(types.intp, 8 * next(places))])
        value = builder.load(builder.bitcast(word, form.as_pointer()))
        value.set_metadata("invariant.load", constant)
        return value

    return load(record.fields[name])


def _length(kind: Any) -> int:
    if isinstance(kind, types.Array):
        return 3 + 2 * kind.ndim
    return sum(map(_length, kind)) if isinstance(kind, types.BaseTuple) else 1
