"""Scenarios in real flow runs, and the command that adds a night's failures."""

import json
import shlex
from pathlib import Path

import pytest
from prefect import flow
from typer.testing import CliRunner

import rleval
from rleval import tasks
from rleval.cli.app import app
from rleval.cli.rehearsal import rehearse
from rleval.config.scenarios import read_scenarios
from rleval.flows.launch import prefect_server
from rleval.results import BadNewsError
from rleval.rollout.seeds import reset_seeds

HARD = """# Ours.
- {name: <i>dear</i>, options: {toll: 9}}
- {name: broken, options: {toll: x}}
- {name: doubled, seed: 12, variant: times two}
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "hard.yaml").touch()
    return path


@pytest.fixture
def config(request, file):
    def of(action, env="starts:Toll", evaluate=(), **settings):
        policy = {
            "name": f"always {action}",
            "source": lambda batch: [[action]] * len(batch),
            "output": "actions",
        }
        variants = {"times two": {"kwargs": {"scale": 2}}}
        return {
            "name": request.node.name,
            "env": env,
            "policies": [policy],
            "evaluate": {"duration": 4, "scenarios": str(file), "variants": variants} | dict(evaluate),
            "gate": {"max_episodes": 20, "seed": 5},
        } | settings

    return of


@pytest.fixture
def night(pipeline):
    def run(settings):
        try:
            return pipeline(settings)
        except BadNewsError as error:
            return error.result

    return run


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def returns(result, who):
    return [getattr(each, who).metrics.get("return") for each in result.scenarios]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .* could not play the scenario .broken")
def test_each_night_reports_them_beside_the_champion_and_keeps_its_verdict(night, config, file, store):
    file.write_text(HARD)
    first = night(config(1))
    assert (first.outcome, returns(first, "candidate")) == ("first", [1 - 9, None, 2 * (1 - 2)])
    assert [each.champion for each in first.scenarios] == [None] * 3

    second = night(config(3))
    assert (second.outcome, second.gate.promoted, second.failures) == ("better", "2", [])
    assert (second.checkpoints[0].online["return"]["n"], second.gate.verdicts[0]["n"]) == (4, 20)
    assert (returns(second, "candidate"), returns(second, "champion")) == ([-6, None, 2], [-8, None, -2])
    assert ["scenario 'broken'" in each for each in second.warnings] == [True, True]
    stored = json.loads(Path(second.report).with_name("result.json").read_text())["scenarios"]
    assert [(each["gain"], each["options"]) for each in stored] == [
        (2, {"toll": 9}),
        (None, {"toll": "x"}),
        (4, {}),
    ]
    run = store().get_run(second.run_id)
    figures = [run.data.metrics[f"{group}/doubled/return"] for group in ("scenario", "scenario_champion")]
    assert (run.info.status, figures) == ("FINISHED", [2, -2])
    page = Path(second.report).read_text()
    assert "&lt;i&gt;dear" in page
    assert "<i>dear" not in page
    assert second.scenarios[0].candidate.replay in page
    for played in (second.scenarios[0].champion, second.scenarios[2].candidate):
        assert "exactly as stored" in command(*shlex.split(played.replay)[1:])

    quiet = night(config(3))
    assert (quiet.outcome, returns(quiet, "champion")) == ("unchanged", [-6, None, 2])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The scenarios were not played")
def test_editing_the_file_asks_no_old_question_and_repeats_no_other_stage(night, config, file, caplog):
    night(config(3))
    judged = config(1, gate={"max_episodes": 20, "seed": 5, "margin": 5})
    assert night(judged).outcome == "no_worse"
    file.write_text("a: 1")
    assert night(judged).outcome == "unchanged"

    @flow
    def interrupted(text):
        with tasks.tracked_run(config(2), resume=True) as run:
            children = [tasks.register(run, each) for each in tasks.find_policies(run)]
            results = [tasks.conclude(children[0], tasks.evaluate(run, children[0]))]
            file.write_text(text)
            played = tasks.scenarios(run, children, results)
            raise InterruptedError([each.candidate.metrics["return"] for each in played], list(run.warnings))

    def attempt(text):
        caplog.clear()
        with prefect_server(), caplog.at_level("INFO", "rleval"), pytest.raises(InterruptedError) as caught:
            interrupted(text)
        kept = {each.split()[0] for each in caplog.messages if "kept from" in each}
        return kept, *caught.value.args

    assert attempt("a: 1") == (set(), [1], [])
    assert attempt("a: 1  # A remark.") == ({"evaluate", "scenarios:"}, [1], [])
    assert attempt("a: 5") == ({"evaluate"}, [-3], [])
    _, played, (warning,) = attempt("a: {sead: 5}")
    assert (played, "hard.yaml: line 1: sead" in warning) == ([], True)


@pytest.mark.slow
def test_the_command_adds_the_episodes_that_were_lost_by_most(night, config, file, tmp_path):
    night(config(1, "starts:Luck"))
    lost = night(config(2, "starts:Luck"))
    seeds = sorted(reset_seeds(5, range(20)), key=lambda seed: seed % 10)
    file.write_text(ours := f"# Ours.\nmine: {seeds[0]}  # Found before.\n")
    assert "Added 2 to" in command("scenarios", lost.run_id, "--worst", 3)
    assert "Added 0 to" in command("scenarios", lost.run_id, "--worst", 3)
    assert file.read_text().startswith(ours)
    assert [each.seed for each in read_scenarios(file)] == seeds[:3]
    for flags, expected in ([], [each for each in seeds if each % 10 < 6]), (["--outright"], seeds):
        command(
            "scenarios", lost.run_id, "--worst", 99, "--to", other := tmp_path / f"{len(flags)}.yaml", *flags
        )
        assert [each.seed for each in read_scenarios(other)] == expected

    command("scenarios", lost.checkpoints[0].run_id, "--dataset", "variant-times two", "--worst", 1)
    worst = lost.checkpoints[0].variants["times two"]["return"]["min"]
    assert read_scenarios(file)[-1].variant == "times two"
    assert returns(night(config(2, "starts:Luck")), "candidate")[-1] == worst

    for flags, words in (
        (["--metric", "length"], "--direction: say whether"),
        (["--metric", "lenght", "--direction", "min"], "Did you mean 'length'"),
        (["--dataset", "custom-1"], "--dataset: 'custom-1' is not allowed"),
        (["--dataset", "online"], "has no episodes called 'online'"),
    ):
        with pytest.raises(rleval.InputError, match=words):
            command("scenarios", lost.run_id, *flags)


@pytest.mark.slow
def test_the_command_goes_by_the_check_that_the_night_was_lost_on(night, config, file):
    """By the gate's own metric they would rank the other way."""
    night(config(1, "starts:Luck"))
    metrics = [{"name": "paid", "of": "reward"}]
    gate = {
        "max_episodes": 20,
        "seed": 5,
        "requirements": [{"metric": "paid", "variant": "times two", "at_most": -50}],
    }
    blocked = night(config(1.0001, "starts:Luck", metrics=metrics, gate=gate | {"margin": 1}))
    assert blocked.outcome == "blocked"
    command("scenarios", blocked.run_id, "--worst", 1)
    (added,) = read_scenarios(file)
    assert (added.seed, added.variant) == (
        max(reset_seeds(5, range(20)), key=lambda seed: seed % 10),
        "times two",
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"mode": "sample"}, {"mode": "greedy"}])
def test_the_added_entries_are_those_very_episodes(night, request, file, how):
    settings = {
        "name": request.node.name,
        "env": "CartPole-v1",
        "seed": 3,
        "evaluate": {"duration": 12, **how},
    }
    result = night(settings | {"policies": [{"source": "toys:coin", "output": "probs"}]})
    with pytest.raises(rleval.InputError, match="Name one with --to"):
        command("scenarios", result.run_id)
    assert "name that file in the config" in command("scenarios", result.run_id, "--to", file)
    worst = sorted(rleval.read_dataset(f"runs:/{result.checkpoints[0].run_id}/datasets/online"), key=len)[:5]
    again = rleval.evaluate(
        rleval.load_policy("toys:coin", output="probs"), "CartPole-v1", scenarios=file, **how
    )
    assert [each.fingerprint for each in again.dataset] == [each.fingerprint for each in worst]


def test_a_check_starts_each_scenario(config, file):
    file.write_text(HARD)
    with pytest.raises(rleval.ConfigError, match=r"^c: evaluate.scenarios: [^\n]*scenario 'broken'[^\n]*$"):
        rehearse(rleval.load_config(config(1)), "c")
