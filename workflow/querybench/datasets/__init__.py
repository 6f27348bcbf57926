"""Reads data sets in place, from archives, arrays and folders."""
