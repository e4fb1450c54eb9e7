"""Which terms the strata absorb (§4 of the paper)."""

from collections.abc import Callable

import numpy as np

from ..data.cells import Cells
from ..errors import listing
from .basis import Basis, Term


def stratum_test(cells: Cells, basis: Basis) -> Callable[[Term], bool]:
    """A test for the terms that are constant within strata. Refuses strata that split a term."""
    fixed = set(cells.fixed or ())
    labels, stratum = np.unique(cells.stratum, return_inverse=True)
    whole_blocks = all(
        fixed.issuperset(b.factors) or fixed.isdisjoint(b.factors) for b in basis.blocks
    )
    if len(labels) == 1 or (fixed and whole_blocks):
        return lambda term: basis.factors_of(term) <= fixed

    # A random vector has a part in each term that is not orthogonal to the space it is drawn from.
    rng = np.random.default_rng(0)
    between = _terms_in(rng.standard_normal(len(labels))[stratum], cells, basis)
    noise = rng.standard_normal(basis.size)
    means = np.bincount(stratum, noise) / np.bincount(stratum)
    if split := between & _terms_in(noise - means[stratum], cells, basis):
        raise ValueError(
            "The strata in fixed= break the table's symmetry: they fix only part of "
            f"{listing(map(basis.label, basis.sort(split)))}. Declare a symmetry= that maps strata "
            "onto strata, or make the stratum a factor."
        )
    return between.__contains__


def _terms_in(values: np.ndarray, cells: Cells, basis: Basis) -> set[Term]:
    """The terms on which a vector has a coefficient other than zero."""
    axes = [cells.factors.index(factor) for block in basis.blocks for factor in block.factors]
    grid = values.reshape(cells.shape).transpose(axes).reshape([b.size for b in basis.blocks])
    for block in basis.blocks:
        grid = np.tensordot(grid, block.vectors(np.arange(block.size)), (0, 1))
    present = abs(grid) > 1e-9
    for axis, block in enumerate(basis.blocks):
        present = np.logical_or.reduceat(present, block.starts[:-1], axis)
    return set(map(tuple, np.argwhere(present).tolist()))
