"""A score that decides who is operated on, and is refitted to the registry of those who were."""
