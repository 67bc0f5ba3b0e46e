import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("Agg")

FOLDER = Path(__file__).parents[2] / "examples"
EXAMPLES = sorted([*FOLDER.glob("*.py"), *FOLDER.glob("extending/*.py")])

# What the manual says that each example shows, in terms of its variables.
LESSONS = {
    "bias_variance": lambda parts, **_: parts.error.min() < 0.8 * parts.error[0],
    "bootstrap": lambda fits, shares, **_: fits.converged.all() and shares[0] == 1 > shares[3],
    "learned_ista": lambda before, after, **_: after < 0.9 * before,
    "ridge_head": lambda before, after, **_: after < 0.3 * before,
    "correlated_groups": lambda kept, most, n, size, **_: (
        kept == {"lasso": [1] * 3, "elastic net": [size] * 3}
        and most["lasso"] < n < most["elastic net"]
    ),
    "hitters": lambda cv, **_: {"Hits", "CRBI"} <= set(cv.best_1se.selected),
    "three_problems": lambda winners, **_: winners["dense"] < 0.5 < winners["sparse"],
}


@pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
@pytest.mark.slow
@pytest.mark.usefixtures("usual_modes")
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "figures").mkdir()
    monkeypatch.setattr("sys.argv", [str(script), str(folder)])
    variables = runpy.run_path(str(script), run_name="__main__")
    drew = bool(plt.get_fignums())
    plt.close("all")
    assert bool(list(folder.glob("*.png"))) == drew
    if script.stem in LESSONS:
        assert LESSONS[script.stem](**variables)
