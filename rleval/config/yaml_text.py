"""Reading YAML within limits, with errors that name the line."""

import re
from pathlib import Path
from typing import Any

import yaml

from rleval.errors import ConfigError

MAX_BYTES = 5_000_000
MAX_VALUES = 1_000_000
MAX_LETTERS = 4 * MAX_BYTES
MAX_DEPTH = 50


class Loader(yaml.SafeLoader):
    """YAML as people mean it: `1e-3` is a number, a date is text, and a repeated key is a mistake."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if (key.tag, key.value) in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is set twice", key.start_mark)
                seen.add((key.tag, key.value))
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        pending, values, letters = [(node, 0)], 0, 0
        while pending:
            part, depth = pending.pop()
            values += 1
            if depth > MAX_DEPTH or values > MAX_VALUES:
                problem = f"with its aliases expanded it has over {MAX_VALUES:,} values or {MAX_DEPTH} levels"
                raise yaml.MarkedYAMLError(None, None, problem, part.start_mark)
            if isinstance(part, yaml.MappingNode):
                pending += [(each, depth + 1) for pair in part.value for each in pair]
            elif isinstance(part, yaml.SequenceNode):
                pending += [(each, depth + 1) for each in part.value]
            elif (letters := letters + len(part.value)) > MAX_LETTERS:
                problem = f"with its aliases expanded it has over {MAX_LETTERS:,} characters"
                raise yaml.MarkedYAMLError(None, None, problem, part.start_mark)
        return super().construct_document(node)


Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read(path: Path, loader: type[Loader] = Loader) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path}: a config may have at most {MAX_BYTES:,} bytes.")
    return parse(content, str(path), loader)


def parse(text: str | bytes, where: str, loader: type[Loader] = Loader) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ConfigError(f"{where}: {line}{error.problem}.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{where}: is not UTF-8 text: {error.reason} at byte {error.position}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{where}: is not valid YAML: {error}.") from None
