import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from problems import H, Y, correlated

import jaxreg
from jaxreg import plot

matplotlib.use("Agg")


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    figure.canvas.draw()  # some faults only show when the figure is rendered
    plt.close("all")


@pytest.fixture(scope="module")
def search():
    grid = {"l1_ratio": [0.0, 1.0, 0.5]}
    return jaxreg.cross_validate(*correlated(60, 30), jaxreg.elastic_net, grid=grid, n_lams=15)


def curves(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


@pytest.mark.parametrize(
    ("x", "positions"), [("lambda", [2, 1, 0]), ("l1", [1, 2.5, 4.75]), ("df", [1, 2, 3])]
)
def test_path(ax, x, positions):
    X = pd.DataFrame(H, columns=["_a", r"$\b$", "c"])
    assert plot.path(jaxreg.path(X, Y, jaxreg.lasso, [1, 0, 2]), x, labels=2, ax=ax) is ax
    np.testing.assert_allclose(curves(ax)["_a"], np.c_[positions, [1, 2, 3]])
    assert [text.get_text() for text in ax.get_legend().texts] == ["_a", r"\$\b\$"]
    (top,) = ax.child_axes
    sizes = dict(zip(top.get_xticks().round(6), top.get_xticklabels(), strict=True))
    assert [sizes[position].get_text() for position in positions] == ["1", "2", "3"]
    ax.set_xlim(0, 5)
    points = np.c_[positions, [0, 0, 0]]
    above, below = (each.transData.transform(points)[:, 0] for each in (top, ax))
    np.testing.assert_allclose(above, below)


def test_ridge_path_against_degrees_of_freedom(ax):
    result = jaxreg.information_criteria(H, Y, jaxreg.ridge, [0.5, 2.0])
    np.testing.assert_allclose(curves(plot.path(result, "df"))["x0"], [[1, 1], [2, 2]])
    with pytest.raises(ValueError, match="df must be given"):
        plot.path(result.path, "df", ax=ax)


def test_path_of_several_responses(ax):
    path = jaxreg.path(H, np.c_[Y, -Y], jaxreg.lasso, [2, 1])
    plot.path(path, output=1, scale=[10, 1, 1], ax=ax)
    np.testing.assert_allclose(curves(ax)["x0"][:, 1], [-10, -20])
    with pytest.raises(ValueError, match="output"):
        plot.path(path, ax=ax)


def test_cv_shows_the_best_grid_point(ax, search):
    assert plot.cv(search, ax=ax) is ax
    row = search.mean.min(axis=1).argmin()
    points, lowest, simplest = ax.lines
    np.testing.assert_allclose(points.get_xydata(), np.c_[search.lams[row], search.mean[row]])
    bars = np.array(ax.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(np.ptp(bars, axis=1), 2 * search.se[row])
    assert [lowest.get_xdata()[0], simplest.get_xdata()[0]] == [search.lam_min, search.lam_1se]


def test_surface_puts_each_row_on_its_own_lambdas(ax, search):
    assert plot.cv_surface(search, ax=ax) is ax
    for mesh, lams, mean in zip(ax.collections, search.lams, search.mean, strict=True):
        edges = mesh.get_coordinates()[0, :, 0]
        np.testing.assert_allclose(np.sqrt(edges[1:] * edges[:-1]), lams[::-1])
        np.testing.assert_allclose(mesh.get_array()[0], mean[::-1])
    assert ax.get_xlim()[0] < search.lams.min() and search.lams.max() < ax.get_xlim()[1]
    assert list(curves(ax)["best"][0]) == [search.lam_min, search.mean.min(axis=1).argmin()]
    with pytest.raises(ValueError, match="over"):
        plot.cv_surface(search, "gamma", ax=ax)


def test_tuning_history(ax):
    init = {"l1": 0.1, "blocks": np.array([0.1, 0.2])}

    def penalty(params):
        return jaxreg.lasso(params["l1"]) + jaxreg.ridge(1.0, params["blocks"][np.arange(6) // 3])

    tuned = jaxreg.tune(*correlated(40, 6), penalty, init, steps=3)
    assert plot.tuning(tuned, ax=ax) is ax
    np.testing.assert_array_equal(curves(ax)["tried"][:, 1], tuned.history.loss)
    assert curves(ax)["best so far"][-1, 1] == tuned.history.loss.min()
    drawn = curves(plot.tuning(tuned, "params"))
    assert set(drawn) == {"l1", "blocks[0]", "blocks[1]"}
    np.testing.assert_array_equal(drawn["blocks[1]"][:, 1], tuned.history.params["blocks"][:, 1])


def test_penalty_contours(ax):
    penalties = {"ridge": jaxreg.ridge(3.0), "net": jaxreg.elastic_net(1.0)}
    assert plot.penalty_contours(penalties, ax=ax) is ax
    circle, net = (curves(ax)[name] for name in penalties)
    np.testing.assert_allclose(np.hypot(*circle.T), 1)
    np.testing.assert_allclose((abs(net) / 2 + net**2 / 4).sum(axis=1), 0.75)


def test_stability_paths_name_the_features_that_pass():
    X = np.random.default_rng(0).standard_normal((100, 50))
    found = jaxreg.stability_selection(X, X[:, 7] + np.sin(np.arange(100)), jaxreg.lasso)
    lines = {line.get_label(): line for line in jaxreg.plot.stability(found).get_lines()}
    assert [label for label in lines if not label.startswith("_")] == ["x7", "threshold"]
    assert (lines["x7"].get_ydata() == found.paths[:, 7]).all()
