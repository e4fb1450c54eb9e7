"""PyMC models of a table (§2 and §3 of the paper)."""

from typing import Any

import numpy as np
import pymc as pm

from ..errors import warn
from ..table.table import Table, check_table
from ..terms.basis import check_parameters
from .identification import check_propriety
from .model import Model
from .modes import modes
from .priors.adaptive import check_prior
from .priors.dirichlet import Dirichlet
from .priors.guess import positive_per_cell
from .priors.invariant import TermPrior
from .recognition import to_pymc
from .rivals import is_loose, is_searched, peaks
from .spaces.scope import free_terms
from .working import under_design


def poisson_model(table: Table, formula: str, prior: TermPrior | None = None) -> pm.Model:
    """The Poisson log-linear model log μ = T β + Cᵀ φ, with a flat prior on φ.

    Parameters
    ----------
    table
        The counts and their design.
    formula
        The terms, as in "A*B + C". Those of a fixed margin are always in.
    prior
        The prior on the terms, if not the default.

    Returns
    -------
    pm.Model
        With `beta`, `phi`, `mu`, `pi` and `y`, which lists the observed cells with the last factor
        varying fastest. Inside `with pm.Model():` it builds into that model, and
        inside a named one its variables take that name as a prefix: see `submodel`.

    Examples
    --------
    >>> model = ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A + B")
    >>> model.coords["coefficient"]
    ('A', 'B')
    """
    return to_pymc(model_of(table, formula, prior), poisson=True)


def multinomial_model(table: Table, formula: str, prior: TermPrior | None = None) -> pm.Model:
    """The product multinomial model, with the same posterior for `pi` as `poisson_model`.

    Parameters
    ----------
    table, formula, prior
        As in `poisson_model`. The table may have no censored cell.

    Returns
    -------
    pm.Model
        With `beta`, `pi` and `y`, which has a row for each stratum, padded with zeros where strata
        differ in size.

    Examples
    --------
    >>> model = ll.multinomial_model(ll.Table([[30, 20], [60, 15]], fixed="A"), "A*B")
    >>> model.coords["coefficient"]
    ('B', 'A:B')
    """
    return to_pymc(model_of(table, formula, prior), poisson=False)


def dirichlet_model(table: Table, concentration: Any = 0.5) -> pm.Model:
    """The saturated model with gamma priors on μ, under which π is Dirichlet in each stratum.

    Parameters
    ----------
    table
        The counts and their design, with no offset and no unobserved or censored cell.
    concentration
        One number, or one for each cell.

    Returns
    -------
    pm.Model
        With the variables of `poisson_model`. `ll.sample` draws from it exactly.

    Examples
    --------
    >>> ll.log_marginal_likelihood(ll.dirichlet_model(ll.Table([3, 6]), 1))
    log marginal likelihood -2.3026 (exact)
    """
    check_table(table)
    cells, basis = table.cells, table.decomposition
    cells.grid.require_cells("dirichlet_model")
    if cells.hidden.any() or cells.offset.any() or cells.grid.random_offset:
        raise ValueError(
            "dirichlet_model ties no cell to any other, so it can neither use an offset nor learn "
            "about unobserved or censored cells. Use poisson_model."
        )
    alpha = np.where(cells.possible, positive_per_cell(concentration, cells, "concentration="), 0)
    check_parameters(len(alpha) - len(cells.strata), "Use fewer factors or levels.")
    terms = basis.sort(term for term in basis.terms() if not table.is_stratum(term))
    prior = Dirichlet(cells.grid.labelled(alpha), sum(term.dimension for term in terms))
    return to_pymc(Model.of(table, terms, prior), poisson=True)


def model_of(table: Table, formula: str, prior: TermPrior | None = None) -> Model:
    check_table(table)
    model = under_design(Model.of(table, free_terms(table, formula), check_prior(prior)))
    check_propriety(model)
    loose = is_loose(model) and is_searched(model) and not model.cells.latent
    if loose and len(peaks(model, model.target)) > 1:
        warn(
            "The likelihood has rival modes, which the data hardly tell apart. ll.sample gives "
            "each its share, but a mean can lie between them, and pm.sample may stay in one."
        )
    best, *rivals = modes(model)
    if rivals:
        warn(
            "The posterior has far-apart modes. ll.sample gives each its share, but a mean can lie "
            "between them, and pm.sample may stay in one. The data hold more than one pattern of "
            "association: give rc another dimension, or use the whole interaction for unidiff."
        )
    return best
