"""Checks that are misspelt, that contradict each other, or that no episodes could settle."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from rleval.config.base import Problem, listed, written
from rleval.config.checks import Check, RequirementConfig
from rleval.config.gate import UNSEEN_RATE, GateConfig
from rleval.config.looks import episodes_to_meet
from rleval.config.metrics import BUILT_IN_METRICS, SUCCESS
from rleval.errors import ConfigError, not_allowed

_Path = tuple[str | int, ...]
_NEEDS_EPISODES = "estimates from a log give only a mean, against the champion's. Add `evaluate`."


def gate_problems(
    stated: Any, evaluate: dict[str, Any] | None, metrics: Any, confidence: Any, estimated: Any = None
) -> Iterator[Problem]:
    """From the settings as written. With no `evaluate`, the gate goes by the `estimated` quantity."""
    yield from _unknown_names(written(stated), evaluate, listed(metrics), estimated)
    try:
        gate = GateConfig.parse(stated)
    except ConfigError:
        return  # Its fields say why.
    checks: dict[_Path, Check] = {(): gate}
    checks |= {
        (key, at): each for key in ("guards", "requirements") for at, each in enumerate(getattr(gate, key))
    }
    if evaluate is None:
        for path, each in checks.items():
            if isinstance(each, RequirementConfig) or each.statistic != "mean" or each.played_in:
                yield path or ("statistic",), _NEEDS_EPISODES
        return
    yield from _contradictions(gate)
    for path, each in checks.items():
        if (fewest := each.summed_by.fewest) > gate.max_episodes:
            yield (*path, "statistic"), _too_few(gate, f"give an interval for {each.summed_by}", fewest)
    if (rate := gate.unseen_rate or 1) < UNSEEN_RATE and episodes_to_meet(rate) > gate.max_episodes:
        yield ("unseen_rate",), _too_few(gate, f"exclude a failure rate of {rate:g}", episodes_to_meet(rate))
    level = confidence if isinstance(confidence, float) and 0 < confidence < 1 else 0.95
    for place, each in enumerate(gate.requirements):
        if each.metric in _shares_among(listed(metrics)) and (problem := share_problem(gate, each, level)):
            yield ("requirements", place), problem


def _shares_among(metrics: Sequence[dict[str, Any]]) -> set[Any]:
    """The metrics that can only be 0 or 1. Others may turn out to be when they are played."""
    is_limited = {
        str(each.get("name")): (each.get("at_least"), each.get("at_most")) != (None, None) for each in metrics
    }
    return {name for name, is_share in ({SUCCESS: True} | is_limited).items() if is_share}


def share_problem(gate: GateConfig, requirement: RequirementConfig, confidence: float) -> str | None:
    """Why a requirement on a metric that is 0 or 1 could not be shown even by a flawless candidate."""
    (low, high), name = requirement.limits, requirement.metric
    if requirement.statistic != "mean":
        return None
    if any(
        limit is not None and not 0 <= limit <= 1 for limit in (requirement.at_least, requirement.at_most)
    ):
        return f"{name} is 0 or 1 in each episode, so its limit is a share: 1% is 0.01."
    if (rate := min(high, 1 - low)) >= 1:
        return None
    if rate < 1e-9:
        return f"no number of episodes can show that {name} never fails. Allow a rate, such as 1 in 1,000."
    if (needed := gate.episodes_to_show(rate, confidence)) > gate.max_episodes:
        problem = _too_few(gate, f"show a rate of failure under {rate:.3g} for {name}", needed)
        return f"{problem} That is if none fails. At a third of the limit it takes five times as many."
    return None


def _too_few(gate: GateConfig, what: str, needed: int) -> str:
    return f"{gate.max_episodes} episodes can never {what}. Set `max_episodes` to at least {needed}."


def _unknown_names(
    gate: dict[str, Any], evaluate: dict[str, Any] | None, metrics: list[dict[str, Any]], estimated: Any
) -> Iterator[Problem]:
    built_in: tuple[str, ...] = (*BUILT_IN_METRICS, SUCCESS)
    if evaluate is None:
        built_in = ("return", "discounted_return") if estimated in (None, "reward") else ()
    known = [*built_in, *(str(metric.get("name")) for metric in metrics)]
    variants = list(map(str, written((evaluate or {}).get("variants"))))
    checks: dict[_Path, dict[str, Any]] = {(): {"metric": gate.get("metric", "return")}}
    checks |= {
        (key, at): each for key in ("guards", "requirements") for at, each in enumerate(listed(gate.get(key)))
    }
    for path, each in checks.items():
        metric, variant = each.get("metric"), each.get("variant")
        may_be_a_hooks = evaluate and evaluate.get("hooks")
        may_be_an_agents = evaluate is not None and str(metric).startswith("return/")
        if isinstance(metric, str) and metric not in known and not (may_be_a_hooks or may_be_an_agents):
            yield (*path, "metric"), not_allowed(metric, known)
        if isinstance(variant, str) and variant not in variants and evaluate is not None:
            none = f"there is no variant {variant!r}. Describe it under `variants`."
            yield (*path, "variant"), not_allowed(variant, variants) if variants else none


def _contradictions(gate: GateConfig) -> Iterator[Problem]:
    for place, guard in enumerate(gate.guards):
        if _is_same(guard, gate) and guard.direction != gate.direction and guard.margin_for(1) == 0:
            words = f"the gate wants {gate.metric} to go the other way, so no candidate could pass both."
            yield ("guards", place, "direction"), words
    for place, each in enumerate(gate.requirements):
        if each.limits[0] > each.limits[1]:
            yield ("requirements", place), f"at_most, {each.at_most:g}, is below at_least, {each.at_least:g}."
        elif each.summed_by.kind == "cvar" and None not in (each.at_least, each.at_most):
            yield (
                ("requirements", place),
                "a CVaR is of the tail towards its limit. Write one for each limit.",
            )
    for (first, one), (second, other) in combinations(enumerate(gate.requirements), 2):
        is_apart = one.limits[0] > other.limits[1] or other.limits[0] > one.limits[1]
        if _is_same(one, other) and is_apart:
            yield ("requirements", second), f"no candidate could keep both this and requirement {first}."


def _is_same(one: Check, other: Check) -> bool:
    return (one.metric, one.statistic, one.played_in) == (other.metric, other.statistic, other.played_in)
