"""Losses other than the squared one, as a sequence of quadratic problems."""
