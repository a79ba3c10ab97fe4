"""The console in headless Chromium, on a real site. The last tests end its day and its gateway."""

import os
import re
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from browsers import chromium, login_link, open_console
from playwright.sync_api import expect
from sites import Station, new_day_in
from traps import with_traps

from daybreak.gateway.pages import PAGES
from daybreak.schema import requests as r
from daybreak.schema.views import Done, Ordered

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"
PASSWORD = "a long password"
CSRF = {"x-daybreak": "1"}
LINES = 60_000

expect.set_options(timeout=30_000)


def definitions(site):
    def manual(jobs, **keys):
        return {"schedule": "manual", "jobs": jobs, **keys}

    soon = f"{datetime.now(UTC) + timedelta(hours=2):%H:%M:%S}"
    folders = {"from": str(site.folder / "in"), "to": str(site.folder / "out")}
    chatter = f"seq -f 'línea %g' {LINES}; {site.gate('chatty')}; echo the end"
    return {
        "site": new_day_in() | {"services": 1},
        "resources": {"db": 2},
        "actions": {"upload": folders | {"countdown": "1h", "description": MARKUP}},
        "streams": {
            "nightly": manual(
                {
                    "load": {"run": f"echo 'the disk is full'; test -e '{site.folder}/mended'"},
                    "report": {"run": "true", "after": "load"},
                }
            ),
            "many": manual({f"j{n}": {"wait_for": "never"} for n in range(60)}),
            "chatty": manual({"job": {"run": chatter, "needs": {"db": 2}}}),
            "marked": manual(
                {"job": {"run": 'echo "$TEXT"; exit 1', "description": MARKUP}},
                vars={"TEXT": MARKUP},
                description=MARKUP,
            ),
            "feed": manual({"fetch": {"run": "true", "confirm": True, "sets": "fed"}}),
            "books": manual(
                {
                    "post": {"run": "true", "wait_for": "fed"},
                    "aside": {"run": "true"},
                    "close": {"run": "true", "after": ["post", "aside"], "late": {"end": soon}},
                }
            ),
            "greet": manual({"job": {"run": 'echo "hello $WHO"'}}, vars={"WHO": "world"}),
            "monthly": {"schedule": {"dates": ["2099-03-31"]}, "jobs": {"job": {"run": "true"}}},
        },
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "in").mkdir()
    with Station(folder, env=with_traps(folder)) as site:
        yield site.up(definitions(site))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    """A script's error, an alert() or a breach of the content policy fails the test."""
    page, troubles = open_console(browser, site, viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", troubles.append)
    page.on("dialog", troubles.append)
    page.on("console", lambda it: "Security Policy" in it.text and troubles.append(it.text))
    yield page
    page.close()
    assert not troubles


def order(site, stream, **keys):
    return site.client.post("order", r.OrderStream(target=stream, **keys), Ordered).runs


def row(page, run_id):
    return page.locator(f"[id='run-{run_id}']")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def go_to(page, title):
    page.locator("#menu").get_by_role("link", name=title).click()
    expect(page).to_have_title(f"{title} · daybreak")


def agree(page, label, reason=""):
    dialog = page.locator("dialog")
    dialog.get_by_label("Reason").fill(reason)
    button(dialog, label).click()
    expect(dialog).to_be_hidden()


def log_in(site, page, name, role):
    user = r.SetUser(name=name, verb="add", roles=[role], password=PASSWORD)
    site.client.post("users", user, Done)
    with page.expect_event("load"):  # before its script is there, the form cannot log in
        button(page, "Log out").click()
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    with page.expect_event("load"):
        button(page, "Log in").click()
    expect(page.locator("#menu footer")).to_contain_text(role)


def test_a_link_logs_in_once(browser, site):
    link = login_link(site)
    with browser.new_page() as first, browser.new_page() as second:
        assert second.goto(site.status.console_url).status == 401
        assert second.request.head(link).status == 401  # a look at the link does not spend it
        response = first.goto(link)
        expect(first.get_by_text("No runs on this day")).to_be_visible()
        assert (
            "default-src 'none'; script-src 'self'" in response.headers["content-security-policy"]
        )
        assert second.goto(link).status == 401
        expect(second.get_by_role("alert")).to_contain_text("has been used")


def test_find_a_failure_read_its_output_rerun_it_and_see_it_go_green(site, page):
    page.evaluate("window.neverReloaded = true")
    load, report = order(site, "nightly")
    expect(page.locator("#count-failed")).to_have_text("1 failed", use_inner_text=True)
    expect(page.locator("tbody tr").first).to_have_id(f"run-{load}")
    expect(row(page, report)).to_contain_text(
        "waits for nightly/load, which failed with exit code 1"
    )

    row(page, load).locator(".why").click()
    panel = page.locator("#panel")
    expect(panel.get_by_role("region", name="Output")).to_contain_text("the disk is full")
    (site.folder / "mended").touch()
    button(panel, "Rerun").click()
    expect(page.locator("dialog")).to_contain_text(re.compile(f"What comes after.*{report}", re.S))
    agree(page, "Rerun", "made room")
    for run_id in (load, report):
        expect(row(page, run_id).locator(".state")).to_have_text("ok")

    panel.get_by_role("link", name="Attempts").click()
    expect(panel.locator("tbody .state")).to_have_text(["ok", "failed"])
    panel.get_by_role("link", name="History").click()
    expect(panel).to_contain_text(re.compile(r"rerun by \S+: made room"))
    button(panel, "Rerun").click()
    page.get_by_label("Also rerun all that follows").check()
    expect(page.locator("#question")).to_have_text("Rerun 2 runs")
    button(page, "Back").click()

    go_to(page, "Alerts")
    button(alert := page.locator("#alerts tr", has_text="nightly/load"), "Acknowledge").click()
    expect(alert).to_have_count(0)
    go_to(page, "Audit trail")
    expect(page.locator("tr", has_text="made room")).to_contain_text("rerun nightly/load")
    assert page.evaluate("window.neverReloaded")


def test_filters_live_in_the_address_and_a_selection_outlasts_updates(site, page):
    many = order(site, "many")
    page.keyboard.press("/")
    page.keyboard.type("MANY j5")
    expect(page.locator("tbody tr")).to_have_count(11)
    page.reload()
    expect(page.get_by_label("Search runs")).to_have_value("MANY j5")
    for key in "jxjx":
        page.keyboard.press(key)
    site.cli("hold", many[59])
    expect(page.locator("tbody tr").first).to_have_id(f"run-{many[59]}")
    expect(page.locator("[data-pick]:checked")).to_have_count(2)
    button(page.locator("#picked"), "Hold").click()
    agree(page, "Hold")
    assert list(site.runs("many", state="held")) == [many[5], many[50], many[59]]

    page.goto("/?stream=many&page=2")
    expect(page.locator("tbody tr")).to_have_count(10)
    page.get_by_label("Select all on this page").check()
    button(page, "Select all 60").click()
    button(page.locator("#picked"), "Hold").click()
    expect(page.locator("dialog")).to_contain_text("Left out: 3 runs")
    agree(page, "Hold")
    expect(page.locator("#count-held b")).to_have_text("60")


def test_long_output_opens_at_its_tail_and_is_followed(site, page):
    (run_id,) = order(site, "chatty")
    page.goto(f"/resources?run={run_id}&tab=output")
    expect(page.locator("#scarce")).to_contain_text("chatty/job has 2")
    expect(page.locator(".all")).to_contain_text(f"línea {LINES}")
    page.reload()
    site.open_gate("chatty")
    expect(page.locator(".all")).to_contain_text("the end")
    whole = "".join(f"línea {n + 1}\n" for n in range(LINES)) + "the end\n"
    assert len(page.locator(".all").text_content()) < len(whole) / 2

    earlier = button(page, "Show earlier output")
    while earlier.is_visible():
        before = page.evaluate("document.querySelector('run-output').start")
        earlier.click()
        page.wait_for_function("n => document.querySelector('run-output').start < n", arg=before)
    assert page.locator(".all").text_content() == whole

    page.get_by_label("Search the output").fill("LÍNEA 5999")
    page.keyboard.press("Enter")
    expect(page.locator(".found i")).to_have_text([str(n) for n in (5999, *range(59990, 60000))])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == whole


def test_the_graph_and_the_timeline_cross_streams(site, page):
    (fetch,), (post, aside, close) = order(site, "feed"), order(site, "books")
    site.await_state(aside, "ok")
    page.goto(f"/graph?around={close}&depth=1")
    expect(page.locator(".node")).to_have_count(3)
    page.get_by_role("link", name="Further").click()
    expect(page.locator(".node")).to_have_count(4)
    expect(page.locator(".graph .label")).to_have_text("on fed")
    left = [page.locator(f"[id='node-{it}']").bounding_box()["x"] for it in (fetch, post, close)]
    assert left == sorted(set(left))

    page.goto("/timeline?stream=books")
    critical = page.locator(".critical .name a")
    expect(critical).to_have_text(["feed/fetch", "books/post", "books/close"])
    expect(page.locator(f"[id='lane-{fetch}'] .figure")).to_have_text(re.compile(r"^\s*1h5\dm\s*$"))
    critical.first.click()
    button(page, "Confirm").click()
    agree(page, "Confirm")
    expect(page.locator(f"[id='lane-{close}'] .actual")).to_be_attached()


def test_the_transfer_queue_counts_down_and_can_be_reordered(site, page):
    request = r.RequestTransfer(action="upload", paths=["a.mxf", "b.mxf", MARKUP])
    site.client.post("transfers", request, list[str])
    page.goto("/transfers")
    names = page.locator(".transfers .name")
    expect(names).to_have_text(["a.mxf", "b.mxf", MARKUP])
    expect(page.locator(".transfers .how").first).to_contain_text("starts in 59m")
    button(page, "Move up").last.click()
    agree(page, "Set priority")
    expect(names).to_have_text([MARKUP, "a.mxf", "b.mxf"])


def test_order_a_stream_with_its_variables(site, page):
    go_to(page, "Order")
    page.get_by_role("link", name="Order greet").click()
    page.get_by_label("WHO", exact=True).fill("night shift")
    button(page, "Order").click()
    page.locator("tbody").get_by_role("link", name="greet/job").click()
    expect(page.locator(".all")).to_have_text("hello night shift")


def test_the_forecast_says_what_is_due_and_why_the_rest_is_not(page):
    page.goto("/forecast?day=2099-03-30")
    monthly = page.locator("#due tr", has_text="monthly")
    expect(monthly).to_contain_text("dates does not name it")
    page.get_by_label("Tuesday 31 March 2099: 1 stream").click()
    expect(monthly).to_contain_text("1 run")


def test_conditions_are_added_and_removed(site, page):
    go_to(page, "Resources")
    page.get_by_label("Name of the condition").fill("by-hand")
    button(page, "Add").click()
    agree(page, "Add")
    button(added := page.locator("tr", has_text="by-hand"), "Remove").click()
    agree(page, "Remove")
    expect(added).to_have_count(0)


def test_markup_stays_text(site, page):
    change = {"target": "marked", "reason": MARKUP}
    (run_id,) = page.request.post("/api/order", data=change, headers=CSRF).json()["runs"]
    site.await_state(run_id, "failed")
    page.request.post("/api/messages", data=MARKUP, headers=CSRF)
    places = {
        f"/?run={run_id}": (".description", ".all"),
        f"/?run={run_id}&tab=definition": (".keys",),
        "/transfers": ("#action-upload header", "#action-upload table"),
        "/order": ("#streams",),
        "/audit": ("#audit",),
        "/rejected": (".quoted",),
        "/?domain=<img src=x>": (),
    }
    for address, parts in places.items():
        page.goto(address)
        for part in parts:
            expect(page.locator(part)).to_contain_text(MARKUP)
        expect(page.locator("img[src=x]")).to_have_count(0)
    expect(page.locator(".empty")).to_contain_text("there is no domain '<img src=x>'")


def test_a_viewer_cannot_act(site, page):
    (run_id,) = order(site, "marked")
    site.await_state(run_id, "failed")
    log_in(site, page, "watcher", "viewer")
    for address in (*PAGES, f"/?run={run_id}", "/order?stream=greet"):
        assert page.goto(address).ok
        offered = page.locator(":is(main, aside) :is([data-command], [data-api], [data-pick])")
        assert not offered.count(), address
    steer = {"verb": "rerun", "runs": [run_id]}
    refusal = page.request.post("/api/steer", data=steer, headers=CSRF)
    assert refusal.status == 403
    assert site.runs(run_id)[run_id].attempts == 1


def test_a_user_of_one_stream_sees_no_other(site, page):
    (hidden,), _ = order(site, "marked"), order(site, "greet")
    log_in(site, page, "greeter", "operator:greet")
    for address in PAGES:
        text = page.request.get(address).text()
        assert not re.search("marked|nightly|books|upload", text), address
    assert "greet/job" in page.request.get("/graph").text()
    for address in ("/output?run=", "/graph?around=", "/command?verb=hold&runs="):
        assert page.request.get(address + hidden).status == 403


def test_every_page_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    for address in PAGES:
        assert page.goto(address).ok
        assert page.evaluate("main.scrollWidth <= 360 && document.body.scrollWidth <= 360"), address


@pytest.mark.parametrize(
    "address",
    ["/?day=soon", "/?page=0", "/?state=green", "/forecast?day=9999-12-31", "/graph?around=a"],
)
def test_a_bad_address_is_explained(page, address):
    assert page.goto(address).status == 400
    expect(page.get_by_role("link", name="Start afresh")).to_be_visible()


def test_a_banner_shows_while_new_day_has_stopped_the_link(site, page):
    day, (run_id,) = site.day, order(site, "greet")
    site.await_state(run_id, "ok")
    banner, heading = page.get_by_text("New Day has stopped the link"), page.locator("h1")
    before = heading.text_content()
    (pause := site.folder / "pause-date_changed").touch()
    with subprocess.Popen(site.command("newday", "--yes"), stdout=subprocess.DEVNULL):
        try:
            expect(banner).to_be_visible()
        finally:
            pause.unlink()
    expect(banner).to_be_hidden()
    expect(heading).not_to_have_text(before)
    page.get_by_label("Search runs").fill("greet")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_label("The day before").click()
    expect(page).to_have_url(re.compile(f"day={day}"))
    expect(row(page, run_id)).to_be_visible()


def test_a_banner_shows_while_the_connection_is_lost(site, page):
    supervisor, banner = site.pid("supervisor"), page.get_by_text("The connection is lost")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(site.pid("gateway"), signal.SIGKILL)
        expect(banner).to_be_visible()
    finally:
        os.kill(supervisor, signal.SIGCONT)
    expect(banner).to_be_hidden()
    (run_id,) = order(site, "greet")
    expect(page.locator("#count-ok b")).to_have_text("1")
    assert site.runs(run_id)[run_id].state == "ok"
