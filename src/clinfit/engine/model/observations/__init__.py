"""What the likelihood scores in a table, and the refusal of rows that the model could misread."""
