"""The accounts and figures of a score, a validation and a comparison."""
