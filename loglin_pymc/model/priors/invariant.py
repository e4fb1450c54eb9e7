"""The invariant priors on a model's coefficients (§5 of the paper)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import polygamma

from ...arrays import Floats, Ints, is_symbolic
from ...errors import listing
from ...table.table import Table
from ...terms.formula import parse
from ...terms.term import Term, term_of
from ..parts import Prior
from ..predictors.extended import predictor_of
from .guess import guessed_logits, random_mean
from .normal import InverseGammaMixture, Normal, WrittenInPyMC

_NUMBER_OF_CELLS = "number of cells"


class TermPrior(ABC):
    """A prior as users give it: a rule for the terms of any table."""

    scale: Any  # the size of effect that it expects

    @abstractmethod
    def resolve(self, table: Table, terms: Sequence[Term]) -> Prior:
        """The prior on the terms' coefficients."""

    @abstractmethod
    def rescaled(self, scale: float) -> "TermPrior":
        """The same prior with another `scale`."""


@dataclass(frozen=True, eq=False)
class NormalPrior(TermPrior):
    """Independent normal priors on the terms, which respect the table's symmetry.

    Parameters
    ----------
    variance
        The variance of each coefficient: one value, or a mapping from term to value with `scale`
        covering the rest. `np.inf` makes a term flat, and a PyMC variable makes it hierarchical.
    scale
        The standard deviation of every log odds ratio and higher contrast. Log odds get twice it.
    mean
        A table of guessed probabilities on which to centre the prior. It may be a PyMC variable
        of the table's shape, which several tables can share.
    covariance
        A mapping from a pair of terms that are copies of one representation to the covariance
        of their matching coefficients.

    Examples
    --------
    >>> table = ll.Table([[30, 20], [60, 15]], fixed="A")
    >>> model = ll.poisson_model(table, "A*B", ll.NormalPrior(scale=0.5))
    """

    variance: Any = None
    _: KW_ONLY
    scale: Any = 1.5
    mean: Any = None
    covariance: Mapping[tuple[str, str], float] | None = None

    def __post_init__(self) -> None:
        check_positive(self.scale, "scale", symbolic=True)
        if isinstance(self.variance, Mapping):
            for label, value in self.variance.items():
                check_positive(value, f"variance[{label!r}]", symbolic=True, infinite=True)
        elif self.variance is not None and not self._is_unit_information:
            check_positive(self.variance, "variance", symbolic=True, infinite=True)
        if not isinstance(self.covariance, Mapping | None):
            raise TypeError("covariance= takes a mapping from a pair of terms to a number.")

    @classmethod
    def from_dirichlet(cls, concentration: float = 0.5) -> "NormalPrior":
        """The variance that the logits of a symmetric Dirichlet have.

        Parameters
        ----------
        concentration
            That of the Dirichlet, in each cell.

        Returns
        -------
        NormalPrior
            With the variance ψ′(concentration).

        Examples
        --------
        >>> round(ll.NormalPrior.from_dirichlet(0.5).variance, 3)
        4.935
        """
        check_positive(concentration, "concentration")
        return cls(float(polygamma(1, concentration)))

    @classmethod
    def unit_information(cls) -> "NormalPrior":
        """A variance of the number of cells: the prior of R's conting, and the one behind BIC.

        Returns
        -------
        NormalPrior

        Examples
        --------
        >>> prior = ll.NormalPrior.unit_information()
        >>> ll.poisson_model(ll.Table([3, 5, 4]), "A", prior)["prior_variance"].data
        array([3., 3.])
        """
        return cls(_NUMBER_OF_CELLS)

    @property
    def _is_unit_information(self) -> bool:
        return isinstance(self.variance, str) and self.variance == _NUMBER_OF_CELLS

    def _variances(self, table: Table, terms: Sequence[Term]) -> list[Any]:
        """Each term's variance: a number or a PyMC variable."""
        basis = table.decomposition
        if self._is_unit_information:
            return [basis.size] * len(terms)
        if not isinstance(self.variance, Mapping | None):
            return [self.variance] * len(terms)
        given: dict[Term, Any] = {}
        for label, value in (self.variance or {}).items():
            for term in _named_terms(label, table, "variance="):
                if term in given:
                    raise ValueError(f"variance= names {term.label} twice. Give it one value.")
                given[term] = value
        return [
            given.get(
                term, (self.scale * (2 if term.order == 1 else 1)) ** 2 * basis.unit_variance(term)
            )
            for term in terms
        ]

    def resolve(self, table: Table, terms: Sequence[Term]) -> Prior:
        return self.resolve_with(table, terms, lambda normal: normal)

    def resolve_with(
        self, table: Table, terms: Sequence[Term], finish: Callable[[Normal], Normal]
    ) -> Prior:
        """The prior that `finish` makes of this one, with any PyMC variables as further factors."""
        variances, owner = self._variances(table, terms), term_of(terms)
        symbolic = np.array(list(map(is_symbolic, variances)), bool)
        known = np.array([1 if is_symbolic(v) else v for v in variances], float)
        normal = Normal.independent(known[owner])
        if self.mean is not None:
            table.cells.grid.require_cells("A prior's mean=")
        mean = random_mean(self.mean, table, terms) if is_symbolic(self.mean) else None
        if mean is None and self.mean is not None:
            logits = guessed_logits(self.mean, table)
            normal = replace(normal, mean=predictor_of(table, terms, ()).coefficients(logits))
        if self.covariance:
            numbers = np.where(symbolic, np.inf, known)[owner]
            linked, covariance = _link(self.covariance, table, terms, numbers)
            normal = replace(normal, linked=linked, covariance=covariance)
        if not symbolic.any() and mean is None:
            return finish(normal)
        import pytensor.tensor as pt

        factors = [pt.as_tensor(v if is_symbolic(v) else 1).astype("float64") for v in variances]
        return WrittenInPyMC(normal.flat, finish(normal), pt.stack(factors)[owner], mean)

    def rescaled(self, scale: float) -> "NormalPrior":
        if not isinstance(self.variance, Mapping | None):
            raise ValueError(
                "prior= sets every variance directly, so it has no scale to vary. Leave it out, "
                "use ll.NormalPrior(scale=...), or give variance= for only some terms."
            )
        return replace(self, scale=scale)


@dataclass(frozen=True, eq=False)
class ScaledPrior(TermPrior):
    """A normal prior whose variances have inverse-gamma multipliers.

    Parameters
    ----------
    base
        The `NormalPrior` whose variances are multiplied, by default `NormalPrior()`.
    df
        Each multiplier is inverse-gamma(df/2, df/2), which makes a term Student's t.
    shared
        Whether all the terms have one multiplier, and not one each.

    Examples
    --------
    >>> prior = ll.ScaledPrior(ll.NormalPrior(scale=1), df=4)
    >>> model = ll.poisson_model(ll.Table([[30, 20], [60, 15]]), "A*B", prior)
    """

    base: NormalPrior | None = None
    _: KW_ONLY
    df: float = 3
    shared: bool = False

    def __post_init__(self) -> None:
        check_positive(self.df, "df")
        if not isinstance(self.base, NormalPrior | None):
            raise TypeError(f"base= takes a NormalPrior, not {self.base!r}.")
        if self.base is not None and self.base.covariance:
            raise ValueError("ScaledPrior needs independent terms. Leave covariance= out of base.")

    @property
    def scale(self) -> Any:
        return (self.base or NormalPrior()).scale

    def resolve(self, table: Table, terms: Sequence[Term]) -> Prior:
        group = term_of(terms) * (not self.shared)
        finish = partial(InverseGammaMixture.over, group=group, shape=self.df)
        return (self.base or NormalPrior()).resolve_with(table, terms, finish)

    def rescaled(self, scale: float) -> "ScaledPrior":
        return replace(self, base=(self.base or NormalPrior()).rescaled(scale))


def check_positive(value: Any, name: str, symbolic: bool = False, infinite: bool = False) -> None:
    if symbolic and is_symbolic(value):
        if value.type.ndim:
            raise ValueError(f"{name} must be a scalar variable, but {value} has axes.")
    elif not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    elif not (1e-30 < float(value) < 1e30 or (infinite and value == np.inf)):
        flat = ", or np.inf for a flat term" * infinite
        raise ValueError(f"{name} must be positive, from 1e-30 to 1e30{flat}, not {value!r}.")


def _named_terms(label: str, table: Table, argument: str) -> list[Term]:
    basis = table.decomposition
    terms = parse(label, basis, argument)
    absorbed = [term.label for term in terms if table.is_stratum(term)]
    if absorbed or label.strip() == "1":
        raise ValueError(
            f"{argument} puts a prior on {listing(absorbed or ['1'])}, a stratum term. Those must "
            "stay flat, or the stratum totals would leak into the posterior of π and the Poisson "
            "and multinomial analyses would differ. Leave it out, or do not fix that margin."
        )
    return terms


def _link(
    pairs: Mapping[tuple[str, str], float], table: Table, terms: Sequence[Term], variance: Floats
) -> tuple[Ints, Floats]:
    """The covariance Σ ⊗ I between copies of a representation, as in the paper's (11)."""
    basis = table.decomposition
    ends = np.cumsum([term.dimension for term in terms])
    columns = {t: np.arange(end - t.dimension, end) for t, end in zip(terms, ends, strict=True)}
    entries: list[tuple[Ints, Ints, Any]] = []
    for pair, value in pairs.items():
        labels = pair if isinstance(pair, tuple) else ()
        copies = [term for label in labels for term in _named_terms(label, table, "covariance=")]
        if len(set(copies)) != 2 or len(labels) != 2 or not isinstance(value, Real):
            raise ValueError(
                f"covariance= maps two different terms to a number, not {pair!r} to {value!r}."
            )
        if len(set(map(basis.representation, copies))) > 1:
            raise ValueError(
                f"covariance= links {pair[0]} and {pair[1]}, which would break the symmetry. Only "
                "terms with the same `representation` in table.components may be correlated."
            )
        if all(term in columns for term in copies):
            entries.append((columns[copies[0]], columns[copies[1]], value))

    linked = np.full(len(variance), -1)
    members = sorted({int(j) for first, second, _ in entries for j in (*first, *second)})
    linked[members] = np.arange(len(members))
    covariance = np.diag(variance[members])
    for first, second, value in entries:
        covariance[linked[first], linked[second]] = value
        covariance[linked[second], linked[first]] = value
    if not np.isfinite(covariance).all() or (np.linalg.eigvalsh(covariance) <= 0).any():
        raise ValueError(
            "covariance= must make a positive definite matrix with the linked terms' variances, "
            f"which must be finite numbers. They are {listing(np.unique(variance[members]))}."
        )
    return linked, covariance
