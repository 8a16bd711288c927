"""The FQE estimate with its interval and doubts. The model and the importance weights check each other."""

import math
from dataclasses import replace

import numpy as np

from rleval.config.ope import Estimation
from rleval.ope.estimators import DoublyRobust, of_kind
from rleval.ope.findings import CrossFit, Finding, Findings, Fit
from rleval.ope.intervals import linearised, resample
from rleval.ope.logs.log import Log
from rleval.ope.models import trust
from rleval.ope.models.choice import Models
from rleval.ope.models.hidden_state import remedy_for, remedy_for_memory
from rleval.ope.target import Target
from rleval.ope.trust import MIN_EFFECTIVE_EPISODES, one_episode_allowance
from rleval.policies.policy import Policy
from rleval.spaces.trees import Array


def fit_model(
    models: Models, policy: Policy, target: Target, settings: Estimation, *, needs_q: bool
) -> tuple[Fit, CrossFit | None]:
    """Where rollouts give the value, backups are run only for the Q-function that DR needs."""
    log, gamma, remedy = models.log, settings.gamma, remedy_for(models)
    if remedy.models is models and (fit := models.by_rollouts(policy, settings)):
        fit = replace(fit, doubts=[*remedy.doubts, *fit.doubts])
        return fit, models.by_backups(target, gamma)[1] if needs_q else None
    if policy.is_recurrent and log.horizon > 1:
        remedy = remedy_for_memory(models, target)
    fit, crossed = remedy.models.by_backups(target, gamma)
    if remedy.models is not models:
        fit = replace(fit, model=f"{fit.model} with history")
    if remedy.rival:
        missed = remedy.share * (fit.value - remedy.rival.by_backups(target, gamma)[0].value)
        fit = replace(fit, allowance=math.hypot(fit.allowance, missed))
    doubts = trust.backup_doubts(log, fit, crossed, remedy.models.logged_value(gamma), gamma)
    fit = replace(fit, doubts=[*remedy.doubts, *doubts])
    return models.by_network(fit, target, settings) if remedy.models is models else fit, crossed


def finding_of(fit: Fit, log: Log, weighted: Findings, unseen: float, settings: Estimation) -> Finding:
    """`unseen` is the allowance of the weights for rare events."""
    returns, sizes = log.returns(settings.gamma), np.bincount(fit.groups)
    # The behaviour's mean is resampled by the same groups, so that the two move together.
    seen = returns[: len(fit.groups)]
    by_group = np.bincount(fit.groups, seen - seen.mean()) / len(seen) / np.sqrt(sizes)
    estimates = [
        linearised(fit.value, fit.influence, fit.groups),
        linearised(returns.mean(), by_group[fit.groups], fit.groups),
    ]
    estimate, behaviour = resample(estimates, len(seen), settings.seed)
    allowance = math.hypot(fit.allowance, one_episode_allowance(seen))
    estimate = replace(estimate, allowance=allowance, shared=fit.shared)
    doubts = list(fit.doubts)
    if fit.episodes < MIN_EFFECTIVE_EPISODES:
        doubts.append(f"The model has {fit.episodes} episodes to go on, and needs {MIN_EFFECTIVE_EPISODES}.")
    robust = weighted.get("wdr")
    reference = robust if robust and not robust.doubts and not fit.is_played else weighted.get("wpdis")
    # Refits of one set of features share its bias. Sound weights measure that, and otherwise it is guessed.
    if reference and not reference.doubts:
        doubts += trust.disagreement(estimate, reference.estimate, settings.confidence)
        estimate = replace(estimate, allowance=max(estimate.allowance, unseen))
        if fit.distance is not None:
            estimate = estimate.covering(reference.estimate, settings.confidence)
    else:
        doubts += [*trust.support_doubts(fit), *trust.event_doubts(returns)]
        doubts += trust.exploitation_doubts(fit, returns)
        if fit.distance is not None:
            doubts += trust.distance_doubts(fit.distance, log)
            estimate = replace(
                estimate,
                allowance=math.hypot(estimate.allowance, trust.bias_allowance(fit.distance, log, returns)),
            )
    wide = list(trust.width_doubts(fit.value, estimate.interval(settings.confidence), returns))
    return Finding(doubts or wide, estimate, estimate - behaviour, fit, too_wide=next(iter(wide), None))


def trusted_through_model(robust: Finding, model: Finding, returns: Array, confidence: float) -> Finding:
    """A doubly robust estimate is right if either the weights or the model are."""
    is_near = math.isclose(robust.estimate.value, model.estimate.value, rel_tol=trust.TOLERANCE)
    if not robust.doubts or model.doubts or not is_near:
        return robust
    wider = robust.estimate.covering(model.estimate, confidence)
    if any(trust.width_doubts(wider.value, wider.interval(confidence), returns)):
        return robust
    return Finding(
        [], wider, replace(robust.difference, allowance=wider.allowance), robust.fit, leans_on_model=True
    )


def cross_checked(weighted: Findings, fit: Fit, mean_weight: float, confidence: float) -> Findings:
    """Add the doubts that the model casts on the weights, and `wpdis` on the doubly robust ones."""
    # Weight is missing just where the model finds no data.
    lacking = list(trust.support_doubts(fit)) if mean_weight < 1 - fit.unsupported / 2 else []
    plain, robust, found = weighted.get("wpdis"), of_kind(DoublyRobust, weighted), {}
    for name, each in weighted.items():
        doubts = each.doubts or list(lacking)
        if name in robust and plain and not plain.doubts and not doubts:
            doubts = list(trust.disagreement(each.estimate, plain.estimate, confidence))
        found[name] = replace(each, doubts=doubts, fit=fit if name in robust else None)
    return found
