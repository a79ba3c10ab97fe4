"""The commands that need no server, and how the others fail without one."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import msgspec
import pytest
from typer.core import TyperGroup

from daybreak.cli.eventlog import Follower
from daybreak.cli.main import build
from daybreak.cli.terminal import duration, printable
from daybreak.host import notices
from daybreak.host.home import Home, Identity
from daybreak.host.secrets import read_secret

DAYBREAK = [sys.executable, "-P", "-c", "from daybreak.cli.main import main; main()"]
SITE = """\
site: {timezone: America/New_York}
calendars:
  nyse: {holidays: NYSE}
streams:
  nightly:
    schedule: {workdays: all, calendar: nyse}
    jobs:
      extract: {run: ./extract.sh, at: "02:00"}
      load: {run: ./load.sh, after: [extract]}
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("DAYBREAK_", "NO_COLOR"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DAYBREAK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site.yaml").write_text(SITE)
    return Home(tmp_path / "home")


def daybreak(*arguments, stdin=""):
    done = subprocess.run([*DAYBREAK, *arguments], input=stdin, capture_output=True, text=True)
    assert "Traceback" not in done.stderr and "unexpected" not in done.stderr
    return done


def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    seen = b""
    with subprocess.Popen([*DAYBREAK, *arguments], stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 65536):
                seen += data
    os.close(ours)
    return seen.decode()


def test_every_command_has_an_example_and_takes_home_and_json():
    left = [build([])]
    for command in left:
        left += command.commands.values() if isinstance(command, TyperGroup) else []
        text = f"{command.help} {command.epilog}".replace("`sudo ", "`")
        assert "Example: `daybreak " in text, command.name
        assert {"home", "json"} <= {parameter.name for parameter in command.params}
    assert len(left) > 40


def test_help_and_version():
    assert "forecast" in daybreak("--help").stdout
    assert "--downstream" in daybreak("rerun", "--help").stdout
    assert re.fullmatch(r"daybreak \d+\.\d+\S*\n", daybreak("--version").stdout)


def test_check_counts_good_definitions():
    assert daybreak("check", "site.yaml").stdout == "ok: 1 stream, 2 jobs, 1 workstation\n"
    assert json.loads(daybreak("--json", "check", "site.yaml").stdout)["jobs"] == 2


@pytest.mark.parametrize("command", ["check", "forecast", "up"])
def test_bad_definitions_name_file_and_line_and_start_nothing(tmp_path, home, command):
    (tmp_path / "site.yaml").write_text(SITE.replace("[extract]", "[extrakt]"))
    done = daybreak(command, "site.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("site.yaml:9: ") and "extract" in done.stderr
    assert not home.path.exists()


def test_schema_is_json():
    assert "$schema" in json.loads(daybreak("schema").stdout)


def test_forecast_lists_starts_and_predecessors():
    days = ("--from", "2027-01-01", "--to", "2027-01-04")
    extract, load = json.loads(daybreak("forecast", "site.yaml", *days, "--json").stdout)
    assert (extract["day"], extract["starts"]) == ("2027-01-04", ["2027-01-04T02:00:00.000-05:00"])
    assert load["after"] == ["nightly/extract@2027-01-04"]
    done = daybreak("forecast", "site.yaml", *days, "--stream", "nightly")
    assert done.stdout.splitlines()[2].split() == [
        *("2027-01-04", "nightly/load", "main", "02:00:00", "nightly/extract")
    ]
    assert "not ordered on 2027-01-01" in done.stderr


def test_forecast_draws_months_on_a_terminal_and_obeys_no_color(monkeypatch):
    arguments = ("forecast", "site.yaml", "--from", "2027-12-20", "--to", "2028-01-10")
    drawn = on_terminal(*arguments)
    assert all(text in drawn for text in ("December 2027", "January 2028", "\x1b[32m2 jobs"))
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[32m" not in on_terminal(*arguments)


def test_broken_pipe_is_quiet():
    arguments = ("forecast", "site.yaml", "--from", "2027-01-01", "--to", "2033-01-01")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*DAYBREAK, *arguments], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_secrets_are_set_listed_and_removed_and_the_log_never_sees_a_value(home):
    assert daybreak("secret", "set", "FIRST", stdin="before any up").returncode == 0
    identity = Identity(site="s", workstation="main", master=True, timezone="UTC")
    home.identity_file.write_bytes(msgspec.json.encode(identity))
    saved = "\ufeffhunter2\r\n"
    assert daybreak("secret", "set", "KEY", "--reason", "new", stdin=saved).returncode == 0
    assert read_secret(home, "KEY") == b"hunter2"
    assert daybreak("secret", "remove", "FIRST").returncode == 0
    assert daybreak("secret", "remove", "FIRST").returncode == 1
    assert daybreak("secret", "list", "--json").stdout == '["KEY"]\n'
    events = list(notices.waiting(home).values())
    assert [(it.event, it.details["secret"]) for it in events] == [
        ("secret.changed", "KEY"),
        ("secret.changed", "FIRST"),
    ]
    assert "hunter2" not in repr(events)


@pytest.mark.parametrize("place", [0, 1, 3])
def test_home_may_stand_anywhere(tmp_path, place):
    arguments = ["secret", "set", "KEY"]
    arguments[place:place] = ["--home", "runs"]
    daybreak(*arguments, stdin="value")
    assert read_secret(Home(tmp_path / "runs"), "KEY") == b"value"


@pytest.mark.parametrize(
    "command", ["status", "runs", "wait a/b", "log a/b -f", "hold a/b", "apply site.yaml", "alerts"]
)
def test_site_that_is_down_is_exit_3_with_the_fix(home, command):
    done = daybreak(*command.split())
    assert (done.returncode, done.stdout) == (3, "")
    assert "daybreak up" in done.stderr and not home.path.exists()


def test_doctor_names_each_problem(home):
    home.create()
    home.settings.write_text("gateway_prot = 1")
    done = daybreak("doctor", "--json")
    stopped, misspelt = json.loads(done.stdout)["problems"]
    assert done.returncode == 1 and "daybreak up" in stopped and "gateway_port" in misspelt


def test_down_is_harmless_when_nothing_runs():
    assert daybreak("down", "--kill").returncode == 0


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("rnus", "Did you mean"),
        ("runs --day tomorrow", "2027-01-05"),
        ("runs --state done", "waiting"),
        ("priority a/b 101", "100"),
        ("order a --var X", "NAME=VALUE"),
        ("apply", "DEFS"),
        ("alerts ack", "--all"),
        ("newday", "--yes"),
        ("workstation dead lon3", "--yes"),
        ("check missing.yaml", "cannot read missing.yaml"),
        ("up --join missing.ticket", "missing.ticket"),
        ("forecast site.yaml --stream nightyl", "nightly"),
        ("secret set ../token", "cannot name a secret"),
    ],
)
def test_bad_usage_is_exit_2_with_a_hint(command, hint):
    done = daybreak(*command.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert hint in done.stderr


def test_runs_loads_none_of_the_heavy_libraries():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules));" + DAYBREAK[-1]
    words = ["runs", "night/*", "--state", "failed", "--home", ".", "--json"]
    done = subprocess.run([*DAYBREAK[:-1], script, *words], capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert "daybreak.cli.runs" in loaded
    assert not loaded & {"rich", "pika", "sqlalchemy", "yaml", "loguru", "holidays"}


def test_control_characters_are_spelled_out():
    assert printable("[red]é\x1b[2J\r\n\x9b\u202e") == r"[red]é\x1b[2J\r\n\x9b\u202e"


def test_durations():
    assert [*map(duration, (0.04, 59.99, 3599.9, 90_000))] == ["0.0s", "1m00s", "1h00m", "25h00m"]


def test_follower_shows_only_new_whole_lines_across_a_rotation(tmp_path, capfd):
    log = tmp_path / "log"
    log.write_text("old\n")
    follower = Follower(log)
    with log.open("a", buffering=1) as file:
        file.write("one\ntw")
        follower.show_news()
        assert capfd.readouterr().out == "one\n"
        file.write("o\n")
    log.rename(tmp_path / "rotated")
    log.write_text("three\n")
    follower.show_news()
    assert capfd.readouterr().out == "two\nthree\n"
