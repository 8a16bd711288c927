"""Sweeps, on an env whose return at each level is known."""

import json
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import rleval
from rleval.cli.rehearsal import rehearse
from rleval.config import Evaluation, SweepConfig
from rleval.errors import ConfigError, InputError, RlevalWarning
from rleval.rollout import sweeps as playing
from rleval.stages import sweeps as stage
from rleval.tracking import recording


class Load(gymnasium.Env):
    """Pays 100 + a - a * |mass - 5| for the action a, plus or minus `luck` by the parity of its seed."""

    observation_space, action_space = Box(0, 1, (1,)), Box(0, 99, (1,))

    def __init__(self, mass=5, luck=1, floor="dry", parts=None):
        if mass < 0:
            raise ValueError("no such mass")
        self.off, self.luck = abs((parts or {}).get("mass", mass) - 5) + 9 * (floor == "ice"), luck

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = (-1) ** (seed or 0)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.off == 50 and action[0] == 10:
            raise RuntimeError("the simulator blew up")
        info = {"cost": self.off + self.sign / 10} | (
            {"bonus": 1 + self.sign} if self.sign > 0 or not self.off else {}
        )
        reward = 100 + action[0] * (1 - self.off) + self.sign * self.luck
        return np.zeros(1, np.float32), float(reward), True, False, info


def always(action):
    return {"name": f"always {action}", "source": lambda batch: [[action]] * len(batch), "output": "actions"}


def policy(action):
    return rleval.load_policy(always(action)["source"], output="actions")


def sweep_of(env=Load, metrics=(), **sweep):
    result = rleval.evaluate(policy(10), env, duration=10, retries=0, metrics=metrics, sweeps=[sweep])
    return result.sweeps[sweep["over"]]


def column(curve, name):
    return [getattr(each, name) for each in curve.points]


def test_a_policy_breaks_at_the_nearest_level_on_each_side_that_is_a_fifth_worse_than_the_nominal():
    sweep = sweep_of(over="kwargs.mass", values=[9, 0, 1, 4, 8, 7.2])
    curve = sweep.candidate
    assert column(curve, "level") == [0, 1, 4, 5, 7.2, 8, 9]
    assert column(curve, "value") == pytest.approx([60, 70, 100, 110, 88, 80, 70])
    assert column(curve, "state") == ["broken", "broken", "holds", "holds", "unclear", "broken", "broken"]
    assert (sweep.limit, curve.breaks, sweep.champion) == (88, [1, 8], None)
    # Ten returns of 110 +- 1, and Student's quantile for nine degrees of freedom.
    assert (curve.points[3].is_nominal, curve.points[3].high) == (True, pytest.approx(110 + 2.2622 / 3))


def test_a_stated_limit_holds_in_the_direction_of_the_sweeps_own_metric():
    cost = {"metrics": [{"name": "cost", "of": "info.cost"}], "metric": "cost", "direction": "min"}
    sweep = sweep_of(over="kwargs.mass", values=[6, 7, 8], breaks_at=1.5, **cost)
    assert (column(sweep.candidate, "state"), sweep.candidate.breaks) == (["holds"] * 2 + ["broken"] * 2, [7])
    assert sweep_of(over="kwargs.mass", values=[6], breaks_at=-1, **cost).candidate.breaks == [5]


def test_a_percentage_of_a_negative_mean_lies_below_it():
    sweep = sweep_of({"id": Load, "kwargs": {"mass": 26}}, over="kwargs.mass", values=[29], breaks_at="10%")
    assert (sweep.limit, sweep.candidate.breaks) == (-110, [29])


def test_both_policies_have_the_limit_of_the_champion():
    settings = Evaluation(env=Load, duration=10, sweeps=[{"over": "kwargs.mass", "values": [7, 8, 20]}])
    (sweep,) = playing.swept(policy(20), policy(2), settings)
    assert (sweep.limit, sweep.candidate.breaks, sweep.champion.breaks) == (pytest.approx(81.6), [7], [20])


def test_a_level_is_the_variant_of_that_level_and_the_nominal_level_the_evaluation():
    swing = rleval.load_policy(lambda seen: np.clip(seen[:, 2:], -2, 2), output="actions")
    env = {"id": "Pendulum-v1", "perturb": {"action_delay": 1}, "max_episode_steps": 30}
    sweeps = [{"over": "perturb.action_delay", "values": np.array([0, 3])}]
    result = rleval.evaluate(
        swing, env, duration=4, sweeps=sweeps, variants={"3": {"perturb": {"action_delay": 3}}}
    )
    curve = result.sweeps["perturb.action_delay"].candidate
    assert column(curve, "is_nominal") == [False, True, False]
    assert column(curve, "value")[1:] == [
        each.summary["mean"]["return"] for each in (result, result.variants["3"])
    ]


def test_levels_with_no_order_are_listed_as_given_and_a_key_within_an_argument_can_be_swept():
    curve = sweep_of(over="kwargs.floor", values=["ice", "wet"]).candidate
    assert (column(curve, "level"), curve.breaks) == (["dry", "ice", "wet"], ["ice"])
    nested = sweep_of({"id": Load, "kwargs": {"parts": {"mass": 6}}}, over="kwargs.parts.mass", values=[9])
    assert column(nested.candidate, "value") == [100, 70]


def test_an_env_with_no_luck_breaks_by_its_one_episode():
    with pytest.warns(RlevalWarning, match="count as one"):
        sweep = sweep_of({"id": Load, "kwargs": {"luck": 0}}, over="kwargs.mass", values=[6, 9])
    assert column(sweep.candidate, "state") == ["holds", "holds", "broken"]


def test_a_mean_that_lacks_episodes_shows_nothing():
    bonus = {"metrics": [{"name": "bonus", "of": "info.bonus"}], "metric": "bonus", "direction": "max"}
    point = sweep_of(over="kwargs.mass", values=[6], breaks_at=1, **bonus).candidate.points[1]
    assert (point.value, point.missing, point.state) == (2, 5, "unclear")


def test_a_level_that_fails_costs_a_warning_and_has_no_figure():
    with pytest.warns(RlevalWarning, match=r"failed at kwargs.mass = 55.*blew up"):
        curve = sweep_of(over="kwargs.mass", values=[55, 56]).candidate
    assert (column(curve, "state"), curve.breaks) == (["holds", "failed", "broken"], [56])
    assert np.isnan(curve.points[1].value)


def test_an_argument_that_the_env_takes_and_ignores_is_pointed_out():
    with pytest.warns(RlevalWarning, match="Does the env use that argument"):
        sweep_of(lambda **_: Load(), over="kwargs.mas", values=[1, 9])


def never(batch):
    raise AssertionError("Nothing should have been played.")


@pytest.mark.parametrize(
    ("env", "sweep", "words"),
    [
        (Load, {"over": "perturb.action_dealy"}, "0.over: .* Did you mean 'perturb.action_delay'"),
        (Load, {"over": "action_delay"}, "Did you mean 'perturb.action_delay'"),
        (Load, {"over": "kwarg.g"}, "Did you mean 'kwargs.g'"),
        (Load, {"over": "kwargs."}, r"is not allowed. \(kwargs.<name>"),
        (Load, {"over": "kwargs.mas"}, "no argument 'mas'. Did you mean 'mass'"),
        (
            "Pendulum-v1",
            {"over": "kwargs.gravity"},
            r"Pendulum-v1 has no argument 'gravity'.*\(render_mode, g\)",
        ),
        (lambda **kwargs: Load(**kwargs), {"over": "kwargs.mas"}, "at kwargs.mas = 1: .*unexpected keyword"),
        (Load, {"over": "kwargs.parts.mass"}, "state its nominal level as `env.kwargs.parts.mass`"),
        (Load, {"values": []}, "at least one entry"),
        (Load, {"values": [1, 1.0]}, "there twice"),
        (Load, {"values": [float("nan")]}, "a finite number"),
        (Load, {"values": [1, "heavy"]}, "values.1: 'heavy' is not allowed. Expected a number"),
        (Load, {"values": [1, -1]}, "at kwargs.mass = -1: .*no such mass"),
        (Load, {"over": "perturb.action_delay", "values": [1, 1.5]}, "values.1: 1.5 .* a whole number"),
        (Load, {"over": "perturb.sticky_actions", "values": [None]}, "values.0: None is not allowed"),
        (Load, {"breaks_at": "-5%"}, "breaks_at: '-5%' is not allowed"),
        (Load, {"metric": "retrun", "direction": "max"}, "Did you mean 'return'"),
        (Load, {"metric": "length"}, "direction: this setting is required"),
        ("CartPole-v1", {"over": "perturb.action_noise"}, "needs continuous actions"),
        ({"id": "CartPole-v1", "vectorized": "native"}, {"over": "perturb.action_delay"}, "Use lockstep"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_plays(env, sweep, words):
    sweeps = [{"over": "kwargs.mass", "values": [1]} | sweep]
    with pytest.raises(InputError, match=words):
        rleval.evaluate(rleval.load_policy(never, output="actions"), env, sweeps=sweeps)


def config_of(name, *policies, **sweep):
    sweeps = [{"over": "kwargs.mass", "values": [7, 8, 20]} | sweep]
    return {
        "name": name,
        "env": {"id": Load},
        "policies": list(map(always, policies)),
        "evaluate": {"duration": 10, "sweeps": sweeps},
        "gate": {"max_episodes": 10},
        "execution": {"retries": 0},
    }


def test_a_config_refuses_a_second_sweep_over_one_setting_and_dumps_none_where_it_has_none():
    config = config_of("twice", 1)
    with pytest.raises(ConfigError, match=r"sweeps\.1\.over: there is already"):
        rleval.Config(**config | {"evaluate": {"sweeps": config["evaluate"]["sweeps"] * 2}})
    assert "sweeps" not in rleval.Config(**config | {"evaluate": {}}).resolved()["evaluate"]
    dumped = rleval.Config(**config).resolved()["evaluate"]["sweeps"][0]
    assert SweepConfig.parse(dumped) == rleval.Config(**config).evaluate.sweeps[0]


def test_the_check_of_a_config_makes_the_env_at_each_level():
    assert "evaluate.sweeps: made the env at each level" in rehearse(rleval.Config(**config_of("a", 1)), "a")
    with pytest.raises(ConfigError, match=r"^a: evaluate\.sweeps\.0: at kwargs\.mass = -1"):
        rehearse(rleval.Config(**config_of("a", 1, values=[-1])), "a")


def test_the_stage_takes_the_metric_and_the_direction_of_the_gate():
    gate = {"metrics": [{"name": "cost", "of": "info.cost"}], "gate": {"metric": "cost", "direction": "min"}}
    (sweep,) = stage.sweep(rleval.Config(**config_of("a", 1, breaks_at=2.5) | gate), policy(1), None).sweeps
    assert (sweep.metric, sweep.direction, sweep.candidate.breaks) == ("cost", "min", [8])


def test_a_curve_is_of_the_gates_statistic_unless_the_sweep_has_its_own():
    def curve(**sweep):
        config = config_of("a", 1, values=[6], **sweep) | {"gate": {"statistic": {"cvar": 0.5}}}
        (found,) = stage.sweep(rleval.Config(**config), policy(1), None).sweeps
        return found.statistic, column(found.candidate, "value")

    assert curve() == ("cvar_0.5", [100, 99])
    assert curve(direction="min") == ("cvar_0.5", [102, 101])
    assert curve(statistic="mean") == ("mean", [101, 100])


@pytest.mark.slow
def test_a_night_sweeps_its_best_checkpoint_and_the_champion_that_it_replaced(pipeline, store, monkeypatch):
    assert pipeline(config_of("swept", 2)).sweeps[0].champion is None
    config, played, play = config_of("swept", 5, 20), [], playing.played_and_measured
    monkeypatch.setattr(
        playing, "played_and_measured", lambda who, *rest: played.append(who.name) or play(who, *rest)
    )
    with monkeypatch.context() as patch:
        patch.setattr(recording, "summary", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pipeline(config)

    result = pipeline(config, resume=True)

    assert played == ["always 20", "version 1"] + ["always 20"] * 3 + ["version 1"] * 3
    (sweep,) = result.sweeps
    assert (result.gate.promoted, sweep.candidate.breaks, sweep.champion.breaks) == ("2", [7], [20])
    curves = {
        name: [each.value for each in store().get_metric_history(result.run_id, f"sweep/kwargs.mass/{name}")]
        for name in ("level", "candidate", "champion")
    }
    assert curves == {"level": [5, 7, 8, 20], "candidate": [120, 80, 60, -180], "champion": [102, 98, 96, 72]}
    assert store().get_run(result.run_id).data.tags["sweep/kwargs.mass/champion_breaks"] == "[20]"
    page = Path(result.report).read_text()
    assert re.search(r"(?s)Sweeps</h2>.*<svg.*The candidate breaks at 7\. The champion breaks at 20", page)
    stored = json.loads(Path(result.report).with_name("result.json").read_text())
    assert stored["sweeps"][0]["champion"]["points"][3]["state"] == "broken"


@pytest.mark.slow
def test_a_wrong_sweep_stops_the_night_at_once_and_one_that_fails_keeps_the_verdict(pipeline, monkeypatch):
    with pytest.raises(InputError, match="no such mass"):
        pipeline(config_of("failing", 1, values=[-1]))
    monkeypatch.setattr(stage, "swept", lambda *_: 1 / 0)
    with pytest.warns(RlevalWarning, match="The sweeps failed: ZeroDivisionError"):
        result = pipeline(config_of("failing", 1))
    assert (result.outcome, result.gate.promoted, result.failures, result.sweeps) == ("first", "1", [], [])
