"""The search for a population model."""
