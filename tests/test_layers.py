"""The rules of docs/architecture.md that can be read off the source."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jaxreg"
LAYERS = [
    {"estimators", "plot"},
    {"tuning", "analysis"},
    {"selection", "optimize"},
    {"fitting"},
    {"derivatives"},
    {"solvers"},
    {"problem"},
    {"penalties", "losses", "operators"},
    {"implicit"},
    {"linalg"},
]
FOLDERS = set().union(*LAYERS)


def files_with(pattern, outside):
    sources = {path.relative_to(PACKAGE): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
    found = [path for path, text in sources.items() if re.search(pattern, text, re.MULTILINE)]
    assert found, "the pattern matches nothing, so it would guard nothing"
    return [str(path) for path in found if path.parts[0] not in outside]


@pytest.mark.parametrize("folder", sorted(FOLDERS - LAYERS[0] - {"analysis", "tuning"}))
def test_imports_point_down(folder):
    depth = next(i for i, layer in enumerate(LAYERS) if folder in layer)
    allowed = {folder, "__init__.py"}.union(*LAYERS[:depth])
    assert files_with(rf"^\s*from jaxreg(\.| import .*\b){folder}\b", allowed) == []


def test_only_penalties_ask_which_penalty_it_is():
    kinds = r"(?<!dtype)(?<!\))\.kind\b|isinstance\(\w+, (L1|L2|Box|Norm|Sum|Constrained|Adaptive)"
    assert files_with(kinds, {"penalties"}) == []


def test_only_operators_ask_how_x_is_stored():
    assert files_with(r"isinstance\([\w.]+, \w+Matrix|column_starts", {"operators"}) == []


def test_only_tracing_uses_the_extension_interfaces_of_jax():
    assert files_with(r"jax\.(extend|interpreters|core)\b", {"tracing"}) == []
