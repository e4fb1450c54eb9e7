"""Draws from a factory model's prior, which PyMC cannot make because φ is flat."""

import numpy as np
import pymc as pm
import xarray as xr

from ..arrays import Floats, Seed
from ..errors import listing
from ..kernels.counts import draw_counts
from ..kernels.margins import log_probabilities
from ..limits import MAX_STORED_VALUES
from ..workers import check_count, generator, seeds
from .assemble import Variables, as_observed, draws_group, labels, observed_group, stores_cells
from .dirichlet import draw_dirichlet
from .propriety import flat_terms
from .stock import Stock, check_model, read_stock


def sample_prior(model: pm.Model, *, draws: int = 1000, random_seed: Seed = None) -> xr.DataTree:
    """Prior draws of `beta` and `pi`, and of tables `y` with the observed stratum totals."""
    check_model(model)
    draws, rng, stock = check_count(draws, "draws"), generator(random_seed), read_stock(model)
    if stock is None:
        raise ValueError("sample_prior needs a factory's model. Use pm.sample_prior_predictive.")
    record, cells = stock.record, stock.record.cells
    if not stores_cells(cells, draws):
        most = MAX_STORED_VALUES // len(cells.counts)
        raise ValueError(
            f"draws= may be at most {most:,} for a table of {len(cells.counts):,} cells."
        )
    beta = _draw_coefficients(model, stock, draws, rng)
    log_pi = log_probabilities(record, beta)[0]
    counts = draw_counts(log_pi, cells.observed_by_stratum, cells.totals, rng)
    prior: Variables = {
        "beta": (("coefficient",), beta),
        "pi": (cells.factors, np.exp(log_pi).reshape(-1, *cells.shape)),
    }
    return xr.DataTree.from_dict(
        {
            "prior": draws_group(prior, 1, model.coords),
            "prior_predictive": draws_group({"y": as_observed(cells, counts)}, 1, labels(cells)),
            "observed_data": observed_group(cells),
            "constant_data": stock.data.copy(deep=True),
        }
    )


def _draw_coefficients(
    model: pm.Model, stock: Stock, draws: int, rng: np.random.Generator
) -> Floats:
    if stock.prior is not None and (flat := flat_terms(stock.record, stock.prior)):
        raise ValueError(f"The prior of {listing(flat)} is flat, so it cannot be drawn from.")
    if stock.edited:
        if model.potentials:
            raise ValueError(
                f"The potentials {listing(model.potentials)} change the prior in a way that cannot "
                "be drawn from directly. Draw from the model without them."
            )
        return np.reshape(pm.draw(model["beta"], draws, seeds(rng, 1)[0]), (draws, -1))
    if stock.concentration is not None:
        return draw_dirichlet(stock.record, stock.concentration, False, draws, rng)[1]
    assert stock.prior is not None
    return stock.prior.draw(draws, rng)
