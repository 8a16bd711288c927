"""Estimates by segment. A coin chose the logged actions, and the target takes action 1 80% of the time."""

import numpy as np
import pandas as pd
import pytest
from toys import fixed

import rleval

TARGET = fixed([0.2, 0.8])


def offers(pays, count=40):
    """Action 1 pays what `pays` has for the country, so the target is worth 0.8 of that."""
    rows = [(name, action, action * pay) for name, pay in pays for action in [0, 1] * (count // 2)]
    table = pd.DataFrame(rows, columns=["info.country", "action", "reward"], dtype=object)
    return table.assign(obs=0.0, action_prob=0.5)


def estimates(log, **options):
    return rleval.estimate(TARGET, log, **{"by": "info.country", "estimators": ["wis"]} | options)


def values(log, **options):
    return estimates(log, **options)["value"].droplevel("estimator").round(9).to_dict()


def test_each_segment_has_its_own_weights_and_model():
    table = estimates(offers([("US", 1), ("DE", 10), (None, 5)], 200), estimators=["is", "fqe"])
    assert table.index.names == ["segment", "estimator"]
    assert list(table.index) == [(name, each) for name in ("DE", "US", "(missing)") for each in ("is", "fqe")]
    assert table["value"].tolist() == pytest.approx([8, 8, 0.8, 0.8, 4, 4], rel=1e-4)
    assert table.loc["DE", "behaviour_value"].tolist() == [5, 5]
    assert table.groupby("segment")["recommended"].sum().tolist() == [1, 1, 1]


def test_a_segment_is_estimated_as_its_episodes_alone_would_be():
    generator, rows = np.random.default_rng(0), 900
    log = pd.DataFrame({"episode": np.arange(rows) // 3, "obs": np.arange(rows) % 3, "action_prob": 0.5})
    log["action"], log["info.country"] = generator.integers(2, size=rows), log["episode"] % 2
    log["reward"], log["info.cost"] = generator.normal(size=(2, rows))
    for of in ("reward", "info.cost", {"of": "info.cost", "reduce": "max"}):
        options = {"estimators": ["wis", "pdis"], "horizon": 2, "of": of}
        alone = rleval.estimate(TARGET, log[log["info.country"] == 1], **options)
        assert np.allclose(estimates(log, **options).loc[1, "value"], alone["value"], equal_nan=True)


def test_names_stay_as_they_are_written(tmp_path):
    names = ["NO", "NA", "01234", "1234", "(missing)", None]
    offers(zip(names, range(6), strict=True)).to_csv(tmp_path / "log.csv")
    expected = dict(zip([*names[:-1], "((missing))"], [0, 0.8, 1.6, 2.4, 3.2, 4], strict=True))
    assert values(tmp_path / "log.csv") == expected
    offers([("1.1", 1), ("1.10", 2), (None, 3)]).to_csv(tmp_path / "log.csv")
    log = rleval.read_dataset(tmp_path / "log.csv", categories={"info.country": ["1.1", "1.10"]})
    assert values(log) == {"1.1": 0.8, "1.10": 1.6, "(missing)": 2.4}
    assert list(values(offers([(10.0, 1), (9, 1), (np.nan, 1)]))) == [9, 10, "(missing)"]
    assert values(offers([("yes", 1), ("no", 2)])) == {False: 1.6, True: 0.8}


def test_a_value_that_changes_counts_at_the_start_or_for_a_bandit_at_each_step():
    log = pd.concat([offers([("DE", 1)]), offers([("US", 10)])]).rename_axis("episode")
    log = log.assign(action=np.r_[[0, 1] * 20, [0, 0, 1, 1] * 10], reward=np.repeat([1, 10], 40))
    with pytest.warns(rleval.RlevalWarning, match="changes within 40 of 40 episodes"):
        assert values(log, gamma=1) == {"DE": 11}
    assert values(log, bandit=True) == {"DE": 1, "US": 10}


def test_a_value_that_the_reset_tells_comes_with_each_observation():
    steps = {"observations": [0, 0, 0], "rewards": [1, 10], "action_logp": np.log([0.5, 0.5])}
    told = {"reset_info": {"country": "DE"}, "infos": [{"country": "US"}, {"country": "FR"}]}
    actions = [[0, 0], [0, 1], [1, 0], [1, 1]] * 10
    log = rleval.Dataset([rleval.Episode(actions=each, terminated=True, **steps, **told) for each in actions])
    assert values(log, bandit=True) == {"DE": 1, "US": 10}
    with pytest.warns(rleval.RlevalWarning, match="changes within"):
        assert values(log, gamma=1) == {"DE": 11}


def test_small_segments_are_shown_and_not_trusted():
    log = pd.concat([offers([("DE", 1)], 400), offers([("LI", 1)], 4), offers([("VA", 1)], 2)[:1]])
    table = estimates(log, estimators=["wis", "fqe", "dr"])
    assert table.loc["DE", "trusted"].all()
    assert not table.loc[["LI", "VA"], ["trusted", "recommended"]].any(axis=None)
    assert table.loc["LI", "reason"].str.startswith("The segment has only 4 of the 30 episodes").all()


def test_segments_share_the_duration_and_the_horizon():
    log = pd.concat([offers([("DE", 1), ("US", 1)], 400), offers([("VA", 1)], 2)[:1]], ignore_index=True)
    table = estimates(log, duration=20)
    assert table["episodes"].sum() == 20
    assert "`duration` drew none" in table.loc[("VA", "wis"), "reason"]
    assert np.isnan(table.loc[("VA", "wis"), "value"])
    log["episode"] = np.where(log["info.country"] == "US", 1000 + log.index // 4, log.index)
    assert estimates(log)["horizon"].tolist() == [4, 4, 4]


def test_unfinished_episodes_count_against_their_own_segment():
    log = pd.concat([offers([("DE", 1)], 2000), offers([("US", 1)], 100), offers([("VA", 1)], 2)])
    log = log.assign(episode=range(len(log)), terminated=np.arange(len(log)) < 2080)
    reasons = estimates(log)["reason"].droplevel("estimator")
    assert reasons["DE"] == ""
    assert "In this segment, 20 of 100 episodes are unfinished" in reasons["US"]
    assert "none of them is complete" in reasons["VA"]


def test_a_key_that_follows_from_the_action_is_no_segment():
    generator = np.random.default_rng(0)
    log = offers([("", 1)], 2000)
    log["info.country"] = generator.random(2000) < np.where(log["action"], 0.7, 0.3)
    table = estimates(log, estimators=["wis", "fqe"])
    assert table["reason"].str.contains("follows from the action").all()


@pytest.mark.parametrize(
    ("log", "by", "words"),
    [
        (offers([("DE", 1)]), "country", "Expected info.<key>"),
        (offers([("DE", 1)]), "info.county", "no step has the info key 'county'. Did you mean 'country'"),
        (offers([(name, 1) for name in range(51)], 2), "info.country", "at most 50 segments"),
        (offers([([1, 2], 1)]), "info.country", "needs text, a number or a flag"),
        (
            offers([(None, 1), ("won", 1)]).assign(episode=[*range(40)] * 2, action=0, action_prob=1),
            "info.country",
            "only later",
        ),
    ],
)
def test_bad_keys_are_refused(log, by, words):
    with pytest.raises(rleval.RlevalError, match=words):
        estimates(log, by=by)


def clicks():
    generator = np.random.default_rng(0)
    seen, action = generator.normal(size=645), generator.integers(2, size=645)
    country = np.repeat(["large", "no clicks", "small"], [600, 40, 5])
    reward = 1.0 * (country != "no clicks") * (generator.random(645) < 0.3 + 0.3 * action)
    columns = {"obs": seen, "action": action, "action_prob": 0.5, "reward": reward, "info.country": country}
    return pd.DataFrame(columns)


def test_a_segment_without_a_click_or_too_small_for_the_named_model_leaves_the_others_their_estimates():
    table = rleval.estimate(fixed([0.3, 0.7]), clicks(), by="info.country", model="trees", seed=2**32 + 5)
    rows = table.xs("fqe", level="estimator")
    assert rows.loc["large", "value"] == pytest.approx(0.51, abs=0.06)
    assert not rows.loc[["no clicks", "small"], "trusted"].any()
    assert "20 episodes" in rows.loc["small", "reason"]
