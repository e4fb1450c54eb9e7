"""What `record` and `folded` assume of the way in which Numba holds an array."""

from typing import Any, NamedTuple

import numba
import numpy as np
import pytest
from numba.core.datamodel import default_manager

from loglin_pymc.kernels.compile import folded
from loglin_pymc.kernels.records import record

GRID = np.arange(24.0).reshape(2, 3, 4)


@record
class Holder(NamedTuple):
    before: float
    array: Any
    after: tuple[int, float]


def test_an_array_is_its_owners_and_then_words_of_eight_bytes():
    model = default_manager[numba.typeof(GRID)]
    assert model._fields == ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides")
    assert [model.get_type(name) for name in ("nitems", "itemsize")] == [numba.int64] * 2
    assert model.get_type("shape") == model.get_type("strides") == numba.typeof((1, 2, 3))


@numba.njit
def read(holder):
    array = holder.array
    layout = array.size, array.itemsize, array.ctypes.data, array.shape, array.strides
    return holder.before, layout, holder.after


@pytest.mark.parametrize(
    "array", [GRID, GRID.T, GRID[1, ::-1, ::2], GRID[0].astype("f4"), GRID[0, 0] > 1, np.arange(0)]
)
def test_a_kernel_sees_the_array_that_numpy_has(array):
    layout = array.size, array.itemsize, array.ctypes.data, array.shape, array.strides
    assert read(Holder(0.5, array, (-3, 2.5))) == (0.5, layout, (-3, 2.5))


def test_a_kernel_writes_into_a_nested_records_array():
    @numba.njit
    def write(outer):
        outer.array.array[1, 0] = 7

    array = np.zeros((2, 4))
    write(Holder(0.0, Holder(0.0, array[:, 1::2], (0, 0.0)), (0, 0.0)))
    assert array.tolist() == [[0, 0, 0, 0], [0, 7, 0, 0]]


def test_folding_is_reshaping():
    fold = numba.njit(lambda flat: folded(flat, 4, 6).T.copy())
    np.testing.assert_array_equal(fold(GRID.ravel()), GRID.reshape(4, 6).T)
