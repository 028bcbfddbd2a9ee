"""A model bound to a table: its parameters, responses, families and priors."""
