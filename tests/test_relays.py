"""Jobs' output on its way to the file: whole, whatever the job opens and whoever dies."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from benches import GATED, a_bench, living, order  # noqa: F401

from daybreak.host import relays
from daybreak.host.attempts import attempt_path, group_members
from daybreak.schema.definitions import Do, Rule, When

REOPENS = "echo 1; echo 2 >/dev/stderr; echo 3 >/dev/stdout; echo 4 | tee /dev/stderr; echo 5 >&2"
REOPENED = "1\n2\n3\n4\n4\n5\n"
AWAIT_GO = "until [ -e go ]; do sleep 0.01; done"
MUCH = "seq 100000"
MUCH_OUTPUT = "".join(f"{n}\n" for n in range(1, 100_001))


def looking_for(*patterns):
    return tuple(Rule(when=When(output=it), do=(Do(verb="set_ok"),)) for it in patterns)


def file_of(bench, it):
    return Path(attempt_path(bench.home.output, it.id, 1))


def cat_of(bench, it):
    def find():
        with_cat = (p for p in group_members(bench.marker(it).relay) if p.name() == "cat")
        return next(with_cat, None)

    bench.until(find)
    return find()


@pytest.fixture
def never_let_go(monkeypatch):
    """However slow the machine, the job counts as one that ends at once."""
    monkeypatch.setattr(relays, "_HELD_SECONDS", 600)
    monkeypatch.setattr(relays, "_SPARE_SECONDS", 600)


@pytest.mark.parametrize("user", [None, "nobody"])
@pytest.mark.parametrize(("first", "before"), [(":", ""), (MUCH, MUCH_OUTPUT)], ids=["few", "much"])
def test_opening_the_output_again_erases_nothing(bench, never_let_go, user, first, before):
    rules = looking_for(r"\A1$", "absent", r"^5\n\z")
    it = order(f"{first}; {REOPENS}", user=user, dir="/", rules=rules)
    end = bench.run(it)
    if user and os.geteuid() != 0:
        assert end.trouble == "start"
        return
    assert (end.exit_code, end.matched) == (0, (0, 2))
    assert file_of(bench, it).read_text() == before + REOPENED
    status = file_of(bench, it).stat()
    assert (status.st_uid, status.st_mode & 0o777) == (os.geteuid(), 0o600)


def test_quick_jobs_share_a_relay_but_no_output(bench, never_let_go):
    runs = ["echo a", "true", r"printf 'b\0c'", "true"]
    orders = [order(run, f"j{n}") for n, run in enumerate(runs)]
    orders.append(order("true", "silent", rules=looking_for("a")))
    assert {(end.exit_code, end.matched, end.trouble) for end in map(bench.run, orders)} == {
        (0, (), None)
    }
    assert [bench.output(it) for it in orders] == ["a\n", "", "b\0c", "", ""]
    [relay] = {bench.marker(it).relay for it in orders}
    os.kill(relay, signal.SIGKILL)
    bench.until(lambda: not living(relay))
    assert bench.run(it := order(MUCH)).exit_code == 0
    assert file_of(bench, it).read_text() == MUCH_OUTPUT


def test_a_pipe_that_another_user_had_is_not_lent_again(bench, never_let_go):
    bench.run(theirs := order("true", "theirs", user="nobody", dir="/"))
    bench.run(mine := order("true"))
    assert bench.marker(theirs).relay != bench.marker(mine).relay


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "child", [f"{AWAIT_GO}; echo late", "until [ -e go ]; do echo; done; echo late"]
)
def test_a_child_in_the_background_neither_delays_the_end_nor_loses_output(bench, child, restart):
    it = order(f"{MUCH}; ({child}) & echo last", rules=looking_for("^last$"))
    bench.jobs.start(it, 1)
    if restart:
        bench.restart()
        bench.jobs.start(it, 1)
    assert bench.end().matched == (0,)
    bench.restart()
    (bench.folder / "go").touch()
    bench.until(lambda: not living(bench.marker(it).relay))
    assert file_of(bench, it).read_text().split() == [*MUCH_OUTPUT.split(), "last", "late"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("child", [":", "until [ -e over ]; do sleep 0.01; done"])
def test_the_end_waits_for_a_relay_that_is_behind(bench, child, restart):
    it = order(f"{GATED}; ({child}) & echo last", rules=looking_for("^last$"))
    bench.begin(it)
    (cat := cat_of(bench, it)).suspend()
    try:
        bench.until(lambda: cat.status() == psutil.STATUS_STOPPED)
        if restart:
            bench.restart()
            bench.jobs.start(it, 1)
        (bench.folder / "go").touch()
        bench.until(lambda: bench.marker(it).outcome)
        bench.let_it_poll()
        assert not bench.ends
        cat.resume()
        assert bench.end().matched == (0,)
    finally:
        (bench.folder / "over").touch()


@pytest.mark.parametrize("user", [None, "nobody"] if os.geteuid() == 0 else [None])
def test_an_agent_killed_just_after_the_spawn_blocks_no_job_and_loses_nothing(bench, user):
    agent = f"""
import asyncio, os, pathlib, time
from daybreak.host.home import Home
from daybreak.host.jobs import Jobs
from benches import order
async def main():
    jobs = Jobs(Home(pathlib.Path({str(bench.home.path)!r})), print)
    for name, run in (("few", {REOPENS!r}), ("much", {f"{MUCH}; {REOPENS}"!r})):
        jobs.start(order(run, name, user={user!r}, dir="/"), 1)
    os.kill(os.getpid(), 9)
asyncio.run(main())"""
    done = subprocess.run([sys.executable, "-c", agent], cwd=Path(__file__).parent)
    assert done.returncode == -signal.SIGKILL
    for it, before in ((order("", "few"), ""), (order("", "much"), MUCH_OUTPUT)):
        bench.until(lambda it=it: bench.marker(it).outcome == "0")
        bench.jobs.recover(it, 1)
        assert bench.end().exit_code == 0
        assert file_of(bench, it).read_text() == before + REOPENED


def test_a_job_outlives_a_killed_cat(bench):
    it = order(f"{GATED}; {MUCH}")
    bench.begin(it)
    (cat := cat_of(bench, it)).kill()
    bench.until(lambda: not cat.is_running())
    (bench.folder / "go").touch()
    assert bench.end().exit_code == 0
    assert file_of(bench, it).read_text() == f"ready\n{MUCH_OUTPUT}"


@pytest.mark.parametrize("run", ["echo a", MUCH])
def test_a_full_disk_neither_kills_nor_blocks_a_job(bench, run):
    it = order(run)
    file_of(bench, it).parent.mkdir()
    file_of(bench, it).symlink_to("/dev/full")
    assert bench.run(it).exit_code == 0


def test_output_waits_a_while_for_a_file_that_cannot_be_made(bench):
    it = order(f"echo early; {AWAIT_GO}; echo late")
    (obstacle := file_of(bench, it).parent).touch()
    bench.jobs.start(it, 1)
    bench.until(lambda: bench.marker(it).relay and len(living(bench.marker(it).relay)) > 1)
    bench.let_it_poll()
    obstacle.unlink()
    (bench.folder / "go").touch()
    assert (bench.end().exit_code, bench.output(it)) == (0, "early\nlate\n")


@pytest.mark.parametrize("mended", [False, True])
def test_then_it_is_dropped_but_only_until_the_file_can_be_made(bench, monkeypatch, mended):
    monkeypatch.setattr(relays, "_TRIES_TO_OPEN", 0)
    much = "head -c 200000 /dev/zero"
    it = order(f"{much}; touch written; {AWAIT_GO}; {much}; echo late")
    (obstacle := file_of(bench, it).parent).touch()
    bench.jobs.start(it, 1)
    bench.until((bench.folder / "written").exists)
    if mended:
        obstacle.unlink()
    (bench.folder / "go").touch()
    assert bench.end().exit_code == 0
    assert not mended or bench.output(it).endswith("late\n")


def test_the_last_words_of_a_stopped_job_are_kept(bench):
    it = order("trap 'echo bye; exit 9' TERM; echo ready; while :; do sleep 0.01; done")
    bench.begin(it)
    bench.jobs.stop(it.id, 1)
    assert bench.end().exit_code == 9
    assert bench.output(it).endswith("bye\n")


def test_many_running_jobs_take_none_of_the_agents_descriptors(bench):
    before, orders = (
        psutil.Process().num_fds(),
        [order("echo a; exec sleep 500", f"j{n}") for n in range(80)],
    )
    for it in orders:
        bench.jobs.start(it, 1)
    assert psutil.Process().num_fds() <= before + 4 * 64
    bench.until(lambda: all(bench.output(it) == "a\n" for it in orders))
    assert psutil.Process().num_fds() <= before
