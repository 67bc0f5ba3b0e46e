"""What every penalty must do: the right value and prox, under every transformation."""

import pickle

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import CONVEX, GROUPS, NONCONVEX, P, minimizer, nearest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.penalties import lanes

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

FAMILIES = {name: entry[0] for name, entry in (CONVEX | NONCONVEX).items()}
# The others repeat one of these with other numbers.
DISTINCT = [
    *("weighted ridge", "weighted lasso", "lq 1.5", "group", "slope", "tv", "quadratic"),
    *("nuclear", "box", "l1 ball", *NONCONVEX),
]
POINT = np.array([1.37, -0.43, 2.1, 0.05, -1.7, 1.25])
TIED = np.array([1.1, 1.1, -1.1, 1.1, 0.0, 0.0])


@pytest.mark.parametrize("name", CONVEX)
def test_convex_prox_and_value_match_cvxpy(name):
    family, form = CONVEX[name]
    for v, step in [(POINT, 0.7), (TIED, 2.0)]:
        expected, objective = minimizer(nearest(v), [form], 0.4 * step)
        x = family(0.4).prox(v, step)
        assert_allclose(x, expected, atol=5e-5)
        assert_allclose(step * family(0.4)(x) + ((x - v) ** 2).sum() / 2, objective, atol=1e-7)


@pytest.mark.parametrize("step", [0.3, 2.0, 2.7, 3.0, 4.0, 9.0])
@pytest.mark.parametrize("name", NONCONVEX)
def test_nonconvex_prox_is_the_global_minimizer_at_any_step(name, step):
    family, cost = NONCONVEX[name]
    v, candidates = np.linspace(-9, 9, 181), np.linspace(-9, 9, 3601)[:, None]
    x = family(0.8).prox(v, step)

    def objective(b):
        return step * cost(abs(b), 0.8) + (b - v) ** 2 / 2

    assert (objective(x) <= objective(candidates.round(12)).min(axis=0) + 1e-12).all()
    assert_allclose(family(0.8)(v), cost(abs(v), 0.8).sum())


@pytest.mark.parametrize("name", DISTINCT)
def test_jit_vmap_and_derivatives_agree_with_numpy(name, x64):
    """The points include ties and zeros, where naive formulas give NaN."""
    family = FAMILIES[name]
    points, lams = np.stack([POINT, TIED, 0 * POINT]), np.array([0.4, 0.23, 0.3])
    direction, probe = np.random.default_rng(0).standard_normal((2, P))

    def score(v, lam):
        x = family(lam).prox(v, 0.7)
        return probe @ x, (x, family(lam)(x))

    gradients = jax.jit(jax.vmap(jax.grad(score, argnums=(0, 1), has_aux=True)))
    (in_v, in_lam), (xs, values) = gradients(points, lams)
    for i, (v, lam) in enumerate(zip(points, lams, strict=True)):
        x, value = score(v, lam)[1]
        assert_allclose(xs[i], x, atol=1e-12)
        assert_allclose(values[i], value, atol=1e-12)
        if name == "box" and i:  # zero is on one of its bounds, which is a kink
            continue
        h = 1e-7
        ahead, behind = (score(v + s * direction, lam + s)[0] for s in (h, -h))
        assert_allclose(in_v[i] @ direction + in_lam[i], (ahead - behind) / (2 * h), atol=1e-5)


@pytest.mark.parametrize(
    "names",
    ["weighted lasso", "weighted ridge", "box", "group", "lasso+box+ridge", "lasso+group+ridge"],
)
def test_a_closed_form_envelope_is_that_of_the_prox(names, x64):
    penalty = lanes.single_lane(sum(FAMILIES[name](0.4) for name in names.split("+")).bind(P, None))
    assert penalty.structure.has_envelope
    v, u = np.random.default_rng(0).standard_normal((2, 1, 20, 1, P))
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        point, change = jax.jvp(penalty.proximal_map(0.7), (v,), (u,))
    found = penalty.envelope(v, 0.7)
    assert_allclose(found.point, point, atol=1e-14)
    assert_allclose(found.gradient, (v - point) / 0.7, atol=1e-14)
    assert_allclose(found.hessian(u), (u - change) / 0.7, atol=1e-14)


@pytest.mark.parametrize("name", DISTINCT)
def test_float32_stays_float32(name):
    penalty = pickle.loads(pickle.dumps(FAMILIES[name](0.4)))
    x = penalty.prox(POINT.astype(np.float32), 0.7)
    assert x.dtype == np.float32
    assert_allclose(x, penalty.prox(POINT, 0.7), atol=1e-5)
    with jax.enable_x64(True):
        traced = jax.eval_shape(lambda p, v: (p.prox(v), p(v)), penalty, x)
    assert [result.dtype for result in traced] == [np.float32] * 2


@pytest.mark.parametrize("name", ["group", "slope", "tv", "nuclear", "mcp", "lq 0.5"])
def test_prox_without_strength_has_slope_one_at_zero(name, x64):
    slope = jax.jit(lambda v: jax.jvp(FAMILIES[name](0.0).prox, (v,), (POINT,))[1])
    assert_allclose(slope(np.zeros(P)), POINT, atol=1e-12)


@pytest.mark.parametrize("q", [0.01, 0.5, 0.999, 1.001, 1.5, 3, 50])
def test_lq_prox_solves_its_equation_over_a_wide_range(q):
    v = np.geomspace(1e-8, 1e8, 200)
    x = jaxreg.lq(0.7, q).prox(v)
    moved = x > 1e-300
    assert moved[v > 2].all()
    assert_allclose((x + 0.7 * q * np.where(moved, x, 1) ** (q - 1))[moved], v[moved], rtol=1e-11)


def test_lq_with_a_traced_power_matches_closed_forms(x64):
    v, c = np.array([0.2, 0.9, 4.0]), 0.5
    prox = jax.jit(lambda q: jaxreg.lq(c, q).prox(v))
    assert_allclose(prox(0.0), [0, 0, 4])
    assert_allclose(prox(1.0), [0, 0.4, 3.5])
    assert_allclose(prox(2.0), v / 2)
    assert_allclose(prox(3.0), (np.sqrt(1 + 12 * c * v) - 1) / (6 * c))


@pytest.mark.parametrize("name", ["group", "nuclear", "tv", "quadratic"])
@pytest.mark.parametrize("k", [3, 8])
def test_prox_of_a_matrix_matches_cvxpy(name, k):
    family, form = CONVEX[name]
    v = np.random.default_rng(k).standard_normal((P, k))
    entrywise = lambda b: form(b) if name != "tv" else cp.sum(cp.abs(b[1:] - b[:-1]))  # noqa: E731
    expected, _ = minimizer(nearest(v), [entrywise], 1.1, v.shape)
    assert_allclose(family(1.1).prox(v), expected, atol=1e-4)


def test_nuclear_prox_has_a_derivative_at_repeated_singular_values(x64):
    rng = np.random.default_rng(0)
    v = np.linalg.qr(rng.standard_normal((P, 5)))[0] * [2, 2, 1.5, 0.3, 0]
    direction, prox = rng.standard_normal(v.shape), jaxreg.nuclear(1.0).prox
    change = jax.jit(lambda v: jax.jvp(prox, (v,), (direction,))[1])(v)
    expected = (prox(v + 1e-6 * direction) - prox(v - 1e-6 * direction)) / 2e-6
    assert_allclose(change, expected, atol=1e-7)


def test_long_proxes_meet_their_optimality_conditions():
    rng = np.random.default_rng(0)
    v = np.repeat(rng.standard_normal(20), 25) + rng.standard_normal(500).round(1)
    x = jaxreg.total_variation(2.0).prox(v)
    dual, jumps = np.cumsum(x - v), np.diff(x)
    assert abs(dual).max() <= 2 + 1e-10
    assert_allclose(dual[:-1][abs(jumps) > 1e-12], 2 * np.sign(jumps[abs(jumps) > 1e-12]))

    weights = jaxreg.benjamini_hochberg(500)
    penalty = jaxreg.slope(0.5, weights)
    x = penalty.prox(v)
    assert (np.sort(abs(v - x))[::-1].cumsum() <= 0.5 * weights.cumsum() + 1e-10).all()
    assert_allclose(x @ (v - x), penalty(x))


def test_infinite_weights_exclude_without_spoiling_derivatives(x64):
    weights = np.where(np.arange(P) == 2, np.inf, 1)

    def total(lam):
        penalties = [jaxreg.scad(lam, weights=weights), jaxreg.lq(lam, 0.5, weights)]
        penalties.append(jaxreg.group_lasso(lam, GROUPS, weights={"b": np.inf}))
        x = jnp.stack([penalty.prox(POINT) for penalty in penalties])
        return x.sum() + sum(penalty(b) for penalty, b in zip(penalties, x, strict=True)), x

    slope, x = jax.jit(jax.grad(total, has_aux=True))(0.3)
    assert not x[:, 2].any()
    assert_allclose(slope, (total(0.3 + 1e-6)[0] - total(0.3 - 1e-6)[0]) / 2e-6, atol=1e-6)


def test_mcp_prox_jumps_at_a_long_step():
    assert_allclose(jaxreg.mcp(1.0, 3.0).prox(np.array([3.2, 3.6]), 4.0), [0, 3.6])


def test_multiplying_mcp_scales_its_value_not_its_lam():
    assert_allclose((2 * jaxreg.mcp(0.5))(POINT), 2 * jaxreg.mcp(0.5)(POINT))


def test_benjamini_hochberg_weights_are_normal_quantiles():
    assert_allclose(jaxreg.benjamini_hochberg(2), [1.959964, 1.644854], atol=1e-6)


def test_changing_labels_in_place_changes_the_next_penalty():
    labels = np.array([0, 0, 1])
    first = jaxreg.group_lasso(1.0, labels, weights=[1, 1])
    labels[1] = 1
    second = jaxreg.group_lasso(1.0, labels, weights=[1, 1])
    assert (first([3.0, 4.0, 0.0]), second([3.0, 4.0, 0.0])) == (5, 7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jaxreg.lq(1.0, -1), "q must"),
        (lambda: jaxreg.mcp(1.0, gamma=0), "gamma must"),
        (lambda: jaxreg.scad(1.0, gamma=1), "gamma must"),
        (lambda: jaxreg.slope(1.0, [1, 2]), "weights must not increase"),
        (lambda: jaxreg.slope(1.0, [2, 1])(POINT), "weights has 2 entries"),
        (lambda: jaxreg.benjamini_hochberg(5, fdr=0), "fdr must"),
        (lambda: jaxreg.group_lasso(1.0, [0, np.nan]), "groups has a missing label"),
        (lambda: jaxreg.group_lasso(1.0, ["a", None]), "groups must"),
        (lambda: jaxreg.group_lasso(1.0, [[0, 1], [2]]), "groups must"),
        (lambda: jaxreg.group_lasso(1.0, [0, 0, 1])(POINT), "groups has 3 entries"),
        (lambda: jaxreg.group_lasso(1.0, [0, 0, 1], [1, 1, 1]), "each of the 2 groups"),
        (lambda: jaxreg.group_lasso(1.0, [0, 1], {"a": 1}), "weights name groups"),
        (lambda: jaxreg.group_lasso(1.0, {"g": ["a"], "h": ["a"]}), "groups overlap"),
        (lambda: jaxreg.box(1, 0), "lower must leave room"),
        (lambda: jaxreg.box(np.nan, 0), "lower must not be NaN"),
        (lambda: (jaxreg.box(upper=-1) + jaxreg.nonnegative())(POINT), "lower must leave room"),
        (lambda: jaxreg.quadratic(1.0, [[1, 2], [2, 1]]), "matrix must be positive"),
        (lambda: jaxreg.quadratic(1.0, np.ones((2, 3))), "matrix must be square"),
        (lambda: jaxreg.quadratic(1.0, np.eye(2))(POINT), "matrix has shape"),
        (lambda: jaxreg.constrained(jaxreg.mcp(1.0), 1.0), "penalty must be convex"),
        (lambda: jaxreg.constrained(jaxreg.lasso(1.0), -1.0), "t must"),
    ],
)
def test_bad_numbers_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("name", [name for name in CONVEX if "box" not in name] + list(NONCONVEX))
def test_traced_numbers_are_judged_under_jit(name):
    family = (CONVEX | NONCONVEX)[name][0]
    is_valid = jax.jit(lambda lam: lanes.single_lane(family(lam) + jaxreg.box(-lam)).is_valid())
    assert is_valid(0.5)
    assert not is_valid(np.nan)
    assert is_valid(-0.5) == (name in ("nonnegative", "l1 ball"))  # these have no lam


@pytest.mark.parametrize("name", ["mcp", "scad", "lq 0.5"])
def test_the_majorizer_has_the_slope_of_a_nonconvex_penalty(name):
    family, value = NONCONVEX[name]
    majorizer, sizes = family(0.5).majorizer(POINT), abs(POINT)
    slopes = (value(sizes + 1e-6, 0.5) - value(sizes - 1e-6, 0.5)) / 2e-6
    assert_allclose([majorizer(unit) for unit in np.eye(P)], slopes, atol=1e-8)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_declared_structure_is_true(name):
    penalty = FAMILIES[name](0.4)
    structure, moved = penalty.structure, penalty.prox(POINT, 0.7)
    others = penalty.prox(POINT * np.where(np.arange(P) == 0, 0.5, 1), 0.7)
    if structure.coupling == "entry":
        assert_allclose(others[1:], moved[1:])
    if structure.of_magnitudes:
        assert_allclose(penalty.prox(-POINT, 0.7), -moved)
    if structure.constrains:
        assert penalty(moved) == 0
    assert structure.convex == (name in CONVEX)
    if (form := penalty.coordinatewise()) is not None:
        shrunk = np.sign(POINT) * np.maximum(abs(POINT) - 0.7 * form.l1, 0) / (1 + 0.7 * form.l2)
        assert_allclose(np.clip(shrunk, form.lower, form.upper), moved)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "l1 ball"])
def test_the_kkt_ratio_passes_one_where_the_prox_leaves_zero(name):
    penalty = lanes.single_lane(FAMILIES[name](0.4).bind(P, None))
    for size in (0.05, 0.3, 1.0):
        neg_grad = size * POINT[None, None, None]
        held = penalty.kkt_ratio(neg_grad, 1.0) <= 1
        assert not penalty.proximal_map(np.ones((1, 1, 1, P)))(neg_grad)[held].any()
        if penalty.structure.selects and penalty.structure.coupling != "all":
            assert (held == (penalty.proximal_map(1.0)(neg_grad) == 0)).all()


def test_the_prox_of_a_constrained_split_sum_is_differentiable(x64):
    split = FAMILIES["group"](1.0) + FAMILIES["overlapping"](1.0)

    def probe(t):
        return jaxreg.constrained(split, t).prox(POINT) @ np.arange(1.0 * P)

    assert_allclose(jax.grad(probe)(3.0), (probe(3 + 1e-5) - probe(3 - 1e-5)) / 2e-5, rtol=1e-5)
