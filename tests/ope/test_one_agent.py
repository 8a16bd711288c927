"""Estimates, audits and offline training on logs of several agents."""

import json
import pickle
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import DATA, reference
from typer.testing import CliRunner

import rleval
from rleval.cli.app import app
from rleval.policies import loading
from rleval.stages import checkpoints, datasets, estimates
from rleval.verdict.offline import compare_on_log

RLLIB = DATA / "rllib_json/multi_agent"


def playing(*chances):
    return rleval.Policy(lambda batch: np.tile(chances, (len(batch), 1)), "probs", "fixed")


def pennies(copies=50):
    """`odd` shows heads (1) in 3 games of 4, and `even` in half. A match pays `even` 1, and a miss -1."""
    games = [(even, odd) for even in (0, 1) for odd in (0, 1, 1, 1)] * copies
    rows = []
    for game, (even, odd) in enumerate(games):
        won = 1.0 if even == odd else -1.0
        rows += [(game, "even", even, 0.5, won), (game, "odd", odd, 0.75 if odd else 0.25, -won)]
    return pd.DataFrame(rows, columns=["episode", "agent", "action", "action_prob", "reward"]).assign(obs=0.0)


def values(policy, log, **options):
    return rleval.estimate(policy, log, estimators=["is", "wis"], **options)["value"].tolist()


def test_one_agent_of_a_table_is_estimated_against_the_other_as_logged():
    """`even` matches with 0.9 * 0.75 + 0.1 * 0.25 = 0.7. Against a fair coin, `odd` gets 0."""
    table = rleval.estimate(playing(0.1, 0.9), pennies(), agent="even", estimators=["is", "wis", "fqe"])
    assert table["value"].tolist() == pytest.approx([0.4] * 3)
    assert set(table["episodes"]) == {400}
    assert set(table["agent"]) == {"even"}
    assert "other agents go on as they did in the log" in table.loc["wis", "assumes"]
    assert values(playing(0.1, 0.9), pennies(), agent="odd") == pytest.approx([0, 0], abs=1e-12)


def test_a_team_lends_the_member_of_that_agent():
    team = {"even": playing(0.1, 0.9), "odd": playing(1, 0)}
    assert values(team, pennies(), agent="even") == pytest.approx([0.4, 0.4])
    with pytest.raises(rleval.InputError, match="no policy for 'odd'"):
        values({"even": playing(1, 0)}, pennies(), agent="odd")
    with pytest.raises(rleval.InputError, match="the log has a single agent"):
        values(team, pennies().query("agent == 'even'").drop(columns="agent"))


@pytest.mark.parametrize(
    "log",
    [
        pennies,
        lambda: pennies().rename(columns={"agent": "Agent_ID"}),
        lambda: pennies().drop(columns="episode"),
        lambda: pennies().assign(agent=["even", "odd"] * 399 + [None, None]),
        lambda: rleval.read_dataset(pennies(), columns={"episode": ["episode", "agent"]}),
    ],
)
def test_with_no_agent_named_a_table_of_several_is_refused(log):
    with pytest.raises(rleval.InputError, match=r"several agents: even, odd.*Choose one as `agent`"):
        values(playing(0.5, 0.5), log())
    assert rleval.audit(log())[["check", "passed"]].to_numpy().tolist() == [["one_agent", False]]


def test_an_agent_that_the_log_lacks_is_refused_by_name():
    with pytest.raises(rleval.InputError, match=r"no agent 'eve'\. Did you mean 'even'"):
        values(playing(0.5, 0.5), pennies(), agent="eve")
    with pytest.raises(rleval.InputError, match="'odd' is not in the log, which is that of the agent 'even'"):
        values(playing(0.5, 0.5), rleval.read_dataset(pennies(), agent="even"), agent="odd")
    with pytest.raises(rleval.InputError, match="no column `agent`"):
        values(playing(0.5, 0.5), pennies().drop(columns="agent"), agent="even")


def test_a_column_that_only_says_who_played_each_episode_costs_only_a_warning():
    log = pennies().query("agent == 'even'").assign(agent=["ppo", "dqn"] * 200)
    with pytest.warns(rleval.RlevalWarning, match="no two in one episode"):
        assert "agent" not in rleval.estimate(playing(0.1, 0.9), log, estimators=["wis"])
    unrelated = rleval.read_dataset(log.drop(columns="episode"), columns={"agent": None})
    assert values(playing(0.1, 0.9), unrelated) == pytest.approx([0.4, 0.4])


def test_rows_under_another_spelling_of_the_agent_are_not_left_out_in_silence():
    log = pennies()
    log.loc[0, "agent"] = "Even"
    with pytest.warns(rleval.RlevalWarning, match="rows of 'Even' are left out"):
        assert len(rleval.read_dataset(log, agent="even")) == 399


def test_the_audit_is_of_the_named_agents_own_probabilities():
    log = pennies()
    log.loc[log["agent"] == "odd", "action_prob"] = 0.5
    failed = {
        name: rleval.audit(log, agent=name).query("not passed")["check"].tolist() for name in ("even", "odd")
    }
    assert failed == {"even": [], "odd": ["probabilities_match_actions"]}


def test_agents_may_be_numbered_lie_in_files_of_their_own_and_differ_in_their_columns(tmp_path):
    log = pennies().assign(player=[0, 1] * 400, obs_1=[np.nan, 2.0] * 400).drop(columns="agent")
    log = log.rename(columns={"obs": "obs_0"})
    log.to_csv(tmp_path / "both.csv", index=False)
    (tmp_path / "apart").mkdir()
    for player, own in log.groupby("player"):
        own.dropna(axis=1).to_parquet(tmp_path / f"apart/{player}.parquet", index=False)
    for path in ("both.csv", "apart"):
        logs = [rleval.read_dataset(tmp_path / path, columns={"agent": "player"}, agent=n) for n in (0, 1)]
        assert [each[0].observations.shape for each in logs] == [(2, 1), (2, 2)]
        assert values(playing(0.1, 0.9), logs[0].save(tmp_path / f"saved_{path}")) == pytest.approx(
            [0.4, 0.4]
        )


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.sampled_from("abc"), st.integers(-9, 9)), min_size=1, max_size=20
    )
)
def test_an_agents_returns_are_the_sums_of_its_own_rows(rows):
    log = pd.DataFrame(rows, columns=["episode", "agent", "reward"]).assign(action=0)
    own = log[log["agent"] == rows[0][1]].groupby("episode", sort=False)["reward"].sum()
    assert rleval.read_dataset(log, agent=rows[0][1]).episodes["return"].tolist() == own.tolist()


def test_rllibs_agents_that_share_a_policy_are_read_apart():
    expected = reference("rllib_json/multi_agent/expected.json")["policies"]
    first, second, third = (rleval.read_dataset(RLLIB, agent=n).episodes["return"].tolist() for n in range(3))
    assert sorted(first + second) == sorted(expected["left"]["returns"])
    assert third == expected["right"]["returns"]
    lines = [json.loads(line)["policy_batches"] for path in RLLIB.glob("output*") for line in path.open()]
    columns = ("eps_id", "agent_index", "t")
    rows = {row for each in lines for row in zip(*(each["left"][name] for name in columns), strict=True)}
    own = rleval.read_dataset(RLLIB, agent=1)
    assert sum(map(len, own.with_unfinished)) == sum(agent == 1 for _, agent, _ in rows)


@pytest.mark.filterwarnings("ignore::rleval.RlevalWarning")
def test_rllibs_log_is_estimated_only_for_one_agent(tmp_path):
    coin, shared = playing(0.5, 0.5), rleval.read_dataset(RLLIB, policy_id="left")
    for log in (shared, shared.save(tmp_path / "saved")):
        with pytest.raises(rleval.InputError, match="several agents: 0, 1"):
            values(coin, log)
    with pytest.raises(rleval.InputError, match="one of its agents as `agent`: 0, 1, 2"):
        values(coin, RLLIB)
    with pytest.raises(rleval.InputError, match=r"no agent '3'.*0, 1, 2"):
        values(coin, RLLIB, agent=3)
    by_policy = rleval.estimate(coin, rleval.read_dataset(RLLIB, policy_id="right"), estimators=["wis"])
    assert by_policy.equals(rleval.estimate(coin, RLLIB, agent=2, estimators=["wis"]))
    assert by_policy.loc["wis", "agent"] == "2"


def rps(kind):
    return {"id": f"pettingzoo.classic.rps_v2:{kind}", "kwargs": {"max_cycles": 2}}


@pytest.mark.parametrize("kind", ["parallel_env", "env"])
def test_our_own_log_gives_the_value_that_arithmetic_does(kind):
    """Paper earns 0.5 - 0.2 a round against rock at 0.5 and scissors at 0.2. So 0.3 + 0.3 / 2 in all."""
    log = rleval.collect(
        {"player_0": playing(0.5, 0.3, 0.2), "player_1": playing(0.2, 0.6, 0.2)}, rps(kind), duration=600
    )
    options = {"agent": "player_1", "gamma": 0.5, "env": rps(kind), "estimators": ["wis", "fqe", "wdr"]}
    table = rleval.estimate(playing(0, 1, 0), log, **options)
    assert (table["trusted"] & (table["low"] < 0.45) & (table["high"] > 0.45)).all()
    assert (table["high"] - table["low"]).max() < 0.3
    assert rleval.audit(log, agent="player_1", policy=playing(0, 1, 0), env=rps(kind))["passed"].all()
    with pytest.raises(rleval.InputError, match="several agents: player_0, player_1"):
        values(playing(0, 1, 0), log)


def test_games_that_share_a_seed_are_not_trusted():
    pool = {"opponents": [{"source": playing(*each), "name": str(each)} for each in np.eye(3)[:2]]}
    log = rleval.collect(playing(0.4, 0.3, 0.3), rps("parallel_env"), duration=60, agents=pool)
    with pytest.warns(rleval.RlevalWarning, match="share a seed"):
        table = rleval.estimate(playing(0.4, 0.3, 0.3), log, agent="player_0", estimators=["wis"])
    assert not table["trusted"].any()


@pytest.mark.slow
def test_offline_training_is_for_one_agent(tmp_path):
    """Heads pays `even` 0.5 and tails -0.5, so it learns heads. Rows of `odd` would pull the other way."""

    def trained(**agent):
        pennies().to_csv(path := tmp_path / "log.csv", index=False)
        train = {"algorithm": "offline_dqn", "dataset": path, "timesteps": 150, "checkpoints": 1} | agent
        config = rleval.Config(train=train)
        log = datasets.prepare(config, None, tmp_path / "datasets", datetime.now(UTC)).train
        (checkpoint,) = checkpoints.train(config, log, tmp_path / "trained", print).checkpoints
        return loading.load(checkpoint.policy)

    with pytest.raises(rleval.InputError, match="several agents: even, odd"):
        trained()
    assert trained(agent="even").model(np.zeros((1, 1), np.float32))[0].tolist() == pytest.approx(
        [-0.5, 0.5], abs=0.2
    )


def test_a_log_judges_one_agents_policy_and_never_a_team(tmp_path):
    pennies().to_csv(path := tmp_path / "log.csv", index=False)
    storage = {  # It forgets whose log it is.
        "writer": lambda dataset, path: path.write_bytes(pickle.dumps(list(dataset))),
        "reader": lambda path: pickle.loads(path.read_bytes()),
    }
    ope = {"dataset": path, "agent": "even", "estimators": ["wis"]}
    config = rleval.Config(policies=[playing(1, 0)], ope=ope, gate={}, storage=storage)
    log = estimates.read_log(config, datasets.prepare(config, None, tmp_path, datetime.now(UTC)).ope)

    def judged(candidate):
        both = {"candidate": rleval.load_policy(candidate), "champion": playing(0.9, 0.1)}
        return compare_on_log(config, config.gate, both, log, "new", 1)

    alone = judged(playing(0.1, 0.9))
    assert (alone.outcome, alone.verdicts[0]["difference"]) == ("better", pytest.approx(0.8))
    team = judged({"even": playing(0.1, 0.9), "odd": playing(1, 0)})
    assert (team.outcome, "whole team" in team.reason) == ("inconclusive", True)


def test_the_commands_take_the_agent(tmp_path):
    pennies().to_csv(path := tmp_path / "log.csv", index=False)
    done = CliRunner().invoke(app, ["inspect", str(path), "--agent", "odd", "--json"])
    assert json.loads(done.stdout)["episodes"] == 400
