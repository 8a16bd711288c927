"""DQN from a fixed dataset, with double Q targets and an optional CQL penalty (Kumar et al., 2020)."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from rleval import spaces
from rleval.config import OfflineDqnConfig
from rleval.datasets import Dataset, Episode
from rleval.datasets.fitting import fitted
from rleval.datasets.recoding import vector_columns
from rleval.envs.making import EnvMaker
from rleval.errors import InputError, RlevalError
from rleval.policies import q_network
from rleval.policies.checkpoints import Checkpoint
from rleval.policies.q_network import QNetwork
from rleval.runtime import progress
from rleval.runtime.threads import one_thread
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array
from rleval.training.context import TrainingContext

_MOST_ACTIONS = 100_000


class Transitions(NamedTuple):
    features: torch.Tensor
    allowed: torch.Tensor
    actions: torch.Tensor
    rewards: torch.Tensor
    next_features: torch.Tensor
    next_allowed: torch.Tensor
    continues: torch.Tensor
    """0 after termination. A truncated episode would have gone on, so it is bootstrapped."""


def train(context: TrainingContext) -> list[Checkpoint]:
    settings = OfflineDqnConfig(**context.config.hyperparameters)
    gamma = context.gamma if settings.gamma is None else settings.gamma
    dataset, observed, acted = _with_spaces(context)
    data = _transitions(dataset, observed, acted)
    generator = torch.Generator().manual_seed(context.seed)
    due, checkpoints = context.checkpoint_steps, []
    with one_thread(), torch.enable_grad():
        network = QNetwork(observed, acted, settings.hidden)
        _initialise(network, data.features, generator)
        target = copy.deepcopy(network)
        optimiser = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
        for step in range(1, context.config.timesteps + 1):
            rows = torch.randint(len(data.actions), (settings.batch_size,), generator=generator)
            batch = Transitions(*(column[rows] for column in data))
            loss = _loss(network, target, batch, gamma, settings.conservative)
            if not loss.isfinite():
                raise RlevalError(
                    f"offline_dqn diverged at step {step}. Lower `learning_rate`, or scale the rewards."
                )
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            if step % settings.target_update_interval == 0:
                target.load_state_dict(network.state_dict())
            if step in due:
                path = context.path_at(step, ".pt")
                fingerprints = {episode.fingerprint for episode in dataset.with_unfinished}
                q_network.save(network, path, fingerprints, vector_columns(dataset))
                checkpoints.append(context.checkpoint(path, step))
            progress.report(step, context.config.timesteps, "timesteps")
    return checkpoints


def _loss(
    network: QNetwork, target: QNetwork, batch: Transitions, gamma: float, conservative: float
) -> torch.Tensor:
    """(Q(s, a) - r - gamma Q'(s', argmax Q(s')))^2 / 2 + conservative (logsumexp Q(s) - Q(s, a))

    The error is squared in full: a Huber loss would treat the rare terminal steps as outliers.
    """
    with torch.no_grad():
        allowed_next = network(batch.next_features).masked_fill(~batch.next_allowed, -torch.inf)
        best = allowed_next.argmax(1, keepdim=True)
        wanted = batch.rewards + gamma * batch.continues * target(batch.next_features).gather(1, best)[:, 0]
    values = network(batch.features)
    taken = values.gather(1, batch.actions[:, None])[:, 0]
    loss = torch.nn.functional.mse_loss(taken, wanted) / 2
    if conservative:
        penalty = values.masked_fill(~batch.allowed, -torch.inf).logsumexp(1) - taken
        loss = loss + conservative * penalty.mean()
    return loss


def _initialise(network: QNetwork, features: torch.Tensor, generator: torch.Generator) -> None:
    for weight, bias in zip(network.weights, network.biases, strict=True):
        bound = max(weight.shape[1], 1) ** -0.5  # As torch.nn.Linear does.
        for parameter in (weight, bias):
            torch.nn.init.uniform_(parameter, -bound, bound, generator=generator)
    if features.numel():  # A bandit may have no context.
        is_indicator = ((features == 0) | (features == 1)).all(0)
        spread = features.std(0, correction=0)
        network.centre = torch.where(is_indicator, 0.0, features.mean(0))
        network.spread = torch.where(is_indicator | (spread < 1e-6), 1.0, spread)


def _with_spaces(context: TrainingContext) -> tuple[Dataset, Space, "Discrete[Any]"]:
    """A foreign log takes the env's spaces or, with no env, the plainest ones that hold it."""
    dataset = context.dataset
    if dataset is None or not dataset.with_unfinished:
        raise InputError("offline_dqn needs a dataset with at least one step.")
    if context.env is not None:
        facts = (
            EnvMaker(context.env, whole_games=False).facts(may_step=False).for_log_of(dataset.origin.agent)
        )
        dataset = fitted(dataset, facts.observation_space, facts.action_space)
    actions = np.concatenate([episode.actions for episode in dataset.with_unfinished])
    observed = dataset.with_unfinished[0].observations
    if dataset.observation_space is None:
        if not isinstance(observed, np.ndarray):
            raise InputError("The log has nested observations and names no space for them. Set `env`.")
        dataset = fitted(dataset, Box(-np.inf, np.inf, observed.shape[1:], np.float32), None)
    if (
        dataset.action_space is None
        and actions[0].size == 1
        and not (actions.astype(float) % 1).any()
        and 0 <= actions.min() <= actions.max() < _MOST_ACTIONS
    ):
        dataset = fitted(dataset, None, Discrete(int(actions.max()) + 1))
    if not isinstance(dataset.action_space, Discrete):
        found = dataset.action_space or "actions that are not single whole numbers from 0 up"
        raise InputError(f"offline_dqn needs Discrete actions, but the dataset has {found}.")
    assert dataset.observation_space is not None
    return dataset, dataset.observation_space, dataset.action_space


def _transitions(dataset: Dataset, observed: Space, acted: "Discrete[Any]") -> Transitions:
    has_last = dataset.origin.final_observations
    parts = [_of_episode(episode, observed, acted, has_last) for episode in dataset.with_unfinished]
    data = Transitions(*(torch.from_numpy(np.concatenate(column)) for column in zip(*parts, strict=True)))
    if not len(data.actions):
        raise InputError("The dataset has no step whose next observation is known.")
    return data


def _of_episode(
    episode: Episode, observed: Space, acted: "Discrete[Any]", has_last: bool
) -> tuple[Array, ...]:
    features = spaces.features(observed, episode.observations)
    allowed = np.ones((len(episode) + 1, int(acted.n)), bool)
    if episode.action_masks is not None:
        allowed[:-1] = episode.action_masks
    continues = np.ones(len(episode), np.float32)
    continues[-1] = not episode.terminated
    actions, rewards = (episode.actions - acted.start).astype(np.int64), episode.rewards.astype(np.float32)
    columns = features[:-1], allowed[:-1], actions, rewards, features[1:], allowed[1:], continues
    knows_next = episode.terminated or (has_last and episode.action_masks is None)
    return tuple(trees.take(columns, slice(None if knows_next else -1)))
