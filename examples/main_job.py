"""The main job: cross-validate an elastic net on real data, and print the chosen model."""

from pathlib import Path

import pandas as pd

import jaxreg

players = pd.read_csv(Path(__file__).parent / "data" / "Hitters.csv").dropna()
X = pd.get_dummies(players.drop(columns="Salary"), drop_first=True)
grid = {"l1_ratio": [0.0, 0.5, 0.9, 1.0]}
print(jaxreg.cross_validate(X, players["Salary"], jaxreg.elastic_net, grid=grid, standardize=True))
