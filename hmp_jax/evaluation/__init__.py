"""Benchmarks, metrics, statistics and published rows."""
