"""From the coefficients to each cell's log rate."""
