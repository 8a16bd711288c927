"""What rleval assumes of a log is tested, and a failure corrects, withdraws trust or refuses."""

import json
import warnings

import made_logs
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from made_logs import CHANCES, ENDS, ROWS, TIME
from toys import DATA, fixed

import rleval
from rleval.cli.inspect import show_dataset
from rleval.datasets.checks.listing import require_kept

COIN, MOSTLY_ONE = fixed([0.5, 0.5]), fixed([0.3, 0.7])
TRUTH = 0.7 * (1 + 0.5 * 2 + 0.25 * 3)
quietly = pytest.mark.filterwarnings("ignore::rleval.RlevalWarning")


def failed(log, **options):
    table = rleval.audit(log, **options)
    return dict(table.loc[~table["passed"], ["check", "detail"]].to_numpy())


def chain(episodes=600):
    """Three steps under a coin. Action 1 pays 1 + t."""
    time = np.tile([0, 1, 2], episodes)
    action = np.random.default_rng(0).integers(0, 2, len(time))
    columns = {"obs": time, "action": action, "reward": action * (1.0 + time), "next_obs": time + 1}
    return pd.DataFrame(columns | {"terminated": time == 2, "action_prob": 0.5})


def lopsided(steps=2000):
    """Nine actions in ten are 1, which pays 1, though the log says that a coin chose them."""
    action = (np.arange(steps) % 10 > 0) * 1
    return pd.DataFrame({"obs": 0, "action": action, "reward": action, "action_prob": 0.5})


def as_rllib(table, path, **more):
    names = {"obs": "obs", "next_obs": "new_obs", "action": "actions", "reward": "rewards"}
    names |= {"terminated": "terminateds", "action_prob": "action_prob"}
    batch = {theirs: table[ours].tolist() for ours, theirs in names.items() if ours in table}
    path.write_text(json.dumps({"type": "SampleBatch"} | batch | more) + "\n")
    return path


def test_a_clean_log_passes_in_silence():
    table = rleval.audit(chain())
    assert (list(table), table["passed"].dtype, table["passed"].all()) == (
        ["check", "passed", "detail"],
        bool,
        True,
    )
    found = rleval.estimate(MOSTLY_ONE, chain(), gamma=0.5)
    assert found.loc[found["recommended"], "value"].item() == pytest.approx(TRUTH, abs=0.08)


@pytest.mark.parametrize("seed", range(40))
def test_varied_clean_logs_pass(seed):
    assert not failed(made_logs.clean(seed, sizes=(20, 100, 600))[0])


@pytest.mark.parametrize("fault", made_logs.FAULTS)
def test_each_planted_fault_is_named(fault):
    table, checks = made_logs.faulty(fault, seed=0, steps=2000)
    assert set(checks) & set(failed(table))


STEPS = np.arange(2000)
NOISE, DRAWS = np.random.default_rng(0).normal(size=(2, 2000))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"action": STEPS * 7 // 3 % 4, "action_prob": 0.5}, "4 actions are taken, whatever the observation"),
        ({"action": (DRAWS > 0) * 1, "action_prob": 1.0}, "2 actions are taken, whatever the observation"),
        ({"action": (DRAWS < NOISE) * 1, "action_prob": 0.5}, "the observation tells which"),
        ({"action": STEPS // 3 % 2, "action_prob": 0.5, "episode": STEPS // 50}, "repeats the one before"),
        ({"action": DRAWS, "action_prob": 1.5}, "all the same, and too large"),
        ({"action": DRAWS, "action_logp": DRAWS**2 / 2 + np.log(2 * np.pi) / 2}, "sign wrong"),
        ({"action": np.tanh(NOISE), "action_prob": 1.0}, "`point_mass`"),
        ({"action": STEPS % 2 * 1.0, "action_logp": 0.5}, "not a logarithm"),
    ],
)
def test_more_probabilities_that_cannot_be_right(columns, message):
    assert message in failed(pd.DataFrame({"obs_0": NOISE, "reward": 0} | columns))[CHANCES]


@pytest.mark.parametrize(
    "columns",
    [
        {"action": np.sort(STEPS % 3), "action_prob": 1 / 3},
        {"action": (NOISE > 0) * 1, "action_prob": 1.0},
        {"action": 2 * (NOISE > 0) + (DRAWS > 0), "action_prob": 0.5},
        {"action": np.tanh(NOISE), "action_prob": 1.0, "point_mass": True},
        {"action": 0, "obs_0": NOISE.cumsum(), "episode": STEPS // 24},
        {"action": 0, "next_obs_0": np.roll(NOISE, -1), "truncated": STEPS % 20 == 19},
    ],
    ids=["sorted", "greedy", "a mask in the state", "deterministic", "days", "days with next_obs"],
)
def test_odd_logs_that_are_right(columns):
    assert not failed(pd.DataFrame({"obs_0": NOISE, "reward": 0} | columns))


@settings(max_examples=80)
@given(
    st.lists(
        st.sampled_from(["noise", "walk", "zero", "bits", "huge", "nan", "spike"]), min_size=3, max_size=3
    ),
    st.sampled_from([1, 2, 7, 200]),
    st.integers(0, 99),
)
def test_any_numbers_give_a_list(kinds, length, seed):
    rng = np.random.default_rng(seed)

    def column(kind, rows):
        noise = rng.normal(size=rows)
        spike = np.where(noise > 2, np.inf if seed % 2 else 1e20, 0)
        options = {
            "walk": noise.cumsum(),
            "zero": 0 * noise,
            "bits": (noise > 0) * 1.0,
            "huge": noise * 1e200,
        }
        return (options | {"nan": np.where(noise > 1, np.nan, noise), "spike": spike}).get(kind, noise)

    log = rleval.Dataset(
        rleval.Episode(
            observations=column(kinds[0], length + 1),
            actions=column(kinds[1], length),
            rewards=np.zeros(length),
            action_logp=column(kinds[2], length),
            truncated=True,
        )
        for _ in range(200 // length)
    )
    with warnings.catch_warnings(action="error"):
        assert len(rleval.audit(log)) == 11


def hand_built(table):
    return [
        rleval.Episode(
            observations=np.zeros(2),
            actions=[action],
            rewards=[action],
            action_logp=np.log([0.5]),
            terminated=True,
        )
        for action in table["action"]
    ]


@quietly
@pytest.mark.parametrize("source", ["table", "rllib", "reader", "by hand", "ours", "minari"])
def test_wrong_probabilities_cost_only_the_weights_their_trust(source, tmp_path):
    log = table = lopsided(300)
    if source == "rllib":
        log = as_rllib(table.assign(terminated=True), tmp_path / "log.json")
    elif source == "reader":
        log = rleval.read_dataset(tmp_path, format=lambda _: hand_built(table))
    elif source != "table":
        log = rleval.Dataset(hand_built(table))
    if source in ("ours", "minari"):
        log = log.save(tmp_path / "d") if source == "ours" else rleval.export_minari(log, tmp_path / "d-v0")
    assert list(failed(log)) == [CHANCES]
    found = rleval.estimate(COIN, log)
    assert found.loc[found["trusted"], "value"].to_dict() == {"fqe": pytest.approx(0.5)}
    assert found["reason"].drop("fqe").str.contains("probabilities cannot be right").all()
    fitted = rleval.estimate(COIN, log, behaviour="fit", estimators=["wis"]).loc["wis"]
    assert (fitted["value"], fitted["trusted"]) == (pytest.approx(0.5), True)


def test_a_failure_survives_saving_slicing_joining_and_exporting(tmp_path):
    with pytest.warns(
        rleval.RlevalWarning, match="action 1 was taken in 270 of 300 steps, 1.8 times as often"
    ):
        few = rleval.read_dataset(lopsided(300))[:2]
    saved = few.save(tmp_path / "few")
    clean = rleval.read_dataset(lopsided(400).assign(action=[0, 1] * 200)).save(tmp_path / "clean")
    assert [json.loads((each / "_manifest.json").read_text())["version"] for each in (saved, clean)] == [3, 1]
    with pytest.warns(rleval.RlevalWarning, match="lacks each episode's last observation"):
        exported = rleval.export_minari(few, tmp_path / "few-v0")
    for log in (few, saved, [clean, saved], exported):
        assert list(failed(log)) == [CHANCES]


@quietly
def test_a_storage_that_loses_a_failure_is_refused(tmp_path):
    few = rleval.read_dataset(lopsided(300))[:2]
    require_kept(few, rleval.read_dataset(tmp_path, format=lambda _: few))
    with pytest.raises(rleval.InputError, match="`storage` does not keep"):
        require_kept(few, rleval.read_dataset(tmp_path, format=lambda _: list(few)))


def test_the_doubts_of_a_released_dataset_are_failures():
    assert "conflict in 2 of 2 rows" in failed(DATA / "formats/dataset_v1_doubted")[CHANCES]


def test_format_version_3_keeps_opening():
    assert "2 envs take turns" in failed(DATA / "formats/dataset_v3")[ROWS]


@pytest.mark.parametrize("as_file", [False, True], ids=["table", "rllib"])
def test_a_shuffled_replay_buffer_is_refused_but_serves_a_bandit(as_file, tmp_path):
    table = made_logs.shuffled(chain())
    with pytest.warns(rleval.RlevalWarning, match="rows do not follow each other"):
        log = rleval.read_dataset(as_rllib(table, tmp_path / "log.json") if as_file else table)
    assert sum(map(len, log.with_unfinished)) == len(table)
    assert all((np.diff(each.observations) == 1).all() for each in log.with_unfinished)
    with pytest.raises(rleval.InputError, match=r"rows do not follow each other.*shuffled"):
        rleval.estimate(MOSTLY_ONE, log)
    found = rleval.estimate(MOSTLY_ONE, log, bandit=True, estimators=["fqe"]).loc["fqe"]
    assert (found["value"], found["trusted"]) == (pytest.approx(0.7 * 2), True)


@pytest.mark.parametrize("as_file", [False, True], ids=["table", "rllib"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.arange(1800).reshape(-1, 4, 3).transpose(0, 2, 1).ravel(), "4 envs take turns"),
        (np.arange(1800)[::-1], "newest to the oldest"),
    ],
    ids=["interleaved", "newest first"],
)
def test_an_order_that_the_rows_show_is_restored(rows, message, as_file, tmp_path):
    table = chain().iloc[rows]
    with pytest.warns(rleval.RlevalWarning, match=message):
        log = rleval.read_dataset(as_rllib(table, tmp_path / "log.json") if as_file else table)
    found = rleval.estimate(MOSTLY_ONE, log, gamma=0.5)
    assert found["trusted"].all()
    assert found.loc["fqe", "value"] == pytest.approx(TRUTH)
    assert sorted(log.episodes["return"]) == sorted(chain()["reward"].to_numpy().reshape(-1, 3).sum(axis=1))


@quietly
@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(1, 6), min_size=12, max_size=12), min_size=1, max_size=5), st.booleans())
def test_any_envs_in_turn_give_their_own_episodes(lengths, with_steps):
    """Each row pays its own number, and every env is stopped after 12 rows."""
    lanes, expected = [], []
    for env, own in enumerate(lengths):
        step = np.concatenate([np.arange(length) for length in own])[:13]
        number, ends = 100 * env + np.arange(12), np.append(step, 0)[1:13] == 0
        lanes.append(
            pd.DataFrame(
                {
                    "obs": number,
                    "next_obs": number + 1 + 0.5 * ends,
                    "action": 0,
                    "reward": number,
                    "terminated": ends,
                    "step": step[:12],
                }
            )
        )
        expected += [part.sum() for part in np.split(number, np.flatnonzero(ends) + 1)[:-1]]
    table = pd.concat(lanes).sort_index(kind="stable")
    log = rleval.read_dataset(table if with_steps else table.drop(columns="step"))
    assert sorted(log.episodes["return"]) == sorted(expected)


def test_the_replay_buffer_of_stable_baselines3():
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env

    envs = make_vec_env("CartPole-v1", 3, seed=0, env_kwargs={"max_episode_steps": 20})
    buffer = DQN("MlpPolicy", envs, buffer_size=900, learning_starts=900, seed=0).learn(900).replay_buffer
    names = {"obs": "observations", "next_obs": "next_observations", "action": "actions"}
    table = pd.DataFrame(
        {role: list(getattr(buffer, name).reshape(900, -1)) for role, name in names.items()}
        | {
            "reward": buffer.rewards.ravel(),
            "done": buffer.dones.ravel(),
            "truncated": buffer.timeouts.ravel(),
        }
    )
    with pytest.warns(rleval.RlevalWarning, match="3 envs take turns"):
        log = rleval.read_dataset(table)
    assert list(log.episodes["return"]) == [each for env in envs.envs for each in env.get_episode_rewards()]


@pytest.mark.parametrize(
    "columns", [{"episode": 0}, {"truncated": False}, {}, {"episode": 0, "step": range(150)}]
)
def test_unflagged_time_limits_are_split(columns):
    with pytest.warns(rleval.RlevalWarning, match="jump after every 3 steps"):
        log = rleval.read_dataset(chain(50).drop(columns="terminated").assign(**columns))
    assert log.episodes[["length", "truncated"]].to_numpy().tolist() == [[3, True]] * 50


def test_rows_that_follow_each_other_do_not_pass_for_one_step_episodes():
    table = pd.DataFrame({"obs": range(40), "next_obs": range(1, 41), "action": 0, "reward": 1})
    assert "no column says where episodes end" in failed(table)[ENDS]


@pytest.mark.parametrize(("missing", "is_trusted"), [([4], True), (range(1, 1800, 30), False)])
def test_episodes_that_lack_rows_are_left_out(missing, is_trusted):
    with pytest.warns(rleval.RlevalWarning, match="Rows are missing"):
        log = rleval.read_dataset(chain().drop(missing))
    assert list(log.episodes["length"]) == [3] * (600 - len(missing))
    with warnings.catch_warnings(action="ignore"):
        assert rleval.estimate(COIN, log[:200], estimators=["wis"])["trusted"].item() == is_trusted


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2026-03-01", periods=30, freq="min"),
        [f"2026-03-{day:02}" for day in range(1, 31)],
        [f"{day:02}.03.2026" for day in range(1, 31)],
        range(30),
    ],
)
def test_a_named_time_column_orders_the_rows(times):
    table = chain(10).drop(columns="next_obs").assign(episode=np.arange(30) // 3, logged_at=times)
    with pytest.warns(rleval.RlevalWarning, match="not in the order of their times"):
        log = rleval.read_dataset(made_logs.shuffled(table), columns={"time": "logged_at"})
    assert [each.observations[:3].tolist() for each in log] == [[0, 1, 2]] * 10


def test_times_that_contradict_the_steps_or_cannot_be_read():
    table = chain(10).assign(episode=np.arange(30) // 3, step=np.arange(30) % 3)
    assert "Time runs backward" in failed(table.assign(timestamp=-np.arange(30)))[TIME]
    assert not failed(table.assign(time=-np.arange(30), timestamp="noon"))
    assert (
        "`time` falls" in failed(table.drop(columns=["step", "next_obs"]).assign(time=-np.arange(30)))[TIME]
    )
    with pytest.raises(rleval.InputError, match="row 0: at is 'noon'"):
        rleval.read_dataset(table.assign(at="noon"), columns={"time": "at"})
    with pytest.raises(rleval.InputError, match="such as 2026-03-01"):
        rleval.read_dataset(table.assign(at=["01/02/2026", "02/01/2026"] * 15), columns={"time": "at"})


def test_flags_that_mark_the_starts():
    assert (
        "mark the starts"
        in failed(made_logs.shifted(chain(30).drop(columns="next_obs"), 1, "terminated"))[ENDS]
    )


def test_steps_are_not_sorted_across_flags_that_are_out_of_place():
    table = chain(10).drop(columns="next_obs").assign(step=np.arange(30) % 3)
    with pytest.raises(rleval.InputError, match="step 0 follows 2"):
        rleval.read_dataset(made_logs.shifted(table, 1, "terminated"))


@quietly
def test_a_last_observation_that_is_the_next_start_counts_as_unknown():
    assert not rleval.read_dataset(
        made_logs.faulty("auto-reset observations", 1, 800)[0]
    ).origin.final_observations


def test_actions_outside_a_datasets_own_space_are_refused():
    log = rleval.Dataset(hand_built({"action": [0, -1]}), action_space=Discrete(2))
    with pytest.raises(rleval.InputError, match="action -1"):
        rleval.estimate(COIN, log)


def test_inspect_shows_the_list_whatever_fails(tmp_path, capsys):
    made_logs.shuffled(chain(50)).to_csv(tmp_path / "log.csv", index=False)
    show_dataset([str(tmp_path / "log.csv")], "auto", [], None, as_json=False)
    assert "FAILED  rows_follow                  The rows do not follow" in capsys.readouterr().out
    show_dataset([str(tmp_path / "log.csv")], "auto", [], None, as_json=True)
    assert json.loads(capsys.readouterr().out)["checks"] == rleval.audit(tmp_path / "log.csv").to_dict(
        "records"
    )


def test_a_log_that_a_check_refuses_gives_that_row_and_exit_code_2(cli, tmp_path):
    lopsided(5).assign(action_prob=50).to_csv(tmp_path / "log.csv", index=False)
    assert "percent" in failed(tmp_path / "log.csv")[CHANCES]
    done = cli("inspect", "log.csv")
    assert (done.returncode, f"FAILED  {CHANCES}" in done.stdout, "Traceback" in done.stderr) == (
        2,
        True,
        False,
    )


@quietly
def test_the_offline_gate_decides_nothing_on_wrong_weights():
    from rleval.verdict.offline import compare_on_log

    config = rleval.Config.parse(
        {
            "name": "n",
            "policies": [str(DATA / "sb3/ppo_cartpole")],
            "gate": {},
            "ope": {"dataset": str(DATA / "oracle"), "estimators": ["wis"]},
        }
    )
    policies = {"candidate": MOSTLY_ONE, "champion": COIN}
    result = compare_on_log(
        config, config.gate, policies, rleval.Dataset(hand_built(lopsided(300))), "new", 1
    )
    assert (result.outcome, "cannot be right" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize(("count", "steps"), [(50, 1000), (200, 1500), (1000, 4000)])
def test_many_skewed_actions_that_are_logged_as_uniform(count, steps):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(count, 3))
    actions = rng.choice(count, steps, p=chances)
    table = pd.DataFrame({"obs": rng.normal(size=steps), "action": actions, "reward": 0})
    assert "as often as they allow" in failed(table.assign(action_prob=1 / count))[CHANCES]
    assert not failed(table.assign(action_prob=chances[actions]))
