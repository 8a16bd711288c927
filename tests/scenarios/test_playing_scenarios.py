"""Named scenarios in the library: reset options reach the env, are kept, and enter no interval."""

import io
import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
from starts import Toll
from toys import DATA, fixed, same

import rleval
from rleval.config import EnvConfig
from rleval.datasets.paging import page_store
from rleval.rollout.replay import replay

COIN, FIVE, STILL = fixed([0.5, 0.5]), fixed([5.0], "actions"), fixed([0.0], "actions")
TOLLS = [{"name": "dear", "options": {"toll": 9}}, {"name": "plain", "seed": 12}]
NARROW = {"name": "narrow", "seed": 5, "options": {"low": 0.1, "high": 0.11}}


def returns(result):
    return result.episodes.set_index("scenario")["return"].to_dict()


class DropsOptions(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize(
    ("env", "policy", "options"),
    [("Pendulum-v1", STILL, {"x_init": 0.1, "y_init": 0.2}), ("CartPole-v1", COIN, NARROW["options"])],
)
def test_the_start_is_the_one_that_gymnasium_gives(env, policy, options):
    (episode,) = rleval.evaluate(policy, env, scenarios={"a": {"seed": 5, "options": options}}).dataset
    assert np.array_equal(episode.observations[0], gymnasium.make(env).reset(seed=5, options=options)[0])
    assert (episode.scenario, episode.options) == ("a", options)


@pytest.mark.slow
def test_options_pass_through_wrappers_on_workers():
    wrappers = [
        "stable_baselines3.common.monitor:Monitor",
        {"id": "rleval.envs.wrappers:FrameStack", "kwargs": {"n_stack": 1}},
        {
            "id": "rleval.envs.vec_wrapped:VecWrapped",
            "kwargs": {"wrapper": "stable_baselines3.common.vec_env:VecCheckNan"},
        },
    ]
    env = {"id": "Pendulum-v1", "wrappers": wrappers}
    scenarios = {"up": {"options": {"x_init": 0, "y_init": 0}}, "typo": {"options": {"x_int": 0}}}
    with pytest.warns(rleval.RlevalWarning, match="'typo' goes just the same without its option 'x_int'"):
        result = rleval.evaluate(DATA / "sb3/sac_pendulum/model.zip", env, scenarios=scenarios, workers=2)
    assert result.dataset[0].observations[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("layout", [{}, {"envs_per_worker": 1}, {"block_size": 9, "keep": []}])
def test_the_options_of_one_scenario_do_not_reach_the_next(layout):
    assert returns(rleval.evaluate(FIVE, Toll, scenarios=TOLLS, **layout)) == {"dear": 5 - 9, "plain": 5 - 2}


def test_options_reach_a_perturbed_env():
    env = {"id": Toll, "perturb": {"observation_delay": 1}}
    assert returns(rleval.evaluate(FIVE, env, scenarios=TOLLS)) == {"dear": 5 - 9, "plain": 5 - 2}


def test_a_sampled_scenario_depends_on_nothing_but_itself():
    alone = rleval.evaluate(COIN, "CartPole-v1", mode="sample", scenarios=[NARROW])
    among = rleval.evaluate(COIN, "CartPole-v1", mode="sample", scenarios=[3, 5, NARROW], seed=9)
    assert np.array_equal(alone.dataset[0].actions, among.dataset[2].actions)
    assert among.episodes["scenario"].tolist() == ["seed 3", "seed 5", "narrow"]


@pytest.mark.parametrize("on_disk", [False, True])
def test_options_outlive_a_dataset_a_table_and_a_replay(tmp_path, monkeypatch, on_disk):
    if on_disk:
        monkeypatch.setattr(page_store, "MEMORY_BYTES", 0)
    options = {"toll": np.array([1, 2], np.int8)}
    first = rleval.evaluate(FIVE, Toll, scenarios=[{"name": "array", "options": options}, *TOLLS])
    stored = rleval.read_dataset(path := first.dataset.save(tmp_path / "d"))
    assert (stored.digest, json.loads((path / "_manifest.json").read_text())["version"]) == (
        first.dataset.digest,
        4,
    )
    assert [replay(each, EnvConfig(id=Toll)).departs_at for each in stored] == [None] * 3
    as_csv = pd.read_csv(io.StringIO(first.episodes.to_csv()))
    for form in (stored, first, first.episodes, as_csv, first.episodes.to_dict("records")):
        again = rleval.evaluate(FIVE, Toll, scenarios=form)
        assert returns(again) == {"array": 2, "dear": -4, "plain": 3}
        assert same([each.options for each in again.dataset], [options, {"toll": 9}, None])


@pytest.mark.parametrize(
    ("env", "options", "idle"),
    [
        ("Pendulum-v1", {"x_init": 1, "y_int": 0}, "y_int"),
        ({"id": "Pendulum-v1", "wrappers": [DropsOptions]}, {"x_init": 1}, "x_init"),
    ],
)
def test_an_option_that_makes_no_difference_is_named(env, options, idle):
    with pytest.warns(rleval.RlevalWarning) as caught:
        rleval.evaluate(STILL, env, scenarios=[{"name": "a", "options": options}], keep=[])
    assert [f"without its option {idle!r}" in str(each.message) for each in caught] == [True]


def test_named_scenarios_get_no_interval_and_no_verdict(tmp_path):
    result = rleval.evaluate(FIVE, Toll, scenarios=TOLLS)
    stored = rleval.read_dataset(result.dataset.save(tmp_path / "d"))
    for summary in (result.summary, rleval.measure(stored).summary):
        assert summary.loc["return", ["mean", "min", "n"]].tolist() == [-0.5, -4, 2]
        assert summary[["low", "high"]].isna().all(axis=None)
    further = rleval.measure(stored, statistics=["median"]).summary
    assert further.filter(regex="low|high").isna().all(axis=None)
    for form in (result, stored, result.episodes[:1]):
        with pytest.raises(rleval.InputError, match="one by one"):
            rleval.compare(form, form)


def test_a_metric_may_still_be_called_scenario():
    metrics = [{"name": name, "function": lambda episode: 1} for name in ("scenario", "options")]
    rows = rleval.evaluate(COIN, "CartPole-v1", duration=4, metrics=metrics).episodes
    again = rleval.evaluate(COIN, "CartPole-v1", scenarios=rows)
    assert rleval.compare(again, rows).outcome == "no_worse"


def test_a_scenario_that_names_a_variant_is_played_only_there(tmp_path):
    (file := tmp_path / "hard.yaml").write_text("a: 1\nb: {seed: 2, variant: double}\n")
    variants = {"double": {"kwargs": {"scale": 2}}, "triple": {"kwargs": {"scale": 3}}}

    def function(context):
        return returns(context.evaluate())

    result = rleval.evaluate(FIVE, Toll, scenarios=file, variants=variants, function=function)
    assert returns(result) == result.custom == {"a": 4}
    assert list(map(returns, result.variants.values())) == [{"a": 8, "b": 6}, {"a": 12}]
    with pytest.raises(rleval.ConfigError, match="'b' is in the variant 'double'"):
        rleval.evaluate(FIVE, Toll, scenarios=str(file))


def test_an_empty_file_plays_nothing(tmp_path):
    (file := tmp_path / "hard.yaml").touch()
    result = rleval.evaluate(FIVE, Toll, scenarios=file)
    assert (len(result.episodes), result.summary.loc["return", "n"]) == (0, 0)


@pytest.mark.parametrize(
    ("scenarios", "words"),
    [
        ([{"seed": 1, "optoins": {"toll": 1}}], "scenarios.0.optoins: unknown"),
        ([{"name": "a", "seed": 1}, {"seed": 1, "nmae": "b"}], "scenarios.1.nmae: unknown"),
        ([TOLLS[0], TOLLS[0]], "scenarios.1.name: 'dear' is the name of an earlier"),
        ([{"options": {"toll": object()}}], "scenarios.0.options.toll: this could not be stored"),
        (TOLLS[0], "Put each into a list"),
        ("absent.yaml", "absent.yaml: cannot be read"),
        ([{"name": "odd", "options": {"toll": "x"}}], "scenario 'odd', step 0"),
    ],
)
def test_bad_scenarios_are_named(scenarios, words):
    with pytest.raises(rleval.RlevalError, match=words):
        rleval.evaluate(FIVE, Toll, scenarios=scenarios, retries=0)
