"""A cache on disk never stops a kernel, and never gives it other code than that in memory."""

import errno
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import loglin_pymc
from loglin_pymc.kernels.compile import kernel, pack, reals, routine, slots
from loglin_pymc.kernels.target import HYPERPRIOR

CALLEE = """
from typing import NamedTuple
import numpy as np
from loglin_pymc.kernels.compile import inner

FACTOR, TABLE = 2, np.arange(2000) % 7

class Pair(NamedTuple):
    left: int
    right: int

@inner
def scaled(x, shift=0):
    return FACTOR * x + shift + TABLE[1001]
"""
CALLER = """
from loglin_pymc.kernels.compile import kernel
{imports}

@kernel
def run(x):
    return {name}(x)

@kernel
def left(pair):
    return pair.left
"""


class Package:
    """A kernel, and in another folder what it calls. Each `load` reads them anew."""

    def __init__(self, folder):
        self.folder = folder / "sample"
        (self.folder / "deep").mkdir(parents=True)
        self.callee = self.folder / "deep" / "callee.py"
        self.callee.write_text(CALLEE)
        self.imports("from .deep.callee import scaled", "scaled")

    def imports(self, line, name):
        (self.folder / "caller.py").write_text(CALLER.format(imports=line, name=name))

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
            del sys.modules[name]

    def load(self):
        self.forget()
        importlib.invalidate_caches()
        return importlib.import_module("sample.caller")

    def files(self):
        return [path for path in self.folder.glob("__pycache__/*") if path.is_file()]


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield (made := Package(tmp_path))
    made.forget()


def answer(package):
    """What the kernel gives for 10, and whether it came from the cache."""
    run = package.load().run
    return run(10), bool(run.stats.cache_hits)


@pytest.mark.parametrize(
    ("line", "name", "old", "new", "expected"),
    [
        ("from .deep.callee import scaled", "scaled", "FACTOR * x", "FACTOR + x", 12),
        ("from .deep import callee", "callee.scaled", "= 2,", "= 3,", 30),
        ("import sample.deep.callee", "sample.deep.callee.scaled", "shift=0", "shift=1", 21),
        ("from sample.deep.callee import (\nscaled as f)", "f", "% 7", "% 7 + 4", 24),
    ],
)
def test_an_edit_while_python_runs_reaches_the_next_import(package, line, name, old, new, expected):
    package.imports(line, name)
    running = package.load()
    package.callee.write_text(CALLEE.replace(old, new))
    assert running.run(10) == 20
    assert [answer(package), answer(package)] == [(expected, False), (expected, True)]
    assert len(package.files()) == 1


def test_a_reload_does_not_cache_what_was_compiled_before_it(package):
    running = package.load()
    assert running.run(10) == 20  # so `scaled` is compiled, and stays so
    package.callee.write_text(CALLEE.replace("= 2,", "= 3,"))
    importlib.reload(sys.modules["sample.deep.callee"])
    kernel(running.run.py_func)(10)
    assert answer(package)[0] == 30


def test_the_order_of_an_arguments_fields_counts(package):
    for source in CALLEE, CALLEE.replace("left: int\n    right", "right: int\n    left"):
        package.callee.write_text(source)
        assert package.load().left(sys.modules["sample.deep.callee"].Pair(left=1, right=2)) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:999] + bytes(99) + b[1098:]],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_file_is_replaced(package, damage):
    answer(package)
    (path,) = package.files()
    path.write_bytes(damage(path.read_bytes()))
    assert [answer(package), answer(package)] == [(20, False), (20, True)]


def test_a_full_disk_leaves_no_file(package, monkeypatch):
    def full(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert answer(package) == (20, False)
    assert not package.files()


def test_no_folder_need_be_writable(package, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "makedirs", refuse)
    assert [answer(package), answer(package)] == [(20, False), (20, False)]


def test_processes_that_compile_at_once_share_their_work(package):
    """Each has its own signature, which a shared index could give to the other."""
    roots = os.pathsep.join(map(str, [package.folder.parent, *Path(loglin_pymc.__file__).parents]))
    environment = os.environ | {"PYTHONPATH": roots, "NUMBA_CACHE_DIR": ""}
    script = "from sample.caller import run; print(flush=True); input(); run({})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment}
    with (
        subprocess.Popen([sys.executable, "-c", script.format(1)], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", script.format(0.5)], **pipes) as second,
    ):
        for process in first, second:
            process.stdout.readline()
        for process in first, second:
            process.stdin.write(b"\n")
            process.stdin.close()
    run = package.load().run
    assert (run(10), run(0.25)) == (20, 0.5)
    assert len(run.stats.cache_hits) == 2


def test_the_samplers_have_the_same_versions_in_every_process():
    script = (
        "from loglin_pymc.kernels import cache, compile, nuts\n"
        "from loglin_pymc.kernels.jump import sweeps\n"
        "print(cache._hash(sweeps.sweep, nuts.nuts, compile.PACKED, compile._COMPILER))"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | seed)
        for seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    )
    assert first == second


def test_a_users_routine_follows_what_it_calls():
    def hyperprior(factor):
        helper = numba.njit(lambda x: factor * x)
        return routine(HYPERPRIOR)(lambda shape, x: (helper(x), shape))

    call = numba.njit(lambda function: function(1.0, 2.0)[0])
    assert [call(hyperprior(factor)) for factor in (3, 4)] == [6, 8]


def test_slots_go_by_name():
    at = slots("counts offset")
    data = at.pack([5.0], offset=[3.0], counts=[1.0, 2.0])
    read = numba.njit(lambda data: reals(data, at.offset)[0])
    assert read(data) == 3
    np.testing.assert_equal(tuple(data), tuple(pack([1.0, 2.0], [3.0], [5.0])))
    with pytest.raises(TypeError, match="offset"):
        at.pack(counts=[1.0])
