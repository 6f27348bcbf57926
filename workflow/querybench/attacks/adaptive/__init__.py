"""Attacks that are made of other attacks, and adapt to what the target does."""
