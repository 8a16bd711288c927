"""The settings for training, with hyperparameters checked against the algorithm that gets them."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, TypeAdapter, ValidationError

from rleval.config import fields
from rleval.config.base import Problem, Settings, problems_of, unknown_keys
from rleval.config.dataset import DatasetConfig
from rleval.config.fields import (
    Code,
    Count,
    Flag,
    FreeSettings,
    NonNegative,
    Number,
    OneAgent,
    Positive,
    Share,
    Whole,
)
from rleval.errors import nearest, not_allowed

OnlineAlgorithm = Literal["ppo", "a2c", "dqn", "sac", "td3"]
Algorithm = Literal[OnlineAlgorithm, "offline_dqn"]


def _train_freq(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return TypeAdapter(tuple[Count, Literal["step", "episode"]]).validate_python(value)
    return TypeAdapter(Count).validate_python(value)


def _net_arch(value: Any) -> Any:
    if isinstance(value, Mapping):
        return TypeAdapter(dict[Literal["pi", "vf", "qf"], list[Count]]).validate_python(value)
    return TypeAdapter(list[Count] | None).validate_python(value)


_SET_BY_RLEVAL = ("env", "seed", "_init_setup_model")
_SET_BY_SB3 = ("observation_space", "action_space", "lr_schedule", "use_sde")
_BY_ANNOTATION: dict[Any, Any] = {int: Whole, float: Number, bool: Flag, float | None: Number | None}
_BY_NAME: dict[str, Any] = {
    **dict.fromkeys(("batch_size", "buffer_size", "n_epochs", "n_steps"), Count),
    **dict.fromkeys(("policy_delay", "target_update_interval"), Count),
    **dict.fromkeys(("clip_range", "learning_rate"), Positive),
    **dict.fromkeys(("gae_lambda", "gamma", "tau"), Share),
    **dict.fromkeys(("exploration_final_eps", "exploration_fraction", "exploration_initial_eps"), Share),
    "train_freq": Annotated[Any, AfterValidator(_train_freq)],
    "net_arch": Annotated[Any, AfterValidator(_net_arch)],
    "action_noise": Positive | None,
    "policy_kwargs": dict[str, Any] | None,
}


class OfflineDqnConfig(Settings):
    """The hyperparameters of `offline_dqn`.

    Example:
        >>> from rleval.config import OfflineDqnConfig
        >>> OfflineDqnConfig(conservative=1.0).hidden
        [64, 64]
    """

    hidden: list[Count] = [64, 64]
    """The widths of the hidden layers."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    batch_size: Count = 256
    """Transitions per gradient step."""
    target_update_interval: Count = 100
    """Gradient steps between copies to the target network."""
    conservative: NonNegative = 0.0
    """The weight of the CQL penalty, which lowers the values of actions that the log lacks."""
    gamma: Share | None = None
    """The discount for training. By default the top-level one."""


class TrainConfig(Settings):
    """Train a policy and keep checkpoints of it.

    Example:
        >>> from rleval.config import TrainConfig
        >>> TrainConfig(algorithm="ppo", timesteps=50_000, checkpoints=10).is_online
        True
    """

    algorithm: Algorithm | None = None
    """One of Stable-Baselines3's, trained on the env, or `offline_dqn`, trained on a dataset."""
    function: Code | None = None
    """`module:function(context)` that yields (step, policy), in place of `algorithm`."""
    timesteps: Count = 20_000
    """Env steps or, for `offline_dqn`, gradient steps."""
    checkpoints: Count = 5
    """How many checkpoints to keep, evenly spaced."""
    hyperparameters: FreeSettings = {}
    """The algorithm's own settings. Those for a `function` are not checked."""
    dataset: DatasetConfig | None = None
    """What to train on offline. By default the episodes from `collect` that `ope` does not hold out."""
    agent: OneAgent = None
    """For a log of several agents: the one whose own steps to train on."""
    temperature: Positive = 1.0
    """The temperature at which the checkpoints' Q-values or logits are sampled."""
    envs: Count = 1
    """How many envs are stepped at once in online training."""
    iteration_timesteps: Count | None = None
    """The least number of steps between two reports. By default one update of PPO, or else 1,000."""

    @property
    def is_online(self) -> bool:
        """Whether it trains on the env, with Stable-Baselines3."""
        return self.algorithm in get_args(OnlineAlgorithm)

    @property
    def needs_one_agent(self) -> bool:
        """Whether its dataset must be that of one agent. A `function` may take the episodes of several."""
        return self.algorithm == "offline_dqn" or self.agent is not None

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        algorithm, hyperparameters = data.get("algorithm"), data.get("hyperparameters")
        if (algorithm is None) == (data.get("function") is None):
            yield ("algorithm",), f"give either this or `function`. ({', '.join(get_args(Algorithm))})"
        if algorithm in get_args(OnlineAlgorithm) and data.get("dataset") is not None:
            yield ("dataset",), f"{algorithm} trains on the env. To train on a dataset, use offline_dqn."
        if algorithm in get_args(OnlineAlgorithm) and data.get("agent") is not None:
            yield ("agent",), f"it is for training on a dataset, and {algorithm} trains on the env."
        if algorithm in ("sac", "td3") and data.get("temperature", 1) != 1:
            yield ("temperature",), f"it has no effect on {algorithm}, whose actions are continuous."
        timesteps, checkpoints = data.get("timesteps"), data.get("checkpoints")
        if isinstance(timesteps, int) and isinstance(checkpoints, int) and 0 < timesteps < checkpoints:
            yield ("checkpoints",), f"{checkpoints} is more than `timesteps`, {timesteps}."
        if hyperparameters and isinstance(hyperparameters, Mapping):
            for path, words in _hyperparameter_problems(algorithm, hyperparameters):
                yield ("hyperparameters", *path), words


def sb3_class(algorithm: str) -> Any:
    import stable_baselines3

    return getattr(stable_baselines3, algorithm.upper())


def _hyperparameter_problems(algorithm: Any, given: Mapping[str, Any]) -> Iterator[Problem]:
    if algorithm == "offline_dqn":
        yield from _problems_as(OfflineDqnConfig, given)
    elif algorithm in get_args(OnlineAlgorithm):
        trainer = sb3_class(algorithm)
        yield from _keyword_problems(trainer, given, _SET_BY_RLEVAL)
        policy = given.get("policy", "MlpPolicy")
        if isinstance(policy, str) and policy not in trainer.policy_aliases:
            yield ("policy",), not_allowed(policy, trainer.policy_aliases)
        elif isinstance(policy, str) and isinstance(given.get("policy_kwargs"), Mapping):
            for path, words in _network_problems(trainer.policy_aliases[policy], given["policy_kwargs"]):
                yield ("policy_kwargs", *path), words


def _network_problems(policy: Any, given: Mapping[str, Any]) -> Iterator[Problem]:
    from torch.nn.modules import activation

    yield from _keyword_problems(policy, given, _SET_BY_SB3)
    name = given.get("activation_fn")
    if isinstance(name, str) and name not in activation.__all__:
        yield ("activation_fn",), f"torch.nn has no activation {name!r}.{nearest(name, activation.__all__)}"


def _keyword_problems(function: Any, given: Mapping[str, Any], taken: tuple[str, ...]) -> Iterator[Problem]:
    allowed = {name: each for name, each in fields.keywords_of(function).items() if name not in taken}
    yield from unknown_keys(given, allowed)
    for name, value in given.items():
        if name in allowed and not callable(value):
            kind = _BY_NAME.get(name) or _BY_ANNOTATION.get(allowed[name].annotation, Any)
            yield from (((name, *path), words) for path, words in _problems_as(kind, value))


def _problems_as(kind: Any, value: Any) -> list[Problem]:
    try:
        TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        return problems_of(error)
    return []
