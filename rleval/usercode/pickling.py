"""Pickles that hold the user's code whole, and have the same bytes in every process."""

import io
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

import cloudpickle

from rleval.usercode import own_code


def with_own_code(content: Any, also: Iterable[str] = ()) -> bytes:
    """Installed packages are pickled by name. The user's modules go in whole, as they may change or go.

    `also` names installed modules that count as the user's.
    """
    by_value = cloudpickle.list_registry_pickle_by_value()
    modules = {name: sys.modules.get(name) for name in (*own_code.loaded(), *also) if name not in by_value}
    own = [each for name, each in modules.items() if isinstance(each, ModuleType) and each.__name__ == name]
    with ExitStack() as stack:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        RepeatablePickler(pickled := io.BytesIO()).dump(content)
    return pickled.getvalue()


class RepeatablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Gives one policy the same bytes in every process, so that an unchanged one is known as such."""

    def reducer_override(self, value: Any) -> Any:
        if (torch := sys.modules.get("torch")) and type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):  # Torch's own way writes the tensor's address.
                return torch.tensor, (value.numpy().copy(),)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and reduced[0].__name__.startswith("_make_skeleton"):
            *definition, _random_id, extra = reduced[1]
            return reduced[0], (*definition, None, extra), *reduced[2:]
        return reduced
