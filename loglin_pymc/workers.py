"""Spreading tasks over threads or a user's executor, with a progress bar."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from functools import cache
from typing import Any
from uuid import uuid4

import cloudpickle
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that the kernels call, so that it can be limited)
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from .arrays import Bools
from .errors import check_count

_MOST_BATCHES = 64
_task = threading.local()
PYTENSOR = threading.RLock()  # it changes its global settings while it compiles, so one at a time
_blas_lock, _blas_limits = threading.Lock(), list[Any]()
_received: dict[str, Any] = {}  # in a worker process: the shared data of the latest jobs


def check_cores(cores: int | None) -> int:
    if cores is not None:
        return check_count(cores, "cores")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress(label: str, total: float | None, shown: bool) -> tqdm:
    """A bar that appears only once the work has lasted a second."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, about {remaining} to go{postfix}"
    return tqdm(
        desc=label,
        total=total,
        disable=not shown,
        delay=1,
        smoothing=0,
        leave=False,
        bar_format=layout,
    )


@cache
def _blas() -> tuple[ThreadpoolController, ThreadpoolController]:
    """The libraries that keep a limit for each thread, and those that have one for the process."""
    found = ThreadpoolController().select(user_api="blas")
    paths: dict[bool, list[str]] = {True: [], False: []}
    for each in found.info():
        kind = each["internal_api"], each.get("threading_layer")
        paths[kind[0] == "mkl" or kind == ("openblas", "openmp")].append(each["filepath"])
    return found.select(filepath=paths[True]), found.select(filepath=paths[False])


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps BLAS from fighting our workers, and results from depending on the number of cores.

    Where the limit is the whole process's, the first caller in sets it and the last one out lifts
    it. threadpoolctl heeds only the thread that last set it, until that thread leaves some limit's
    `with`. So each change is made inside one that limits nothing.
    """
    own, shared = _blas()
    nothing = shared.select(filepath=[])
    with _blas_lock, nothing.limit():
        _blas_limits.append(None if _blas_limits else shared.limit(limits=1))
    try:
        with own.limit(limits=1):
            yield
    finally:
        with _blas_lock, nothing.limit():
            if (limit := _blas_limits.pop()) is not None:
                limit.restore_original_limits()


@contextmanager
def interruptible() -> Iterator[Bools]:
    """A flag for compiled code to watch. It is set once nobody waits for this thread's task."""
    halt = getattr(_task, "halt", np.zeros(1, bool))
    yield halt
    if halt[0]:
        raise CancelledError


def _run(function: Callable, shared: Any, items: Sequence, halt: Bools) -> list:
    _task.halt = halt
    with one_blas_thread():
        return [function(shared, item) for item in items]


def _run_remotely(
    function: Callable, key: str, parcel: bytes | None, items: Sequence
) -> list | None:
    """Run a batch, or return None to ask for the shared data, which a worker then keeps."""
    if parcel is not None:
        _received[key] = cloudpickle.loads(parcel)
        for stale in list(_received)[:-4]:
            _received.pop(stale, None)
    if (shared := _received.get(key)) is None:
        return None
    return _run(function, shared, items, np.zeros(1, bool))


class Workers:
    """Applies `function(shared, item)` to items. An executor's workers are sent `shared` once."""

    def __init__(self, shared: Any, executor: Executor, remote: bool, progressbar: bool) -> None:
        self.shared, self.progressbar = shared, progressbar
        self._executor, self._key, self._halt = executor, uuid4().hex, np.zeros(1, bool)
        self._parcel = cloudpickle.dumps(shared) if remote else None

    def _submit(self, function: Callable, items: Sequence, deliver: bool = False) -> Future:
        if self._parcel is None:
            return self._executor.submit(_run, function, self.shared, items, self._halt)
        parcel = self._parcel if deliver else None
        return self._executor.submit(_run_remotely, function, self._key, parcel, items)

    def map[T](
        self, function: Callable[[Any, Any], T], items: Sequence, label: str = ""
    ) -> list[T]:
        count, deliveries = min(len(items), _MOST_BATCHES), 0
        pending = {self._submit(function, items[b::count]): (b, 0) for b in range(count)}
        results: list[Any] = [None] * len(items)
        try:
            with progress(label, count, self.progressbar and bool(label)) as bar:
                while pending:
                    for future in wait(pending, 0.5, FIRST_COMPLETED).done:
                        b, earlier = pending.pop(future)
                        if (batch := future.result()) is not None:
                            results[b::count] = batch
                            bar.update()
                            continue
                        # A batch sent before the latest delivery shows no need for another.
                        deliver = earlier == deliveries
                        deliveries += deliver
                        pending[self._submit(function, items[b::count], deliver)] = b, deliveries
                    bar.update(0)
        except BaseException:
            self._halt[0] = True
            for future in pending:
                future.cancel()
            raise
        return results


@contextmanager
def workers(
    shared: Any, cores: int | None = None, executor: Any = None, progressbar: bool = False
) -> Iterator[Workers]:
    """Workers on `executor`, which may be a Dask client, or else on `cores` threads."""
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if not isinstance(executor, Executor | None):
        raise TypeError(
            f"executor= takes a concurrent.futures.Executor or a Dask Client, not {executor!r}."
        )
    threads = ThreadPoolExecutor(check_cores(cores))
    try:
        with one_blas_thread():
            yield Workers(shared, executor or threads, executor is not None, progressbar)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
