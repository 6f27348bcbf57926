"""Filters that a config can put in front of any target (SWITCH's Table 8)."""
