"""Nights that lose, and say why."""

import json
from pathlib import Path

import numpy as np
import pytest
import slopes
from PIL import Image

import rleval
from rleval.report import tables
from rleval.results import BadNewsError
from rleval.stages.explanation import Loss, explain_loss


def config_of(name="slope", policy="stalls", camera="works", gate=(), **evaluate):
    return {
        "name": name,
        "env": {"id": "slopes:Slope", "kwargs": {"camera": camera}},
        "policies": [{"source": f"slopes:{policy}", "output": "actions"}],
        "evaluate": {"duration": 20, **evaluate},
        "gate": {"seed": 7, **dict(gate)},
    }


POLICIES = [rleval.load_policy(each, output="actions") for each in (slopes.stalls, slopes.climbs)]


@pytest.fixture
def explained(tmp_path):
    """The stage alone, after a gate that has played so many episodes of each side."""

    def run(sizes=(30, 30), policies=lambda: POLICIES, **settings):
        config = rleval.load_config(config_of(**settings))
        paths, env = [tmp_path / "gate-candidate", tmp_path / "gate-champion"], config.evaluation().env
        for policy, size, path in zip(POLICIES, sizes, paths, strict=True):
            if size:
                rleval.evaluate(policy, env, duration=size, seed=7).dataset.save(path)
        return explain_loss(config, Loss(*paths, "return", "max", env), policies, tmp_path / "why")

    return run


@pytest.mark.parametrize(
    ("sizes", "gate", "pairs"), [((30, 30), {}, 120), ((30, 0), {"max_episodes": 50}, 50)]
)
def test_it_plays_on_from_the_gates_episodes_within_bounds(explained, sizes, gate, pairs):
    found = explained(sizes, gate=gate, film_pairs=False)
    assert found.result.episodes == pairs
    for policy, stored in zip(POLICIES, found.datasets, strict=True):
        expected = rleval.evaluate(policy, "slopes:Slope", duration=pairs, seed=7).dataset.episodes
        assert rleval.read_dataset(stored.path).episodes.equals(expected)
    assert "<img" not in found.section.html("run")


def test_where_no_more_can_be_played_the_gates_episodes_serve(explained):
    with pytest.warns(rleval.RlevalWarning, match="gate's episodes alone"):
        found = explained((30, 20), lambda: [rleval.load_policy("gone.zip")], film_pairs=False)
    assert (found.result.episodes, found.datasets, found.section.dataset) == (20, [], "gate-candidate")


@pytest.mark.slow
def test_a_renderer_that_ends_its_process_costs_only_the_videos(explained):
    found = explained(camera="crashes")
    assert found.result.segments
    assert "The env crashed as it was filmed" in found.section.html("run")


@pytest.fixture
def night(pipeline, request):
    def run(policy, **settings):
        try:
            return pipeline(config_of(request.node.name, policy, **settings))
        except BadNewsError as error:
            return error.result

    return run


@pytest.mark.slow
def test_a_night_that_lost_says_why_everywhere(night, store, cli):
    assert night("climbs").explanation is None
    result = night("stalls")
    assert (result.outcome, result.gate.verdicts[0]["n"], result.warnings) == ("regressed", 100, [])

    why = json.loads(Path(result.report).with_name("result.json").read_text())["explanation"]
    steep, icy = why["segments"]
    assert (why["episodes"], steep["feature"], icy["rule"]) == (
        400,
        "obs[0]",
        "reset_info.ground == '<b>ice$</b>'",
    )
    assert (steep["difference"], icy["difference"]) == pytest.approx((-2, -1), abs=0.1)
    worst = why["pairs"][0]
    assert (worst["candidate"], worst["baseline"], worst["step"]) == (2, 4, 2)

    run = store().get_run(result.run_id).data
    assert (run.tags["explain.1.rule"], run.metrics["explain/2/share"]) == (steep["rule"], icy["share"])
    assert tables.tables(result)[-1].rows[0][0] == steep["rule"]

    page = Path(result.report).read_text()
    assert (page.count("Why it lost"), page.count("<img"), "<b>ice" in page) == (1, 3, False)
    video = Image.open(store().download_artifacts(result.run_id, f"explanation/pair-{worst['episode']}.gif"))
    video.seek(slopes.STEPS)
    lit = np.flatnonzero(np.asarray(video.convert("L"))[-5] > 250)
    assert (lit.min() // 60, (lit.max() - 306) // 60) == (2, 4)  # How far each has come, at 60 pixels a step.

    command = f"replay {result.run_id} --dataset explain-candidate --episode {worst['episode']}"
    assert command in page
    assert "return 2.00 in 4 steps" in cli(*command.split()).stdout


@pytest.mark.slow
def test_a_night_that_is_blocked_in_a_variant_is_explained_there(night):
    night("climbs")
    gate = {"margin": 4, "requirements": [{"metric": "return", "variant": "short", "at_least": 2.99}]}
    result = night("stalls", gate=gate, variants={"short": {"max_episode_steps": 3}}, film_pairs=False)
    why = result.explanation
    assert (result.outcome, why.variant, why.episodes, result.warnings) == ("blocked", "short", 400, [])
    assert [(row["feature"], round(row["difference"])) for row in why.segments] == [("obs[0]", -1)]
    assert "<img" not in Path(result.report).read_text()


def writes_up_to_100(dataset, path):
    if len(dataset) > 100:
        raise OSError("the disk is full")
    dataset.save(path)


@pytest.mark.slow
def test_a_failure_to_explain_costs_only_a_warning(night, pipeline, request):
    night("climbs")
    config = config_of(request.node.name) | {
        "storage": {"writer": writes_up_to_100, "reader": rleval.read_dataset}
    }
    with pytest.warns(rleval.RlevalWarning, match="cannot say why"), pytest.raises(BadNewsError) as caught:
        pipeline(config)
    result = caught.value.result
    assert (result.outcome, result.explanation, result.failures) == ("regressed", None, [])
