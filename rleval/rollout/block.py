"""Playing one block: consecutive episodes side by side, with one policy call per step."""

from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import assert_never

import numpy as np

from rleval.config.fields import Unit
from rleval.datasets.episode import MAY_BE_LEFT_OUT, Episode
from rleval.datasets.paging.bundles import Bundle
from rleval.datasets.paging.page_store import PageStore
from rleval.envs.games import Game
from rleval.envs.layers import Env, measured_limit
from rleval.envs.making import DEFAULT_CAP, EnvFacts, EnvMaker, VectorEnv
from rleval.errors import InputError, RlevalError
from rleval.rollout.checks.env_checks import EnvChecks
from rleval.rollout.checks.findings import Cause, Finding
from rleval.rollout.checks.policy_checks import CheckedActor
from rleval.rollout.checks.reset_options import warn_of_idle_options
from rleval.rollout.failures import IF_SHARED, failure, timing, timing_replay
from rleval.rollout.job import Job
from rleval.rollout.lockstep import LockStep
from rleval.rollout.multiagent.playing import Games
from rleval.rollout.vector.native import Round
from rleval.runtime.garbage import seldom_collected
from rleval.runtime.threads import one_thread
from rleval.workers.watchdog import Watchdog

_SEEDS_BY_TURNS, _SEEDS_IN_PARALLEL, _MOST_GAME_ENVS = 2, 6, 32


@dataclass(frozen=True)
class Block:
    episodes: list[Episode] | Bundle
    """From a worker they come in a bundle."""
    facts: EnvFacts
    start: bytes | None
    """The first observation, where all the episodes have the same."""
    findings: list[Finding] = field(default_factory=list)
    hooks_changed: bool = False
    """Whether a worker's copies of the hooks gathered state that `on_result` will not see."""
    games: list[int] | None = None
    """How many of the episodes each seed has, where that may be more than one."""

    def opened(self) -> list[Episode]:
        return self.episodes.opened() if isinstance(self.episodes, Bundle) else self.episodes

    def towards(self, missing: int, unit: Unit) -> tuple[list[Episode] | Bundle, int]:
        """The first of its episodes that make up what is missing, or all, and their amount.

        The games of one seed stay together.
        """
        episodes = self.episodes
        ends = np.cumsum(self.games) if self.games else np.arange(1, len(episodes) + 1)
        match unit:
            case "episodes":
                reached = np.arange(1, len(ends) + 1)
            case "timesteps":
                lengths = episodes.lengths if isinstance(episodes, Bundle) else list(map(len, episodes))
                reached = np.cumsum(lengths)[ends - 1]
            case _:
                assert_never(unit)
        last = min(int(np.searchsorted(reached, missing)), len(ends) - 1)
        return episodes if last == len(ends) - 1 else self.opened()[: ends[last]], int(reached[last])


def play_block(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None = None) -> Block:
    """Play episodes `first`, `first + 1`, ... on new envs, so that no block depends on an earlier one."""
    with one_thread(), seldom_collected():
        if job.scenarios:
            return _play_scenario(job, first, seeds, watchdog)
        return (_play_native if job.make_env.is_native else _play_lockstep)(job, first, seeds, watchdog)


def _play_scenario(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None) -> Block:
    block = _play_lockstep(replace(job, keep=MAY_BE_LEFT_OUT), first, seeds, watchdog)
    if first in job.episodes:
        timer = partial(timing_replay, watchdog, first, seeds[0])
        warn_of_idle_options(job.make_env, block.opened()[0], timer, is_whole=job.cap is None)
    return replace(block, episodes=[episode.keeping(job.keep) for episode in block.opened()])


def _play_lockstep(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None) -> Block:
    with ExitStack() as stack:
        envs = _new_envs(job, first, seeds, stack, watchdog)
        facts = job.make_env.facts_of(envs[0])
        player = _player(job, envs, facts, range(first, first + len(seeds)), watchdog)
        page_store, numbers, opening = PageStore(), [], list[Episode]()
        for index, episode in player.play(enumerate(seeds, start=first)):
            opening += [episode] if index == job.episodes.start and not opening else []
            page_store.append(episode.keeping(job.keep))
            numbers.append(index)
        numbered = sorted(zip(numbers, page_store.episodes(), strict=True), key=lambda pair: pair[0])
        episodes = [episode for _, episode in numbered]
        games = list(Counter(sorted(numbers)).values()) if facts.agents else None
        timer = partial(timing_replay, watchdog, first, seeds[0])
        block = Block(episodes, facts, player.start, player.findings(timer), games=games)
        if first != job.episodes.start:
            return block
        name = type(envs[0].unwrapped).__name__ if "<" in job.make_env.name else job.make_env.name
        checks = EnvChecks(job.make_env, name, [*opening, *episodes[1:]], timer)
        steps = job.step_budget or len(job.episodes) * sum(map(len, episodes)) / len(episodes)
        findings = checks.of_wrappers(envs[0])
        differs = not findings and not checks.repeats(envs, steps)
        if not (findings or differs) and block.start is not None and len(job.episodes) > 1:
            findings = checks.of_fixed_starts(envs[-1])
        with timer():
            facts = replace(facts, time_limit=measured_limit(envs[-1]))
    if differs:
        findings = checks.cause(side_by_side=len(envs) > 1, has_hooks=job.hooks.watch_episodes)
    return replace(block, facts=facts, findings=[*findings, *block.findings])


def _player(
    job: Job, envs: list[Env], facts: EnvFacts, episodes: range, watchdog: Watchdog | None
) -> LockStep | Games:
    cap = job.cap or (None if facts.time_limit else DEFAULT_CAP)
    if games := [env for env in envs if isinstance(env, Game)]:
        return Games(job, job.kind_of_actor(episodes), games, cap, watchdog)
    return LockStep(job, job.actor(facts, episodes), envs, cap, watchdog)


def _new_envs(
    job: Job, first: int, seeds: list[int], stack: ExitStack, watchdog: Watchdog | None
) -> list[Env]:
    envs: list[Env] = []
    for index, seed in enumerate(seeds[: job.envs], start=first):
        if envs[1:] and not job.has_stated_envs and len(envs) >= _enough(envs[0], len(seeds)):
            break
        with timing(watchdog, index, seed, 0):
            try:
                envs.append(stack.enter_context(job.make_env()))
            except InputError:
                raise
            except RlevalError as error:  # With its episode named, it is retried as a failed step is.
                raise failure(index, seed, "before the reset", error, IF_SHARED * bool(envs)) from error
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise InputError(f"{job.make_env.name} returns the same env each time. It must make a new one.")
    return envs


def _enough(env: Env, seeds: int) -> float:
    """To make a PettingZoo env may take as long as to play it. A parallel one fills a batch sooner."""
    if not isinstance(env, Game):
        return seeds
    return min(seeds / (_SEEDS_BY_TURNS if env.has_turns else _SEEDS_IN_PARALLEL), _MOST_GAME_ENVS)


def _play_native(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None) -> Block:
    """Round after round, each with the seed of its first episode."""
    page_store, steps, starts = PageStore(), 0, set[bytes | None]()
    findings: list[Finding] = []
    for start in range(0, len(seeds), job.envs):
        index, seed = first + start, seeds[start]
        with timing(watchdog, index, seed, 0):
            env, facts = job.make_env.vector(min(job.envs, len(seeds) - start), seed)
        with closing(env):
            actor = job.actor(facts, range(index, index + env.num_envs))
            playing = Round(job, actor, env, facts, index, seed)
            for episode in playing.play(watchdog):
                page_store.append(episode.keeping(job.keep))
                steps += len(episode)
            starts.add(playing.start)
            timer = partial(timing_replay, watchdog, index, seed)
            if index == job.episodes.start:
                with timer():
                    findings += _of_vector_env(job.make_env, playing, env.num_envs)
            if isinstance(actor, CheckedActor):
                findings += actor.findings(timer)
        if job.step_budget and steps >= job.step_budget:
            break
    return Block(page_store.episodes(), facts, starts.pop() if len(starts) == 1 else None, findings)


def _of_vector_env(make_env: EnvMaker, played: Round, count: int) -> list[Finding]:
    repeats = played.repeats()
    if played.shares_rng():
        raise InputError(
            f"The vector env of {make_env.name} gives all its sub-envs the same luck, so their episodes are "
            "not independent and every interval would be too narrow. Each must draw its own random numbers "
            "from the seed."
        )
    with ExitStack() as stack:

        def new() -> VectorEnv | None:
            return None if repeats else stack.enter_context(closing(make_env.vector(count)[0]))

        if not repeats and not played.repeats(new()):
            return [Finding(Cause.IGNORES_SEED, make_env.name)]
        if played.varies and played.repeats(new(), reseeded=True):
            return [Finding(Cause.SAME_ROUNDS, make_env.name)]
    return [] if repeats else [Finding(Cause.CARRIES_OVER, make_env.name)]
