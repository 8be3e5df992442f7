"""Datasets, their TFDS builders, windows and augmentation."""
