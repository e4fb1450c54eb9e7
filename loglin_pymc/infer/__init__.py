"""PyMC models, their posteriors and evidence, and averages over models."""
