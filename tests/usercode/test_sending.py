"""Workers import the user's modules anew, and must still play what this process would."""

import importlib
import sys

import pytest
from toys import PaysAction, Scripted

import rleval
from rleval.rollout import shared_workers
from rleval.runtime import notices

AGENT = """
import functools, random, sqlite3, sys, tempfile
from dataclasses import dataclass, field
import numpy as np
from toys import PaysAction

WEIGHTS = np.zeros(1, int)
SETTINGS = {"worth": 1}
DRAWS = random.Random()
BOOK = sqlite3.connect(":memory:")
ENDS = []
SCRATCH = tempfile.TemporaryDirectory()
SCRATCH_PATH = SCRATCH.name
ready = False
MODEL = None
GAIN = WAGE = None
gravity = wind = 0
me = sys.modules[__name__]

class Thing:
    def __init__(self, **facts):
        vars(self).update(facts)

EASY, HARD = Thing(), Thing()
MODE = EASY
TILES = [Thing(name=name, tags={*"abcdef"}) for name in "abcdefgh"]
DEADLY = set(TILES[:6])
GUSTS = Thing(draws=np.random.default_rng(), strength=1)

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

def load_once(action):
    global MODEL
    MODEL = Thing(weights=np.array([action]))

def act_lazily(observations):
    if MODEL is None:
        load_once(0)
    return np.repeat(MODEL.weights, len(observations))

def act_by_the_gain(observations):
    global GAIN
    if GAIN is None:
        GAIN = 0
    return np.repeat(GAIN, len(observations))

class Job(PaysAction):
    def reward(self, action):
        global WAGE
        WAGE = WAGE or int("5")
        return WAGE

class Configured(PaysAction):
    cost = 0

    def __init__(self, settings=SETTINGS, cost=None):
        super().__init__([0])
        self.gravity, self.config, self.settings = me.gravity, me, settings
        if cost is not None:
            self.cost = cost

    def reward(self, action):
        return self.gravity + self.config.wind + self.cost + self.settings["worth"]

UNSET = object()

def decorated(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))

@decorated
def worth(given=UNSET, settings=SETTINGS):
    return settings["worth"] if given is UNSET else -1

@dataclass
class Basket:
    price: Thing = GUSTS
    items: list = field(default_factory=list)

class Market(PaysAction):
    def reward(self, action):
        return worth() + (basket := Basket()).price.strength + len(basket.items)

class Maze(PaysAction):
    def reward(self, action):
        return 10 * (MODE is HARD) + sum(tile in DEADLY for tile in TILES)

class Windy(PaysAction):
    def step(self, action):
        return *super().step(action)[:4], {"gust": GUSTS.strength + GUSTS.draws.random()}

class Gusty(PaysAction):
    def reward(self, action):
        return GUSTS.draws.random()

class Writer(PaysAction):
    def reward(self, action):
        return bool(SCRATCH_PATH)

class Starter(PaysAction):
    starts = 0

    def __init__(self):
        global ready
        super().__init__()
        type(self).starts += 1
        if not ready and self.starts == 1:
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
    sys.modules[name].SCRATCH.cleanup()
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


def test_settings_reach_the_workers_however_the_env_takes_them(agent):
    agent.gravity, agent.wind, agent.Configured.cost, agent.SETTINGS["worth"] = 1, 20, 300, 4000
    assert {*played(agent.act, agent.Configured).episodes["return"]} == {4321}


def test_default_arguments_are_sent_and_sentinels_are_still_known(agent):
    agent.SETTINGS["worth"], agent.GUSTS.strength = 20, 300
    assert {*played(agent.act, agent.Market).episodes["return"]} == {3 * 320}


def test_a_model_that_the_policy_would_load_by_itself_is_the_one_loaded_here(agent):
    agent.load_once(1)
    assert {*played(agent.act_lazily, PaysAction).episodes["return"]} == {3}


def test_a_setting_that_the_code_would_fill_in_by_itself_is_equal_or_refused(agent):
    for workers in (2, 1, 2):
        assert {*played(agent.act_by_the_gain, agent.Job, workers).episodes["return"]} == {3 * 5}
    agent.GAIN, agent.WAGE = 1, 7
    with pytest.raises(rleval.InputError, match=r"Your code assigns \w+\.GAIN itself"):
        played(agent.act_by_the_gain, PaysAction)
    with pytest.raises(rleval.InputError, match=r"Your code assigns \w+\.WAGE itself"):
        played(agent.act, agent.Job)
    with shared_workers(2) as workers, pytest.raises(rleval.InputError, match="GAIN itself"):
        list(workers.map(agent.act_by_the_gain, [[0], [0, 0]]))


def test_such_a_setting_is_named_where_an_env_that_does_not_repeat_hides_it(agent):
    agent.GAIN = 1
    with notices.gather() as said:
        played(agent.act_by_the_gain, agent.Gusty)
    assert any("GAIN itself" in each for each in said)


def test_variables_that_share_an_object_still_do(agent):
    assert {*played(agent.act, agent.Maze).episodes["return"]} == {3 * 6}
    agent.MODE = agent.HARD
    agent.DEADLY.pop()
    assert {*played(agent.act, agent.Maze).episodes["return"]} == {3 * (10 + 5)}


def test_a_generator_within_a_value_is_not_copied(agent):
    agent.GUSTS.strength = 5
    gusts = [info["gust"] for episode in played(agent.act, agent.Windy).dataset for info in episode.infos]
    assert (len({*gusts}), min(gusts) >= 5) == (24, True)


def test_a_temporary_folder_that_comes_to_be_shared_is_named(agent):
    with pytest.warns(rleval.RlevalWarning, match="SCRATCH_PATH is a temporary path"):
        played(agent.act, agent.Writer)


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


@pytest.mark.slow
def test_code_that_waits_for_a_flag_does_not_hang_its_trial(tmp_path, monkeypatch):
    (tmp_path / "patient.py").write_text(
        "import time, toys\nREADY = False\n"
        "def make():\n    while not READY: time.sleep(0.1)\n    return toys.BySeed([[1], [3]])"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("rleval.workers.dispatch._SECONDS_FOR_A_TRIAL", 2)
    importlib.import_module("patient").READY = True
    policy = {"source": "toys:always_one", "output": "actions"}
    result = rleval.evaluate(policy, "patient:make", seeds=range(4), block_size=2, workers=2)
    assert result.episodes["return"].tolist() == [1, 3, 1, 3]
