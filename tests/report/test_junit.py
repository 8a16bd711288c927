from xml.etree import ElementTree

import pytest

from rleval import ConfigError
from rleval.cli.run import run_once
from rleval.config import GateConfig, RequirementConfig
from rleval.metrics.statistics import Interval
from rleval.report import junit
from rleval.results import Failure, GateResult, RunResult
from rleval.verdict.checks import alone

NAME = '<b>&"\x00'


def cases(**found):
    suite = ElementTree.fromstring(junit.of_run(RunResult(NAME, "", "", "", "", "", [], **found)))[0]
    assert (suite.get("name"), int(suite.get("tests"))) == ('<b>&"?', len(suite))
    return [(case.get("name"), case[0].tag) for case in suite]


@pytest.mark.parametrize(
    ("limits", "states"), [([2.5], ["failure"]), ([2.5, 9, 0], ["skipped", "system-out", "failure"])]
)
def test_a_requirement_that_is_not_shown_fails_unless_another_cut_it_short(limits, states):
    checks = [GateConfig(), *(RequirementConfig(metric="x", at_most=each) for each in limits)]
    found = cases(gate=GateResult("blocked", checks=[alone(each, Interval(2, 1, 3), 9) for each in checks]))
    assert [state for _, state in found] == ["system-out", *states]
    assert len(dict(found)) == len(found)


def test_a_run_with_no_checks_still_has_a_case():
    assert cases(gate=GateResult("unchanged")) == [("gate", "skipped")]
    assert cases(gate_failure=Failure("gate", "It broke.")) == [("The gate failed", "error")]


def test_a_bad_config_replaces_the_cases_of_an_earlier_run(tmp_path):
    (tmp_path / "night.yaml").write_text("evalaute: {}")
    (tmp_path / "gate.xml").write_text("<testsuites/>")
    with pytest.raises(ConfigError):
        run_once(tmp_path / "night.yaml", [], False, False, tmp_path / "gate.xml")
    assert "Did you mean" in ElementTree.parse(tmp_path / "gate.xml").find(".//error").text
