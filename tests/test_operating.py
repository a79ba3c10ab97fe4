"""An operator's commands and the HTTP API, on one real site."""

import http.client
import json
import os
import pty
import re
import signal
import subprocess
from contextlib import closing, suppress
from copy import deepcopy
from urllib.parse import urlsplit

import pytest
from pairs import frozen
from sites import Station, days_after, eventually, new_day_in

from daybreak.host.attempts import Marker, attempt_path

INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}[+-]\d\d:\d\d")


def manual(vars=None, **jobs):
    return {"schedule": "manual", "vars": vars or {}, "jobs": jobs}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Station(tmp_path_factory.mktemp("operating")) as site:
        mark, gate, one = site.mark, site.gate, {"needs": {"one": 1}}
        children = "sleep 500 & sleep 500"
        streams = {
            "daily": {
                "schedule": "daily",
                "jobs": {"a": {"run": "echo first"}, "b": {"run": "true", "after": "a"}},
            },
            "chain": manual(
                a={"run": mark},
                b={"run": mark, "after": "a"},
                c={"run": mark, "after": "b"},
                aside={"run": mark},
            ),
            "broken": manual(fails={"run": "exit 3"}, next={"run": mark, "after": "fails"}),
            "queue": manual(
                holder={"run": gate("queue"), "priority": 100} | one,
                early={"run": mark} | one,
                late={"run": mark} | one,
            ),
            "waits": manual(
                condition={"run": "true", "wait_for": "feed"},
                operator={"run": "true", "confirm": True},
                file={"run": "true", "wait_for_file": f"{site.folder}/*.csv", "settle": "200ms"},
            ),
            "output": manual(
                secret={"run": 'echo "is $PASSWORD"', "secrets": ["PASSWORD"]},
                slow={"run": f"echo one; {gate('slow')}; echo two"},
                huge={"run": "head -c 50000000 /dev/zero"},
                nul={
                    "run": r"printf 'a\0b'",
                    "rules": [{"when": {"output": "a.b"}, "do": [{"alert": "odd output"}]}],
                },
            ),
            "text": manual({"NAME": "no"}, job={"run": 'printf "[%s]" "$NAME"'}),
            "stuck": manual(
                timed={"run": children, "timeout": "200ms", "retries": 1} | one,
                killed={"run": children, "retries": 1},
            ),
            "away": manual(job={"run": mark}),
            "shown": manual(job={"run": gate("shown")}),
        }
        site.definitions = {"site": new_day_in(), "resources": {"one": 1}, "streams": streams}
        site.first_words = site.cli("up", site.write(site.definitions), "--detach").stderr
        yield site


def state(site, pattern):
    (run,) = site.runs(pattern).values()
    return run.state


def with_daily(site, **jobs):
    changed = deepcopy(site.definitions)
    changed["streams"]["daily"]["jobs"] |= jobs
    return changed


def call(site, method, target, body=None, headers=None):
    token = {"Authorization": f"Bearer {site.home.token.read_text()}"}
    with closing(http.client.HTTPConnection(urlsplit(site.status.console_url).netloc)) as gateway:
        gateway.request(method, target, body, token if headers is None else headers)
        response = gateway.getresponse()
        return response.status, json.load(response)


def on_terminal(site, *arguments, answer="", when=None):
    """What the terminal showed. `when` is a text, and what to do once it is shown."""
    ours, theirs = pty.openpty()
    seen, ends = b"", dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "120"}
    with subprocess.Popen(site.command(*arguments), env=environment, **ends):
        os.close(theirs)
        os.write(ours, answer.encode())
        with suppress(OSError):
            while data := os.read(ours, 65536):
                seen += data
                if when and when[0].encode() in seen:
                    when[1]()
    os.close(ours)
    return seen.decode()


def test_status_names_every_role_and_a_second_up_is_refused(site):
    eventually(lambda: site.status.workstations[0].plan_day == days_after(site.day, 2))
    status = site.json("status")
    roles = "supervisor broker master selector tracker newday agent gateway service service"
    assert [(it["role"], it["workstation"], it["state"]) for it in status["processes"]] == [
        (role, "main", "running") for role in f"{roles} mailman logger watchdog".split()
    ]
    wanted = {"name": "main", "domain": "root", "link": "up", "plan_day": days_after(site.day, 2)}
    assert wanted.items() <= status["workstations"][0].items()
    assert "already up" in site.cli("up", "--detach", code=1).stderr
    assert site.json("doctor")["problems"] == []


def test_what_a_first_start_missed_is_held_and_the_way_on_is_named(site):
    release = f"daybreak release daily/a@{site.day}"
    assert release in site.first_words
    assert site.cli("why", "daily/a").stdout.splitlines()[1:] == [f"  to go on: {release}"]
    assert release in site.cli("wait", "daily/a", code=1).stderr


def test_bad_definitions_leave_the_site_untouched(site):
    before = site.runs(), site.status.version
    bad = "streams:\n  s:\n    schedule: daly\n    jobs:\n      j: {run: x, aftr: k}\n"
    for command in ("apply", "up"):
        said = site.cli(command, site.write(bad), "--yes", code=2).stderr
        assert re.search(r"site\.yaml:3: .*daily", said) and re.search(r":5: .*'after'", said)
    assert (site.runs(), site.status.version) == before
    assert {it.restarts for it in site.status.processes} == {0}


def test_apply_changes_coming_days_then_today_and_rolls_back(site):
    tomorrow = days_after(site.day)
    site.cli("hold", f"daily/b@{tomorrow}")
    changed = with_daily(site, a={"run": "echo second"}, c={"run": "true", "after": "b"})
    shown = site.apply(changed, "--dry-run").stdout
    assert all(it in shown for it in ("changed job daily/a", "echo second", "added job daily/c"))
    assert site.status.version == 1

    site.apply(changed, "--reason", "one more step")
    assert [it.job for it in site.runs("daily").values()] == ["a", "b"]
    coming = {it.job: it.state for it in site.runs("daily", day=tomorrow).values()}
    assert coming == {"a": "waiting", "b": "held", "c": "waiting"}

    assert f"daybreak release daily/c@{site.day}" in site.apply(changed, "--today").stderr
    assert "--yes" in site.cli("release", "daily/*", code=2).stderr
    site.cli("release", "daily/*", "--yes")
    site.await_state("daily", "ok")
    assert site.cli("log", "daily/a").stdout == "second\n"

    assert "job daily/c" in site.cli("apply", "--version", 1, code=2).stderr
    site.cli("apply", "--version", 1, "--yes")
    versions = {it["version"]: it["reason"] for it in site.json("versions")}
    assert versions == {1: None, 2: "one more step", 3: None}
    coming = {it.job: it.state for it in site.runs("daily", day=tomorrow).values()}
    assert coming == {"a": "waiting", "b": "held"}
    assert "--again" in site.cli("order", "daily", code=1).stderr


def test_runs_has_the_promised_fields_and_rerun_goes_downstream(site):
    site.cli("order", "chain", "--wait")
    (run,) = site.json("runs", "chain/a", "--state", "ok", "--domain", "root")
    wanted = {"id": f"chain/a@{site.day}", "stream": "chain", "job": "a", "day": site.day}
    wanted |= {"reason": None, "workstation": "main", "attempts": 1, "exit_code": 0}
    assert wanted.items() <= run.items()
    assert INSTANT.fullmatch(run["started"]) and INSTANT.fullmatch(run["ended"])
    assert "no failed run" in site.cli("rerun", "chain/*", "--failed", code=1).stderr
    site.cli("rerun", "chain/a", "--downstream", "--yes")
    site.cli("wait", "chain/*")
    marks = [it.partition("@")[0] for it in (site.folder / "marks").read_text().split()]
    assert marks[-3:] == ["chain/a", "chain/b", "chain/c"]
    assert (marks.count("chain/c"), marks.count("chain/aside")) == (2, 1)


def test_a_failure_alerts_and_blocks_until_set_ok(site):
    fails = f"broken/fails@{site.day}"
    assert "exit code 3" in site.cli("order", "broken", "--wait", code=1).stderr
    assert f"{fails}, which failed with exit code 3" in site.json("why", "broken/next")["summary"]
    (alert,) = [it for it in site.json("alerts") if it["run"] == fails]
    site.cli("alerts", "ack", alert["id"])
    assert alert["id"] not in [it["id"] for it in site.json("alerts")]
    assert alert["id"] in [it["id"] for it in site.json("alerts", "--all")]
    corrected = deepcopy(site.definitions)
    corrected["streams"]["broken"]["jobs"]["fails"]["run"] = "true"
    told = site.apply(corrected, "--today", "--yes").stderr
    assert f"daybreak order broken/fails --day {site.day} --again" in told
    site.cli("set-ok", fails, "--reason", "done by hand")
    site.await_state("broken", "ok")
    assert site.await_event("runs.steered", run=fails, reason="done by hand")["user"]


def test_priority_reorders_those_that_wait_for_a_resource(site):
    holder, early, late = site.json("order", "queue")["runs"]
    site.await_state(holder, "running")
    assert f"held by {holder}" in site.cli("why", late).stdout
    assert "timed out" in site.cli("wait", "queue/*", "--timeout", 0, code=3).stderr
    site.cli("priority", late, 90)
    site.open_gate("queue")
    site.await_state("queue", "ok")
    assert [run for run in site.marks() if run.startswith("queue/")] == [late, early]


def test_a_condition_an_operator_and_a_file_each_release_their_run(site):
    site.cli("order", "waits")
    for job, release in {
        "condition": lambda: site.cli("condition", "add", "feed"),
        "operator": lambda: site.cli("confirm", "waits/operator"),
        "file": (site.folder / "in.csv").touch,
    }.items():
        assert state(site, f"waits/{job}") == "waiting"
        release()
        site.await_state(f"waits/{job}", "ok")
    assert [(it["name"], it["day"]) for it in site.json("condition", "list")] == [
        ("feed", site.day)
    ]
    site.cli("condition", "remove", "feed")
    assert site.json("condition", "list") == []


def test_a_secret_reaches_its_job_and_nothing_else(site):
    site.cli("order", "output/secret")
    assert "daybreak secret set PASSWORD" in site.await_state("output/secret", "failed").note
    site.cli("secret", "set", "PASSWORD", input="tr0ub4dor\n")
    site.cli("rerun", "output/secret")
    site.await_state("output/secret", "ok")
    assert site.cli("log", "output/secret").stdout == "is ***\n"
    assert "could not start" in site.cli("log", "output/secret", "--attempt", 1).stdout
    for path in (*site.home.path.glob("*.db*"), *site.home.logs.iterdir()):
        assert b"tr0ub4dor" not in path.read_bytes()


def test_log_follows_until_the_attempt_ends(site):
    site.cli("order", "output/slow")
    with subprocess.Popen(site.command("log", "output/slow", "-f"), stdout=subprocess.PIPE) as log:
        first = log.stdout.readline()
        site.open_gate("slow")
        assert (first, log.stdout.read(), log.wait()) == (b"one\n", b"two\n", 0)


def test_huge_and_binary_output_come_back_whole(site):
    site.cli("order", "output/huge", "--wait")
    assert site.cli("log", "output/huge").stdout.count("\0") == 50_000_000
    site.cli("order", "output/nul", "--wait")
    assert site.cli("log", "output/nul").stdout == "a\0b"
    assert "odd output" in site.await_event("run.alert")["message"]


@pytest.mark.parametrize("value", [None, "* two words; touch marker $(touch marker)"])
def test_a_var_reaches_the_job_as_it_was_typed(site, value):
    site.cli("order", "text", "--wait", *(["--var", f"NAME={value}"] if value else []))
    assert site.cli("log", "text/job").stdout == f"[{value or 'no'}]"


def test_timeout_and_kill_end_the_whole_group_and_only_a_timeout_is_retried(site):
    timed, killed = site.json("order", "stuck")["runs"]
    site.await_state(killed, "running")
    site.cli("kill", killed)
    site.await_state("stuck", "failed")
    runs = site.runs("stuck")
    assert [(it.reason, it.attempts) for it in runs.values()] == [("timeout", 2), ("killed", 1)]
    for run, attempt in ((timed, 1), (timed, 2), (killed, 1)):
        assert not Marker.read(attempt_path(site.home.attempts, run, attempt)).has_processes()


def test_a_terminal_gets_a_bar_colours_and_questions(site):
    opening = ("1 running", lambda: site.open_gate("shown"))
    assert "━━━" in on_terminal(site, "order", "shown", "--wait", when=opening)
    assert "\x1b[32mok" in on_terminal(site, "runs", "shown")
    assert "\x1b" not in site.cli("runs", "shown").stdout
    coming = f"daily/*@{days_after(site.day, 2)}"
    assert "nothing was changed" in on_terminal(site, "hold", coming, answer="n\n")
    assert "hold: daily/b" in on_terminal(site, "hold", coming, answer="y\n")


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
@pytest.mark.parametrize("request_", ["GET /api/runs", "GET /api/status", "POST /api/newday"])
def test_the_api_refuses_a_missing_or_wrong_token(site, request_, headers):
    status, answer = call(site, *request_.split(), headers=headers)
    assert status == 401 and "DAYBREAK_TOKEN" in answer["error"]
    assert call(site, "GET", "/healthz", headers=headers) == (200, {"ok": True})


@pytest.mark.parametrize(
    ("target", "body", "status", "words"),
    [
        ("runs?state=done", None, 400, "$.state"),
        ("runs?pattern=a/b/c", None, 400, "write STREAM"),
        ("why", None, 400, "`run`"),
        ("order", "{", 400, "not valid"),
        ("order", '{"target": "chain", "wen": 1}', 400, "`wen`"),
        ("order", '{"target": "chian"}', 400, "did you mean 'chain'"),
        ("order", '{"target": "text", "vars": {"PATH": "x"}}', 400, "no var 'PATH'"),
        ("order", '{"target": "chain", "day": "2999-01-01"}', 400, "days ahead"),
        ("steer", '{"verb": "hold", "runs": ["chain"]}', 400, "STREAM/JOB@"),
        ("steer", '{"verb": "hold", "runs": []}', 400, "$.runs"),
        ("apply", '{"files": {}}', 400, "give either"),
        ("apply", '{"version": 99}', 409, "daybreak versions"),
        ("newday", '{"after": "2999-01-01"}', 409, "has not begun"),
    ],
)
def test_the_api_says_what_is_wrong_with_a_request(site, target, body, status, words):
    found, answer = call(site, "POST" if body else "GET", f"/api/{target}", body)
    assert found == status and words in answer["error"]


def test_the_api_takes_a_first_instance_by_either_name(site):
    run = f"daily/a@{days_after(site.day)}"
    body = json.dumps({"verb": "hold", "runs": [f"{run}:1"]})
    assert call(site, "POST", "/api/steer", body)[1]["done"] == [run]


def test_a_repeated_idempotency_key_acts_once(site):
    headers = {"Authorization": f"Bearer {site.home.token.read_text()}", "Idempotency-Key": "k"}
    before, body = len(site.runs("text")), '{"target": "text"}'
    first, second = (call(site, "POST", "/api/order", body, headers) for _ in range(2))
    assert first == second and len(site.runs("text")) == before + 1


def test_a_remote_command_needs_only_the_url_and_the_token(site, tmp_path):
    env = {"DAYBREAK_URL": site.status.console_url, "DAYBREAK_TOKEN": site.home.token.read_text()}
    assert [it["id"] for it in Station(tmp_path, env=env).json("runs")] == list(site.runs())


def test_a_run_cancelled_while_its_agent_is_away_never_starts(site):
    with frozen(site.pid("supervisor")):  # which would replace the agent too soon
        os.kill(agent := site.pid("agent"), signal.SIGSTOP)
        (run,) = site.json("order", "away")["runs"]
        cancel = subprocess.Popen(site.command("cancel", run))
        site.await_event("runs.steered", run=run)
        os.kill(agent, signal.SIGKILL)
    cancel.wait()
    eventually(lambda: state(site, run) != "waiting")
    assert (site.runs(run)[run].reason, site.marks()[run]) == ("cancelled", 0)
