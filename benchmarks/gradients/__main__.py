"""Print the tables of docs/derivatives.md and docs/tuning.md."""

import argparse

import jax

from benchmarks.gradients import cost, overfitting, search
from benchmarks.timing import print_table

SUITES = {
    "cost": cost.beside_the_value,
    "jaxopt": cost.beside_jaxopt,
    "search": search.beside_black_box_search,
    "overfitting": overfitting.error_on_new_data,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES))
jax.config.update("jax_enable_x64", True)
for name in parser.parse_args().suite:
    print_table(name, SUITES[name]())
