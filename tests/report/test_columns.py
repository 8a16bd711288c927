import pytest
from jinja2 import Environment, PackageLoader
from playwright.sync_api import sync_playwright
from servers import cut_off, new_page

from rleval.report.cells import Table
from rleval.report.columns import layout

PAGE = """{% from "table.html" import show %}<!doctype html><style>{% include "page.css" %}</style>
{% for table, kind in tables %}{{ show(table, kind) }}{% endfor %}"""
COMMAND = f"rleval replay {'0123456789abcdef' * 2} --episode 1234"
FIGURE = "-1.23e+07 [-1.25e+07, -1.21e+07] (12 missing)"


def metrics(count, name="m", cell="93.3 [92.0, 94.5]"):
    rows = [[policy, *[cell] * count] for policy in ("a", "runs/" + "ppo_cartpole_" * 9)]
    return Table("", ["policy", *(f"{name}{each}" for each in range(count))], rows), ""


@pytest.mark.slow
def test_no_table_is_cut_off_and_one_that_fits_stays_a_table():
    names = ["kind", "metric", "statistic", "variant", "value", "low", "high", "outcome", "episodes"]
    check = ["requirement", "collided", "cvar 0.05", "noisy", "0.012", "0.004", "0.031", "no_worse", "1600"]
    tables = [
        (Table("", ["policy", "n", "return"], [["<b>a</b>", "20", "93.3 [92.0, 94.5]"]]), ""),
        (Table("", names, [check]), ""),
        (Table("", ["episode", "seed", "to replay it"], [["1234", "4294967295", COMMAND]]), "commands"),
        (Table("", ["setting", "before", "now"], [["env.kwargs.x", "W" * 200, "[0]"]]), "text"),
        (Table("", ["empty"], []), ""),
        *(metrics(count) for count in range(1, 16)),
        *(metrics(count, "discounted_return_", FIGURE) for count in range(1, 6)),
        metrics(2, "a_very_long_name_" * 9),
    ]
    templates = Environment(loader=PackageLoader("rleval.report", "."), autoescape=True)
    templates.globals["layout"] = layout
    with sync_playwright() as playwright:
        page = new_page(playwright)
        page.set_content(templates.from_string(PAGE).render(tables=tables))
        for width in (400, 514, 640, 830, 1000, 1280):  # MLflow's pane is 514 or 830 wide on a laptop.
            page.set_viewport_size({"width": width, "height": 800})
            assert cut_off(page.locator("body")) == [], width
            assert page.get_by_role("columnheader", name="return", exact=True).is_visible()
            assert page.get_by_text(COMMAND, exact=True).is_visible()
        assert page.get_by_role("columnheader", name="statistic").is_visible()
        assert page.get_by_text("<b>a</b>").is_visible()
