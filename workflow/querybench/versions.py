"""Raise a number when a change moves results, so that stored ones are not taken for current.

A built-in attack has its own `version`. tests/test_golden.py fails until the right one is raised.
"""

__version__ = "0.1.0"

# Counting, judging, losses and random streams: all attacks run again.
ENGINE = 3
# Reading and choosing images, preprocessing, architectures and defences: so do the samples.
SAMPLING = 2
# Recipes and augmentation: models are trained again.
TRAINING = 2
