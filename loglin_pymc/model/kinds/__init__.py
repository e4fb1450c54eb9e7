"""The kinds of term that are not components of T. Each subclasses `Summand`, and is named here."""

from . import covariate, rc, unidiff  # noqa: F401
