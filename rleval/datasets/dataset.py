"""A set of episodes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import pandas as pd

from rleval.datasets import agents, heads, infos, parquet, runs
from rleval.datasets.digests import Digest, Stored, encoded_infos
from rleval.datasets.episode import Episode, Info, LeftOut
from rleval.datasets.origin import Origin
from rleval.datasets.paging.bundles import Bundles
from rleval.datasets.paging.packed import PackedEpisodes
from rleval.datasets.paging.page_store import PageStore
from rleval.errors import InputError
from rleval.runtime import files
from rleval.spaces import Space
from rleval.usercode import references

_HOW_PLAYED = {"env", "env_made", "max_episode_steps", "behaviour", "luck", "agents", "opponents"}
_MAX_FRAGMENTS = 0.05


class Dataset:
    """A sequence of complete episodes. Unfinished ones are kept apart, since their returns mean nothing.

    `len`, iteration and indexing cover the complete episodes, and a slice is a dataset.

    Args:
        episodes: The episodes. One that neither terminated nor was truncated counts as unfinished. Those from
            a generator move to a temporary file once they take 64 MB, and are then read-only.
        unfinished: Further episodes to keep apart, such as ones whose first steps are missing.
        observation_space: The Gymnasium space of the observations, if it is known.
        action_space: The Gymnasium space of the actions, if it is known.
        origin: Where the episodes came from.

    Attributes:
        unfinished: The unfinished episodes. Metrics leave them out.
        observation_space: None for a log that names none.
        action_space: None for a log that names none.
        origin: The format, the env, the behaviour policy, and the checks that the log failed.

    Example:
        >>> import rleval
        >>> won = rleval.Episode(observations=[0, 1, 2], actions=[1, 1], rewards=[0, 5], terminated=True)
        >>> begun = rleval.Episode(observations=[0, 1], actions=[1], rewards=[0])
        >>> dataset = rleval.Dataset([won, begun])
        >>> dataset
        Dataset(1 episodes, 2 steps, 1 fragments)
        >>> dataset.episodes["return"].tolist()
        [5.0]
        >>> rleval.read_dataset(dataset.save("saved")).digest == dataset.digest
        True
    """

    stored: Stored | None = None
    """What the manifest said, if it was read from one."""

    def __init__(
        self,
        episodes: Iterable[Episode],
        *,
        unfinished: Iterable[Episode] = (),
        observation_space: Space | None = None,
        action_space: Space | None = None,
        origin: Origin | None = None,
    ) -> None:
        self._complete, begun = _by_ending(episodes)
        self.unfinished = runs.joined(
            begun, unfinished if isinstance(unfinished, Sequence) else [*unfinished]
        )
        self.observation_space = observation_space
        self.action_space = action_space
        self.origin = origin or Origin()

    def __len__(self) -> int:
        return len(self._complete)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self._complete)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Episode | Dataset":
        if isinstance(index, slice):
            return self.changed(episodes=self._complete[index], unfinished=())
        return self._complete[index]

    def __repr__(self) -> str:
        return f"Dataset({len(self)} episodes, {self.steps} steps, {self.fragments} fragments)"

    @property
    def fragments(self) -> int:
        """The number of unfinished episodes."""
        return len(self.unfinished)

    @property
    def steps(self) -> int:
        """The number of steps in the complete episodes."""
        return int(runs.lengths(self._complete).sum())

    @property
    def complete(self) -> Sequence[Episode]:
        """The complete episodes."""
        return self._complete

    @property
    def with_unfinished(self) -> Sequence[Episode]:
        """All the episodes: the complete ones, and then the unfinished."""
        return runs.joined(self._complete, self.unfinished)

    @property
    def episodes(self) -> pd.DataFrame:
        """A row per complete episode. Rows of it can be played again as `evaluate(scenarios=...)`.

        The columns are `return`, `length`, `terminated`, `truncated` and `seed`, with `wrapped_return` where
        a wrapper changed rewards, and `noise_seed` and `noise_index` where rleval sampled the actions.
        Scenarios have their name in `scenario`, and their reset options as JSON in `options`. With several
        agents each has a `return/<agent>`, and a game against an opponent has its `opponent` and `seat`.
        """
        table = heads.table_of(self._complete, self.agents)
        table.attrs["origin"] = self.origin.model_dump(mode="json", include=_HOW_PLAYED)
        return table

    @property
    def agents(self) -> tuple[str, ...]:
        """The names of the env's agents, if the episodes have several. Otherwise none."""
        if self.origin.agents:
            return self.origin.agents.names
        are_games = runs.are_games(self._complete)
        return tuple(dict.fromkeys(name for each in self for name in each.returns or ())) if are_games else ()

    @property
    def info_keys(self) -> list[str]:
        """Every key of the steps' infos, with dots for nesting."""
        kept = (steps for _, steps in runs.infos(self.with_unfinished) if not isinstance(steps, LeftOut))
        filled = (info for steps in kept for info in steps if info)
        return sorted({key for info in filled for key in infos.keys(info)} - set(self.agents))

    @property
    def digest(self) -> str:
        """Identifies the content, infos and probabilities included, however it is stored.

        Episodes may be changed in place, so each use goes through all of them.
        """
        digest = Digest((self.observation_space, self.action_space), self.stored)
        for place, episode in enumerate(self.with_unfinished):
            digest.add(episode, encoded_infos(episode), is_complete=place < len(self))
        return digest.text()

    @property
    def fragment_doubt(self) -> str | None:
        """A warning if over 5% of the episodes, and more than one, are unfinished. Otherwise None.

        Long episodes are the likeliest to be unfinished, so leaving many out biases every mean.
        """
        return doubt_of_fragments(len(self), self.fragments)

    def changed(self, **changes: Any) -> "Dataset":
        """Copy the dataset, sharing its episodes.

        Args:
            **changes: New values for arguments of the constructor.

        Returns:
            The copy.
        """
        kept: dict[str, Any] = {
            name: getattr(self, name)
            for name in ("unfinished", "observation_space", "action_space", "origin")
        }
        kept["episodes"] = self._complete
        made = Dataset(**kept | changes)
        made.stored = self.stored
        return made

    def of_agent(self, name: str | int, *, opponent: str | None = None) -> "Dataset":
        """Take one agent's ordinary log out of episodes of several, with a step for each of its moves.

        Where the policy took that agent in turn with its opponents, these are the games in which it did.

        Args:
            name: The agent.
            opponent: Take only the games against this one.

        Returns:
            A dataset of a single agent, in that agent's spaces.

        Example:
            >>> import numpy as np, rleval
            >>> even = rleval.load_policy(lambda batch: np.zeros((len(batch), 5)), output="logits")
            >>> log = rleval.collect(even, "mpe2.simple_spread_v4:parallel_env", duration=2)
            >>> log.of_agent("agent_1")
            Dataset(2 episodes, 50 steps, 0 fragments)
        """
        return Dataset(
            **agents.log_of(name := str(name), opponent, self.agents, self._complete, self.origin),
            observation_space=agents.space_of(name, self.observation_space),
            action_space=agents.space_of(name, self.action_space),
        )

    def map_episodes(self, function: Callable[[Episode], Episode]) -> "Dataset":
        """Transform every episode, the unfinished ones too.

        Args:
            function: Takes an episode and returns a new one, as `dataclasses.replace` does.

        Returns:
            A new dataset with the same spaces and origin.
        """
        return self.changed(episodes=map(function, self), unfinished=map(function, self.unfinished))

    def map_infos(self, function: Callable[[Info], Info]) -> "Dataset":
        """Transform every info, the reset infos too.

        Args:
            function: Takes a shallow copy of an info, and returns the new info. With several agents it gets
                each one's own.

        Returns:
            A new dataset with the same spaces and origin.
        """
        return self.map_episodes(partial(_with_infos, function))

    def save(self, path: str | os.PathLike[str], *, writer: "str | Writer | None" = None) -> Path:
        """Write the dataset, whole or not at all.

        Args:
            path: A folder that is new or empty. A dataset is never written over.
            writer: Your own `writer(dataset, path)`, or its `module:name`, in place of rleval's Parquet.

        Returns:
            The absolute path, which `read_dataset` takes.
        """
        target = Path(path).expanduser().absolute()
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise InputError(f"{target} exists, and a dataset is never written over. Choose another path.")
        write = references.resolve(writer or _write_parquet)
        try:
            with files.atomically(target) as draft:
                write(self, draft)
                if not draft.exists():
                    raise InputError(f"The writer {references.name_of(write)} wrote nothing to its path.")
        except OSError as error:
            raise InputError(f"The dataset cannot be written to {target}: {error}") from error
        return target


def doubt_of_fragments(complete: int, fragments: int) -> str | None:
    if fragments <= max(1, _MAX_FRAGMENTS * (complete + fragments)):
        return None
    return (
        f"{fragments} of {complete + fragments} episodes are unfinished and left out, which favours short "
        "ones. If a time limit ended them, mark them as truncated."
    )


def _with_infos(function: Callable[[Info], Info], episode: Episode) -> Episode:
    own, names = episode.agents, episode.returns or ()

    def changed(info: Info) -> Info:
        if not own:
            return function(dict(info))
        return {key: function(dict(part)) if key in names else part for key, part in info.items()}

    return replace(
        episode,
        infos=list(map(changed, episode.infos)),
        reset_info=changed(episode.reset_info),
        agents=own and {name: _with_infos(function, each) for name, each in own.items()},
    )


def _by_ending(episodes: Iterable[Episode]) -> tuple[Sequence[Episode], Sequence[Episode]]:
    """Those that ended, and the others."""
    if isinstance(episodes, Bundles):
        return episodes, []
    if isinstance(episodes, PackedEpisodes):
        ended = episodes.terminated | episodes.truncated
        return (episodes, []) if ended.all() else (episodes.take(ended), episodes.take(~ended))
    given = PageStore(episodes).episodes() if isinstance(episodes, Iterator) else list(episodes)
    if others := [each for each in given if not isinstance(each, Episode)]:
        raise InputError(f"A dataset is made of rleval.Episode objects, not {type(others[0]).__name__}.")
    return [each for each in given if each.ended], [each for each in given if not each.ended]


def _write_parquet(dataset: Dataset, folder: Path) -> None:
    spaces = {"observation_space": dataset.observation_space, "action_space": dataset.action_space}
    contents = parquet.Contents(dataset.complete, dataset.unfinished, spaces, dataset.origin, dataset.stored)
    parquet.write(contents, folder)


Writer = Callable[[Dataset, Path], object]
