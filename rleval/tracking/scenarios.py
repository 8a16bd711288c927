"""The scenarios in MLflow. Recording them twice does no harm."""

from rleval.runtime import keys
from rleval.stages.scenarios import PlayedScenarios
from rleval.stages.storing import table_path
from rleval.tracking.record import Record

_GROUPS = {"candidate": "scenario", "champion": "scenario_champion"}


def record_scenarios(record: Record, played: PlayedScenarios, who: str) -> None:
    for each in played.datasets:
        record.dataset(each, "scenarios")
        record.file(table_path(each.path), "episodes")
    figures = {
        f"{_GROUPS[who]}/{keys.key(str(name))}/{keys.key(metric)}": value
        for name, play in played.plays.items()
        for metric, value in play.metrics.items()
    }
    record.figures(figures)
    record.flag_undefined(figures)
