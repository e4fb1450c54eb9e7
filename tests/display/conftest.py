import numpy as np
import pandas as pd
import pytest

import loglin_pymc as ll

QUICK = {"draws": 250, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="session")
def average():
    return lambda table, *space, **keywords: ll.average(table, *space, **QUICK | keywords)


@pytest.fixture(scope="session")
def ucb(average):
    path = ll.datasets.path("ucb")
    return average(ll.read_table(path, counts="count", fixed=["Gender", "Dept"]))


@pytest.fixture(scope="session")
def hair_eye(average):
    return average(ll.read_table(ll.datasets.path("hair_eye"), counts="count"))


@pytest.fixture(scope="session")
def lists(average):
    counts = [[[0, 40], [35, 12]], [[50, 16], [14, 5]]]
    return average(ll.Table(counts, unobserved=[{"A": 0, "B": 0, "C": 0}]))


@pytest.fixture(scope="session")
def hostile_table():
    levels = {
        "<i>$f$": ["<b>x</b>", "$x$", r"$\bad{$"],
        "_g": ["<script>document.title='run'</script>", '"><img src=x onerror=document.title=1>'],
        "h": ["=1+1", "{{ 7 * 7 }}"],
    }
    index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return ll.Table(pd.Series(np.random.default_rng(0).poisson(20, 12), index))


@pytest.fixture(scope="session")
def hostile(average, hostile_table):
    return ll.predict_population(average(hostile_table), 1000, random_seed=1)
