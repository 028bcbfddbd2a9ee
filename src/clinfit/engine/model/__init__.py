"""A model bound to a table: its parameters, responses, families and priors."""

from clinfit.engine.model import counts, distributions, lifetimes, own_density

__all__ = ["counts", "distributions", "lifetimes", "own_density"]  # importing them fills the table of families
