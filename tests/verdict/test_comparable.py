"""`compare` compares only what is comparable, and `scenarios` plays given episodes again."""

import io
import json
import math
from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.wrappers import ClipReward
from hypothesis import given
from hypothesis import strategies as st
from toys import BySeed, Line, fixed

import rleval

COIN = fixed([0.5, 0.5])
LEAN = rleval.load_policy(lambda seen: seen @ np.array([[0, 0, 0, 0], [0, 0, 3, 1.0]]).T, output="logits")


def played(env="CartPole-v1", policy=COIN, **options):
    return rleval.evaluate(policy, env, **{"duration": 8} | options)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("mine", "theirs"), [([1, 1], [0, 0]), ([0] * 5, [1] * 5), ([100, 101], [0, 0])])
def test_too_few_pairs_decide_nothing(mine, theirs, paired):
    verdict = rleval.compare(mine, theirs, paired=paired)
    assert (verdict.outcome, verdict.reason[:7]) == ("inconclusive", "Too few")
    assert verdict.low != verdict.high


def test_six_wins_in_six_pass_the_sign_test():
    assert rleval.compare([1] * 6, [0] * 6).outcome == "better"  # 2 / 2**6 is under 5%.
    assert rleval.compare([1] * 6, [0] * 6, confidence=0.99).outcome == "inconclusive"


@pytest.mark.parametrize("pairs", range(2, 9))
@pytest.mark.parametrize("worth", [1, 50])
def test_two_fair_coins_get_a_verdict_at_most_once_in_twenty(pairs, worth):
    """Over all outcomes, by their numbers of wins and losses. A pair is a tie half the time."""
    rate = 0.0
    for wins in range(pairs + 1):
        for losses in range(pairs + 1 - wins):
            ties = pairs - wins - losses
            mine, theirs = (worth * np.repeat(each, [wins, losses, ties]) for each in ([1, 0, 0], [0, 1, 0]))
            if rleval.compare(mine, theirs).outcome in ("better", "regressed"):
                rate += math.comb(pairs, wins) * math.comb(pairs - wins, losses) / 4**pairs * 2**ties
    assert rate <= 0.05 + 0.025 * (pairs > 5)  # Student's interval is only near its level on three values.


def pendulum(**kwargs):
    return played(
        lambda: gymnasium.make("Pendulum-v1", max_episode_steps=5, **kwargs), fixed([0.0], "actions")
    )


@pytest.mark.parametrize(
    ("one", "other", "term", "words"),
    [
        (played, lambda: played("Acrobot-v1", fixed([1 / 3] * 3)), "env", "'CartPole-v1'.*'Acrobot-v1'"),
        (pendulum, lambda: pendulum(g=2), "env", "kwargs"),
        (
            played,
            lambda: played({"id": "CartPole-v1", "kwargs": {"sutton_barto_reward": True}}),
            "env",
            "kwargs",
        ),
        (
            played,
            lambda: played({"id": "CartPole-v1", "wrappers": ["gymnasium:Wrapper"]}),
            "wrappers",
            "wrappers",
        ),
        (played, lambda: played(mode="sample"), "mode", "'greedy'.*'sample'"),
        (played, lambda: played(epsilon=0.1), "mode", "epsilon 0.1"),
        (played, lambda: played(max_episode_steps=100), "limit", "500.*100"),
        (
            played,
            lambda: played(lambda: gymnasium.make("CartPole-v1", max_episode_steps=9)),
            "limit",
            "500.*9",
        ),
    ],
)
def test_other_terms_are_refused_unless_asked_for(one, other, term, words):
    one, other = one(), other()
    for pair in ((one, other), (one.dataset, other.dataset), (one.episodes[::-1], other.episodes)):
        for paired in (True, False):
            with pytest.raises(rleval.InputError, match=rf"{words}.*allow_different=\['{term}'\]"):
                rleval.compare(*pair, paired=paired)
    gain = one.episodes["return"].mean() - other.episodes["return"].mean()
    assert rleval.compare(one, other, allow_different=[term]).difference == pytest.approx(gain)


def test_one_env_under_other_names_is_comparable():
    names = [
        "CartPole",
        lambda: gymnasium.make("CartPole-v1"),
        {"id": "CartPole-v1", "max_episode_steps": 500},
    ]
    watched = ["gymnasium.wrappers:RecordEpisodeStatistics"]
    names += [{"id": "CartPole-v1", "kwargs": {"sutton_barto_reward": False}, "wrappers": watched}]
    assert {rleval.compare(played(), played(each)).outcome for each in names} == {"no_worse"}


def test_the_arguments_of_a_partial_are_the_envs_too():
    one, other = (played(partial(Line, length=2, reward=reward)) for reward in (1, 2))
    with pytest.raises(rleval.InputError, match="env's kwargs"):
        rleval.compare(one, other)


def test_gamma_and_a_metrics_definition_count_where_they_are_compared():
    one, other = (
        played(gamma=gamma, metrics=[{"name": "long", "of": "reward", "at_least": least}])
        for gamma, least in ((0.9, 9), (0.5, 10))
    )
    assert rleval.compare(one, other).difference == 0
    assert rleval.compare(other, one.dataset, metric="discounted_return").difference == 0
    with pytest.raises(rleval.InputError, match=r"gamma.*0\.9.*0\.5"):
        rleval.compare(one, other, metric="discounted_return")
    with pytest.raises(rleval.InputError, match="`at_least` of the metric 'long'"):
        rleval.compare(one, other, metric="long")
    with pytest.raises(rleval.ConfigError, match="Did you mean 'gamma'"):
        rleval.compare(one, other, allow_different="gama")


def test_the_wrapped_return_is_compared_also_where_no_reward_was_changed():
    def clipped(*rewards):
        return played(lambda: ClipReward(BySeed([rewards, [0, *rewards]]), -1, 1))

    assert rleval.compare(clipped(9, 9), clipped(1, 0.5), metric="wrapped_return").difference == 0.5
    assert rleval.compare(clipped(1, 1), clipped(1, 0), metric="wrapped_return").difference == 1


def test_the_command_refuses_other_envs_in_datasets_and_monitor_files(cli, tmp_path):
    played().dataset.save(tmp_path / "pole")
    played(mode="sample").dataset.save(tmp_path / "sampled")
    for name in ("CartPole-v1", "Acrobot-v1"):
        header = json.dumps({"t_start": 0, "env_id": name})
        (tmp_path / f"{name}.monitor.csv").write_text(f"#{header}\nr,l,t\n1,1,1\n2,2,2\n3,3,3\n")
    for other, term in (("sampled", "mode"), ("Acrobot-v1.monitor.csv", "env")):
        refused = cli("compare", "pole", other)
        assert (refused.returncode, f"--allow-different {term}" in refused.stderr) == (2, True)
    allowed = cli("compare", *tmp_path.glob("*.csv"), "--allow-different", "env", "--json")
    assert json.loads(allowed.stdout)["difference"] == 0


def same(again, first, numbers):
    return all(
        np.array_equal(one.actions, first.dataset[n].actions)
        for one, n in zip(again.dataset, numbers, strict=True)
    )


@given(st.integers(0, 2**63 - 1), st.sampled_from([{"mode": "sample"}, {"mode": "greedy"}, {"epsilon": 0.5}]))
def test_scenarios_are_those_very_episodes(seed, how):
    first = played(policy=LEAN, seed=seed, max_episode_steps=40, **how)
    worst = first.episodes.nsmallest(4, "return")[::-1]
    again = rleval.evaluate(LEAN, "CartPole-v1", max_episode_steps=40, scenarios=worst, **how)
    assert same(again, first, worst.index)
    assert rleval.compare(again, worst).outcome == "no_worse"


def test_scenarios_come_in_any_form_and_outlive_a_file(tmp_path):
    first = played(policy=LEAN, seed=7, mode="sample")
    rows, stored = first.episodes[2:5], rleval.read_dataset(first.dataset.save(tmp_path / "d"))

    def again(scenarios):
        return rleval.evaluate(LEAN, "CartPole-v1", mode="sample", scenarios=scenarios)

    as_csv = pd.read_csv(io.StringIO(rows.to_csv(index=False)))
    for form in (
        as_csv,
        rows.to_dict("records"),
        stored[2:5],
        stored.episodes[2:5],
        list(stored[2:5]),
        again(rows),
        again(rows).episodes,
    ):
        assert same(again(form), first, [2, 3, 4])
    for form in (first.episodes.loc[3], stored[3]):
        assert same(again(form), first, [3])


def test_an_evaluation_function_plays_its_worst_episodes_again():
    def function(context):
        worst = context.result.episodes.nsmallest(3, "return")
        return {"gap": rleval.compare(context.evaluate(scenarios=worst), worst).difference}

    assert played(policy=LEAN, mode="sample", function=function).custom == {"gap": 0}


def test_the_seeds_of_an_evaluation_keep_their_action_noise():
    first = played(policy=LEAN, seed=3, mode="sample", duration=30)
    worst = first.episodes.sort_values("return")
    again = rleval.evaluate(LEAN, "CartPole-v1", mode="sample", seed=3, seeds=worst["seed"])
    assert same(again, first, worst.index)
    assert (rleval.compare(again, first).low, rleval.compare(again, first).high) == (0, 0)
    twice = rleval.evaluate(LEAN, "CartPole-v1", mode="sample", seed=3, seeds=[worst["seed"][1]] * 6)
    assert twice.episodes["noise_index"].nunique() == 6


def test_sampled_scenarios_that_are_played_greedily_are_not_the_same():
    worst = played(policy=LEAN, mode="sample").episodes.nsmallest(4, "return")
    with pytest.warns(rleval.RlevalWarning, match="now played greedily"):
        greedy = rleval.evaluate(LEAN, "CartPole-v1", scenarios=worst)
    for rows in (worst, pd.read_csv(io.StringIO(worst.to_csv()))):
        with pytest.raises(rleval.InputError, match=r"allow_different=\['mode'\]"):
            rleval.compare(greedy, rows)


def test_other_action_noise_makes_no_pairs():
    first = played(policy=LEAN, seed=3, mode="sample", duration=30)
    worst = first.episodes.nsmallest(10, "return")
    other = rleval.evaluate(LEAN, "CartPole-v1", mode="sample", seeds=worst["seed"])
    with pytest.raises(rleval.InputError, match=r"other random numbers.*scenarios="):
        rleval.compare(other, worst)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda: {"scenarios": []}, "at least one entry"),
        (lambda: {"scenarios": "worst.csv"}, "Expected rows of"),
        (lambda: {"scenarios": played().episodes["length"]}, "the column 'length'"),
        (lambda: {"scenarios": played().episodes[["return"]]}, "scenarios.0.seed: this setting is required"),
        (lambda: {"scenarios": played().episodes.index}, "the column 'episode'"),
        (lambda: {"scenarios": [1], "seeds": [1]}, "Leave `seeds` out"),
        (lambda: {"scenarios": played({"id": "CartPole-v1", "vectorized": "native"}).episodes[:2]}, "native"),
    ],
)
def test_scenarios_that_name_no_episodes_are_refused(options, words):
    with pytest.raises(rleval.ConfigError, match=words):
        rleval.evaluate(COIN, "CartPole-v1", **options())
