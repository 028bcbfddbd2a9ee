"""The public functions of `clinfit.risk`, and their results."""
