"""The queue of transfers and its movers, as an operator uses them."""

import hashlib
import os
import pty
import re
import subprocess
import time
from contextlib import suppress
from datetime import datetime

import pytest
from moving import MIB
from sites import days_after, eventually

from daybreak.schema.requests import Steer
from daybreak.schema.views import Steered


def most_at_once(views):
    return max(sum(it.started <= each.started < it.ended for it in views) for each in views)


def by_start(views):
    return sorted(views, key=lambda it: it.started)


def test_the_model_case(site, tap):
    lane = site.lane("model", tap, concurrency=3, countdown="5s")
    files = lane.put(MIB, *"abcde")
    ids = site.main.cli("transfer", "model", *files).stdout.split()
    queued = eventually(lambda: (views := lane.views())[-1].starts_at and views)
    assert [(it.id, it.state) for it in queued] == [(each, "queued") for each in ids]
    assert not lane.agents()

    lane.await_copying("c")
    eventually(lambda: lane.agents() == {"model.agent-1", "model.agent-2"})
    for done, following in ("ad", "be"):
        tap.open(done)
        lane.await_copying(following)
    tap.open(*files)

    views = lane.await_done(5)
    assert [it.mover for it in views] == ["main", "agent-1", "agent-2", "main", "agent-1"]
    assert (by_start(views), most_at_once(views)) == (views, 3)
    assert datetime.fromisoformat(views[0].started) >= datetime.fromisoformat(queued[0].starts_at)
    assert lane.destination.files() == files
    assert views[0].sha256 == hashlib.sha256(files["a"]).hexdigest()
    eventually(lambda: not lane.agents())


def test_the_table_shows_an_active_request_with_its_mover_rate_and_time_left(site):
    lane = site.lane("shown", rate="16KiB/s")
    (request,) = lane.request(*lane.put(4 * MIB, "a"))
    lane.await_view("a", lambda it: it.rate)
    table = site.main.cli("transfers", "shown").stdout
    assert re.search(r" a +active +50 +main +\d+% of 4.0 MiB +[\d.]+ .iB/s, .+ left", table)
    lane.steer("cancel", request)


def test_one_request_launches_no_agent_and_its_log_lists_each_checksum(site):
    lane = site.lane("lone", concurrency=3, rate="1MiB/s")
    files = lane.put(MIB / 2, "set/a", "set/b")
    (request,) = lane.request("set")
    while lane.view("set").state != "done":
        assert not lane.agents()
        time.sleep(0.05)
    assert lane.view("set").mover == "main"
    assert site.main.cli("log", request).stdout.splitlines() == [
        f"copied {hashlib.sha256(data).hexdigest()} {len(data)} {name!r}"
        for name, data in files.items()
    ]


def test_shared_movers_work_in_one_process_however_many_they_are(site, tap):
    count = min(32, os.process_cpu_count() + 4) + 1  # more than asyncio has threads
    lane = site.lane("shared", tap, concurrency=count, agents="shared")
    files = lane.put(MIB, *(f"f{n}" for n in range(count + 1)))
    lane.request(*files)
    eventually(lambda: len(lane.destination.unfinished()) == count)
    assert not lane.agents()
    tap.open(*files)
    views = lane.await_done(count + 1)
    assert {it.mover for it in views} == {"main", *(f"agent-{n}" for n in range(1, count))}
    assert (most_at_once(views), {it.attempts for it in views}) == (count, {1})
    assert lane.destination.files() == files
    del site.definitions["actions"]["shared"]


def test_steering_the_queue_and_an_active_request(site):
    lane, cli = site.lane("steer", rate="256KiB/s"), site.main.cli
    lane.put(16 * MIB, "long")
    files = lane.put(100, "a", "b", "c", "held", "cancelled")
    long, _, _, c, held, cancelled = lane.request("long", *files)
    lane.await_copying("long")
    cli("priority", c, 90)
    cli("priority", long, 10)
    cli("hold", held)
    cli("cancel", cancelled)
    assert "needs a free mover of steer" in cli("why", c).stdout
    assert "it is running" in cli("rerun", long, code=1).stderr
    assert [it.state for it in lane.views()[:4]] == ["active", "queued", "queued", "queued"]

    cli("hold", long)
    lane.await_done(3)
    assert [it["path"] for it in lane.events("transfer.done")] == ["c", "a", "b"]
    assert lane.view("long").held and len(lane.destination.unfinished()) == 1

    cli("release", long)
    lane.await_copying("long")
    lane.steer("hold", long)
    lane.steer("release", long)  # perhaps before its mover has heard of the hold
    cli("cancel", long)
    lane.await_state("long", "cancelled")
    eventually(lambda: not lane.destination.unfinished())

    cli("release", held)
    cli("rerun", cancelled)
    lane.await_done(5)
    files |= lane.put(100, "long")
    cli("rerun", long)
    lane.await_done(6)
    assert lane.destination.files() == files
    assert not lane.events("transfer.failed")


def test_stops_that_race_with_claims_and_sweeps_lose_nothing(site):
    lane = site.lane("race", rate="1MiB/s")
    files = lane.put(MIB, "a")
    (request,) = lane.request("a")
    for pause in (0, 0.002, 0.01, 0.05, 0.2):
        time.sleep(pause)
        site.main.client.post("steer", Steer(verb="cancel", runs=[request]), Steered)  # or too late
        if lane.await_view("a", lambda it: it.state in ("cancelled", "done")).state == "done":
            os.remove(lane.destination.path / "a")
        lane.steer("rerun", request)
    lane.await_state("a", "done")
    assert lane.destination.files() == files
    assert not lane.events("transfer.failed")


def test_bad_requests_are_refused_and_failures_alert(site):
    lane, cli = site.lane("bad"), site.main.cli
    for path in ("", "../up", "/etc/hosts"):
        assert "path" in cli("transfer", "bad", "fine", path, code=2).stderr
    assert "UTF-8" in cli("transfer", "bad", "caf\udce9", code=2).stderr
    assert "bad" in cli("transfer", "bda", "a", code=2).stderr
    assert not lane.views()

    lane.put(10, "good", "taken")
    lane.destination.write("taken", b"other")
    failed = cli("transfer", "bad", "absent", "good", "taken", "--wait", code=1).stderr
    assert re.search("2 transfers not done.*absent.*matches no file.*taken.*exists", failed, re.S)
    assert [(it.state, it.attempts) for it in lane.views()] == [
        ("failed", 1),
        ("done", 1),
        ("failed", 1),
    ]
    assert "'absent' matches no file" in cli("alerts").stdout

    (request,) = lane.request("*")
    lane.await_state("*", "failed")
    delivered, failure = cli("log", request).stdout.splitlines()
    assert re.fullmatch(r"identical \w{64} 10 'good'", delivered) and "'taken' exists" in failure


def test_progress_bars_on_a_terminal(site, tap):
    def plain(shown):
        return re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode(errors="replace"))

    lane = site.lane("bars", tap)
    files = lane.put(40 * MIB, "[bold]" + "long" * 30) | lane.put(1, "next")
    bar = re.compile(r"\[bold\]long.*━.* main +\d+% of 40.0 MiB +[\d.]+ .iB/s, \S+ left")
    screen, terminal = pty.openpty()
    command = site.main.command("transfer", "bars", *files, "--wait")
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env) as waiting:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", 0) as file, suppress(OSError):  # EIO, once it has ended
            while chunk := file.read(65536):
                shown += chunk
                if bar.search(text := plain(shown)) or b"50%" in chunk:
                    tap.open(*files)
    assert waiting.returncode == 0
    assert bar.search(text)
    assert re.search(r"next .* queued", text) and "0 of 2" in text
    assert text.rstrip().endswith("2 files, 40.0 MiB, verified")


def test_a_long_queue_keeps_its_order(site):
    lane = site.lane("many")
    files = lane.put(1, *(f"f{n}" for n in range(130)))
    views = site.main.json("transfer", "many", *files, "--wait")
    assert [(it["path"], it["state"]) for it in views] == [(name, "done") for name in files]
    lane.await_done(len(files))
    assert [it["path"] for it in lane.events("transfer.done")] == list(files)


def test_transfer_jobs(site):
    def job(path, wait=False, **keys):
        return {"transfer": {"action": "feeds", "path": path, "wait": wait}, **keys}

    mended = [{"when": {"output": "matches no file"}, "do": ["set_ok", {"alert": "no extras"}]}]
    jobs = {
        "fetch": job("{{WHO}}-{{day:%Y%m%d}}.csv", wait=True),
        "load": {"run": site.main.mark, "after": ["fetch"]},
        "never": job("never", wait=True, until=site.definitions["site"]["new_day"]),
        "slow": job("slow", timeout="1s"),
        "extras": job("extras/*", rules=mended),
    }
    lane, main = site.lane("feeds", jobs=jobs, settle="1s", rate="1MiB/s"), site.main
    lane.put(30 * MIB, "slow")
    main.cli("order", "feeds", "--var", "WHO=bank")
    name = f"bank-{main.day.replace('-', '')}.csv"
    assert f"waits for {name} to appear" in main.cli("why", "feeds/fetch").stdout
    files = lane.put(1000, name)

    main.await_state("feeds/load", "ok")
    assert main.await_state("feeds/never", "skipped").reason == "window"
    assert main.await_state("feeds/slow", "failed").reason == "timeout"
    main.await_state("feeds/extras", "ok")
    main.await_event("run.alert", message="no extras")
    eventually(lambda: lane.destination.files() == files)
    assert {it.path for it in lane.views()} == {name, "slow", "extras/*"}


def test_a_watch_requests_each_settled_file_once_for_each_size_and_time(site):
    lane = site.lane("drop", watch="**/*.csv", settle="2s", apply=False)
    files = lane.put(10, "old.csv", "deep/a[1].csv")
    lane.put(10, "other.txt")
    lane.source.write("caf\udce9.csv", b"")
    site.apply()
    lane.await_done(2)
    assert "not UTF-8" in site.main.await_event("transfer.watch_failed")["message"]

    for pieces in range(1, 6):  # F29
        lane.source.write("in.csv", b"piece" * pieces)
        time.sleep(0.5)
    lane.await_done(3)
    files["in.csv"] = b"piece" * 5

    site.restart("agent")
    os.utime(lane.source.path / "old.csv", (1e9, 1e9))
    paths = [it.path for it in lane.await_done(4)]
    assert sorted(paths) == sorted([*files, "old.csv"])
    assert lane.destination.files() == files
    del site.definitions["actions"]["drop"]


def test_a_watched_file_that_is_rewritten_before_its_turn_is_not_moved_half_written(site):
    lane = site.lane("again", watch="*", settle="0s", mode="move", apply=False)
    lane.put(10, "a")
    lane.destination.write("a", b"in the way")
    site.apply()
    first = lane.await_state("a", "failed")
    site.definitions["actions"]["again"] |= {"settle": "1h"}
    site.apply()
    (lane.destination.path / "a").unlink()
    lane.source.write("a", b"half")
    lane.steer("rerun", first.id)
    lane.await_view("a", lambda it: "changed while its request waited" in (it.error or ""))
    assert (lane.source.files(), lane.destination.files()) == ({"a": b"half"}, {})
    del site.definitions["actions"]["again"]


@pytest.mark.parametrize("agents", ["separate", "shared"])
def test_an_action_that_shrinks_or_goes_in_the_middle_of_a_copy(site, agents):
    name = f"going-{agents}"
    lane = site.lane(name, concurrency=2, agents=agents, rate="256KiB/s")
    lane.request(*lane.put(16 * MIB, "a", "b", "c"))
    # Movers that start together, with requests already waiting, take them in either order.
    path_of = {lane.await_copying(path).mover: path for path in "ab"}
    site.definitions["actions"][name]["concurrency"] = 1
    site.apply()
    lane.await_state(path_of["agent-1"], "queued")
    kept = lane.view(path_of["main"])
    assert (kept.state, kept.attempts) == ("active", 1)

    del site.definitions["actions"][name]
    site.apply()
    for path in "abc":
        assert "its action was removed" in lane.await_state(path, "failed").error
    eventually(lambda: lane.destination.files() == {})


def test_requests_and_watches_go_on_without_the_master_and_across_new_day(site):
    lane = site.lane("alone", rate="1MiB/s", watch="*.csv", settle="0s")
    files = lane.put(2 * MIB, "a") | lane.put(10, "b", "held")
    with site.frozen("mover", "main"):
        held = lane.request(*files)[-1]
        lane.steer("hold", held)
    with site.without("master"):
        files |= lane.put(10, "new.csv")
        eventually(lambda: lane.destination.files().keys() == {"a", "b", "new.csv"})
    lane.await_done(3)

    day = site.main.day
    files |= lane.put(3 * MIB, "c") | lane.put(10, "d")
    lane.request("c", "d")
    site.main.cli("newday", "--yes")
    assert site.main.day == days_after(day)
    site.main.cli("release", held)
    views = lane.await_done(6)
    assert [(it.state, it.attempts) for it in views] == [("done", 1)] * 6
    assert lane.destination.files() == files
