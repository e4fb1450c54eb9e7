"""Rows of people from the posterior: imputations and synthetic files."""
