"""TorchScript files, traced or scripted. Loading one can run code."""

import io
import warnings
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch.utils import _pytree as pytree

from rleval.config.fields import OUTPUTS, Device
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError
from rleval.policies.exported import network
from rleval.policies.exported.network import Slot
from rleval.policies.networks import input_dtype
from rleval.policies.outputs import as_array
from rleval.policies.policy import Policy
from rleval.runtime.devices import torch_device
from rleval.runtime.randomness import global_state_kept
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

_ROWS_REPEATED, _ROWS_COMPARED = 4, 23
_Way = Literal["batch", "rows", "bare"]
"""How a file is called: with a whole batch, with batches of one, or with one row and no batch axis."""
_SINGLE_WAYS: tuple[_Way, ...] = ("rows", "bare")


def load(path: Path, config: PolicyConfig) -> Policy:
    with zipfile.ZipFile(path) as archive:
        network.verify_checksums(archive)
        traces = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".debug_pkl"))
    if config.output is None and b"d3rlpy" in traces and b"save_policy" in traces:
        config = config.model_copy(update={"output": "actions"})
    return _policy(path.read_bytes(), config, path.stem)


def from_module(module: torch.jit.ScriptModule, config: PolicyConfig, name: str) -> Policy:
    """Only TorchScript's own format can take one to a worker or into the registry."""
    torch.jit.save(module, content := io.BytesIO())
    return _policy(content.getvalue(), config, name)


def _policy(content: bytes, config: PolicyConfig, name: str) -> Policy:
    if config.output is None:
        raise InputError(f"output: say what {name} returns. ({OUTPUTS})")
    kind = RecurrentScript if hasattr(_module(content, config.device), "initial_state") else Script
    return Policy(kind(content, config), config.output, name)


@lru_cache(maxsize=2)  # A worker gets the same policy again with every block.
def _module(content: bytes, device: Device | None) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return torch.jit.load(io.BytesIO(content), torch_device(device or "cpu")).eval()  # type: ignore[no-untyped-call]


class Script:
    """A file names neither its shapes nor its outputs, so they are learnt from the first batch."""

    def __init__(self, content: bytes, config: PolicyConfig) -> None:
        self._content, self._device = content, config.device
        self._output, self._output_name = config.output, config.output_name
        layers = _module(content, config.device).modules()
        self._embeds = any(layer.original_name == "Embedding" for layer in layers)
        self._way: _Way | None = None

    def __call__(self, observations: Tree, masks: Array | None = None) -> Any:
        return self._batch((observations,), masks)[0]

    def _batch(self, inputs: tuple[Tree, ...], masks: Array | None) -> tuple[Tree, ...]:
        if self._way is None:
            with global_state_kept():
                self._way = self._way_to_call(inputs, masks)
        return self._called(self._way, inputs, masks)

    def _way_to_call(self, inputs: tuple[Tree, ...], masks: Array | None) -> _Way:
        """Code that was written for one observation may take a batch without complaint, and get it wrong."""
        few = _rows((inputs, masks), np.arange(min(trees.count(inputs), _ROWS_REPEATED)))
        ways = [way for way in _SINGLE_WAYS if self._tried(way, *few) is not None] or ["rows"]
        self._check_deterministic(ways[0], *few)
        inputs, masks = _rows((inputs, masks), np.arange(_ROWS_COMPARED) % trees.count(inputs))
        varied = (_perturbed(inputs[0]), *inputs[1:])
        if (first := self._tried(ways[0], varied, masks)) is None:  # It refuses made-up observations.
            varied, first = inputs, self._called(ways[0], inputs, masks)
        elif ways[0] == "rows" and _are_close(first, self._tried("batch", varied, masks)):
            return "batch"
        if not ways[1:] or (bare := self._tried("bare", varied, masks)) is None or _are_close(first, bare):
            return ways[0]
        if _is_constant(first[0]) and not _is_constant(bare[0]):  # As a softmax over a batch of one is.
            return "bare"
        if trees.flatten(first).shape != trees.flatten(bare).shape:  # The action space will refuse a misfit.
            return "rows"
        raise InputError(
            "the TorchScript file does not take batches, and gives one observation different results with "
            "and without a batch axis. Save it so that it treats each row of a batch by itself, or call it "
            "in the right way from a function that a `loader` returns"
        )

    def _check_deterministic(self, way: _Way, inputs: tuple[Tree, ...], masks: Array | None) -> None:
        before = torch.get_rng_state()
        first, *others = (self._called(way, inputs, masks) for _ in range(network.TRIAL_CALLS))
        # Of several outputs, the draws may be for one that is not used.
        has_one_output = str(_module(self._content, self._device).forward.schema.returns[0].type) == "Tensor"
        draws = has_one_output and not torch.equal(before, torch.get_rng_state())
        if draws or not all(_are_close(first, each) for each in others):
            raise InputError(
                "the TorchScript file draws random numbers or keeps a state, so its episodes would not "
                "repeat. Save it in eval mode, with the distribution or its mode as the output, and any "
                "memory as an argument that starts at `initial_state()`"
            )

    def _tried(self, way: _Way, inputs: tuple[Tree, ...], masks: Array | None) -> tuple[Tree, ...] | None:
        with suppress(Exception):
            return self._called(way, inputs, masks)
        return None

    def _called(self, way: _Way, inputs: tuple[Tree, ...], masks: Array | None) -> tuple[Tree, ...]:
        if way == "batch":
            return self._run(inputs, masks, is_bare=False)
        ones = (_rows((inputs, masks), slice(row, row + 1)) for row in range(trees.count(inputs)))
        return tuple(trees.concatenate([self._run(*one, is_bare=way == "bare") for one in ones]))

    def _run(self, inputs: tuple[Tree, ...], masks: Array | None, *, is_bare: bool) -> tuple[Tree, ...]:
        """The policy's outputs and, if it was given a state, the next one."""
        module, rows = _module(self._content, self._device), trees.count(inputs)
        like = next((each for each in module.parameters() if each.is_floating_point()), torch.empty(0))
        device = torch_device(self._device or "cpu")

        def tensor(array: Array) -> torch.Tensor:
            dtype = input_dtype(array, like.dtype, embeds=self._embeds)
            return torch.tensor(array[0] if is_bare else array, dtype=dtype, device=device)

        seen, *state = trees.apply(tensor, inputs)
        names = [each.name for each in module.forward.schema.arguments[1:]]
        extra: dict[str, torch.Tensor | None] = {"masks": None} if "masks" in names else {}
        if extra and masks is not None:
            extra["masks"] = torch.tensor(masks[0] if is_bare else masks, device=device)
        is_spread = isinstance(seen, tuple) and len(names) - len(extra) - len(state) == len(seen)
        # Optimising would change the rounding after the first few calls.
        with torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            returned = module(*(seen if is_spread else [seen]), *state, **extra)
        if is_bare:
            returned = pytree.tree_map(lambda part: as_array(part)[None], returned)
        if not state:
            return (self._chosen(returned, rows),)
        return self._chosen(returned[0], rows), trees.apply(as_array, returned[1])

    def _chosen(self, returned: Any, rows: int) -> Tree:
        spread: list[Array] = []
        if isinstance(returned, torch.Tensor | np.ndarray) and self._output_name is None:
            values, is_log = as_array(returned), False
        else:
            parts = [(path, as_array(part)) for path, part in pytree.tree_leaves_with_path(returned)]
            slots = [Slot(network.name_at(path), part.shape, part.dtype) for path, part in parts]
            places = network.chosen(slots, self._output, self._output_name, "The file")[1]
            values, *spread = (parts[at][1] for at in places)
            is_log = slots[places[-1]].is_named(network.LOG_STD)
        if rows == 1 and values.shape[:1] != (1,):  # It squeezes a batch of one.
            values = values[None]
        return network.with_spread(values, spread, rows, is_log=is_log)


class RecurrentScript(Script):
    def initial_state(self) -> Tree:
        return trees.apply(as_array, _module(self._content, self._device).initial_state())

    def __call__(self, observations: Tree, state: Tree, masks: Array | None = None) -> Any:  # type: ignore[override]
        return self._batch((observations, state), masks)


def _rows(call: tuple[Tree, Array | None], rows: slice | Array) -> tuple[Tree, Array | None]:
    inputs, masks = call
    return trees.take(inputs, rows), None if masks is None else masks[rows]


def _perturbed(observations: Tree) -> Tree:
    """Adds growing noise to each row but the first, since the first states of episodes are much alike."""
    generator = np.random.default_rng(0)

    def moved(values: Array) -> Array:
        made: Array
        if values.dtype.kind == "f":
            sizes = np.geomspace(0.01, 30, len(values)).reshape(-1, *[1] * (values.ndim - 1))
            made = values + sizes * generator.normal(size=values.shape)
        else:
            low, high = int(values.min(initial=0)), int(values.max(initial=1))
            made = generator.integers(low, high + 1, values.shape)
        return np.concatenate([values[:1], made[1:].astype(values.dtype)])

    return trees.apply(moved, observations)


def _is_constant(outputs: Tree) -> bool:
    rows = trees.flatten(outputs)
    return bool((rows == rows[0]).all())


def _are_close(one: Tree, other: Tree | None) -> bool:
    if other is None:
        return False
    first, second = (trees.flatten(each).astype(float) for each in (one, other))
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-3, atol=1e-5, equal_nan=True)
