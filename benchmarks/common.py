"""Tables to time on, the clock, and the format of a result."""

import subprocess
import sys
import time
from pathlib import Path
from shutil import which

import numpy as np
import pandas as pd

import loglin_pymc as ll

QUIET = {"random_seed": 1, "progressbar": False}


def read(name):
    """A shipped table by name, or a file with a `count` column."""
    return ll.read_table(name if Path(name).suffix else ll.datasets.path(name), counts="count")


def simulated(shape, total, **keywords):
    """A table in which each factor is associated with the next."""
    rng, logits = np.random.default_rng(0), np.zeros(shape)
    for axis in range(len(shape) - 1):
        pair = [r if a in (axis, axis + 1) else 1 for a, r in enumerate(shape)]
        logits += rng.normal(0, 0.4, pair)
    shares = np.exp(logits).ravel()
    return ll.Table(rng.multinomial(total, shares / shares.sum()).reshape(shape), **keywords)


def shaped(paths, shape, total):
    """The given tables that have this shape, or else a simulated one."""
    given = {Path(path).stem: table for path in paths if (table := read(path)).shape == shape}
    return given or {f"simulated 2^{len(shape)}": simulated(shape, total)}


def two_way(table):
    return "(" + " + ".join(f"`{factor}`" for factor in table.factors) + ")**2"


def timed(function, repeats=1):
    """The result, and the median of the seconds that it took."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def compare(work, ours, peer, theirs, unit="s"):
    ratio = theirs / ours if unit == "s" else ours / theirs
    print(f"{work}: {ours:.4g} {unit}; {peer} {theirs:.4g} {unit}; ratio {ratio:.3g}", flush=True)


def python(*arguments, **keywords):
    """What a new Python process prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **keywords).stdout


def in_r(package, table, folder, *arguments):
    """Run an R package's script on a table or a frame. None, and a notice, if it is missing."""
    probe = ["Rscript", "-e", f"library({package})"]
    if not which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        print(f"Skipped: R's {package} is not installed.")
        return None
    source, output = Path(folder, "table.csv"), Path(folder, "output.csv")
    (table.counts.to_series() if isinstance(table, ll.Table) else table).to_csv(source)
    script = Path(__file__).with_name(f"{package.lower()}.R")
    command = ["Rscript", script, source, output, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, check=True)
    return pd.read_csv(output), float(run.stdout.split()[-1])


def shipped_extracts(folder):
    """Files of two surveys that statsmodels ships, with a row for each person."""
    from statsmodels.datasets import anes96, fair

    women, votes = fair.load_pandas().data, anes96.load_pandas().data
    frames = {
        "fair": women[["rate_marriage", "religious", "occupation"]].assign(
            affair=women.affairs > 0, children=women.children > 0
        ),
        "anes96": votes[["PID", "vote", "educ"]].assign(
            news=votes.TVnews > 3, older=votes.age > 43
        ),
    }
    for name, frame in frames.items():
        frame.astype(int).to_csv(Path(folder, f"{name}.csv"), index=False)
    return [Path(folder, f"{name}.csv") for name in frames]
