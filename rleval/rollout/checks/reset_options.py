"""Whether each reset option does anything. Envs pass over the options that they do not know."""

from contextlib import closing
from dataclasses import replace

from rleval.datasets import Episode
from rleval.envs.making import EnvMaker
from rleval.rollout.checks.policy_checks import Timer
from rleval.rollout.replay import played_again
from rleval.runtime import notices


def warn_of_idle_options(make_env: EnvMaker, episode: Episode, timer: Timer, *, is_whole: bool) -> None:
    """An option may act only after the start, so the replay goes on until it differs."""
    options = episode.options or {}
    for key in options:
        others = {name: value for name, value in options.items() if name != key}
        with timer():
            if _goes_as_stored(make_env, replace(episode, options=others or None)):
                notices.warn(
                    f"The scenario {episode.scenario!r} {'goes' if is_whole else 'starts'} just the same "
                    f"without its option {key!r}. Check the spelling, and that every wrapper passes "
                    "`options` on to `reset`."
                )


def _goes_as_stored(make_env: EnvMaker, episode: Episode) -> bool:
    try:
        with closing(make_env()) as env:
            return all(same for _, same in played_again(env, episode))
    except Exception:  # The env needs that option.
        return False
