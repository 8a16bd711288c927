"""Workers import the user's modules anew, and must still play what this process would."""

import importlib
import sys

import pytest
from toys import PaysAction, Scripted

import rleval
from rleval.rollout import shared_workers

AGENT = """
import random, sqlite3
import numpy as np
from toys import PaysAction

WEIGHTS = np.zeros(1, int)
SETTINGS = {"worth": 1}
DRAWS = random.Random()
BOOK = sqlite3.connect(":memory:")
ENDS = []
ready = False

def act(observations):
    return np.repeat(WEIGHTS, len(observations))

def load(action):
    global WEIGHTS
    WEIGHTS = np.array([action])

def act_by_the_book(observations):
    return np.repeat(BOOK.execute("select 1").fetchone(), len(observations))

class Shop(PaysAction):
    bonus = 0

    @classmethod
    def set_bonus(cls, bonus):
        cls.bonus = bonus

    def reward(self, action):
        return SETTINGS["worth"] * super().reward(action) + self.bonus

class Starter(PaysAction):
    def __init__(self):
        global ready
        super().__init__()
        if not ready:
            import os
            os.environ["SIMULATOR_OF"], ready = str(os.getpid()), True

    def reward(self, action):
        import os
        return os.environ["SIMULATOR_OF"] == str(os.getpid())

class Draws:
    def on_episode_end(self, episode):
        episode.metrics["draw"] = DRAWS.random()

class Tally:
    def on_episode_end(self, episode):
        ENDS.append(episode.index)

    def on_result(self, result):
        return {"ends": len(ENDS)}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The user's folder, and two workers that all these tests share."""
    made = tmp_path_factory.mktemp("mine")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(made)
        patch.setenv("SIMULATOR_OF", "")
        with shared_workers(2):
            yield made


@pytest.fixture
def agent(folder, request):
    name = request.node.name
    (folder / f"{name}.py").write_text(AGENT)
    importlib.invalidate_caches()
    yield importlib.import_module(name)
    sys.modules.pop(name).BOOK.close()


def played(model, env, workers=2, **options):
    policy = rleval.load_policy(model, output="actions")
    return rleval.evaluate(policy, env, duration=8, block_size=1, workers=workers, **options)


def test_what_was_set_after_the_import_reaches_the_workers_each_time(agent):
    def returns():
        return {*played(agent.act, agent.Shop).episodes["return"]}

    assert returns() == {0}
    agent.load(1)
    assert returns() == {3}
    agent.SETTINGS["worth"] = 10
    assert returns() == {30}
    agent.Shop.set_bonus(100)
    assert returns() == {330}
    agent.load(0)
    assert returns() == {300}


def test_each_process_keeps_its_own_flags_and_generators(agent):
    agent.Starter()
    episodes = played(agent.act, agent.Starter, hooks=[agent.Draws]).episodes
    assert ({*episodes["return"]}, episodes["draw"].nunique()) == ({3}, 8)


def test_a_variable_that_cannot_be_sent_is_named(agent):
    with pytest.warns(rleval.RlevalWarning, match=r"\.BOOK cannot be sent to a worker"):
        assert {*played(agent.act_by_the_book, PaysAction).episodes["return"]} == {3}


def test_a_module_whose_file_has_changed_is_refused(agent, folder):
    played(agent.act, PaysAction)
    (folder / f"{agent.__name__}.py").write_text(AGENT.replace("np.repeat(WEIGHTS", "np.repeat(1 - WEIGHTS"))
    with pytest.raises(rleval.InputError, match="has changed since it was imported"):
        played(agent.act, PaysAction, workers=1, episode_timeout=60)  # On a new worker.


def test_a_hook_that_counts_in_a_global_is_told_that_its_count_is_lost(agent):
    with pytest.warns(rleval.RlevalWarning, match="or a global on a worker"):
        played(agent.act, Scripted, hooks=[agent.Tally])
