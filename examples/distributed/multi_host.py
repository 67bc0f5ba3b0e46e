"""Cross-validate and differentiate on rows that no single machine holds.

Start it once on each of N machines, with the address of the first:

    python multi_host.py 10.0.0.1:1234 N 0      # on the second: ... N 1
"""

import sys

import jax
import numpy as np

import jaxreg

coordinator, n_processes, process = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
jax.distributed.initialize(
    coordinator,
    n_processes,
    process,
    coordinator_bind_address=coordinator,  # by default it listens on every interface
    cluster_detection_method="deactivate",
)
jax.config.update("jax_enable_x64", True)

# Each process loads only its own rows, and equally many: pad with rows of sample_weight 0.
rng = np.random.default_rng(process)
own_X = rng.standard_normal((1200, 37))
own_y = own_X[:, :3] @ [3.0, -2.0, 1.0] + rng.standard_normal(1200)

by_rows = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), jax.P("rows"))
X, y = (jax.make_array_from_process_local_data(by_rows, own) for own in (own_X, own_y))

# Every process makes the same calls, and gets the whole result.
cv = jaxreg.cross_validate(X, y, jaxreg.lasso, cv=5, n_lams=30)


@jax.jit
@jax.grad
def slope(lam, X, y):
    return jaxreg.cv_score(X, y, jaxreg.lasso(lam), cv=5)


print(f"lam_min: {cv.lam_min:.9f}")
print("first coefficients:", *np.asarray(cv.best.coef)[:3].round(9))
print(f"slope of the score at lam = 0.1: {slope(0.1, X, y):.9f}")
