"""The event log: each event once and in order, whatever happens to its file or its store."""

import json
import time
from datetime import UTC
from types import SimpleNamespace

import pytest
from loguru import logger
from monitors import BareMaster
from postgres import Postgres
from sites import eventually
from sqlalchemy import delete

from daybreak.cli.eventlog import Follower, readable
from daybreak.cli.events import _fetch
from daybreak.cli.terminal import printable
from daybreak.consumers import event_views
from daybreak.consumers.event_log import as_lines
from daybreak.consumers.facts import StoredFacts
from daybreak.host.cursors import read_cursor, write_cursor
from daybreak.host.logs import _indent
from daybreak.host.status import log_position
from daybreak.schema.access import Access
from daybreak.schema.events import Event
from daybreak.schema.requests import ListEvents
from daybreak.store.tables import events
from daybreak.store.writing import Store


@pytest.fixture(autouse=True)
def _no_other_sink():
    logger.remove()


def logged(master):
    eventually(lambda: log_position(master.home)[0] == master.store.event_number)
    paths = [*sorted(master.home.logs.glob("daybreak.*.jsonl")), master.home.event_log]
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def numbers(master):
    return [each["seq"] for each in logged(master)]


def test_it_rotates_and_keeps_the_newest_files(tmp_path):
    with BareMaster(tmp_path, "log_file_mb = 1\nlog_files = 2") as master:
        master.emit("run.alert", 12_000, message="x" * 300)
        found = numbers(master)
    assert found == list(range(found[0], 12_002))
    assert found[0] > 1
    sizes = [path.stat().st_size for path in master.home.logs.glob("daybreak*.jsonl")]
    assert len(sizes) == 3
    assert max(sizes) <= 10**6


@pytest.mark.parametrize("mishap", ["cut line", "rotated", "rotated, then a power cut", "deleted"])
def test_a_restart_goes_on_where_the_log_ends(tmp_path, mishap):
    with BareMaster(tmp_path) as master:
        master.emit("run.ok", 4)
        logged(master)
    home, log = master.home, master.home.event_log
    if mishap == "cut line":
        log.write_bytes(log.read_bytes()[:-10])
    elif mishap == "deleted":
        log.unlink()
    else:
        log.rename(log.with_suffix(".2027-01-05_00-00-00_000000.jsonl"))
    if "power" in mishap:
        home.log_position.write_bytes(b"")
    master.emit("run.ok", 2)
    with master:
        assert numbers(master) == list(range(6 if mishap == "deleted" else 1, 8))


def test_a_file_that_is_moved_away_is_made_again(tmp_path):
    with BareMaster(tmp_path) as master:
        logged(master)
        master.home.event_log.rename(tmp_path / "moved")
        master.emit("run.ok")
        assert numbers(master) == [2]


def test_after_a_restore_no_new_event_is_missed(tmp_path):
    with BareMaster(tmp_path) as master:
        master.emit("run.ok", 3)
        logged(master)
    write_cursor(master.home, "announcer", 4)
    master.store.connection.execute(delete(events).where(events.c.number > 1))
    master.store.commit()
    master.store = Store(master.store_connection)
    time.sleep(0.01)  # the log's times are in milliseconds
    master.emit("run.started", 5)
    with master:
        assert numbers(master) == [1, 2, 3, 4, 2, 3, 4, 5, 6]
        assert read_cursor(master.home, "announcer") in (1, None)


def test_it_outlasts_an_outage_of_postgresql(tmp_path):
    with Postgres() as server, BareMaster(tmp_path, f'database_url = "{server.database()}"') as it:
        logged(it)
        said = []
        logger.add(said.append, level="WARNING")
        server.kill()
        eventually(lambda: said)
        server.start()
        it.store_connection.invalidate()
        it.connect()
        it.store = Store(it.store_connection)
        it.emit("run.ok", 2)
        assert numbers(it) == [1, 2, 3]
        assert "p%40ss" not in "".join(said)


FORGERY = 'a\n{"event":"run.ok"}\r\x1b[2J\x85\x9b\u2028\u2029\u202e\0 {x} \\'


def test_users_text_cannot_forge_a_line_or_a_field():
    event = Event(0, "run.alert", "main", {"message": FORGERY, "level": "info", "seq": 9})
    text = as_lines([(1, event)], UTC)
    assert text.removesuffix("\n").isprintable()
    line = json.loads(text)
    assert (line["message"], line["level"], line["seq"]) == (FORGERY, "warning", 1)
    assert printable(readable(line)).isprintable()
    _indent(record := {"extra": {}, "message": FORGERY})
    assert all(line.startswith("  ") for line in record["message"].splitlines()[1:])


def test_up_shows_whole_lines_across_a_repair_and_a_rotation(tmp_path, capfdbinary):
    (log := tmp_path / "log").write_bytes(b'{"seq":1}\n{"seq":2,"cut')
    follower = Follower(log)
    follower.show_news()
    log.write_bytes(b'{"seq":1}\n{"seq":2}\n')
    log.rename(tmp_path / "old")
    log.write_bytes(b'{"seq":3}\n{"se')
    follower.show_news()
    assert capfdbinary.readouterr().out == b'{"seq":2}\n{"seq":3}\n'


@pytest.mark.parametrize("after", [None, 0])
def test_a_search_goes_on_past_what_one_request_may_scan(tmp_path, monkeypatch, after):
    master = BareMaster(tmp_path)
    for _ in range(3):
        master.emit("run.failed", run="eod/close@2027-01-05")
        master.emit("run.ok", 24, run="eod/close@2027-01-05")
    monkeypatch.setattr(event_views, "_MOST_SCANNED", 10)
    facts = StoredFacts(master.home, master.store, Access(), master=True)

    def get(path, request, kind):
        page = event_views.list_events(master.store, facts, request)
        master.emit("run.failed")  # a site that never rests
        return page

    request = ListEvents(level="error", after=after)
    found, reached = _fetch(SimpleNamespace(get=get), request, None, 100)
    assert ([each["seq"] for each in found], reached) == ([2, 27, 52], 76)
