"""Implicit differentiation of any minimizer. It knows neither regression nor penalties."""
