"""The stage that ends a night in a decision. It changes nothing: recording the decision does."""

import hashlib
import json
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rleval.config import Config, GateConfig
from rleval.config.gate import UNSEEN_RATE
from rleval.datasets import Dataset
from rleval.errors import RlevalError
from rleval.policies import Policy, load_policy, pickled
from rleval.policies.checkpoints import Checkpoint
from rleval.policies.selection import freeze
from rleval.report.cells import number
from rleval.results import CheckpointResult, GateOutcome, GateResult
from rleval.rollout.reducing import for_storage
from rleval.runtime import keys, notices, progress
from rleval.stages.estimates import with_training_known
from rleval.stages.storing import StageResult, StoredDataset, store_evaluation
from rleval.verdict.match import PROBE_EPISODES, Match, probe
from rleval.verdict.offline import compare_on_log
from rleval.verdict.selection import candidate_of, contenders
from rleval.verdict.sequential import Who

_NEWER_DEFAULTS: dict[str, object] = {
    "statistic": "mean",
    "variant": None,
    "requirements": [],
    "unseen_rate": UNSEEN_RATE,
}


def episodes_name(who: Who, variant: str | None = None) -> str:
    """Of the dataset that holds what one side played at the gate."""
    return f"gate-{who}" if variant is None else f"gate-{who}-{keys.file_name(variant)}"


@dataclass(frozen=True)
class Champion:
    policy: Policy
    version: str
    digest: str
    probe: list[float] | None
    """Its returns on the fixed episodes, when it last played them."""


@dataclass(frozen=True)
class Decision(StageResult):
    result: GateResult
    """The verdict. It names no new version yet."""
    winner: str | None = None
    """The run of the checkpoint that is to be the champion."""
    winner_probe: list[float] | None = None
    champion_probe: list[float] | None = None
    question: str | None = None
    """A fingerprint of the candidate, the champion and the settings, if the two met."""
    datasets: list[StoredDataset] = field(default_factory=list)


@dataclass(frozen=True)
class Gate:
    """What a night's checkpoints are judged by."""

    config: Config
    settings: GateConfig
    champion: Champion | None
    log: Dataset | None
    """To judge by estimates, where there is no simulator."""
    seed: int
    folder: Path
    """For the episodes of the match."""
    seen: Set[str] = frozenset()
    """The digests of the checkpoints that earlier gates had before them."""
    was_judged: Callable[[str], bool] = lambda question: False
    opponents: Sequence[str] = ()
    """The digests of the pool."""

    def decide(self, checkpoints: Sequence[Checkpoint], results: Sequence[CheckpointResult]) -> Decision:
        """Judge the best of the new checkpoints against the champion."""
        with progress.stage("gate"):
            digests = {each.name: each.digest for each in checkpoints}
            if self.champion is None:
                # Those that were blocked on an earlier night must not keep the new ones from their turn.
                new = contenders(digests, self.seen if self.settings.requirements else set(), "")
                return self._judge([each for each in checkpoints if each.name in new], results)
            returns = self._probe(self.champion.policy)
            drifted = _has_drifted(self.champion.probe, returns)
            new = contenders(digests, self.seen, self.champion.digest)
            decision = self._judge([each for each in checkpoints if each.name in new], results)
        result = replace(decision.result, champion=self.champion.version, champion_drifted=drifted)
        is_whole = not any(each.failures for each in results)
        return replace(decision, result=result, champion_probe=returns if is_whole else None)

    def _judge(self, checkpoints: Sequence[Checkpoint], results: Sequence[CheckpointResult]) -> Decision:
        by_name = {each.name: each for each in checkpoints}
        if not by_name:
            return Decision(GateResult("unchanged", "There is no new checkpoint to judge."))
        sound = {each.name: each for each in results if each.name in by_name and not each.failures}
        if not sound:
            raise RlevalError("every checkpoint that it could have judged has failed.")
        name = candidate_of(
            list(sound.values()),
            self.settings,
            online=self.log is None,
            has_champion=self.champion is not None,
        )
        if name is None:
            metrics = " and ".join(dict.fromkeys(each.metric for each in self.settings.checks))
            lacking = "a finite {} in every episode" if self.log is None else "a trusted estimate of {}"
            outcome: GateOutcome = "blocked" if self.settings.requirements else "inconclusive"
            return Decision(GateResult(outcome, f"No checkpoint has {lacking.format(metrics)}."))
        checkpoint = by_name[name]
        if checkpoint.bundle is None:
            freeze(checkpoint.policy, self.folder / "candidate")  # This failed before, and now says why.
            raise RlevalError(
                f"{name} could not be saved when it was found, so it cannot be promoted. Run again."
            )
        # The very copy that would be promoted.
        candidate = load_policy(checkpoint.bundle, device=checkpoint.policy.device)
        decision = self._against_champion(checkpoint, candidate, rivals=len(sound))
        if decision.result.outcome not in ("first", "better") or not self.settings.promote:
            return decision
        if error := pickled.fails_elsewhere(checkpoint.bundle):
            notices.warn(f"The new champion loads only beside your code, and changes with it: {error}")
        return replace(decision, winner=sound[name].run_id, winner_probe=self._probe(candidate))

    def _against_champion(self, checkpoint: Checkpoint, candidate: Policy, rivals: int) -> Decision:
        name, champion = checkpoint.name, self.champion
        if champion is None and not self.settings.requirements:
            return Decision(GateResult("first", candidate=name))
        if self.was_judged(question := self._question(checkpoint)):
            reason = (
                f"{name} was judged before, {'against this champion and ' * bool(champion)}by these settings."
            )
            return Decision(GateResult("unchanged", reason))
        if self.log is None or champion is None:
            return replace(self._match(name, candidate), question=question)
        candidate = with_training_known(self.config, replace(candidate, name=name), checkpoint.trained_on)
        both = {"candidate": candidate, "champion": champion.policy}
        return Decision(
            compare_on_log(self.config, self.settings, both, self.log, name, rivals), question=question
        )

    def _question(self, checkpoint: Checkpoint) -> str:
        """Asked anew each night, one question would sooner or later get a lucky answer."""
        resolved = self.config.resolved()
        settings = [
            _as_first_stored(resolved["gate"]),
            *map(resolved.get, ("metrics", "gamma", "confidence")),
        ]
        if self.log is None:
            evaluate = resolved["evaluate"]
            settings += [evaluate[name] for name in ("env", "mode", "hooks")]
            settings += filter(None, [evaluate["epsilon"]])  # Stored questions have none.
            if agents := self.config.agents:
                settings += [agents.play, agents.opponent_mode, sorted(self.opponents)]
            settings += [
                evaluate["variants"][each.played_in] for each in self.settings.checks if each.played_in
            ]
        else:
            settings += [resolved["ope"], self.log.digest]
        version = self.champion and self.champion.version
        return hashlib.sha256(json.dumps([checkpoint.digest, version, settings]).encode()).hexdigest()

    def _match(self, name: str, candidate: Policy) -> Decision:
        if self.seed == self.config.seed:
            notices.warn(
                "gate.seed equals the top-level seed, so the candidate is judged on the episodes that "
                "picked it."
            )
        champion = self.champion.policy if self.champion else None
        match = Match(
            replace(candidate, name=name), champion, self.config.evaluation(), self.settings, self.seed
        )
        with for_storage(self.config.storage.writer):
            result = replace(match.decide(), candidate=name, folder=str(self.folder))
        stored = [
            store_evaluation(played, self.folder / episodes_name(*key), self.config.storage.writer)
            for key, played in match.results.items()
        ]
        return Decision(result, datasets=stored)

    def _probe(self, policy: Policy) -> list[float] | None:
        return probe(policy, self.config.evaluation()) if self.config.evaluate else None


def _as_first_stored(gate: dict[str, Any]) -> dict[str, Any]:
    """Stored questions lack the newer settings, and must still be recognised while those are not used."""

    def without_defaults(check: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in check.items() if (key, value) not in _NEWER_DEFAULTS.items()}

    return without_defaults(gate) | {"guards": list(map(without_defaults, gate["guards"]))}


def _has_drifted(before: list[float] | None, now: list[float] | None) -> bool:
    if (
        before is None
        or now is None
        or len(before) != len(now)
        or np.allclose(before, now, rtol=1e-5, atol=1e-9)
    ):
        return False
    notices.warn(
        f"The champion scores differently from its last run on the same {PROBE_EPISODES} episodes (a mean "
        f"return of {number(float(np.mean(now)))}, against {number(float(np.mean(before)))}): the env or "
        "the code has changed, and earlier nights' figures are not comparable. If the champion reads a "
        "file as it acts, such as its weights, it may no longer be the policy that was promoted."
    )
    return True
