"""Reversible jump over a space of models, which docs/jump.md explains. Start at `run.py`."""

from .run import EFFORT, frequencies, jump

__all__ = ["EFFORT", "frequencies", "jump"]
