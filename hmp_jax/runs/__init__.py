"""A run's stored files: its directory, checkpoints and weights, and their format migrations."""
