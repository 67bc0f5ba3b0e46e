"""Boston house prices: ridge, lasso and elastic net, with scores and the features they drop."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import KFold, cross_val_score

from jaxreg.estimators import ElasticNet, Lasso, Ridge

X = pd.read_csv(Path(__file__).parent / "data" / "Boston.csv")
y = X.pop("medv")
folds = KFold(10, shuffle=True, random_state=0)

effects = {}
for model in (Ridge(), Lasso(), ElasticNet()):
    name = type(model).__name__
    model.fit(X, y)
    held_out = -cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error").mean()
    print(
        f"{name:<10}  R^2 {model.score(X, y):.4f}",
        f"MSE {mean_squared_error(y, model.predict(X)):.2f}",
        f"held-out MSE {held_out:.2f}",
        f"dropped: {', '.join(X.columns[model.coef_ == 0]) or 'none'}",
        sep="  ",
    )
    effects[name] = model.coef_ * X.std()

figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
pd.DataFrame(effects).plot.bar(ax=ax, rot=0, ylabel="Coefficient times standard deviation")
ax.axhline(0, color="0.3", linewidth=0.6)
figure.savefig(Path(*sys.argv[1:2], "boston.png"), dpi=90)
