"""The same answer on threads, processes and a cluster, and in awkward surroundings."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numba
import numpy as np
import pytest
from distributed import Client, LocalCluster

import loglin_pymc as ll
from loglin_pymc.infer.jump import ensemble
from loglin_pymc.kernels.compile import kernel
from tests.tables import QUIET, shipped


def run(method, **keywords):
    return ll.average(
        shipped("hair_eye"),
        method=method,
        draws=500,
        model_prior=lambda terms: -len(terms),
        **keywords,
        **QUIET,
    )


@pytest.fixture(scope="module", params=["bridge", "jump"])
def case(request):
    return request.param, run(request.param, cores=1)


@pytest.fixture(scope="module")
def client():
    keywords = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **keywords) as cluster, Client(cluster) as client:
        yield client


def test_threads_and_spawned_processes(case):
    method, alone = case
    assert run(method, cores=2).equals(alone)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert run(method, executor=pool).equals(alone)


def test_a_cluster(case, client):
    method, alone = case
    assert run(method, executor=client).equals(alone)


def test_a_lost_worker_loses_nothing(case, client):
    method, alone = case
    client.wait_for_workers(2)
    victim, executor = min(client.run(os.getpid).values()), client.get_executor(pure=False)
    submit, calls = executor.submit, []

    def submit_then_kill(*arguments):
        calls.append(submit(*arguments))
        if len(calls) == 20:
            os.kill(victim, signal.SIGKILL)
        return calls[-1]

    executor.submit = submit_then_kill
    assert run(method, executor=executor).equals(alone)
    assert len(calls) > 20


def test_the_table_is_sent_only_until_a_worker_has_it():
    parcels = {}  # by job: the chains are one, and the check of their neighbours another

    class Watched(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            parcels.setdefault(arguments[1], []).append(arguments[2] is not None)
            return super().submit(function, *arguments)

    with Watched(1) as pool:
        run("jump", executor=pool)
    assert all(sum(sent) == 1 < len(sent) for sent in parcels.values())
    assert 1 <= len(parcels) <= 2


def test_ctrl_c_stops_the_chains(monkeypatch):
    table = ll.Table(np.random.default_rng(0).poisson(1, (2,) * 8))
    advance = ensemble.advance

    def signal_in_the_second_round(job, task):
        adapting = task[-1]
        if not adapting and next(calls) == 4:  # each of the four chains has had one
            signal.raise_signal(signal.SIGINT)
        return advance(job, task)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    calls = itertools.count()
    monkeypatch.setattr(ensemble, "advance", signal_in_the_second_round)
    before = set(threading.enumerate())
    with pytest.warns(ll.ConvergenceWarning, match="interrupted"):
        idata = ll.average(table, target_mcse=0.001, **QUIET)
    assert idata.posterior.sizes["draw"] > 0
    for thread in set(threading.enumerate()) - before:
        if "Executor" in thread.name:
            thread.join(30)
            assert not thread.is_alive()


def test_two_scripts_with_no_main_guard_share_the_cache_under_spawn(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, loglin_pymc as ll\n"
        "multiprocessing.set_start_method('spawn')\n"
        "table, quiet = ll.Table([[30, 20], [60, 15]]), dict(random_seed=1, progressbar=False)\n"
        "print(ll.average(table, method='jump', cores=2, **quiet).posterior.pi.std().item())\n"
        "model = ll.poisson_model(table, 'A')\n"
        "print(ll.sample(model, cores=2, **quiet).posterior.beta.mean().item())\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    first, second = (
        p.communicate() for p in [subprocess.Popen([sys.executable, script], **pipes) for _ in "12"]
    )
    assert first == second
    assert (len(first[0].split()), first[1]) == (2, b"")


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def double(x):
        return 2 * x

    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(double, cache=True)
    assert kernel(double)(4) == 8
