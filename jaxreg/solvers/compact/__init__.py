"""Small problems as one compiled program in float64, whatever the caller's precision."""
