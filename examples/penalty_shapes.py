"""Contours of the Lq and elastic net penalties. A corner on an axis makes exact zeros."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import jaxreg
from jaxreg import plot

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.3), layout="constrained")
plot.penalty_contours({f"q = {q}": jaxreg.lq(1.0, q) for q in (4, 2, 1, 0.5)}, ax=left)
mixtures = {f"l1_ratio = {r}": jaxreg.elastic_net(1.0, r) for r in (0, 0.2, 0.5, 1)}
plot.penalty_contours(mixtures, ax=right)
figure.savefig(Path(*sys.argv[1:2], "penalty_shapes.png"), dpi=90)
