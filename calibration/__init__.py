"""Checks by simulation that the samplers and their standard errors are right."""
