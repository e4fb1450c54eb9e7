"""Summaries and predictions, from a DataTree alone."""
