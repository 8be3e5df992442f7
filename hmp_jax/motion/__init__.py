"""Skeletons and the geometry of motion."""
