"""The parts of a model with a latent factor."""
