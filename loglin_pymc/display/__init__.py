"""Plots, the report and the command. They show what `results` computes."""
