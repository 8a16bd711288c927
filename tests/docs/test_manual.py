"""Runs the manual and the README. docs/development.md says what each kind of block does."""

import doctest
import io
import os
import re
import subprocess
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import yaml
from servers import BIN, Up
from sybil import Sybil
from sybil.evaluators.python import pad
from sybil.parsers.markdown import CodeBlockParser
from toys import ROOT

import rleval
from rleval.config.scenarios import read_scenarios

TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These start no flow and no command, but take over two seconds.
SLOW = {"load-a-checkpoint.md", "off-policy.md", "scale-out.md"}
# A YAML block with no file name is a part of a config. This is the rest.
REST_OF_A_CONFIG = {
    "env": "CartPole-v1",
    "policies": [{"source": "toys:coin", "output": "probs"}],
    "evaluate": {},
}


class Reader:
    """Follows one page in the working folder, as a reader would."""

    def __init__(self):
        self.namespace = {"__name__": "__main__", "REPOSITORY": ROOT}
        self.printed = ""

    def follow(self, page):
        kinds = {"python": self.python, "yaml": self.yaml, "console": self.console, "text": self.text}
        parsers = [CodeBlockParser(language, evaluator) for language, evaluator in kinds.items()]
        for example in Sybil(parsers).parse(page).examples():
            assert not self.printed or example.region.evaluator == self.text, self.not_shown()
            example.evaluate()
        assert not self.printed, self.not_shown()

    def not_shown(self):
        return f"The page does not show this output:\n{self.printed}"

    def python(self, example):
        if saved(example):
            return
        code = compile(pad(example.parsed, example.line + example.parsed.line_offset), example.path, "exec")
        with redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", rleval.RlevalWarning)
            warnings.showwarning = lambda message, kind, *_: print(f"{kind.__name__}: {message}")
            exec(code, self.namespace)
        self.printed = printed.getvalue()

    def yaml(self, example):
        file, written = saved(example), yaml.safe_load(str(example.parsed))
        if isinstance(written, list):
            read_scenarios(file)
        else:
            rleval.load_config(file or REST_OF_A_CONFIG | written)

    def text(self, example):
        printed, self.printed = self.printed, ""
        return difference(example.parsed, printed)

    def console(self, example):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", example.parsed, re.MULTILINE):
            if wrong := difference(shown, output_of(command)):
                return f"$ {command}\n{wrong}"
        return None


def saved(example):
    """Write a block that starts with a file's name, as in `# shop.yaml`, and give its path."""
    if name := re.match(r"# ([\w-]+\.(py|yaml))\n", example.parsed):
        Path(name[1]).write_text(example.parsed)
        return Path(name[1])
    return None


def output_of(command):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, shell=True, env=env, timeout=400, **streams).stdout


def difference(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    if doctest.OutputChecker().check_output(shown, printed, flags):
        return None
    return f"The page shows:\n{shown}\nThe output is:\n{printed}"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)
    if "MLFLOW_TRACKING_URI" in os.environ:  # A page has called `mlflow.set_tracking_uri`.
        sys.modules["mlflow"].set_tracking_uri(None)


def as_case(page):
    slow = page.name in SLOW or re.search(r"^```console|pipeline\(|^@flow", page.read_text(), re.MULTILINE)
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=[pytest.mark.slow] if slow else [])


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if page != TUTORIAL])
def test_the_examples_run_and_print_what_the_page_shows(page, home):
    Path(".rleval").symlink_to(home)
    Reader().follow(page)


@pytest.mark.slow
def test_the_tutorial_ends_with_a_verdict_in_mlflow(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.delenv("RLEVAL_HOME")
    monkeypatch.delenv("PREFECT_HOME")
    Reader().follow(TUTORIAL)
    up = Up(tmp_path / ".rleval")
    try:
        store = MlflowClient(up.start().mlflow)
        experiment = store.get_experiment_by_name("balance").experiment_id
        (run,) = store.search_runs([experiment], "tags.outcome = 'better'")
        assert run.data.metrics["gate/low"] > 0
        assert store.get_model_version_by_alias("balance", "champion").version == "2"
    finally:
        up.stop()
