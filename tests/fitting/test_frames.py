"""Data frames, names, summaries and the progress bar."""

import functools
import io
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import H, Y
from tqdm import tqdm

import jaxreg
from jaxreg import estimators

COLUMNS = dict(zip("abc", H.T, strict=True))
LASSO = jaxreg.lasso(0.5)


@pytest.fixture(params=[pd, pl], ids=["pandas", "polars"])
def library(request):
    return request.param


def test_names_reach_every_result(library):
    X, y = library.DataFrame(COLUMNS), library.Series(Y)
    fit = jaxreg.fit(X, y, LASSO)
    assert fit.named_coef == pytest.approx({"a": 2.5, "b": -1, "c": 0})
    assert fit.selected == ("a", "b")
    table = fit.to_frame(library.__name__)
    assert list(table["feature"]) == ["(intercept)", "a", "b", "c"]
    assert list(table["coef"]) == pytest.approx([5, 2.5, -1, 0])

    path = jaxreg.cross_validate(X, y, jaxreg.lasso, [2.0, 0.0], cv=8).path
    table = path.to_frame(library.__name__)
    assert isinstance(table, library.DataFrame)
    assert list(table.columns) == ["(lam)", "(intercept)", "a", "b", "c"]
    np.testing.assert_allclose(table.to_numpy(), [[2, 5, 1, 0, 0], [0, 5, 3, -1.5, 0.25]])
    assert list(path.n_selected) == [1, 3]


def test_tables_of_several_responses():
    path = jaxreg.path(H, np.c_[Y, -Y], jaxreg.lasso, [2.0, 0.5])
    table = path.to_frame().set_index(["(lam)", "(output)"])
    np.testing.assert_allclose(table.loc[0.5, 1], [-5, -2.5, 1, 0])
    np.testing.assert_allclose(path[1].to_frame()["coef_1"], [-5, -2.5, 1, 0])


def test_weights_and_groups_by_name(library):
    X = library.DataFrame(COLUMNS)[["c", "a", "b"]]
    model = estimators.Lasso(0.5, penalty_weights={"c": 0, "b": np.inf}).fit(X, Y)
    assert list(model.feature_names_in_) == ["c", "a", "b"]
    np.testing.assert_allclose(model.coef_, [0.25, 2.5, 0])
    grouped = jaxreg.fit(X, Y, jaxreg.group_lasso(0.5, {"a": 0, "b": 0, "c": 1}))
    shrink = 1 - 0.5 * np.sqrt(2) / np.hypot(3, 1.5)
    assert grouped.named_coef == pytest.approx({"a": 3 * shrink, "b": -1.5 * shrink, "c": 0})
    with pytest.raises(ValueError, match="'d'"):
        estimators.RidgeCV(cv=2, penalty_weights={"d": 0}).fit(X, Y)


def test_columns_are_checked_at_predict(library):
    X = library.DataFrame(COLUMNS)
    fit, model = jaxreg.fit(X, Y, LASSO), estimators.Lasso(0.5).fit(X, Y)
    np.testing.assert_allclose(fit.predict(X[["c", "a", "b"]]), 5 + H @ [2.5, -1, 0])
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[["c", "a", "b"]])
    with pytest.raises(ValueError, match=r"missing \['c'\]"):
        fit.predict(X[["a", "b"]])
    with pytest.raises(ValueError, match="- c"):
        model.predict(X[["a", "b"]])


@pytest.mark.parametrize(
    "fit", [lambda X: jaxreg.fit(X, Y, LASSO), lambda X: estimators.Lasso().fit(X, Y)]
)
def test_text_columns_are_named_with_their_encoding(library, fit):
    labels = ["x", "y"] * 4
    category = library.Series(labels, dtype="category" if library is pd else pl.Categorical)
    with pytest.raises(TypeError, match=r"get_dummies\(X, columns=\['city', 'kind'\]"):
        fit(library.DataFrame(COLUMNS | {"city": labels, "kind": category}))


def test_mixed_and_nullable_columns(library):
    Z = (H + 1) / 2
    nullable = functools.partial(library.Series, dtype="Int64" if library is pd else pl.Int64)
    columns = {"a": Z[:, 0] > 0, "b": nullable(Z[:, 1].astype(int)), "c": Z[:, 2].astype("uint8")}
    fit = jaxreg.fit(library.DataFrame(columns), Y, LASSO)
    np.testing.assert_allclose(fit.coef, [4, -1, 0])
    assert fit.coef.dtype == np.float64
    gap = nullable([1, 0, None, 1, 0, 1, 0, 1])
    for others in (columns, COLUMNS):
        with pytest.raises(ValueError, match="row 2, column 'b'"):
            jaxreg.fit(library.DataFrame(others | {"b": gap}), Y, LASSO)
    with pytest.raises(ValueError, match=r"y has a missing value \(NaN\) at row 2"):
        jaxreg.fit(H, gap, LASSO)


def test_summaries_escape_names():
    X = pd.DataFrame(H, columns=["<script>alert(1)</script>", "b\x1b[2J", "dropped"])
    for result in (jaxreg.fit(X, Y, LASSO), jaxreg.cross_validate(X, Y, jaxreg.lasso, 0.5, cv=2)):
        text, page = repr(result), result._repr_html_()
        assert "2 of 3 features" in text and "2.5" in text and "dropped" not in text
        assert "\x1b" not in text
        assert "<script>" not in page and "&lt;script&gt;" in page
        assert repr(pickle.loads(pickle.dumps(result))) == text


def test_summaries_stay_short():
    X = np.random.default_rng(0).standard_normal((30, 500))
    path = jaxreg.path(X, X[:, :40], jaxreg.ridge, n_lams=30)
    for text in (repr(path), repr(path[-1])):
        assert len(text.splitlines()) < 25 and max(map(len, text.splitlines())) < 100
    assert "and 480 more" in text


@pytest.mark.parametrize(
    ("terminal", "transform", "shown"),
    [(True, None, True), (False, None, False), (True, jax.jit, False)],
)
def test_progress_bar_needs_a_terminal_and_an_eager_call(monkeypatch, terminal, transform, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    at_once = {"delay": 0, "mininterval": 0, "miniters": 1}
    usual = tqdm.__init__
    monkeypatch.setattr(tqdm, "__init__", lambda bar, **options: usual(bar, **options | at_once))

    def scores(y):
        return jaxreg.cross_validate(H, y, jaxreg.lasso, [4.0, 1.0, 0.0], cv=2).mean

    (transform or (lambda f: f))(scores)(Y)
    assert "9/9" in screen.getvalue() if shown else screen.getvalue() == ""


def test_columns_named_by_numbers_are_put_in_order():
    fit = jaxreg.fit(pd.DataFrame(H), Y, jaxreg.lasso(0.5))
    np.testing.assert_allclose(fit.predict(pd.DataFrame(H)[[1, 2, 0]]), 5 + H @ [2.5, -1, 0])


@pytest.mark.parametrize("dtype", [bool, float])
def test_sparse_columns_are_numbers(dtype):
    frame = pd.DataFrame(H > 0).astype(pd.SparseDtype(dtype, dtype(0)))
    np.testing.assert_allclose(jaxreg.fit(frame, Y, jaxreg.lasso(0.5)).coef, [4, -1, 0])


def test_records_are_refused_by_name():
    with pytest.raises(TypeError, match="y must be a table of numbers"):
        jaxreg.fit(H, np.rec.fromarrays([Y > 3, Y]), jaxreg.lasso(0.5), loss="cox")
