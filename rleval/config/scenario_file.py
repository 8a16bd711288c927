"""Adding entries to a file of scenarios. They are put into its text, so all that it had stays as written."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rleval.config import yaml_text
from rleval.config.scenarios import Scenario, entries_node, of_document, read_scenarios
from rleval.errors import ConfigError, InputError
from rleval.runtime import files


class Entry(NamedTuple):
    scenario: Scenario
    comment: str = ""


class _Dumper(yaml.SafeDumper):
    """Quotes the texts that our loader would take for something else, such as `1e3`."""

    yaml_implicit_resolvers = yaml_text.Loader.yaml_implicit_resolvers


def add_scenarios(path: Path, entries: Sequence[Entry]) -> list[Scenario]:
    """Add those that the file lacks, and give for each entry the scenario that it is in the file."""
    known = read_scenarios(path) if path.exists() else []
    added, found = [], []
    for scenario, comment in entries:
        if (same := next((each for each in known if _covers(each, scenario)), None)) is None:
            known.append(same := _with_free_name(scenario, known))
            added.append(Entry(same, comment))
        found.append(same)
    if added:
        _write(path, added, known)
    return found


def _covers(known: Scenario, new: Scenario) -> bool:
    """An episode that drew no actions is the same under any noise."""
    starts = [(each.seed, each.options, each.variant, each.seat, each.opponent) for each in (known, new)]
    return starts[0] == starts[1] and new.noise in (None, known.noise)


def _with_free_name(scenario: Scenario, known: list[Scenario]) -> Scenario:
    names = [scenario.name, *(f"{scenario.name} ({number + 2})" for number in range(len(known)))]
    taken = {each.name for each in known}
    return scenario.model_copy(update={"name": next(each for each in names if each not in taken)})


def _write(path: Path, added: list[Entry], expected: list[Scenario]) -> None:
    content = path.read_bytes() if path.exists() else b""
    encoding = yaml.reader.Reader(content).encoding or "utf-8"
    text = _with_entries(content.decode(encoding), added, is_json=path.suffix.lower() == ".json")
    try:
        written = of_document(yaml_text.parse(text, str(path)), path)
    except ConfigError:
        written = []
    if repr(written) != repr(expected):  # An option may be NaN, which equals nothing.
        raise InputError(
            f"{path} is laid out so that nothing can be added to it. Add these:\n{_block(added)}"
        )
    target = path.resolve()  # A link stays a link.
    with files.atomically(target) as draft:
        draft.write_bytes(text.encode(encoding))
        if target.exists():
            shutil.copymode(target, draft)


def _with_entries(text: str, added: list[Entry], *, is_json: bool) -> str:
    text += "[]\n" if is_json and not text.strip() else ""
    node = entries_node(yaml.compose(text, yaml_text.Loader))
    by_name = isinstance(node, yaml.MappingNode)
    if not isinstance(node, yaml.CollectionNode) or not (node.value or is_json):
        if node:  # It is `null`, `[]` or `{}`.
            text = text[: node.start_mark.index] + text[node.end_mark.index :]
        at = len(text)
        new = _block(added, by_name=by_name, indent=2 if node and node.start_mark.column else 0)
    elif node.flow_style:
        last = node.value and (node.value[-1][1] if by_name else node.value[-1])
        at = last.end_mark.index if last else node.end_mark.index - 1
        new = "," * bool(last) + ",".join(f"\n  {_flow(each.scenario, by_name)}" for each in added)
    else:
        at = node.end_mark.index
        new = _block(added, by_name=by_name, indent=node.start_mark.column)
    if new.endswith("\n") and text[:at].strip("\ufeff") and not text[:at].endswith("\n"):
        new = f"\n{new}"
    return text[:at] + (new.replace("\n", "\r\n") if "\r\n" in text else new) + text[at:]


def _settings(scenario: Scenario, by_name: bool) -> dict[str, Any]:
    settings = scenario.model_dump(mode="json", exclude_defaults=True)
    return {settings.pop("name"): settings} if by_name else settings


def _flow(scenario: Scenario, by_name: bool) -> str:
    """As JSON, which is YAML too."""
    text = json.dumps(_settings(scenario, by_name), ensure_ascii=False)
    return text[1:-1] if by_name else text


def _block(added: list[Entry], *, by_name: bool = False, indent: int = 0) -> str:
    lines = []
    for scenario, comment in added:
        settings = _settings(scenario, by_name)
        lines += [f"# {''.join(filter(str.isprintable, comment))}"] if comment else []
        lines += yaml.dump(
            settings if by_name else [settings],
            Dumper=_Dumper,
            sort_keys=False,
            default_flow_style=None,
            allow_unicode=True,
            width=1000,
        ).splitlines()
    return "".join(f"{' ' * indent}{line}\n" for line in lines)
