"""Cross-validation that leaves out one individual at a time.

The individuals of one distinct row are alike, so each row is worked out once. Without one of them,
the posterior is the full one over its likelihood p, and so its prediction is 1 / E(1 / p).
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import log_softmax, logsumexp

from ..arrays import Floats, log_mean_exp
from ..docstrings import documented
from ..errors import warn
from ..infer.diagnostics import mcse
from ..limits import chunks
from ..model.nesting import table_names
from ..model.parts import Conjugate
from ..table.cells import Cells
from .posterior import Posterior
from .submodels import submodel

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData

_MOST_VALUES = 2**25  # draws times rows, beyond which the draws are thinned
_LEAST_DRAWS, _FEWEST = 1000, 100  # that thinning leaves, and that have a tail to fit
_MOST_LISTED = 2**20  # individuals
_TAME, _FINITE = 1.0, 0.5  # a range of log weights that is left as it is, and its greatest k


class _Scored(NamedTuple):
    rows: pd.DataFrame  # the `count` of each, and the `elpd`, `p` and `pareto_k` of one individual
    order: list[np.ndarray]  # keys that sort the rows by their labels, the last one first
    influence: Floats  # by chain and draw. The sum of `elpd` errs as its mean does


@documented
def loo(idata: xr.DataTree, *, progressbar: bool = True) -> "ELPDData":
    """How well the model predicts each individual from all the others, for `az.compare`.

    An individual's answers are predicted given its stratum, so compare results with the same
    factors and `fixed=`. A survey with a design is refused, as its individuals are not independent.

    Parameters
    ----------
    idata
        A result of `average`, `sample` or `pm.sample`. If it has several tables, all of them count.

    Returns
    -------
    arviz.ELPDData
        As from `az.loo`, with `elpd`, `se` and `p`. It also has the `mcse` of `elpd`, and `rows`,
        with each distinct row's `count`, and the `elpd`, `p` and `pareto_k` of one in it.

    Notes
    -----
    It uses Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017), and warns where
    that is unreliable. A row whose weights all lie within a factor of e is not smoothed, and its k
    is at most 0.5. For `dirichlet_model` the answer is exact.

    Above 1,048,576 individuals, `elpd_i` lists an even sample of that many. `elpd`, `se` and the
    differences in `az.compare` still count them all. Its `dse` and weights come from the sample,
    and its `subsampling_dse` does not apply.

    Examples
    --------
    >>> model = ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A*B")
    >>> found = ll.loo(ll.sample(model, random_seed=1))
    >>> round(found.elpd), found.n_data_points
    (-158, 125)
    """
    groups = idata.children if isinstance(idata, xr.DataTree) else {}
    names = sorted(table_names(groups.get("constant_data", ()))) or [""]
    tables = [
        Posterior.of(submodel(idata, n) if n else idata, "posterior", progressbar) for n in names
    ]
    sizes = [np.count_nonzero(each.cells.observations.by_class) for each in tables]
    draws = max(_MOST_VALUES // int(sum(sizes)), _LEAST_DRAWS)
    parts = [_scored(each.thinned(draws)) for each in tables]
    rows, influence = parts[0].rows, np.sum([part.influence for part in parts], axis=0)
    if names != [""]:
        rows = pd.concat([p.rows.assign(submodel=n) for n, p in zip(names, parts, strict=True)])

    # `az.compare` pairs individuals by position, which must not depend on how a table was laid out.
    labels = np.concatenate([part.order[1] for part in parts])
    strata = np.concatenate([part.order[0] for part in parts])
    table = np.repeat(np.arange(len(parts)), sizes)
    result = _for_arviz(
        rows.iloc[np.lexsort([strata, table, labels, rows["count"]])], influence.size
    )
    vars(result).update(mcse=float(mcse(influence)), rows=rows)
    if any(_scores_blanks(each.cells) for each in tables):  # which `az.compare` then keeps apart
        vars(result).update(_kind="loo of answers and blanks", _display_kind="loo")
    if result.warning:
        warn(
            f"For {np.sum(rows['pareto_k'] > result.good_k):,} of {len(rows):,} distinct rows, "
            f"Pareto's k is above {result.good_k:.2f}: leaving one out changes the posterior so "
            "much that `elpd` may be too high. See `rows`, and use more draws= or ll.bayes_factor."
        )
    return result


def _scores_blanks(cells: Cells) -> bool:
    """Whether the likelihood also predicts which answers are missing."""
    return bool((chances := cells.observations.chances) and chances.base is not None)


def _scored(posterior: Posterior) -> _Scored:
    cells, by_class = posterior.cells, posterior.cells.observations.by_class
    if cells.design and not cells.design.is_plain:
        raise ValueError(
            "ll.loo takes individuals as independent and alike, which under a survey's weights, "
            "clusters or strata they are not. Compare its models by ll.average or ll.bayes_factor, "
            "which allow for the design."
        )
    if len(posterior) < _FEWEST:
        raise ValueError(f"ll.loo needs at least {_FEWEST} draws. Sample with more draws=.")
    counts = by_class[by_class > 0].astype(np.int64)
    posterior.check_size(len(counts))
    logs, influence = posterior.margins.log_rows(), np.zeros(len(posterior))
    elpd, fitted, k = np.zeros((3, len(counts)))
    prior, as_built = posterior.model.prior, posterior.attrs.get("inference_library")
    for some in chunks(len(counts), len(logs)):
        own = np.ascontiguousarray(logs[:, some].T)
        fitted[some] = log_mean_exp(own, axis=1)
        if isinstance(prior, Conjugate) and as_built == "loglin_pymc":
            elpd[some] = prior.log_left_out(posterior.table_model("ll.loo"))[some]
            continue
        weights, k[some] = _log_weights(own)
        elpd[some] = logsumexp(weights + own, axis=1)
        influence += counts[some] @ (np.exp(weights) * len(logs) - 1)
    labels = _labels(cells)
    columns = {"count": counts, "elpd": elpd, "p": fitted - elpd, "pareto_k": k}
    index = pd.MultiIndex.from_frame(labels)
    order = [
        np.array([*map("\0".join, labels[sorted(factors)].astype(str).fillna("").to_numpy())])
        for factors in (cells.fixed or (), set(labels) - set(cells.fixed or ()))
    ]
    return _Scored(pd.DataFrame(columns, index), order, posterior.by_chain(influence))


def _log_weights(logs: Floats) -> tuple[Floats, Floats]:
    """By row: the normalised weight of each draw, and the shape of their tail.

    Smoothing moves a row's prediction a little, and a large count would multiply that.
    """
    from arviz_stats.base import array_stats  # which takes a second to import

    weights, k, ranges = log_softmax(-logs, axis=1), np.zeros(len(logs)), np.ptp(logs, axis=1)
    for r in np.flatnonzero(np.quantile(logs, 0.01, axis=1) - logs.min(axis=1) > 1e-9):
        with np.errstate(all="ignore"):  # as where draws repeat
            smoothed, k[r] = array_stats.psislw(logs[r])
        if ranges[r] > _TAME:
            weights[r] = smoothed
    return weights, np.where(ranges > _TAME, k, np.fmin(k, _FINITE))


def _labels(cells: Cells) -> pd.DataFrame:
    """The answers of each class that has a count, as they were recorded."""
    seen, codes = cells.observations, cells.codes
    if cells.grid.listed:
        whole = np.unravel_index(np.flatnonzero(seen.by_cell * ~seen.censored), cells.shape)
        codes = np.r_[np.transpose(whole), codes]
    levels = seen.mechanism.recorded(cells.grid) if seen.mechanism else cells.levels
    columns = zip(levels.items(), codes.T, strict=True)
    frame = pd.DataFrame({f: pd.Categorical.from_codes(own, each) for (f, each), own in columns})
    frame = frame.assign(**cells.study.numbers) if cells.study else frame
    return frame.drop(columns=[cells.latent] if cells.latent else [])


def _for_arviz(rows: pd.DataFrame, draws: int) -> "ELPDData":
    from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOSubsample

    counts, elpd, p, k = (rows[name].to_numpy() for name in ("count", "elpd", "p", "pareto_k"))
    size, total, good_k = int(counts.sum()), float(counts @ elpd), min(1 - 1 / np.log10(draws), 0.7)
    listed = min(size, _MOST_LISTED)
    each = np.diff(np.rint(np.r_[0, counts.cumsum()] * (listed / size)).astype(np.int64))
    fields: dict[str, Any] = {
        "elpd": total,
        "se": float(np.sqrt(counts @ (elpd - total / size) ** 2)),
        "p": float(counts @ p),
        "n_samples": draws,
        "n_data_points": size,
        "scale": "log",
        "warning": bool(k.max() > good_k),
        "good_k": good_k,
        "elpd_i": xr.DataArray(elpd.repeat(each), dims="individual", name="elpd_i"),
        "pareto_k": xr.DataArray(k.repeat(each), dims="individual", name="pareto_k"),
    }
    if listed == size:
        return ELPDDataLOO(**fields)
    # ArviZ adds up an approximation, and scales up the sample's departures from it (Magnusson and
    # others 2020). With this constant for the approximation, that gives the exact total.
    constant = (size / listed * (each @ elpd) - total) / (size - listed)
    return ELPDDataLOOSubsample(
        **fields,
        subsample_size=listed,
        subsampling_se=0.0,
        loo_subsample_observations=np.arange(listed),
        elpd_loo_approx=xr.full_like(fields["elpd_i"], constant),
    )
