"""The scenarios in MLflow. Recording them twice does no harm."""

from rleval.runtime import keys
from rleval.stages.scenarios import PlayedScenarios
from rleval.tracking.record import Record
from rleval.tracking.recording import evaluations

_GROUPS = {"candidate": "scenario", "champion": "scenario_champion"}


def record_scenarios(record: Record, played: PlayedScenarios, who: str) -> None:
    evaluations(record, played.datasets, "scenarios")
    figures = {
        f"{_GROUPS[who]}/{keys.key(str(name))}/{keys.key(metric)}": value
        for name, play in played.plays.items()
        for metric, value in play.metrics.items()
    }
    record.figures(figures)
    record.flag_undefined(figures)
