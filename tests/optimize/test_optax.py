import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from problems import correlated

import jaxreg

X, y = correlated(60, 8, n_signals=3)
GROUPS = [0, 0, 1, 1, 2, 2, 3, 3]
DECAY = optax.cosine_decay_schedule(0.05, 3000, alpha=0.1)


def loss(params):
    return jnp.mean((X @ params["coef"] + params["intercept"] - y) ** 2) / 2


def train(optimizer, loss=loss):
    def step(_, carry):
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    params = {"coef": jnp.zeros(8), "intercept": jnp.zeros(())}
    return jax.lax.fori_loop(0, 3000, step, (params, optimizer.init(params)))[0]


def on_coef(penalty):
    return {"coef": penalty, "intercept": None}


def assert_solves(params, penalty):
    expected = jaxreg.fit(X, y, penalty).coef
    np.testing.assert_allclose(params["coef"], expected, atol=1e-3)
    np.testing.assert_array_equal(params["coef"] == 0, expected == 0)


@pytest.mark.parametrize("momentum", [0.0, 0.5])
@pytest.mark.usefixtures("usual_modes")
def test_sgd_minimizes_the_loss_plus_the_penalty_times_one_minus_momentum(momentum):
    prox = jaxreg.proximal_step(on_coef(jaxreg.lasso(0.4)), DECAY)
    params = train(optax.chain(optax.sgd(DECAY, momentum), prox))
    assert_solves(params, jaxreg.lasso(0.4 * (1 - momentum)))


@pytest.mark.parametrize("penalty", [jaxreg.lasso(0.3), jaxreg.group_lasso(0.3, GROUPS)], ids=str)
def test_proximal_adam_minimizes_the_loss_plus_the_penalty(penalty):
    assert_solves(train(jaxreg.proximal_adam(on_coef(penalty), DECAY)), penalty)


@pytest.mark.usefixtures("usual_modes")
def test_proximal_adam_without_a_penalty_is_adam():
    ours, theirs = jaxreg.proximal_adam(jaxreg.lasso(0.0), 1e-4), optax.adam(1e-4)
    np.testing.assert_allclose(train(ours)["coef"], train(theirs)["coef"], atol=1e-4)


def test_a_penalty_is_a_loss_term_on_a_pytree():
    penalty = jaxreg.ridge(0.5)
    params = train(optax.sgd(0.1), lambda params: loss(params) + penalty(params))
    expected = jaxreg.fit(np.column_stack([X, np.ones(60)]), y, penalty, fit_intercept=False).coef
    np.testing.assert_allclose([*params["coef"], params["intercept"]], expected, atol=1e-4)


@pytest.mark.parametrize("make", [jaxreg.proximal_step, jaxreg.proximal_adam])
def test_bad_input(make):
    params, penalty = {"a": jnp.ones(8)}, jaxreg.lasso(0.1)
    optimizer = make(penalty, 0.1)
    with pytest.raises(ValueError, match="params"):
        optimizer.update(params, optimizer.init(params))
    with pytest.raises(ValueError, match="structure"):
        make({"b": penalty}, 0.1).init(params)
    with pytest.raises(ValueError, match="learning_rate"):
        make(penalty, -0.1)
    with pytest.raises(ValueError, match="no exact prox"):
        make(jaxreg.group_lasso(0.1, GROUPS) + jaxreg.box(-1, 1), 0.1)
