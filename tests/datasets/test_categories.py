import json

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from toys import ROOT

import rleval
from rleval.datasets.fitting import fitted
from rleval.policies import loading, pickled

OPEN_BANDIT = ROOT.parent / "shared/public/open_bandit/bts_men.csv"
COLUMNS = {"obs": ["device", "age"]}
# `small` pays 1 on a phone, `large` pays 2 on a desktop, and the behaviour policy is uniform.
LOG = pd.DataFrame(
    {
        "device": ["phone", "phone", "desktop", "desktop"],
        "age": [30, 40, 50, 60],
        "action": ["small", "large", "small", "large"],
        "reward": [1, 0, 0, 2],
        "action_prob": 0.5,
    }
)


def value(function, output, dataset):
    policy = rleval.load_policy(function, output=output)
    return rleval.estimate(policy, dataset, estimators=["is"]).loc["is", "value"]


def fits_the_screen(rows):
    return np.where(rows[:, 0] == "phone", "small", "large")


@pytest.mark.parametrize(
    "categories", [None, {"action": ["small", "huge", "large"], "Device": ["phone", "desktop"]}]
)
def test_a_function_sees_and_gives_names_whatever_the_codes(categories, tmp_path):
    read = rleval.read_dataset(LOG, columns=COLUMNS, categories=categories)
    for dataset in (read, rleval.read_dataset(read.save(tmp_path / "saved"))):
        assert value(fits_the_screen, "actions", dataset) == (2 * 1 + 2 * 2) / 4
        assert (
            value(lambda rows: {"large": rows[:, 1] > 45, "small": rows[:, 1] < 45}, "probs", dataset) == 1.5
        )
        assert value(lambda rows: {"small": 1.0}, "probs", dataset) == 0.5


def test_probabilities_by_place_follow_the_stated_order_and_warn_if_there_is_none():
    def first(rows):
        return np.tile([1.0, 0.0], (len(rows), 1))

    assert value(first, "probs", rleval.read_dataset(LOG, categories={"action": ["small", "large"]})) == 0.5
    with pytest.warns(rleval.RlevalWarning, match=r"in the order \['large', 'small'\]"):
        assert value(first, "probs", rleval.read_dataset(LOG)) == 1.0


def test_an_action_that_the_log_does_not_know_is_named():
    with pytest.raises(rleval.InputError, match="the action 'huge'"):
        value(lambda rows: ["huge"] * len(rows), "actions", rleval.read_dataset(LOG))


def test_numbers_can_be_categories():
    log = pd.DataFrame({"item": [1007, 2013], "reward": [1, 3], "action_prob": 0.5})
    dataset = rleval.read_dataset(log, columns={"action": "item"}, categories={"item": [2013, 1007]})
    assert [episode.actions[0] for episode in dataset] == [1, 0]
    assert value(lambda rows: np.full(len(rows), 2013), "actions", dataset) == 3


def test_another_logs_codes_are_matched_by_name():
    known = rleval.read_dataset(LOG, columns=COLUMNS)
    other = LOG.assign(device=["phone", "phone", "tv", "tv"], action="small")
    with pytest.warns(rleval.RlevalWarning, match=r"never seen device \['tv'\]"):
        dataset = fitted(
            rleval.read_dataset(other, columns={"obs": ["age", "device"]}),
            known.observation_space,
            known.action_space,
        )
    assert [each.observations[0].tolist() for each in dataset] == [[1, 30], [1, 40], [-1, 50], [-1, 60]]
    assert [each.actions[0] for each in dataset] == [1] * 4


def test_a_space_of_numbers_needs_the_order_stated():
    box, keyed = Box(0, 99, (3,)), Dict({"age": Box(0, 99, ()), "device": Discrete(2)})
    for spaces in ((box, None), (None, Discrete(2))):
        with pytest.raises(rleval.InputError, match="categories"):
            fitted(rleval.read_dataset(LOG, columns=COLUMNS), *spaces)
    order = {"device": ["phone", "desktop"], "action": ["small", "large"]}
    dataset = rleval.read_dataset(LOG, columns=COLUMNS, categories=order)
    last = fitted(dataset, box, Discrete(2, start=5))[3]
    assert (last.observations[0].tolist(), last.actions[0]) == ([0, 1, 60], 6)
    assert fitted(dataset, keyed, None)[3].observations["device"][0] == 1


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "n/a", "4"], "row 2: device is 'n/a', not a finite number"),
        (["5%", "6%", "7%", "8%"], "row 0: device is '5%'"),
        (["phone", None, "tv", "tv"], "row 1: device is empty"),
    ],
)
def test_numbers_gone_wrong_are_not_taken_for_categories(cells, message):
    with pytest.raises(rleval.InputError, match=message):
        rleval.read_dataset(LOG.assign(device=cells), columns=COLUMNS)


@pytest.mark.skipif(not OPEN_BANDIT.exists(), reason="needs the Open Bandit sample")
def test_the_open_bandit_sample():
    features = [*(f"user_feature_{number}" for number in range(4)), "position"]
    columns = {"action": "item_id", "reward": "click", "action_prob": "propensity_score", "obs": features}
    dataset = rleval.read_dataset(OPEN_BANDIT, columns=columns)
    uniform = value(lambda rows: np.full((len(rows), 34), 1 / 34), "probs", dataset)
    assert uniform == pytest.approx(0.00300863, abs=1e-8)


def test_a_network_trained_on_one_log_reads_another_by_name(tmp_path):
    policy = trained_on(rleval.read_dataset(LOG, columns={"obs": ["device"]}), tmp_path)
    order = {"action": ["small", "large"], "device": ["phone", "desktop"]}
    other = rleval.read_dataset(
        LOG.assign(reward=[10, 0, 0, 20]), columns={"obs": ["device"]}, categories=order
    )
    table = rleval.estimate(policy, other, estimators=["is"], mode="greedy")
    assert table.loc["is", "value"] == (2 * 10 + 2 * 20) / 4


def trained_on(dataset, folder):
    from rleval.training import train

    section = {"algorithm": "offline_dqn", "timesteps": 200, "checkpoints": 1, "dataset": folder}
    return train(rleval.Config(train=section), dataset, folder, print)[0].policy


def served(config, folder):
    from rleval.policies import bundle
    from rleval.tracking.pyfunc import GreedyActions

    bundle.write(config, folder / "frozen")
    return GreedyActions(folder / "frozen")


# Action 1 pays where `low` is 1, and action 0 where `high` is. Swapped columns would earn nothing.
NUMBERS = pd.DataFrame(
    {"obs_low": [1, 1, 0, 0], "obs_high": [0, 0, 1, 1], "action": [0, 1] * 2, "reward": [0, 1, 1, 0]}
).assign(action_prob=0.5)


@pytest.mark.filterwarnings("ignore:.*was trained on")
def test_columns_of_numbers_meet_a_trained_network_by_name(tmp_path):
    policy = trained_on(rleval.read_dataset(NUMBERS), tmp_path)
    swapped = NUMBERS.iloc[:, ::-1]
    for log in (swapped, NUMBERS.rename(columns={"obs_low": "obs_0", "obs_high": "obs_1"})):
        assert rleval.estimate(policy, log, estimators=["is"], mode="greedy").loc["is", "value"] == 1
    pickled.save(loading.load(policy), kept := tmp_path / "kept.policy")
    assert rleval.estimate(kept, swapped, estimators=["is"], mode="greedy").loc["is", "value"] == 1
    with pytest.raises(rleval.InputError, match=r"'obs_age'.* must be \['obs_low', 'obs_high'\]"):
        rleval.estimate(policy, NUMBERS.rename(columns={"obs_low": "obs_age"}))
    assert list(served(policy, tmp_path).predict(swapped[["obs_high", "obs_low"]])) == [1, 1, 0, 0]


def test_columns_of_numbers_are_joined_by_name(tmp_path):
    rleval.read_dataset(NUMBERS).save(tmp_path / "a")
    fitted(rleval.read_dataset(NUMBERS.iloc[:, ::-1]), Box(0, 1, (2,)), None).save(tmp_path / "b")
    NUMBERS.iloc[:, ::-1].to_csv(tmp_path / "c.csv", index=False)
    dataset = rleval.read_dataset([tmp_path / name for name in ("a", "b", "c.csv")])
    assert [each.observations[0, 0] for each in dataset] == [1, 1, 0, 0] * 3


def test_a_served_network_takes_and_gives_names(tmp_path):
    champion = served(
        trained_on(rleval.read_dataset(LOG.assign(age=30), columns=COLUMNS), tmp_path), tmp_path
    )
    rows = [["phone", 30], ["desktop", 30]]
    for given in (rows, pd.DataFrame({"Age": 30, "device": ["phone", "desktop"]})):
        assert list(champion.predict(given)) == ["small", "large"]
    with pytest.warns(rleval.RlevalWarning, match=r"never seen device \['tv'\]"):
        champion.predict([["tv", 30]])
    for given, message in (([[1, 30]], "device is 1"), ([["phone", None]], "empty"), (["phone"], "shape")):
        with pytest.raises(rleval.InputError, match=message):
            champion.predict(given)


def test_a_served_function_takes_and_gives_names(tmp_path):
    from rleval.config import PolicyConfig
    from rleval.tracking.pyfunc import ACTION_SPACE, GreedyActions

    def offer(rows):
        return np.where((rows[:, 0] == "phone") & (rows[:, 1] < 45), "small", "large")

    pickled.save(rleval.load_policy(offer, output="actions"), tmp_path / "offer.policy")
    served(PolicyConfig(source=tmp_path / "offer.policy"), tmp_path)
    space = {"type": "NamedActions", "names": ["large", "small"]}
    (tmp_path / "frozen" / ACTION_SPACE).write_text(json.dumps(space))
    assert list(GreedyActions(tmp_path / "frozen").predict([["phone", 30], ["phone", 50]])) == [
        "small",
        "large",
    ]
