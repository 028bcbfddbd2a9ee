"""A model bound to a table: its parameters, responses, families and priors."""

from clinfit.engine.model import counts, distributions, lifetimes, mixtures, ordinal, own_density

# Importing them fills the table of families.
__all__ = ["counts", "distributions", "lifetimes", "mixtures", "ordinal", "own_density"]
