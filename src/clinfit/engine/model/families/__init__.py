"""The distributions that a model can name, as responses and as priors, and the links."""

from clinfit.engine.model.families import continuous, discrete, lifetimes, mixtures, ordinal, own_density

# Importing them fills the table of families.
__all__ = ["continuous", "discrete", "lifetimes", "mixtures", "ordinal", "own_density"]
