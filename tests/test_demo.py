"""The demo, as `./run demo` starts it."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil
from sites import at_noon

DEMO = Path(__file__).parents[1] / "examples" / "demo" / "demo.py"


def test_the_demo_runs_its_batch_and_leaves_nothing(tmp_path):
    # A real site's settings, which the demo must leave alone.
    env = os.environ | at_noon() | {"TMPDIR": str(tmp_path), "DAYBREAK_URL": "not a gateway"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, DEMO, "--stay"], text=True, env=env, **pipes) as demo:
        said = ""
        try:
            while (line := demo.stdout.readline()) and "/login?code=" not in line:
                said += line
            with build_opener(ProxyHandler({}), HTTPCookieProcessor).open(line.strip()) as page:
                assert "night/report@" in page.read().decode()
        finally:
            demo.terminate()
        assert (demo.communicate()[1], demo.returncode) == ("", 0)

    board = re.findall(r"night/([\w-]+)@\S+ +(\w+) +\w+ +(\d)", said)
    assert len(board) == 8
    assert all(
        (state, tries) == ("ok", "2" if job == "rates" else "1") for job, state, tries in board
    )
    story = ("Pulling", "sum-tokyo +ok", "Plugging", "report +ok", r"total +[\d,]{9}")
    assert re.search(".*".join(story), said, re.DOTALL)

    movers = re.findall(r"(\S+) +takes ", said)
    assert movers[:2] == ["main", "agent-1"] and said.count(" delivered ") == 5

    assert not any(tmp_path.iterdir())
    for process in psutil.process_iter(["cmdline", "cwd"]):
        assert str(tmp_path) not in str(process.info)
