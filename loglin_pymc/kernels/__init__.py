"""Compiled numerics on plain arrays. No labels and no PyMC."""
