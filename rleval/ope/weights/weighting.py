"""Estimates from importance weights, with their intervals and doubts."""

import math
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box

from rleval.config.fields import Estimator
from rleval.config.ope import Estimation
from rleval.errors import InputError
from rleval.ope import trust
from rleval.ope.estimators import DoublyRobust, ImportanceSampling, WeightedSteps, of_kind
from rleval.ope.findings import CrossFit, Finding, Findings
from rleval.ope.intervals import Estimate, resample, weighted_mean_of
from rleval.ope.logs.log import Log
from rleval.ope.weights.advice import better_log
from rleval.ope.weights.importance_sampling import ordinary
from rleval.ope.weights.trust import unnormalised_doubts, weight_doubts, weight_figures
from rleval.spaces.trees import Array


class Weighting:
    def __init__(self, log: Log, target_logp: Array, settings: Estimation, doubts: list[str]) -> None:
        assert log.logp is not None
        if not np.isfinite(log.logp).all():
            raise InputError(
                "The log's action_logp holds NaN or infinity, but a logged action must have been possible."
            )
        self._log, self._settings = log, settings
        log_ratios = target_logp - log.logp
        self._steps = WeightedSteps.of_ratios(log, log_ratios, log.rewards, settings.gamma)
        self.figures = weight_figures(self._steps)
        is_mass = not isinstance(log.action_space, Box) if log.point_mass is None else log.point_mass
        is_short = self.figures.ess < trust.MIN_EFFECTIVE_EPISODES
        self.advice = better_log(log_ratios, log.episodes, self.figures.ess) if is_short else ""
        self._doubts = [
            *doubts,
            *weight_doubts(self._steps, self.figures, log_ratios[is_mass & (log.logp > -1e-9)], self.advice),
        ]

    def of_steps(self, log: Log, names: list[Estimator], crossed: CrossFit | None) -> Findings:
        """`log` has the quantity as its rewards. An estimator that has no overlap is left out."""
        gamma, returns = self._settings.gamma, log.returns(self._settings.gamma)
        estimates: dict[Estimator, Estimate] = {}
        if self._steps.overlaps:
            steps = self._steps.with_rewards(log.rewards, gamma)
            estimates = {
                name: each.formula(steps) for name, each in of_kind(ImportanceSampling, names).items()
            }
        found = self._resampled(estimates, returns)
        if crossed and np.isfinite(self._steps.log_weights[log.starts]).any():
            steps = self._steps.with_rewards(crossed.residuals, gamma)
            estimates = {
                name: each.formula(steps, crossed.first)
                for name, each in of_kind(DoublyRobust, names).items()
            }
            found |= self._resampled(estimates, returns, trust.one_episode_allowance(returns))
        return found

    def of_episodes(self, name: str, values: Array) -> Findings:
        """As online, the mean is over the episodes that have a value."""
        known = np.isfinite(values)
        if not self._steps.overlaps:
            return {}
        weights = self._steps.relative_weights * known
        if not weights.any():
            reason = f"No episode that the target could have played has a finite {name}."
            return {"is": Finding([reason]), "wis": Finding([reason])}
        estimates: dict[Estimator, Estimate] = {"wis": weighted_mean_of(weights, values)}
        if known.all():
            at_ends = np.zeros(self._log.steps)
            at_ends[self._log.lasts] = values
            estimates["is"] = ordinary(self._steps.with_rewards(at_ends, gamma=1.0))
        found = self._resampled(estimates, values, self._unseen_share if _is_binary(values[known]) else 0.0)
        if not known.all():
            found["is"] = Finding([f"{(~known).sum()} episodes have no finite {name}. Use `wis`."])
            if weights.sum() ** 2 < trust.MIN_EFFECTIVE_EPISODES * (weights**2).sum() and not self._doubts:
                found["wis"].doubts.append(f"Too few episodes have a finite {name}. Give it a `default`.")
        return found

    @property
    def _unseen_share(self) -> float:
        return 3 / max(self.figures.ess, 3)

    def unseen(self, logged: Array) -> float:
        """An allowance for rare events that the log happens to lack, which no resample can show."""
        return self._unseen_share * trust.rare_events(logged)[1]

    def _resampled(
        self, estimates: dict[Estimator, Estimate], logged: Array, allowance: float = 0.0
    ) -> Findings:
        if not estimates:
            return {}
        known = np.isfinite(logged)
        behaviour = weighted_mean_of(known, logged)
        seed, longest = self._settings.seed, int(self._log.lengths.max())
        baseline, *resampled = resample([behaviour, *estimates.values()], self._log.episodes, seed, longest)
        logged = logged if known.all() else logged[known]
        unseen, is_share = self.unseen(logged), _is_binary(logged)
        sampling, found = of_kind(ImportanceSampling, estimates), {}
        for name, estimate in zip(estimates, resampled, strict=True):
            if math.isfinite(estimate.value):
                limits = (min(0.0, estimate.value), max(1.0, estimate.value)) if is_share else estimate.limits
                widened = replace(estimate, allowance=max(allowance, unseen), limits=limits)
                is_scaled = name in sampling and not sampling[name].is_self_normalized
                doubts = self._doubts or (unnormalised_doubts(self.figures) if is_scaled else ())
                found[name] = Finding(list(doubts), widened, widened - baseline)
            else:
                size = self._steps.log_weights.max() / math.log(10)
                found[name] = Finding(
                    [f"The estimate overflowed: a weight reaches 1e{size:.0f}.", *self._doubts]
                )
        return found


def _is_binary(values: Array) -> bool:
    return bool(np.isin(values, (0, 1)).all())
