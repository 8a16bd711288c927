"""Runs nights in forks of one warm process, and kills each right after one of its writes.

It reads a line of JSON for each night, `[config, moment]`, and answers with the outcome and the writes.
"""

import functools
import importlib
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient

import rleval.flows.stages
from rleval.results import BadNewsError
from rleval.runtime.home import home

MLFLOW_WRITES = ("create_", "log_", "set_", "update_", "delete_")


def night(config, moment, answer):
    def counted(function, is_write):
        @functools.wraps(function)
        def call(*arguments, **keywords):
            result = function(*arguments, **keywords)
            if is_write(*arguments):
                writes.append(function.__name__)
                if len(writes) == moment:
                    os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    def is_kept(path, *_):
        """rleval writes each file under another name and renames it. Locks and markers hold nothing."""
        return (
            path.is_relative_to(home())
            and path.suffix not in (".lock", ".alive")
            and "blocks" not in path.parts
        )

    writes = []
    for name in filter(lambda name: name.startswith(MLFLOW_WRITES), dir(MlflowClient)):
        setattr(MlflowClient, name, counted(getattr(MlflowClient, name), lambda *_: True))
    Path.replace = counted(Path.replace, is_kept)
    Path.unlink = counted(Path.unlink, lambda path, *_: path.name == "journal.json")
    try:
        result = rleval.flows.pipeline(config)
    except BadNewsError as error:
        result = error.result
    answer.write_text(json.dumps([result.outcome, writes]))
    answer.with_suffix(".modules").write_text(" ".join(sys.modules))


if __name__ == "__main__":
    answer = Path(sys.argv[1])
    answer.with_suffix(".modules").touch()
    for line in sys.stdin:
        answer.write_text(json.dumps(["killed", []]))
        if not (child := os.fork()):
            try:
                night(*json.loads(line), answer)
            except BaseException as error:
                answer.write_text(json.dumps([repr(error), []]))
            os._exit(0)
        os.waitpid(child, 0)
        for name in answer.with_suffix(".modules").read_text().split():  # The next night starts warmer.
            with suppress(Exception):
                importlib.import_module(name)
        print(answer.read_text(), flush=True)
