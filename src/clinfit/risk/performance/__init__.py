"""How well risks match outcomes."""
