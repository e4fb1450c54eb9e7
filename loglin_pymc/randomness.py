"""From the user's `random_seed=` to a seed for each task."""

import numpy as np

from .arrays import Seed


def generator(random_seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError):
        raise ValueError(
            f"random_seed= takes a whole number from 0 up or a Generator, not {random_seed!r}."
        ) from None


def seeds(rng: np.random.Generator, count: int) -> list[int]:
    """A seed for each task, so that no result depends on where or when its task runs."""
    return rng.integers(2**63, size=count).tolist()
