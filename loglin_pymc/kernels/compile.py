"""The ways in which code is compiled, and the plain forms in which it is given data."""

import sys
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cached_property, partial, update_wrapper
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic, models, register_model

from ..arrays import Floats, Ints
from . import records
from .cache import Cache

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_COMPILER = sys._getframe().f_code, records.CODE


def kernel[F: Callable](function: F) -> F:
    """For a function that Python calls: it releases the GIL, and is cached on disk."""
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    compiled._cache = Cache(function, _COMPILER)
    return compiled


class _Linkable(JITCodeLibrary):
    """Code that only kernels call, left for them to optimise and turn into machine code.

    Numba would do both for each function, and then again in each of its callers.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _ToLink(Compiler):
    """Compiles a function into a `_Linkable`."""

    def compile_extra(self, function: Callable) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _Linkable(context.codegen(), function.__qualname__)
        compiled, key = super().compile_extra(function), bytearray().copy  # any unique builtin
        context.insert_user_function(key, compiled.fndesc, [compiled.library])
        return compiled._replace(entry_point=key)


class _Callee(types.Dispatcher):
    """One compiled function serves all its callers, whatever constants they pass.

    `register_jitable` would compile it again for each caller whose options differ.
    """

    def __init__(self, function: Callable, **options: Any) -> None:
        options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
        compiler = numba.njit(pipeline_class=_ToLink, **options)
        self._compiled = compiler(function)  # the base class refers to it only weakly
        super().__init__(self._compiled)

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return super().get_call_type(context, tuple(map(types.unliteral, args)), kws)


register_model(_Callee)(models.OpaqueModel)


def inner[F: Callable](function: F) -> F:
    """For a function that is compiled only into the kernels that call it, which is much quicker.

    Called from Python it runs as Python, which suits one that spends its time in other kernels.
    """
    vars(function)["_numba_type_"] = _Callee(function, _nrt=True)
    return function


def lean[F: Callable](function: F) -> F:
    """For an `inner` function that neither makes nor returns an array.

    It counts no references to its arguments' arrays, which would take longer than its work.
    """
    vars(function)["_numba_type_"] = _Callee(function, _nrt=False)
    return function


@intrinsic
def folded(_: Any, flat: Any, rows: Any, columns: Any) -> Any:
    """`flat.reshape(rows, columns)` with no checks, which are slow to compile and to run."""
    kind = flat.copy(ndim=2)

    def view(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = context.make_array(flat)(context, builder, values[0])
        array, size = context.make_array(kind)(context, builder), source.itemsize
        array.meminfo, array.data, array.itemsize = source.meminfo, source.data, size
        array.nitems, array.shape = (
            builder.mul(*values[1:]),
            cgutils.pack_array(builder, values[1:]),
        )
        array.strides = cgutils.pack_array(builder, [builder.mul(values[2], size), size])
        context.nrt.incref(builder, flat, values[0])
        return array._getvalue()

    return (kind(flat, types.intp, types.intp), view) if flat.layout == "C" else None


class Routine:
    """A part's own function, which kernels call by its address.

    All the routines of one signature have one type. So the samplers compile once, whatever a
    model is made of, and a routine compiles when a model first needs it. One from outside this
    package is not cached, as it may call code whose changes `Cache` cannot see.
    """

    def __init__(self, signature: Any, function: Callable) -> None:
        self._signature, self._function = signature, function
        self._numba_type_ = types.ExternalFunctionPointer(signature, _address)
        update_wrapper(self, function)

    @cached_property
    def _compiled(self) -> Any:
        signature = self._signature.args, self._signature.return_type
        compiled: Any = CFunc(self._function, signature, {}, _OPTIONS)
        if self._function.__module__.startswith("loglin_pymc."):
            compiled._cache = Cache(self._function, _COMPILER)
        compiled.compile()
        return compiled

    @property
    def address(self) -> int:
        return self._compiled.address

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __reduce__(self) -> str:
        return self._function.__name__


def _address(routine: Routine) -> int:
    return routine.address


def routine(signature: Any) -> Callable[[Callable], Routine]:
    return partial(Routine, signature)


@records.record
class Packed(NamedTuple):
    """Any arrays, as one type. `integers` starts with the start, rows and columns of each."""

    reals: Floats
    integers: Ints


def pack(*arrays: Any) -> Packed:
    """Arrays of up to two axes, which `reals`, `matrix` and `integers` give back by position."""
    flat: dict[bool, list[np.ndarray]] = {True: [], False: []}
    header = np.empty((len(arrays), 3), np.int64)
    for k, array in enumerate(map(np.atleast_2d, arrays)):
        real = array.dtype.kind == "f"
        start = sum(map(len, flat[real])) + (0 if real else header.size)
        header[k] = start, *array.shape
        flat[real].append(array.ravel())
    return Packed(
        np.concatenate([np.zeros(0), *flat[True]]),
        np.concatenate([header.ravel(), *flat[False]], dtype=np.int64),
    )


def slots(names: str) -> Any:
    """Names for positions in packed data, which compile to constants.

    With `AT = slots("counts offset")`, `AT.pack(counts=..., offset=...)` packs the arrays, and
    `reals(data, AT.counts)` reads one. Any arrays passed without a name come after those.
    """

    class Slots(namedtuple("Slots", names)):  # type: ignore[misc]
        def pack(self, *further: Any, **named: Any) -> Packed:
            return pack(*Slots(**named), *further)

    return Slots(*range(len(Slots._fields)))


@inner
def reals(data: Packed, k: int) -> Floats:
    start = data.integers[3 * k]
    return data.reals[start : start + data.integers[3 * k + 1] * data.integers[3 * k + 2]]


@inner
def matrix(data: Packed, k: int) -> Floats:
    return folded(reals(data, k), data.integers[3 * k + 1], data.integers[3 * k + 2])


@inner
def integers(data: Packed, k: int) -> Ints:
    start = data.integers[3 * k]
    return data.integers[start : start + data.integers[3 * k + 2]]


class Lists(NamedTuple):
    """A list of lists: list i is `items[start[i] : start[i + 1]]`."""

    start: Ints
    items: Ints

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> "Lists":
        items = np.array([item for row in lists for item in row], np.int64)
        return cls(np.cumsum([0, *map(len, lists)]), items)

    @classmethod
    def grouping(cls, group: Ints, count: int) -> "Lists":
        """The positions at which `group` is each of 0 to `count` − 1."""
        order = np.argsort(group, kind="stable")
        return cls(np.searchsorted(group[order], np.arange(count + 1)), order)


PACKED, REALS, INTEGERS = numba.typeof(pack()), types.float64[::1], types.int64[::1]
