"""What only latent classes need: their average, their number, and their posterior without cells."""
