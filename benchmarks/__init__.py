"""Timings beside the peers. Run `make bench`."""
