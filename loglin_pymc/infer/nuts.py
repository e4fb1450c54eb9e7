"""nutpie's NUTS on the compiled log posterior, in coordinates whitened by Laplace's method."""

from collections.abc import Callable
from ctypes import pythonapi
from functools import partial

import numba
import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc
from scipy.linalg import solve_triangular

from ..arrays import Floats
from ..kernels.posterior import Target, whitened
from ..workers import progress
from .chain import find_mode

# nutpie's statistics, under ArviZ's names
STATISTICS = {
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
} | {name: name for name in ("diverging", "energy", "energy_error", "n_steps", "step_size")}

_WORTH_THREADS = 2000  # cells plus parameters² / 50; below it, chains only fight for the GIL


def _initial_point(size: int, seed: int) -> Floats:
    return np.random.default_rng(seed).uniform(-1, 1, size)


def _in_chain_thread(density: Callable) -> Callable:
    """Keep the calling thread's Python state alive, at the price of a few kilobytes a run.

    nutpie's threads would otherwise build and free one for every gradient, which on a small
    table takes three times as long as all the rest.
    """
    pythonapi.PyGILState_Ensure()
    return density


def _expander(*seeds: int) -> Callable[[Floats], dict[str, Floats]]:
    return lambda z: {"z": z}


def nuts(
    target: Target,
    draws: int,
    tune: int,
    chains: int,
    cores: int,
    seed: int,
    target_accept: float,
    progressbar: bool,
) -> tuple[Floats, dict[str, np.ndarray]]:
    """Draws of the coefficients and the sampler's statistics, each by chain and draw."""
    fit, size = find_mode(target), len(target.columns)
    root = fit.root.astype(np.float32)  # any root is valid, and this one is read twice as fast
    arguments = (target, fit.mode, root)
    # Calling the compiled function itself skips a search by type that costs more than a gradient.
    compiled_density = whitened.compile(tuple(map(numba.typeof, (*arguments, fit.mode))))  # type: ignore[attr-defined]
    density = partial(compiled_density, *arguments)
    compiled = from_pyfunc(
        size,
        partial(_in_chain_thread, density),
        _expander,
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=partial(_initial_point, size),
    )
    heavy = len(target.likelihood.counts) + size**2 / 50 > _WORTH_THREADS
    with progress("Sampling", chains * (tune + draws), progressbar) as bar:
        running = nutpie.sample(
            compiled,
            draws=draws,
            tune=max(tune, 1),
            chains=chains,
            cores=min(cores, chains) if heavy else 1,
            seed=seed,
            target_accept=target_accept,
            save_warmup=False,
            progress_bar=False,
            progress_callback=lambda all_: bar.update(sum(c.finished_draws for c in all_) - bar.n),
            blocking=False,
        )
        try:
            trace = running.wait()
        except KeyboardInterrupt:
            running.cancel()
            raise
    z = trace.posterior["z"].values.reshape(-1, size)
    beta = fit.mode + solve_triangular(root.astype(float), z.T, lower=True, trans="T").T
    stats = {ours: trace.sample_stats[theirs].values for theirs, ours in STATISTICS.items()}
    return beta.reshape(chains, draws, size), stats
