"""Recompute only the windows of a network that a small edit of its input can reach."""
