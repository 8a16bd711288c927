"""From a duration to blocks, and from the blocks to a dataset."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from typing import assert_never

import numpy as np

from rleval.config.metrics import Measuring
from rleval.config.playing import Collection, Evaluation
from rleval.datasets import Behaviour, Dataset, Episode, Origin, runs
from rleval.datasets.copies import are_copies
from rleval.datasets.episode import MAY_BE_LEFT_OUT
from rleval.datasets.heads import seeds_of
from rleval.datasets.origin import Luck
from rleval.datasets.paging.bundles import Bundle, Gathering
from rleval.envs.making import DEFAULT_CAP, EnvMaker
from rleval.errors import InputError
from rleval.metrics.columns import COLUMNS
from rleval.metrics.result import EvaluationResult, measured
from rleval.policies.policy import Policy
from rleval.policies.trained_env import env_for
from rleval.rollout.block import Block
from rleval.rollout.checks.findings import Cause, Finding
from rleval.rollout.finished import FinishedBlocks
from rleval.rollout.hooks import Hooks
from rleval.rollout.job import Job
from rleval.rollout.layout import layout_of, named_scenarios
from rleval.rollout.multiagent.lineup import Lineup, with_loaded_opponents
from rleval.rollout.scheduling import BlockPlan, play_blocks
from rleval.rollout.seeds import NoiseKey, noise_keys, own_noise, reset_seeds
from rleval.runtime import notices, progress
from rleval.workers.shared import Workers, shared_workers

_TOO_MANY_FOR_CHANCE = 10


def play(
    policy: Policy,
    settings: Collection | Evaluation,
    hooks: Hooks | None = None,
    first: int = 0,
    cap: int | None = None,
    measuring: Measuring | None = None,
) -> Dataset:
    """Play episodes `first`, `first + 1`, ... until the duration is reached, each for at most `cap` steps.

    Against opponents those are the numbers of seeds, and each has a game for each opponent and seat.
    Where the first block shows that episodes affect each other, they are all played again one at a time.
    Workers reduce the metrics of `measuring`, for `measured(..., as_played=True)`.
    """
    settings = with_loaded_opponents(settings).model_copy(update={"env": env_for(policy, settings.env)})
    if isinstance(settings, Evaluation) and settings.scenarios == []:
        return Dataset([])
    note = getattr(policy.model, "sampling_note", None)
    if note and settings.mode == "sample" and policy.temperature == 1:
        notices.warn(note)
    hooks = hooks or Hooks(())
    tally = hooks.state()
    with shared_workers(settings) as workers:
        played = _played(workers, policy, settings, hooks, first, cap, measuring)
        if isinstance(played, Dataset):
            return played
        if memory := [each for each in played if each.cause is Cause.MEMORY]:
            raise InputError(
                f"{memory[0]} Side by side, episodes would get each other's memories. If it clears its "
                "memory itself when an episode starts, or a hook does, set `envs_per_worker: 1`."
            )
        if hooks.state() != tally:
            raise InputError(
                f"{played[0]} Set `envs_per_worker: 1`. rleval cannot start again by itself, since a hook "
                "that keeps a tally of its own would count episodes twice."
            )
        for finding in played:
            if finding.mixes_episodes:
                notices.warn(f"{finding} Episodes are played one at a time, as with `envs_per_worker: 1`.")
                settings = settings.model_copy(update={"envs_per_worker": 1})
            else:
                notices.warn(
                    f"The env {finding.name} keeps state from one episode to the next, so each is played on "
                    "a new instance."
                )
        alone = _played(workers, policy, settings, hooks, first, cap, measuring, played)
    assert isinstance(alone, Dataset)
    return alone


def played_and_measured(policy: Policy, settings: Evaluation, hooks: Hooks) -> EvaluationResult:
    return measured(play(policy, settings, hooks, measuring=settings), settings, as_played=True)


def _played(
    workers: Workers,
    policy: Policy,
    settings: Collection | Evaluation,
    hooks: Hooks,
    first: int,
    cap: int | None,
    measuring: Measuring | None,
    told: Sequence[Finding] = (),
) -> Dataset | list[Finding]:
    """The episodes, or why they must be played again: one at a time, or each on a new env."""
    match settings.unit:
        case "episodes":
            end, step_budget = first + settings.duration, None
        case "timesteps":
            end, step_budget = sys.maxsize, settings.duration
        case _:
            assert_never(settings.unit)
    layout, (given, noise) = layout_of(settings), _chosen(settings)
    job = Job(
        policy=policy,
        make_env=EnvMaker(settings.env),
        hooks=hooks,
        mode=settings.mode,
        epsilon=settings.epsilon,
        seed=settings.seed,
        envs=min(layout.envs, layout.block_size),
        episodes=range(first, end),
        step_budget=step_budget,
        timeout=settings.episode_timeout,
        keep=tuple(settings.keep) if isinstance(settings, Evaluation) else MAY_BE_LEFT_OUT,
        noise=noise,
        cap=cap,
        scenarios=named_scenarios(settings),
        lineup=Lineup.of(settings),
        has_stated_envs=settings.envs_per_worker is not None,
        renews_envs=any(each.cause is Cause.CARRIES_OVER for each in told),
    )
    gathered, done, starts = Gathering(), 0, set[bytes | None]()
    checked: Block | None = None
    are_measured = True
    progress.report(done, settings.duration, settings.unit)
    plans, finished = _plans(job, given, layout.block_size), FinishedBlocks.of(policy, settings)
    with closing(play_blocks(workers, job, plans, settings.retries, finished, measuring)) as blocks:
        for block in blocks:
            mixing = [each for each in block.findings if each.mixes_episodes]
            if mixing and min(job.envs, len(block.episodes)) > 1 and not told:
                return mixing
            stale = [each for each in block.findings if each.cause is Cause.CARRIES_OVER]
            if stale and block.facts.agents and not (told or hooks.result):
                return stale
            _warn_of(block, told)
            checked = checked or Block([], block.facts, None, block.findings)
            starts.add(block.start)
            if isinstance(block.episodes, Bundle) and block.episodes.known.get(COLUMNS) is None:
                are_measured = False
            wanted, amount = block.towards(settings.duration - done, settings.unit)
            gathered.add(wanted)
            done += amount
            progress.report(min(done, settings.duration), settings.duration, settings.unit)
            if done >= settings.duration:
                break
    assert checked is not None
    if not are_measured:  # A metric's tally may also have reached the blocks in which it did not change.
        gathered.forget(COLUMNS)
    episodes, facts = gathered.episodes(), checked.facts
    origin = Origin(
        env=settings.env.model_dump(mode="json"),
        env_made=facts.made,
        max_episode_steps=_time_limit(episodes, facts.time_limit, job.make_env.name),
        behaviour=Behaviour(
            policy=policy.name, mode=settings.mode, epsilon=settings.epsilon, temperature=policy.temperature
        ),
        seed=settings.seed,
        agents=job.lineup.seating(facts.agents) if facts.agents else None,
        opponents=job.lineup.fingerprints(),
        luck=_randomness(episodes, checked.findings, start_alike=len(starts) == 1 and None not in starts),
    )
    return Dataset(
        episodes, observation_space=facts.observation_space, action_space=facts.action_space, origin=origin
    )


def _warn_of(block: Block, told: Sequence[Finding]) -> None:
    for finding in block.findings:
        if finding not in told:
            notices.warn(str(finding))
    if block.hooks_changed:
        notices.warn(
            "A hook changed its own attributes or a global on a worker, where `on_result` cannot see them. "
            "Put the numbers into `episode.metrics`, and read them from `result.episodes`."
        )


def _time_limit(episodes: Sequence[Episode], stated: int | None, env: str) -> int | None:
    lengths = runs.lengths(episodes)
    if stated is not None:
        return stated if lengths.max() <= stated else None
    capped = sum(
        not episodes[number].terminated for number in np.flatnonzero(lengths == DEFAULT_CAP).tolist()
    )
    if capped:
        notices.warn(
            f"{capped} of {len(episodes)} episodes were cut at the default cap of {DEFAULT_CAP} steps, since "
            f"{env} has no time limit. Set `max_episode_steps`."
        )
    return DEFAULT_CAP if capped else None


def _randomness(episodes: Sequence[Episode], findings: list[Finding], *, start_alike: bool) -> Luck:
    if any(each.repeats_episodes for each in findings):
        return "repeated"
    if not start_alike:
        return "seeded"
    seeds = set(seeds_of(episodes)) if episodes[0].opponent else episodes
    return "none" if len(seeds) >= _TOO_MANY_FOR_CHANCE and are_copies(episodes) else "seeded"


def _chosen(settings: Collection | Evaluation) -> tuple[list[int], list[NoiseKey]]:
    """The reset seeds and the action noise of the episodes that the user named, if any."""
    if not isinstance(settings, Evaluation) or not settings.seeds:
        return [], []
    are_named = bool(named_scenarios(settings))
    keys = list(map(own_noise, settings.seeds)) if are_named else noise_keys(settings.seed, settings.seeds)
    if settings.scenarios:
        keys = [each.noise or key for each, key in zip(settings.scenarios, keys, strict=True)]
    opponent_mode = settings.agents and settings.agents.opponent_mode
    is_random = "sample" in (settings.mode, opponent_mode) or settings.epsilon > 0
    if not is_random and any(each.noise for each in settings.scenarios or ()):
        notices.warn(
            "These scenarios had their actions drawn, and are now played greedily, so only their starts are "
            "the same. For the very episodes, pass their `mode` and `epsilon`."
        )
    games = [(each.seat, each.opponent) for each in settings.scenarios or ()]
    distinct = set(zip_longest(settings.seeds, keys if is_random else (), games))
    if len(distinct) < len(keys) and not are_named:
        notices.warn(
            f"`{'scenarios' if settings.scenarios else 'seeds'}` repeats a seed. "
            f"{'Those' if is_random else 'Greedy'} episodes then repeat too, and the intervals are too "
            "narrow."
        )
    return settings.seeds, keys


def _plans(job: Job, given: list[int], size: int) -> Iterator[BlockPlan]:
    for first in job.episodes[::size]:
        stop = min(first + size, job.episodes.stop)
        yield first, given[first:stop] if given else reset_seeds(job.seed, range(first, stop))
