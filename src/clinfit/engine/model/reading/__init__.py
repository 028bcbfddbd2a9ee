"""Reading a model's lines against a table, a file for each kind of line. `binding.py` puts them together."""
