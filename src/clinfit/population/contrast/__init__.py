"""The average effect of setting a column one way and not another."""
