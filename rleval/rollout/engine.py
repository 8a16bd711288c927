"""From a duration to blocks, and from the blocks to a dataset."""

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import assert_never

from rleval import notices, progress
from rleval.config.playing import Collection, Evaluation
from rleval.datasets import Behaviour, Dataset, Origin
from rleval.datasets.amounts import amount_of
from rleval.datasets.episode import MAY_BE_LEFT_OUT
from rleval.datasets.shelf import Shelf
from rleval.policies.policy import Policy
from rleval.policies.trained_env import env_for
from rleval.rollout.block import Block, Job
from rleval.rollout.envs import DEFAULT_CAP, EnvMaker
from rleval.rollout.finished import FinishedBlocks
from rleval.rollout.layout import layout_of
from rleval.rollout.recording import Hooks
from rleval.rollout.seeds import reset_seeds
from rleval.rollout.workers import BlockPlan, shared_workers


def play(
    policy: Policy, settings: Collection | Evaluation, hooks: Hooks | None = None, first: int = 0
) -> Dataset:
    """Play episodes `first`, `first + 1`, ... until the duration is reached."""
    match settings.unit:
        case "episodes":
            end, step_budget, ahead = first + settings.duration, None, 2
        case "timesteps":
            end, step_budget, ahead = sys.maxsize, settings.duration, 1
        case _:
            assert_never(settings.unit)
    settings = settings.model_copy(update={"env": env_for(policy, settings.env)})
    note = getattr(policy.model, "sampling_note", None)
    if note and settings.mode == "sample" and policy.temperature == 1:
        notices.warn(note)
    layout = layout_of(settings)
    job = Job(
        policy=policy,
        make_env=EnvMaker(settings.env),
        hooks=hooks or Hooks(()),
        mode=settings.mode,
        epsilon=settings.epsilon,
        seed=settings.seed,
        envs=layout.envs,
        step_budget=step_budget,
        timeout=settings.episode_timeout,
        keep=tuple(settings.keep) if isinstance(settings, Evaluation) else MAY_BE_LEFT_OUT,
    )
    shelf = Shelf()
    done = 0
    progress.report(done, settings.duration, settings.unit)
    plans, finished = _plans(settings, first, end, layout.block_size), FinishedBlocks.of(policy, settings)
    with (
        shared_workers(settings) as workers,
        closing(workers.play(job, plans, ahead, settings.retries, finished)) as blocks,
    ):
        for block in blocks:
            _warn_of(block, job)
            for episode in block.episodes:
                if done < settings.duration:
                    shelf.append(episode)
                    done += amount_of(episode, settings.unit)
            progress.report(min(done, settings.duration), settings.duration, settings.unit)
            if done >= settings.duration:
                break
    episodes, facts = shelf.episodes(), block.facts
    capped = sum(len(episode) == DEFAULT_CAP and not episode.terminated for episode in episodes)
    if capped and facts.time_limit is None:
        notices.warn(
            f"{capped} of {len(episodes)} episodes were cut at the default cap of {DEFAULT_CAP} steps, since "
            f"{job.make_env.name} has no time limit. Set `max_episode_steps`."
        )
    origin = Origin(
        env=settings.env.model_dump(mode="json"),
        max_episode_steps=facts.time_limit or (DEFAULT_CAP if capped else None),
        behaviour=Behaviour(
            policy=policy.name, mode=settings.mode, epsilon=settings.epsilon, temperature=policy.temperature
        ),
        seed=settings.seed,
    )
    return Dataset(
        episodes, observation_space=facts.observation_space, action_space=facts.action_space, origin=origin
    )


def _warn_of(block: Block, job: Job) -> None:
    if block.ignores_seed:
        notices.warn(
            f"The env {job.make_env.name} ignores its seed: the same seed and actions gave another "
            "episode. Results will not repeat, and policies do not meet the same episodes. Call "
            "super().reset(seed=seed), draw from self.np_random, and keep no state between episodes."
        )
    if block.policy_varies:
        notices.warn(
            f"The policy {job.policy.name} gave other actions for the same observations. Results will not "
            "repeat, and the logged probabilities are wrong. Each block on a worker gets a new copy of it, "
            "which may draw the same numbers again and make the intervals too narrow. To be random, give "
            "probabilities; to remember, use `initial_state`."
        )
    if block.hooks_changed:
        notices.warn(
            "A hook changed its own attributes or a global on a worker, where `on_result` cannot see them. "
            "Put the numbers into `episode.metrics`, and read them from `result.episodes`."
        )


def _plans(settings: Collection | Evaluation, start: int, end: int, size: int) -> Iterator[BlockPlan]:
    given = settings.seeds if isinstance(settings, Evaluation) else None
    if given and settings.mode == "greedy" and len(set(given)) < len(given):
        notices.warn(
            "`seeds` repeats a seed. Greedy episodes then repeat too, and the intervals are too narrow."
        )
    for first in range(start, end, size):
        stop = min(first + size, end)
        yield first, given[first:stop] if given else reset_seeds(settings.seed, range(first, stop))
