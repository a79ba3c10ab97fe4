import json

import pytest

from daybreak.schema.advice import advise
from daybreak.schema.reading import read_definitions


def advice(**sections):
    return advise(read_definitions({"site.yaml": json.dumps(sections)}))


def tree(critical, backup=None):
    domains = {
        "hq": {"manager": "main"},
        "emea": {"parent": "hq", "manager": "lon1", "backup": backup},
        "uk": {"parent": "emea", "manager": "man1", "backup": "man2"},
    }
    homes = {"main": "hq", "ny": "hq", "lon1": "emea", "lon2": "emea", "man1": "uk", "man2": "uk"}
    workstations = {n: {"domain": d, "critical": n == critical} for n, d in homes.items()}
    return advice(domains=domains, workstations=workstations)


@pytest.mark.parametrize(
    ("links", "expected"),
    [(20, None), (21, "21 links, and a slow"), (100, "100 links, and a"), (101, "far too many")],
)
def test_links_on_one_mailman(links, expected):
    found = advice(workstations={f"w{n}": {} for n in range(links)})
    assert [expected in line for line in found] == ([True] if expected else [])


def test_named_mailmen_share_the_links():
    assert advice(workstations={f"w{n}": {"mailman": f"m{n % 3}"} for n in range(60)}) == []


@pytest.mark.parametrize("critical", [None, "main", "ny", "lon1"])
def test_critical_directly_under_the_master_is_fine(critical):
    assert tree(critical) == []


def test_a_deep_critical_workstation():
    (deep,) = tree("man2", backup="lon2")
    assert "man2 gets its plan through lon1, then man1; move it to domain hq" in deep


def test_a_manager_without_a_backup_above_a_critical_workstation():
    _, lone = tree("man2")
    assert lone.startswith("manager lon1 has no backup")
    assert lone.endswith("(man2); give domain emea a `backup`")


@pytest.mark.parametrize(
    ("rule", "advised"),
    [
        ("{workdays: -1}", 2),
        ("{days: 1, shift: next}", 2),
        ("{workdays: -1, calendar: nyse}", 0),
        ("{workdays: all}", 0),
    ],
)
def test_a_rule_that_lacks_its_streams_calendar(rule, advised):
    text = f"""
calendars: {{nyse: {{holidays: NYSE}}}}
streams:
  s:
    schedule: {{workdays: all, calendar: nyse}}
    except: {rule}
    jobs: {{a: {{schedule: {rule}}}}}
"""
    advice = advise(read_definitions({"site.yaml": text}))
    assert ["add `calendar: nyse`" in each for each in advice] == [True] * advised
