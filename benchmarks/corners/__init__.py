"""Looks for slow corners: ``python -m benchmarks.corners``. Needs only jaxreg and scikit-learn.

`ranking` times every entry point, penalty and loss on five shapes of data, and sorts by the ratio
to scikit-learn (at a tolerance of 1e-6) where it has the model, else to jaxreg's plain lasso on the
same X. `scaling` multiplies the rows, columns, folds or lambdas by ten. `loops` runs through 200
data sets of different sizes, and counts compilations and memory. Each case gets a process of its
own, which is killed at `--cap`. ``--only cox wide`` keeps the cases whose names hold both words.
"""
