"""Priors on the coefficients: as a user states them, and as a model holds them."""
