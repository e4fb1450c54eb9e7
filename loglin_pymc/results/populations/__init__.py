"""From the sample to its population: counts, known totals and disclosure risk."""
