"""The dry run of `rleval check`: the first steps of each stage. Nothing is recorded."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Dict, flatdim

from rleval.config import Config, EnvConfig, ExecutionConfig, GateConfig
from rleval.config.fields import Output
from rleval.config.gate_problems import share_problem
from rleval.config.playing import Collection, Evaluation
from rleval.config.scenarios import scenarios_of
from rleval.datasets import Dataset
from rleval.datasets.one_agent import require_one
from rleval.envs.making import EnvMaker
from rleval.errors import ConfigError, InputError, explain
from rleval.metrics.statistics import is_share
from rleval.ope.estimation import selecting, studying
from rleval.ope.segments import segments
from rleval.policies import Policy, Team, checkpoints, loading
from rleval.policies.selection import Selector, freeze
from rleval.rollout import play
from rleval.rollout.scenarios import in_variant, playing
from rleval.rollout.sweeps import try_levels
from rleval.runtime import notices
from rleval.spaces import Space, trees
from rleval.stages.datasets import needs_one_agent, read_for
from rleval.stages.league import has_pool, pool_of
from rleval.stages.suite_roster import roster
from rleval.training import TrainingContext
from rleval.usercode.own_code import raised_at
from rleval.verdict.match import Match

_STEPS, _EPISODES_PLAYED, _EPISODES_READ = 12, 2, 5
_HERE = {"backend": "local", "address": None, "workers": 1}


def rehearse(config: Config, where: str) -> list[str]:
    """Give a line for each step that worked. Failures are raised together, each named by its setting."""
    with tempfile.TemporaryDirectory() as scratch:
        rehearsal = _Rehearsal(config, Path(scratch))
        rehearsal.run()
    if rehearsal.problems:
        raise ConfigError(*(f"{where}: {each}" for each in rehearsal.problems.values()))
    return rehearsal.done


class _Rehearsal:
    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder = config, folder
        self.done: list[str] = []
        self.problems: dict[str, str] = {}
        """By the error, so that an env that cannot be made is reported once."""

    def run(self) -> None:
        if self._config.suite is not None:
            self._suite()
            return
        if has_pool(self._config) and not self._opponents():
            return
        config, logs, policies = self._config, self._logs(), self._policies()
        for key, env in self._envs():
            with self._trying(key) as worked:
                maker = EnvMaker(env)
                actions = maker.facts(may_step=False).action_space
                worked(f"made {maker.name}")
                if key == "env":
                    self._collect_and_train()
                if config.evaluate and (key != "env" or env == config.evaluation().env):
                    self._evaluate(policies or {key: _constant_policy(actions)}, env)
        self._sweeps()
        if not self.problems:
            self._scenarios(next(iter(policies.values()), None))
        for key, policy in policies.items() if "ope.dataset" in logs else ():
            with self._trying(key) as worked:
                self._estimate(policy, logs["ope.dataset"])
                worked(f"{policy.name} fits the log")
        if config.gate and config.evaluate and not self.problems:
            self._requirements(config.gate, next(iter(policies.values()), None))

    def _opponents(self) -> bool:
        """The other steps then meet the pool that a run would."""
        with self._trying("agents") as worked:
            pool = pool_of(self._config, self._folder / "opponents")
            self._config = pool.config
            worked(f"the opponents are {', '.join(each.name for each in pool.members) or 'none yet'}")
        return not self.problems

    def _suite(self) -> None:
        """The last run of each method on each task takes a few steps. A run that is missing may yet come."""
        try:
            found = roster(self._config)
        except InputError as error:  # It names its setting.
            self.problems[str(error)] = str(error)
            return
        for row in found.gaps:
            if row.state == "failed":
                self.problems[row.name] = f"{row.name}: {row.reason}"
            else:
                notices.warn(f"{row.name} is missing: {row.reason}")
        for each in {(each.row.method, each.row.task): each for each in found.plays}.values():
            with self._trying(f"suite.{each.row.task}: {each.row.method}") as worked:
                policy = replace(loading.load(each.checkpoint.policy), name=each.row.name)
                worked(_played(policy, each.config.evaluation()))
        runs = sum(each.row.is_final for each in found.plays)
        self.done.append(f"policies: found {runs} runs of {', '.join(found.methods)}")

    @contextmanager
    def _trying(self, key: str) -> Iterator[Callable[[str], None]]:
        try:
            yield lambda what: self.done.append(f"{key}: {what}")
        except (Exception, SystemExit) as error:
            words = f"{explain(error)}{raised_at(error)}"
            self.problems.setdefault(words, f"{key}: {words}")

    def _logs(self) -> dict[str, Dataset]:
        logs = {}
        for key, stage in (("train.dataset", self._config.train), ("ope.dataset", self._config.ope)):
            if stage and stage.dataset:
                with self._trying(key) as worked:
                    logs[key] = log = read_for(stage, stage.dataset)
                    worked(f"read {len(log)} episodes, {log.steps} steps")
        return logs

    def _envs(self) -> Iterator[tuple[str, EnvConfig]]:
        config = self._config
        if config.env is None:
            return
        evaluated = config.evaluation().env if config.evaluate else config.env
        if evaluated == config.env or config.collect or config.train:
            yield "env", config.env
        if evaluated != config.env:
            yield "evaluate.env", evaluated
        for name, overrides in config.evaluate.variants.items() if config.evaluate else ():
            yield f"evaluate.variants.{name}", evaluated.merged(overrides)

    def _sweeps(self) -> None:
        if self.problems or not (self._config.evaluate and self._config.evaluate.sweeps):
            return
        here = _HERE | {"episode_timeout": None}
        try:
            try_levels(self._config.evaluation().model_copy(update=here))
            self.done.append("evaluate.sweeps: made the env at each level")
        except InputError as error:  # It names its setting.
            self.problems[str(error)] = str(error)

    def _policies(self) -> dict[str, Policy]:
        """The latest checkpoint of each entry, copied as in a run, so that one that cannot be saved fails."""
        policies, has_gate = {}, self._config.gate is not None
        selector = Selector(self._folder / "policies", (), freezes_code=has_gate)
        for place, selection in enumerate(self._config.policies):
            with self._trying(key := f"policies.{place}") as worked:
                if (checkpoint := next(selector.kept(reversed(checkpoints.find(selection))), None)) is None:
                    worked("no checkpoint yet")
                    continue
                policies[key] = replace(loading.load(checkpoint.policy), name=checkpoint.name)
                if has_gate and checkpoint.bundle is None:
                    freeze(checkpoint.policy, self._folder / key)  # This failed before, and now says why.
                worked(f"loaded {checkpoint.name}")
        return policies

    def _collect_and_train(self) -> None:
        config = self._config
        if config.collect:
            with self._trying("collect.policy") as worked:
                worked(_played(loading.load(config.collect.policy), config.collection()))
            self._agents_of_collected()
        if config.train and config.train.is_online and config.train.algorithm:
            from rleval.training import online

            with self._trying("train") as worked:
                online.rehearse(
                    TrainingContext(config.train, config.env, None, config.seed, config.gamma, self._folder)
                )
                worked(f"built {config.train.algorithm}, and took a step")

    def _agents_of_collected(self) -> None:
        """A stage that takes the collected episodes of several agents must name one of them."""
        config = self._config
        for key, stage in (("train.agent", config.train), ("ope.agent", config.ope)):
            if config.env and stage and stage.dataset is None and needs_one_agent(stage):
                with self._trying(key):
                    require_one(EnvMaker(config.env).facts(may_step=False).agents, stage.agent)

    def _evaluate(self, policies: dict[str, Policy], env: EnvConfig) -> None:
        for key, policy in policies.items():
            with self._trying(key) as worked:
                worked(_played(policy, self._config.evaluation().model_copy(update={"env": env})))

    def _requirements(self, gate: GateConfig, policy: Policy | None) -> None:
        """Whether a metric is 0 or 1 may show only in whole episodes. Those are played if it matters."""
        settings = self._config.evaluation().model_copy(update=_HERE)
        for place, each in enumerate(gate.requirements):
            is_small = 0 <= min(each.limits[1], 1 - each.limits[0]) <= 1
            if is_small and (problem := share_problem(gate, each, settings.confidence)):
                with self._trying(f"gate.requirements.{place}"), notices.gather():
                    policy = policy or _constant_policy(
                        EnvMaker(settings.env).facts(may_step=False).action_space
                    )
                    played = Match(policy, None, settings, gate, settings.seed).play(
                        "candidate", each.variant, _EPISODES_READ
                    )
                    if is_share(played.scores[each.metric]):
                        raise ConfigError(problem)

    def _scenarios(self, policy: Policy | None) -> None:
        config, here = self._config, _HERE | {"retries": 0}
        for each in scenarios_of(config.evaluate.scenarios) if config.evaluate else ():
            with self._trying("evaluate.scenarios") as worked:
                settings = playing(in_variant(config.evaluation(), each.variant), [each])
                player = policy or _constant_policy(EnvMaker(settings.env).facts(may_step=False).action_space)
                play(player, settings.model_copy(update=here), cap=_STEPS)
                worked(f"started {each.name}")

    def _estimate(self, policy: Policy, log: Dataset) -> None:
        few = {"estimators": ["wis"], "duration": _EPISODES_READ, "unit": "episodes", "behaviour": "logged"}
        settings = self._config.estimation().model_copy(update=few | {"execution": ExecutionConfig()})
        with notices.gather(), studying(policy, log, settings):  # So few episodes always cause warnings.
            pass
        if settings.by:
            with notices.gather(), selecting(policy, log, settings) as (selection, _):
                next(segments(selection, settings.by))


def _played(policy: Policy, settings: Collection | Evaluation) -> str:
    """Play two short episodes side by side. That also runs the checks on the policy and the env."""
    short = {"duration": _EPISODES_PLAYED, "unit": "episodes", "seeds": None, "retries": 0}
    played = play(policy, settings.model_copy(update=short | _HERE), cap=_STEPS)
    return f"{policy.name} took {played.steps} steps"


def _constant_policy(space: Space) -> Policy:
    """For a run that has no policy yet: zeros, which are the first allowed action or the nearest to 0."""
    if isinstance(space, Dict):  # That of an env with several agents.
        return Team({agent: _constant_policy(own) for agent, own in space.items()}, "a constant policy")
    width = flatdim(space)
    output: Output = "actions" if isinstance(space, Box) else "logits"
    return Policy(lambda seen: np.zeros((trees.count(seen), width)), output, "a constant policy")
