"""Every public function and class is documented, with an example that runs."""

import doctest
import inspect
import re
from pathlib import Path

import jax
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxreg

matplotlib.use("Agg")

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (jaxreg, jaxreg.losses, jaxreg.solvers, jaxreg.estimators, jaxreg.plot)
    for name in module.__all__
    if inspect.isfunction(value := getattr(module, name)) or inspect.isclass(value)
}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]


@pytest.mark.parametrize("name", PUBLIC)
def test_examples_give_what_they_show(name):
    known = {"np": np, "jax": jax, "jaxreg": jaxreg}
    runner, report = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE), []
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs=known):
        runner.run(test, out=report.append)
    plt.close("all")
    assert not runner.failures, "".join(report)
    assert runner.tries or issubclass(PUBLIC[name], Warning)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_names_and_types_what_it_takes_and_gives(name):
    signature, text = inspect.signature(PUBLIC[name]), inspect.getdoc(PUBLIC[name])
    assert "\nReturns:\n" in text
    entries = re.findall(r"^    ([\w, ]+):", text.partition("\nReturns:")[0], re.MULTILINE)
    assert {each for entry in entries for each in entry.split(", ")} == set(signature.parameters)
    for parameter in signature.parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty


def test_the_reference_lists_every_public_name():
    pages = (Path(__file__).parents[2] / "docs" / "reference").glob("*.md")
    listed = re.findall(r"^::: (\S+)", "".join(page.read_text() for page in pages), re.MULTILINE)
    assert sorted(listed) == sorted([*PUBLIC, "jaxreg.typing"])
