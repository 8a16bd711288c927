import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
import yaml
from mlflow import MlflowClient
from toys import DATA, fixed, reference

import rleval
from rleval.report.cells import with_interval

COIN = {"source": "toys:coin", "output": "probs"}


def loaded_by(code):
    heavy = "{'prefect', 'mlflow', 'torch', 'pandas', 'numpy'}"
    script = f"import sys\n{code}\nprint(*sorted({heavy} & set(sys.modules)))"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()


def test_each_step_imports_only_what_it_needs():
    assert loaded_by("import rleval.cli.app") == []
    assert loaded_by("import rleval; rleval.evaluate, rleval.estimate") == ["numpy", "pandas"]
    assert loaded_by("import rleval.cli.terminal, rleval.config") == ["numpy"]


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_bad_config_exits_2_with_every_mistake_before_anything_starts(cli, write_config, tmp_path, command):
    config = write_config(env="CartPole-v1", policies=[COIN], evaluate={"unit": "episode"})
    done = cli(command, config, "--set", "gama=1", RLEVAL_HOME=tmp_path / "home", PREFECT_HOME=None)
    assert (done.returncode, done.stdout) == (2, "")
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == ["gama", "evaluate.unit"]
    assert not (tmp_path / "home").exists()


def test_a_bad_config_in_python_starts_nothing(tmp_path, monkeypatch):
    from rleval.flows import pipeline

    monkeypatch.setenv("RLEVAL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PREFECT_HOME")
    with pytest.raises(rleval.ConfigError, match="gama"):
        pipeline({"gama": 1})
    assert not (tmp_path / "home").exists()


def test_init_writes_a_config_that_checks_and_never_replaces_one(cli, tmp_path):
    assert cli("init", "new").returncode == 0
    resolved = yaml.safe_load(cli("check", "new/rleval.yaml", "--set", "evaluate.duration=7").stdout)
    assert (resolved["evaluate"]["duration"], resolved["ope"]["mode"], resolved["execution"]["workers"]) == (
        7,
        "sample",
        1,
    )
    (tmp_path / "new/rleval.yaml").write_text("mine")
    assert cli("init", "new").returncode == 2
    assert (tmp_path / "new/rleval.yaml").read_text() == "mine"


def test_inspect(cli):
    expected = reference("rllib_json/cartpole_infos/expected.json")
    found = json.loads(cli("inspect", DATA / "rllib_json/cartpole_infos", "--json").stdout)
    assert (found["episodes"], found["fragments"], found["steps"]) == (56, 1, 1197)
    assert found["metrics"]["return"]["mean"] == expected["mean_return"]
    assert "pole.angle" in cli("inspect", DATA / "rllib_json/cartpole_infos").stdout
    refused = cli("inspect", DATA / "README.md")
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)


@pytest.mark.slow
def test_run_on_a_model_and_a_log_from_other_tools(cli, write_config, tmp_path):
    (tmp_path / "noisy.py").write_text("from toys import oracle_target\nprint('chatter')")
    config = write_config(
        env="CartPole-v1",
        policies=[DATA / "sb3/ppo_cartpole/model.zip", {"source": "noisy:oracle_target", "output": "probs"}],
        evaluate={"seeds": list(range(20))},
        ope={
            "dataset": {"path": DATA / "oracle"},
            "mode": "sample",
            "estimators": ["is", "wis", "pdis", "wpdis"],
        },
    )
    done = cli("run", config, "--json", "--set", "execution.workers=2")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    model, target = result["checkpoints"]
    assert result["outcome"] is None
    client = MlflowClient(result["tracking_uri"])
    played = rleval.read_dataset(client.download_artifacts(model["run_id"], "datasets/online"))
    assert (
        list(played.episodes["return"]) == reference("sb3/ppo_cartpole/probe.json")["deterministic_returns"]
    )
    exact = reference("oracle/oracle.json")["float64"]
    assert {name: row["value"] for name, row in target["ope"].items()} == pytest.approx(
        {
            "is": exact["trajectory_is"],
            "wis": exact["trajectory_wis"],
            "pdis": exact["per_decision_is"],
            "wpdis": exact["per_decision_wis"],
        },
        rel=1e-12,
    )
    assert "evaluate model: 20/20 episodes" in done.stderr
    assert "Warning: The log's episodes were cut at 100 steps" in done.stderr


@pytest.mark.slow
def test_a_failed_checkpoint_exits_1_and_the_rest_is_shown(cli, write_config):
    done = cli(
        "run",
        write_config(env="toys:Scripted", policies=[COIN, COIN | {"source": "toys:broken"}], evaluate={}),
    )
    assert done.returncode == 1
    assert "3.00 [no interval]" in done.stdout
    assert "they count as one" in done.stderr
    assert "workflowType=machine_learning" in done.stdout
    assert "toys:broken failed in evaluate" in done.stderr
    assert "Traceback" not in done.stderr
    assert "RLEVAL_TRACEBACK=1" in done.stderr


@pytest.mark.slow
def test_code_that_exits_with_0_does_not_pass_for_a_good_night(cli, write_config, tmp_path):
    (tmp_path / "quitter.py").write_text("import sys\ndef act(batch):\n    sys.exit(0)")
    policy = {"source": "quitter:act", "output": "actions"}
    done = cli("run", write_config(env="toys:Scripted", policies=[policy], evaluate={}))
    assert (done.returncode, "called sys.exit(0)" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("figures", "shown"),
    [
        ((103.14, 101.7, 104.5), "103.1 [101.7, 104.5]"),
        ((20, 20 - 1e-14, 20 + 1e-14), "20.0 [20.0, 20.0]"),
        ((1234.2, 1234.1, 1234.3), "1234.2 [1234.1, 1234.3]"),
        ((0.9998, 0.9989, 0.99996), "0.9998 [0.9989, 1.0000]"),
        ((12.0, 0.02, 23.98), "12.00 [0.02, 23.98]"),
        ((0, 0, 0.037), "0.000 [0.000, 0.037]"),
    ],
)
def test_rounding_hides_no_width_no_sign_and_no_rare_failure(figures, shown):
    assert with_interval(dict(zip(("mean", "low", "high"), figures, strict=True))) == shown


@pytest.mark.slow
def test_compare_takes_metrics_and_gamma_from_a_config(cli, write_config, tmp_path):
    played = rleval.collect(fixed([0.5, 0.5]), "CartPole-v1", duration=20)
    played.save(tmp_path / "log")
    lengths = played.episodes["length"]
    long = {"name": "long", "of": "reward", "at_least": 20}
    config = write_config(env="CartPole-v1", gamma=0.9, collect={"policy": COIN}, metrics=[long])

    def compared(metric):
        return json.loads(
            cli("compare", "log", "log", "--metric", metric, "--config", config, "--json").stdout
        )

    assert compared("long")["candidate"] == (lengths >= 20).mean()
    found = compared("discounted_return")
    assert (found["candidate"], found["gamma"]) == (pytest.approx((10 * (1 - 0.9**lengths)).mean()), 0.9)
    assert "gamma 0.99" in cli("compare", "log", "log", "--metric", "discounted_return").stdout
    assert "add --config" in cli("compare", "log", "log", "--metric", "long").stderr
    assert "is a policy" in cli("compare", "new.zip", "old.zip").stderr


@pytest.mark.slow
def test_replay_finds_the_worst_collected_episode(cli, pipeline):
    run_id = pipeline({"env": "CartPole-v1", "collect": {"policy": COIN, "duration": 10}}).run_id
    shortest = rleval.read_dataset(f"runs:/{run_id}").episodes["length"].min()
    assert f"in {shortest} steps" in cli("replay", run_id, "--dataset", "collected").stdout
    assert "Name one of: datasets/collected" in cli("replay", run_id).stderr


@pytest.mark.slow
def test_replay_finds_the_env_of_a_project_that_has_moved(cli, pipeline, tmp_path):
    (old := tmp_path / "old").mkdir()
    (old / "moved_env.py").write_text("from toys import PaysAction\nclass Env(PaysAction): pass")
    config = {"env": "moved_env:Env", "code_paths": [str(old)], "collect": {"policy": COIN, "duration": 1}}
    run_id = pipeline(config).run_id
    shutil.move(old / "moved_env.py", tmp_path)
    shutil.rmtree(old)
    assert "It went exactly as stored." in cli("replay", run_id, "--dataset", "collected").stdout


@pytest.mark.slow
def test_replay_finds_a_dataset_of_a_night_in_its_best_checkpoint(cli, pipeline):
    """Three steps of action 1 earn 3."""
    policies = [{"source": f"toys:always_{each}", "output": "actions"} for each in ("zero", "one")]
    night = pipeline({"env": "toys:PaysAction", "policies": policies, "evaluate": {"duration": 2}}).run_id
    shown = cli("replay", night, "--dataset", "online").stdout
    assert ("best checkpoint is toys:always_one" in shown, "return 3.00 in 3 steps" in shown) == (True, True)
    assert "Did you mean 'online'?" in cli("replay", night, "--dataset", "onlin").stderr


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_every_child_and_the_runs_are_closed(cli, write_config, tmp_path, store, how):
    (tmp_path / "stuck.py").write_text(
        "import pathlib, time\ndef act(batch):\n    pathlib.Path('started').touch()\n    time.sleep(600)"
    )
    policies = [{"source": "stuck:act", "output": "actions"}]
    config = write_config(
        name=how.name, env="CartPole-v1", policies=policies, evaluate={}, execution={"workers": 2}
    )
    process = cli("run", config, wait=False)
    try:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.2)
        process.send_signal(how)
        process.communicate(timeout=60)  # Returns only once no child holds the pipes open.
    finally:
        process.kill()
    if how == signal.SIGKILL:
        assert cli("run", write_config(env="toys:Scripted", collect={"policy": COIN})).returncode == 0
    runs = store().search_runs([store().get_experiment_by_name(how.name).experiment_id])
    assert [run.info.status for run in runs] == ["KILLED", "KILLED"]


@pytest.mark.slow
def test_four_processes_start_together_on_a_new_home(cli, write_config, tmp_path):
    config = write_config(env="toys:Scripted", collect={"policy": COIN, "duration": 2})
    fresh = {"RLEVAL_HOME": tmp_path / "new home", "PREFECT_HOME": None}
    processes = [cli("run", config, "--json", wait=False, **fresh) for _ in range(4)]
    outputs = [process.communicate(timeout=400) for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    results = [json.loads(output) for output, _ in outputs]
    (experiment,) = {result["experiment_id"] for result in results}
    assert [
        run.info.status for run in MlflowClient(results[0]["tracking_uri"]).search_runs([experiment])
    ] == ["FINISHED"] * 4


@pytest.mark.slow
def test_an_escape_character_in_a_checkpoints_name_stays_text(cli, write_config, tmp_path):
    model = (DATA / "sb3/ppo_cartpole/model.zip").read_bytes()
    for name, content in {"whole": model, "half": model[:999], "damaged": b"no zip at all" * 99}.items():
        (tmp_path / f"{name}\x1b[2J.zip").write_bytes(content)
    done = cli("run", write_config(env="CartPole-v1", policies=["*.zip"], evaluate={"duration": 1}))
    assert "\x1b" not in done.stdout + done.stderr
    assert ("whole\\x1b[2J" in done.stdout, "half\\x1b[2J" in done.stderr) == (True, True)
