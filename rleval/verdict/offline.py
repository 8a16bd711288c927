"""The gate without a simulator: the candidate and the champion are estimated on the same log."""

import math
from collections.abc import Mapping
from dataclasses import replace

from rleval.config import Config, GateConfig
from rleval.config.checks import Criterion
from rleval.config.fields import Estimator
from rleval.config.looks import unseen_rate
from rleval.datasets import Dataset
from rleval.metrics.statistics import sign_of
from rleval.ope.estimation import studying
from rleval.ope.findings import Findings, recommended
from rleval.policies import Policy, Team
from rleval.results import OF_REWARD, GateResult
from rleval.verdict.checks import combined, compared
from rleval.verdict.comparison import Verdict, outcome_of


def compare_on_log(
    config: Config, gate: GateConfig, policies: Mapping[str, Policy], log: Dataset, name: str, rivals: int
) -> GateResult:
    """The log that picked the candidate from `rivals` also judges it, so the level is divided among them."""
    if any(isinstance(each, Team) for each in policies.values()):
        reason = (
            "A log judges one agent with the others fixed, so it cannot judge a whole team. Give that "
            "agent's policy alone, or add `evaluate`."
        )
        return GateResult("inconclusive", reason, name)
    settings, criteria = config.estimation(), [gate, *gate.guards]
    settings = settings.model_copy(update={"estimators": list(dict.fromkeys([*settings.estimators, "wis"]))})
    level = 1 - (1 - (gate.confidence or config.confidence)) / (len(criteria) * rivals)
    found: dict[str, list[Findings]] = {}
    studies = []
    for who, policy in policies.items():
        with studying(policy, log, settings) as study:
            quantities = (
                "reward" if each.metric in OF_REWARD else settings.quantity(each.metric) for each in criteria
            )
            found[who] = [study.find(each)[0] for each in quantities]
        studies.append(study)
    verdicts = []
    for criterion, mine, theirs in zip(criteria, found["candidate"], found["champion"], strict=True):
        for who, findings in zip(policies, (mine, theirs), strict=True):
            if not any(each.is_comparable for each in findings.values()):
                names: list[Estimator] = ["wis", "fqe"] if criterion.metric in OF_REWARD else ["wis"]
                why = " ".join(f"{each}: {findings[each].doubts[0]}" for each in names if each in findings)
                return GateResult(
                    "inconclusive", f"The {who} has no trusted estimate of {criterion.metric}. {why}", name
                )
        verdicts.append(
            _verdict(criterion, mine, theirs, level, study.log.episodes, studies[0].acts_like(study))
        )
    checks = list(map(compared, criteria, verdicts))
    outcome, reason, lost_on = combined(checks)
    return GateResult(
        outcome,
        reason,
        name,
        verdicts=[each.row() for each in verdicts],
        looks=1,
        off_policy=True,
        checks=checks,
        lost_on=lost_on,
    )


def _verdict(
    criterion: Criterion, mine: Findings, theirs: Findings, level: float, episodes: int, act_alike: bool
) -> Verdict:
    """One estimator for both is best, since its errors largely cancel."""
    shared = recommended({name: each for name, each in mine.items() if not theirs[name].doubts}, level)
    if shared is None and all("fqe" in each and each["fqe"].is_comparable for each in (mine, theirs)):
        shared = "fqe"
    candidate, champion = (
        each[shared or recommended(each, level) or "fqe"].estimate for each in (mine, theirs)
    )
    gain = candidate - champion if sign_of(criterion.direction) > 0 else champion - candidate
    if act_alike and gain.value == 0:  # Whatever the errors are, both have the same.
        gain = replace(gain, allowance=0.0)
    (low, high), margin = gain.interval(level), criterion.margin_for(champion.value)
    return Verdict(
        outcome=outcome_of(low, high, margin),
        difference=gain.value,
        low=low,
        high=high,
        probability_of_improvement=math.nan,
        n=episodes,
        unseen_rate=unseen_rate(episodes),
        candidate=candidate.value,
        baseline=champion.value,
        margin=margin,
        metric="discounted_return" if criterion.metric in OF_REWARD else criterion.metric,
        direction=criterion.direction,
    )
