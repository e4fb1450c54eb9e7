"""nutpie's NUTS on the compiled log posterior, in coordinates whitened by Laplace's method."""

from collections.abc import Callable
from functools import partial

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc
from scipy.linalg import solve_triangular

from ..arrays import Floats
from ..kernels.posterior import Target, whitened
from ..workers import one_blas_thread, progress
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
    density = partial(whitened, target, fit.mode, fit.root)
    density(np.zeros(size))  # compile here, and not in each chain's thread
    compiled = from_pyfunc(
        size,
        lambda: density,
        _expander,
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=partial(_initial_point, size),
    )
    heavy = len(target.likelihood.counts) + size**2 / 50 > _WORTH_THREADS
    with one_blas_thread(), progress("Sampling", chains * (tune + draws), progressbar) as bar:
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
    beta = fit.mode + solve_triangular(fit.root, z.T, lower=True, trans="T").T
    stats = {ours: trace.sample_stats[theirs].values for theirs, ours in STATISTICS.items()}
    return beta.reshape(chains, draws, size), stats
