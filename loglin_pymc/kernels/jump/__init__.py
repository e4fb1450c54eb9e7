"""The moves of the chain over models, which docs/jump.md explains. Start at `sweeps.py`."""
