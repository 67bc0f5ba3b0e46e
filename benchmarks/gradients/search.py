"""`tune` beside 300 trials of random search and of Optuna, on one lasso strength per block."""

import numpy as np

import jaxreg
from benchmarks.gradients.shared import seconds, signals, simulate

TRIALS = 300


def beside_black_box_search():
    for seed, n_blocks in enumerate([8, 16]):
        yield from _compare(n_blocks, np.random.default_rng(seed))


def _compare(n_blocks, rng, n=200, p=400):
    import optuna

    blocks = np.arange(p) * n_blocks // p
    data = simulate(n, signals(p, rng.choice(p // 4, 40, False), rng, 0.5), 0.5, rng)
    X, y = data[:2]
    top = float(jaxreg.path(X, y, jaxreg.lasso, n_lams=1).lams[0])

    def penalty(lams):
        return jaxreg.lasso(1.0, lams[blocks])

    def score(lams):
        return float(jaxreg.cv_score(X, y, penalty(lams)))

    def one_lambda():
        return np.full(n_blocks, jaxreg.cross_validate(X, y, jaxreg.lasso, cv=5).lam_min)

    def random_search():
        return min(top * 100.0 ** -rng.random((TRIALS, n_blocks)), key=score)

    def tree_parzen():
        def objective(trial):
            lams = [trial.suggest_float(str(k), top / 100, top, log=True) for k in range(n_blocks)]
            return score(np.array(lams))

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
        study.optimize(objective, n_trials=TRIALS)
        return np.array(list(study.best_params.values()))

    def tune(**options):
        return jaxreg.tune(X, y, penalty, np.full(n_blocks, top / 10), **options).params

    methods = {
        "one lambda": one_lambda,
        "random search": random_search,
        "Optuna": tree_parzen,
        "`tune`, first call": tune,
        "`tune`": tune,
        "`tune`, `steps=8`": lambda: tune(steps=8),
    }
    for name, method in methods.items():
        elapsed, lams = seconds(method)
        yield {
            "blocks": n_blocks,
            "method": name,
            "seconds": f"{elapsed:.2f}",
            "CV error": f"{score(lams):.3f}",
            "error on new data": f"{data.error(jaxreg.fit(X, y, penalty(lams))):.3f}",
        }
