"""Pictures of a fitted model. Each function draws on ``ax``, or on a new figure, and returns the matplotlib axes."""

from isotrope.plot.clouds import biplot, scatter
from isotrope.plot.curves import traces
from isotrope.plot.patterns import components, reconstruction
from isotrope.plot.variances import cross_validation, scree

__all__ = ["biplot", "components", "cross_validation", "reconstruction", "scatter", "scree", "traces"]
