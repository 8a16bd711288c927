"""What importance weights find, and what is wrong with them."""

import math
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box

from rleval.config.fields import Estimator
from rleval.config.ope import Estimation
from rleval.errors import InputError
from rleval.ope import trust
from rleval.ope.bootstrap import resample
from rleval.ope.diagnostics import weight_figures
from rleval.ope.estimators import DOUBLY_ROBUST, ESTIMATORS, Estimate, WeightedSteps, share_of
from rleval.ope.findings import Finding, Findings
from rleval.ope.fqe.fit import CrossFit
from rleval.ope.log import Log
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
        self._doubts = [
            *doubts,
            *trust.weight_doubts(self._steps, self.figures, log_ratios[is_mass & (log.logp > -1e-9)]),
        ]

    def of_steps(self, log: Log, names: list[Estimator], crossed: CrossFit | None) -> Findings:
        """`log` has the quantity as its rewards. An estimator that has no overlap is left out."""
        gamma, returns = self._settings.gamma, log.returns(self._settings.gamma)
        estimates: dict[Estimator, Estimate] = {}
        if self._steps.overlaps:
            steps = self._steps.paying(log.rewards, gamma)
            estimates = {name: ESTIMATORS[name](steps) for name in names if name in ESTIMATORS}
        found = self._resampled(estimates, returns)
        if crossed and np.isfinite(self._steps.log_weights[log.starts]).any():
            steps = self._steps.paying(crossed.residuals, gamma)
            estimates = {
                name: DOUBLY_ROBUST[name](steps, crossed.first) for name in names if name in DOUBLY_ROBUST
            }
            found |= self._resampled(estimates, returns, trust.surprise(returns))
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
        estimates: dict[Estimator, Estimate] = {"wis": share_of(weights, values)}
        if known.all():
            at_ends = np.zeros(self._log.steps)
            at_ends[self._log.lasts] = values
            estimates["is"] = ESTIMATORS["is"](self._steps.paying(at_ends, gamma=1.0))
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
        """No resample shows an event that the target's episodes in the log happen to lack."""
        return self._unseen_share * trust.rare_events(logged)[1]

    def _resampled(
        self, estimates: dict[Estimator, Estimate], logged: Array, allowance: float = 0.0
    ) -> Findings:
        if not estimates:
            return {}
        known = np.isfinite(logged)
        behaviour = share_of(known.astype(float), logged)
        baseline, *resampled = resample(
            [behaviour, *estimates.values()],
            self._log.episodes,
            self._settings.seed,
            int(self._log.lengths.max()),
        )
        unseen, is_share = self.unseen(logged[known]), _is_binary(logged[known])
        found = {}
        for name, estimate in zip(estimates, resampled, strict=True):
            if math.isfinite(estimate.value):
                limits = (min(0.0, estimate.value), max(1.0, estimate.value)) if is_share else estimate.limits
                widened = replace(estimate, allowance=max(allowance, unseen), limits=limits)
                doubts = self._doubts or (
                    trust.unnormalised_doubts(self.figures) if name in ("is", "pdis") else ()
                )
                found[name] = Finding(list(doubts), widened, widened - baseline)
            else:
                size = self._steps.log_weights.max() / math.log(10)
                found[name] = Finding(
                    [f"The estimate overflowed: a weight reaches 1e{size:.0f}.", *self._doubts]
                )
        return found


def _is_binary(values: Array) -> bool:
    return bool(np.isin(values, (0, 1)).all())
