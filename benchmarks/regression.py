"""An outcome given 20 predictors, half of them numeric, beside Bambi's logistic regression.

Each time is that of a new process, after its imports. Pass the Python that has Bambi as --peer.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd


def simulated(size):
    """Half the predictors matter. One acts through a curve, and two interact."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((size, 20)) + 0.5 * rng.standard_normal((size, 1))
    numbers, flags = values[:, :10].round(4), values[:, 10:] > np.linspace(0, 1.5, 10)
    logits = numbers[:, :5].sum(axis=1) / 5 + flags[:, :5].sum(axis=1) / 3 - 1.5
    logits += 0.1 * numbers[:, 0] ** 2 + 0.3 * flags[:, 0] * numbers[:, 1]
    people = pd.DataFrame(np.where(flags, "yes", "no")).add_prefix("f")
    ill = rng.random(size) < 1 / (1 + np.exp(-logits))
    return people.join(pd.DataFrame(numbers).add_prefix("x")).assign(ill=ill.astype(int))


def timed(kind, path):
    """The seconds, the least bulk ESS of a coefficient, and the most megabytes held."""
    import arviz as az
    import pymc  # noqa: F401

    people = pd.read_csv(path)
    names = list(people.drop(columns="ill"))
    if kind == "bambi":
        import bambi

        start = time.perf_counter()
        model = bambi.Model(f"ill ~ {' + '.join(names)}", people, family="bernoulli")
        draws = model.fit(chains=4, cores=2, random_seed=1, progressbar=False).posterior
    else:
        from loglin_pymc import Table, average, multinomial_model, sample

        start, run = time.perf_counter(), {"cores": 2, "random_seed": 1, "progressbar": False}
        table = Table(people, outcome="ill")
        formula = " + ".join(name + "[1]" * name.startswith("x") for name in names)
        if kind == "average":
            draws = average(table, **run).posterior.dataset[["beta"]]
        else:
            draws = sample(multinomial_model(table, formula), **run).posterior.dataset[["beta"]]
    seconds = time.perf_counter() - start
    held = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds, min(float(each.min()) for each in az.ess(draws).values()), held


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 10_000, 100_000])
    parser.add_argument("--kinds", nargs="+", default=["one", "average", "bambi"])
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(timed(*options.child)))
        return
    with TemporaryDirectory() as folder:
        for size in options.sizes:
            simulated(size).to_csv(path := Path(folder, "people.csv"), index=False)
            for kind in options.kinds:
                python = options.peer if kind == "bambi" else sys.executable
                command = [python, "-P", __file__, "--child", kind, path]
                output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
                seconds, ess, held = json.loads(output.splitlines()[-1])
                rate = f"{ess / seconds:.4g} ESS/s, " * (kind != "average")
                print(f"{size:,} rows, {kind}: {seconds:.3g} s, {rate}{held:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
