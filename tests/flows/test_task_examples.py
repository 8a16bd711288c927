"""The example in each task's docstring is a function for a flow to call. Here a flow calls them all."""

import doctest
import inspect

import pytest
from prefect import flow

from rleval import tasks
from rleval.flows.launch import prefect_server

pytestmark = pytest.mark.slow

COIN = {"source": "toys:coin", "output": "probs"}
CONFIG = {
    "name": "examples of tasks",
    "env": "CartPole-v1",
    "collect": {"policy": COIN, "duration": 40},
    "train": {"function": lambda context: [(1, COIN)]},
    "metrics": [{"name": "collisions", "function": lambda episode: 0}],
    "evaluate": {"duration": 4, "mode": "sample", "scenarios": {"hard": 7}},
    "ope": {"estimators": ["wis"]},
    "gate": {},
}


def example_of(name):
    task, names = getattr(tasks, name), {}
    for each in doctest.DocTestParser().get_examples(inspect.getdoc(getattr(task, "fn", task))):
        exec(each.source, names)
    (function,) = filter(inspect.isfunction, names.values())
    return function


@pytest.mark.filterwarnings("ignore::rleval.RlevalWarning")
def test_the_examples_of_the_tasks_run_in_a_flow():
    @flow
    def examples():
        with tasks.tracked_run(CONFIG | {"policies": [COIN]}) as run:
            assert run.record.url in example_of("Run")(run)
            assert 10 < example_of("collect")(run) < 40
            log = example_of("prepare_datasets")(run)
            assert example_of("train")(run, log) == [1]
            assert example_of("find_policies")(run) == ["toys:coin"]
            (child,) = children = example_of("register")(run)
            assert example_of("evaluate")(run, child) > 0
            online, estimates = tasks.evaluate(run, child), tasks.estimate(run, child, log)
            assert example_of("estimate")(run, child, log) == estimates["wis"]["value"]
            assert example_of("estimate_metrics")(run, child, log) == 0
            assert abs(example_of("truth")(run, child, online, estimates)) < 30
            results = [example_of("conclude")(run, child)]
            assert example_of("gate")(run, children, results) == "first"
            assert example_of("scenarios")(run, children, results)["hard"] > 0
            assert example_of("videos")(run, results).best == "toys:coin"
            assert example_of("report")(run, results).endswith("report.html")
            assert example_of("explain")(run, children, results).explanation is None
            assert example_of("league")(run, children, results).league is None
            example_of("remember")(run, children, results)

    with prefect_server():
        examples()
