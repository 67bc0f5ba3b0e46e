"""A new operator: a circular convolution, applied by the FFT and never stored as a matrix."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg


class Convolution(jaxreg.Operator):
    kernel: jax.Array

    @property
    def shape(self):
        return len(self.kernel), len(self.kernel)

    def dot(self, coef):
        return jnp.fft.irfft(jnp.fft.rfft(coef) * jnp.fft.rfft(self.kernel), len(self.kernel))

    def transpose_dot(self, vectors):
        return Convolution(jnp.roll(self.kernel[::-1], 1)).dot(vectors)


if __name__ == "__main__":
    times = np.arange(128)
    spikes = np.isin(times, [20, 25, 90]) * 1.0
    X = Convolution(0.8**times)
    y = X.dot(spikes) + 0.02 * np.random.default_rng(0).standard_normal(128)

    print(jaxreg.fit(X, y, jaxreg.lasso(2e-3)).selected)
    print(jaxreg.cross_validate(X, y, jaxreg.lasso, n_lams=20, cv=5).lam_min)
    error = jax.grad(
        lambda decay: jaxreg.cv_score(Convolution(decay**times), y, jaxreg.lasso(2e-3))
    )
    print(error(0.7))
