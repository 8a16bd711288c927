"""What a run found, as small plain values that tasks can pass and JSON can hold."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads only this one.

from rleval.errors import RlevalError

if TYPE_CHECKING:
    from rleval.verdict.methods import MethodSummary

VERSION = 1
OF_REWARD = ("return", "discounted_return")
"""Off-policy, both stand for the estimate of the discounted return."""

GateOutcome = Literal["first", "better", "no_worse", "inconclusive", "regressed", "blocked", "unchanged"]
STOPPED = ("regressed", "blocked")
"""The outcomes that turn a run red."""
Row = Mapping[str, Any]
"""Any of the rows below."""
Rows = Mapping[str, Row]


class MetricRow(TypedDict):
    """One metric over a set of episodes: a row of `EvaluationResult.summary`, and how they were played."""

    mean: float
    low: float
    high: float
    std: float
    min: float
    max: float
    n: int
    missing: int
    mode: str
    statistics: NotRequired[dict[str, dict[str, float]]]
    """The `value`, `low` and `high` of any further statistics, by name."""


class EstimateRow(TypedDict):
    """One estimator's row in the table of `rleval.estimate`, and the quantity that it is `of`."""

    of: str
    value: float
    low: float
    high: float
    trusted: bool
    reason: str
    recommended: bool
    ess: float
    episodes: int
    horizon: int
    steps: int
    mode: str
    behaviour: str
    behaviour_value: float
    difference: float
    difference_low: float
    difference_high: float
    comparable: NotRequired[bool]
    """Absent from older records."""
    mean_weight: float
    max_weight: float
    weight_tail: float
    model: str
    unsupported: float
    misfit: float
    disagreement: float
    agent: NotRequired[str]
    """For one agent among several."""
    assumes: NotRequired[str]


class VerdictRow(TypedDict):
    """The fields of an `rleval.Verdict`."""

    outcome: str
    difference: float
    low: float
    high: float
    probability_of_improvement: float
    n: int
    unseen_rate: float
    candidate: float
    baseline: float
    margin: float
    metric: str
    direction: str
    reason: str
    statistic: str


class CheckRow(TypedDict):
    """One check of a gate."""

    kind: Literal["main", "guard", "requirement"]
    metric: str
    statistic: str
    variant: str | None
    value: float
    """Against a champion the gain, which is above 0 where it is better. Otherwise the candidate's own."""
    low: float
    high: float
    outcome: str
    """That of a verdict or, for a requirement, `holds`, `fails` or `not_shown`."""
    episodes: int
    direction: Literal["max", "min"]
    candidate: float
    champion: float | None
    margin: float | None
    at_least: float | None
    at_most: float | None
    probability_of_improvement: float | None
    reason: str
    opponent: NotRequired[str]
    """For the guard on one opponent of the pool."""


def name_of(check: Row) -> str:
    """Such as `return`, `return against version 2`, or `cvar_0.05 of return in noisy`."""
    statistic = "" if check.get("statistic", "mean") == "mean" else f"{check['statistic']} of "
    against = f" against {check['opponent']}" if check.get("opponent") else ""
    return f"{statistic}{check['metric']}{against}" + (
        f" in {check['variant']}" if check.get("variant") else ""
    )


Metrics = dict[str, MetricRow]
"""By the name of the metric."""
Estimates = dict[str, EstimateRow]
"""By the name of the estimator or, for custom metrics, of the metric."""


@dataclass(frozen=True)
class Failure:
    """Why a task gave no result."""

    stage: str
    reason: str
    is_bad_input: bool = False


@dataclass(frozen=True)
class CheckpointResult:
    """All that a run found of one checkpoint."""

    name: str
    step: int | None
    run_id: str
    online: Metrics = field(default_factory=dict)
    ope: Estimates = field(default_factory=dict)
    variants: dict[str, Metrics] = field(default_factory=dict)
    custom: dict[str, float] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    ope_metrics: Estimates = field(default_factory=dict)
    """The custom metrics, estimated off-policy."""
    truth: MetricRow | None = None
    """What `ope` estimates, measured online in the same mode and over the same horizon."""
    folder: str | None = field(default=None, compare=False, repr=False)
    """Where its episodes lie on this machine."""
    ope_segments: dict[str, Estimates] = field(default_factory=dict)
    """With `ope.by`: the estimates of each segment, by its name."""

    def trusted_estimate(self, metric: str) -> EstimateRow | None:
        return next((row for row in self._estimates_of(metric) if row["recommended"]), None)

    def comparable_estimate(self, metric: str) -> EstimateRow | None:
        """A trusted one, or else one that is only too wide to be."""
        wide = (row for row in self._estimates_of(metric) if row.get("comparable"))
        return self.trusted_estimate(metric) or next(wide, None)

    def _estimates_of(self, metric: str) -> list[EstimateRow]:
        of = "reward" if metric in OF_REWARD else metric
        return [row for row in (*self.ope.values(), *self.ope_metrics.values()) if row["of"] == of]


@dataclass(frozen=True)
class GateResult:
    """The verdict of a night."""

    outcome: GateOutcome
    reason: str = ""
    candidate: str | None = None
    champion: str | None = None
    """The version that was the champion when the run began."""
    promoted: str | None = None
    """The version that the candidate became."""
    verdicts: list[VerdictRow] = field(default_factory=list)
    """For the gate's metric, and then for each guard."""
    seed: int | None = None
    looks: int = 0
    champion_drifted: bool = False
    off_policy: bool = False
    """True where the verdicts come from estimates on a log."""
    checks: list[CheckRow] = field(default_factory=list)
    """The main check, the guards and the requirements."""
    lost_on: CheckRow | None = None
    """The check that kept the candidate from being promoted, unless that was only `no_worse`."""
    unseen_rate: float | None = None
    """For a winner whose `max_episodes` were too few for `gate.unseen_rate`: the rate left open."""
    folder: str | None = field(default=None, compare=False, repr=False)
    """Where the episodes of the match lie on this machine."""
    opponents: list[str] = field(default_factory=list, kw_only=True)
    """The pool that both sides met. The checks' episodes are then seeds, with all their games."""

    @property
    def focus(self) -> CheckRow | None:
        """The check that a review looks into."""
        return self.lost_on or next(iter(self.checks), None)


class SegmentRow(TypedDict):
    """A row of `Explanation.segments`."""

    rule: str
    feature: str | None
    share: float
    difference: float
    low: float
    high: float


class PairRow(TypedDict):
    """A row of `Explanation.pairs`."""

    episode: int
    seed: int
    candidate: float
    baseline: float
    difference: float
    step: int | None
    rule: str | None


@dataclass(frozen=True)
class ExplanationResult:
    """Where a candidate that lost does worse than the champion."""

    metric: str
    variant: str | None
    episodes: int
    """The number of pairs: the gate's, and any that were played to explain its verdict."""
    segments: list[SegmentRow]
    elsewhere: SegmentRow | None
    """The starts that are in no segment, if there is one."""
    pairs: list[PairRow]
    notes: list[str]


@dataclass(frozen=True)
class ScenarioPlay:
    """One policy in one scenario."""

    metrics: dict[str, float] = field(default_factory=dict)
    terminated: bool | None = None
    dataset: str | None = None
    episode: int | None = None
    """Its number in `dataset`."""
    replay: str | None = None
    """The command that plays it again."""
    failure: str | None = None
    """Why it could not be played. It then has nothing else."""


@dataclass(frozen=True)
class ScenarioResult:
    """One named episode, as the run's best checkpoint and the champion before it played it."""

    name: str
    seed: int
    options: dict[str, Any]
    variant: str | None
    candidate: ScenarioPlay | None
    champion: ScenarioPlay | None
    gain: float
    """In the run's metric, turned so that above 0 the candidate did better."""


@dataclass(frozen=True)
class Night:
    """An earlier run."""

    run_id: str
    started_ms: int
    outcome: str | None
    candidate: float | None
    champion: float | None


SweepState = Literal["holds", "unclear", "broken", "failed"]


@dataclass(frozen=True)
class SweepPoint:
    """One policy at one level of a sweep."""

    level: Any
    """None for a nominal level that neither the config nor the env's signature states."""
    is_nominal: bool
    state: SweepState
    """`holds` or `broken` where the whole interval lies on one side of the limit."""
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    n: int = 0
    missing: int = 0
    failure: str | None = None


@dataclass(frozen=True)
class SweepCurve:
    """One policy at all levels of a sweep."""

    policy: str
    points: list[SweepPoint]
    breaks: list[Any]
    """The nearest broken level on each side of the nominal one or, for levels with no order, each of them."""


@dataclass(frozen=True)
class SweepResult:
    """How a metric changes with one setting of the env."""

    over: str
    metric: str
    statistic: str
    direction: str
    mode: str
    breaks_at: float | str
    limit: float
    """`breaks_at` in the metric's units."""
    candidate: SweepCurve
    champion: SweepCurve | None = None

    @property
    def curves(self) -> dict[str, SweepCurve]:
        return {"candidate": self.candidate} | ({"champion": self.champion} if self.champion else {})


Figures = dict[str, dict[str, float]]
"""By a player's name: a `value`, with its `low` and `high`."""


@dataclass(frozen=True)
class LeagueResult:
    """The night's candidate, the champions and the other opponents, each with each."""

    candidate: str | None
    seeds: int
    mode: str
    played: int
    """How many line-ups were played tonight."""
    kept: int
    """How many were known from earlier nights."""
    payoffs: dict[str, Figures] = field(default_factory=dict)
    """The row's return against the column, over all seats."""
    ratings: Figures = field(default_factory=dict)
    """Best first."""
    cycles: list[list[str]] = field(default_factory=list)
    cross_play: dict[str, Figures] = field(default_factory=dict)
    """For teams, in place of those three: their return with the row in `seat`, and the column elsewhere."""
    seat: str = ""


RunState = Literal["played", "kept", "missing", "failed"]


@dataclass(frozen=True)
class SuiteRun:
    """A training run of a suite or, where it has several checkpoints, one of them."""

    method: str
    task: str
    run: str
    """Empty for a policy that is not one of several runs, and for missing runs whose names are unknown."""
    step: int | None = None
    state: RunState = "played"
    """`kept` if an earlier night played it."""
    is_final: bool = True
    """Whether this stands for the run. Other checkpoints are only points of a learning curve."""
    score: float = math.nan
    """The mean of the metric, in the task's own units. `low` and `high` are its interval over episodes."""
    low: float = math.nan
    high: float = math.nan
    episodes: int = 0
    seed: int | None = None
    source: str | None = None
    run_id: str | None = None
    """The MLflow run that has its episodes, or its error. A missing run that is only warned of has none."""
    reason: str = ""

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.method, self.task, self.run

    @property
    def name(self) -> str:
        return "/".join(filter(None, self.identity)) + ("" if self.step is None else f" at {self.step}")

    @property
    def counts(self) -> bool:
        return self.is_final and self.state in ("played", "kept")

    @property
    def is_gap(self) -> bool:
        return self.is_final and not self.counts


@dataclass(frozen=True)
class SuiteCell:
    """One method on one task, in the task's own units."""

    method: str
    task: str
    value: float
    low: float
    high: float
    """The interval is over the training runs or, where there is only one, over its episodes."""
    runs: int
    missing: int
    failed: int


@dataclass(frozen=True)
class SuiteResult:
    """All that a run found of a suite."""

    tasks: list[str]
    methods: list[str]
    table: list[SuiteCell]
    runs: list[SuiteRun]
    comparison: "MethodSummary | None" = field(default=None, compare=False, repr=False)
    """What `compare_methods` or, with no verdict, `summarize_methods` gave. None if no run has a score."""

    @property
    def failures(self) -> list[str]:
        return [
            f"{row.name} {'is missing' if row.state == 'missing' else 'failed'}: {row.reason}"
            for row in self.runs
            if row.reason and row.run_id
        ]


@dataclass(frozen=True)
class RunResult:
    """All that a run found. `to_json()` is what `rleval run --json` prints."""

    name: str
    run_id: str
    experiment_id: str
    tracking_uri: str
    url: str
    """The run's page in MLflow."""
    report: str
    """The path of report.html on this machine."""
    checkpoints: list[CheckpointResult]
    behaviour: Metrics = field(default_factory=dict)
    """The metrics of the episodes that `collect` played."""
    behaviour_is_comparable: bool = True
    """False where `evaluate` changes the env."""
    warnings: list[str] = field(default_factory=list)
    gate: GateResult | None = None
    gate_failure: Failure | None = None
    best: str | None = None
    """The gate's candidate, or else the checkpoint with the best online mean or trusted estimate."""
    metric: str = "return"
    """What `best` is the best in."""
    statistic: str = field(default="mean", kw_only=True)
    """What the gate judges of that metric."""
    backtest: dict[str, dict[str, float]] = field(default_factory=dict)
    """By estimator: how near it came to the online results."""
    sweeps: list[SweepResult] = field(default_factory=list)
    explanation: ExplanationResult | None = None
    scenarios: list[ScenarioResult] = field(default_factory=list)
    league: LeagueResult | None = field(default=None, kw_only=True)
    suite: SuiteResult | None = field(default=None, kw_only=True)

    @property
    def outcome(self) -> str | None:
        return self.gate.outcome if self.gate else None

    @property
    def judged(self) -> str:
        """Such as `return`, or `median of return`."""
        return name_of({"metric": self.metric, "statistic": self.statistic})

    @property
    def best_row(self) -> Row:
        """The best checkpoint's metric: online or, where it did not play, its trusted estimate."""
        best = next((each for each in self.checkpoints if each.name == self.best), None)
        return (best and (best.online.get(self.metric) or best.trusted_estimate(self.metric))) or {}

    @property
    def failures(self) -> list[str]:
        of_gate = [f"The gate failed: {self.gate_failure.reason}"] if self.gate_failure else []
        if self.suite:
            return of_gate + self.suite.failures
        return of_gate + [
            f"{checkpoint.name} failed in {failure.stage}: {failure.reason}"
            for checkpoint in self.checkpoints
            for failure in checkpoint.failures
        ]

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if k != "folder"})
        if self.suite and self.suite.comparison:
            fields["suite"]["comparison"] = self.suite.comparison.to_json()
        return {"version": VERSION, "outcome": self.outcome, **jsonable(fields)}


def jsonable(value: Any) -> Any:
    """JSON has no NaN or infinity, so an undefined figure is null."""
    if isinstance(value, dict):
        return {key: jsonable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class BadNewsError(RlevalError):
    """The run went to its end, but must not look green. `result` has all that it found."""

    def __init__(self, message: str, result: RunResult) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class CheckpointsFailedError(BadNewsError):
    """Some checkpoints could not be evaluated, or the gate could not judge."""


class RegressedError(BadNewsError):
    """The candidate is worse than the champion."""


class BlockedError(RegressedError):
    """The candidate is not shown to keep a requirement."""
