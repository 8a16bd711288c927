"""The API reference is built from docstrings, so they must be whole and their examples must run."""

import ast
import dataclasses
import doctest
import inspect
import re
from importlib import import_module
from itertools import pairwise

import pytest
from pydantic import BaseModel
from toys import ROOT

MODULES = ("rleval", "rleval.config", "rleval.tasks", "rleval.flows")


def exported():
    """Each exported function and class, under the first of its names. Tasks and flows are unwrapped."""
    found = {}
    for module in map(import_module, MODULES):
        for name in getattr(module, "__all__", dir(module)):
            value = getattr(module, name)
            value = inspect.unwrap(getattr(value, "fn", value))
            is_ours = callable(value) and getattr(value, "__module__", "").startswith("rleval")
            if is_ours and not name.startswith("_"):
                found.setdefault(value, f"{module.__name__}.{name}")
    return {name: value for value, name in found.items()}


EXPORTED = exported()


def as_case(name):
    starts_a_flow = name.startswith(("rleval.tasks", "rleval.flows"))
    return pytest.param(name, marks=[pytest.mark.slow] if starts_a_flow else [])


@pytest.mark.parametrize("name", [as_case(name) for name in EXPORTED])
def test_the_examples_of_a_docstring_run(name, tmp_path, monkeypatch):
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for docstring in doctest.DocTestFinder().find(EXPORTED[name], name, globs={"__name__": "__main__"}):
        (tmp_path / docstring.name).mkdir()
        monkeypatch.chdir(tmp_path / docstring.name)
        runner.run(docstring, out=report.append)
    assert not runner.failures, "".join(report)


def section(value, *headings):
    """The text under those headings of a Google-style docstring."""
    pattern = rf"^(?:{'|'.join(headings)}):\n((?: {{4}}.*\n?|\n)+)"
    return "".join(re.findall(pattern, inspect.cleandoc(value.__doc__ or ""), re.MULTILINE))


def described(value):
    """The names under `Args` or `Attributes`, and the fields that have a docstring of their own."""
    names = set(re.findall(r"^ {4}\**(\w+): \S", section(value, "Args", "Attributes"), re.MULTILINE))
    for each in filter(dataclasses.is_dataclass, getattr(value, "__mro__", ())):
        for field, after in pairwise(ast.parse(inspect.getsource(each)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                names.add(field.target.id)
    return names


@pytest.mark.parametrize("name", [name for name in EXPORTED if not name.startswith("rleval.config.")])
def test_a_docstring_has_the_parameters_the_result_and_an_example(name):
    value = EXPORTED[name]
    assert ">>> " in section(value, "Example")
    if inspect.isclass(value) and issubclass(value, Exception | BaseModel):
        return  # An error takes its message, and the reference has the settings of a config.
    signature = inspect.signature(value)
    assert {each for each in signature.parameters if not each.startswith("_")} - described(value) == set()
    if inspect.isfunction(value) and signature.return_annotation is not None:
        assert section(value, "Returns", "Yields")


def test_the_reference_lists_everything_that_rleval_exports():
    listed = re.findall(r"^::: (\S+)$", (ROOT / "docs/api/rleval.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(name for name in EXPORTED if name.count(".") == 1)
