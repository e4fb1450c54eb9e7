"""Matplotlib figures. Each takes `ax=None`, returns its Axes, and never calls `show`."""
