"""The commands and their options. Each imports its work when it runs, so that `--help` is quick."""

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from rleval import __version__, masking, notices
from rleval.errors import InputError, RlevalError, explain
from rleval.home import switch_off_telemetry

app = typer.Typer(
    help="Evaluate reinforcement-learning policies, online and off-policy.",
    epilog="Exit codes: 0 done, 1 failed, 2 bad config or input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="a.b=value", help="Change a setting. May repeat.")
]
AsJson = Annotated[
    bool, typer.Option("--json", help="Print one JSON object, and all else to standard error.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rleval {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write.")] = Path()) -> None:
    """Write a commented rleval.yaml that runs as it is."""
    from rleval.cli.init import write_starter

    write_starter(folder)


@app.command()
def check(config: ConfigFile, overrides: Overrides = None) -> None:
    """Validate a config and print it resolved. Starts no server."""
    from rleval.cli.terminal import output_reserved
    from rleval.config import load_config

    with output_reserved():
        text = load_config(config, overrides or ()).to_yaml()
    print(text, end="")


@app.command()
def run(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Run the flow once, and record it in MLflow."""
    from rleval.cli.run import run_once

    raise typer.Exit(run_once(config, overrides or [], as_json))


@app.command()
def inspect(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="A file, a folder or a glob.")],
    format: Annotated[str, typer.Option(help="rleval, rllib_json, table, or module:function.")] = "auto",
    policy_id: Annotated[
        str | None, typer.Option(help="Whose episodes to read from a multi-agent log.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what a dataset holds."""
    from rleval.cli.inspect import show_dataset

    show_dataset(dataset, format, policy_id, as_json)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a config, for editors."""
    from rleval.config.schema import json_schema

    print(json.dumps(json_schema(), indent=1))


def main() -> None:
    switch_off_telemetry()
    try:
        with notices.gather() as gathered:
            try:
                app()
            finally:
                for message in gathered:
                    print(f"Warning: {message}", file=sys.stderr)
    except Exception as error:
        if os.environ.get("RLEVAL_TRACEBACK") or not isinstance(error, RlevalError | OSError):
            traceback.print_exc()
        print(masking.without_passwords(explain(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
