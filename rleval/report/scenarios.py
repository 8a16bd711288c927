"""The scenarios of a run, one by one. There is no mean and no interval, since they were selected."""

import math

from rleval.config.metrics import BUILT_IN_METRICS
from rleval.metrics.result import column_for
from rleval.report.cells import Table, number, or_dash
from rleval.results import RunResult, ScenarioPlay

_SELECTED = "Scenarios were selected, so they have no interval and do not count towards a verdict."


def scenarios_table(result: RunResult) -> Table | None:
    rows = result.scenarios
    sides = {"candidate": [each.candidate for each in rows], "champion": [each.champion for each in rows]}
    if not (sides := {who: plays for who, plays in sides.items() if any(plays)}):
        return None
    first = next(iter(sides.values()))
    columns = {"scenario": [each.name for each in rows]}
    if any(each.variant for each in rows):
        columns["variant"] = [each.variant or "-" for each in rows]
    columns |= {who: [_cell(each, result.metric) for each in plays] for who, plays in sides.items()}
    if len(sides) > 1:
        columns["gain"] = [or_dash(each.gain) for each in rows]
    measured = (name for plays in sides.values() for each in plays if each for name in each.metrics)
    others = dict.fromkeys(["length", *(name for name in measured if name not in BUILT_IN_METRICS)])
    pairs = list(zip(*sides.values(), strict=True))
    shown = [
        *columns.items(),
        *(
            (name, [" / ".join(_cell(each, name, "-") for each in pair) for pair in pairs])
            for name in others
            if name != result.metric
        ),
        ("to replay it", [(each and each.replay) or "-" for each in first]),
    ]
    header, cells = zip(*shown, strict=True)
    return Table(
        _title(result, list(sides)), list(header), list(map(list, zip(*cells, strict=True))), _notes(pairs)
    )


def _title(result: RunResult, sides: list[str]) -> str:
    names = {
        "candidate": result.best,
        "champion": f"the champion (version {result.gate and result.gate.champion})",
    }
    return f"Scenarios: {result.metric} of {' and '.join(str(names[who]) for who in sides)}"


def _notes(pairs: list[tuple[ScenarioPlay | None, ...]]) -> list[str]:
    if len(pairs[0]) == 1:
        return [_SELECTED]
    note = "Two figures are the candidate's and the champion's."
    if all(len({each and each.episode for each in pair}) == 1 for pair in pairs):
        note += " To replay the champion, write `champion` for `candidate`."
    return [_SELECTED, note]


def _cell(played: ScenarioPlay | None, metric: str, if_failed: str = "failed") -> str:
    if played is None or played.failure:
        return if_failed
    value = played.metrics.get(column_for(metric, played.metrics), math.nan)
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e7 else number(value)
