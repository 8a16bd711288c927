"""Playing PettingZoo's envs. What is expected comes from the envs' own ledgers, or from plain loops."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from PIL import Image
from scipy import stats
from toy_games import SIZES, TIC_TAC_TOE, Together, Turns, as_stored, even, plain_loop, rising

import rleval
from rleval.config import EnvConfig
from rleval.errors import InputError, RlevalError
from rleval.rollout.replay import replay
from rleval.runtime import notices
from rleval.spaces import trees
from rleval.training.context import single_agent_env
from rleval.usercode import references

RISING = rleval.Policy(rising, "logits", "rising")
CORNERS = rleval.Policy(
    lambda seen: np.tile([2, 0, 2, 0, 3, 0, 2, 0, 2], (trees.count(seen), 1)), "logits", "corners"
)
either_kind = pytest.mark.parametrize("env", [Turns, Together])


@either_kind
@pytest.mark.parametrize("limit", [None, 3])
def test_each_reward_goes_to_its_agents_last_move(env, limit):
    ledgers = {}

    class Keep:
        def on_episode_end(self, episode):
            ledgers[episode.index] = episode.env.ledger

    result = rleval.evaluate(
        RISING, env, mode="sample", duration=40, hooks=[Keep], max_episode_steps=limit, gamma=0.5
    )
    for index, episode in enumerate(result.dataset):
        ledger = {agent: list(pay.values()) for agent, pay in ledgers[index].items()}
        assert episode.returns == {agent: sum(pay) for agent, pay in ledger.items()}
        assert all(own.rewards.tolist() == ledger[agent] for agent, own in episode.agents.items())
        row = result.episodes.loc[index]
        assert row["return"] == sum(map(sum, ledger.values()))
        assert row["discounted_return"] == sum(pay @ 0.5 ** np.arange(len(pay)) for pay in ledger.values())
        assert np.isnan(row["return/late"]) == ("late" not in ledger)
        assert len(episode) == (limit or 8) if episode.truncated else episode.terminated
    assert any(each.returns.keys() - each.agents.keys() for each in result.dataset)  # Paid, and never moved.
    assert 0 < result.summary.loc["return/late", "missing"] < 40


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        (TIC_TAC_TOE, {"player_*": 9}),
        ("pettingzoo.classic.connect_four.connect_four:env", {"player_*": 7}),
        ("pettingzoo.classic.rps.rps:parallel_env", {"player_*": 3}),
        ("mpe2.simple_speaker_listener_v4:env", {"speaker_0": 3, "listener_0": 5}),
        ("mpe2.simple_adversary_v3:parallel_env", {"adversary_0": 5, "agent_*": 5}),
    ],
)
def test_returns_are_those_of_a_plain_loop_in_real_envs(name, sizes):
    played = rleval.collect({agent: even(size) for agent, size in sizes.items()}, name, duration=3)
    for episode in played:
        expected = plain_loop(references.resolve(name)(), episode.seed, as_stored(episode))
        assert episode.returns == pytest.approx(expected, rel=1e-12)
        assert episode.total_reward == pytest.approx(sum(expected.values()), rel=1e-12)


@either_kind
def test_a_game_is_a_function_of_the_seed_and_its_number(env):
    options = {"agents": {"play": ["a", ["b", "c"]], "opponents": [RISING]}, "epsilon": 0.1}
    many = rleval.collect(RISING, env, duration=12, **options)
    few = rleval.collect(RISING, env, duration=5, envs_per_worker=1, block_size=2, **options)
    assert few.digest == many[:10].digest
    assert rleval.collect(RISING, env, duration=5, seed=1, **options).digest != few.digest
    by_steps = rleval.collect(RISING, env, duration=few.steps - 1, unit="timesteps", **options)
    assert by_steps.digest == few.digest


def test_with_masks_off_an_illegal_move_loses_as_pettingzoo_says():
    played = rleval.collect(CORNERS, {"id": TIC_TAC_TOE, "action_masks": False}, mode="greedy", duration=1)
    assert (played[0].moves, played[0].returns) == (
        [{"player_1": 4}, {"player_2": 4}],
        {"player_1": 0, "player_2": -1},
    )


def test_agents_may_be_numbers_and_their_spaces_may_leave_the_mask_out():
    class Numbered(ParallelEnv):
        possible_agents = (0, 1)
        observation_space = action_space = staticmethod(lambda agent: Discrete(2))

        def reset(self, seed=None, options=None):
            self.agents = [0, 1]
            return {each: {"observation": 0, "action_mask": np.arange(2) == each} for each in (0, 1)}, {}

        def step(self, actions):
            self.agents = []
            return {}, {each: np.float32(action) for each, action in actions.items()}, {0: 1, 1: 1}, {}, {}

    played = rleval.collect({0: even(2), 1: even(2)}, Numbered, agents={"play": 1}, duration=3)
    assert played.episodes[["return", "return/0", "return/1"]].to_numpy().tolist() == [[1, 0, 1]] * 3
    assert played.of_agent(1)[0].terminated


def test_masks_in_infos_are_obeyed_and_count_in_the_probabilities():
    log = rleval.collect({name: even(size) for name, size in SIZES.items()}, Together, duration=5)
    for name, own in (pair for each in log for pair in each.agents.items()):
        assert np.exp(own.action_logp) == pytest.approx(1 / (SIZES[name] - 1))
        assert own.action_masks[np.arange(len(own)), own.actions].all()


def test_a_policy_for_the_board_alone_gets_the_board_alone():
    def empty_cells(boards):
        assert boards.shape[1:] == (3, 3, 2)
        return np.zeros((len(boards), 9))

    bare = rleval.Policy(
        empty_cells, "logits", observation_space=Box(0, 1, (3, 3, 2)), action_space=Discrete(9)
    )
    assert (
        rleval.collect(bare, TIC_TAC_TOE, duration=3).digest
        == rleval.collect(even(9), TIC_TAC_TOE, duration=3).digest
    )


@either_kind
def test_each_agent_has_a_memory_of_its_own(env):
    class Counting:
        def initial_state(self):
            return np.zeros(1)

        def __call__(self, seen, state):
            assert (np.round(seen[:, 0] % 1 * 100) == state[:, 0]).all()  # The env counts its moves too.
            return rising(seen), state + 1

    counting = rleval.Policy(Counting(), "logits")
    played = rleval.collect(counting, env, agents={"opponents": [counting]}, duration=8, envs_per_worker=3)
    assert len(played) == 8 * len(SIZES)


@pytest.fixture(scope="module")
def match():
    opponents = [even(9), {"source": CORNERS, "name": "twin"}]
    won = {"name": "won", "of": "reward", "at_least": 1}
    options = {"agents": {"opponents": opponents}, "mode": "sample", "metrics": [won], "duration": 30}
    return options, rleval.evaluate(CORNERS, TIC_TAC_TOE, **options)


def test_each_seed_is_played_in_each_seat_against_each_opponent_and_counts_once(match):
    table, summary = match[1].episodes, match[1].summary
    games = [[opponent, seat] for opponent in ("even", "twin") for seat in ("player_1", "player_2")]
    assert table[["opponent", "seat"]].to_numpy().tolist() == games * 30
    assert all(row["return"] == row[f"return/{row['seat']}"] for _, row in table.iterrows())
    assert not table[table["opponent"] == "twin"].groupby("seed")["return"].sum().any()
    expected = stats.ttest_1samp(table.groupby("seed")["return"].mean(), 0).confidence_interval()
    assert summary.loc["return", ["low", "high"]].tolist() == pytest.approx(expected)
    assert set(summary["n"]) == {30}


def test_compare_counts_seeds_and_pairs_games(match, tmp_path):
    options, mine = match
    theirs = rleval.evaluate(even(9), TIC_TAC_TOE, **options)
    means = [each.episodes.groupby("seed")["return"].mean() for each in (mine, theirs)]
    theirs.episodes.sample(frac=1, random_state=0).to_csv(tmp_path / "shuffled.csv")
    for baseline in (theirs, pd.read_csv(tmp_path / "shuffled.csv"), theirs.episodes["return"].to_numpy()):
        verdict = rleval.compare(mine, baseline)
        assert verdict.n == 30
        assert (verdict.low, verdict.high) == pytest.approx(stats.ttest_rel(*means).confidence_interval())
    unpaired = rleval.compare(mine, theirs, paired=False)
    assert (unpaired.low, unpaired.high) == pytest.approx(
        stats.ttest_ind(*means, equal_var=False).confidence_interval()
    )
    assert rleval.compare(mine, theirs, statistic="iqm").n == 30
    with pytest.raises(InputError, match="differ in their opponents"):
        rleval.compare(mine.episodes[::4], theirs.episodes[2::4])
    why = rleval.explain(theirs, mine)
    assert why.segments.empty
    assert {"seat", "opponent"} <= set(why.pairs)
    assert why.pairs["step"].notna().all()


def test_the_return_of_a_seat_judges_only_a_policy_that_keeps_it():
    def played(policy, *seats):
        agents = {"play": list(seats), "opponents": [even(9)]}
        return rleval.evaluate(policy, TIC_TAC_TOE, agents=agents, mode="sample", duration=5)

    first, both = played(CORNERS, "player_1"), played(CORNERS, "player_1", "player_2")
    assert rleval.compare(first, first, metric="return/player_1").candidate == first.episodes["return"].mean()
    with pytest.raises(InputError, match="take turns as player_1"):
        rleval.compare(both, both, metric="return/player_1")
    guards, agents = [{"metric": "return/player_1"}], {"opponents": [even(9)]}
    with pytest.raises(InputError, match="take turns as player_1"):
        rleval.gate(
            CORNERS, CORNERS, TIC_TAC_TOE, agents=agents, guards=guards, mode="sample", max_episodes=10
        )


def test_compare_tells_of_opponents_that_share_only_their_name(tmp_path):
    def against(opponent):
        agents = {"opponents": [{"source": opponent, "name": "latest"}]}
        return rleval.evaluate(CORNERS, TIC_TAC_TOE, agents=agents, mode="sample", duration=5)

    before = rleval.read_dataset(against(CORNERS).dataset.save(tmp_path / "before"))
    with notices.gather() as warnings:
        rleval.compare(against(CORNERS), before)
    assert not warnings
    with pytest.warns(rleval.RlevalWarning, match="other weights, code or state: latest"):
        rleval.compare(against(even(9)), before)


def test_an_opposing_team_goes_by_the_names_of_its_members():
    agents = {"opponents": [{"player_1": CORNERS, "player_2": even(9)}]}
    result = rleval.evaluate(CORNERS, TIC_TAC_TOE, agents=agents, mode="sample", duration=2)
    assert set(result.episodes["opponent"]) == {"corners+even"}


def test_games_without_luck_count_as_one():
    with pytest.warns(rleval.RlevalWarning, match="count as one"):
        result = rleval.evaluate(CORNERS, TIC_TAC_TOE, agents={"opponents": [even(9)]}, duration=10)
    assert result.summary.loc["return", "n"] == 1


def test_chosen_games_are_played_again(match):
    options, result = match
    options = {key: options[key] for key in ("agents", "mode")}
    worst = result.episodes.nsmallest(25, "return")
    again = rleval.evaluate(CORNERS, TIC_TAC_TOE, scenarios=worst, **options)
    assert [each.fingerprint for each in again.dataset] == [
        result.dataset[each].fingerprint for each in worst.index
    ]
    assert again.summary.loc["return", "n"] == worst["seed"].nunique() < 25
    with pytest.raises(InputError, match="same `agents`"):
        rleval.evaluate(CORNERS, TIC_TAC_TOE, scenarios=worst, mode="sample")


def test_named_scenarios_and_variants_reach_the_env():
    named = [{"name": "b begins", "seed": 3, "options": {"first": "b"}}]
    agents = {"play": ["a", "b"], "opponents": [RISING]}
    result = rleval.evaluate(
        RISING, Turns, agents=agents, scenarios=named, variants={"rich": {"kwargs": {"pay": 2}}}
    )
    assert [list(each.moves[0]) for each in result.dataset] == [["b"], ["b"]]
    assert result.variants["rich"].episodes["return"].tolist() == (2 * result.episodes["return"]).tolist()


@either_kind
def test_metrics_and_hooks_get_infos_by_agent(env):
    class Tally:
        def on_episode_step(self, episode):
            episode.metrics["paid"] = episode.metrics.get("paid", 0) + episode.rewards.get("b", 0)
            episode.metrics["moves"] = episode.metrics.get("moves", 0) + ("a" in episode.action)
            assert episode.observation.keys() == episode.info.keys() - {"common"}

    metrics = [
        {"name": "own", "of": "info.cost"},
        {"name": "of_b", "of": "info.b.cost"},
        {"name": "end", "of": "info.b.time", "reduce": "last"},
        {"name": "acts", "function": lambda episode: len(episode.agents["a"])},
    ]
    agents = {"play": "a", "opponents": [RISING]}
    result = rleval.evaluate(RISING, env, agents=agents, metrics=metrics, hooks=[Tally], duration=10)
    table = result.episodes
    assert table["own"].equals(table["acts"])
    assert table["moves"].equals(table["acts"])
    assert table["paid"].equals(table["return/b"])
    for (_, row), own in zip(
        table.iterrows(), (each.agents.get("b") for each in result.dataset), strict=True
    ):
        assert not own or (row["of_b"], row["end"]) == (len(own), int(own.observations[-1, 0]))


def test_a_hook_may_end_a_game_and_no_reward_is_lost():
    class Stop:
        def on_episode_step(self, episode):
            episode.truncated = episode.truncated or episode.length == 2

    stopped = rleval.evaluate(RISING, Turns, duration=10, hooks=[Stop]).dataset
    assert stopped.digest == rleval.evaluate(RISING, Turns, duration=10, max_episode_steps=2).dataset.digest


def test_perturbations_touch_only_the_policys_agents_and_replay():
    env = {"id": Turns, "perturb": {"observation_delay": 1, "sticky_actions": 0.5}}
    log = rleval.collect(RISING, env, agents={"play": "a", "opponents": [RISING]}, duration=10)
    for episode in log:
        for name, own in episode.agents.items():
            moves = np.round(own.observations[:, 0] % 1 * 100).tolist()
            assert moves == ([0, *range(len(own))] if name == "a" else list(range(len(own) + 1)))
        assert replay(episode, EnvConfig(**env)).departs_at is None


def test_noise_is_in_units_of_each_agents_spread():
    env = {"id": Together, "perturb": {"observation_noise": 0.01}}
    seen = np.concatenate(
        [each.agents["c"].observations[1:] for each in rleval.collect(RISING, env, duration=40)]
    )
    assert (seen - np.round(seen / 1.01) * 1.01).std() == pytest.approx(0.01 * 2.2, rel=0.15)
    with pytest.raises(InputError, match="action_noise needs continuous actions"):
        rleval.collect(RISING, env | {"perturb": {"action_noise": 0.1}})


def test_a_replay_is_filmed_and_shows_where_the_env_has_changed(match, tmp_path):
    episode = match[1].dataset[1]
    assert replay(episode, EnvConfig(id=TIC_TAC_TOE), tmp_path / "game.gif").departs_at is None
    assert Image.open(tmp_path / "game.gif").n_frames == len(episode) + 1
    crowd = rleval.collect(RISING, Together, duration=1)[0]
    assert replay(crowd, EnvConfig(id=Together, kwargs={"pay": 2})).departs_at == 0
    with pytest.raises(InputError, match="The episode has several agents, and the env a single agent"):
        replay(crowd, EnvConfig(id="CartPole-v1"))


class Forgetful(Turns):
    def _collect(self, agent):
        pass


class Unseeded(Together):
    def reset(self, seed=None, options=None):
        Unseeded.resets = getattr(Unseeded, "resets", 0) + 1
        return super().reset(Unseeded.resets)


class Lingering(Turns):
    def _was_dead_step(self, action):
        pass


class Tiring(Together):
    def _start(self, seed):
        super()._start(seed)
        self.pay += 1


def test_an_env_that_keeps_state_is_made_anew_for_each_game():
    options = {"agents": {"opponents": [RISING]}, "duration": 4, "envs_per_worker": 2}
    with pytest.warns(rleval.RlevalWarning, match="each is played on a new instance"):
        played = rleval.collect(RISING, Tiring, **options)
    assert played.digest == rleval.collect(RISING, {"id": Together, "kwargs": {"pay": 2}}, **options).digest


class Nameless(Together):
    possible_agents = ()


def test_an_env_that_breaks_its_promises_is_named():
    with pytest.warns(rleval.RlevalWarning, match=r"other rewards in `last\(\)` than in `rewards`"):
        rleval.collect(RISING, Forgetful, duration=3)
    with pytest.warns(rleval.RlevalWarning, match="ignores its seed|outside its instance"):
        rleval.collect(RISING, Unseeded, duration=3)


@pytest.mark.parametrize(
    ("policy", "env", "agents", "words"),
    [
        (
            {"*": RISING, "lat": RISING},
            Turns,
            None,
            "policy for 'lat', but there is no such agent. Did you mean 'late'",
        ),
        ({"a": RISING, "b": RISING}, Turns, None, "no policy for 'c', 'late'"),
        (RISING, Turns, {"play": "d"}, "agents.play: there is no agent 'd'"),
        (RISING, Turns, {"play": "a", "opponents": [{"b": RISING}]}, "no policy for 'c', 'late'"),
        (RISING, Turns, {"play": [list(SIZES)], "opponents": [RISING]}, "no opponent can play"),
        (even(2), "CartPole-v1", {"opponents": [even(2)]}, "CartPole-v1 has a single agent"),
        (even(2), Together, None, r"b choosing step 0: .* Discrete\(3\) needs"),
        (
            even(9),
            TIC_TAC_TOE,
            {"opponents": [even(3, "small")]},
            "as player_1 against small, player_2 choosing",
        ),
        (RISING, Lingering, None, "is done, but stays in `agents`"),
        (RISING, Nameless, None, "no `possible_agents`"),
        (RISING, Turns(), None, "an env object cannot play several episodes"),
        (RISING, {"id": Together, "kwargs": {"pay": "nan"}}, None, r"Episode 0 \(seed \d+\), step 0"),
    ],
)
def test_what_cannot_be_played_is_refused_by_name(policy, env, agents, words):
    with pytest.raises(RlevalError, match=words):
        rleval.evaluate(policy, env, agents=agents, duration=2, retries=0)


def test_a_trainer_of_your_own_gets_the_env_itself_and_a_built_in_one_refuses_it(tmp_path):
    config = rleval.load_config({"env": TIC_TAC_TOE, "train": {"algorithm": "ppo", "timesteps": 100}})
    context = rleval.TrainingContext(config.train, config.env, None, 0, 0.99, tmp_path)
    assert context.make_env().possible_agents == ["player_1", "player_2"]
    with pytest.raises(InputError, match="ppo trains a single agent"):
        single_agent_env(context)
