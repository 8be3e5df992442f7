"""Parsing of a `ConfigDict` into a `Spec`, and discovery of configs, builders and plug-ins."""
