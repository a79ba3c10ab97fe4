"""Real processes, started, found again and stopped."""

import os
import pwd
import signal
import subprocess
import sys
import time

import psutil
import pytest
from benches import DAY, GATED, a_bench, living, order  # noqa: F401

from daybreak.host.attempts import kill_jobs
from daybreak.host.jobs import boot_id
from daybreak.host.secrets import remove_secret, set_secret
from daybreak.schema.definitions import Do, Rule, When


@pytest.mark.parametrize(
    ("run", "code", "output"),
    [
        ("echo out; echo err >&2; exit 3", 3, "out\nerr\n"),
        ('echo $# "$@"; cat', 0, "0\n"),
        ("trap 'echo bye' EXIT; set -e; false; echo no", 1, "bye\n"),
        ("# only a comment", 0, ""),
        ("cat <<E\na\nE", 0, "a\n"),
        ("exec echo replaced", 0, "replaced\n"),
        ("yes | head -1", 0, "y\n"),
        (("printf", "%s|", "a b", "$HOME", "*", ""), 0, "a b|$HOME|*||"),
        ("kill -9 $$", 137, None),
        ("kill 0", 143, None),
        ("if", 2, None),
        ("no-such-command", 127, None),
    ],
)
def test_exit_code_and_output(bench, run, code, output):
    it = order(run)
    end = bench.run(it)
    assert (end.run, end.attempt, end.exit_code, end.trouble) == (it.id, 1, code, None)
    assert output is None or bench.output(it) == output


SHELLS_OWN_WORDS = subprocess.check_output(["bash", "-c", "compgen -b -k"], text=True).split()


def test_one_command_ends_as_it_would_in_a_shell_of_its_own(bench):
    """It runs without a subshell, so none of a shell's own words may reach the wrapper."""
    (bench.folder / "leave").write_text("exit 4")
    words = [word for word in SHELLS_OWN_WORDS if word not in ("kill", "times")]
    runs = [f"{word} {rest}" for word in words for rest in ("", "exit 3")]
    runs += [". ./leave", "set -n", "ulimit -f 0", "exec true", "alias echo=false", "trap : EXIT"]
    runs += ["./leave", "cat", "ls /dev/fd/", "echo $1 $0 \"${HOME}/a b\" '$x; exit 3' lea*\n"]
    for n, run in enumerate(runs):
        shell = {"cwd": bench.folder, "input": "", "capture_output": True, "text": True}
        expected = subprocess.run(["sh", "-c", run], executable="/bin/sh", **shell)
        end = bench.run(it := order(run, f"j{n}"))
        assert (run, end.exit_code) == (run, expected.returncode)
        if run.startswith(("ls", "echo")):
            assert bench.output(it) == expected.stdout


def test_one_command_is_stopped_like_any_job(bench):
    (bench.folder / "script").write_text("echo ready; exec sleep 500")
    group = bench.begin(it := order("sh script"))
    bench.jobs.stop(it.id, 1)
    assert (bench.end().exit_code, living(group)) == (143, [])


def test_longest_names_and_private_files(bench):
    set_secret(bench.home, "KEY", b"value")
    assert bench.run(order("true", "j" * 100, "s" * 100, secrets=("KEY",))).exit_code == 0
    files = [path for path in bench.home.path.rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_environment_is_clean_and_values_stay_text(bench, monkeypatch):
    monkeypatch.setenv("DAYBREAK_BROKER_URL", "amqp://secret")
    bench.restart()
    it = order(("env",), vars={"A": "a; touch marker", "B": "var"}, env={"B": "*"})
    bench.run(it)
    seen = dict(line.split("=", 1) for line in bench.output(it).splitlines())
    assert seen.keys() - {"LANG", "TZ", "PWD", "SHLVL", "_"} == {
        *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "A", "B"),
        *("DAYBREAK_DAY", "DAYBREAK_RUN", "DAYBREAK_ATTEMPT"),
    }
    assert (seen["A"], seen["B"], seen["DAYBREAK_RUN"]) == ("a; touch marker", "*", it.id)
    assert not (bench.folder / "marker").exists()


@pytest.mark.parametrize("user", [None, "nobody"])
@pytest.mark.parametrize("form", ["{}", "sh -c '{}'"], ids=["script", "one command"])
def test_job_inherits_no_descriptor_or_signal_state(bench, user, form):
    stray = os.open(os.devnull, os.O_RDONLY)
    os.set_inheritable(stray, True)
    hangup = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    try:
        bench.restart()
        script = "id -u >>/dev/stderr; grep -E ^Sig[BI] /proc/self/status; ls /dev/fd/"
        it = order(form.format(script), user=user, dir="/")
        end = bench.run(it)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGHUP, hangup)
        os.close(stray)
    if user and os.geteuid() != 0:
        assert end.trouble == "start" and "as root" in end.note
        return
    uid, _, blocked, _, ignored, *descriptors = bench.output(it).split()
    assert int(uid) == (pwd.getpwnam(user).pw_uid if user else os.geteuid())
    assert int(blocked, 16) == int(ignored, 16) & 0x7FFFFFFF == 0  # libc keeps 32 and 33
    assert descriptors == ["0", "1", "2", "3"]  # the last is the listing's own


@pytest.mark.parametrize(("dir", "expected"), [(None, ""), ("~/a b", "a b"), ("a b", "a b")])
def test_folder_counts_from_the_users_home(bench, dir, expected):
    (bench.folder / "a b").mkdir()
    it = order("pwd", dir=dir)
    bench.run(it)
    assert bench.output(it) == f"{bench.folder / expected}\n"


@pytest.mark.parametrize(
    ("it", "fix"),
    [
        (order("true", dir="/no/such"), "change `dir`"),
        (order(("no-such-program", "x")), "no-such-program is missing"),
        (order(("/etc/passwd",)), "not executable"),
        (order("true", user="no-such-user"), "change `user`"),
        (order("true", secrets=("KEY",)), "daybreak secret set KEY"),
        (order("true", env={"A": "a\0b"}), "null"),
        (order("true", env={"A": "a" * 3_000_000}), "too long"),
    ],
)
def test_trouble_at_the_start_names_the_fix(bench, it, fix):
    end = bench.run(it)
    assert (end.trouble, end.exit_code) == ("start", None)
    assert fix in end.note and fix in bench.output(it)


def test_secret_stays_masked_after_it_is_removed(bench):
    set_secret(bench.home, "KEY", b"hunter2")
    it = order('echo "<$KEY>" ${#KEY}', secrets=("KEY",))
    bench.run(it)
    remove_secret(bench.home, "KEY")
    assert bench.output(it) == "<***> 7\n"


def test_repeated_start_and_a_new_agent_share_one_process(bench):
    it = order(f"{GATED}; exit 7")
    bench.begin(it)
    bench.jobs.start(it, 1)
    bench.restart()
    bench.jobs.start(it, 1)
    bench.jobs.start(it, 1)
    bench.let_it_poll()
    assert not bench.ends
    (bench.folder / "go").touch()
    assert bench.end().exit_code == 7
    bench.let_it_poll()
    assert (bench.output(it), bench.ends) == ("ready\n", [])


@pytest.mark.parametrize("method", ["start", "recover"])
def test_end_while_no_agent_watched_keeps_its_code_and_time(bench, method):
    it = order(f"{GATED}; exit 7")
    bench.begin(it)
    bench.restart()
    (bench.folder / "go").touch()
    bench.until(lambda: not bench.marker(it).locked)
    over = time.time()
    getattr(bench.jobs, method)(it, 1)
    end = bench.end()
    assert (end.exit_code, bench.output(it)) == (7, "ready\n")
    assert over - 30 < end.time <= over


def test_marker_that_no_wrapper_used_is_started_but_never_recovered(bench):
    it = order("echo ran")
    bench.forge_marker(it, "")
    bench.jobs.recover(it, 1)
    assert (bench.end().trouble, bench.output(it)) == ("lost", "")
    assert (bench.run(it).exit_code, bench.output(it)) == (0, "ran\n")


@pytest.mark.parametrize("boot", [boot_id(), "an-earlier-boot"], ids=["same boot", "rebooted"])
def test_stranger_with_the_same_pid_is_left_alone(bench, boot):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as stranger:
        bench.until(psutil.Process(stranger.pid).cmdline)
        it = order("echo ran")
        bench.forge_marker(it, f"{stranger.pid} {os.getsid(0)} {boot} {stranger.pid}\n")
        bench.jobs.start(it, 1)
        bench.jobs.stop(it.id, 1)
        assert (bench.end().trouble, bench.output(it)) == ("lost", "")
        assert kill_jobs(bench.home) == 0
        assert stranger.poll() is None


@pytest.mark.parametrize("restart", [False, True])
def test_job_whose_wrapper_was_killed_runs_on_and_is_then_lost(bench, restart):
    it = order(GATED)
    os.kill(bench.begin(it), signal.SIGKILL)
    if restart:
        bench.restart()
        bench.jobs.start(it, 1)
    bench.let_it_poll()
    assert not bench.ends
    (bench.folder / "go").touch()
    assert bench.end().trouble == "lost"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("run", "code"),
    [
        ("sleep 500 & echo ready; sleep 500", 143),
        ("trap '' TERM; echo ready; sleep 500", None),
        ("(trap '' TERM; echo ready; sleep 500) & wait", 143),
        ("trap 'exit 9' TERM; echo ready; while :; do sleep 0.01; done", 9),
    ],
)
def test_stop_empties_the_group(bench, run, code, restart):
    it = order(run)
    group = bench.begin(it)
    if restart:
        bench.restart()
        bench.jobs.recover(it, 1)
    bench.jobs.stop(it.id, 1)
    end = bench.end()
    assert (end.exit_code, end.trouble, living(group)) == (code, None, [])


def test_stop_at_once_after_the_start(bench):
    orders = [order("sleep 500", f"j{n}") for n in range(20)]
    for it in orders:
        bench.jobs.start(it, 1)
        bench.jobs.stop(it.id, 1)
    bench.until(lambda: len(bench.ends) == len(orders))
    assert {end.trouble for end in bench.ends} == {None}
    assert not any(bench.marker(it).has_processes() for it in orders)


def test_kill_jobs_needs_no_agent(bench):
    bench.run(order("true", "over"))
    group = bench.begin(order("trap '' TERM; echo ready; sleep 500"))
    assert (kill_jobs(bench.home, 0.3), living(group)) == (1, [])


def test_many_jobs_end_once_each_and_other_children_are_not_reaped(bench):
    other = subprocess.Popen([sys.executable, "-c", "raise SystemExit(5)"])
    before = set(psutil.Process().children())
    for n in range(300):
        bench.jobs.start(order(f"exit {n % 256}", f"j{n}"), 1)
    bench.until(lambda: len(bench.ends) == 300 and set(psutil.Process().children()) <= before)
    assert {end.run: end.exit_code for end in bench.ends} == {
        f"s/j{n}@{DAY}": n % 256 for n in range(300)
    }
    assert other.wait() == 5


def test_rules_see_the_end_of_a_huge_output(bench):
    whens = [When(output="absent"), When(exit=(1,)), When(output=r"^WARN \d+$")]
    rules = tuple(Rule(when=when, do=(Do(verb="set_ok"),)) for when in whens)
    end = bench.run(order(r"head -c 20000000 /dev/zero; printf '\nWARN 12\r\n'", rules=rules))
    assert (end.exit_code, end.matched) == (0, (2,))
