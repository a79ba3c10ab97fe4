"""A command that is called without Typer gets what Typer would have given it."""

from functools import wraps
from inspect import signature

import pytest

from daybreak.cli import runs, status
from daybreak.cli.main import build
from daybreak.cli.options import given
from daybreak.cli.shortcuts import plain_call

MODULES = {"runs": runs, "why": runs, "status": status}


@pytest.fixture(autouse=True)
def nothing_given(monkeypatch):
    monkeypatch.setattr(given, "home", None)
    monkeypatch.setattr(given, "json", False)


@pytest.mark.parametrize(
    "line",
    [
        "runs",
        "runs --json a/* --home .",
        "runs --state ok --day 2027-01-05 --domain runs --state failed",
        "why a/b --json",
        "status --home .",
    ],
)
def test_both_ways_agree(monkeypatch, line):
    (name, *words), calls = line.split(), []
    command = getattr(MODULES[name], name)

    @wraps(command)
    def spy(*arguments, **options):
        (bound := signature(command).bind(*arguments, **options)).apply_defaults()
        calls.append((bound.arguments, given.home, given.json))
        given.home, given.json = None, False

    monkeypatch.setattr(MODULES[name], name, spy)
    plain_call(spy, words)()
    build([name])([name, *words], standalone_mode=False)
    assert calls[0] == calls[1]


@pytest.mark.parametrize(
    "line",
    [
        *("runs a b", "runs --help", "runs --state green", "runs --state", "runs --day soon"),
        *("runs --limit 0", "runs --every 1", "runs --pattern a", "runs --domain --json"),
        *("runs --home nowhere", "runs \udcff", "why", "status a"),
    ],
)
def test_all_else_is_left_to_typer(line):
    name, *words = line.split()
    assert plain_call(getattr(MODULES[name], name), words) is None
    assert (given.home, given.json) == (None, False)
