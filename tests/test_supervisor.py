"""The supervisor and the life of a home, with real processes."""

import os
import shutil
import signal
import subprocess
import sys

import msgspec
import psutil
import pytest
from sites import eventually, lasting_processes
from supervising import bring_up, new_home, posted, processes, replaced, use_stand_ins

from daybreak.consumers import lifecycle
from daybreak.consumers.supervisor import wanted_roles
from daybreak.host.home import Home, write_private
from daybreak.host.liveness import Liveness, Patience
from daybreak.host.roster import Entry, find_processes, write_roster
from daybreak.host.status import read_status
from daybreak.schema.errors import RefusedError, UnreachableError
from daybreak.schema.views import Duties, SiteView, WorkstationView


@pytest.fixture
def home(tmp_path, monkeypatch):
    use_stand_ins(tmp_path, monkeypatch)
    # With a broker named, none is started; the stand-ins never connect to it.
    home = new_home(tmp_path / "home", 'broker_url = "amqp://127.0.0.1"')
    yield home
    lifecycle.stop(home)


@pytest.fixture
def launch():
    started = []

    def launch(*command):
        started.append(subprocess.Popen(command))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def publish(home, **site):
    write_private(home.site_view, msgspec.json.encode(SiteView(**site)))


def test_preparing_again_changes_nothing(home):
    before = home.identity(), home.token.read_bytes(), home.key.read_bytes()
    lifecycle.prepare(home, "other")
    assert (home.identity(), home.token.read_bytes(), home.key.read_bytes()) == before
    assert home.token.stat().st_mode & 0o777 == 0o600


def test_a_home_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RefusedError, match="--home"):
        lifecycle.prepare(Home(tmp_path / "file" / "home"), "main")


def test_a_joined_home_runs_only_its_agent_and_duties():
    assert [role for role, _ in wanted_roles(False, None)] == ["agent", "logger", "watchdog"]
    assert ("mailman", "fast") in wanted_roles(False, Duties(mailmen={"fast": {}}))


def test_up_and_down(home):
    (home.path / "agent.script").write_text("start a job")
    pid = bring_up(home)
    rows = processes(home)
    assert set(rows) == {
        *("supervisor", "master", "selector", "tracker", "newday", "agent", "gateway"),
        *("service-1", "service-2", "mailman-main", "logger", "watchdog"),
    }
    assert rows["supervisor"].pid == pid
    assert rows["newday"].pid == rows["master"].pid
    assert all(os.getsid(row.pid) == row.pid for row in rows.values())
    with pytest.raises(RefusedError, match="already up"):
        lifecycle.start(home, detach=True)

    job = psutil.Process(int((home.path / "job.pid").read_text()))
    os.kill(rows["logger"].pid, signal.SIGSTOP)
    assert lifecycle.stop(home)
    assert not find_processes(home)
    assert job.status() == psutil.STATUS_SLEEPING
    job.kill()
    assert len(posted(home, "process.started")) == len(posted(home, "process.stopped")) == 1
    assert not lifecycle.stop(home)


def test_killed_frozen_and_hung_processes_are_replaced(home):
    bring_up(home)
    before = processes(home)
    (home.path / "logger.script").write_text("hang")
    os.kill(before["logger"].pid, signal.SIGKILL)
    os.kill(before["service-2"].pid, signal.SIGKILL)
    os.kill(before["agent"].pid, signal.SIGSTOP)
    for who in ("service-2", "agent", "logger"):
        eventually(lambda who=who: replaced(home, who, before[who].pid))

    restarts = {who: row.restarts for who, row in processes(home).items() if row.restarts}
    assert restarts == {"agent": 1, "service-2": 1, "logger": 2}
    messages = {notice["role"]: notice["message"] for notice in posted(home, "process.restarted")}
    assert "signal 9" in messages["service"]
    assert "frozen" in messages["agent"]
    assert "frozen" in messages["logger"]


def test_a_machine_that_stood_still_restarts_nothing(home):
    bring_up(home)
    everyone = list(lasting_processes(home))
    supervisor = psutil.Process(processes(home)["supervisor"].pid)
    for process in everyone:
        process.suspend()
    with pytest.raises(psutil.TimeoutExpired):
        supervisor.wait(6)  # longer than any of them may be silent
    supervisor.resume()
    publish(home, duties=Duties(gateway=True, services=3, mailmen={"main": {}}))
    eventually(lambda: "service-3" in processes(home))
    for process in everyone:
        process.resume()
    lifecycle.wait_ready(home, 60)
    assert not posted(home, "process.restarted")


def test_a_busy_process_gets_longer_than_an_idle_one(launch):
    patience = Patience(idle=5, busy=120)
    busy = launch(sys.executable, "-c", "while True: pass")
    idle = launch("sleep", "60")
    idle.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(idle.pid).status() == psutil.STATUS_STOPPED)
    eventually(lambda: psutil.Process(busy.pid).cpu_times().user > 0.1)

    def seconds_allowed(process):
        liveness = Liveness(process.pid)
        return next(second for second in range(1000) if liveness.is_frozen(1, patience))

    assert (seconds_allowed(idle), seconds_allowed(busy)) == (5, 120)


def test_duties_are_followed(home):
    bring_up(home)
    before = processes(home)
    publish(home, duties=Duties(gateway=True, services=1, mailmen={"main": {"q": 1}, "fast": {}}))
    eventually(lambda: "mailman-fast" in processes(home))
    lifecycle.wait_ready(home, 60)
    assert processes(home)["mailman-main"].pid == before["mailman-main"].pid
    assert "service-2" not in processes(home)
    assert not psutil.pid_exists(before["service-2"].pid)
    assert not posted(home, "process.restarted")


def test_up_recovers_from_a_killed_supervisor(home):
    os.kill(bring_up(home), signal.SIGKILL)
    eventually(lambda: processes(home)["supervisor"].state == "down")
    assert processes(home)["agent"].state == "running"
    assert eventually(lambda: posted(home, "watchdog.problem"))[0]["problem"] == "supervisor"
    stale = set(find_processes(home))

    pid = bring_up(home)
    assert not stale & set(find_processes(home))
    os.kill(pid, signal.SIGKILL)
    assert lifecycle.stop(home)
    assert not find_processes(home)


def test_all_stops_when_an_attached_launcher_goes(home, launch):
    script = (
        "import pathlib, sys, time, daybreak.consumers.lifecycle as l\n"
        "l.start(l.Home(pathlib.Path(sys.argv[1])), detach=False); time.sleep(120)"
    )
    launcher = launch(sys.executable, "-P", "-c", script, home.path)
    eventually(lambda: "agent" in processes(home))
    launcher.kill()
    eventually(lambda: not find_processes(home))


def test_the_cause_of_a_failed_start_reaches_up(home):
    (home.path / "gateway.script").write_text("refuse")
    with pytest.raises(RefusedError, match=r"^gateway failed: port 80 is taken; set gateway_port$"):
        bring_up(home)


def test_a_blocked_process_is_named_and_left_alone(home):
    (home.path / "master.script").write_text("block")
    lifecycle.start(home, detach=True)
    eventually(lambda: processes(home)["master"].state == "blocked")
    with pytest.raises(UnreachableError, match="master is blocked"):
        lifecycle.wait_ready(home, 0)


def test_the_supervisor_works_on_when_it_cannot_write(home):
    pid = bring_up(home)
    old = processes(home)["agent"].pid
    psutil.Process(pid).rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
    os.kill(old, signal.SIGKILL)
    eventually(
        lambda: [p for p, r in find_processes(home).items() if r == "agent" and p.pid != old]
    )
    psutil.Process(pid).rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
    eventually(lambda: processes(home)["agent"].restarts)
    assert processes(home)["supervisor"].pid == pid


def test_a_stranger_with_a_recorded_pid_is_down_and_unharmed(home, launch):
    stranger = launch("sleep", "60")
    write_roster(home, [Entry("supervisor", pid=stranger.pid), Entry("master", pid=stranger.pid)])
    publish(home, day="2027-01-05", workstations=[WorkstationView("main", "root", "up", None)])
    status = read_status(home)
    assert {(process.pid, process.state) for process in status.processes} == {(None, "down")}
    assert (status.day, status.workstations[0].link) == ("2027-01-05", "down")
    assert not lifecycle.stop(home)
    assert stranger.poll() is None


def test_stopping_a_copy_of_a_home_leaves_the_original_up(home, tmp_path):
    pid = bring_up(home)
    copy = shutil.copytree(home.path, tmp_path / "copy", ignore=shutil.ignore_patterns("*.bell"))
    assert not lifecycle.stop(Home(copy))
    assert processes(home)["supervisor"].pid == pid
