"""Real flow runs, on Prefect's embedded server and an SQLite MLflow store."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium.spaces import Discrete
from scipy import stats
from servers import prefect_run
from toys import DATA, ROOT, Scripted

import rleval
from rleval.results import CheckpointsFailedError

COIN = {"source": "toys:coin", "output": "probs"}
LINE = {"id": "toys:Line", "kwargs": {"length": 3, "reward": 2}}


def artifact(store, run_id, name):
    return Path(store().download_artifacts(run_id, name))


@pytest.mark.slow
def test_the_starter_learns_and_everything_is_recorded(pipeline, store):
    result = pipeline(ROOT / "rleval/starter/rleval.yaml")
    assert (
        max(each.online["return"]["low"] for each in result.checkpoints) > result.behaviour["return"]["high"]
    )
    assert not result.warnings
    trusted = [each for each in result.checkpoints if each.ope["wpdis"]["trusted"]]
    assert len(trusted) >= 2
    for each in trusted:
        assert each.ope["wpdis"]["value"] == pytest.approx(each.online["discounted_return"]["mean"], rel=0.15)

    parent = store().get_run(result.run_id)
    assert (parent.info.status, parent.data.params["collect.epsilon"]) == ("FINISHED", "0.1")
    assert parent.data.tags["version.rleval"] == rleval.__version__
    for key, table, name, column in [
        ("online/return", "online", "return", "mean"),
        ("online/balanced_high", "online", "balanced", "high"),
        ("ope/wis_low", "ope", "wis", "low"),
    ]:
        curve = sorted((point.step, point.value) for point in store().get_metric_history(result.run_id, key))
        assert curve == [(each.step, getattr(each, table)[name][column]) for each in result.checkpoints]
    inputs = {each.dataset.name: each.dataset.digest for each in parent.inputs.dataset_inputs}
    stored = {
        name: rleval.read_dataset(artifact(store, result.run_id, f"datasets/{name}")) for name in inputs
    }
    assert inputs == {name: dataset.digest for name, dataset in stored.items()}
    assert {name: len(dataset) for name, dataset in stored.items()} == {
        "collected": 2000,
        "train": 1000,
        "ope": 1000,
    }
    assert not set(stored["train"].episodes["seed"]) & set(stored["ope"].episodes["seed"])

    last = result.checkpoints[-1]
    assert store().get_run(last.run_id).data.tags["mlflow.parentRunId"] == result.run_id
    played = rleval.measure(artifact(store, last.run_id, "datasets/online"))
    assert played.summary.loc["return", "mean"] == last.online["return"]["mean"]
    assert not set(played.episodes["seed"]) & set(stored["collected"].episodes["seed"])
    again = rleval.evaluate(
        artifact(store, last.run_id, "policy"), "CartPole-v1", mode="sample", max_episode_steps=200
    )
    assert again.dataset.digest == played.dataset.digest
    assert artifact(store, result.run_id, "report.html").read_text().count("<svg") == 6

    flow_run, tasks, artifacts = prefect_run(parent)
    assert flow_run.state_name == "Completed"
    assert {"collect", "train", f"evaluate {last.name}", f"estimate {last.name}"} <= set(tasks)
    assert len(artifacts) == 2
    assert all(result.url in each.data for each in artifacts)


def test_if_one_checkpoint_fails_the_others_finish(pipeline, store, tmp_path):
    (tmp_path / "ppo_1_steps.zip").write_bytes(b"no model")
    shutil.copy(DATA / "sb3/ppo_cartpole/model.zip", tmp_path / "ppo_2_steps.zip")
    policies = [{"source": "toys:broken", "output": "probs"}, str(tmp_path / "ppo_*_steps.zip")]
    with pytest.raises(
        CheckpointsFailedError, match=r"(?s)toys:broken failed in evaluate: .*no luck.*ppo_1_steps failed"
    ) as caught:
        pipeline({"env": "CartPole-v1", "policies": policies, "evaluate": {"seeds": [0]}})
    result = caught.value.result
    children = [store().get_run(each.run_id) for each in result.checkpoints]
    assert [each.info.status for each in children] == ["FAILED", "FAILED", "FINISHED"]
    assert children[2].data.metrics["online/return"] == 64
    parent = store().get_run(result.run_id)
    assert parent.info.status == "FAILED"
    assert "no luck" in parent.data.tags["mlflow.note.content"]
    flow_run, tasks, _ = prefect_run(parent)
    assert (flow_run.state_name, tasks["evaluate ppo_1_steps"], tasks["evaluate ppo_2_steps"]) == (
        "Failed",
        "Failed",
        "Completed",
    )


def test_an_env_that_raises_fails_the_run(pipeline, store):
    class Raises(Scripted):
        def step(self, action):
            raise OSError("simulator gone")

    with pytest.raises(rleval.RlevalError, match="simulator gone"):
        pipeline({"name": "raises", "env": Raises, "collect": {"policy": COIN}})
    (run,) = store().search_runs([store().get_experiment_by_name("raises").experiment_id])
    assert (run.info.status, "simulator gone" in run.data.tags["rleval.error"]) == ("FAILED", True)


def test_the_merged_env_is_played_seen_and_logged_and_the_callers_run_is_untouched(pipeline, store, home):
    import mlflow

    def function(context):
        return {
            "length": context.config.env.kwargs["length"],
            "n": len(context.evaluate(duration=5).episodes),
        }

    evaluate = {
        "duration": 2,
        "env": {"kwargs": {"length": 7}},
        "variants": {"rich": {"kwargs": {"reward": 3}}},
    }
    config = rleval.Config(env=LINE, policies=[COIN], evaluate=evaluate | {"function": function})
    pipeline(config)
    mlflow.set_tracking_uri(f"sqlite:///{home / 'mlflow.db'}")
    with mlflow.start_run(experiment_id=store().get_experiment_by_name("rleval").experiment_id) as callers:
        result = pipeline(config)
        assert mlflow.active_run().info.run_id == callers.info.run_id
    mlflow.set_tracking_uri(None)
    assert not store().get_run(callers.info.run_id).data.metrics
    logged = store().get_run(result.checkpoints[0].run_id).data.metrics
    assert [logged[key] for key in ("online/return", "variant/rich/return", "custom/length", "custom/n")] == [
        14,
        21,
        7,
        5,
    ]
    resolved = yaml.safe_load(artifact(store, result.run_id, "config.yaml").read_text())
    assert (resolved["env"]["kwargs"], resolved["evaluate"]["env"]["kwargs"]) == (
        LINE["kwargs"],
        {"length": 7, "reward": 2},
    )


def test_odd_names_long_settings_and_undefined_figures(pipeline, store):
    names = ["cost@1", "cost#1", "time(s)", "../x", "cost", "cost_high", "<script>$\\bad$|", "é" * 200]
    metrics = [
        {"name": name, "function": lambda episode, value=value: value}
        for value, name in enumerate(names, start=2)
    ]
    metrics.append({"name": "huge", "function": lambda episode: float("inf")})
    env = {"id": lambda note: Scripted(), "kwargs": {"note": "x" * 10_000}}
    settings = {
        "name": "odd/name <b>",
        "env": env,
        "metrics": metrics,
        "policies": [COIN | {"name": "<i>{a}$\\x$"}],
    }
    with pytest.warns(rleval.RlevalWarning, match="'huge' is infinite"):
        result = pipeline(settings | {"evaluate": {"duration": 2, "variants": {"../é": {}}}})
    child = store().get_run(result.checkpoints[0].run_id).data
    assert {value for key, value in child.metrics.items() if key.startswith("online/")} >= set(range(2, 10))
    assert (child.metrics["online/cost"], child.metrics["online/cost_high"]) == (6, 6)
    assert "online/huge" not in child.metrics
    assert child.tags["undefined.online/huge"] == "inf"
    assert "x" * 10_000 in artifact(store, result.run_id, "config.yaml").read_text()
    page = Path(result.report).read_text()
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<i>", "<b>"))
    assert (
        json.loads(artifact(store, result.run_id, "result.json").read_text())["checkpoints"][0]["online"][
            "huge"
        ]["mean"]
        is None
    )


def test_online_training_logs_the_metrics_of_each_iteration(pipeline, store):
    train = {
        "algorithm": "ppo",
        "timesteps": 24,
        "checkpoints": 2,
        "hyperparameters": {"n_steps": 12, "batch_size": 12},
    }
    metrics = [{"name": "best", "of": "reward", "reduce": "max"}]
    result = pipeline({"env": LINE, "train": train, "metrics": metrics, "evaluate": {"duration": 2}})
    for key, value in (("train/best", 2), ("train_n/best", 4), ("online/return", 6)):
        assert sorted((each.step, each.value) for each in store().get_metric_history(result.run_id, key)) == [
            (12, value),
            (24, value),
        ]


@pytest.mark.parametrize("trainer", [{"algorithm": "offline_dqn"}, {"function": lambda context: [(1, COIN)]}])
@pytest.mark.slow
def test_with_no_env_and_one_log_for_both_stages_the_estimate_is_warned_of(pipeline, trainer):
    log = DATA / "rllib_json/samplebatch_lines"
    with pytest.warns(rleval.RlevalWarning, match="trained on 27 of these episodes"):
        result = pipeline(
            {"train": trainer | {"dataset": log, "timesteps": 5, "checkpoints": 1}, "ope": {"dataset": log}}
        )
    assert len(result.warnings) == 1


def test_the_tasks_work_in_a_flow_of_ones_own(store):
    from prefect import flow

    from rleval import tasks
    from rleval.flows.launch import prefect_server

    @flow
    def side_by_side():
        policies = [{"source": lambda batch, a=a: [a] * len(batch), "output": "actions"} for a in range(4)]
        env = {"id": "toys:PaysAction", "kwargs": {"action_space": Discrete(4)}}
        with tasks.tracked_run({"env": env, "policies": policies, "evaluate": {"duration": 5}}) as run:
            children = [tasks.register(run, checkpoint) for checkpoint in tasks.find_policies(run)]
            futures = [tasks.evaluate.submit(run, child) for child in children]
            return [
                tasks.conclude(child, future.result())
                for child, future in zip(children, futures, strict=True)
            ]

    with prefect_server():
        results = side_by_side()
    assert [store().get_run(each.run_id).data.metrics["online/return"] for each in results] == [0, 3, 6, 9]


def test_a_training_set_that_a_flow_writes_anew_is_read_anew(tmp_path):
    from prefect import flow

    from rleval import tasks
    from rleval.flows.launch import prefect_server

    logs = [
        rleval.collect(rleval.load_policy(**COIN), "CartPole-v1", duration=5, seed=seed) for seed in (1, 2)
    ]
    judged_on, trained_on = logs[1].save(tmp_path / "log"), tmp_path / "training"

    @flow
    def on(training):
        shutil.rmtree(trained_on, ignore_errors=True)
        training.save(trained_on)
        config = {"policies": [COIN], "ope": {"dataset": judged_on, "estimators": ["wis"]}}
        with tasks.tracked_run(config) as run:
            child = tasks.register(run, replace(tasks.find_policies(run)[0], trained_on=trained_on))
            return tasks.estimate(run, child, judged_on)["wis"]["reason"]

    with prefect_server():
        assert "trained on" not in on(logs[0])
        with pytest.warns(rleval.RlevalWarning, match="trained on 5 of these episodes"):
            on(logs[1])


def chance_of_reaching_the_goal(right, slip, length=8, steps=20):
    forward = right * (1 - slip) + (1 - right) * slip
    moves = np.diag([forward] * length, 1) + np.diag([1 - forward] * (length - 1) + [0], -1)
    moves[0, 0], moves[length, length] = 1 - forward, 1
    return np.linalg.matrix_power(moves, steps)[0, length]


@pytest.mark.slow
def test_example_sparse_reward_on_eight_workers(pipeline):
    result = pipeline(ROOT / "examples/sparse_reward/rleval.yaml")
    for checkpoint, right in zip(result.checkpoints, (0.6, 0.9), strict=True):
        for rows, slip in ((checkpoint.online, 0.2), (checkpoint.variants["icy"], 0.4)):
            share = rows["reached_goal"]
            assert (share["n"], share["mean"]) == (1000, pytest.approx(rows["return"]["mean"] / 10))
            assert (
                stats.binomtest(
                    round(1000 * share["mean"]), 1000, chance_of_reaching_the_goal(right, slip)
                ).pvalue
                > 0.001
            )


def test_example_custom_storage(pipeline, store):
    result = pipeline(ROOT / "examples/custom_storage/rleval.yaml")
    stored = rleval.read_dataset(artifact(store, result.run_id, "datasets/collected"), format="contacts:read")
    assert stored[0].infos[-1]["contact"].speed == pytest.approx(abs(stored[0].observations[-1, 3]))
    assert result.checkpoints[0].ope["wis"]["value"] == pytest.approx(
        result.behaviour["discounted_return"]["mean"]
    )


def test_example_custom_evaluation(pipeline):
    (checkpoint,) = pipeline(ROOT / "examples/custom_evaluation/rleval.yaml").checkpoints
    assert (checkpoint.custom["gravity"], set(checkpoint.custom)) == (
        10,
        {"gravity", "return_lost", "worst_tenth"},
    )
    assert checkpoint.online["steps_to_top"]["n"] > 45


def test_example_custom_trainer(pipeline):
    result = pipeline(ROOT / "examples/custom_trainer/rleval.yaml")
    assert [each.step for each in result.checkpoints] == [2000, 4000, 6000]
    assert result.checkpoints[-1].online["return"]["mean"] > 100


def test_a_secret_that_an_env_repeats_in_its_error_reaches_neither_store(pipeline, store, home):
    secret = "-".join(["open", "sesame"])

    def env(headers):
        raise ConnectionError(f"{headers} refused at postgresql://me:{secret[::-1]}@db/x")

    settings = {
        "env": {"id": env, "kwargs": {"headers": {"Authorization": secret}}},
        "policies": [COIN],
        "evaluate": {},
    }
    with pytest.raises(
        CheckpointsFailedError, match=r"'\*\*\*'} refused at postgresql://me:\*\*\*@db"
    ) as caught:
        pipeline(settings)
    prefect_run(store().get_run(caught.value.result.run_id))
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert (stored.count(secret.encode()), stored.count(secret[::-1].encode())) == (0, 0)
