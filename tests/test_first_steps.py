"""The README's commands for a site of one's own, and the shell's completion."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from sites import DAYBREAK, Station, at_noon

from daybreak.cli import updown

README = (Path(__file__).parents[1] / "README.md").read_text()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Station(tmp_path_factory.mktemp("first steps é"), env=at_noon()) as station:
        for line in re.findall(r"^daybreak ([^#\n]+)", README, re.M):
            station.last = station.cli(*line.split())
        yield station


def complete(site, line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    asked = {"_DAYBREAK_COMPLETE": "complete_bash", "DAYBREAK_HOME": str(site.home.path)}
    return subprocess.check_output([DAYBREAK], env=os.environ | words | asked, text=True).split()


def test_the_starter_runs(site):
    assert site.cli("log", "hello/greet").stdout == "hello, world\n"
    assert "/login?code=" in site.last.stdout


def test_a_start_with_an_emptied_file_keeps_the_definitions(site, tmp_path, capsys):
    (emptied := tmp_path / "site.yaml").touch()
    updown._bring_up(site.home, updown._prepare(site.home, emptied, None))
    assert "version 1 stays" in capsys.readouterr().err
    assert site.status.version == 1


def test_init_overwrites_nothing(site):
    assert "exists already" in site.cli("init", code=1).stderr


def test_the_starter_is_valid_with_its_suggestions_taken(site, tmp_path):
    text = (site.folder / "site.yaml").read_text().partition("\n\n")[2]
    (tmp_path / "all.yaml").write_text(re.sub(r"(?m)^( *)# ", r"\1", text))
    assert site.json("check", tmp_path / "all.yaml")["jobs"] == 3


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("daybreak rer", ["rerun"]),
        ("daybreak order ", ["hello", "nightly"]),
        ("daybreak why ni", ["nightly", "nightly/extract", "nightly/load"]),
        ("daybreak rerun nightly/l", ["nightly/load"]),
        ("daybreak workstation drain ", ["main"]),
    ],
)
def test_completion(site, line, offered):
    assert complete(site, line) == offered
