"""Which env a policy plays when it knows the env that it was trained with, and the user names one too.

The id and the kwargs are always the user's, so that all policies face the same task. The policy's wrappers
are added if the user names the same env, in any version, with no wrappers. Any other env is played as it is,
since it may have them built in. A warning names whatever of the policy's own is left out.
"""

import re
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rleval.config.env import EnvConfig, WrapperConfig, find_env
from rleval.errors import InputError
from rleval.policies.policy import Policy
from rleval.runtime import notices
from rleval.usercode import references


def env_for(policy: Policy, env: EnvConfig) -> EnvConfig:
    """The env that this policy plays, when `env` is asked for."""
    if (own := policy.env) is None:
        return env
    if unset := {key: value for key, value in own.kwargs.items() if key not in env.kwargs}:
        notices.warn(
            f"{policy.name} was trained with the env kwargs {unset}, and is played without them, as the env "
            "that is named says. To keep them, set them under `kwargs`, or name no env."
        )
    if not env.wrappers and _is_version_of(find_env(env.id), own):
        env = env.model_copy(update={"wrappers": own.wrappers})
    listed = list(map(_described, env.wrappers))
    if lacking := [each for each in own.wrappers if _described(each) not in listed]:
        who = "the wrappers that are listed" if env.wrappers else "the env as its own code makes it"
        notices.warn(
            f"{policy.name} was trained within {', '.join(map(_spelt_out, lacking))}, but is played with "
            f"only {who}. Unless that does the same, its figures are not those of the trained policy. "
            f"Only {own.id}, in any version and with no `wrappers`, gets the policy's own. For another env, "
            "list those that it lacks under `wrappers`."
        )
    for wrapper in (each for each in own.wrappers if each in env.wrappers):
        try:
            references.resolve(wrapper.id)
        except InputError as error:
            raise InputError(f"{policy.name} needs the wrapper {wrapper.id}: {error}") from error
    return env


def _is_version_of(found: Any, own: EnvConfig) -> bool:
    return isinstance(found, EnvSpec) and family(found.id) == family(references.name_of(own.id))


def family(env_id: str) -> str:
    """Without the module and the version. The successors of the retired Humanoids have a suffix too."""
    return re.sub(r"^.*:|((?<=Humanoid)NoContact|(?<=HumanoidStandup)NoContact)?-v\d+$", "", env_id)


def _described(wrapper: WrapperConfig) -> tuple[str, Any]:
    """A class of the same name in another module, such as the Zoo's own, counts as the same."""
    return references.name_of(wrapper.id).rpartition(":")[2], repr(sorted(wrapper.kwargs.items()))


def _spelt_out(wrapper: WrapperConfig) -> str:
    return f"{references.name_of(wrapper.id)}{f' {wrapper.kwargs}' if wrapper.kwargs else ''}"
