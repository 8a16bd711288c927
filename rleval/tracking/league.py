"""A league in MLflow: its ratings and the candidate's payoffs as metrics, and its rings as a tag."""

from rleval.results import Figures, LeagueResult
from rleval.runtime import keys
from rleval.tracking.record import Record
from rleval.verdict.league.standings import ring_in_words


def record_league(record: Record, league: LeagueResult) -> None:
    """The candidate goes by that word, so that the nights can be set side by side."""

    def named(group: str, figures: Figures) -> dict[str, float]:
        found: dict[str, float] = {}
        for name, row in figures.items():
            player = "_candidate" if name == league.candidate else f"/{keys.metric_key(name, figures)}"
            key = f"league/{group}{player}"
            found |= {key: row["value"], f"{key}_low": row["low"], f"{key}_high": row["high"]}
        return found

    own = league.candidate or ""
    figures = named("rating", league.ratings) | named("payoff", league.payoffs.get(own, {}))
    figures |= named("cross_play", league.cross_play.get(own, {}))
    figures |= {"league/played": league.played, "league/kept": league.kept}
    record.figures(figures | ({"league/rings": len(league.cycles)} if league.ratings else {}))
    record.tag({"league.rings": "; ".join(map(ring_in_words, league.cycles))})
