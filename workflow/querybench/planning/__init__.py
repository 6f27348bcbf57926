"""Turns a config into steps keyed by content. The Snakefile imports this, so it avoids torch."""
