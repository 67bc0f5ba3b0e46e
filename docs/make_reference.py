"""Write reference.md from the docstrings: python docs/make_reference.py"""

import inspect
import re
from pathlib import Path

import jaxreg
from jaxreg import estimators, losses, plot

SECTIONS = {
    "fitting": "Fitting",
    "selection": "Cross-validation",
    "tuning": "Tuning",
    "optimize": "General minimization",
    "penalties": "Penalties",
    "losses": "Losses",
    "analysis": "Diagnostics",
    "estimators": "scikit-learn estimators",
    "plot": "Plots",
}
# The other methods of these classes are a protocol for solvers.
ONLY_METHODS = {"Penalty": {"prox"}, "Loss": set()}


def public_objects():
    for module in (jaxreg, losses, estimators, plot):
        for name in sorted(dir(module) if module is jaxreg else module.__all__):
            value = getattr(module, name)
            if not name.startswith("_") and is_ours(value):
                yield f"{module.__name__}.{name}", value


def is_ours(value):
    documented = inspect.isfunction(value) or inspect.isclass(value)
    return documented and value.__module__.startswith("jaxreg.")


def signature(function):
    """Without annotations, whose spelling depends on the version of Python."""
    parts = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in parts):
            parts.append("*")
        text = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if parameter.default is not parameter.empty:
            text += "=" + getattr(parameter.default, "__name__", repr(parameter.default))
        parts += [text] * (text != "self")
    return f"({', '.join(parts)})"


def markdown(docstring):
    """Turn the lists under "Args:" and "Attributes:" into bullets."""
    lines, in_list = [], False
    for line in inspect.cleandoc(docstring or "").replace("``", "`").splitlines():
        if line in ("Args:", "Attributes:", "Returns:"):
            lines, in_list = [*lines, line, ""], line != "Returns:"
        elif in_list and (item := re.match(r" {4}(\S[^:]*): (.*)", line)):
            lines.append(f"- `{item[1]}`: {item[2]}")
        elif in_list and line.startswith(" "):
            lines.append("  " + line.strip())
        else:
            lines, in_list = [*lines, line], False
    return "\n".join(lines)


def members(cls):
    for name, member in inspect.getmembers(cls):
        function = member.fget if isinstance(member, property) else member
        wanted = name in ONLY_METHODS.get(cls.__name__, {name}) and not name.startswith("_")
        if wanted and is_ours(function) and function.__doc__:
            call = "" if isinstance(member, property) else signature(function)
            yield f"- `{name}{call}`: {markdown(function.__doc__).splitlines()[0]}"


def entry(name, value):
    called_by_users = inspect.isfunction(value) or ".estimators." in name
    parts = [f"### `{name}`"]
    parts += [f"`{value.__name__}{signature(value)}`"] if called_by_users else []
    parts.append(markdown(value.__doc__))
    if inspect.isclass(value) and (listed := list(members(value))):
        parts += ["Members:", "\n".join(listed)]
    return "\n\n".join(filter(None, parts))


def render():
    entries = {section: [] for section in SECTIONS}
    for name, value in sorted(public_objects(), key=lambda pair: inspect.isclass(pair[1])):
        entries[value.__module__.split(".")[1]].append(entry(name, value))
    parts = ["# API reference", "Generated from the docstrings by `python docs/make_reference.py`."]
    for section, title in SECTIONS.items():
        parts += [f"## {title}", *entries[section]] if entries[section] else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(render(), encoding="utf-8")
