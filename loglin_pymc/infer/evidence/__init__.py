"""The ways to compute a marginal likelihood, among which `comparison.py` chooses."""
