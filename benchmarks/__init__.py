"""Times jaxreg beside its peers at equal accuracy. Run `python -m benchmarks --help`."""
