"""A model bound to a table: its parameters, responses, families and priors."""

from clinfit.engine.model import counts, distributions, own_density

__all__ = ["counts", "distributions", "own_density"]  # importing them fills the table of families
