"""Logistic and Cox regression on plain arrays."""
