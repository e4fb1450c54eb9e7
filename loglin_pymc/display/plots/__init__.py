"""Matplotlib figures. Each takes `ax=None`, returns its Axes, and never calls `show`.

They load on first use, so that a report in text does not wait for matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "canvas": ["as_image"],
        "classes": ["plot_classes"],
        "counts": ["draw_counts", "draw_fit", "draw_size"],
        "curves": ["plot_risk_curve"],
        "forest": ["draw_forest", "plot_forest"],
        "models": ["plot_graph"],
        "mosaic": ["plot_mosaic"],
        "scores": ["plot_layer_strengths", "plot_scores"],
    },
)
