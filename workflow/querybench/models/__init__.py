"""Builds, loads and trains the models that a config names."""
