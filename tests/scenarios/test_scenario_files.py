"""Reading named scenarios from a config or a file, and adding to the file."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import rleval
from rleval.config.scenario_file import Entry, add_scenarios
from rleval.config.scenarios import Scenario, read_scenarios, scenarios_of

BOTH = [Scenario(name="a", seed=3), Scenario(name="b", seed=0, options={"x": 0.001})]
SHAPES = [
    "# ours\n- name: a  # hard\n  seed: 3\n- {name: b, options: {x: 1e-3}}\n# the end\n",
    "  - {name: a, seed: 3}\n  - {name: b, options: {x: 1e-3}}  # no line end",
    "a: {seed: 3}\nb:\n  options:\n    x: 0.001\n",
    "a: 3\nb: {options: {x: 0.001}, seed: null}\n",
    "- a: {seed: 3}\n- b:\n    options: {x: 0.001}\n",
    "scenarios:\n  - {name: a, seed: 3}\n  - {name: b, options: {x: 0.001}}\n",
    "scenarios:\n- {name: a, seed: 3}\n- {name: b, options: {x: 0.001}}\n",
    "scenarios:\n    a: 3\n    b: {options: {x: 0.001}}\n",
    "---\n- {name: a, seed: 3}\n- {name: b, options: {x: 0.001}}\n...\n",
    '[{"name": "a", "seed": 3}, {"name": "b", "options": {"x": 0.001}}]',
    "[\n  {name: a, seed: 3},  # é\n  {name: b, options: {x: 0.001}},\n]\n",
    "{a: 3, b: {options: {x: 0.001}}}",
]
EMPTY = [
    "",
    "\n",
    "# none yet",
    "---\n",
    "[]\n",
    "{}",
    "null\n",
    "scenarios:\n",
    "scenarios: []  # none yet\n",
]
NEW = Scenario(name="new: #1", seed=2**40, noise=(7, 8), variant="no")


def config(scenarios, **evaluate):
    policies = [{"source": "toys:coin", "output": "probs"}]
    return {"env": "CartPole-v1", "policies": policies, "evaluate": {"scenarios": scenarios, **evaluate}}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "hard.yaml"


@pytest.mark.parametrize("text", SHAPES)
def test_reads_the_shapes_that_people_write(file, text):
    file.write_text(text, encoding="utf-8")
    assert read_scenarios(file) == BOTH


def test_a_file_lies_beside_the_config_and_stays_a_path(file, write_config):
    file.write_text(SHAPES[0])
    loaded = rleval.load_config(write_config(**config("hard.yaml")))
    assert loaded.resolved()["evaluate"]["scenarios"] == str(file)
    assert (loaded.evaluation().scenarios, loaded.evaluation().duration) == (None, 100)
    assert rleval.load_config(loaded, ["evaluate.scenarios=false"]).evaluate.scenarios is None


@pytest.mark.parametrize("text", [SHAPES[2], SHAPES[4]])
def test_inline_scenarios_outlive_the_resolved_config(text):
    loaded = rleval.load_config(config(yaml.safe_load(text)))
    for again in (
        rleval.load_config(yaml.safe_load(loaded.to_yaml())),
        rleval.load_config(loaded, ["seed=1"]),
    ):
        assert scenarios_of(again.evaluate.scenarios) == BOTH


def test_an_entry_with_no_name_is_called_by_what_it_is(file):
    file.write_text("[7, {options: {low: -0.2}}, {seed: 7, variant: heavy}, {name: 12, seed: 1}]")
    names = ["seed 7", "seed 0, low -0.2", "seed 7 in heavy", "12"]
    assert [each.name for each in read_scenarios(file)] == names


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "- 1\n- {name: b, seed: 1, optoins: {x: 1}}",
            "line 2: optoins: unknown setting. Did you mean 'options'",
        ),
        ("a: 1\n\nb: {sead: 1}", "line 3: sead: unknown setting. Did you mean 'seed'"),
        ("- {name: a, seed: 1}\n- {name: a, seed: 2}", "line 2: name: 'a' is the name of an earlier"),
        ("a: 1\na: 2", "line 2: 'a' is set twice"),
        ("- {name: a}", "line 1: seed: this setting is required"),
        ("a:", "line 1: seed: this setting is required"),
        ("- {seed: -1}", "line 1: seed: -1 is not allowed"),
        ("- {seed: 1, options: [1]}", "line 1: options: .* Expected a mapping"),
        ("- {seed: 1, noise: 3}", "line 1: noise: 3 is not allowed"),
        ("- optoins: {x: 1}", "line 1: optoins: unknown setting"),
        ("- 1\n-", "line 2: None is not allowed"),
        ("name: a\nseed: 1", "'name' is a setting of one scenario"),
        ("hello", "'hello' is not allowed. Expected a list"),
        ("- {seed: 1, variant: haevy}", "the scenario .* variant 'haevy'.* Did you mean 'heavy'"),
    ],
)
def test_a_mistake_is_refused_with_the_file_and_the_place(file, text, words):
    file.write_text(text)
    with pytest.raises(rleval.ConfigError, match=f"evaluate.scenarios: .*hard.yaml: {words}"):
        rleval.load_config(config(str(file), variants={"heavy": {}}))


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (config("absent.yaml"), "absent.yaml does not exist.*An empty file"),
        (config([{"seed": 1, "nmae": "a"}]), r"evaluate.scenarios.0.nmae: unknown"),
        (config({"a": {"seed": 1.5}}), r"evaluate.scenarios.a.seed: 1.5 is not allowed"),
        (config(True), "Expected a list"),
        (config([1], env={"vectorized": "native"}), "native"),
    ],
)
def test_a_mistake_in_the_config_is_refused(written, words):
    with pytest.raises(rleval.ConfigError, match=words):
        rleval.load_config(written)


def is_within(short, long):
    rest = iter(long)
    return all(each in rest for each in short)


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize("text", SHAPES + EMPTY)
def test_adding_keeps_what_was_written_and_adds_nothing_twice(file, text, encoding, line_end):
    file.write_text(text, encoding=encoding, newline=line_end)
    add_scenarios(file, [Entry(NEW, "a\nremark")])
    assert read_scenarios(file) == [*(BOTH if text in SHAPES else []), NEW]
    kept = text.replace("[]", "").replace("{}", "") if text != "null\n" else ""
    assert is_within(kept, file.read_text(encoding))
    content = file.read_bytes()
    assert "\n" not in text or "\n" not in content.decode(encoding).replace(line_end, "")
    assert add_scenarios(file, [Entry(NEW.model_copy(update={"name": "other"}))]) == [NEW]
    assert file.read_bytes() == content


def test_the_same_seed_is_another_episode_with_other_noise_options_or_variant(file):
    others = [{"noise": (7, 9)}, {"variant": None}, {"options": {"x": 1}}, {"noise": None}]
    found = add_scenarios(file, [Entry(NEW.model_copy(update=each)) for each in [{}, *others]])
    assert [each.name.removeprefix(NEW.name) for each in found] == ["", " (2)", " (3)", " (4)", ""]


@settings(max_examples=25)
@given(
    st.text(min_size=1, max_size=20).filter(str.isprintable) | st.sampled_from(["1e3", "~", "a: b # c"]),
    st.sampled_from(SHAPES),
)
def test_any_name_of_a_variant_stays_text(tmp_path_factory, variant, text):
    file, new = tmp_path_factory.getbasetemp() / "any.yaml", Scenario(name="c", seed=1, variant=variant)
    file.write_text(text, encoding="utf-8")
    add_scenarios(file, [Entry(new, variant)])
    assert read_scenarios(file) == [*BOTH, new]


def test_json_stays_json_and_a_link_stays_a_link(tmp_path):
    (real := tmp_path / "real.json").write_text("[]")
    real.chmod(0o660)
    (link := tmp_path / "link.json").symlink_to(real)
    for seed in (1, 2):
        add_scenarios(link, [Entry(Scenario(name=f"é{seed}", seed=seed), "a remark")])
    assert json.loads(real.read_bytes()) == [{"name": "é1", "seed": 1}, {"name": "é2", "seed": 2}]
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o660)


@pytest.mark.parametrize("text", ["env: CartPole-v1\nevaluate: {}\n", "- {seed: 1, options: {a: 1}"])
def test_a_file_that_holds_something_else_is_left_alone(file, text):
    file.write_text(text)
    with pytest.raises(rleval.ConfigError, match=r"hard\.yaml: line"):
        add_scenarios(file, [Entry(NEW)])
    assert file.read_text() == text
