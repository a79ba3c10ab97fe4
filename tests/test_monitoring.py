"""One real site, as its monitors see it."""

import json
import os
import pty
import signal
import socket
import subprocess
from contextlib import closing, contextmanager

import pika
import pytest
import urllib3
from monitors import Webhook
from ports import free_port
from prometheus_client.parser import text_string_to_metric_families
from sites import Station, eventually, new_day_in

from daybreak.broker.access import LOOPBACK
from daybreak.broker.address import master_address
from daybreak.consumers.announcer import routing_key
from daybreak.host.cursors import read_cursor
from daybreak.schema.events import Event
from daybreak.schema.requests import ListEvents, MakeToken, OrderStream, SetCondition, SetUser
from daybreak.schema.views import Done, EventPage, NewToken, Ordered

PASSWORD = "correct-horse"


@pytest.fixture(scope="module")
def hook():
    with Webhook("Tok3nOfTheHook") as server:
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, hook):
    """Started in the foreground, as in a container."""
    with Station(folder := tmp_path_factory.mktemp("monitoring")) as station:
        for name in ("in", "out"):
            (folder / name).mkdir()
        (folder / "in" / "file").write_bytes(b"x" * 1234)
        bad = {"run": "echo $DB; exit 3", "secrets": ["DB"]}
        definitions = {
            "site": new_day_in() | {"services": 1},
            "notify": {"ops": {"secret": "OPS", "streams": ["bad"]}},
            "actions": {"copy": {"from": f"{folder}/in", "to": f"{folder}/out"}},
            "streams": {
                "good": {"schedule": "manual", "jobs": {"job": {"run": "true"}}},
                "bad": {"schedule": "manual", "jobs": {"job": bad}},
            },
        }
        station.cli("secret", "set", "OPS", input=hook.url)
        station.cli("secret", "set", "DB", input=PASSWORD)
        station.tls_port = free_port()
        station.home.settings.write_text(
            f'gateway_listen = "{LOOPBACK}"\ngateway_port = {station.tls_port}\n'
            '[checks]\nfeeds = "cat secrets/DB; exit 2"\nfine = "true"'
        )
        with (folder / "stdout").open("wb") as stdout:
            command = station.command("up", station.write(definitions))
            up = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
        try:
            assert any("daybreak is up" in line for line in up.stderr)
            yield station
        finally:
            up.kill()
            up.communicate()


def order(site, stream):
    return site.client.post("order", OrderStream(target=stream), Ordered).runs[0]


def scrape(site, **headers):
    return urllib3.request("GET", f"{site.home.gateway_url.read_text()}/metrics", headers=headers)


def metrics(site):
    families = text_string_to_metric_families(scrape(site).data.decode())
    return {
        " ".join([it.name.removeprefix("daybreak_"), *it.labels.values()]): it.value
        for family in families
        for it in family.samples
    }


def test_a_failure_is_notified_a_check_alerts_and_no_secret_is_logged(site, hook):
    run = order(site, "bad")
    eventually(lambda: f"run.failed {run}" in hook.text())
    problem = site.await_event("watchdog.problem", problem="check:feeds")
    assert problem["message"].startswith("the check feeds fails; it exits with 2: ")
    assert site.json("notify", "test") == [{"target": "ops", "place": 1, "ok": True, "error": None}]
    assert "daybreak: test" in [each["title"] for each in hook.received]
    assert "did you mean 'ops'" in site.cli("notify", "test", "opz", code=2).stderr
    written = hook.text() + "".join(path.read_text() for path in site.home.logs.iterdir())
    assert PASSWORD not in written
    assert "Tok3n" not in written


def test_up_in_the_foreground_prints_the_log_with_its_heartbeat(site):
    site.await_event("watchdog.heartbeat")
    log = site.home.event_log.read_bytes()
    eventually(lambda: (site.folder / "stdout").read_bytes().startswith(log))


def test_the_metrics_follow_the_work_and_pass_promtool(site):
    before = metrics(site)
    site.await_event("run.ok", run=order(site, "good"))
    site.cli("transfer", "copy", "file", "--wait")
    eventually(lambda: metrics(site)["transfers ok"] == 1)
    after = eventually(lambda: (it := metrics(site)).get("transfer_bytes_total copy") and it)
    assert after["transfer_bytes_total copy"] == 1234
    for name in ("runs ok", "events_total run.ok", "run_queued_seconds_count"):
        assert after[name] > before[name]
    for name in ("answering", "master_active", "link_up main", "process_up logger"):
        assert after[name] == 1
    assert not [name for name in after if "good" in name]
    check = subprocess.run(
        ["promtool", "check", "metrics"], input=scrape(site).data, capture_output=True
    )
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "batch.example.com"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Forwarded-For": "127.0.0.1"},  # which a bare proxy passes on from its caller
        {"X-Forwarded-Proto": "https"},
        {"X-Real-IP": "192.0.2.1"},
        {"Forwarded": "for=192.0.2.1"},
    ],
)
def test_the_metrics_need_a_token_unless_the_caller_is_local(site, header):
    token = site.home.token.read_text().strip()
    assert scrape(site, **header).status == 401
    assert scrape(site, **header, Authorization=f"Bearer {token}").status == 200


def test_the_metrics_need_a_token_through_a_proxy_that_adds_no_header(site):
    place = urllib3.util.parse_url(site.home.gateway_url.read_text())
    with socket.create_connection((place.host, place.port)) as proxy, proxy.makefile() as answer:
        proxy.sendall(f"GET /metrics HTTP/1.0\r\nHost: {place.netloc}\r\n\r\n".encode())
        assert " 401 " in answer.readline()


def test_over_tls_the_metrics_need_a_viewer_of_all_streams(site):
    def status(role):
        headers = {}
        if role:
            site.client.post("users", SetUser(name=role[-1], verb="add", roles=[role]), Done)
            token = site.client.post("tokens", MakeToken(user=role[-1]), NewToken).token
            headers["Authorization"] = f"Bearer {token}"
        with urllib3.PoolManager(ca_certs=str(site.home.authority)) as pool:
            url = f"https://{LOOPBACK}:{site.tls_port}/metrics"
            return pool.request("GET", url, headers=headers).status

    assert [status(role) for role in (None, "viewer:good", "viewer")] == [401, 403, 200]


@contextmanager
def channel_to(url):
    with closing(pika.BlockingConnection(pika.URLParameters(url))) as connection:
        yield connection.channel()


@contextmanager
def subscribed(url, *keys, **arguments):
    with channel_to(url) as channel:
        queue = channel.queue_declare("", exclusive=True, arguments=arguments).method.queue
        for key in keys:
            channel.queue_bind(queue, "daybreak.events", key)
        yield channel.consume(queue, auto_ack=True, inactivity_timeout=60)


@pytest.mark.filterwarnings("ignore:BlockingConnection")
def test_a_subscriber_gets_each_event_across_a_crash_and_a_full_one_harms_no_one(site):
    url = site.json("publisher", "add", "siem", "--allow", "events:run.*")["url"]
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    with subscribed(url, "run.*.good.#") as deliveries, subscribed(url, "run.#", **full):
        for crash in (False, True):
            if crash:
                os.kill(site.pid("logger"), signal.SIGKILL)
            ended = site.await_event("run.ok", run=order(site, "good"))
            keys = [next(deliveries) for _ in range(2)]
            assert [it[0].routing_key for it in keys] == ["run.started.good.job", "run.ok.good.job"]
            assert json.loads(keys[1][2]) == ended
            assert keys[1][1].content_type == "application/json"
            eventually(lambda at=ended["seq"]: read_cursor(site.home, "announcer") >= at)
    numbers = [each["seq"] for each in site.events()]
    assert numbers == list(range(1, len(numbers) + 1))
    site.cli("publisher", "remove", "siem", "--yes")
    eventually(lambda: read_cursor(site.home, "announcer") is None)


@pytest.mark.filterwarnings("ignore:BlockingConnection")
def test_an_absent_subscribers_queue_stops_growing(site):
    login = site.json("publisher", "add", "away", "--allow", "events:bulk")
    queue = f"{login['exchange']}.mine"
    with channel_to(login["url"]) as channel:
        channel.queue_declare(queue, durable=True, arguments={"x-max-length-bytes": 2**40})
        channel.queue_bind(queue, "daybreak.events", "bulk")
    with channel_to(master_address(site.home).url) as channel:
        channel.confirm_delivery()
        for _ in range(40):
            channel.basic_publish("daybreak.events", "bulk", bytes(2**20))
        assert channel.queue_declare(queue, passive=True).method.message_count == 32


@pytest.mark.parametrize(
    ("name", "details", "key"),
    [
        ("run.failed", {"run": "eod/close@2027-01-05:2"}, "run.failed.eod.close"),
        ("transfer.done", {"run": "transfer.up/7@2027-01-05", "action": "up"}, "transfer.done.up"),
        ("stream.ordered", {"stream": "eod", "run": "a/b@2027-01-05"}, "stream.ordered.eod"),
        ("condition.added", {"condition": "fed", "run": "a/b@2027-01-05"}, "condition.added.fed"),
        ("link.down", {}, "link.down.main"),
        ("workstation.dead", {"peer": "lon1"}, "workstation.dead.lon1"),
        ("newday.resumed", {}, "newday.resumed"),
    ],
)
def test_routing_keys(name, details, key):
    assert routing_key(Event(0, name, "main", details)) == key


def test_events_follow_shows_what_its_filters_let_through(site):
    start = site.events()[-1]["seq"]
    arguments = ("events", "--follow", "--json", "--after", start, "--run", "bad")
    command = site.command(*arguments, "--level", "error")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            for _ in range(2):
                order(site, "good")
                failed = site.await_event("run.failed", run=order(site, "bad"))
                assert json.loads(follower.stdout.readline()) == failed
        finally:
            follower.send_signal(signal.SIGINT)
    assert follower.returncode == 130


def test_events_are_readable_on_a_terminal(site):
    site.await_event("run.failed", run=(run := order(site, "bad")))
    ours, theirs = pty.openpty()
    command = site.command("events", "--event", "run.failed", "--limit", 1)
    subprocess.run(command, stdout=theirs, check=True, env=os.environ | {"NO_COLOR": "1"})
    assert f"main  {run}  " in os.read(ours, 4096).decode()
    for end in (ours, theirs):
        os.close(end)
    assert "did you mean 'run.failed'" in site.cli("events", "--event", "run.fail", code=2).stderr


def test_events_page_backwards_and_leave_out_heartbeats(site):
    site.await_event("watchdog.heartbeat")
    pages = [site.client.get("events", ListEvents(limit=5), EventPage)]
    while before := pages[0].earlier:
        pages.insert(0, site.client.get("events", ListEvents(limit=5, before=before), EventPage))
    found = [each for page in pages for each in page.events]
    site.await_event(None, seq=found[-1]["seq"])
    logged = [each for each in site.events() if each["event"] != "watchdog.heartbeat"]
    assert found == logged[: len(found)]


def test_audit_shows_who_did_what_when_and_why(site):
    site.client.post("conditions", SetCondition(name="early"), Done)
    site.cli("condition", "add", "feed", "--reason", "it came\nby mail")
    added = site.await_event("condition.added", condition="feed")
    assert site.json("audit", "--since", added["time"][:23]) == [added]
    [row] = site.cli("audit", "--limit", 1).stdout.splitlines()[1:]
    assert row.split()[2:5] == [added["user"], "condition.added", "condition=feed"]
    assert row.endswith(r"it came\nby mail")
    assert site.json("audit", "--user", "nobody-at-all") == []
