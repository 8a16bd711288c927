"""Episodes of several agents on disk, and one agent's log out of them."""

import json

import numpy as np
import pandas as pd
import pytest
from toy_games import TIC_TAC_TOE, Together, Turns, even, rising

import rleval
from rleval.cli.inspect import show_dataset
from rleval.datasets.paging import page_store
from rleval.errors import InputError

RISING = rleval.Policy(rising, "logits", "rising")
AGENTS = {"play": ["a", ["b", "c"]], "opponents": [RISING, {"source": RISING, "name": "../other"}]}


@pytest.mark.parametrize("env", [Turns, Together])
@pytest.mark.parametrize(("keep", "memory"), [(["observations", "infos"], 10**4), ([], 10**8)])
def test_games_are_read_back_as_they_were_played(env, keep, memory, tmp_path, monkeypatch):
    options = {"agents": AGENTS, "mode": "sample", "duration": 6, "keep": keep}
    played = rleval.evaluate(RISING, env, **options)
    monkeypatch.setattr(page_store, "MEMORY_BYTES", memory)
    path = rleval.evaluate(RISING, env, **options).dataset.save(tmp_path / "games")
    read = rleval.read_dataset(path)
    assert (read.digest, read.origin, read.action_space) == (
        played.dataset.digest,
        played.dataset.origin,
        played.dataset.action_space,
    )
    pd.testing.assert_frame_equal(rleval.measure(read).summary, played.summary)
    for mine, theirs in zip(read, played.dataset, strict=True):
        assert mine.moves == theirs.moves
        assert not keep or repr([*mine.agents["a"].infos]) == repr(theirs.agents["a"].infos)
    assert json.loads((path / "_manifest.json").read_text())["version"] == 5
    assert len(pd.read_parquet(path)) == read.steps


def test_an_agents_folder_that_was_swapped_is_refused(tmp_path):
    one, other = (
        rleval.collect(RISING, Together, duration=2, seed=n).save(tmp_path / str(n)) for n in (0, 1)
    )
    (one / "_agents").rename(tmp_path / "gone")
    (other / "_agents").rename(one / "_agents")
    with pytest.raises(InputError, match="not the dataset of 'a'"):
        rleval.read_dataset(one)


def test_an_agents_log_is_an_ordinary_one(tmp_path):
    games = rleval.collect(even(9), TIC_TAC_TOE, agents={"opponents": [even(9)]}, duration=20)
    log = rleval.read_dataset(games.of_agent("player_2").save(tmp_path / "log"))
    own = games.episodes.query("seat == 'player_2'")
    assert log.episodes["return"].tolist() == own["return"].tolist()
    assert log.episodes["length"].tolist() == (own["length"] // 2).tolist()
    assert (log.agents, log.origin.agent, log.action_space.n) == ((), "player_2", 9)
    assert np.exp(log[0].action_logp[:2]) == pytest.approx([1 / 8, 1 / 6])
    assert rleval.audit(log)["passed"].all()


def test_a_log_says_what_it_lacks_or_mixes(tmp_path):
    with pytest.warns(rleval.RlevalWarning, match=r"'c' made no move in \d+ of its 20 episodes"):
        assert rleval.collect(RISING, Turns, duration=20).of_agent("c").origin.failures
    games = rleval.collect(RISING, Together, agents=AGENTS, duration=5)
    with pytest.warns(rleval.RlevalWarning, match="not the same in all the games"):
        mixed = rleval.read_dataset(games.of_agent("a").save(tmp_path / "mixed"))
    assert (len(mixed), rleval.measure(mixed).summary.loc["return", "n"]) == (10, 5)
    assert len(games.of_agent("a", opponent="rising")) == 5
    assert rleval.audit(games)["check"].tolist() == ["one_agent"]
    for wrong, words in [
        (lambda: games.of_agent("d"), r"no agent 'd'.*a, b, c, late"),
        (lambda: games.of_agent("a", opponent="risin"), "Did you mean 'rising'"),
        (lambda: mixed.of_agent("a"), "has a single agent"),
        (lambda: games[0].actions.sum(), r"episode.agents\[name\].actions"),
        (lambda: rleval.export_minari(games, tmp_path / "games-v0"), "of_agent"),
    ]:
        with pytest.raises(InputError, match=words):
            wrong()


def test_games_are_joined_and_their_infos_mapped(tmp_path):
    paths = [rleval.collect(RISING, Together, duration=2, seed=n).save(tmp_path / str(n)) for n in (0, 1)]
    joined = rleval.read_dataset(paths).map_infos(lambda info: {"cost": 2 * info["cost"]})
    assert len(joined) == 4
    assert joined[3].infos[0]["a"] == joined.of_agent("a")[3].infos[0] == {"cost": 2}
    with pytest.raises(InputError, match="cannot be joined"):
        rleval.read_dataset([paths[0], joined.of_agent("a").save(tmp_path / "single")])


def test_inspect_lists_the_agents_and_checks_one(tmp_path, capsys):
    games = rleval.collect(RISING, Together, duration=4)
    paths = [str(games.save(tmp_path / "games"))]
    show_dataset(paths, "auto", [], None, True)
    facts = json.loads(capsys.readouterr().out)
    assert facts["agents"]["b"]["moves"] == games.of_agent("b").steps
    assert facts["metrics"]["return/b"]["mean"] == games.episodes["return/b"].mean()
    show_dataset(paths, "auto", [], None, False, agent="b")
    assert "Checks: none failed" in capsys.readouterr().out
