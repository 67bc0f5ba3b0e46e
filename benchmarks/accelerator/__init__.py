"""The tests and the benchmark on a GPU, in one command."""
