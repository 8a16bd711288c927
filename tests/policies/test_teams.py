"""Teams from any source: how agents get their policies, and how a team is found, copied and known again."""

import json
import shutil

import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from toys import DATA

import rleval
from rleval import spaces
from rleval.config import PolicyConfig, PolicySelection
from rleval.policies import Team, bundle, lineups, loading, pickled
from rleval.policies.selection import Selector, freeze
from rleval.tracking.pyfunc import ACTION_SPACE, GreedyActions

PPO, DQN = (DATA / "sb3" / name / "model.zip" for name in ("ppo_cartpole", "dqn_cartpole"))


def always(action):
    return rleval.Policy(lambda batch: np.full(len(batch), action), "actions", f"always_{action}")


def load_number(path):
    return always(int(path.read_text()))


def actions_of(team, *agents):
    return [int(each.model([0])[0]) for each in team.for_agents(agents).values()]


def save(folder, **actions):
    folder.mkdir(parents=True, exist_ok=True)
    for name, action in actions.items():
        pickled.save(always(action), folder / f"{name}.policy")


@pytest.fixture
def select(tmp_path_factory):
    def selected(agents, seen=(), **settings):
        selector = Selector(tmp_path_factory.mktemp("copies"), seen, freezes_code=True)
        return list(selector.select([PolicySelection(agents=agents, **settings)]))

    return selected


def test_a_name_wins_over_a_pattern_and_numbers_are_names():
    team = rleval.load_policy({"red_*": always(1), "red_0": always(2), 7: always(3)})
    assert actions_of(team, "red_0", "red_1", 7) == [2, 1, 3]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (["red_0", "red_1", "rde_1"], "policy for 'rde_1', but there is no such agent. Did you mean 'red_1'"),
        (["red_*", "blue_*"], r"policy for 'blue_\*', but there is no such agent"),
        (["red_0"], "no policy for 'red_1'"),
        (["red_*", "*_1"], "several policies for 'red_1'"),
    ],
)
def test_a_team_that_does_not_match_the_agents_is_refused_by_name(members, message):
    with pytest.raises(rleval.InputError, match=message):
        rleval.load_policy(dict.fromkeys(members, always(0))).for_agents(["red_0", "red_1"])


def test_a_team_is_refused_on_an_env_of_one_agent():
    with pytest.raises(rleval.InputError, match=r"'left'.*single agent"):
        rleval.evaluate({"left": always(0)}, "CartPole-v1", duration=1)


def test_options_hold_for_the_members_that_state_none():
    team = rleval.load_policy({"a": PPO, "b": {"source": DQN, "temperature": 3}}, temperature=0.5)
    assert [(each.output, each.temperature) for each in team.members.values()] == [
        ("logits", 0.5),
        ("q_values", 3),
    ]


def test_a_members_mistake_names_its_agent(tmp_path):
    with pytest.raises(rleval.ConfigError, match=r"agents\.b\.source: .*missing\.zip does not exist"):
        rleval.load_policy({"a": PPO, "b": tmp_path / "missing.zip"})
    (tmp_path / "broken.zip").write_text("no zip")
    with pytest.raises(rleval.InputError, match=r"The policy for 'b': .*broken\.zip"):
        rleval.load_policy({"a": PPO, "b": tmp_path / "broken.zip"})


def test_a_team_may_stand_as_the_source_and_a_bare_one_is_told_where_it_belongs():
    assert PolicySelection(source={"a": PPO}) == PolicySelection(agents={"a": PPO})
    with pytest.raises(rleval.ConfigError, match="put them under `agents`"):
        rleval.Config(env="CartPole-v1", policies=[{"speaker_0": str(PPO)}], evaluate={})


def test_one_policy_for_all_agents_is_served_with_or_without_their_names(tmp_path):
    freeze(PolicyConfig(source=rleval.Policy(lambda batch: batch, "logits")), folder := tmp_path / "copy")
    (folder / ACTION_SPACE).write_text(json.dumps(spaces.to_json(Dict(a=Discrete(2), b=Discrete(2)))))
    model, seen = GreedyActions(folder), np.array([[0.0, 1.0], [1.0, 0.0]])
    assert list(model.predict(seen)) == list(model.predict({"b": seen})["b"]) == [1, 0]
    masked = model.predict({"a": {"observations": seen, "action_masks": [[1, 0], [1, 0]]}})
    assert list(masked["a"]) == [0, 0]


def test_a_config_with_a_team_loads_again_from_its_own_dump():
    entry = {"agents": {"a": str(PPO), "b": str(DQN)}, "temperature": 2}
    config = rleval.Config(env="CartPole-v1", policies=[entry], evaluate={})
    assert rleval.Config(**config.resolved()).resolved() == config.resolved()


def test_a_team_is_saved_as_one_file_and_its_fingerprint_follows_the_seats(tmp_path):
    team, swapped = (Team({"a": always(one), "b": always(1 - one)}) for one in (0, 1))
    pickled.save(team, path := tmp_path / "team.policy")
    assert actions_of(rleval.load_policy(path), "a", "b") == [0, 1]
    assert pickled.fingerprint(team) != pickled.fingerprint(swapped)


def test_a_copy_of_files_code_and_loaders_outlives_the_originals(select, tmp_path):
    save(tmp_path, saved=1)
    (tmp_path / "own.txt").write_text("2")
    shutil.copytree(DATA / "exported/ppo_cartpole", tmp_path / "exported")
    (team,) = select(
        {
            "a": tmp_path / "saved.policy",
            "b": {"source": tmp_path / "own.txt", "loader": load_number},
            "c/..": always(3),
            "d": tmp_path / "exported/*.onnx",
        }
    )
    shutil.rmtree(tmp_path)
    loaded = rleval.load_policy(team.bundle)
    assert [loaded.member(agent).model([0])[0] for agent in ("a", "b", "c/..")] == [1, 2, 3]
    assert loaded.member("d").output == "logits"
    assert bundle.optional_packages(team.bundle) == ["onnxruntime"]


def load_folder(folder):
    return rleval.load_policy({path.stem: path for path in folder.iterdir()})


def test_a_loader_may_return_a_team(tmp_path):
    save(run := tmp_path / "run", a=1, b=2)
    entry = PolicySelection(source=run, loader=load_folder)
    (kept,) = Selector(tmp_path / "copies", (), freezes_code=True).select([entry])
    shutil.rmtree(run)
    assert actions_of(rleval.load_policy(kept.bundle), "a", "b") == [1, 2]


def test_a_teams_folder_is_a_source_like_any_other(tmp_path):
    freeze(PolicyConfig(agents={"a": PPO, "b": DQN}, temperature=2), folder := tmp_path / "team_500_steps")
    assert json.loads((folder / "policy.json").read_text()) == {"version": 3, "agents": ["a", "b"]}
    (kept,) = Selector(tmp_path / "copies", (), freezes_code=True).select([PolicySelection(source=folder)])
    assert (kept.name, kept.step, kept.digest) == ("team_500_steps", 500, bundle.digest(bundle.read(folder)))
    assert rleval.load_policy(kept.bundle).member("b").temperature == 2
    assert rleval.load_policy(folder, temperature=4).member("b").temperature == 4
    assert rleval.load_policy({"a": folder, "b": PPO}).member("a").temperature == 2


def test_files_go_together_by_their_wildcards_and_a_single_one_joins_every_team(select, tmp_path):
    save(
        tmp_path, a_900_steps=1, a_1000_steps=2, a_2000_steps=3, b_500_steps=4, b_900_steps=5, b_1000_steps=6
    )
    agents = {"a": tmp_path / "a_*_steps.policy", "b": tmp_path / "b_*_steps.policy", "c": always(7)}
    with pytest.warns(rleval.RlevalWarning, match="'2000' has no file for b|'500' has no file for a"):
        teams, (latest,) = select(agents), select(agents, select="latest")
    assert [(each.name, each.step) for each in teams] == [("team/900", 900), ("team/1000", 1000)]
    assert [actions_of(loading.load(each.policy), *"abc") for each in teams] == [[1, 5, 7], [2, 6, 7]]
    assert latest.digest == teams[1].digest


def test_files_of_different_runs_are_never_mixed(select, tmp_path):
    save(tmp_path / "[runs]/1", a=1, b=2)
    save(tmp_path / "[runs]/2", a=3, b=4)
    teams = select({agent: tmp_path / f"[[]runs]/**/{agent}.policy" for agent in "ab"}, name="duo")
    assert {each.name: actions_of(loading.load(each.policy), *"ab") for each in teams} == {
        "duo/1": [1, 2],
        "duo/2": [3, 4],
    }


def test_files_that_nothing_pairs_are_refused(select, tmp_path):
    save(tmp_path / "a", a_1=1, a_2=2)
    save(tmp_path / "b", b_1=1, b_2=2)
    with pytest.raises(rleval.InputError, match="'a_1' for a and 'b_1' for b"):
        select({"a": tmp_path / "a", "b": tmp_path / "b"})


@given(st.lists(st.text("ab1_.-", min_size=1, max_size=4), min_size=1, max_size=5, unique=True), st.randoms())
def test_any_labels_pair_whatever_their_order(labels, random):
    members = {agent: PolicyConfig.model_construct(source=f"/no/{agent}-*.zip") for agent in "xy"}
    origins = {
        agent: [f"/no/{agent}-{each}.zip" for each in random.sample(labels, len(labels))] for agent in "xy"
    }
    found = {
        each.label: [origins[agent][place] for agent, place in each.places.items()]
        for each in lineups.of(members, origins)
    }
    assert found == {each: [f"/no/x-{each}.zip", f"/no/y-{each}.zip"] for each in labels}


def test_a_team_is_new_when_any_member_or_seat_is(select, tmp_path):
    agents = {"a": tmp_path / "a*.policy", "b": tmp_path / "b*.policy"}
    assert select(agents, select="new") == []
    save(tmp_path, a=1, b=2)
    (first,) = select(agents, select="new")
    assert select(dict(reversed(agents.items())), {first.digest}, select="new") == []
    assert len(select({"a": agents["b"], "b": agents["a"]}, {first.digest}, select="new")) == 1
    save(tmp_path, b=3)
    assert len(select(agents, {first.digest}, select="new")) == 1


def test_a_team_with_a_half_written_member_is_skipped(select, tmp_path):
    (tmp_path / "b.zip").write_bytes(PPO.read_bytes()[:5000])
    with pytest.warns(rleval.RlevalWarning, match=r"b\.zip is half-written"):
        assert select({"a": PPO, "b": tmp_path / "b.zip"}) == []
