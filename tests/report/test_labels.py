import pytest
from hypothesis import given
from hypothesis import strategies as st

from rleval.report.drawing import canvas, set_x_labels, shortened

LANDER = "LunarLander-v2_1/LunarLander-v2"


def test_the_models_of_two_zoo_runs_differ_under_a_plot():
    set_x_labels(axes := canvas(""), [f"ppo/{LANDER}", f"dqn/{LANDER}"])
    assert [label.get_text() for label in axes.get_xticklabels()] == ["ppo…", "dqn…"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["a/model", "b/model"], ["a/model", "b/model"]),
        ([f"logs/ppo/{LANDER}"], ["logs/ppo/Lun…arLander-v2"]),
        ([f"logs/{name}/{LANDER}" for name in ("ppo", "dqn")], ["…/ppo…", "…/dqn…"]),
        (["model", "a_rather_long_folder/model"], ["model", "a_rather_lon…older/model"]),
        (
            [f"a_long_experiment_{seed}_with_best_model" for seed in (7, 8)],
            ["…_7…", "…_8…"],
        ),
        (
            [f"{'x' * 13}{seed}{'x' * 13}" for seed in (7, 8)],
            [f"#{number} {'x' * 12}…{'x' * 11}" for number in (1, 2)],
        ),
    ],
)
def test_a_long_label_keeps_what_sets_it_apart(labels, expected):
    assert shortened(labels) == expected


@given(
    st.lists(st.lists(st.sampled_from(["a", "b", "/", "_", "x" * 13])).map("".join), min_size=1, unique=True)
)
def test_labels_that_differ_stay_different_and_short(labels):
    short = shortened(labels)
    assert len(set(short)) == len(labels)
    assert max(map(len, short)) <= len(f"#{len(labels)} ") + 24
