"""Conditional effects: the typical subject as one or two columns change."""
