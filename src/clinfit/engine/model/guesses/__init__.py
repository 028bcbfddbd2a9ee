"""Starting values, from the sizes of the responses, doses and times. They also scale the default priors."""
