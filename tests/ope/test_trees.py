import numpy as np
import pandas as pd
import pytest
from toys import fixed

import rleval


def pays(seen):
    """Which of three actions pays 1. Each does for a third of the users, whatever their other features."""
    return ((seen[:, 0] > 1 / 3) * (1 + (seen[:, 1] > 0.5))).astype(int)


def bandit(rows=3000, features=12):
    generator = np.random.default_rng(0)
    seen, actions = generator.random((rows, features)), generator.integers(3, size=rows)
    rewards = generator.normal(actions == pays(seen), 0.3)
    return pd.DataFrame(seen).add_prefix("obs_").assign(action=actions, reward=rewards, action_prob=1 / 3)


KNOWING = rleval.load_policy(lambda seen: 0.1 + 0.7 * np.eye(3)[pays(seen)], output="probs")


def test_trees_are_chosen_for_thresholds_and_narrow_the_doubly_robust_interval():
    found = rleval.estimate(KNOWING, bandit())
    assert found.loc["fqe", "model"] == "trees"
    assert found["trusted"].all()
    assert list(found.loc[["fqe", "wdr"], "value"]) == pytest.approx([0.8, 0.8], abs=0.02)
    assert (widths := found["high"] - found["low"])["wdr"] < 0.85 * widths["wis"]


def test_a_model_that_knows_less_than_the_target_is_corrected_without_probabilities():
    found = rleval.estimate(KNOWING, bandit(features=40).drop(columns="action_prob"), model="linear").loc[
        "fqe"
    ]
    assert found["value"] == pytest.approx(0.8, abs=0.04)
    assert found["low"] < 0.8 < found["high"]


@pytest.mark.slow
def test_trees_serve_episodes_of_several_steps():
    log = bandit().assign(episode=np.arange(3000) // 3)
    found = rleval.estimate(KNOWING, log, model="trees", gamma=1).loc[["fqe", "wdr"]]
    assert ((found["low"] < 2.4) & (found["high"] > 2.4)).all()
    assert found.loc["wdr", "value"] == pytest.approx(2.4, abs=0.1)


def test_trees_refuse_continuous_actions():
    log = bandit(100).assign(action=np.linspace(0, 1, 100)).drop(columns="action_prob")
    with pytest.raises(rleval.InputError, match="trees take up to 255 discrete actions"):
        rleval.estimate(fixed([0.5], "actions"), log, model="trees")
