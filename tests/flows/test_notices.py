"""`notify`, against a webhook on loopback."""

import logging

import pytest
from servers import webhook

import rleval
from rleval.config.loading import load_audience
from rleval.policies import pickled
from rleval.results import BadNewsError
from rleval.runtime import masking, messages
from rleval.stages import serving

BASE = {
    "env": "CartPole-v1",
    "policies": [{"source": "toys:always_one", "output": "actions"}],
    "evaluate": {},
}
SECRET = "slack://T1secret/B2secret/C3secret"


@pytest.fixture
def chat(monkeypatch):
    with webhook() as server:
        monkeypatch.setenv("CHAT", server.url)
        yield server


@pytest.mark.parametrize(
    ("notify", "problem"),
    [
        ([{"url": SECRET, "when": ["regresed"]}], "notify.0.when.0: .* Did you mean 'regressed'"),
        ([{"url": SECRET, "when": []}], "notify.0.when: .* at least one"),
        ([{"url": [SECRET]}], "notify.0.url: expected one of Apprise's URLs"),
        ([[SECRET]], "notify.0.url: expected one of Apprise's URLs"),
        ({"uri": SECRET}, "notify.0.uri: unknown setting. Did you mean 'url'"),
    ],
)
def test_a_mistake_is_named_and_the_url_is_not(notify, problem):
    with pytest.raises(rleval.ConfigError, match=problem) as caught:
        rleval.load_config(BASE | {"notify": notify})
    assert "secret" not in str(caught.value)


def test_a_config_shows_only_the_name_of_a_variable_and_loads_again(monkeypatch):
    monkeypatch.setenv("TOKEN", "C3secret")
    config = rleval.load_config(
        BASE | {"notify": [SECRET, "${CHAT}", "slack://T1secret/B/${TOKEN}"]}, ["seed=1"]
    )
    assert [each["url"] for each in config.resolved()["notify"]] == ["***", "${CHAT}", "***"]
    assert "secret" not in repr(config) + config.to_yaml() + masking.masked(f"KeyError: {SECRET}")
    assert rleval.load_config(config, ["seed=2"]).notify[2].address() == "slack://T1secret/B/C3secret"
    assert len(rleval.load_config(config.resolved()).notify) == 3
    assert "notify" not in rleval.load_config(BASE | {"notify": False}).resolved()


def test_whom_to_tell_is_known_where_the_rest_of_a_config_is_broken(write_config):
    audience = load_audience(
        write_config(env="NoSuch-v0", notify="${CHAT}"), {"name": "other", "env.id.x": 1}
    )
    assert (audience.name, audience.notify[0].url) == ("other", "${CHAT}")


@pytest.mark.slow
def test_an_unknown_url_and_an_unset_variable_are_problems_and_apprise_logs_nothing(caplog):
    urls = [SECRET, "slak://secret", "https://127.0.0.1/secret", "slack://secret", "${NOT_SET}"]
    with caplog.at_level(logging.DEBUG):
        problems = list(serving.problems(rleval.load_config(BASE | {"notify": urls})))
    assert [each.partition(":")[0] for each in problems] == [f"notify.{n}.url" for n in (1, 2, 3, 4)]
    assert ("NOT_SET is not set" in problems[-1], "secret" in str(problems) + caplog.text) == (True, False)


@pytest.mark.slow
def test_text_stays_text_and_a_silent_service_is_given_up(chat, monkeypatch):
    text = '"}, <b>{{ x }}</b> \\n :smile: é'
    messages.send(chat.url, "two\nlines", f"{text} @everyone <!channel> \x1b", "http://127.0.0.1/#/a?b=c")
    (notice,) = chat.notices
    defused = "@\u200beveryone <!\u200bchannel> \\x1b"
    assert (notice["title"], notice["message"]) == (
        "two lines",
        f"{text} {defused}\nhttp://127.0.0.1/#/a?b=c",
    )
    chat.is_awake.clear()
    monkeypatch.setattr(messages, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(rleval.RlevalError, match="no answer within"):
        messages.send(chat.url, "title", "text")


@pytest.mark.slow
def test_each_verdict_is_told_once_and_a_notice_that_fails_is_a_warning(chat, pipeline, tmp_path, store):
    config = {
        "name": tmp_path.name,
        "env": {"id": "toys:PaysAmount", "kwargs": {"rewards": [0]}},
        "policies": [{"source": str(tmp_path / "*.policy"), "select": "new"}],
        "evaluate": {"duration": 2},
        "gate": {"max_episodes": 4},
        "notify": [{"url": chat.url, "when": ["first", "regressed"]}, {"url": "${CHAT}", "when": "failed"}],
    }

    def add(amount):
        policy = rleval.load_policy(lambda batch: [[amount]] * len(batch), output="actions")
        pickled.save(policy, tmp_path / f"a{amount}.policy")

    add(2)
    chat.status = 500
    with pytest.warns(rleval.RlevalWarning, match="notify.0: the notice was not sent: JSON refused it"):
        first = pipeline(config)
    assert (first.outcome, chat.token in str(store().get_run(first.run_id).data)) == ("first", False)

    add(1)
    chat.status = 200
    with pytest.raises(BadNewsError) as caught:
        pipeline.with_options(retries=1)(config)
    run = store().get_run(caught.value.result.run_id).data
    assert "rleval.resumes" in run.tags
    (notice,) = chat.notices
    assert (notice["title"], notice["type"]) == (f"{tmp_path.name}: regressed", "failure")
    assert notice["message"].startswith("regressed: a1 is worse than the champion")

    with pytest.raises(rleval.RlevalError):
        pipeline(
            config
            | {"policies": [{"source": "toys:broken", "output": "actions"}], "execution": {"retries": 0}}
        )
    (_, failed) = chat.notices
    assert ("no luck" in failed["message"], "#/experiments/" in failed["message"].splitlines()[-1]) == (
        True,
        True,
    )


@pytest.mark.slow
def test_a_night_that_cannot_read_its_config_says_so(chat, write_config):
    from rleval.flows import deployed
    from rleval.flows.launch import prefect_server

    with prefect_server(), pytest.raises(rleval.ConfigError):
        deployed(str(write_config(**BASE, gate={"marginn": 1}, notify="${CHAT}")))
    (notice,) = chat.notices
    assert (notice["title"], "Did you mean 'margin'" in notice["message"]) == ("config: failed", True)
