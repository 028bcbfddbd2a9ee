"""A study report's table of parameters, for one fit or several side by side."""
