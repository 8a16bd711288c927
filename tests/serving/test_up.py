"""`rleval up` with its real servers, runner and UIs. The tests share one, and go in this order."""

import http.server
import json
import queue
import re
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import yaml
from mlflow import MlflowClient
from playwright.sync_api import expect, sync_playwright
from servers import BIN, Up, answers, cut_off, eventually, family, kill, living, new_page, webhook

from rleval import load_policy
from rleval.policies import pickled

pytestmark = pytest.mark.slow

DATE = r"\d{4}-\d\d-\d\d \d\d:\d\d"


def settings(action, **more):
    policies = [{"source": f"toys:{action}", "output": "actions"}]
    return {"env": "toys:PaysAction", "policies": policies, "evaluate": {"duration": 4}} | more


def write(folder, name, content):
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(content))
    return folder / f"{name}.yaml"


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    gated = write(
        folder,
        "gated",
        settings("always_one", gate=None, schedule={"cron": "0 2 29 2 *", "timezone": "Asia/Tokyo"}),
    )
    slow = write(folder, "slow", settings("stuck", schedule={"cron": "0 2 29 2 *"}, notify="${CHAT}"))
    with webhook() as chat:
        served = Up(folder / "home", gated, slow, CHAT=chat.url)
        served.first, served.notices = run(served, gated), chat.notices
        served.store = MlflowClient(served.first["tracking_uri"])
        try:
            yield served.start()
        finally:
            served.stop()


def run(up, config):
    done = subprocess.run(
        [BIN / "rleval", "run", config, "--json"], env=up.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def recorded(up, flow_run_id):
    """The MLflow runs of a flow run, the parent first."""
    experiments = [each.experiment_id for each in up.store.search_experiments()]
    return up.store.search_runs(
        experiments, f"tags.`prefect.flow_run_id` = '{flow_run_id}'", order_by=["start_time"]
    )


def get_stuck(up, deployment):
    """Start a run that stays in its evaluation, and give it with its process."""
    marker = up.home.parent / "stuck"
    marker.unlink(missing_ok=True)
    flow_run_id = up.trigger(deployment).raise_for_status().json()["id"]
    eventually(marker.exists)
    return flow_run_id, psutil.Process(int(marker.read_text()))


def told(up, flow_run_id):
    """The titles of the notices that link to the run, in either tool."""
    ids = [flow_run_id, *(each.info.run_id for each in recorded(up, flow_run_id))]
    return [notice["title"] for notice in up.notices if any(each in notice["message"] for each in ids)]


def assert_closed(up, flow_run_id, state):
    assert up.ended(flow_run_id)["type"] in state
    eventually(lambda: [each.info.status for each in recorded(up, flow_run_id)] == ["KILLED"] * 2)
    of_the_run = {"flow_runs": {"id": {"any_": [flow_run_id]}}}
    eventually(
        lambda: all(each["state_type"] != "RUNNING" for each in up.api("task_runs/filter", of_the_run).json())
    )
    assert eventually(lambda: told(up, flow_run_id)) == ["slow: failed"]


def test_it_listens_on_loopback_only_and_shows_runs_from_before_and_during(up):
    sockets = [
        each
        for process in family(up.process)
        for each in process.net_connections()
        if each.status == "LISTEN"
    ]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    during = run(up, up.configs[0])
    assert (up.first["outcome"], during["outcome"], during["url"].startswith(up.mlflow)) == (
        "first",
        "unchanged",
        True,
    )
    for result in (up.first, during):
        tags = MlflowClient(up.mlflow).get_run(result["run_id"]).data.tags
        assert up.state(tags["prefect.flow_run_id"])["name"] == "Completed"
    assert up.deployment("gated-nightly")["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"


def test_a_bad_choice_and_a_foreign_page_start_nothing(up):
    for parameters in ({"unit": "episode"}, {"duration": 0}, {"estimators": ["wiss"]}, {"sed": 1}):
        assert up.trigger("gated-manual", **parameters).status_code in (409, 422), parameters
    assert up.trigger("gated-manual", headers={"origin": "http://page.example"}).status_code == 403
    assert up.flow_runs("gated-manual") == []


def test_from_the_form_to_the_verdict_in_the_report_and_a_message_to_a_webhook(up):
    messages = queue.Queue()

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            messages.put(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as chat, sync_playwright() as playwright:
        threading.Thread(target=chat.serve_forever, daemon=True).start()
        automate(up, f"http://127.0.0.1:{chat.server_port}/")
        page = new_page(playwright)
        page.goto(up.links["gated-manual"])
        page.get_by_role("textbox", name="policy").fill("toys:always_zero")
        page.get_by_role("spinbutton", name="duration").fill("7")
        page.get_by_role("button", name="Select mode").click()
        page.get_by_role("option", name="sample").click()
        page.get_by_role("button", name="Submit").click()
        (flow_run,) = eventually(lambda: up.flow_runs("gated-manual"), 30)
        assert up.ended(flow_run["id"])["name"] == "Regressed"

        page.goto(recorded(up, flow_run["id"])[0].data.tags["prefect.flow_run_url"])
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("regressed: toys:always_zero").first.click()
        page.goto(page.get_by_role("link", name="This run in MLflow").first.get_attribute("href"))
        expect(page.get_by_text("regressed: toys:always_zero is worse").first).to_be_visible(timeout=60_000)
        page.goto(page.get_by_role("link", name="Report", exact=True).get_attribute("href"))
        report = page.frame_locator("iframe")
        expect(report.locator("h1")).to_have_text("gated: regressed", timeout=60_000)
        online = re.compile(r"toys:always_zero\s*-\s*sample\s*7")
        expect(report.get_by_role("row").filter(has_text=online)).to_be_visible()
        assert cut_off(report.locator("body")) == []
        assert messages.get(timeout=60).startswith("regressed: toys:always_zero is worse than the champion")
        chat.shutdown()


def test_the_morning_after_each_page_says_how_the_nights_ended(up):
    with sync_playwright() as playwright:
        page = new_page(playwright)
        page.goto(up.links["MLflow"])
        nights = page.get_by_role("link", name=re.compile(rf"^\w+ {DATE}$"))

        def expect_nights(*outcomes):
            from_the_top = """links => links
                .sort((a, b) => a.getBoundingClientRect().y - b.getBoundingClientRect().y)
                .map(each => each.textContent.split(" ")[0])"""
            eventually(lambda: nights.evaluate_all(from_the_top) == list(outcomes), 90)

        expect_nights("regressed", "unchanged", "first")
        page.get_by_role("columnheader").get_by_text("Run Name").click()
        expect_nights("unchanged", "regressed", "first")
        page.get_by_placeholder("metrics.rmse").fill("tags.outcome = 'first'")
        page.keyboard.press("Enter")
        expect_nights("first")

        page.goto(f"{up.mlflow}/#/models/gated/versions/1")
        expect(page.get_by_text("first, promoted to version 1: toys:always_one")).to_be_visible(
            timeout=60_000
        )
        night = page.get_by_role("link", name=re.compile(f"the night of {DATE}"))
        assert night.get_attribute("href") == up.first["url"]

        page.goto(f"{up.prefect}/v2/runs")
        expect(page.get_by_role("link", name="gated: regressed (")).to_be_visible(timeout=60_000)
        page.get_by_role("link", name="gated: unchanged (").click()
        expect(page.get_by_text("unchanged: ").first).to_be_visible(timeout=60_000)
        expect(page.locator(f"a[href^='{up.mlflow}']").first).to_be_visible()
    assert up.links["MLflow"] == up.links["gated-results"] != up.links["slow-results"]


def test_the_log_of_a_regression_or_a_bad_setting_has_the_reason_and_no_traceback(up):
    (regressed,) = up.flow_runs("gated-manual")
    misspelt = up.trigger("gated-manual", overrides={"gate.marginn": 1}).json()
    assert up.ended(misspelt["id"])["type"] == "FAILED"
    eventually(lambda: "Finished in state Failed" in up.log(misspelt["id"]))
    for flow_run, reason in (
        (regressed, "\nregressed: toys:always_zero"),
        (misspelt, "Did you mean 'margin'"),
    ):
        log = up.log(flow_run["id"])
        assert (reason in log, "Traceback" in log, "Completed()" in log) == (True, False, False), log


def automate(up, url):
    kind = up.api("block_types/slug/webhook").json()["id"]
    schema = up.api("block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [kind]}}}).json()[0][
        "id"
    ]
    block = up.api(
        "block_documents/",
        {
            "name": "chat",
            "block_type_id": kind,
            "block_schema_id": schema,
            "data": {"url": url, "method": "POST"},
        },
    )
    trigger = {"type": "event", "expect": ["rleval.verdict.regressed"], "posture": "Reactive", "threshold": 1}
    action = {
        "type": "call-webhook",
        "block_document_id": block.json()["id"],
        "payload": "{{ event.payload.headline }}",
    }
    up.api(
        "automations/", {"name": "tell the team", "trigger": trigger, "actions": [action]}
    ).raise_for_status()


def test_given_the_addresses_of_servers_it_starts_only_a_runner(up, tmp_path):
    config = write(tmp_path, "guest", settings("always_one", gate=None))
    guest = Up(tmp_path / "home", config, PREFECT_API_URL=f"{up.prefect}/api", MLFLOW_TRACKING_URI=up.mlflow)
    try:
        assert guest.start().links["guest-manual"].startswith(up.prefect)
        assert (len(family(guest.process)), guest.links["MLflow"].startswith(up.mlflow)) == (2, True)
        unscheduled = up.deployment("guest-nightly")
        assert ("no schedule" in unscheduled["description"], sorted(unscheduled["tags"])) == (
            True,
            ["guest", "no schedule"],
        )
        assert "no schedule" not in str(up.deployment("gated-nightly"))
        flow_run_id = up.trigger("guest-manual", seed=3).json()["id"]
        assert up.ended(flow_run_id)["type"] == "COMPLETED"
    finally:
        guest.stop()
    parent = recorded(up, flow_run_id)[0].data
    assert (parent.tags["outcome"], parent.params["seed"], parent.params["evaluate.duration"]) == (
        "first",
        "3",
        "4",
    )


def test_nightly_runs_never_overlap_a_live_run_is_left_alone_and_a_cancelled_one_is_closed(up):
    flow_run_id, _ = get_stuck(up, "slow-nightly")
    assert up.ended(up.trigger("slow-nightly").json()["id"])["type"] == "CANCELLED"
    run(up, up.configs[0])
    assert (
        {each.info.status for each in recorded(up, flow_run_id)}
        == {up.state(flow_run_id)["type"]}
        == {"RUNNING"}
    )
    up.api(f"flow_runs/{flow_run_id}/set_state", {"state": {"type": "CANCELLING"}})
    assert_closed(up, flow_run_id, ["CANCELLED"])
    night = recorded(up, flow_run_id)[0]
    assert re.fullmatch(f"cancelled {DATE}", night.info.run_name)
    assert night.data.tags["mlflow.note.content"] == "This run was cancelled in Prefect."
    eventually(lambda: "This run was cancelled in Prefect." in up.log(flow_run_id))


def test_a_retry_waits_for_the_active_run_of_its_deployment(up):
    retried, process = get_stuck(up, "slow-nightly")
    process.kill()
    assert_closed(up, retried, ["CRASHED"])
    active, _ = get_stuck(up, "slow-nightly")
    up.api(f"flow_runs/{retried}/set_state", {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}})
    eventually(lambda: up.state(retried)["name"] == "AwaitingConcurrencySlot")
    assert up.ended(up.trigger("slow-nightly").json()["id"])["type"] == "CANCELLED"
    assert up.state(retried)["type"] == "SCHEDULED"
    (go := up.home.parent / "go").touch()
    try:
        assert [up.ended(each)["type"] for each in (active, retried)] == ["COMPLETED"] * 2
    finally:
        go.unlink()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_flow_that_is_killed_is_closed_in_both_tools(up, how):
    flow_run_id, process = get_stuck(up, "slow-manual")
    process.send_signal(how)
    assert_closed(up, flow_run_id, ["CRASHED"])
    night = recorded(up, flow_run_id)[0]
    assert re.fullmatch(f"killed {DATE}", night.info.run_name)
    assert re.match(
        "Killed: (it was stopped with SIGTERM|its flow run is Crashed)", night.data.tags["rleval.error"]
    )


def test_retry_goes_on_from_the_checkpoints_that_a_killed_run_had_finished(up):
    marker, go = (up.home.parent / name for name in ("stuck", "go"))
    marker.unlink(missing_ok=True)
    policies = [{"source": f"toys:{name}", "output": "actions"} for name in ("always_zero", "stuck")]
    overrides = {"policies": policies, "evaluate.hooks": ["toys:ProcessId"], "name": "retried"}
    flow_run_id = up.trigger("slow-manual", overrides=overrides).json()["id"]
    eventually(marker.exists)
    psutil.Process(killed := int(marker.read_text())).kill()
    assert up.ended(flow_run_id)["type"] == "CRASHED"
    go.touch()
    try:
        retry = {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}}  # What the button sends.
        assert up.api(f"flow_runs/{flow_run_id}/set_state", retry).json()["status"] == "ACCEPT"
        assert up.ended(flow_run_id)["type"] == "COMPLETED"
    finally:
        go.unlink()
    first, _, _, second, kept, played = recorded(up, flow_run_id)
    assert (first.info.status, second.data.tags["rleval.resumes"]) == ("KILLED", first.info.run_id)
    assert kept.data.metrics["online/pid"] == killed != played.data.metrics["online/pid"]
    artifacts = up.api("artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run_id]}}}).json()
    assert {each["description"]: second.info.run_id in each["data"] for each in artifacts} == {
        "Earlier attempt: MLflow run": False,
        "MLflow run": True,
        "Results: toys:stuck": True,
    }
    assert re.fullmatch(r"retried \([\w-]+\)", up.api(f"flow_runs/{flow_run_id}").json()["name"])


def test_after_a_power_cut_and_five_missed_nights_one_run_catches_up_and_the_schedule_fires(up):
    killed, _ = get_stuck(up, "slow-nightly")
    everyone = family(up.process)
    for process in everyone:  # All but the servers are frozen, so that nothing can tidy up.
        if not {"prefect", "mlflow"} & set(process.cmdline()):
            process.suspend()
    create = f"deployments/{up.deployment('slow-nightly')['id']}/create_flow_run"
    missed = [
        up.api(
            create,
            {
                "state": {
                    "type": "SCHEDULED",
                    "state_details": {"scheduled_time": str(datetime.now(UTC) - timedelta(days))},
                }
            },
        ).json()["id"]
        for days in range(1, 6)
    ]
    kill(everyone)
    up.process.communicate()
    (up.home.parent / "go").touch()
    write(up.home.parent, "gated", settings("always_one", gate=None, schedule={"cron": "* * * * *"}))

    up.start()
    assert_closed(up, killed, ["CRASHED"])
    assert {up.state(each)["type"] for each in missed} == {"CANCELLED"}
    (catching_up,) = [each for each in up.flow_runs("slow-nightly") if "catch-up" in each["tags"]]
    assert up.ended(catching_up["id"])["type"] == "COMPLETED"
    assert up.deployment("slow-nightly")["schedules"][0]["active"]
    eventually(
        lambda: [
            each
            for each in up.flow_runs("gated-nightly")
            if each["auto_scheduled"] and each["state_type"] == "COMPLETED"
        ]
    )


def test_ctrl_c_closes_a_run_in_progress_and_ends_every_child(up):
    (up.home.parent / "go").unlink()
    flow_run_id, _ = get_stuck(up, "slow-nightly")
    up.cut_short = flow_run_id
    everyone = family(up.process)
    up.process.send_signal(signal.SIGINT)
    up.process.communicate(timeout=90)
    assert (up.process.returncode, living(everyone), answers(f"{up.mlflow}/health")) == (0, [], False)
    assert [each.info.status for each in recorded(up, flow_run_id)] == ["KILLED"] * 2
    with closing(sqlite3.connect(up.home / "prefect/prefect.db")) as database:
        assert not database.execute(
            "select 1 from flow_run where state_type in ('RUNNING', 'CANCELLING')"
        ).fetchall()


def test_a_night_that_ctrl_c_cancelled_is_run_later_and_a_checkpoint_starts_a_night_once(up):
    folder = up.home.parent
    (folder / "go").touch()
    pickled.save(load_policy(lambda batch: [1] * len(batch), output="actions"), folder / "one.policy")
    watching = {"name": "watched", "trigger": {"every": "7d"}, "notify": {"url": "${CHAT}", "when": "first"}}
    policies = [{"source": "*.policy", "select": "new"}]
    write(folder, "gated", settings("always_one", gate=None, policies=policies, **watching))
    up.start()
    assert told(up, up.cut_short) == ["slow: failed"]
    was_cancelled = (
        up.state(up.cut_short)["type"] == "CANCELLED"
    )  # On a slow machine, it may be killed first.
    assert sum("catch-up" in each["tags"] for each in up.flow_runs("slow-nightly")) == 1 + was_cancelled

    eventually(lambda: [each for each in up.flow_runs("watched-trigger") if each["state_name"] == "Found"])
    night = up.triggered("watched", before=[])
    assert (up.ended(night)["type"], told(up, night)) == ("COMPLETED", ["watched: first"])
    assert up.look("watched")["message"] == "There is no new checkpoint."
    assert len(up.flow_runs("watched-nightly")) == 1
    write(folder, "gated", settings("always_one", **watching | {"notify": "${CHAT}", "gate": {"marginn": 1}}))
    assert [up.look("watched")["type"] for _ in range(2)] == ["FAILED"] * 2
    assert [each["title"] for each in up.notices].count("watched: failed") == 1
    assert up.deployment("watched-trigger")["schedules"][0]["schedule"]["interval"] == 7 * 86_400
