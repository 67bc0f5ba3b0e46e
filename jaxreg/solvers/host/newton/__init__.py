"""Losses other than the squared one, by proximal Newton steps on a working set."""
