"""Spaces of models, and the priors over them."""

from .space import Space

__all__ = ["Space"]
