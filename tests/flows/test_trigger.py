"""What a look finds, and when it asks for a night. Whole nights are in `test_team.py` and `test_up.py`."""

import buckets
import pytest
from toys import DATA

import rleval
from rleval.stages import arrivals

MODEL = (DATA / "sb3/ppo_cartpole/model.zip").read_bytes()


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(arrivals, "SETTLE_SECONDS", 0)


def watching(source, **more):
    return {
        "env": "CartPole-v1",
        "policies": [{"source": str(source), "select": "new"}],
        "evaluate": {},
        "trigger": {},
    } | more


def names(config, known=()):
    found = arrivals.whole(rleval.load_config(config), set(known))
    return {mark: name.rpartition("/")[2] for mark, name in found.items() if mark not in known}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"trigger": {"every": 300}}, "trigger.every: 300 is not allowed. Expected a time such as"),
        ({"trigger": {"every": "0m"}}, "trigger.every: '0m' is not allowed"),
        ({"trigger": "new_checkpoints"}, "trigger.when: .* Did you mean 'new_checkpoint'"),
        ({"policies": [], "train": {"algorithm": "ppo"}}, "trigger: it looks for new checkpoints among"),
        ({"policies": ["models:/walk@champion"]}, "trigger: none of `policies` is a file"),
    ],
)
def test_a_trigger_that_cannot_work_is_refused(tmp_path, change, problem):
    with pytest.raises(rleval.ConfigError, match=problem):
        names(watching(tmp_path / "*.zip", **change))


def test_a_whole_model_is_new_once_and_again_when_it_is_written_over(tmp_path):
    (tmp_path / "a.zip").write_bytes(MODEL)
    (tmp_path / "b.zip").write_bytes(MODEL[:1000])
    (tmp_path / "progress.csv").write_text("1")
    known = names(config := watching(tmp_path))
    assert (list(known.values()), names(config, known)) == (["a.zip"], {})
    (tmp_path / "a.zip").unlink()
    (tmp_path / "progress.csv").write_text("12")
    assert names(config, known) == {}
    (tmp_path / "a.zip").write_bytes(MODEL + b"\0")
    (tmp_path / "b.zip").write_bytes(MODEL)
    assert list(names(config, known).values()) == ["a.zip", "b.zip"]


@pytest.mark.slow
def test_a_model_in_a_bucket_waits_for_the_statistics_that_the_one_before_has():
    statistics = next(DATA.glob("sb3/**/vecnormalize*.pkl"))
    with buckets.serving() as s3:
        bucket = s3.bucket()
        bucket.put("m_1_steps.zip", MODEL)
        bucket.put("m_vecnormalize_1_steps.pkl", statistics)
        bucket.put("m_2_steps.zip", MODEL)
        known = names(config := watching(f"{bucket.url}/*.zip"))
        bucket.put("m_vecnormalize_2_steps.pkl", statistics)
        assert [*known.values(), *names(config, known).values()] == ["m_1_steps.zip", "m_2_steps.zip"]
        assert (len(known), [key for key in s3.downloads if key.endswith(".zip")]) == (1, [])


@pytest.mark.slow
def test_the_event_is_repeated_until_a_night_has_begun(write_config, tmp_path, monkeypatch):
    from prefect import get_client
    from prefect.events import AutomationCore, EventTrigger, RunDeployment
    from prefect.states import Cancelled, Running

    from rleval.flows import deployed, looks
    from rleval.flows.launch import prefect_server

    path, events = str(write_config(**watching(tmp_path / "*.zip"))), []
    monkeypatch.setattr(looks, "emit_event", lambda *_, payload: events.append(payload))  # All are lost.
    with prefect_server(), get_client(sync_client=True) as client:
        with pytest.raises(rleval.InputError, match="no automation"):
            looks.look(path)
        nightly = client.create_deployment(client.create_flow(deployed), tmp_path.name)
        on_event = EventTrigger(expect={looks.EVENT}, match={"rleval.config": path})
        actions = [RunDeployment(deployment_id=nightly)]
        client.create_automation(AutomationCore(name=tmp_path.name, trigger=on_event, actions=actions))
        (tmp_path / "a.zip").write_bytes(MODEL)
        monkeypatch.setattr(looks, "_SECONDS_FOR_THE_AUTOMATION", 3600)
        assert ([looks.look(path)[0] for _ in range(2)], events) == (
            [True, False],
            [{"checkpoints": "a.zip"}],
        )
        monkeypatch.setattr(looks, "_SECONDS_FOR_THE_AUTOMATION", 0)
        for ending, emitted in ((Cancelled(), 2), (Running(), 2)):
            night = client.create_flow_run_from_deployment(nightly)
            assert looks.look(path)[1].startswith("A night is about to begin")
            client.set_flow_run_state(night.id, ending, force=True)
            looks.look(path)
            assert len(events) == emitted
        client.delete_flow_run(night.id)
        assert (looks.look(path), len(events)) == ((False, "There is no new checkpoint."), 2)
