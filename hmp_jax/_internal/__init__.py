"""Errors, limits, storage and JAX configuration. Nothing here depends on motion data."""
