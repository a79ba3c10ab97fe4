"""Each mistake in definitions is reported once, at its line, with its fix."""

import pickle
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daybreak.schema.cycles import find_cycles
from daybreak.schema.definitions import Definitions
from daybreak.schema.reading import MAX_SIZE, DefinitionsError, read_definitions

SITE = """\
workstations: {lon1: {pools: etl}}
resources: {db: 2, tape: {count: 1, workstation: lon1}}
calendars: {nyse: }
streams:
  other: {schedule: daily, jobs: {report: }}
  nightly:
    vars: {REGION: emea}
"""
JOB = SITE + "    schedule: daily\n    jobs:\n      extract:\n      load:\n        "
STREAM = SITE + "    jobs:\n    "
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def problems(text, **more):
    with pytest.raises(DefinitionsError) as caught:
        read_definitions({"site.yaml": text, **more})
    return caught.value.problems


def assert_last_line_says(text, fragment):
    (problem,) = problems(text)
    assert fragment in problem.message
    assert problem.line == text.count("\n") + 1


@pytest.mark.parametrize(
    ("lines", "fragment"),
    [
        ("retires: 1", "unknown key 'retires'; did you mean 'retries'?"),
        ("xyzzy: 1", "use run, transfer, workstation"),
        ("run: a\nrun: b", "'run' is repeated from line 12"),
        ("run:", "run: has no value"),
        ("run: []", "run: is empty"),
        ("run: ['', a]", "first argument is empty"),
        ("run: {a: b}", "takes one value, not a mapping"),
        ("run: ! grep x", "for a tag; put the value in quotes"),
        ("run: *x", "needs a finished &x"),
        ("run: echo a: b", "put quotes around a value that holds a colon"),
        ('run: "grep \\d"', "use single quotes"),
        ('run: "a\\0b"', "NUL"),
        ("run: " + "é" * 60_001, "longer than 120,000 bytes"),
        ("run: echo {{day-1:%Y}}", "never filled into a command"),
        ("run: [echo, '{{ REGION }}']", "never filled into a command"),
        ("dir: {{day}}", "YAML needs quotes"),
        ("dir: {{day}}/in", "YAML needs quotes"),
        ("dir: {{day-1:%Y%m%d}}", "YAML needs quotes"),
        ("env: {A: {{day}}}", "YAML needs quotes"),
        ("env: {A: /in/{{day}}}", "put quotes around a value that holds {{"),
        ("dir: /{{REGOIN}}", "did you mean 'REGION'?"),
        ("env: {TO: ann,bob}", "'bob' has no colon; quote a value with a comma"),
        ("env: {A-B: 1}", "cannot be an environment variable"),
        ("env: {DAYBREAK_DAY: 1}", "reserved"),
        ("env: [A=1]", "expected `name: value` pairs, but found a list"),
        ("secrets: 1ST", "cannot be an environment variable"),
        ("secrets: A\nenv: {A: 1}", "also in `secrets`"),
        ("at: 24:00", "write 00:00 to 23:59"),
        ("at: 0200", "not a time of day"),
        ("at: 22:00\nuntil: 02:00", "did you mean 02:00+1?"),
        ("timeout: 90", "write 90s, 90m or 90h"),
        ("timeout: 15M", "not a duration"),
        ("timeout: 0s", "use at least 1ms"),
        ("timeout: 99999d", "at most 3650d"),
        ("every: 500ms", "use at least 1s"),
        ("every: 1h\ncron: 0 * * * *", "`every` or by `cron`"),
        ("cron: 61 * * * *", "minute"),
        ("priority: 101", "use 0 to 100"),
        ("priority: high", "not a whole number"),
        ("ok_codes: [256]", "use 0 to 255"),
        ("confirm: maybe", "neither true nor false"),
        ("after:\n- extract\n- extarct", "did you mean 'extract'?"),
        ("after: report", "did you mean 'other/report'?"),
        ("after: other", "did you mean 'other/*'?"),
        ("after_any: othr/report", "unknown stream 'othr'; did you mean 'other'?"),
        ("after: extract, other/report", "write '[extract, other/report]'"),
        ("after: {job: extract, state: faild}", "did you mean 'failed'?"),
        ("after: {state: ok}", "`job` is missing"),
        ("after: load", "cycle: nightly/load -> nightly/load"),
        ("after: nightly/*", "nightly/* includes this job"),
        ("workstation: lon2", "did you mean 'lon1'?"),
        ("pool: elt", "did you mean 'etl'?"),
        ("workstation: lon1\npool: etl", "a `workstation` or a `pool`"),
        ("needs: {disk: 1}", "unknown resource 'disk'; use db or tape"),
        ("needs: {db: 3}", "has only 2"),
        ("needs: {db: 0}", "at least 1"),
        ("needs: {tape: 1}", "the job runs on 'main'"),
        ("pool: etl\nneeds: {tape: 1}", "the job runs in pool 'etl'"),
        ("locks: {a: mine}", "use exclusive or shared"),
        ("sets: {name: a, day: any}", "never `any`"),
        ("sets: a.b", "not a name"),
        ("schedule: manual", "expected daily or a rule"),
        ("late: {start: 1:00, zzz}", "quote a value with a comma"),
        ("rules: {when: {exit: 1}, do: rerun}", "add retries"),
        ("rules: {when: {exit: 1}, do: rerun}\nretries: many", "not a whole number"),
        ("rules: {when: {output: '(?=a)'}, do: set_ok}", "RE2"),
        ("rules: {when: {exit: 1}, do: set-ok}", "did you mean 'set_ok'?"),
        ("rules: {when: {exit: 1}, do: alert}", "write {alert: ...}"),
        ("rules: {when: {exit: 1}, do: {set_ok: true}}", "takes no value"),
        ("rules: {when: {exit: 1}, do: {set: a, alert: b}}", "several verbs"),
        ("rules: {when: {exit: 1}, do: [set_ok, set_failed]}", "keep one"),
        ("rules: {when: {exit: 1}, do: {set: {name: a, day: any}}}", "never `any`"),
        ("rules: {when: {exit: 1}, do: {order: other/reprot}}", "did you mean 'report'?"),
        ("<<: text", "<< merges mappings"),
    ],
    ids=lambda text: text[:40],
)
def test_mistakes_in_a_job(lines, fragment, capfd):
    assert_last_line_says(JOB + lines.replace("\n", "\n        "), fragment)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("lines", "fragment"),
    [
        ("shedule: daily", "did you mean 'schedule'?"),
        ("schedule: Daily", "did you mean 'daily'?"),
        ("schedule: manaul", "did you mean 'manual'?"),
        ("schedule: []", "is empty"),
        ("schedule:\n- daily\n-", "an item of the list is empty"),
        ("schedule: {weekdays: []}", "is empty"),
        ("schedule: daily\nexcept: {dates: null}", "matches every day"),
        ("schedule: {weekdays: mno}", "did you mean 'mon'?"),
        ("schedule: {weekdays: tue#6}", "use #1 to #5"),
        ("schedule: {days: 0}", "use 1 to 31"),
        ("schedule: {months: 13}", "not a month"),
        ("schedule: {dates: 01/02/2027}", "write year-month-day"),
        ("schedule: {dates: 2027-02-29}", "there is no date"),
        ("schedule: {from: 2027-02-01, to: 2027-01-01}", "swap them"),
        ("schedule: {calendar: NYSE}", "did you mean 'nyse'?"),
        ("schedule: {rrule: FREQ=DAILY}", "add `from`"),
        ("schedule: daily\ntimezone: Europe/Londn", "did you mean 'Europe/London'?"),
        ("schedule: daily\ntimezone: ../UTC", "unknown time zone"),
        ("schedule: daily\ntimezone: Europe", "unknown time zone"),
        ("schedule: daily\nstarts: {from: 01:00}", "either a list of times"),
        ("schedule: daily\nstarts: [1:00, 01:00]", "listed twice"),
        ("schedule: daily\nstarts: {every: 1h, from: 22:00, to: 02:00}", "02:00+1"),
        ("schedule: daily\nlimit: 0", "at least 1"),
        ("schedule: daily\ndefaults: {prority: 1}", "did you mean 'priority'?"),
    ],
)
def test_mistakes_in_a_stream(lines, fragment):
    assert_last_line_says(STREAM + lines.replace("\n", "\n    "), fragment)


@pytest.mark.parametrize(
    ("rrule", "fragment"),
    [
        ("FREQ=HOURLY", "whole days"),
        ("FREQ=DAILY;BYHOUR=3", "whole days"),
        ("DTSTART:20270101 FREQ=DAILY", "move the date"),
        ("BYDAY=MO", "no FREQ"),
        ("FREQ=DAILY;FREQ=WEEKLY", "repeated"),
        ("FREQ=DAILY;INTERVAL=0", "from 1"),
        ("FREQ=DAILY;INTERVALL=2", "did you mean 'INTERVAL'?"),
        ("FREQ=DAILY;UNTIL=20270230", "there is no date"),
        ("FREQ=YEARLY;BYMONTH=13", "from 1 to 12"),
        ("FREQ=WEEKLY;BYDAY=MON", "days such as"),
        ("FREQ=WEEKLY;BYDAY=2MO", "needs FREQ=MONTHLY"),
        ("FREQ=MONTHLY;BYDAY=9MO", "use 1 to 5"),
        ("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", "matches no day"),
        ("FREQ=WEEKLY;BYDAY=MO;BYSETPOS=2", "matches no day"),
    ],
)
def test_mistakes_in_an_rrule(rrule, fragment):
    assert_last_line_says(f"{STREAM}schedule: {{from: 2027-01-01, rrule: '{rrule}'}}", fragment)


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("- a", "expected sections"),
        ("stream: {}", "did you mean 'streams'?"),
        ("version: 1", "unknown key 'version'"),
        ("notify: {ops: {secret: URL, streams: payroll}}", "unknown stream 'payroll'"),
        ("streams: [a]", "found a list"),
        ("```yaml", "Markdown fence"),
        ("streams:\n\ta: 1", "spaces, not tabs"),
        ("streams:\n  a: {schedule: daily", "not valid YAML"),
        ("streams:\n  a: \x07", "not plain text"),
        ("streams:\n  a: \ud800", "not plain text"),
        ("streams:\n  a: {jobs: }", "`schedule` is missing"),
        ("streams:\n  a b: {schedule: daily, jobs: }", "not a name"),
        (f"streams:\n  {'a' * 101}: {{schedule: daily, jobs: }}", "at most 100"),
        ("streams:\n  a: {schedule: daily, jobs: {j: ./x}}", "{run: COMMAND}"),
        ("streams:\n  a: {schedule: daily, jobs: , vars: {day: 1}}", "built in"),
        ("site: {days_ahead: 32}", "use 1 to 31"),
        ("site: {services: 0}", "use 1 to"),
        ("site: {new_day: 07:00+1}", "remove +1"),
        ("calendars: {a: {holidays: NYES}}", "did you mean 'NYSE'?"),
        ("calendars: {a: {holidays: 2027-12-24}}", "dates under `closed`"),
        ("calendars: {a: {holidays: [2027-12-24, 2027-12-31]}}", "dates under `closed`"),
        ("calendars: {a: {weekend: [mon, tue, wed, thu, fri, sat, sun]}}", "no workday"),
        ("calendars: {a: {open: 2027-01-01, closed: 2027-01-01}}", "also `closed`"),
        ("workstations: {main: {slots: 0}}", "at least 1"),
        ("workstations: {main: {domain: hq}}", "unknown domain 'hq'"),
        ("domains:\n  a: {}", "`manager` is missing"),
        ("domains:\n  a: {manager: m}\n  b: {manager: n}", "already the root"),
        ("domains:\n  a: {manager: m}\n  b: {manager: n, parent: c}", "unknown domain 'c'"),
        ("domains: {a: {manager: m, parent: b}, b: {manager: n, parent: a}}", "a -> b -> a"),
        ("domains:\n  a: {manager: m}\n  b: {manager: n, backup: n, parent: a}", "is the manager"),
        ("domains:\n  a: {manager: m}\n  b: {manager: m, parent: a}", "is in domain 'a'"),
        ("workstations: {m: }\ndomains:\n  a: {manager: x}", "unknown workstation 'x'"),
        (
            f"domains:\n  {'a' * 60}: {{manager: m}}\n  {'b' * 60}: "
            f"{{manager: n, parent: {'a' * 60}}}",
            "join to 121 characters",
        ),
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_other_mistakes(text, fragment):
    assert_last_line_says(text, fragment)


@pytest.mark.parametrize(
    ("site", "zone", "window", "opening"),
    [
        ("new_day: 07:00", "null", "at: 22:00, until: 02:00", None),
        ("new_day: 07:00", "null", "at: 06:00, until: 08:00", "07:00"),
        ("timezone: UTC", "Asia/Tokyo", "at: 22:00, until: 02:00", None),
        ("timezone: UTC", "Asia/Tokyo", "at: 08:00, until: 10:00", "09:00"),
        ("timezone: UTC", "Europe/London", "at: 00:30, until: 02:00", "01:00"),  # in summer
        ("timezone: null", "Asia/Tokyo", "at: 22:00, until: 02:00", None),
    ],
)
def test_a_window_lies_within_the_production_day(site, zone, window, opening):
    stream = f"{{schedule: daily, timezone: {zone}, jobs: {{j: {{{window}}}}}}}"
    text = f"site: {{{site}}}\nstreams: {{s: {stream}}}"
    if opening:
        assert_last_line_says(text, f"a day that begins at {opening}")
    else:
        assert read_definitions({"site.yaml": text}).streams["s"].jobs["j"].until


def test_a_window_that_no_site_zone_could_open_is_refused_without_one():
    stream = "{schedule: daily, timezone: Asia/Tokyo, jobs: {j: {at: 02:00+1, until: 05:00}}}"
    assert_last_line_says(f"streams: {{s: {stream}}}", "whenever the day begins; give it +1")


def test_all_problems_are_reported_at_once():
    first = """\
streams:
  a:
    defaults: {timeout: 5}
    jobs:
      one: {after: b/*, "x\\ny\\e": 1}
      two: {priority: 200}
resources: {db: 1}
"""
    second = "streams:\n  b: {schedule: daily, jobs: {j: {after_any: a/one}}}\nresources:\n  db: 2"
    with pytest.raises(DefinitionsError) as caught:
        read_definitions({"a.yaml": first, "b.yaml": second})
    assert [line.split(";")[0] for line in str(caught.value).split("\n")] == [
        "a.yaml:2: a: `schedule` is missing",
        "a.yaml:3: timeout: 5 has no unit",
        "a.yaml:5: dependency cycle: a/one -> b/* -> b/j -> a/one",
        "a.yaml:5: unknown key 'x\\ny\\x1b'",
        "a.yaml:6: priority: 200 is out of range",
        "b.yaml:4: resources: 'db' is also defined at a.yaml:7",
    ]
    assert caught.value.exit_code == 2
    assert pickle.loads(pickle.dumps(caught.value)).problems == caught.value.problems


def test_names_from_a_broken_file_are_not_called_unknown():
    found = problems(JOB + "after: far/j\n        priority: x", far="streams:\n  far: 'open\n\n")
    assert [(problem.file, problem.line) for problem in found] == [("far", 2), ("site.yaml", 13)]


def test_a_no_break_space_is_named():
    (problem,) = problems("site:\n  services:\xa01\n  days_ahead: 2")
    assert (problem.line, "no-break space" in problem.message) == (2, True)


def test_a_long_cycle_is_found_and_shortened():
    jobs = "".join(f"      j{n}: {{after: j{(n + 1) % 5000}}}\n" for n in range(5000))
    (problem,) = problems(f"streams:\n  s:\n    schedule: daily\n    jobs:\n{jobs}")
    assert "s/j18 -> (4,980 more) -> s/j4999 -> s/j0" in problem.message


@SEEDED
@given(st.dictionaries(st.sampled_from("abcdef"), st.lists(st.sampled_from("abcdefg"), max_size=2)))
def test_cycles_agree_with_a_topological_sort(edges):
    cycles = list(find_cycles(edges))
    for cycle in cycles:
        assert all(b in edges[a] for a, b in zip(cycle, [*cycle[1:], cycle[0]], strict=True))
    found = {vertex for cycle in cycles for vertex in cycle}
    try:
        TopologicalSorter({a: b for a, b in edges.items() if a not in found}).prepare()
    except CycleError:
        pytest.fail(f"a cycle apart from {cycles} was missed")


def repeated(first, template):
    levels = (f"x-{n}: &a{n} " + template % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 12))
    return "\n".join([f"x-0: &a0 {first}", *levels])


@pytest.mark.parametrize(
    ("make", "fragment"),
    [
        (lambda: repeated("x", "[%s]"), "10,000,000 values"),
        (lambda: repeated("{a: b}", "{<<: [%s]}"), "10,000,000 values"),
        (lambda: f"x-a: &a {'a' * 10**6}\nx-b: [{'*a, ' * 1000}]", "10,000,000 values"),
        (
            lambda: (
                f"streams: {{s: {{defaults: {{run: [{'a, ' * 4000}]}}, "
                f"jobs: {{{', '.join(f'j{n}' for n in range(3000))}}}}}}}"
            ),
            "10,000,000 values",
        ),
        (
            lambda: (
                "streams: {s: {schedule: daily, starts: {every: 1s}, "
                f"jobs: {{{', '.join(f'j{n}' for n in range(120))}}}}}}}"
            ),
            "10,368,120 runs, and 10,000,000 is the most",
        ),
        (lambda: "x-a: &a [*a]", "needs a finished &a"),
        (lambda: "[" * 100, "nested more than 32 deep"),
        (lambda: "- " * 100_000, "nested more than 32 deep"),
        (lambda: "#" * (MAX_SIZE + 1), "larger than 64 MiB"),
    ],
)
def test_limits(make, fragment):
    (problem,) = problems(make())
    assert fragment in problem.message


WORDS = Path(__file__).with_name("every_key.yaml").read_text(encoding="utf-8").split(" ")
PLACES = [place for place, word in enumerate(WORDS) if word]
SLIPS = ["", "~", "[]", "{}", "[[]]", "[~]", "{a: {}}", "''", "*", "/", "-1", "<<:", "{{x}}", "é"]


@SEEDED
@given(st.dictionaries(st.sampled_from(PLACES), st.sampled_from(SLIPS + WORDS), max_size=2))
def test_any_slip_gives_problems_or_sound_definitions(slips):
    text = " ".join(slips.get(place, word) for place, word in enumerate(WORDS))
    with suppress(DefinitionsError):
        site = read_definitions({"site.yaml": text})
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(site), type=Definitions) == site
