"""Playing one block: consecutive episodes side by side, with one policy call per step."""

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import numpy as np

from rleval import trees
from rleval.config.fields import Mode
from rleval.datasets.episode import MAY_BE_LEFT_OUT, Episode
from rleval.datasets.shelf import Shelf
from rleval.errors import InputError, RlevalError
from rleval.policies.distributions import Distribution
from rleval.policies.policy import Actor, Policy
from rleval.rollout.envs import DEFAULT_CAP, Env, EnvFacts, EnvMaker, facts_of
from rleval.rollout.failures import charging, charging_anew, failure
from rleval.rollout.lockstep import LockStep
from rleval.rollout.native import Round
from rleval.rollout.recording import Hooks
from rleval.rollout.replay import repeats
from rleval.rollout.seeds import NO_NOISE
from rleval.rollout.watchdog import Watchdog
from rleval.threads import one_thread
from rleval.trees import Array

_STEPS_ASKED_AGAIN = 16


@dataclass(frozen=True)
class Job:
    """What all the blocks of one evaluation share."""

    policy: Policy
    make_env: EnvMaker
    hooks: Hooks
    mode: Mode
    epsilon: float
    seed: int
    envs: int
    step_budget: int | None
    """No episode is started once the block has taken this many steps."""
    timeout: float | None
    """The seconds that an episode may take."""
    keep: tuple[str, ...] = MAY_BE_LEFT_OUT


@dataclass(frozen=True)
class Block:
    episodes: list[Episode]
    facts: EnvFacts
    ignores_seed: bool
    policy_varies: bool = False
    hooks_changed: bool = False
    """Whether a worker's copies of the hooks gathered state that `on_result` will not see."""


def play_block(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None = None) -> Block:
    """Play episodes `first`, `first + 1`, ... on new envs, so that no block depends on an earlier one."""
    with one_thread():
        return (_play_native if job.make_env.is_native else _play_lockstep)(job, first, seeds, watchdog)


def _play_lockstep(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None) -> Block:
    with ExitStack() as stack:
        envs: list[Env] = []
        for index, seed in enumerate(seeds[: job.envs], start=first):
            with charging(watchdog, index, seed, 0):
                try:
                    envs.append(stack.enter_context(job.make_env()))
                except InputError:
                    raise
                except RlevalError as error:  # With its episode named, it is retried as a failed step is.
                    raise failure(index, seed, "before the reset", error) from error
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise InputError(f"{job.make_env.name} returns the same env each time. It must make a new one.")
        facts = facts_of(envs[0])
        job.policy.check_fit(facts.observation_space, facts.action_space, "env")
        actor = Actor(job.policy, facts.action_space, job.mode, job.epsilon)
        player = LockStep(job, actor, envs, None if facts.time_limit else DEFAULT_CAP, watchdog)
        shelf, numbers, opening = Shelf(), [], None
        for index, episode in player.play(enumerate(seeds, start=first)):
            opening = episode if index == 0 else opening
            shelf.append(episode.keeping(job.keep))
            numbers.append(index)
        with charging_anew(watchdog, first, seeds[0]):
            ignores_seed = opening is not None and not repeats(envs[-1], opening)
        varies = opening is not None and _varies(job, facts, opening, len(envs), watchdog)
    by_number = dict(zip(numbers, shelf.episodes(), strict=True))
    return Block([by_number[index] for index in sorted(by_number)], facts, ignores_seed, varies)


def _play_native(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None) -> Block:
    """Round after round, each with the seed of its first episode."""
    shelf, steps, ignores_seed, varies = Shelf(), 0, False, False
    for start in range(0, len(seeds), job.envs):
        index, seed = first + start, seeds[start]
        with charging(watchdog, index, seed, 0):
            env, facts = job.make_env.vector(min(job.envs, len(seeds) - start))
        with closing(env):
            job.policy.check_fit(facts.observation_space, facts.action_space, "env")
            playing = Round(job, env, facts, index, seed)
            for row, episode in enumerate(playing.play(watchdog)):
                if index + row == 0:
                    varies = _varies(job, facts, episode, env.num_envs, watchdog)
                shelf.append(episode.keeping(job.keep))
                steps += len(episode)
            if index == 0:
                with charging_anew(watchdog, index, seed):
                    ignores_seed = not playing.repeats()
                    if playing.shares_luck():
                        raise InputError(
                            f"The vector env of {job.make_env.name} gives all its sub-envs the same luck, so "
                            "their episodes are not independent and every interval would be too narrow. "
                            "Each must draw its own random numbers from the seed."
                        )
        if job.step_budget and steps >= job.step_budget:
            break
    return Block(shelf.episodes(), facts, ignores_seed, varies)


def _varies(job: Job, facts: EnvFacts, episode: Episode, envs: int, watchdog: Watchdog | None) -> bool:
    """Whether a policy that gives only actions gives others when it is asked again about the same steps."""
    if job.policy.output != "actions" or not episode.has("observations"):
        return False
    actor = Actor(job.policy, facts.action_space, "greedy")

    def asked(steps: Array) -> Distribution:
        masks = None if episode.action_masks is None else episode.action_masks[steps]
        with charging_anew(watchdog, 0, episode.seed or 0):
            return actor(trees.take(episode.observations, steps), actor.initial_states(len(steps)), masks)[0]

    with suppress(Exception):  # It did not fail in play.
        for start in range(0, _STEPS_ASKED_AGAIN, envs):
            steps = np.arange(start, start + envs) % len(episode)
            actions = asked(steps).sample(NO_NOISE).copy()
            if asked(steps).likelihood(actions).logp.any():
                return True
    return False
