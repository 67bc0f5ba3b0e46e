"""Baseball salaries: a data frame in; a named model and two plots out."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import jaxreg
from jaxreg import plot

players = pd.read_csv(Path(__file__).parent / "data" / "Hitters.csv").dropna()
X = pd.get_dummies(players.drop(columns="Salary"), drop_first=True)
cv = jaxreg.cross_validate(X, players["Salary"], jaxreg.lasso, standardize=True)
print(cv.best_1se)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot.cv(cv, ax=left)
plot.path(cv, scale=X.std(), ax=right)
figure.savefig(Path(*sys.argv[1:2], "hitters.png"), dpi=90)
