"""The config of a whole run: its stages, and what each takes from the others."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

import yaml
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from rleval.config.agents import Agents
from rleval.config.alerts import Recipients, TriggerConfig
from rleval.config.base import Problem, Settings, written
from rleval.config.checks import Criterion
from rleval.config.dataset import StorageConfig
from rleval.config.env import EnvConfig
from rleval.config.execution import ExecutionConfig
from rleval.config.fields import ExistingPath, Name, Seed, base_folder
from rleval.config.gate import GateConfig, ScheduleConfig
from rleval.config.gate_problems import gate_problems
from rleval.config.metrics import Measuring
from rleval.config.ope import Estimation, OpeConfig, unknown_quantity
from rleval.config.playing import CollectConfig, Collection, EvaluateConfig, Evaluation, evaluation_problems
from rleval.config.policy import PolicySelection
from rleval.config.scenarios import scenario_problems
from rleval.config.suite import Suite, only_honoured, prepared, suite_problems
from rleval.config.training import OnlineAlgorithm, TrainConfig
from rleval.config.zoo.run import shared_task
from rleval.errors import ConfigError, InputError
from rleval.usercode import references

STAGES = ("collect", "train", "evaluate", "ope", "gate", "schedule", "trigger")
"""The sections that count if they are present, even empty."""
_DEFAULT_IF_NULL = ("metrics", "statistics", "policies", "execution", "storage", "code_paths", "notify")
SERVING = ("schedule", "trigger", "notify")
"""The sections that say when a run starts and who hears of it, and so change no result."""


class Config(Measuring):
    """Every setting of one run. A stage runs if its section is present, even empty; `false` switches it off.

    Each field is a key of the YAML file and a keyword argument. A section may be given as a mapping. Mistakes
    raise one `ConfigError` that lists them all.

    Example:
        >>> import rleval
        >>> config = rleval.Config(env="CartPole-v1", train={"algorithm": "ppo"}, evaluate={"duration": 20})
        >>> config.env.id, config.evaluation().duration, config.gate
        ('CartPole-v1', 20, None)
    """

    name: Name = "rleval"
    """The MLflow experiment and registered model. By default the name of the config file."""
    seed: Seed = 0
    """The random seed of the episodes, of training and of the bootstrap."""
    env: EnvConfig | None = None
    """The env. By default that of the RL Zoo runs among the policies. Offline stages need none."""
    suite: Suite | None = Field(None, exclude_if=lambda suite: suite is None)
    """Tasks by name, in place of `env`. `policies` then are patterns with `{method}`, `{task}` and `{run}`,
    or an RL Zoo log folder, whose tasks need not be named."""
    missing_runs: Literal["fail", "warn"] = Field("fail", exclude_if=lambda given: given == "fail")
    """With a `suite`: a missing training run fails the run and leaves the gate with no verdict, or else is
    a warning, and the gate judges without it."""
    agents: Agents = None
    """For a PettingZoo env: the seats that a policy takes in turn, and the opponents that it meets."""
    collect: CollectConfig | None = None
    """Play a behaviour policy and keep its episodes."""
    train: TrainConfig | None = None
    """Train a policy and keep checkpoints of it."""
    policies: list[PolicySelection] = []
    """Existing policies to evaluate, beside or in place of `train`."""
    evaluate: EvaluateConfig | None = None
    """Play every checkpoint and measure its episodes."""
    ope: OpeConfig | None = None
    """Estimate every checkpoint's value from logged episodes."""
    gate: GateConfig | None = None
    """Judge the best checkpoint against the champion: on fresh episodes or, with no `evaluate`, on a log."""
    schedule: ScheduleConfig | None = None
    """When `rleval up` runs this config by itself."""
    trigger: TriggerConfig | None = Field(None, exclude_if=lambda trigger: trigger is None)
    """Start a night when a new checkpoint appears, beside or in place of `schedule`."""
    notify: Recipients = []
    """Who is told how a night ended: a chat, a mail address or a webhook."""
    execution: ExecutionConfig = ExecutionConfig()
    """Where episodes are played."""
    storage: StorageConfig = StorageConfig()
    """Your own writer and reader for the datasets of a run."""
    code_paths: list[ExistingPath] = []
    """Where `module:name` is looked up first. By default the folder of the config file."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        # A key with nothing after it reads as null: an empty stage, or else the default.
        data = {key: value for key, value in data.items() if value is not None or key not in _DEFAULT_IF_NULL}
        if data.get("notify") is False:
            del data["notify"]
        may_evaluate = data.get("evaluate") is not False
        for stage in STAGES:
            if data.get(stage, False) is False:
                data.pop(stage, None)
            elif data[stage] is None or data[stage] is True:
                data[stage] = {}
        folders = data.setdefault("code_paths", [str(base_folder())])
        if isinstance(folders, list):
            paths = [Path(each).expanduser() for each in folders if isinstance(each, str | Path)]
            references.look_in(base_folder() / path for path in paths)
        if "suite" in (data := prepared(data)):
            return {"evaluate": {}} | data if may_evaluate else data
        if "gate" in data and isinstance(stated := data.get("statistics", []), list):
            with suppress(ConfigError):  # It is reported under `gate`.
                judged = [each.statistic for each in GateConfig.parse(data["gate"]).checks]
                data["statistics"] = [*stated, *judged]
        if _playing(data) and data.get("env") is None:
            with suppress(InputError):  # It is among the conflicts.
                data["env"] = shared_task(_policies(data))
        return data

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        yield from super().conflicts(data)
        train, ope = written(data.get("train")), written(data.get("ope"))
        yield from suite_problems(data)
        if (playing := _playing(data)) and data.get("env") is None and "suite" not in data:
            try:
                shared_task(_policies(data))
                yield ("env",), f"this setting is required by `{playing[0]}`."
            except InputError as error:
                yield ("env",), f"it cannot be taken from the policies. {error}"
        yield from unknown_quantity(ope.get("of"), data.get("metrics"), ("ope", "of"))
        if "gate" in data:
            yield from _gate_problems(data)
        if not any(stage in data for stage in STAGES[:4]):
            yield (), f"there is nothing to do. Add a stage. ({', '.join(STAGES[:4])})"
        elif data.get("policies") and "evaluate" not in data and "ope" not in data:
            yield ("policies",), "nothing would evaluate them. Add `evaluate` or `ope`."
        if ("evaluate" in data or "ope" in data) and "train" not in data and not data.get("policies"):
            yield ("policies",), "there is no policy to evaluate. Name some here, or add `train`."
        if "trigger" in data and not data.get("policies"):
            yield ("trigger",), "it looks for new checkpoints among `policies`, and there are none."
        if "collect" not in data:
            if train.get("algorithm") == "offline_dqn" and train.get("dataset") is None:
                yield ("train", "dataset"), "name a dataset to train on, or add `collect`."
            if "ope" in data and ope.get("dataset") is None:
                yield ("ope", "dataset"), "name a dataset to estimate from, or add `collect`."

    @classmethod
    def homes_of(cls, key: str) -> list[str]:
        if key in cls.model_fields:
            return [f"the top-level '{key}'"]
        return ["'policies'"] * (key == "policy") + [
            f"'{name}.{key}'"
            for name, field in cls.model_fields.items()
            if get_origin(field.annotation) is not list
            for kind in get_args(field.annotation) or [field.annotation]
            if isinstance(kind, type) and issubclass(kind, Settings) and key in kind.model_fields
        ]

    @model_validator(mode="after")
    def _evaluation_is_possible(self) -> Self:
        configs: list[Config] = [self, *(self.on_task(task.env) for task in (self.suite or {}).values())]
        for each in configs:
            if each.evaluate and each.env and (problems := list(evaluation_problems(each.evaluation()))):
                raise ValueError(" ".join(problems))
        return self

    @model_validator(mode="after")
    def _scenarios_can_be_played(self) -> Self:
        evaluate, env = self.evaluate, self._evaluated_env()
        if evaluate and env and (problems := scenario_problems(evaluate.scenarios, env, evaluate.variants)):
            raise ValueError("\n".join(problems))
        return self

    @model_serializer(mode="wrap")
    def _absent_stages_are_false(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Null would switch a stage on when the dump is read again."""
        dump = {key: False if key in STAGES and part is None else part for key, part in handler(self).items()}
        return dump if self.suite is None else only_honoured(dump)

    @property
    def criterion(self) -> Criterion:
        """What makes one checkpoint or episode better than another."""
        return self.gate or Criterion()

    def collection(self) -> Collection:
        """The settings of `collect`, joined with the env, the seed and `execution`."""
        collect = dict(self._stage(self.collect, "collect"))
        del collect["policy"]
        if collect["seed"] is None:
            collect["seed"] = (self.seed + 1) % 2**63
        return Collection.model_construct(**dict(self.execution), **collect, env=self.env, agents=self.agents)

    def evaluation(self) -> Evaluation:
        """The settings of `evaluate`, joined with the env, the seed, the metrics and `execution`."""
        evaluate = dict(self._stage(self.evaluate, "evaluate"))
        del evaluate["video"], evaluate["film_pairs"], evaluate["scenarios"]
        evaluate |= {"env": self._evaluated_env(), "agents": self.agents}
        return Evaluation.model_construct(**dict(self.execution), **self._shared(), **evaluate)

    def on_task(self, task: EnvConfig) -> "Config":
        """One task of the suite, as a config with that env."""
        return self.model_copy(update={"env": task, "suite": None})

    def estimation(self) -> Estimation:
        """The settings of `ope`, joined with the env, the seed, the metrics and `execution`."""
        ope = {name: value for name, value in self._stage(self.ope, "ope") if name in Estimation.model_fields}
        ope["mode"] = ope["mode"] or (self.evaluate.mode if self.evaluate else "sample")
        ope |= {"env": self._evaluated_env(), "execution": self.execution}
        return Estimation.model_construct(**ope, **self._shared())

    def resolved(self) -> dict[str, Any]:
        """Every setting as plain data, with defaults filled in and overrides merged. It loads as a config."""
        data = self.model_dump(mode="json")
        if self.collect:
            data["collect"]["seed"] = self.collection().seed
        if self.evaluate and self.env:
            data["evaluate"]["env"] = self.evaluation().env.model_dump(mode="json")
        if self.ope:
            data["ope"]["mode"] = self.estimation().mode
        return {
            key: data[key] for key in ("name", "seed", "gamma", "confidence", "env") if key in data
        } | data

    def to_yaml(self) -> str:
        """The result of `resolved`, as the text of a config file."""
        return yaml.safe_dump(self.resolved(), sort_keys=False, allow_unicode=True)

    def _shared(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("seed", *Measuring.model_fields)}

    def _evaluated_env(self) -> EnvConfig | None:
        return self.env.merged(self.evaluate.env) if self.env and self.evaluate else self.env

    @staticmethod
    def _stage(section: Any, name: str) -> Any:
        if section is None:
            raise ConfigError(f"{name}: the config has no such section.")
        return section


def _playing(data: dict[str, Any]) -> list[str]:
    """The stages that need an env."""
    trains_online = written(data.get("train")).get("algorithm") in get_args(OnlineAlgorithm)
    return [stage for stage in ("collect", "evaluate") if stage in data] + ["train"] * trains_online


def _policies(data: dict[str, Any]) -> list[Any]:
    policies = data["policies"] if isinstance(data.get("policies"), list | tuple) else []
    return [*policies, written(data.get("collect")).get("policy")]


def _gate_problems(data: dict[str, Any]) -> Iterator[Problem]:
    if "evaluate" not in data and "ope" not in data:
        yield ("gate",), "the gate judges by online results or by estimates. Add `evaluate` or `ope`."
    if isinstance(name := data.get("name"), str) and set(name) & set("/:@"):
        yield ("name",), "with a gate this names a registered model, which cannot hold any of / : @"
    elif isinstance(name, str) and (name.startswith("..") or name == "." or name.isspace()):
        yield (
            ("name",),
            "with a gate this names a registered model, so cannot be blank, . or begin with ..",
        )
    evaluate = written(data.get("evaluate")) if "evaluate" in data or "ope" not in data else None
    problems = gate_problems(
        data["gate"],
        evaluate,
        data.get("metrics"),
        data.get("confidence"),
        written(data.get("ope")).get("of"),
    )
    yield from ((("gate", *path), words) for path, words in problems)
