"""Calls from several threads at once give the same answers, and leave every setting as it was."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import matplotlib as mpl
import matplotlib.style
from threadpoolctl import threadpool_info, threadpool_limits

import loglin_pymc as ll
from loglin_pymc import workers
from loglin_pymc.display.plots.canvas import as_image
from tests.tables import QUIET


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_threads_give_the_answers_of_one():
    def analyse(count):
        table = ll.Table([[30, 20], [count, 15]])
        idata = ll.sample(ll.poisson_model(table, "A*B"), **QUIET)
        average = ll.average(table, draws=100, **QUIET)
        return ll.loo(idata).elpd, as_image(lambda ax: ll.plot_fit(average, ax=ax))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(analyse, [10, 30, 60])) == list(map(analyse, [10, 30, 60]))


def test_a_figure_is_drawn_under_the_users_settings_and_yet_is_legible():
    def plot(ax):
        seen.append(mpl.rcParams["text.color"])
        ax.set(xlabel="x", title="title")

    seen = []
    plain = as_image(plot)
    with mpl.style.context("dark_background"):
        assert as_image(plot) == plain
    assert seen == ["black", "white"]


def test_the_last_caller_out_lifts_the_limit_though_another_thread_set_it():
    first, second = workers.one_blas_thread(), workers.one_blas_thread()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        before = blas_threads()
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before
        with threadpool_limits(1):  # and the user's own limits are heeded again
            assert blas_threads() == {1}


def test_a_limit_that_is_kept_by_thread_holds_in_the_workers(monkeypatch):
    class LikeMKL(threading.local):
        threads = 8

        @contextmanager
        def limit(self, limits):
            before, self.threads = self.threads, limits
            yield
            self.threads = before

    library, shared = LikeMKL(), workers._blas()[1]
    monkeypatch.setattr(workers, "_blas", lambda: (library, shared))
    with workers.workers(None, 2) as pool:
        assert pool.map(lambda *_: library.threads, range(4)) == [1] * 4
    assert library.threads == 8
