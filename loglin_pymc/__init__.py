"""Bayesian log-linear analysis of tables of counts."""

import lazy_loader

# Names load on first use, from the list in __init__.pyi, so the command starts without PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
