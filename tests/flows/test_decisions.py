"""A night's verdict survives kills, retries and races. The checkpoint `aK` earns K / 10."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from threading import Barrier

import pytest
from mlflow import MlflowClient
from prefect import flow, settings
from prefect.server.api.server import SubprocessASGIServer
from servers import environment
from toys import SUPPORT

import rleval
from rleval import tasks
from rleval.flows.launch import prefect_server
from rleval.flows.stages import run_stages
from rleval.policies import pickled
from rleval.results import BadNewsError
from rleval.stages import online
from rleval.tracking import history, registry

pytestmark = pytest.mark.slow

STRIDE = 1 if "RLEVAL_KILLS" in os.environ else 7
"""A kill costs two nights, so only `make test-faults` tries every write."""


class Cut(BaseException):
    pass


class Nights:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        self.config = {
            "name": name,
            "code_paths": [str(folder)],
            "env": {"id": "toys:PaysAmount", "kwargs": {"rewards": [0]}},
            "policies": [{"source": str(folder / "*.policy"), "select": "new"}],
            "evaluate": {"duration": 2},
            "gate": {"max_episodes": 4},
        }

    def add(self, *amounts):
        for amount in amounts:
            policy = rleval.load_policy(lambda batch, a=amount / 10: [[a]] * len(batch), output="actions")
            pickled.save(policy, self.folder / f"a{amount}.policy")

    def run(self, **changes):
        try:
            return rleval.flows.pipeline(self.config | changes)
        except BadNewsError as error:
            return error.result

    def die_after(self, owner, name):
        original = getattr(owner, name)

        def cut(*arguments):
            original(*arguments)
            raise Cut

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, cut)
            with pytest.raises(Cut):
                self.run()

    def record(self, client):
        """The outcomes that MLflow holds, each version's checkpoint, the champion, and what has been seen."""
        runs = client.search_runs(
            [client.get_experiment_by_name(self.name).experiment_id], order_by=["start_time"]
        )
        versions = sorted(
            client.search_model_versions(f"name = '{self.name}'"), key=lambda each: int(each.version)
        )
        for run in runs:
            if history.PARENT not in run.data.tags:
                assert run.info.run_name.split()[0] == run.data.tags.get("outcome", "killed")
        return {
            "outcomes": [
                tags["outcome"]
                for run in runs
                if (tags := run.data.tags).get("outcome", "unchanged") != "unchanged"
            ],
            "versions": [each.tags[registry.CHECKPOINT] for each in versions],
            "champion": client.get_model_version_by_alias(self.name, "champion").tags[registry.CHECKPOINT],
            "seen": {run.info.run_name for run in runs if history.SEEN in run.data.tags},
        }


@pytest.fixture
def nights(tmp_path, request):
    made = Nights(tmp_path, request.node.name)
    made.add(10)
    assert made.run().outcome == "first"
    return made


@pytest.mark.parametrize(("new", "outcome"), [((30, 20), "better"), ((5,), "regressed")])
def test_killed_after_any_one_write_the_next_run_ends_as_an_undisturbed_night(tmp_path, new, outcome):
    nights, home, saved = Nights(tmp_path, "killed"), tmp_path / "home", tmp_path / "saved"
    with prefect_server():
        api = settings.get_current_settings().api.url or SubprocessASGIServer().api_url
    killer = subprocess.Popen(
        [sys.executable, SUPPORT / "killer.py", tmp_path / "answer"],
        env=environment(home, PREFECT_API_URL=api),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def night(moment=0):
        print(json.dumps([nights.config, moment]), file=killer.stdin, flush=True)
        return json.loads(killer.stdout.readline())

    def record(moment):
        copy = shutil.copy(home / "mlflow.db", tmp_path / f"{moment}.db")
        client = MlflowClient(f"sqlite:///{copy}", f"sqlite:///{copy}")
        champion = client.get_model_version_by_alias(nights.name, "champion")
        (night,) = client.search_runs(["1"], f"tags.promoted = '{champion.version}' and tags.outcome != ''")
        assert f"/runs/{night.info.run_id}/artifacts/report.html" in champion.description
        return nights.record(client)

    with killer, closing(killer.stdin):
        nights.add(10)
        assert night()[0] == "first"
        nights.add(*new)
        shutil.copytree(home, saved)
        calm, writes = night()
        versions = ["a10", "a30"] if outcome == "better" else ["a10"]
        expected = {
            "outcomes": ["first", outcome],
            "versions": versions,
            "champion": versions[-1],
            "seen": {f"a{amount}" for amount in (10, *new)},
        }
        assert (calm, record(0)) == (outcome, expected)
        for moment, write in enumerate(writes, start=1):
            if (len(writes) - 1 - moment) % STRIDE and moment < len(writes):
                continue
            shutil.rmtree(home)
            shutil.copytree(saved, home)
            assert night(moment)[0] == "killed"
            again = "unchanged" if moment == len(writes) else outcome  # The last write ends the night.
            assert (night()[0], record(moment)) == (again, expected), f"write {moment}, {write}"


def test_retrying_a_regression_repeats_it_whatever_later_nights_did(nights):
    results = []

    @flow(retries=1)
    def retried():
        results.append(run_stages(nights.config, {}).data.result)
        if len(results) == 1:
            nights.add(30)
            assert ThreadPoolExecutor().submit(nights.run).result().outcome == "better"
            nights.add(40)
            raise RuntimeError("Retry")

    nights.add(5)
    with prefect_server():
        retried()
    first, second = results
    assert (first.outcome, second.gate, [each.name for each in second.checkpoints]) == (
        "regressed",
        first.gate,
        ["a5"],
    )
    assert nights.run().best == "a40"


@pytest.mark.parametrize(
    ("new", "moment", "earlier", "versions"),
    [
        ((30, 20), (registry, "register"), "better", ["a10", "a30", "a40"]),
        ((5,), (tasks, "gate"), "regressed", ["a10", "a40"]),
    ],
)
def test_a_night_with_a_new_checkpoint_first_finishes_the_one_that_died(
    nights, store, new, moment, earlier, versions
):
    nights.add(*new)
    nights.die_after(*moment)
    nights.add(40)
    with pytest.warns(rleval.RlevalWarning, match=f"An earlier night's verdict was {earlier}"):
        assert nights.run().best == "a40"
    found = nights.record(store())
    assert (found["outcomes"], found["versions"]) == (["first", earlier, "better"], versions)
    assert nights.run().checkpoints == []
    for number in range(1, len(versions) + 1):
        assert f"promoted to version {number}" in store().get_model_version(nights.name, number).description


@pytest.mark.parametrize(("gate", "gains"), [({"margin": 0.5}, [3 - 1]), ({"direction": "min"}, [])])
def test_a_promotion_stands_after_a_change_of_settings_but_its_old_figures_are_not_served(
    nights, store, gate, gains
):
    nights.add(30, 20)
    nights.die_after(registry, "crown")
    found = nights.run(gate={"max_episodes": 4} | gate).gate
    assert (found.outcome, found.candidate, found.promoted) == ("better", "a30", "2")
    assert [(each["difference"], each["margin"]) for each in found.verdicts] == [
        (gain, 0.5) for gain in gains
    ]
    assert ("it is `regressed`" in found.reason) == (not gains)
    assert nights.record(store())["outcomes"] == ["first", "better"]


def test_a_promotion_is_not_finished_against_a_champion_that_was_chosen_since(nights, store):
    nights.add(50)
    by_hand = nights.run(gate={"max_episodes": 4, "promote": False}).checkpoints[0].run_id
    (nights.folder / "a50.policy").unlink()
    nights.add(30)
    nights.die_after(registry, "register")
    registry.promote_by_hand(nights.name, number=None, run_id=by_hand)
    with pytest.warns(rleval.RlevalWarning, match="cannot be finished"):
        assert nights.run().outcome == "regressed"
    assert nights.record(store())["champion"] == "a50"
    assert (
        store().get_model_version_by_alias(nights.name, "champion").description.startswith("Promoted by hand")
    )


def test_a_loser_that_failed_once_does_not_regress_against_the_winner_of_its_night(nights, monkeypatch):
    def flaky(config, policy, folder, evaluate=online.evaluate):
        if policy.name == "a20":
            raise rleval.InputError("Not now.")
        return evaluate(config, policy, folder)

    nights.add(30, 20)
    with monkeypatch.context() as patch:
        patch.setattr(online, "evaluate", flaky)
        assert len(nights.run().failures) == 1
    resumed = rleval.flows.pipeline(nights.config, resume=True)
    assert (resumed.outcome, resumed.best, nights.run().outcome) == ("better", "a30", "unchanged")


def test_the_losers_of_a_promotion_are_not_judged_again_by_a_run_that_lacks_its_journal(nights, home):
    nights.add(30, 20)
    nights.die_after(registry, "crown")
    shutil.rmtree(home / "resume")
    assert nights.run().outcome == "unchanged"


def test_the_retry_of_an_older_night_does_not_swallow_the_regression_of_one_that_died(nights):
    found = []

    @flow(retries=1)
    def retried():
        if not found:
            found.append("failed")
            with suppress(OSError), tasks.tracked_run(nights.config):
                raise OSError
            nights.add(5)
            ThreadPoolExecutor().submit(nights.die_after, tasks, "gate").result()
            raise RuntimeError("Retry")
        found.append(run_stages(nights.config, {}).name)

    with prefect_server():
        retried()
    assert found == ["failed", "Regressed"]


def test_of_two_nights_at_once_both_evaluate_and_one_promotes(nights, store, monkeypatch):
    def together(task):
        barrier = Barrier(2, timeout=120)
        return lambda *arguments: (barrier.wait(), task(*arguments))[1]

    nights.add(30, 20, 25)
    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        for name in ("evaluate", "gate"):
            patch.setattr(tasks, name, together(getattr(tasks, name)))
        results = list(pool.map(lambda _: nights.run(), range(2)))
    assert sorted((each.outcome, len(each.checkpoints), each.failures) for each in results) == [
        ("better", 3, []),
        ("unchanged", 3, []),
    ]
    assert (nights.record(store())["versions"], nights.run().outcome) == (["a10", "a30"], "unchanged")


@pytest.mark.parametrize(
    ("theirs", "outcome", "gains", "versions"),
    [
        ((30, 20), "unchanged", [], ["a10", "a30"]),
        ((25,), "better", [3 - 2.5], ["a10", "a25", "a30"]),
        ((40,), "regressed", [3 - 4], ["a10", "a40"]),
    ],
)
def test_a_night_that_another_machine_overtakes_is_judged_against_the_new_champion(
    nights, store, tmp_path, monkeypatch, theirs, outcome, gains, versions
):
    (other := Nights(tmp_path / "other", nights.name)).folder.mkdir()
    nights.add(30, 20)
    other.add(*(amount for amount in theirs if amount not in (30, 20)))
    for amount in {30, 20}.intersection(theirs):
        shutil.copy(nights.folder / f"a{amount}.policy", other.folder)

    def overtaken(*arguments, promote=registry.promote):
        monkeypatch.setattr(registry, "promote", promote)
        assert ThreadPoolExecutor().submit(other.run).result().outcome == "better"
        return promote(*arguments)

    monkeypatch.setattr("rleval.tracking.store.lock", lambda purpose: nullcontext())
    monkeypatch.setattr(registry, "promote", overtaken)
    result = nights.run()
    assert (result.outcome, result.gate.champion, result.failures) == (outcome, "2", [])
    assert [each["difference"] for each in result.gate.verdicts] == gains
    assert len(store().get_run(result.run_id).inputs.dataset_inputs) == 2 * len(gains)
    assert (nights.record(store())["versions"], nights.run().checkpoints) == (versions, [])


def test_a_checkpoint_stays_judged_when_its_runs_are_deleted_until_it_is_forgotten(nights, store, cli):
    nights.add(5)
    assert nights.run().outcome == "regressed"
    for run in store().search_runs([store().get_experiment_by_name(nights.name).experiment_id]):
        store().delete_run(run.info.run_id)
    assert nights.run().checkpoints == []
    assert cli("forget", nights.name, "a5").returncode == 0
    assert nights.run().outcome == "regressed"


def test_a_task_that_is_called_twice_records_once(store):
    @flow
    def twice():
        policies = [{"source": "toys:always_one", "output": "actions"}]
        with tasks.tracked_run(
            {"env": "toys:PaysAction", "policies": policies, "evaluate": {"duration": 2}}
        ) as run:
            child = tasks.register(run, tasks.find_policies(run)[0])
            assert tasks.evaluate(run, child).datasets == tasks.evaluate(run, child).datasets
            return child.record.run_id

    with prefect_server():
        run_id = twice()
    assert len(store().get_metric_history(run_id, "online/return")) == 1
    assert len(store().get_run(run_id).inputs.dataset_inputs) == 1
