"""What was judged is remembered apart from the runs."""

import pytest
from records import checkpoint, delete_runs, night

from rleval import InputError
from rleval.config import GateConfig
from rleval.tracking import history
from rleval.tracking.record import Record

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_home")]

GATE = GateConfig()


def test_a_mark_counts_as_far_as_its_night_went_and_not_for_that_night():
    first = night()
    history.mark_seen([checkpoint(first, 1)], "gated")
    history.mark_seen([checkpoint(first, 2)], "evaluated")
    resumed = Record.start("walk", "night", history.resuming([first.run_id]))
    delete_runs()
    later = night()
    assert (history.seen(later, GATE), history.seen(later, None)) == ({"digest1"}, {"digest1", "digest2"})
    assert history.seen(resumed, None) == history.seen(night("other"), None) == set()


def test_the_marks_of_released_runs_are_taken_over_and_can_be_forgotten():
    for amount, status in [(1, "FINISHED"), (2, "FINISHED"), (3, "KILLED")]:
        old = night()
        Record.open(checkpoint(old, amount)).tag({history.SEEN: "gated"})
        old.tag({history.JUDGED: f"question{amount}", "best": f"a{amount}"})
        old.end(status)
    delete_runs()

    def known():
        later = night()
        judged = [amount for amount in (1, 2, 3) if history.was_judged(later, f"question{amount}")]
        return sorted(history.seen(later, GATE)), judged

    assert known() == (["digest1", "digest2", "digest3"], [1, 2])
    history.forget("walk", ["a1"])
    assert known() == (["digest2", "digest3"], [2])
    history.mark_seen([checkpoint(night(), 1)], "gated")
    assert known()[0] == ["digest1", "digest2", "digest3"]
    with pytest.raises(InputError, match=r"no checkpoint named 'a2\.zip'\. Did you mean 'a2'"):
        history.forget("walk", ["a2.zip"])
