"""`rleval.explain`, on episodes whose faults are planted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from toys import DATA

import rleval
from rleval.spaces import trees
from rleval.verdict.explanation.parting import parting_of
from rleval.verdict.explanation.segments import halves

N = 400
STARTS = np.random.default_rng(1).uniform(-1, 1, (N, 3))
LUCK = np.random.default_rng(2).standard_normal((2, N))
COLUMNS = ["rule", "feature", "share", "difference", "low", "high"]


def played(scores, starts=STARTS, infos=None):
    return rleval.Dataset(
        [
            rleval.Episode(
                observations=trees.stack([trees.take(starts, row)] * 2),
                actions=[0],
                rewards=[score],
                terminated=True,
                reset_info=infos[row] if infos else {},
                seed=row,
            )
            for row, score in enumerate(scores)
        ]
    )


def with_fault(faulty, starts=STARTS, infos=None, noise=0.5, **options):
    mine, theirs = noise * LUCK[:, : len(faulty)]
    return rleval.explain(played(mine - 10 * faulty, starts, infos), played(theirs, starts, infos), **options)


@pytest.mark.parametrize(
    ("planted", "words"),
    [
        ("obs[1] > 0.8", 3),
        ("obs[1] < -0.8", 3),
        ("0.2 < obs[1] < 0.4", 5),
        ("obs[1] < -0.9 or obs[1] > 0.85", 7),
        ("obs[1] > 0.6 and obs[2] < 0", 7),
    ],
)
def test_the_text_of_a_rule_picks_the_planted_starts_and_gives_the_confirming_halfs_figures(planted, words):
    def holds(rule):
        return np.array([eval(rule, {"obs": each}) for each in STARTS])

    (row,) = with_fault(holds(planted)).segments.itertuples()
    assert (row.feature, len(row.rule.split())) == ("obs[1]", words)
    assert (holds(row.rule) != holds(planted)).mean() <= 0.02
    confirming = halves(N)[1]
    gains = (0.5 * (LUCK[0] - LUCK[1]) - 10 * holds(planted))[confirming][holds(row.rule)[confirming]]
    assert (row.share, row.difference) == pytest.approx((len(gains) / 200, gains.mean()))
    assert (row.low, row.high) == pytest.approx(stats.ttest_1samp(gains, 0).confidence_interval())


def test_a_fault_in_only_one_half_is_not_named():
    for half in halves(N):
        assert with_fault((STARTS[:, 1] > 0.8) & np.isin(range(N), half)).segments.empty


def test_two_faults_come_worst_first_and_the_rest_is_compared_too():
    why = with_fault(0.5 * (STARTS[:, 0] < -0.2) + 2.0 * (STARTS[:, 2] > 0.85), noise=0)
    assert list(why.segments["feature"]) == ["obs[2]", "obs[0]"]
    assert why.elsewhere.difference == pytest.approx(0, abs=0.5)
    assert why.pairs["rule"].iloc[0] == why.segments["rule"][0]
    assert why.segments["rule"][1] in repr(why)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("loss", [0, 0.1])
def test_an_even_loss_has_no_segment_even_where_its_rounding_depends_on_the_start(loss, noise):
    theirs = np.where(STARTS[:, 0] > 0, 1000, 1).astype(np.float32)
    why = rleval.explain(played(theirs - np.float32(loss) + noise * LUCK[0]), played(theirs))
    assert (list(why.segments), len(why.segments), why.elsewhere) == (COLUMNS, 0, None)
    assert "No rule about the starts is confirmed" in repr(why)


def test_a_smaller_gain_is_no_loss():
    assert with_fault(0.5 * (STARTS[:, 1] > 0.8) - 1).segments.empty


def test_where_less_is_better_a_higher_score_is_the_loss():
    faulty = -1.0 * (STARTS[:, 1] > 0.8)
    assert with_fault(faulty).segments.empty
    assert with_fault(faulty, direction="min").segments["difference"][0] == pytest.approx(-10, abs=1)


def test_a_share_is_explained():
    theirs = np.ones(N)
    (row,) = rleval.explain(played(theirs * (STARTS[:, 2] < 0.8)), played(theirs)).segments.itertuples()
    assert (row.feature, row.difference < -0.9) == ("obs[2]", True)


def test_one_huge_loss_does_not_hide_a_fault():
    faulty = 1.0 * (STARTS[:, 1] > 0.8)
    faulty[next(row for row in halves(N)[0] if not faulty[row])] = 1e6
    assert list(with_fault(faulty).segments["feature"]) == ["obs[1]"]


ROWS = np.arange(N)
TENTH = ROWS % 10 == 3


@pytest.mark.parametrize(
    ("info", "rule"),
    [
        (lambda row: {"road": {"kind": "abcdefghij"[row % 10]}}, "reset_info.road.kind == 'd'"),
        (lambda row: {"wet": np.bool_(TENTH[row])}, "reset_info.wet == True"),
        (lambda row: {"dry": not TENTH[row], "thing": object()}, "reset_info.dry == False"),
        (lambda row: {"level": row % 10}, "reset_info.level == 3"),
        (lambda row: {"goal": np.array([1, (row + 6) % 10])}, "reset_info.goal[1] == 9"),
        (lambda row: {"load": 0.75 if TENTH[row] else 0.25} if row % 2 else {}, "reset_info.load > 0.5"),
        (lambda row: {"wind": [0.25, np.nan, 0.75][2 if TENTH[row] else row % 2]}, "reset_info.wind > 0.5"),
    ],
)
def test_rules_about_the_reset_info(info, rule):
    (row,) = with_fault(TENTH, infos=list(map(info, range(N)))).segments.itertuples()
    assert (row.rule.replace(">= 9", "== 9"), row.feature) == (rule, rule.split()[0])


def spot(shape, place):
    starts = np.random.default_rng(3).integers(0, 20, (N, *shape), np.uint8)
    starts[TENTH, *place] = 200
    return starts


@pytest.mark.parametrize(
    ("starts", "feature"),
    [
        (lambda: ROWS % 10, "obs"),
        (lambda: (ROWS % 7, ROWS % 10), "obs[1]"),
        (lambda: {"arm": STARTS, "goal": spot((2, 2), (1, 0))}, "obs['goal'][1, 0]"),
        (lambda: spot((1500,), (1400,)), "obs[1400]"),
        (lambda: spot((40, 40, 3), (slice(12, 18), slice(32, 38))), "obs[10:20, 30:40, :].mean()"),
        (lambda: spot((3, 40, 40), (0, slice(0, 6), slice(0, 6))), "obs[:, 0:10, 0:10].mean()"),
    ],
)
def test_features_are_named_as_python_would_index_them(starts, feature):
    assert list(with_fault(TENTH, starts()).segments["feature"]) == [feature]


def test_a_feature_that_differs_within_pairs_is_not_blamed():
    """Two equal policies in an env that ignores its seed, where `obs[1]` makes a start hard."""
    others = STARTS[::-1]
    why = rleval.explain(played(-10 * STARTS[:, 1]), played(-10 * others[:, 1], others))
    assert why.segments.empty
    assert "the two episodes of a pair differ in it: obs[0] and 2 more" in why.notes[0]


def test_pairs_that_were_played_twice_do_not_confirm_themselves():
    mine, theirs = (rleval.Dataset(list(played(each[:20])) * 20) for each in LUCK)
    why = rleval.explain(mine, theirs)
    assert (why.n, len(why.segments)) == (20, 0)


def test_without_observations_it_searches_the_reset_info_and_says_so():
    infos = [{"level": row % 10} for row in range(N)]
    mine, theirs = (
        played(each, infos=infos).map_episodes(lambda e: e.keeping([]))
        for each in (-TENTH.astype(int), 0 * ROWS)
    )
    why = rleval.explain(mine, theirs)
    assert (list(why.segments["rule"]), why.pairs["step"].iloc[0]) == (["reset_info.level == 3"], 0)
    assert "no observations" in why.notes[0]


def test_it_says_why_it_could_not_search():
    assert "at least 12 pairs" in with_fault(np.ones(11)).notes[0]
    assert "No feature of the starts varies" in with_fault(TENTH, np.zeros((N, 2))).notes[0]


def test_it_pairs_by_seed_and_lists_only_lost_pairs():
    why = rleval.explain(played([1, 0, 5, 2]), played([3, 4, 4, 2])[::-1])
    expected = {
        "seed": [1, 0],
        "candidate": [0, 1],
        "baseline": [4, 3],
        "difference": [-4, -2],
        "step": [0, 0],
    }
    assert why.pairs[list(expected)].to_dict("list") == expected


def test_it_refuses_what_compare_refuses():
    lean = rleval.load_policy(lambda batch: (batch[:, 3] > 0).astype(int), output="actions")
    one, shorter, other = (
        rleval.evaluate(lean, "CartPole-v1", duration=3, max_episode_steps=limit, seed=seed)
        for limit, seed in ((9, 0), (5, 0), (9, 1))
    )
    for baseline, options, words in [
        (shorter, {}, "time limit"),
        (other, {}, "same seeds"),
        (one, {"metric": "retrun"}, "Did you mean 'return'"),
        (one, {"direction": "up"}, "direction"),
        (one, {"confidense": 0.9}, "Did you mean 'confidence'"),
    ]:
        with pytest.raises(rleval.InputError, match=words):
            rleval.explain(one, baseline, **options)
    assert list(rleval.explain(shorter, one, allow_different=["limit"]).pairs["step"]) == [4, 4, 4]


@settings(max_examples=20)
@given(st.lists(st.tuples(*[st.sampled_from([0, 1, -1e9, 0.1, 1e-12])] * 3), min_size=1, max_size=60))
def test_any_scores_and_starts_give_rules_that_lose(rows):
    starts, mine, theirs = np.array(rows, float).T
    why = rleval.explain(played(mine, starts), played(theirs, starts))
    assert (why.segments["high"] < 0).all()
    assert (why.pairs["difference"] < 0).all()
    assert repr(why)


def path(places, actions=None):
    steps = len(places) - 1
    actions = np.zeros(steps) if actions is None else actions
    return rleval.Episode(
        observations=np.array(places), actions=actions, rewards=np.ones(steps), terminated=True
    )


@pytest.mark.parametrize(
    ("places", "step"),
    [
        ([0, 0.1, 0.2, 0.1, 0.2, 5, 10], 4),  # Small gaps from the first step on.
        ([0, 3, 0.1, 0.1, 8, 10, 9, 0], 3),  # A gap that closed, and then the main one.
        ([0, 0, 0, 0.1, 0.5, 10], 2),  # Steadily out of equal steps.
        ([0, 0, 0], 1),  # It only ends sooner.
        ([0] * 8, None),
    ],
)
def test_the_step_at_which_two_episodes_part(places, step):
    assert parting_of(path(np.array(places, float)), path([0.0] * 8)).step == step


def test_discrete_states_are_apart_whatever_their_numbers():
    assert parting_of(path([0, 0, 1, 1, 90]), path([0] * 5)).step == 1


def test_where_the_observations_agree_the_rewards_tell_and_then_the_actions():
    usual = path([0.0] * 4)
    assert parting_of(replace(usual, rewards=[1, 0, 1], actions=[1, 1, 1]), usual).step == 1
    assert parting_of(replace(usual, actions=[0, 0, 1]), usual).step == 2


class Stalls:
    """An agent with slightly other actions. After a fast start, it pushes one way from step 100 on."""

    def __init__(self, model):
        self.model = model

    def initial_state(self):
        return np.zeros(2)

    def __call__(self, observations, state):
        steps = state[:, 0]
        is_fast = np.where(steps == 0, observations[:, 2] > 0.8, state[:, 1])
        usual = 2 * np.tanh(np.asarray(self.model(observations)[0]) + 0.001)
        return np.where((is_fast * (steps >= 100))[:, None], 2, usual), np.column_stack([steps + 1, is_fast])


@pytest.mark.slow
def test_a_real_agent_that_is_spoiled_after_fast_starts():
    agent = rleval.load_policy(DATA / "sb3/sac_pendulum/model.zip")
    spoiled = rleval.load_policy(Stalls(agent.model), output="actions")
    why = rleval.explain(*(rleval.evaluate(each, "Pendulum-v1", duration=200) for each in (spoiled, agent)))
    feature, sign, bound = why.segments["rule"][0].split()
    assert (feature, sign, float(bound)) == ("obs[2]", ">", pytest.approx(0.8, abs=0.05))
    assert why.pairs["step"].between(100, 106).all()
    again = rleval.evaluate(spoiled, "Pendulum-v1", scenarios=why.pairs)
    pd.testing.assert_series_equal(
        again.episodes["return"], why.pairs["candidate"], check_index=False, check_names=False, rtol=1e-3
    )
