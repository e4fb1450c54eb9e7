"""What is believed before the data: priors on coefficients, and spaces of models."""
