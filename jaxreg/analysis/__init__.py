"""Diagnostics and procedures built on fits."""
