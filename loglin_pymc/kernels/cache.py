"""Compiled code on disk, in the place of Numba's own cache and in its folders.

Numba's looks only at a function's own file, as that is on disk, and keeps an index that processes
race to write. Here a function has one file for each signature, which is replaced whole. The file
starts with a hash of its contents and of the code in memory that they were compiled from, so one
that is stale or damaged is never used.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import is_not
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

_LIBRARIES = "numba", "numpy"  # whose versions stand for their code
_FIRST_PARTS: dict[FunctionType, tuple] = {}


class Cache(NullCache):
    """Whatever goes wrong with it, the function is simply compiled.

    `compiler` is the code that says how functions are compiled, on which they all depend.
    """

    def __init__(self, function: Callable, compiler: tuple[CodeType, ...]) -> None:
        self._function, self._compiler = function, compiler

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(Exception):
            packer, path, version = self._entry(signature, context.codegen())
            stored = path.read_bytes()
            check, contents = stored[:32], stored[32:]
            if check == hashlib.sha256(version + contents).digest():
                return packer.rebuild(context, pickle.loads(contents))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            packer, path, version = self._entry(signature, compiled.codegen)
            if packer.check_cachable(compiled):
                contents, draft = dumps(packer.reduce(compiled)), path.with_name(uuid.uuid4().hex)
                try:
                    draft.write_bytes(hashlib.sha256(version + contents).digest() + contents)
                    draft.replace(path)
                finally:
                    draft.unlink(missing_ok=True)

    def _entry(self, signature: Any, codegen: Any) -> tuple[Any, Path, bytes]:
        """What serialises the function, its file, and its version."""
        function, machine = self._function, (codegen.magic_tuple(), sys.version)
        version = _hash(function, signature, self._compiler, numba.__version__, np.__version__)
        # This names its symbol, which must differ from that of a version loaded earlier.
        function.__qualname__ = f"{function.__name__}_{version.hex()[:8]}"
        packer = CompileResultCacheImpl(function)
        name = f"{function.__module__}.{function.__name__}-{_hash(signature, machine).hex()[:16]}"
        return packer, Path(packer.locator.get_cache_path(), f"{name}.nbc"), version


def _hash(*values: Any) -> bytes:
    return hashlib.sha256(repr(list(_describe(values, set()))).encode()).digest()


def _describe(value: Any, seen: set[FunctionType]) -> Iterator[Any]:
    """All that Numba would compile of a value, in a form that is the same in every process."""
    value = getattr(value, "py_func", value)
    if isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, numba.types.Type):
        fields = getattr(value, "fields", ())
        members = fields.values() if isinstance(fields, dict) else getattr(value, "types", ())
        yield str(value), list(fields), list(_describe(tuple(members), seen))
    elif isinstance(value, tuple):
        yield getattr(value, "_fields", ()), [list(_describe(each, seen)) for each in value]
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, FunctionType) and not value.__module__.startswith(_LIBRARIES):
        yield value.__module__, value.__name__
        if value not in seen:
            seen.add(value)
            yield from _describe(_parts(value), seen)
    else:
        yield getattr(value, "__name__", value), getattr(value, "_fields", ())


def _parts(function: FunctionType) -> tuple:
    """Its code, and the values that it reads."""
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    named = _named(function.__globals__, _names(function.__code__))
    parts = function.__code__, function.__defaults__, *cells, *named
    if any(map(is_not, parts, _FIRST_PARTS.setdefault(function, parts))):
        raise RuntimeError("After a reload, Numba may hold this function as it was or as it is.")
    return parts


def _names(code: CodeType) -> list[str]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in nested for name in _names(each))]


def _named(namespace: dict[str, Any], names: list[str]) -> Iterator[Any]:
    """What these names may stand for, as globals or as attributes of a module."""
    for name in filter(namespace.__contains__, names):
        yield (value := namespace[name])
        if isinstance(value, ModuleType) and not value.__name__.startswith(_LIBRARIES):
            yield from _named(vars(value), [other for other in names if other != name])
