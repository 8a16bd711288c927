import json
import re

import jsonschema
import numpy as np
import pytest
import yaml
from toys import DATA, ROOT, Scripted, fixed

import rleval
from rleval.config import EnvConfig
from rleval.config.form import form_overrides
from rleval.config.schema import json_schema
from rleval.runtime.masking import masked

BASE = {"env": "CartPole-v1", "policies": [{"source": "toys:coin", "output": "probs"}], "evaluate": {}}
SHIPPED = [
    ROOT / "rleval/starter/rleval.yaml",
    *sorted(ROOT.glob("examples/*/rleval.yaml")),
    *(ROOT / f"deployments/{name}.yaml" for name in ("cartpole", "watch", "team")),
]


def problems(source, *overrides):
    with pytest.raises(rleval.ConfigError) as caught:
        rleval.load_config(source, overrides)
    return caught.value.problems


def test_a_misspelt_choice_names_the_file_the_field_the_nearest_and_all(write_config):
    path = write_config(**BASE | {"evaluate": {"unit": "episode"}})
    assert problems(path) == (
        f"{path}: evaluate.unit: 'episode' is not allowed. Did you mean 'episodes'? (episodes, timesteps)",
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluate.duration=0", "evaluate.duration: 0 .* at least 1"),
        ("evaluate.duration=-1", "evaluate.duration: -1"),
        ("evaluate.duration=2.5", "evaluate.duration: 2.5 .* whole number"),
        ("evaluate.duration=true", "evaluate.duration: True"),
        ("evaluate.duration='7'", "evaluate.duration: '7'"),
        ("gamma=1.5", "gamma: 1.5 .* at most 1"),
        ("gamma=.nan", "gamma: nan"),
        ("gamma=true", "gamma: True"),
        (
            "evaluate.duraton=5",
            r"evaluate.duraton: unknown setting. Did you mean 'duration'\? \(duration, unit",
        ),
        ("evaluate.episodes=5", "evaluate.episodes: .* Did you mean 'duration'"),
        ("evaluate.workers=2", r"evaluate.workers: .* Did you mean 'execution.workers'\? \(duration, unit"),
        ("evaluate.seed=2", "evaluate.seed: .* Did you mean the top-level 'seed'"),
        (
            "duration=5",
            "duration: .* Did you mean 'collect.duration' or 'evaluate.duration' or 'ope.duration'",
        ),
        ("policy=toys:coin", "policy: .* Did you mean 'policies' or 'collect.policy'"),
        ("schedule=daily", r"schedule: 'daily' .* mapping of settings. \(cron, timezone\)"),
        (f"policies=[{ROOT / 'tests/support/toys.py'}]", "toys.py: .* as 'module:name', without '.py'"),
        ("evaluate.mode=Greedy", "evaluate.mode: .* Did you mean 'greedy'"),
        ("evaluate.seeds=[]", "evaluate.seeds: .* at least one"),
        ("evaluate.seeds=[1, -1]", r"evaluate.seeds.1: -1"),
        ("evaluate.variants.windy.kwarg=1", "evaluate.variants.windy.kwarg: .*'kwargs'"),
        ("env=CartPol-v1", "env.id: .* Did you mean 'CartPole-v1'"),
        ("env.id=nowhere:Env-v0", "env.id: cannot import 'nowhere'"),
        ("policies.0.source=toys:con", "policies.0.source: 'toys' has no 'con'. Did you mean 'coin'"),
        ("policies.0.source=absent.zip", "policies.0.source: .*absent.zip does not exist"),
        ("policies.0.source=absent_*.zip", "policies.0.source: .* matches no file"),
        ("policies.0.output=null", "policies.0.output: say what the policy returns"),
        ("policies.3.output=probs", "policies is a list of 1"),
        ("evaluate.hooks=[toys:Scripted]", "evaluate.hooks.0: .* none of the methods"),
        ("metrics=[{name: a, of: rewards}]", "metrics.0.of: .* Did you mean 'reward'"),
        ("metrics=[{name: return, of: reward}]", "metrics.0.name: 'return' is built in"),
        ("metrics=[{name: a, of: reward}, {name: a, of: reward}]", "metrics.1.name: .* earlier metric"),
        ("metrics=[{name: a}]", "metrics.0: a metric needs either"),
        ("ope={}", "ope.dataset: name a dataset"),
        ("train.algorithm=pppo", "train.algorithm: .* Did you mean 'ppo'"),
        ("train={algorithm: ppo, hyperparameters: {n_step: 8}}", "train.hyperparameters.n_step: .*'n_steps'"),
        ("train={algorithm: ppo, hyperparameters: {ent_coef: big}}", "train.hyperparameters.ent_coef: 'big'"),
        (
            "train={algorithm: sac, hyperparameters: {policy_kwargs: {net_ach: []}}}",
            "policy_kwargs.net_ach: .*'net_arch'",
        ),
        ("train={algorithm: dqn, hyperparameters: {learning_rate: -1}}", "learning_rate: -1.* above 0"),
        ("train={algorithm: dqn, hyperparameters: {train_freq: often}}", "train_freq: 'often'"),
        ("train={algorithm: ppo, hyperparameters: {policy_kwargs: {net_arch: {vff: [8]}}}}", "vff: .*'vf'"),
        ("gate.metric=retrun", "gate.metric: .* Did you mean 'return'"),
        ("gate.margin=5 percent", "gate.margin: .* a percentage such as"),
        ("gate.margin=-1", "gate.margin: -1"),
        ("gate={min_episodes: 50, max_episodes: 10}", "gate.min_episodes: 50 is more"),
        ("gate.guards=[{metric: length}]", "gate.guards.0.direction: this setting is required"),
        ("schedule.cron=0 25 * * *", "schedule.cron: .* no cron schedule"),
        ("schedule.cron=0 2 LW * *", "schedule.cron: .* Prefect takes `L` only by itself"),
        ("schedule.cron=0 2 * * 5L", "schedule.cron: .* Prefect takes `L` only by itself"),
        ("schedule.cron=0 2 * * 5#2,1", "schedule.cron: .* Prefect cannot mix"),
        ("evaluate.duration=1000000000000", "evaluate.duration: .* at most"),
        ("schedule.timezone=Europe/Pari", "schedule.timezone: .* Did you mean 'Europe/Paris'"),
        ("gamma", "expected the form a.b=value"),
    ],
)
def test_a_mistake_is_refused_with_its_path(override, message):
    (line,) = problems(BASE, override)
    assert re.search(message, line)


@pytest.mark.parametrize("name", ["..walk", ".", " "])
def test_a_name_that_the_registry_refuses_is_refused_at_once(name):
    (line,) = problems(BASE | {"name": name, "gate": {}})
    assert "name: with a gate this names a registered model" in line


def test_a_long_text_counts_each_time_that_it_is_aliased(tmp_path):
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(10))
    (tmp_path / "big.yaml").write_text(f"a0: &a0 {'x' * 10_000}\n{aliases}")
    assert "over 20,000,000 characters" in problems(tmp_path / "big.yaml")[0]


def test_all_mistakes_are_listed_at_once():
    config = {
        "gama": 0.9,
        "env": {"id": "Nope-v0", "max_episode_steps": 0},
        "policies": ["absent.zip"],
        "evaluate": {"unit": "step", "function": "nowhere:f"},
        "train": {"algorithm": "offline_dqn", "hyperparameters": {"conservativ": 1}},
    }
    assert {line.partition(": ")[0] for line in problems(config)} == {
        "gama",
        "env.id",
        "env.max_episode_steps",
        "policies.0.source",
        "evaluate.unit",
        "evaluate.function",
        "train.hyperparameters.conservativ",
        "train.dataset",
    }


def test_python_gets_the_same_errors():
    policy = fixed([0.5, 0.5])
    with pytest.raises(rleval.ConfigError, match=r"evaluate\.unit: .*'episodes'"):
        rleval.Config(**BASE | {"evaluate": {"unit": "episode"}})
    with pytest.raises(rleval.ConfigError, match="id: 'Nope-v0'"):
        EnvConfig(id="Nope-v0")
    with pytest.raises(rleval.ConfigError, match=r"(?s)duration: 0.*mode: 'gredy'"):
        rleval.evaluate(policy, Scripted, duration=0, mode="gredy")
    with pytest.raises(rleval.ConfigError, match=r"epsilom: unknown setting\. Did you mean 'epsilon'"):
        rleval.collect(policy, Scripted, epsilom=0.1)
    with pytest.raises(rleval.ConfigError, match=r"estimators\.0: 'wiss'"):
        rleval.estimate(policy, rleval.collect(policy, Scripted, duration=np.int64(2)), estimators=["wiss"])


def test_a_hook_with_a_misspelt_method_is_refused():
    class Hook:
        def on_episode_ends(self, episode): ...

    assert "Did you mean 'on_episode_end'" in problems(BASE | {"evaluate": {"hooks": [Hook]}})[0]


def test_keys_under_env_kwargs_are_free_and_set_keeps_a_bare_id():
    config = rleval.load_config(BASE, ["env.kwargs.any.thing=1e-3"])
    assert (config.env.id, config.env.kwargs) == ("CartPole-v1", {"any": {"thing": 0.001}})


@pytest.mark.parametrize(
    ("written", "runs"), [("ope:", True), ("ope: {}", True), ("ope: false", False), ("", False)]
)
def test_a_stage_runs_if_present_and_survives_being_resolved(tmp_path, written, runs):
    path = tmp_path / "nightly.yaml"
    path.write_text(yaml.safe_dump(BASE | {"collect": {"policy": BASE["policies"][0]}}) + written)
    config = rleval.load_config(path)
    assert (config.name, config.ope is not None) == ("nightly", runs)
    again = rleval.load_config(yaml.safe_load(config.to_yaml()))
    assert again.resolved() == config.resolved()


def test_the_ope_mode_follows_evaluate_and_is_otherwise_sample():
    settings = BASE | {"ope": {"dataset": DATA / "oracle"}}
    assert rleval.load_config(settings).estimation().mode == "greedy"
    assert rleval.load_config(settings | {"evaluate": False}).estimation().mode == "sample"


def test_seeds_replace_the_duration_aloud():
    with pytest.warns(rleval.RlevalWarning, match="2 episodes, not 50"):
        config = rleval.load_config(BASE | {"evaluate": {"duration": 50, "seeds": [4, 5]}})
    assert config.evaluate.duration == 2


def test_paths_and_modules_are_found_beside_each_config(tmp_path):
    for name, action in (("a [1]", 0), ("b", 1)):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "model_1.zip").touch()
        (folder / "beside.py").write_text(f"def act(observations): return [{action}] * len(observations)")
        policies = [{"source": "beside:act", "output": "actions"}, "model_*.zip"]
        (folder / "c.yaml").write_text(yaml.safe_dump(BASE | {"policies": policies}))
        config = rleval.load_config(folder / "c.yaml")
        assert config.policies[1].source.endswith("model_*.zip")
        assert rleval.load_policy(config.policies[0].source, output="actions").model([0]) == [action]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2\n", "line 2: 'seed' is set twice"),
        (b"env: [\n", "line 2"),
        (b"", "found nothing"),
        (b"name: caf\xe9\n", "not UTF-8"),
        (b"name: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (b"a: &a [*a]", "levels"),
        (
            b"a0: &a0 [1]\n"
            + b"".join(b"a%d: &a%d [%s]\n" % (i + 1, i + 1, b"*a%d," % i * 9) for i in range(9)),
            "values",
        ),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_config_says_why(tmp_path, content, message):
    (tmp_path / "c.yaml").write_bytes(content)
    assert message in problems(tmp_path / "c.yaml")[0]


def test_secrets_are_masked_in_the_record_but_reach_the_env():
    kwargs = {"api_key": "hunter2", "db": "postgresql://me:hunter2@db/x", "max_tokens": 5}
    config = rleval.load_config(BASE | {"env": {"id": "CartPole-v1", "kwargs": kwargs}})
    assert config.evaluation().env.kwargs == kwargs
    assert config.resolved()["env"]["kwargs"] == {
        "api_key": "***",
        "db": "postgresql://me:***@db/x",
        "max_tokens": 5,
    }


def test_only_secrets_are_masked_and_only_where_they_stand():
    public = {
        "eos_token": "Episode",
        "stop_token": "<|endoftext|>",
        "goal_token": "treasure",
        "door_token": "red_key",
        "secretary": "Policy",
    }
    secret = {
        "token": "abc",
        "hf_token": "letters",
        "wandb_token": "9f8e7d6c",
        "slack_token": "p@ss w!",
        "password": "Observations",
    }
    config = rleval.load_config(BASE | {"env": {"id": "CartPole-v1", "kwargs": public | secret}})
    assert config.resolved()["env"]["kwargs"] == public | dict.fromkeys(secret, "***")
    ours = "Episode 3 of Policy: Observations hold NaN near the treasure."
    assert masked(ours) == ours
    assert masked("Sent password='Observations' and 9f8e7d6c. OSError: Observations was refused") == (
        "Sent password='***' and ***. OSError: *** was refused"
    )


def test_the_published_schema_is_current_and_describes_every_field():
    schema = json_schema()
    published = json.loads((ROOT / "docs/rleval.schema.json").read_text())
    assert published == schema, "Run `rleval schema > docs/rleval.schema.json`."
    fields = [
        field for model in (schema, *schema["$defs"].values()) for field in model["properties"].values()
    ]
    assert all(field.get("description") for field in fields)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.parent.name)
def test_the_schema_accepts_each_shipped_config_as_written_and_resolved(path):
    validator = jsonschema.Draft202012Validator(json_schema())
    assert not list(validator.iter_errors(yaml.safe_load(path.read_text())))
    assert not list(validator.iter_errors(rleval.load_config(path).resolved()))


@pytest.mark.parametrize(
    "wrong", [{"evaluate": {"unit": "episode"}}, {"gama": 1}, {"gamma": 2}, {"execution": {"workers": 0}}]
)
def test_the_schema_refuses_mistakes(wrong):
    assert not jsonschema.Draft202012Validator(json_schema()).is_valid(BASE | wrong)


def test_the_form_changes_only_what_was_filled_in(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text(
        yaml.safe_dump(
            BASE | {"evaluate": {"seeds": [1], "mode": "sample"}, "metrics": [{"name": "a", "of": "reward"}]}
        )
        + "gate:"
    )
    before = rleval.load_config(path).resolved()

    def submitted(others=(), **fields):
        return rleval.load_config(
            path, form_overrides(str(path), {"policy": "", "estimators": []} | fields, dict(others))
        ).resolved()

    assert submitted(seed=7, duration=None) == before | {"seed": 7}
    changed = submitted(
        {"evaluate": {"video": True}, "gate.margin": "5%", "execution": {}}, duration=9, policy="toys:broken"
    )
    assert changed["evaluate"] == before["evaluate"] | {"seeds": None, "duration": 9, "video": True}
    assert changed["gate"] == before["gate"] | {"margin": "5%"}
    assert changed["policies"] == [before["policies"][0] | {"source": "toys:broken"}]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("formed:second", {"output": "probs", "temperature": None, "normalization": None}),
        ("formed:logging", {"output": "q_values", "temperature": 3, "normalization": None}),
        ("./saved/b.zip", {"output": None, "temperature": 2, "normalization": False}),
    ],
)
def test_a_policy_in_the_form_has_the_settings_that_the_file_gives_it(
    tmp_path, write_config, source, expected
):
    (tmp_path / "formed.py").write_text("first = second = logging = lambda batch: batch")
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/b.zip").touch()
    path = write_config(
        env="CartPole-v1",
        collect={"policy": {"source": "formed:logging", "output": "q_values", "temperature": 3}},
        policies=[
            {"source": "formed:first", "output": "logits", "temperature": 0.1},
            {"source": "formed:second", "output": "probs"},
            {"source": "saved/*.zip", "select": "new", "temperature": 2, "normalization": False},
        ],
        evaluate={},
    )
    (policy,) = rleval.load_config(path, form_overrides(str(path), {"policy": source}, {})).policies
    assert policy.model_dump(include={*expected, "select"}) == expected | {"select": "all"}


def test_in_the_form_a_files_own_entry_comes_before_a_glob_and_no_glob_reaches_into_subfolders(
    tmp_path, write_config
):
    (tmp_path / "models/soft").mkdir(parents=True)
    for name in ("a", "b", "soft/c"):
        (tmp_path / f"models/{name}.zip").touch()
    heats = {"models/*.zip": 2, "models/b.zip": 3, "models/soft/*.zip": 4}
    path = write_config(
        **BASE | {"policies": [{"source": name, "temperature": heat} for name, heat in heats.items()]}
    )
    found = [form_overrides(str(path), {"policy": f"models/{name}.zip"}, {}) for name in ("a", "b", "soft/c")]
    assert [each["policies"][0]["temperature"] for each in found] == [2, 3, 4]


def test_the_form_never_guesses_what_a_policy_returns(tmp_path, write_config):
    (tmp_path / "unlisted.py").write_text("bare = lambda batch: batch\nclass Says:\n    output = 'probs'")
    logits = {"source": "toys:coin", "output": "logits"}
    path = write_config(**BASE | {"policies": [logits]})
    assert form_overrides(str(path), {"policy": "unlisted:Says"}, {})["policies"] == [
        {"source": "unlisted:Says"}
    ]
    path = write_config(**BASE | {"policies": [logits, {"source": "toys:broken", "output": "probs"}]})
    with pytest.raises(rleval.ConfigError, match="say what the policy returns"):
        rleval.load_config(path, form_overrides(str(path), {"policy": "unlisted:bare"}, {}))
    said = form_overrides(str(path), {"policy": "unlisted:bare"}, {"policies.0.output": "probs"})
    assert rleval.load_config(path, said).policies[0].output == "probs"
