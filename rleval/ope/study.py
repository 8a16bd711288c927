"""One policy on one log: what each estimator finds, and the doubts about it."""

import hashlib
import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from gymnasium.spaces import Box

from rleval.config.metrics import MetricConfig
from rleval.config.ope import Estimation
from rleval.datasets import Dataset
from rleval.ope import trust
from rleval.ope.action_encoding import ActionEncoding, encoding_for
from rleval.ope.estimators import DoublyRobust, ImportanceSampling, of_kind
from rleval.ope.findings import Finding, Findings
from rleval.ope.intervals import UNDEFINED
from rleval.ope.logs.log import Log
from rleval.ope.logs.selection import Selection
from rleval.ope.models.features import UnsuitableModelError
from rleval.ope.target import target_on
from rleval.ope.weights.weighting import Weighting
from rleval.policies.policy import Policy
from rleval.runtime import notices
from rleval.spaces.trees import Array

if TYPE_CHECKING:
    from rleval.ope.models.choice import Models

_NO_PROBABILITIES = (
    "The log has no column action_prob or action_logp, and importance sampling needs one. Use `fqe`, or set "
    "`behaviour: fit`."
)
_NO_OVERLAP = (
    "There is no overlap: every logged episode has an action that the target never takes in mode {mode}."
)
_BARE_DONE = (
    "The log has only `done`, so FQE takes every end for a termination. If a time limit ended some episodes, "
    "log `truncated`, or give the `env`."
)


class Study:
    """Runs the policy on the log once. `find` then estimates any quantity with every estimator."""

    def __init__(
        self, policy: Policy, selection: Selection, settings: Estimation, doubts: list[str], source: Dataset
    ) -> None:
        """`doubts` hold for every estimator. What is fitted is kept while the caller's `source` lives."""
        self._policy, self._selection, self._settings, self._source = policy, selection, settings, source
        self._doubts, self.log = [*selection.doubts, *doubts], selection.log
        self.agent = selection.dataset.origin.agent
        self._of_probabilities = list(selection.dataset.origin.doubts)
        if settings.behaviour == "fit":
            from rleval.ope.models.behaviour import with_fitted_behaviour  # It is slow to import.

            self.log, self._of_probabilities = with_fitted_behaviour(self.log, settings, source)
            self._of_probabilities = [*self._of_probabilities, *self._confounding(self.log.rewards)]
        self._with_model = set(settings.estimators) - set(of_kind(ImportanceSampling, settings.estimators))
        self._encoding = encoding_for(self.log) if self._with_model else None
        logp, self._target = target_on(self.log, policy, self._encoding, settings)
        self._takes_no_logged_action = np.isneginf(logp).all()
        self._logp_digest = hashlib.sha256(logp.data).digest()
        of_weights = [*self._of_probabilities, *selection.ends_early]
        self.weights = None if self.log.logp is None else Weighting(self.log, logp, settings, of_weights)

    @property
    def _no_overlap(self) -> str:
        advice = self.weights.advice if self.weights else "A log from a nearer policy would help."
        return f"{_NO_OVERLAP.format(mode=self._settings.mode)} {advice}".strip()

    def _models(self, rewards: Array, encoding: ActionEncoding) -> "Models":
        """They see the logged probabilities, even where the weights use fitted ones."""
        from rleval.ope.models.choice import models_of  # scikit-learn takes a second to import.

        log = self._selection.log
        log = log if rewards is log.rewards else replace(log, rewards=rewards)
        return models_of(log, encoding, self._settings, self._source)

    def _confounding(self, rewards: Array) -> list[str]:
        """Probabilities that are fitted to the observation are as blind to it as the models are."""
        from rleval.ope.models.hidden_state import confounding_doubts

        return list(confounding_doubts(self._models(rewards, encoding_for(self._selection.log))))

    def find(self, of: str | MetricConfig) -> tuple[Findings, Array]:
        """The findings by estimator, and the value of the quantity in each logged episode."""
        settings, shared = self._settings, list(self._doubts)
        if isinstance(of, str):
            log = self.log if of == "reward" else replace(self.log, rewards=self._selection.per_step(of))
            found, logged = self._of_steps(log), log.returns(settings.gamma)
            by_step = log.rewards
        else:
            logged, by_step = self._selection.per_episode(of), np.zeros(self.log.steps)
            by_step[self.log.lasts] = np.nan_to_num(logged, posinf=0, neginf=0)
            reason = f"{of.name} is a metric of whole episodes, so only `wis` and `is` can estimate it."
            found = {name: Finding([reason]) for name in settings.estimators if name not in ("is", "wis")}
            found |= self.weights.of_episodes(of.name, logged) if self.weights else {}
        quantity = of if isinstance(of, str) else of.of
        if quantity not in (None, "reward") and not self._selection.dataset.origin.final_infos:
            shared.append("This log lacks the info of each episode's last step.")
        if settings.behaviour == "fit" and of != "reward" and not self._of_probabilities:
            shared += self._confounding(by_step)
        absent = Finding([self._no_overlap if self.weights else _NO_PROBABILITIES])
        judged = {}
        for name in settings.estimators:
            each = found.get(name, absent)
            doubts = list(
                dict.fromkeys([*each.doubts, *(shared if math.isfinite(each.estimate.value) else ())])
            )
            ends = each.estimate.interval(settings.confidence)
            if not doubts and not np.isfinite(ends).all():
                doubts.append(f"Too many resamples have no value, so there is no interval. {trust.NEARER}")
            if doubts and name != "fqe" and settings.behaviour == "fit":
                doubts.append("The behaviour probabilities are estimated, not logged.")
            judged[name] = replace(each, doubts=doubts)
        return judged, logged

    def _of_steps(self, log: Log) -> Findings:
        settings, asked = self._settings, self._settings.estimators
        if self._encoding is None:
            return self.weights.of_steps(log, asked, None) if self.weights else {}
        if not isinstance(log.action_space, Box) and self._takes_no_logged_action:
            return {"fqe": Finding([self._no_overlap])}
        from rleval.ope.models import hidden_state, judging  # scikit-learn takes a second to import.

        if self._selection.dataset.origin.bare_done and not settings.bandit and settings.env is None:
            notices.warn(_BARE_DONE)
        needs_q = self.weights is not None and bool(of_kind(DoublyRobust, asked))
        try:
            models = self._models(log.rewards, self._encoding)
            fit, crossed = judging.fit_model(models, self._policy, self._target, settings, needs_q=needs_q)
        except UnsuitableModelError as error:
            unfit: Findings = dict.fromkeys(self._with_model, Finding([str(error)]))
            return unfit | (self.weights.of_steps(log, asked, None) if self.weights else {})
        # Only a table can tell that the states past the log's limit are among those before it.
        if fit.model != "table" and log.horizon > log.lengths.max() and self._selection.ends_early:
            fit.doubts.append(f"{self._selection.ends_early[0]} The model has seen nothing that late.")
        found, unseen, returns = {}, 0.0, log.returns(settings.gamma)
        if self.weights:
            found = self.weights.of_steps(log, [*asked, "wpdis", "wdr"], crossed)  # They check the model.
            unseen, blind = self.weights.unseen(returns), list(hidden_state.unlogged_cause_doubts(models))
            found = {name: replace(each, doubts=each.doubts or blind) for name, each in found.items()}
            found = judging.cross_checked(found, fit, self.weights.figures.mean_weight, settings.confidence)
        model = found["fqe"] = judging.finding_of(fit, log, found, unseen, settings)
        for name in of_kind(DoublyRobust, found) if not self._of_probabilities else ():
            found[name] = judging.trusted_through_model(found[name], model, returns, settings.confidence)
        # A model goes on where the logged episodes stop, so their mean is nothing to compare it with.
        for name in self._with_model & found.keys() if self._selection.ends_early else ():
            found[name] = replace(found[name], difference=UNDEFINED)
        return found

    def acts_like(self, other: "Study") -> bool:
        """Whether two policies do the same in every logged state."""
        return self._logp_digest == other._logp_digest and np.array_equal(
            self._target.codes, other._target.codes
        )
