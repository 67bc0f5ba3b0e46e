"""Print the tables of docs/batches.md."""

import argparse

from benchmarks.batches import large, logistic, small
from benchmarks.timing import print_table

SUITES = {
    "small": small.beside_peers,
    "logistic": logistic.beside_handwritten,
    "large": large.beside_eager,
    "ridge": large.beside_himalaya,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.batches", description=__doc__)
parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES))
for name in parser.parse_args().suite:
    print_table(name, SUITES[name]())
