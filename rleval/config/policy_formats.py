"""The table of the kinds of saved policy. A new kind takes one module under `rleval.policies`, and one line.

The table is here because a config checks the suffixes of its files. It names its functions as text, so only
the format that is met is imported.
"""

import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PolicyFormat:
    """A kind of saved policy. Each function is `module:function`, below `rleval.policies`."""

    load: str
    """`(path, config: PolicyConfig) -> Policy`."""
    is_cut_off: str = "half_written:is_cut_off"
    """`(path) -> bool`: whether its writer has not finished. The default knows zips and pickles."""
    files: str | None = None
    """`(path) -> {place in a copy: file}`, where it is more than one file. The path's own comes first."""
    packages: tuple[str, ...] = ()
    """What a champion of this kind needs to have installed, beyond rleval's own dependencies."""
    is_exported: bool = False
    """Whether it is a bare network, so that `output` and `output_name` say what it returns."""
    takes_statistics: bool = False
    """Whether rleval puts the statistics that `normalization` names in front of what `load` returns."""
    has_temperature: bool = False
    """Whether the file can hold a temperature of its own."""


BY_SUFFIX = {
    ".zip": PolicyFormat("sb3.loading:load"),
    ".onnx": PolicyFormat(
        "exported.onnx_graph:load",
        is_cut_off="exported.onnx_files:is_cut_off",
        files="exported.onnx_files:files",
        packages=("onnxruntime",),
        is_exported=True,
    ),
    ".pt2": PolicyFormat("exported.torch_program:load", is_exported=True),
    ".pt": PolicyFormat("q_network:load"),
    ".d3": PolicyFormat("d3rlpy.model:load"),
    ".policy": PolicyFormat("pickled:load", is_cut_off="pickled:is_cut_off", has_temperature=True),
}
SB3 = BY_SUFFIX[".zip"]
TORCHSCRIPT = PolicyFormat("exported.torchscript:load", is_exported=True, takes_statistics=True)
RLLIB = PolicyFormat("rllib.loading:load", is_cut_off="rllib.folders:is_cut_off", files="rllib.folders:files")

LOADER_ADVICE = (
    "For weights or any other file, name a function that takes the path and returns the network: "
    '{source: "runs/*.pth", loader: "my_agent:load", output: logits}.'
)


def format_of(path: Path) -> PolicyFormat | None:
    """None for a file that needs a `loader`. TorchScript goes by many suffixes, so its content tells."""
    if path.is_dir():
        return RLLIB
    by_suffix = BY_SUFFIX.get(path.suffix.lower())
    with suppress(Exception), path.open("rb") as file:
        start = file.read(512)
        if start.startswith(b"PK") and zipfile.is_zipfile(file):  # So is a pickle that has a zip inside.
            names = [name.partition("/")[2] for name in zipfile.ZipFile(file).namelist()]
            return TORCHSCRIPT if "constants.pkl" in names else by_suffix
        if by_suffix is None and re.match(rb"PK\x03\x04.{26}[^/]*/data/0", start, re.DOTALL):
            return TORCHSCRIPT  # Half-written: it starts with its first tensor, as no other torch file does.
    return by_suffix
