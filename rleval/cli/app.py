"""The commands and their options. Each imports its work when it runs, so that `--help` is quick."""

import io
import json
import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from rleval import __version__
from rleval.catalog import FORMATS
from rleval.errors import ConfigError, InputError, RlevalError, explain
from rleval.runtime import masking, notices
from rleval.runtime.home import switch_off_telemetry

app = typer.Typer(
    help="Evaluate reinforcement-learning policies, online and off-policy.",
    epilog="Exit codes: 0 done, 1 failed, 2 bad config or input, 3 regressed or blocked.",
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
Logs = Annotated[
    list[str],
    typer.Argument(metavar="DATASET...", help="Files, folders, globs, URLs, or runs:/<id>/datasets/<name>."),
]
LogFormat = Annotated[str, typer.Option(help=f"{', '.join(FORMATS)}, or module:function.")]
LogColumns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="A table's column, as in reward=click. May repeat."),
]
PolicyId = Annotated[str | None, typer.Option(help="Whose episodes to read from a multi-agent log.")]
Agent = Annotated[str | None, typer.Option(help="Of several agents, the one whose own log to read.")]
NormalizeActions = Annotated[
    bool | None, typer.Option(help="Whether the log's continuous actions are in units of [-1, 1].")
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
def check(
    config: ConfigFile,
    overrides: Overrides = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only validate: make no env, and load nothing.")
    ] = False,
) -> None:
    """Validate a config, try its env, policies and logs, and print it resolved. Starts no server."""
    from rleval.cli.terminal import stdout_to_stderr
    from rleval.config import load_config

    with stdout_to_stderr():
        loaded = load_config(config, overrides or [])
        if loaded.notify or loaded.trigger:
            from rleval.stages import serving

            if problems := [f"{config}: {each}" for each in serving.problems(loaded)]:
                raise ConfigError(*problems)
        if not quick:
            from rleval.cli.rehearsal import rehearse

            for line in rehearse(loaded, str(config)):
                print(line, file=sys.stderr)
    print(loaded.to_yaml(), end="")


@app.command()
def doctor(
    config: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG]", help="With none, only the home and both servers.")
    ] = None,
    overrides: Overrides = None,
    pool: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A work pool to try as well. May repeat."),
    ] = None,
    send: Annotated[bool, typer.Option("--send", help="Send a trial notice to each of `notify`.")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=1, max=3600, help="For each trial.")] = 60,
) -> None:
    """Try each server, store and credential that a config needs, and say what to mend."""
    from rleval.cli.doctor import Doctor

    if config is None and (overrides or send):
        raise InputError("--set and --send need a config.")
    raise typer.Exit(Doctor(timeout).examine(config, overrides or [], pool or [], send=send))


@app.command()
def run(
    config: ConfigFile,
    overrides: Overrides = None,
    as_json: AsJson = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the config's latest unfinished run.")
    ] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write a JUnit case for each check.")
    ] = None,
) -> None:
    """Run the flow once, and record it in MLflow."""
    from rleval.cli.run import run_once

    raise typer.Exit(run_once(config, overrides or [], as_json, resume, junit))


@app.command()
def plan(
    config: ConfigFile,
    overrides: Overrides = None,
    episodes: Annotated[
        int | None, typer.Option(min=10, help="Of the pilot. By default 30, or what a tail needs.")
    ] = None,
    champion: Annotated[str | None, typer.Option(help="A saved policy. By default the registry's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play a short pilot, and say how long the gate will take and what it can see."""
    from rleval.cli.plan import show_plan

    show_plan(config, overrides or [], episodes, champion, as_json)


@app.command()
def clean(
    older_than: Annotated[float, typer.Option(metavar="DAYS", min=0, help="Keep what is newer.")] = 14,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how much would go.")] = False,
) -> None:
    """Remove the working files of old runs. MLflow's records and the champions stay."""
    from rleval.cli.clean import clean as remove_old

    remove_old(older_than, dry_run)


@app.command()
def up(
    configs: Annotated[
        list[Path] | None, typer.Argument(metavar="CONFIG", help="With none, only the UIs.")
    ] = None,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = 4200,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    host: Annotated[
        str, typer.Option(help="Any but loopback needs PREFECT_SERVER_API_AUTH_STRING.")
    ] = "127.0.0.1",
) -> None:
    """Start both UIs, and serve each config's deployments."""
    from rleval.serving.up import up as serve

    serve(configs or [], host, {"prefect": prefect_port, "mlflow": mlflow_port})


@app.command()
def compare(
    candidate: Annotated[
        str,
        typer.Argument(metavar="A", help="The candidate's dataset or monitor file, or a table of scores."),
    ],
    baseline: Annotated[str | None, typer.Argument(metavar="[B]", help="The baseline's episodes.")] = None,
    paired: Annotated[bool, typer.Option("--paired", help="Both met the same episodes.")] = False,
    metric: Annotated[str, typer.Option(help="A built-in metric, or one of the config's.")] = "return",
    config: Annotated[Path | None, typer.Option(help="Take `metrics` and `gamma` from this config.")] = None,
    statistic: Annotated[
        str | None,
        typer.Option(
            help="Of episodes: mean (the default), median, iqm, quantile_0.05 or cvar_0.05. "
            "Of a table: iqm (the default), mean, median or optimality_gap."
        ),
    ] = None,
    direction: Annotated[str, typer.Option(help="max or min.")] = "max",
    margin: Annotated[str, typer.Option(help="A number, or a percentage such as 5%.")] = "0",
    confidence: Annotated[float, typer.Option(help="The level of the interval.")] = 0.95,
    allow_different: Annotated[
        list[str] | None, typer.Option(metavar="WHAT", help="env, wrappers, mode or limit. May repeat.")
    ] = None,
    columns: LogColumns = None,
    policy_id: PolicyId = None,
    as_json: AsJson = False,
    new: Annotated[
        str | None, typer.Option("--candidate", metavar="METHOD", help="Of a table: the method to judge.")
    ] = None,
    old: Annotated[
        str | None, typer.Option("--baseline", metavar="METHOD", help="The method to judge it against.")
    ] = None,
    normalize: Annotated[
        list[str] | None,
        typer.Option(metavar="TASK=LOW,HIGH", help="The scores that count as 0 and 1. May repeat."),
    ] = None,
    shared_seeds: Annotated[
        bool, typer.Option(help="Whether runs of one name on several tasks may have their luck in common.")
    ] = True,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Of a table: write an HTML page.")
    ] = None,
) -> None:
    """Give a verdict on two sets of episodes, or on two methods in a table of method, task, run and score."""
    options: dict[str, Any] = {"direction": direction, "margin": margin, "confidence": confidence}
    with suppress(ValueError):
        options["margin"] = float(margin)
    if baseline is None:
        from rleval.cli.methods import show_methods

        given: dict[str, object] = {"paired": paired, "metric": metric != "return", "config": config}
        _refuse(given | {"allow-different": allow_different, "policy-id": policy_id}, "two sets of episodes")
        options |= {"statistic": statistic or "iqm", "shared_seeds": shared_seeds}
        raise typer.Exit(
            show_methods(candidate, (new, old), columns or [], normalize or [], report, as_json, **options)
        )
    from rleval.cli.compare import show_comparison

    given = {"candidate": new, "baseline": old, "normalize": normalize, "report": report}
    _refuse(given | {"no-shared-seeds": not shared_seeds}, "one table of scores")
    options |= {"paired": paired, "metric": metric, "statistic": statistic or "mean"}
    options["allow_different"] = allow_different or []
    raise typer.Exit(
        show_comparison((candidate, baseline), config, columns or [], policy_id, as_json, **options)
    )


def _refuse(flags: Mapping[str, object], meant_for: str) -> None:
    if given := [f"--{name}" for name, value in flags.items() if value]:
        raise InputError(f"{', '.join(given)}: this is for comparing {meant_for}.")


@app.command()
def promote(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The config's `name`.")],
    version: Annotated[int | None, typer.Option(min=1, help="A registered version.")] = None,
    run_id: Annotated[str | None, typer.Option("--run", help="The MLflow run of a checkpoint.")] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="The champion before this one.")] = False,
) -> None:
    """Set the champion by hand, or roll it back."""
    if (version is not None) + (run_id is not None) + rollback != 1:
        raise InputError("Give exactly one of --version, --run and --rollback.")
    from rleval.tracking import registry

    chosen = registry.promote_by_hand(name, number=version, run_id=run_id)
    print(f"The champion of {name} is now version {chosen.number} ({chosen.tags.get(registry.CHECKPOINT)}).")


@app.command()
def forget(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The config's `name`.")],
    checkpoints: Annotated[list[str], typer.Argument(metavar="CHECKPOINT...", help="As reports name them.")],
) -> None:
    """Make checkpoints new again, so that the next night judges them."""
    from rleval.tracking import history

    history.forget(name, checkpoints)
    print(f"The next night of {name} takes as new: {', '.join(checkpoints)}.")


@app.command()
def replay(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="An MLflow run, or that of one checkpoint.")],
    episode: Annotated[int | None, typer.Option(min=0, help="By default the worst.")] = None,
    dataset: Annotated[str | None, typer.Option(help="A name under the run's datasets/.")] = None,
    video: Annotated[Path | None, typer.Option(help="Write a GIF here.")] = None,
    overrides: Overrides = None,
) -> None:
    """Play one episode of a run again."""
    from rleval.cli.replay import show_replay

    raise typer.Exit(show_replay(run_id, episode, dataset, video, overrides or []))


@app.command()
def scenarios(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="An MLflow run, or that of one checkpoint.")],
    to: Annotated[Path | None, typer.Option(metavar="FILE", help="By default the run's own file.")] = None,
    worst: Annotated[int, typer.Option(metavar="N", min=1, help="How many episodes to take.")] = 5,
    outright: Annotated[bool, typer.Option("--outright", help="Whatever the champion did.")] = False,
    dataset: Annotated[str | None, typer.Option(help="A name under the run's datasets/.")] = None,
    metric: Annotated[str | None, typer.Option(help="By default the one that the night was lost on.")] = None,
    direction: Annotated[str | None, typer.Option(help="max or min, where the gate does not say.")] = None,
) -> None:
    """Add a run's worst episodes to a file of scenarios."""
    from rleval.cli.scenarios import add_failures

    add_failures(
        run_id, to, worst=worst, outright=outright, dataset=dataset, metric=metric, direction=direction
    )


@app.command()
def inspect(
    datasets: Logs,
    format: LogFormat = "auto",
    columns: LogColumns = None,
    policy_id: PolicyId = None,
    normalize_actions: NormalizeActions = None,
    policy: Annotated[str | None, typer.Option(help="A saved policy to check the log against.")] = None,
    env: Annotated[str | None, typer.Option(help="An env's id, to check the log against its spaces.")] = None,
    since: Annotated[
        str | None, typer.Option(help="Only episodes that start then or later: 2026-03-01, 7d.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="Only episodes that start before then.")] = None,
    as_json: AsJson = False,
    agent: Agent = None,
) -> None:
    """Say what a dataset holds, and which checks it passes."""
    from rleval.cli.inspect import show_dataset

    show_dataset(
        datasets,
        format,
        columns or [],
        policy_id,
        as_json,
        policy=policy,
        env=env,
        normalize_actions=normalize_actions,
        since=since,
        until=until,
        agent=agent,
    )


@app.command()
def export(
    datasets: Logs,
    target: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder, such as cartpole-v0.")],
    data_format: Annotated[str, typer.Option(help="hdf5 or arrow.")] = "hdf5",
    env: Annotated[str | None, typer.Option(help="An env's id, for a log that names no spaces.")] = None,
    format: LogFormat = "auto",
    columns: LogColumns = None,
    policy_id: PolicyId = None,
    normalize_actions: NormalizeActions = None,
    agent: Agent = None,
) -> None:
    """Write a dataset as Minari's."""
    from rleval import export_minari
    from rleval.cli.logs import read_log
    from rleval.usercode import references

    dataset = read_log(datasets, format, columns or [], policy_id, normalize_actions, agent=agent)
    if env is not None:
        references.look_in([Path.cwd()])
    folder = export_minari(dataset, target, data_format=cast(Any, data_format), env=env)
    print(f"Wrote {len(dataset)} episodes to {folder}.")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a config, for editors."""
    from rleval.config.schema import json_schema

    print(json.dumps(json_schema(), indent=1))


def main() -> None:
    switch_off_telemetry()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A scheduler's locale may be ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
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
        print(masking.masked(explain(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
