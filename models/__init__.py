"""Model files, their cards, and the ways to run them. Nothing here knows about maps."""
