"""NONMEM's control streams: reading them and their data, and translating them into the model language."""
