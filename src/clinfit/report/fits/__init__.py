"""The plots of a fitted model, and its page."""
