"""Notifications, through Apprise to real servers on loopback."""

import asyncio

import pytest
from loguru import logger
from monitors import BareMaster, Mailbox, Webhook
from sites import eventually
from supervising import posted

from daybreak.consumers import notifier
from daybreak.host.cursors import read_cursor
from daybreak.host.health import write_problems
from daybreak.host.notifications import Notification, send, urls_in, without
from daybreak.host.secrets import set_secret
from daybreak.schema.definitions import Notify
from daybreak.schema.errors import InvalidError, RefusedError
from daybreak.schema.reading import read_definitions

RUN = "eod/close@2027-01-05"


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    logger.remove()
    for name in ("LOOK", "GATHER", "QUIET", "STRANDED"):
        monkeypatch.setattr(notifier, f"{name}_SECONDS", 0.05)
    monkeypatch.setattr(notifier, "RETRY_SECONDS", (0.05,))


@pytest.fixture
def hook():
    with Webhook("Tok3nOfTheHook") as server:
        yield server


def master_for(folder, urls, **narrowing):
    master = BareMaster(folder, notify={"ops": Notify(secret="OPS", **narrowing)})
    set_secret(master.home, "OPS", urls.encode())
    return master


def settled(master, place=1):
    name = f"notify.ops.{place}"
    eventually(lambda: read_cursor(master.home, name) == master.store.event_number)


def test_a_storm_is_one_notification_that_is_not_repeated_after_a_restart(tmp_path, hook):
    master = master_for(tmp_path, hook.url)
    master.emit("link.up", at="lon2")
    master.emit("run.late", 3000, run=RUN, message="has not\nstarted\x1b")
    master.emit("run.ok", 50, run=RUN)
    master.emit("link.down", at="lon1", message="lon1 does not answer")
    master.emit("link.up", at="lon1")
    master.emit("run.failed", run=RUN, message="exit code 3")
    with master:
        settled(master)
    with master:
        master.emit("run.ok", run=RUN)
        settled(master)
    [only] = hook.received
    assert only["title"].startswith("daybreak: 3,003 events: 3,000 run.late, ")
    assert only["type"] == "failure"
    lines = only["message"].splitlines()
    assert lines[0].endswith(f"run.late {RUN} on main: has not started")
    assert [line.split()[2] for line in lines[20:23]] == ["link.down", "link.up", "run.failed"]
    assert lines[23:] == ["and 2,980 more; see `daybreak alerts`"]


def test_a_url_that_hangs_or_fails_delays_no_other_and_misses_nothing(tmp_path, hook):
    hook.status = 503
    hook.open.clear()
    with Mailbox() as mail, master_for(tmp_path, f"{hook.url}\r\n{mail.url}\r\n") as master:
        master.emit("run.failed", run=RUN, message="<b>café</b>")
        eventually(lambda: mail.received and hook.tries)
        assert mail.received[0]["subject"] == f"daybreak: run.failed {RUN} on main"
        assert "<b>café</b>" in mail.received[0].get_body(["plain"]).get_content()
        hook.open.set()
        [failure] = eventually(lambda: posted(master.home, "notify.failed"))
        assert "503" in failure["message"]
        assert "Tok3n" not in failure["message"]
        hook.status = 200
        settled(master)
        assert (len(hook.received), len(mail.received)) == (1, 1)
        assert "café" in hook.text()
        assert len(posted(master.home, "notify.failed")) == 1
        assert len(posted(master.home, "notify.recovered")) == 1


def test_alerts_wait_for_a_missing_secret_and_streams_narrow_them(tmp_path, hook):
    with BareMaster(tmp_path, notify={"ops": Notify(secret="OPS", streams=("eo*",))}) as master:
        master.emit("run.failed", run="other/job@2027-01-05")
        master.emit("link.down")
        master.emit("run.failed", run=RUN)
        [failure] = eventually(lambda: posted(master.home, "notify.failed"))
        assert "daybreak secret set OPS" in failure["message"]
        set_secret(master.home, "OPS", hook.url.encode())
        settled(master)
    assert [each["title"] for each in hook.received] == [f"daybreak: run.failed {RUN} on main"]


def test_a_problem_gets_out_once_though_the_master_stores_nothing(tmp_path, hook):
    with master_for(tmp_path, hook.url) as master:
        settled(master)
        write_problems(master.home, {"processes": "not working: master"})
        eventually(lambda: hook.received)
        master.emit("watchdog.problem", problem="processes", message="not working: master")
        settled(master)
    assert hook.text().count("not working: master") == 1


def test_a_restore_in_a_new_home_does_not_send_old_alerts_again(tmp_path, hook):
    master = master_for(tmp_path, hook.url)
    master.emit("run.failed", run=RUN)
    master.emit("store.restored")
    with master:
        settled(master)
    assert [each["title"] for each in hook.received] == ["daybreak: store.restored on main"]


def test_a_pattern_picks_among_alerts_and_a_whole_name_picks_any_event():
    assert {"run.failed", "watchdog.cleared"} <= set(notifier.event_names(()))
    assert "run.ok" not in notifier.event_names(()) + notifier.event_names(("run.*",))
    assert set(notifier.event_names(("run.ok", "clock.*"))) == {"run.ok", "clock.doubted"}


def test_an_unknown_event_in_the_definitions_is_an_error():
    with pytest.raises(InvalidError, match=r"site.yaml:2: .*did you mean 'run.failed'"):
        read_definitions({"site.yaml": "notify:\n  ops: {secret: OPS, events: [run.faild]}\n"})


def test_so_is_an_unknown_stream():
    with pytest.raises(InvalidError, match="unknown stream 'eod'"):
        read_definitions({"site.yaml": "notify:\n  ops: {secret: OPS, streams: [eod]}\n"})


def test_no_error_holds_a_part_of_the_url():
    with pytest.raises(RefusedError, match="no Apprise URL") as refusal:
        asyncio.run(send("nosuch://hunter2", Notification("title", "body", "info")))
    assert "hunter2" not in str(refusal.value)
    url = "mailto://ann:p%40ss@host?to=ops"
    assert without(url, "Failed to log in as ANN with p@ss") == "Failed to log in as * with *@*"


def test_a_secret_holds_urls_as_people_save_them(tmp_path):
    home = BareMaster(tmp_path).home
    set_secret(home, "OPS", "\ufeffa://x?to=b,c, d://y\r\n\r\ne://z f://w \n".encode())
    assert urls_in(home, "OPS") == ["a://x?to=b,c", "d://y", "e://z", "f://w"]


def test_a_problem_that_the_agent_found_gets_out_too(tmp_path, hook):
    with master_for(tmp_path, hook.url) as master:
        master.emit("watchdog.problem", message="no job starts here")
        eventually(lambda: "no job starts here" in hook.text())
