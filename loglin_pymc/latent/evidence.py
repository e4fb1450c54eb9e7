"""The evidence for each number of classes."""

from collections.abc import Iterable
from copy import copy

import numpy as np
import pandas as pd

from ..arrays import Seed
from ..docstrings import documented
from ..errors import warn
from ..infer.evidence.bridge import FIRST_DRAWS
from ..infer.evidence.multimodal import Multimodal
from ..infer.outcome import weigh
from ..model.model import Model
from ..model.priors.adaptive import check_prior
from ..model.priors.invariant import TermPrior
from ..randomness import generator, seeds
from ..table.latent import check_classes, with_latent, without_latent
from ..table.table import Table, check_table
from ..workers import one_blas_thread, workers
from .averaging import independence_terms

_RUNS = 4
_UNRELIABLE = 0.05


@documented
@one_blas_thread()
def latent_classes(
    table: Table,
    classes: int | Iterable[int],
    *,
    prior: TermPrior | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The probability of each number of classes, within which the items are independent.

    Parameters
    ----------
    table
        With or without `latent=`, whose own number of levels is not used.
    classes
        The numbers to compare, all equally probable beforehand. One number means from 1 to it.
    prior
        The prior on the terms, if not the default.

    Returns
    -------
    pandas.DataFrame
        By number of classes: `probability` with its `mcse`, and `log_evidence` with its own.

    Examples
    --------
    >>> table = ll.read_table(ll.datasets.path("values"), counts="count")
    >>> int(ll.latent_classes(table, [1, 2], random_seed=1)["probability"].idxmax())
    2
    """
    check_table(table, listed=False)
    given = (
        classes
        if isinstance(classes, Iterable)
        else range(1, check_classes(classes, "classes=") + 1)
    )
    if not (counts := sorted({check_classes(count, "classes=") for count in given})):
        raise ValueError("classes= is empty. List the numbers to compare, as in [1, 2, 3].")
    prior, rng = check_prior(prior), generator(random_seed)
    posteriors = [Multimodal(_model(table, count, prior)) for count in counts]

    def bridge(_: None, task: tuple[Multimodal, int]) -> tuple[float, float]:
        return task[0].bridge(FIRST_DRAWS, np.random.default_rng(task[1]))[:2]

    tasks = [(each, seed) for each in posteriors for seed in seeds(rng, _RUNS)]
    with workers(None, progressbar=progressbar) as pool:
        found = np.reshape(pool.map(bridge, tasks, "Bridge sampling"), (len(counts), _RUNS, 2))
    # With too many classes a chain is slow to go everywhere, which only separate runs can show.
    values, errors = found[..., 0], found[..., 1]
    error = np.sqrt(np.maximum((errors**2).mean(axis=1), values.var(axis=1, ddof=1)) / _RUNS)
    each, none = np.eye(len(counts), dtype=bool), np.zeros(len(counts), bool)
    weights = weigh(each, each, 0 * error, values.mean(axis=1), error, none)
    if not weights.largest_error < _UNRELIABLE:
        warn(
            f"A probability has a standard error of {weights.largest_error:.2g}, as the data say "
            "little of some classes. Compare fewer with classes=."
        )
    columns = {"probability": weights.probability, "log_evidence": values.mean(axis=1)}
    columns |= {"mcse": weights.mcse, "log_evidence_mcse": error}
    return pd.DataFrame(columns, pd.Index(counts, name="classes"))


def _model(table: Table, count: int, prior: TermPrior) -> Model:
    cells, symmetry, _ = table.__getstate__()
    latent = {cells.latent or "latent class": count}
    (other := copy(table)).__setstate__((with_latent(without_latent(cells), latent), symmetry, []))
    return Model.of(other, independence_terms(other), prior)
