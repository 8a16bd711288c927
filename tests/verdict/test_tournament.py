"""Tournaments, and a gate with opponents, in real PettingZoo games."""

import functools
import os
import sys

import numpy as np
import pytest

import rleval
from rleval.cli.clean import clean
from rleval.policies import pickled
from rleval.usercode import references

RPS = {"id": "pettingzoo.classic.rps_v2:env", "kwargs": {"max_cycles": 2}}
TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("RLEVAL_HOME", str(tmp_path / "home"))


def mixing(*chances, name="policy"):
    def model(seen):
        return [chances] * len(seen["observation"] if isinstance(seen, dict) else seen)

    return rleval.Policy(model, "probs", name)


ROCK, PAPER, SCISSORS = (
    mixing(*row, name=n) for row, n in zip(np.eye(3), ["rock", "paper", "scissors"], strict=True)
)
short = functools.partial(rleval.tournament, env=RPS, duration=10)


@pytest.mark.parametrize("maker", ["env", "parallel_env"])
def test_rock_paper_scissors_gives_its_exact_payoffs_and_its_ring(maker):
    table = short(
        [ROCK, PAPER, SCISSORS], env=RPS | {"id": f"pettingzoo.classic.rps_v2:{maker}"}, mode="sample"
    )
    for each in (table.payoffs, table.payoffs_low, table.payoffs_high):
        assert each.to_numpy().tolist() == [[0, -2, 2], [2, 0, -2], [-2, 2, 0]]
    assert table.cycles == [["rock", "scissors", "paper"]]
    assert not table.ratings.to_numpy().any()
    assert table.seats.loc["paper", "rock", "player_1"].to_dict() == {
        "return": 2,
        "won": 1,
        "drawn": 0,
        "lost": 0,
        "n": 1,
    }


def test_a_rare_draw_that_has_not_shown_is_not_taken_for_exact():
    table = short([mixing(0.9999, 0, 0.0001, name="mostly"), PAPER], mode="sample")
    assert table.payoffs.loc["mostly", "paper"] == -2 < table.payoffs_high.loc["mostly", "paper"]


@pytest.mark.slow
def test_two_random_players_of_tic_tac_toe_are_even_though_the_first_seat_is_not():
    one = mixing(*[1 / 9] * 9)
    other = rleval.Policy(lambda seen: np.zeros((len(seen["observation"]), 9)), "logits")
    table = rleval.tournament({"one": one, "other": other}, TIC_TAC_TOE, duration=600, mode="sample")
    # The shares of the game tree under uniform moves are 737/1260, 160/1260 and 363/1260.
    first = table.seats.loc["one", "other", "player_1"]
    assert first[["won", "drawn", "lost"]].tolist() == pytest.approx([0.585, 0.127, 0.288], abs=0.05)
    assert table.payoffs_low.loc["one", "other"] <= 0 <= table.payoffs_high.loc["one", "other"] < 0.1
    assert ((table.ratings["low"] <= 0) & (table.ratings["high"] >= 0)).all()
    assert (table.cycles, first["n"]) == ([], 600)


def test_only_new_pairs_are_played_whatever_the_players_are_called():
    leaning, even = mixing(0.6, 0.3, 0.1), mixing(1 / 3, 1 / 3, 1 / 3)
    first = short({"a": leaning, "b": even}, mode="sample")
    more = short({"rock": ROCK, "x": even, "y": leaning}, mode="sample")
    fresh = short({"rock": ROCK, "x": even, "y": leaning}, mode="sample", cache=False)
    assert [(each.played, each.kept) for each in (first, more, fresh)] == [(4, 0), (5, 4), (9, 0)]
    assert more.ratings.equals(fresh.ratings)
    assert more.seats.equals(fresh.seats)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"duration": 3},
        {"mode": "sample"},
        {"epsilon": 0.5},
        {"max_episode_steps": 1},
        {"env": RPS | {"kwargs": {"max_cycles": 1}}},
    ],
)
def test_games_under_other_settings_are_not_kept_ones(change):
    short([ROCK, PAPER], duration=2)
    assert short([ROCK, PAPER], **{"duration": 2} | change).kept == 0


def test_an_overwritten_file_plays_anew_and_so_does_a_damaged_result(tmp_path):
    for name, policy in {"a": ROCK, "b": PAPER}.items():
        pickled.save(policy, tmp_path / f"{name}.policy")
    play = functools.partial(short, str(tmp_path / "*.policy"), duration=2, cache=tmp_path / "kept")
    assert play().payoffs.loc["a", "b"] == -2
    pickled.save(SCISSORS, tmp_path / "b.policy")
    assert ((table := play()).payoffs.loc["a", "b"], table.kept) == (2, 1)
    for path in (tmp_path / "kept").iterdir():
        path.write_bytes(path.read_bytes().replace(b"2.0", b"7.0"))
    assert play().payoffs.loc["a", "b"] == 2


GAME = """
import gymnasium, pettingzoo

class Game(pettingzoo.ParallelEnv):
    metadata, possible_agents, space = {}, ["speaker", "listener"], gymnasium.spaces.Discrete(3)

    def observation_space(self, agent):
        return self.space

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(0), self.each({})

    def step(self, actions):
        self.agents, pay = [], PAY * (actions["listener"] >= actions["speaker"])
        return self.each(0), self.each(pay), self.each(True), self.each(False), self.each({})

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

PAY = %s
"""


@pytest.fixture
def game(tmp_path, monkeypatch):
    """Both agents are paid if the listener's number is at least the speaker's."""

    def make():
        return references.import_module("agreeing").Game()

    def write(pay):
        (tmp_path / "agreeing.py").write_text(GAME % pay)
        sys.modules.pop("agreeing", None)
        return make

    monkeypatch.syspath_prepend(tmp_path)
    yield write
    sys.modules.pop("agreeing", None)


def test_cross_play_has_the_row_in_the_first_seat_and_follows_a_change_of_the_envs_code(game):
    teams = {"low": ROCK, "mixed": {"speaker": SCISSORS, "listener": PAPER}}
    table = short(teams, env=game(1))
    assert table.cross_play.to_numpy().tolist() == [[2, 2], [0, 0]]
    assert "Cross-play" in repr(table)
    assert short(teams, env=game(1)).played == 0
    assert short(teams, env=game(10)).cross_play.loc["low"].tolist() == [20, 20]


def test_clean_removes_the_games_that_no_tournament_has_read_for_long(tmp_path):
    short([ROCK, PAPER, SCISSORS], duration=2)
    for path in (tmp_path / "home/league").iterdir():
        os.utime(path, (0, 0))
    short([ROCK, PAPER], duration=2)
    clean(30, dry_run=False)
    assert short([ROCK, PAPER, SCISSORS], duration=2).kept == 4


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"players": [ROCK]}, "from 2 to 100 players, and there are 1"),
        ({"players": dict.fromkeys(range(101), "absent.zip")}, "there are 101"),
        ({"players": {"a": ROCK, "b": "absent.zip"}}, "The player 'b'.*absent.zip"),
        ({"players": [ROCK, mixing(0.5, 0.5, name="coin")]}, "coin as player_1"),
        ({"env": "CartPole-v1"}, "CartPole-v1 has a single agent"),
        ({"agents": {"play": ["player_2"]}}, "player_2"),
        ({"agents": {"play": [["player_0", "player_1"]]}}, "leaves no agent"),
        ({"agents": {"opponents": [ROCK]}}, "takes only `play`"),
        ({"cache": 3}, "cache: 3"),
    ],
)
def test_a_mistake_is_named(changes, words):
    with pytest.raises(rleval.RlevalError, match=words):
        short(**{"players": [ROCK, PAPER]} | changes)


def gate(candidate, champion, opponents, **options):
    return rleval.gate(
        candidate, champion, RPS, agents={"opponents": opponents}, **{"max_episodes": 10} | options
    )


@pytest.mark.filterwarnings("ignore:All the episodes are the same")
def test_a_candidate_that_beats_the_champion_and_loses_to_an_older_one_is_stopped(tmp_path):
    assert gate(SCISSORS, PAPER, [PAPER]).outcome == "better"
    pickled.save(ROCK, tmp_path / "old.policy")
    decision = gate(SCISSORS, PAPER, [str(tmp_path / "*.policy"), PAPER])
    assert (decision.outcome, decision.reason) == ("regressed", "The guard on return against old failed.")
    guards = decision.checks.set_index("opponent").loc[["old", "paper"], ["candidate", "champion"]]
    assert guards.to_numpy().tolist() == [[-2, 2], [2, 0]]
    assert decision.candidate.episodes["seed"].equals(decision.champion.episodes["seed"])


def test_each_look_goes_on_with_new_seeds_and_counts_seeds():
    one, other = mixing(0.4, 0.3, 0.3), mixing(0.3, 0.4, 0.3)
    decision = gate(one, other, [ROCK, SCISSORS], mode="sample", min_episodes=10, max_episodes=20)
    games = decision.candidate.episodes
    assert decision.checks["episodes"].tolist() == [20] * 3
    assert games.groupby("seed").size().tolist() == [4] * 20
    by_opponent = games.groupby("opponent")["return"].mean()[["rock", "scissors"]]
    assert decision.checks["candidate"].tolist() == pytest.approx([games["return"].mean(), *by_opponent])


@pytest.mark.slow
def test_a_first_candidate_needs_no_champion_in_the_registry():
    assert (
        gate(mixing(0.4, 0.3, 0.3), None, ["models:/absent@champion", ROCK], mode="sample").outcome == "first"
    )
    with pytest.raises(rleval.InputError, match="absent@champion"):
        gate(ROCK, PAPER, ["models:/absent@champion"])
