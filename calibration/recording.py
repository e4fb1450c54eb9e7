"""How the answers A, B and C of some people come to be blank, wrong or unsampled.

Each function takes their true codes. It returns the codes recorded, with -1 for a blank, and what
the table is told about them. A survey's weights follow the codes.
"""

from typing import Any

import numpy as np
from scipy.special import expit

import loglin_pymc as ll

type Recorded = tuple[list[np.ndarray], dict[str, Any]]

_STUDY = np.array([[24, 4, 2], [3, 20, 0], [1, 6, 30]])  # of C, with the true levels down


def at_random(codes: np.ndarray, rng: np.random.Generator) -> Recorded:
    """B is lost with a chance that depends on A, and C with one that depends on B, if kept."""
    a, b, c = codes
    b = np.where(rng.random(len(a)) < np.where(a == 0, 0.6, 0.1), -1, b)
    c = np.where(rng.random(len(a)) < np.where(b == 0, 0.7, 0.2), -1, c)
    return [a, b, c], {"missing": "at_random"}


def withheld(codes: np.ndarray, rng: np.random.Generator) -> Recorded:
    """B and C are each lost with odds that depend on A and, by a draw of the prior, on itself."""
    recorded, stated = [codes[0]], np.log([[3, 1, 1], [1, 1, 1]])
    for own, logs in zip(codes[1:], stated, strict=True):
        odds = rng.normal(-1.5, 1, 2)[codes[0]] + rng.normal(logs, np.sqrt(0.5))[own]
        recorded.append(np.where(rng.random(len(own)) < expit(odds), -1, own))
    return recorded, {"missing": ll.NotAtRandom({"B": {0: 3}} if recorded[1].min() < 0 else None)}


def misclassified(codes: np.ndarray, rng: np.random.Generator) -> Recorded:
    """B has known chances of an error, and those of C are a draw given a validation study."""
    known, drawn = np.array([[0.9, 0.1], [0.25, 0.75]]), [rng.dirichlet(n + 0.5) for n in _STUDY]
    b, c = (
        rng.multinomial(1, np.array(chances)[own]).argmax(axis=1)
        for chances, own in zip((known, drawn), codes[1:], strict=True)
    )
    return [codes[0], b, c], {"misclassified": {"B": known, "C": _STUDY}}


def surveyed(codes: np.ndarray, rng: np.random.Generator) -> Recorded:
    """The chance of being sampled varies fourfold with the cell, and twofold apart from it."""
    a, b, c = codes
    chance = (1 + (a == b)) * (1 + (c == 0)) * rng.choice([1, 2], len(a)) / 20
    taken = rng.random(len(a)) < chance
    return [*codes[:, taken], 1 / chance[taken]], {"weights": "weight"}
