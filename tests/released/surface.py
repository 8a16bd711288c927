"""Lists the public names of whichever rleval is importable, with their parameters. Prints them as JSON."""

import dataclasses
import importlib
import inspect
import json
import re

import pydantic
import typer

# Beside what the packages export: what deployments, saved models and a copy of flows/stages.py name, and
# the classes of what a flow returns.
FURTHER = {
    "rleval.cli.app": "main",
    "rleval.flows.entry": "deployed pipeline",
    "rleval.report.headline": "headline",
    "rleval.results": "CheckpointResult CheckpointsFailedError Failure GateResult RegressedError RunResult",
    "rleval.tracking.pyfunc": "_load_pyfunc",
}
REQUIRED = "(required)"


def listing():
    """For each name its parameters, each as [kind, default]. What is not called has none."""
    names = {module: text.split() for module, text in FURTHER.items()}
    for module in ("rleval.config", "rleval.flows", "rleval.tasks"):
        names[module] = importlib.import_module(module).__all__
    top = importlib.import_module("rleval")
    names["rleval"] = [name for name in dir(top) if _is_ours(getattr(top, name)) and name[0] != "_"]
    found = {}
    for module, members in names.items():
        for name in members:
            found |= _described(f"{module}.{name}", getattr(importlib.import_module(module), name))
    return dict(sorted((found | _commands() | _keys(top.Config, "key ")).items()))


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("rleval.")


def _described(name, thing):
    if not inspect.isclass(thing):
        return {name: parameters_of(getattr(thing, "fn", thing))}  # Prefect's tasks and flows wrap `fn`.
    found = {name: parameters_of(thing)}
    for kind in filter(_is_ours, thing.__mro__):
        assigned = re.findall(r"self\.(\w+)\b(?=.* = )", inspect.getsource(kind))
        for member in {*vars(kind), *inspect.get_annotations(kind), *assigned}:
            if member[0] != "_" and not hasattr(pydantic.BaseModel, member):
                value = getattr(thing, member, None)
                found[f"{name}.{member}"] = (
                    parameters_of(value) if inspect.isfunction(value) or inspect.ismethod(value) else {}
                )
    return found


def parameters_of(function):
    if inspect.isclass(function) and issubclass(function, pydantic.BaseModel):
        return {name: ["KEYWORD_ONLY", _default(field)] for name, field in function.model_fields.items()}
    if inspect.isclass(function) and not inspect.isfunction(function.__init__):
        return {}
    return {
        name: [each.kind.name, REQUIRED if each.default is each.empty else _shown(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    }


def _default(field):
    return REQUIRED if field.is_required() else _shown(field.get_default(call_default_factory=True))


def _shown(value):
    """Settings go by their class: their own keys are listed apart, and may grow."""
    is_whole = isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value)
    return f"{type(value).__name__}()" if is_whole else repr(value)


def _commands():
    group = typer.main.get_command(importlib.import_module("rleval.cli.app").app)
    return {
        f"command rleval {name}".strip(): {
            each.name if each.param_type_name == "argument" else flag: [
                "POSITIONAL_ONLY" if each.param_type_name == "argument" else "KEYWORD_ONLY",
                REQUIRED if each.required else repr(each.default),
            ]
            for each in command.params
            for flag in each.opts
        }
        for name, command in {"": group, **group.commands}.items()
    }


def _keys(model, prefix, above=()):
    """A team's members are policies again, so a section is not entered within itself."""
    found = {}
    for name, field in model.model_fields.items():
        found[prefix + name] = {"value": ["KEYWORD_ONLY", _default(field)]}
        for section in _sections(field.annotation):
            if section not in (*above, model):
                found |= _keys(section, f"{prefix}{name}.", (*above, model))
    return found


def _sections(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        return [annotation]
    return [each for part in getattr(annotation, "__args__", ()) for each in _sections(part)]


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(parameters)}" for name, parameters in listing().items())
    print("{\n" + ",\n".join(lines) + "\n}")
