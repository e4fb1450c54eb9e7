"""A paper's two tables."""
