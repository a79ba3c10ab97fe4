"""The examples in docs/definitions.md do what the page says."""

import re
from datetime import date
from pathlib import Path

import pytest
from planning import planner_of

from daybreak.cli.main import build
from daybreak.plan.forecast import forecast

PAGE = (Path(__file__).parents[1] / "docs/definitions.md").read_text()
# Definitions, and the command that follows them with its output.
EXAMPLES = re.findall(
    r"```yaml\n(.*?)```\n(?:\n```console\n\$ daybreak (.*?)\n(.*?)```)?", PAGE, re.S
)


def table(heading):
    """The rows of the table whose first line starts so."""
    _, _, *lines = PAGE[PAGE.index(heading) :].partition("\n\n")[0].splitlines()
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]


def test_no_example_is_overlooked():
    assert len(EXAMPLES) == PAGE.count("```yaml") > 0
    assert sum(bool(command) for _, command, _ in EXAMPLES) == PAGE.count("```console") > 0


@pytest.mark.parametrize(("text", "command", "shown"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example(text, command, shown, tmp_path, monkeypatch, capsys):
    def daybreak(line):
        build(line.split())(line.split(), standalone_mode=False)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAYBREAK_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("DAYBREAK_URL", raising=False)
    Path("site.yaml").write_text(text)
    assert daybreak("check site.yaml").startswith("ok: ")
    if command:
        assert daybreak(command) == shown


@pytest.mark.parametrize(
    ("schedule", "days"), table("| `schedule` | Due from 2027-01-01 to 2027-05-31")
)
def test_a_schedule(schedule, days):
    planner = planner_of(f"s: {{schedule: {schedule}, jobs: {{j: {{}}}}}}")
    rows = forecast(planner, date(2027, 1, 1), date(2027, 5, 31))
    assert ", ".join(row.day[5:] for row in rows) == days


@pytest.mark.parametrize(("template", "value"), table("| Template | On 2027-03-01"))
def test_a_template(template, value):
    planner = planner_of(f"s: {{schedule: daily, jobs: {{j: {{env: {{V: '{template}'}}}}}}}}")
    (order,) = planner.scheduled("2027-03-01")
    assert order.spec.env == {"V": value}
