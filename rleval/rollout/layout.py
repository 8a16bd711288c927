"""How episodes are cut into blocks, and how many are played side by side.

Large blocks are quicker, since a policy call serves more envs; small ones give more workers something to do.
The choice never looks at the workers, so it is the same for any number of them.
"""

from math import ceil
from typing import NamedTuple, assert_never

from rleval import spaces
from rleval.config.playing import Collection, Evaluation
from rleval.config.scenarios import Scenario
from rleval.envs.making import EnvMaker
from rleval.errors import RlevalError

_LOCKSTEP_ENVS, _NATIVE_ENVS = 64, 1024
_SMALL_BLOCK, _LARGE_BLOCK, _ENOUGH_BLOCKS = 25, 256, 8
_USUAL_STEPS, _MANY_STEPS = 200, 1000
_BLOCK_BYTES = 2**27


class Layout(NamedTuple):
    block_size: int
    envs: int


def named_scenarios(settings: Collection | Evaluation) -> list[Scenario]:
    chosen = settings.scenarios if isinstance(settings, Evaluation) and settings.seeds else None
    return chosen if chosen and any(each.name or each.options for each in chosen) else []


def layout_of(settings: Collection | Evaluation) -> Layout:
    if named_scenarios(settings):  # An env may keep its options, and a network rounds by the batch's size.
        return Layout(1, 1)
    is_native, asked = settings.env.vectorized == "native", settings.envs_per_worker
    envs = asked or (_NATIVE_ENVS if is_native else _LOCKSTEP_ENVS)
    if settings.block_size:
        return Layout(settings.block_size, envs)
    match settings.unit:
        case "episodes":
            episodes = settings.duration
        case "timesteps":
            episodes = max(settings.duration // _USUAL_STEPS, _SMALL_BLOCK)
        case _:
            assert_never(settings.unit)
    if is_native:
        blocks = ceil(episodes / max(envs, _LARGE_BLOCK))
    else:
        blocks = max(min(ceil(episodes / _SMALL_BLOCK), _ENOUGH_BLOCKS), ceil(episodes / _LARGE_BLOCK))
    size = ceil(episodes / blocks)
    if size > (asked or 1):
        size = min(size, _most_by_size(settings) or size)
    # Each of the envs that were asked for gets as many episodes as the others.
    return Layout(asked * ceil(size / asked) if asked else size, envs)


def _most_by_size(settings: Collection | Evaluation) -> int | None:
    """A block comes back from its worker in one piece, so it must hold few episodes of images."""
    if settings.episode_timeout:  # Making the env might hang, and nobody watches this process.
        return None
    try:
        facts = EnvMaker(settings.env).facts(may_step=False)
        step = spaces.bytes_of(facts.observation_space) or 1
    except RlevalError:  # The first block will say why, or is played where the env can be made.
        return None
    return max(_BLOCK_BYTES // (step * min(facts.time_limit or _MANY_STEPS, _MANY_STEPS)), 1)
