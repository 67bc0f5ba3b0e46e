"""The public entry points: check input, choose precision, call down, warn."""
