"""The systemd unit, and the files in deploy/."""

import shlex
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml
from sites import Station, eventually, new_day_in

from daybreak.consumers import lifecycle
from daybreak.host.roster import find_processes
from daybreak.host.systemd import unit
from daybreak.schema.reading import collect, read_definitions

DEPLOY = Path(__file__).parents[1] / "deploy"
NO_SETTINGS = {"DAYBREAK_RABBITMQ_BIN": ""}


def install(station, *options, code=0):
    folder = station.folder / "units"
    return station.cli("systemd", "install", "--folder", folder, *options, code=code)


def test_the_example_unit_is_the_one_that_is_installed():
    made = unit(Path("/usr/local/bin/daybreak"), Path("/var/lib/daybreak"), "daybreak")
    assert (DEPLOY / "systemd/daybreak.service").read_text().partition("\n")[2] == made


def test_a_unit_that_would_start_something_else_is_refused(tmp_path):
    main = Station(tmp_path, env=NO_SETTINGS | {"DAYBREAK_BROKER_URL": "amqp://localhost"})
    assert "has never run" in install(main, code=1).stderr
    lifecycle.prepare(main.home, "main")
    assert "would not have DAYBREAK_BROKER_URL" in install(main, code=1).stderr
    main.env = NO_SETTINGS
    install(main, "--name", "../up", code=2)
    install(main)
    install(main)
    assert "exists and differs" in install(main, "--user", code=1).stderr


def test_restarting_the_unit_leaves_jobs_running(tmp_path):
    with Station(tmp_path / "50% of $HOME's", env=NO_SETTINGS) as main:
        lifecycle.prepare(main.home, "main")
        path = Path(install(main).stdout.strip())
        checked = subprocess.run(
            ["systemd-analyze", "verify", path], capture_output=True, text=True
        )
        assert checked.returncode == 0 and path.name not in checked.stderr, checked.stderr
        lines = dict(line.partition("=")[::2] for line in path.read_text().splitlines())
        assert lines["KillMode"] == "process"  # so the signal below is all that systemd sends
        command = shlex.split(lines["ExecStart"].replace("%%", "%").replace("$$", "$"))

        @contextmanager
        def started():
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as up:
                try:
                    assert b"daybreak is up" in up.stderr.readline()
                    yield
                finally:
                    up.send_signal(signal.SIGTERM)
                assert up.wait() == 0 and not find_processes(main.home)

        plain = Station(tmp_path)  # for a gate with no quote in its path
        jobs = {"long": {"run": f"{plain.mark}; {plain.gate('end')}"}}
        with started():
            main.apply(
                {"site": new_day_in(), "streams": {"s": {"schedule": "manual", "jobs": jobs}}}
            )
            main.cli("order", "s")
            eventually(plain.marks)
        with started():
            main.await_state("s/long", "running")
            plain.open_gate("end")
            assert main.await_state("s/long", "ok").attempts == 1


def test_the_compose_file_has_a_service_and_a_ticket_for_each_workstation():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    workstations = read_definitions(collect(DEPLOY / "docker/site.yaml")).workstations
    for name in workstations.keys() - {"main"}:
        assert f"{name}-ticket:/srv/ticket" in services[name]["volumes"]
        for maker in ("prepare", "main"):
            assert f"{name}-ticket:/srv/tickets/{name}" in services[maker]["volumes"]
    for service in services.values():
        for word in service.get("command", [])[1:]:
            subprocess.run(["sh", "-n", DEPLOY / "docker" / Path(word).name], check=True)
