"""Regimens simulated for a population: exposure, response and the share within a target."""
