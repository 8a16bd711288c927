"""Runs that go on from where an unfinished one stopped, and clearing their working files away."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import mlflow
import pytest
from toys import DATA, SUPPORT

import rleval
from rleval.policies import pickled
from rleval.results import CheckpointsFailedError
from rleval.resume import journal, surroundings
from rleval.tracking import history, registry
from rleval.usercode import references


class Cut(Exception):
    pass


class Night:
    def __init__(self, pipeline, folder, name, monkeypatch):
        self.pipeline, self.folder, self.name, self.monkeypatch = pipeline, folder, name, monkeypatch
        self.settings = {
            "name": name,
            "code_paths": [str(folder)],
            "env": "mishaps:Walk",
            "collect": {"policy": "mishaps:coin", "duration": 8},
            "train": {"function": "mishaps:train", "hyperparameters": {"shares": [0.4, 0.6]}},
            "evaluate": {"duration": 8, "mode": "sample"},
            "ope": {"estimators": ["wis"]},
            "execution": {"block_size": 4, "retries": 0},
        }

    def __call__(self, resume=False, limit=None, **changes):
        """With a limit, the env fails once it has started so many episodes."""
        for note in ("resets", "trainings"):
            (self.folder / note).write_text("")
        (self.folder / "limit").unlink(missing_ok=True)
        if limit is not None:
            (self.folder / "limit").write_text(str(limit))
        return self.pipeline(self.settings | changes, resume=resume)

    def cut_short(self, owner, name, *, after=False, **options):
        """A run that fails at a call of our own code, just before or just after it."""
        original = getattr(owner, name)

        def cut(*arguments, **keywords):
            if after:
                original(*arguments, **keywords)
            raise Cut

        with self.monkeypatch.context() as patch:
            patch.setattr(owner, name, cut)
            with pytest.raises((Cut, CheckpointsFailedError)):
                self(**options)

    def unfinished(self, **options):
        self.cut_short(rleval.tasks, "report", **options)

    @property
    def work(self):
        """The episodes started, with one more for each test of the env's seeding, and the trainings."""
        resets, trainings = ((self.folder / note).read_text() for note in ("resets", "trainings"))
        return resets.count("\n"), len(trainings)

    def save_policy(self, name, share):
        pickled.save(references.resolve("mishaps:leaning")(share), self.folder / f"{name}.policy")
        return str(self.folder / f"{name}.policy")


@pytest.fixture
def night(pipeline, tmp_path, request, monkeypatch):
    shutil.copy(SUPPORT / "mishaps.py", tmp_path)
    monkeypatch.setenv("MISHAPS_IN", str(tmp_path))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield Night(pipeline, tmp_path, request.node.name, monkeypatch)
    sys.modules.pop("mishaps", None)


def figures(result):
    shown = result.to_json()
    return shown["behaviour"], shown["warnings"], [each | {"run_id": None} for each in shown["checkpoints"]]


def logged(client, result):
    """All that a run and its children hold in MLflow."""

    def artifacts(run_id, folder=None):
        found = client.list_artifacts(run_id, folder)
        return [
            name for each in found for name in (artifacts(run_id, each.path) if each.is_dir else [each.path])
        ]

    runs = [client.get_run(each.run_id) for each in (result, *result.checkpoints)]
    return [
        (
            run.info.status,
            {
                key: [each.value for each in client.get_metric_history(run.info.run_id, key)]
                for key in run.data.metrics
            },
            sorted(run.data.params),
            sorted((each.dataset.name, each.dataset.digest) for each in run.inputs.dataset_inputs),
            artifacts(run.info.run_id),
        )
        for run in runs
    ]


def test_a_resumed_run_does_only_what_was_left_and_leaves_the_record_of_an_undisturbed_one(night, store):
    undisturbed = night()
    assert night.work == (3 * (8 + 1), 1)
    with pytest.raises(CheckpointsFailedError) as failed:
        night(limit=9 + 9 + 5)
    resumed = night(resume=True)
    assert night.work == (4, 0)
    assert figures(resumed) == figures(undisturbed)
    assert logged(store(), resumed) == logged(store(), undisturbed)
    assert store().get_run(resumed.run_id).data.tags[history.RESUMES] == failed.value.result.run_id
    assert not [each for _, each in journal.manifests() if resumed.run_id in each.runs]


@pytest.mark.slow
def test_only_a_run_that_is_told_to_resumes_and_only_what_is_unfinished(night):
    night.settings |= {"train": False, "evaluate": False, "ope": False}
    night.unfinished()
    night()
    assert night.work == (9, 0)
    night(resume=True)
    assert night.work == (9, 0)


@pytest.mark.slow
def test_a_changed_setting_is_never_served_but_spares_the_stages_before_it(night):
    night.unfinished()
    night.unfinished(resume=True, execution={"block_size": 4, "retries": 1})
    assert night.work == (0, 0)
    night.unfinished(resume=True, seed=5)
    assert night.work == (27, 1)
    result = night(resume=True, ope={"estimators": ["is"]})
    assert (night.work, list(result.checkpoints[0].ope)) == ((0, 0), ["is"])


@pytest.mark.slow
def test_a_changed_policy_file_or_log_is_never_served(night):
    def log(worth):
        (night.folder / "log.csv").write_text(
            "obs_0,obs_1,action,reward,action_prob\n" + f"0,0,1,{worth},1\n" * 4
        )

    policies = [night.save_policy("a", 0.0), night.save_policy("b", 0.0)]
    ope = {"dataset": str(night.folder / "log.csv"), "estimators": ["is"], "horizon": 1}
    night.settings |= {"collect": False, "train": False, "policies": policies, "ope": ope}
    night.save_policy("a", 1.0)
    log(1)
    night.unfinished()
    night.save_policy("b", 1.0)
    log(7)
    result = night(resume=True)
    assert night.work == (2 * 9, 0)  # Only b plays: to be evaluated, and for the backtest at horizon 1.
    assert [each.online["return"]["mean"] for each in result.checkpoints] == pytest.approx([10, 10], abs=1)
    assert [each.ope["is"]["value"] for each in result.checkpoints] == [7, 7]


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["prices.txt", "mishaps.py", "listed.bin"])
def test_changed_code_or_data_is_never_served(night, changed):
    (night.folder / "prices.txt").write_text("1")
    (listed := night.folder / "data").mkdir()
    (listed / "listed.bin").write_text("1")
    night.settings["env"] = {"id": "mishaps:Walk", "kwargs": {"prices": str(night.folder / "prices.txt")}}
    night.settings["execution"] |= {"files": [str(listed)]}
    night.settings |= {"ope": False, "collect": False}
    night.unfinished()
    with next(night.folder.rglob(changed)).open("a") as file:
        file.write("0")
    night.unfinished(resume=True)
    assert night.work == (18, 1)


@pytest.mark.slow
def test_a_changed_file_in_a_folder_that_the_settings_or_the_code_name_is_never_served(night):
    for name in ("levels", "maps"):
        (night.folder / name).mkdir()
        (night.folder / name / "1").write_text("1")
    (night.folder / "foldered.py").write_text(
        "from pathlib import Path\nimport toys\n"
        "def make(levels):\n"
        "    files = [*Path(levels).iterdir(), *(Path(__file__).parent / 'maps').iterdir()]\n"
        "    return toys.Scripted([sum(float(each.read_text()) for each in files)])"
    )
    night.settings |= {"ope": False, "collect": False, "train": False, "policies": ["mishaps:coin"]}
    night.settings["env"] = {"id": "foldered:make", "kwargs": {"levels": str(night.folder / "levels")}}
    for name, value, total in (("levels", 10, 10 + 1), ("maps", 200, 10 + 200)):
        night.unfinished()
        (night.folder / name / "1").write_text(str(value))
        assert night(resume=True).checkpoints[0].online["return"]["mean"] == total
    night.unfinished()
    (night.folder / "levels/2").write_text("3000")
    with pytest.warns(rleval.RlevalWarning, match="levels has gained or lost files"):
        night(resume=True)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("price list.txt", 'Path(HERE) / "price list.txt"'),
        ("prices.txt", 'f"{HERE}/prices.txt"'),
        ("prices.txt", 'HERE + "/prices.txt"'),
        ("prices.txt", '"%s/prices.txt" % HERE'),
    ],
)
def test_a_file_is_watched_however_the_code_spells_its_path(tmp_path, monkeypatch, name, written):
    (tmp_path / name).write_text("1")
    (tmp_path / "shop.py").write_text(f"from pathlib import Path\nHERE = 'here'\nPRICES = {written}")
    monkeypatch.syspath_prepend(tmp_path)
    references.import_module("shop")
    config = rleval.load_config({"env": "CartPole-v1", "collect": {"policy": "mishaps:coin"}})
    found, _ = surroundings.survey(config, {}, set())
    del sys.modules["shop"]
    assert str(tmp_path / name) in found


@pytest.mark.slow
def test_a_stage_whose_files_are_damaged_is_done_again(night, home):
    night.unfinished()
    (run_id,) = journal.manifests()[0][1].runs
    next((home / "runs" / run_id / "evaluations").rglob("online.parquet")).write_bytes(b"")
    night.unfinished(resume=True)
    assert night.work == (9, 0)


@pytest.fixture
def gated(night):
    """A weak champion, and two new checkpoints that both beat it."""
    pattern = {"source": str(night.folder / "*.policy"), "select": "new"}
    night.settings |= {"collect": False, "train": False, "ope": False, "policies": [pattern]}
    night.settings["gate"] = {"max_episodes": 16}
    night.save_policy("weak", 0.1)
    assert night().outcome == "first"
    night.save_policy("good", 0.7)
    night.save_policy("great", 0.95)
    return night


def versions(store, name):
    return sorted(int(each.version) for each in store().search_model_versions() if each.name == name)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["match", "register", "crown", "remember", "finish"])
def test_a_gate_that_is_cut_short_keeps_its_seed_and_promotes_once(gated, store, moment):
    match moment:
        case "match":
            with pytest.raises(CheckpointsFailedError, match="The gate failed"):
                gated(limit=18 + 11 + 9)
        case "register" | "crown":
            gated.cut_short(registry, moment, after=True)
        case "remember":
            gated.cut_short(rleval.tasks, moment, after=True)
        case "finish":
            gated.cut_short(journal.Journal, moment)
    result = gated(resume=True)
    assert (result.outcome, result.best, result.gate.champion, result.gate.promoted) == (
        "better",
        "great",
        "1",
        "2",
    )
    assert (versions(store, gated.name), registry.champion(gated.name).number) == ([1, 2], "2")
    earlier = store().get_run(store().get_run(result.run_id).data.tags[history.RESUMES])
    assert earlier.data.tags["gate.seed"] == str(result.gate.seed)
    assert gated.work[0] == (8 + 17 + 11 if moment == "match" else 0)
    if moment == "remember":
        assert gated().checkpoints == []


@pytest.mark.slow
def test_retrying_a_regression_repeats_it(gated):
    from prefect import flow

    from rleval.flows.launch import prefect_server
    from rleval.flows.stages import run_stages

    verdicts = []

    @flow(retries=1)
    def retried():
        worse = gated.settings | {"policies": [gated.save_policy("poor", 0.2)]}
        verdicts.append(run_stages(worse, {}).data.result.gate)
        if len(verdicts) == 1:
            raise Cut

    gated()
    with prefect_server():
        retried()
    assert (verdicts[0].outcome, verdicts[1]) == ("regressed", verdicts[0])


@pytest.mark.slow
def test_a_resumed_run_does_not_undo_a_rollback(gated, store):
    gated.unfinished()
    registry.promote_by_hand(gated.name, number=None, run_id=None)
    assert gated(resume=True).outcome == "unchanged"
    assert (versions(store, gated.name), registry.champion(gated.name).number) == ([1, 2], "1")


@pytest.mark.slow
def test_a_saved_policy_has_one_fingerprint_in_every_process(tmp_path):
    models = [DATA / "sb3/ppo_cartpole_vecnormalize", DATA / "sb3/sac_pendulum", DATA / "formats/frozen_v1"]
    copies = [shutil.copytree(each, tmp_path / each.name) for each in models]
    with rleval.rollout.shared_workers(2) as workers:
        there = list(workers.map(lambda path: pickled.fingerprint(rleval.load_policy(path)), copies))
    assert there == [pickled.fingerprint(rleval.load_policy(each)) for each in models]


def aged(folder, days):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "file").write_bytes(bytes(1000))
    for path in (folder, *folder.iterdir()):
        os.utime(path, (time.time() - days * 86_400,) * 2)
    return folder


def test_clean_goes_by_age_and_spares_live_and_resumable_runs(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("RLEVAL_HOME", str(tmp_path))
    old, new, live, resumable = (
        aged(tmp_path / "runs" / (c * 32), d) for c, d in zip("abcd", (20, 5, 20, 20), strict=True)
    )
    draft = aged(tmp_path / "artifacts/night/run/artifacts/datasets/.writing-x", 20)
    others = [aged(tmp_path / "artifacts" / ("a" * 32), 400), aged(tmp_path / "runs/mine", 400)]
    with journal.opened("", resume=False) as abandoned:
        abandoned.update(runs={old.name: ""})
        aged(abandoned.folder, 20)
    with journal.opened("", resume=False) as recent:
        recent.update(runs={resumable.name: ""})
    with journal.opened("", resume=False) as held:
        held.update(runs={live.name: ""})
        aged(held.folder, 20)
        assert ("files of 1 run older than 14 days" in cli("clean", "--dry-run").stdout, old.exists()) == (
            True,
            True,
        )
        assert cli("clean").returncode == 0
    assert [each.exists() for each in (old, draft, abandoned.folder)] == [False] * 3
    assert all(each.exists() for each in (new, live, resumable, held.folder, recent.folder, *others))


@pytest.mark.slow
def test_after_cleaning_everything_the_champion_and_the_record_still_work(gated, cli, store):
    result = gated()
    assert cli("clean", "--older-than", "0").returncode == 0
    assert not Path(result.report).exists()
    assert cli("replay", result.run_id).returncode == 0
    (used,) = store().get_run(result.checkpoints[0].run_id).inputs.dataset_inputs
    source = json.loads(used.dataset.source)["uri"]
    copy = mlflow.artifacts.download_artifacts(source, tracking_uri=store().tracking_uri)
    assert rleval.read_dataset(copy).digest == used.dataset.digest
    gated.save_policy("middling", 0.95 - 1e-9)
    assert gated().gate.champion == "2"
