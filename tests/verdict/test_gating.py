"""`rleval.gate`, and the checks that are refused before anything plays."""

import json

import numpy as np
import pytest
from toys import DATA, BySeed, PaysAction, fixed

import rleval
from rleval.config import Evaluation, GateConfig
from rleval.verdict.match import Match
from rleval.verdict.planning import plan

HIT = {"name": "hit", "of": "reward", "at_most": -1}


def always(amount):
    return rleval.load_policy(lambda batch: [[amount]] * len(batch), output="actions")


def never_made():
    raise AssertionError("It played.")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gaurds": []}, "Did you mean 'guards'"),
        ({"requirements": [{"metric": "hitt", "at_most": 0.1}]}, "requirements.0.metric: .*mean 'hit'"),
        ({"requirements": [{"metric": "hit", "atmost": 0.1}]}, "Did you mean 'at_most'"),
        ({"requirements": [{"metric": "hit"}]}, "needs `at_least` or `at_most`"),
        ({"requirements": [{"metric": "hit", "at_most": 5}]}, "1% is 0.01"),
        ({"requirements": [{"metric": "hit", "at_most": 0}]}, "no number of episodes"),
        ({"requirements": [{"metric": "success", "at_least": 0.999}]}, r"`max_episodes` to at least \d{4}"),
        ({"requirements": [{"metric": "return", "at_least": 2, "at_most": 1}]}, "below at_least"),
        (
            {"requirements": [{"metric": "return", "at_least": 2}, {"metric": "return", "at_most": 1}]},
            "both this and requirement 0",
        ),
        ({"guards": [{"metric": "return", "variant": "nosiy"}]}, "guards.0.variant: .*mean 'noisy'"),
        ({"guards": [{"metric": "hit"}]}, "guards.0.direction: this setting is required"),
        ({"guards": [{"metric": "return", "direction": "min"}]}, "no candidate could pass both"),
        ({"statistic": {"cvar": 0.001}}, "at least 5000"),
        ({"unseen_rate": 0.001}, "at least 2995"),
        ({"variants": {"noisy": {"perturb": {"nois": 1}}}}, "unknown setting"),
    ],
)
def test_misspelt_and_contradictory_checks_are_refused_before_anything_plays(options, words):
    with pytest.raises(rleval.ConfigError, match=words):
        rleval.gate(always(1), None, never_made, **{"metrics": [HIT], "variants": {"noisy": {}}} | options)


def test_a_guard_on_the_gates_metric_has_its_direction():
    gate = rleval.config.GateConfig(direction="min", guards=[{"metric": "return", "statistic": "median"}])
    assert gate.guards[0].direction == "min"


def test_a_gate_with_nothing_to_judge_by_is_refused():
    with pytest.raises(rleval.ConfigError, match="gate: the gate judges by online results or by estimates"):
        rleval.Config(env="CartPole-v1", train={"algorithm": "ppo"}, gate={})


def test_estimates_cannot_serve_a_requirement(tmp_path):
    (tmp_path / "log.csv").touch()
    with pytest.raises(rleval.ConfigError, match=r"gate\.requirements\.0: estimates from a log"):
        rleval.Config(
            policies=[{"source": "toys:always_one", "output": "actions"}],
            ope={"dataset": str(tmp_path / "log.csv")},
            gate={"requirements": [{"metric": "return", "at_least": 0}]},
        )


def test_the_checks_are_what_evaluate_finds_on_the_same_seed():
    def pushing(strength):
        return rleval.load_policy(lambda batch: -strength * batch[:, 2:], output="actions")

    env, heavy = {"id": "Pendulum-v1", "max_episode_steps": 5}, {"heavy": {"kwargs": {"g": 20}}}
    decision = rleval.gate(
        pushing(1),
        pushing(-1),
        env,
        seed=3,
        max_episodes=40,
        variants=heavy | {"unused": {"id": never_made}},
        guards=[{"metric": "return", "statistic": "median", "variant": "heavy", "margin": 50}],
        requirements=[{"metric": "return", "statistic": {"cvar": 0.25}, "variant": "heavy", "at_least": 0}],
    )
    mine, theirs = (rleval.evaluate(pushing(k), env, seed=3, duration=40, variants=heavy) for k in (1, -1))
    mine_heavy, theirs_heavy = (each.variants["heavy"].episodes["return"] for each in (mine, theirs))
    assert decision.checks["value"].tolist() == pytest.approx(
        [
            (mine.episodes["return"] - theirs.episodes["return"]).mean(),
            mine_heavy.median() - theirs_heavy.median(),
            mine_heavy.nsmallest(10).mean(),
        ]
    )
    assert decision.checks["kind"].tolist() == ["main", "guard", "requirement"]
    assert (decision.checks["outcome"][2], bool(decision)) == ("fails", False)
    assert "cvar_0.25" in repr(decision)
    assert list(decision.champion.variants) == ["heavy"]


def test_a_rare_crash_that_only_the_candidate_has_is_waited_for():
    """It gains 1 in 99 episodes of 100, and loses 200 in the other."""

    class Risky(BySeed):
        def __init__(self):
            super().__init__([[0]])

        def reset(self, *, seed=None, options=None):
            self.luck = np.random.default_rng(seed).random()
            return super().reset(seed=seed, options=options)

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.luck + action * (-200 if self.luck < 0.01 else 1), *rest

    bold, safe = (rleval.load_policy(lambda batch, a=a: [a] * len(batch), output="actions") for a in (1, 0))
    hasty = (rleval.gate(bold, safe, Risky, seed=k, unseen_rate=None, max_episodes=400) for k in range(20))
    lucky = next(seed for seed, each in enumerate(hasty) if each.outcome == "better")
    assert rleval.gate(bold, safe, Risky, seed=lucky, max_episodes=400).outcome != "better"


@pytest.mark.slow
def test_a_trained_agent_gets_the_same_decision_on_two_workers():
    options = {"max_episodes": 20, "requirements": [{"metric": "return", "at_least": -2000}]}
    one, two = (
        rleval.gate(DATA / "sb3/sac_pendulum", always(0.0), "Pendulum-v1", workers=n, **options)
        for n in (1, 2)
    )
    assert one.checks.equals(two.checks)


@pytest.mark.slow
def test_check_refuses_a_rate_out_of_reach_even_where_only_playing_shows_that_it_is_one(cli, write_config):
    config = write_config(
        env={"id": "toys:PaysAmount", "kwargs": {"infos": [{"collision": False}]}},
        policies=[{"source": "toys:always_one", "output": "actions"}],
        metrics=[{"name": "collided", "of": "info.collision", "reduce": "max"}],
        evaluate={},
        gate={
            "max_episodes": 50,
            "min_episodes": 50,
            "requirements": [{"metric": "collided", "at_most": 0.01}],
        },
    )
    done = cli("check", config)
    assert (done.returncode, "gate.requirements.0: 50 episodes can never" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_plan_gives_the_smallest_change_that_arithmetic_does(cli, write_config):
    """Returns have a spread of 1, and there is one look: (1.96 + 1.28) * sqrt(2 / 800) = 0.162."""
    config = write_config(
        name="planned",
        env={"id": "toys:BySeed", "kwargs": {"rewards": [[-1], [1]]}},
        policies=[{"source": "toys:always_one", "output": "actions"}],
        evaluate={},
        gate={"min_episodes": 800, "max_episodes": 800},
    )
    found = json.loads(cli("plan", config, "--episodes", "200", "--json").stdout)
    assert found["checks"][0]["smallest_change"] == pytest.approx(0.162, rel=0.02)
    assert (found["episodes"], found["most_episodes"], found["paired"]) == (1600, 1600, False)


@pytest.mark.parametrize(("gain", "episodes", "differences"), [(0, 2000, []), (3, 368, ["return"])])
@pytest.mark.parametrize("seed", [1, 2])  # By scipy, the pilot of seed 0 is a fluke with p = 0.001.
def test_a_plan_does_not_take_the_pilots_luck_for_a_gain(gain, episodes, differences, seed, monkeypatch):
    class Lucky(PaysAction):
        def reward(self, action):
            return self.np_random.normal(size=2)[action] + gain * action

    monkeypatch.setattr("rleval.verdict.planning._NIGHTS", 21)
    found = plan(Match(fixed([0, 1.0]), fixed([1.0, 0]), Evaluation(env=Lucky), GateConfig(), seed), 30)
    assert (found.checks[0]["episodes"], found.differences) == (episodes, differences)


def test_a_decision_can_be_explained_though_a_requirement_took_more_episodes():
    options = {"unseen_rate": None, "metrics": [HIT], "requirements": [{"metric": "hit", "at_most": 0.03}]}
    decision = rleval.gate(fixed([0, 1.0]), fixed([1.0, 0]), lambda: BySeed([[0], [1]]), **options)
    assert (len(decision.candidate.episodes), len(decision.champion.episodes)) == (200, 100)
    assert rleval.explain(decision.candidate, decision.champion).segments.empty
