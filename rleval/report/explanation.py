"""The section "Why it lost" of report.html."""

import base64
import shlex
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rleval.report.cells import number
from rleval.report.explanation_table import finding_of, segments_table
from rleval.results import ExplanationResult, PairRow


@dataclass(frozen=True)
class ShownPair:
    row: PairRow
    plot: str
    video: Path | None

    @property
    def encoded_video(self) -> str | None:
        return base64.b64encode(self.video.read_bytes()).decode() if self.video else None


@dataclass(frozen=True)
class Section:
    why: ExplanationResult
    rule_plots: list[str]
    pairs: list[ShownPair]
    no_video: str
    """Why a video is missing, if that is worth saying."""
    dataset: str | None
    """The one that holds the candidate's episodes, if they can be played again."""

    def html(self, run_id: str) -> str:
        templates = Environment(
            loader=PackageLoader("rleval.report", "."), autoescape=True, undefined=StrictUndefined
        )
        return templates.get_template("explanation.html").render(
            **vars(self),
            table=segments_table(self.why),
            finding=finding_of(self.why),
            command=self.dataset and f"rleval replay {run_id} --dataset {shlex.quote(self.dataset)}",
            number=number,
        )
