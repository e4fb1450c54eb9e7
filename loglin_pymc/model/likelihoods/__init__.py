"""From log rates to the probability of what was observed."""

from .multinomial import declare_pi

__all__ = ["declare_pi"]
