import json

import numpy as np
import pandas as pd
import pytest
from method_scores import compared, table
from playwright.sync_api import sync_playwright
from servers import cut_off, new_page

import rleval
from rleval.report.method_tables import method_headline
from rleval.report.methods import methods_page
from rleval.tracking.methods import record_methods
from rleval.tracking.record import Record

ODD = "_<b>$\\new$"
OLD = np.array([[1, 10], [1.1, 11], [1.2, 12]])


@pytest.fixture
def verdict():
    steps = [
        table(**{ODD: (OLD + np.array([-1, 20])) * step, "old": OLD * step}).assign(step=step)
        for step in (1, 2)
    ]
    return rleval.compare_methods(pd.concat(steps), candidate=ODD, baseline="old")


def test_the_headline_names_a_task_that_regressed_under_a_win(verdict):
    assert method_headline(verdict).startswith(f"{ODD} is better than old")
    assert method_headline(verdict).endswith("It regressed on t0.")


def test_a_page_of_single_runs_says_that_nothing_follows():
    assert "nothing follows about the method" in methods_page(compared([[3, 4]], [[1, 2]]), "once")


@pytest.mark.slow
def test_the_page_has_every_plot_and_shows_names_as_text(verdict):
    with sync_playwright() as playwright:
        page = new_page(playwright)
        page.set_content(methods_page(verdict, "<i>scores"))
        assert (page.locator(".plots > svg").count(), page.locator("b, i").count()) == (5, 0)
        for width in (514, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert cut_off(page.locator("body")) == [], width


@pytest.mark.slow
def test_mlflow_gets_the_verdict_and_each_point_once(verdict, store, tmp_path):
    record = Record.start("methods", "twice", {})
    record_methods(record, verdict)
    record_methods(record, verdict)
    data = store().get_run(record.run_id).data
    assert (data.tags["outcome"], data.tags["gate.regressed_tasks"]) == ("better", "t0")
    assert data.metrics["gate/low"] == verdict.low
    assert (data.metrics["task/t1/old"], data.metrics["task_gain/t0"]) == pytest.approx((22, -2))
    curve = store().get_metric_history(record.run_id, "curve/old/iqm")
    assert sorted((each.step, each.value) for each in curve) == [
        (1, pytest.approx(5.825)),
        (2, pytest.approx(11.65)),
    ]
    assert json.loads(record.download("methods.json", tmp_path).read_text())["candidate_name"] == ODD
