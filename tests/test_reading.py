"""What valid definitions mean."""

import gc
import os
import subprocess
import sys
from datetime import date
from pathlib import Path

import msgspec
import pytest

from daybreak.schema.definitions import (
    After,
    Calendar,
    Condition,
    DayRule,
    Definitions,
    Do,
    Domain,
    Job,
    Late,
    Resource,
    Rule,
    Starts,
    TimeOfDay,
    Weekday,
    When,
    Workstation,
)
from daybreak.schema.errors import InvalidError
from daybreak.schema.reading import MAX_SIZE, DefinitionsError, collect, read_definitions

EVERY_KEY = Path(__file__).with_name("every_key.yaml")


def read(text):
    return read_definitions({"site.yaml": text})


def stream(keys):
    return read(f"streams: {{s: {{{keys}}}}}").streams["s"]


def job(keys):
    return stream(f"schedule: daily, jobs: {{j: {{{keys}}}, other: }}").jobs["j"]


def clock(hours, minutes=0, seconds=0, days=0):
    return TimeOfDay(hours * 3600 + minutes * 60 + seconds, days)


def test_every_key_is_read():
    site = read_definitions(collect(EVERY_KEY))
    eod = site.streams["eod"]
    assert site.site.new_day == clock(7)
    assert site.workstations["main"] == Workstation(domain="hq", slots=8)
    assert site.calendars["plant"] == Calendar(
        weekend=(4, 5), closed=(date(2027, 8, 2),), open=(date(2027, 12, 18),)
    )
    assert site.resources == {
        "lane": Resource(count=2),
        "db": Resource(count=4),
        "tape": Resource(count=1, workstation="lon3"),
    }
    assert eod.schedule[:2] == (
        DayRule(workdays="all", calendar="nyse"),
        DayRule(weekdays=(Weekday(1, 2), Weekday(4, -1)), months=(1, 7), shift="next"),
    )
    assert eod.jobs["load"] == Job(
        run=("./load", "--region", "emea"),
        pool="etl",
        after=(After(job="eod/extract"), After(job="eod/load", day="previous")),
        wait_for=(Condition(name="feed", day="any"),),
        locks={"ledger": "exclusive"},
        priority=80,
        timeout=5400,
        retries=2,
        retry_delay=0.5,
        ok_codes=(0, 4),
        late=Late(start=clock(19), end=clock(2, days=1), duration=1800),
        env={"LANG": "C.UTF-8"},
        rules=(
            Rule(
                when=When(output=r"WARN \d+"),
                do=(
                    Do(verb="set_ok"),
                    Do(verb="set", condition=Condition(name="warned")),
                    Do(verb="alert", text="Look at the load"),
                ),
            ),
            Rule(
                when=When(exit=(8,), state="failed"),
                do=(
                    Do(verb="rerun"),
                    Do(verb="clear", condition=Condition(name="feed", day="none")),
                    Do(verb="order", text="repair/fix"),
                ),
            ),
        ),
    )
    assert site.streams["repair"].schedule == ()
    assert site.streams["twice"].schedule == (DayRule(),)
    assert site.streams["twice"].starts == Starts(times=(clock(9, 30), clock(22, 30, 15)))
    assert site.streams["intraday"].starts == Starts(every=7200, first=clock(13), last=clock(17))


def test_definitions_survive_msgpack():
    site = read_definitions(collect(EVERY_KEY))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(site), type=Definitions) == site


@pytest.mark.parametrize(
    "text", ["no", "on", "010", "1.10", "22:30", "null", "~", "1e3", "0x1F", ""]
)
def test_text_stays_as_typed(text):
    assert job(f"env: {{A: {text} }}").env == {"A": text}
    assert stream(f"schedule: manual, jobs: , vars: {{NO: {text} }}").vars == {"NO": text}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("at: 9:30, until: 22:30", Job(at=clock(9, 30), until=clock(22, 30))),
        ("at: 02:00:30+1", Job(at=clock(2, 0, 30, days=1))),
        ("at: 22:00, until: 00:00+1", Job(at=clock(22), until=clock(0, days=1))),
        ("priority: 010", Job(priority=10)),
        ("priority: '7', confirm: Yes, overlap: off", Job(priority=7, confirm=True)),
        ("timeout: 1d2h, every: 1.5m, settle: 0", Job(timeout=93_600, every=90, settle=0)),
        ("timeout: 1h 30m", Job(timeout=5400)),
        ("run: true", Job(run="true")),
        ("run: !!str 010", Job(run="010")),
        ("run: [echo, '', null, 'a,b']", Job(run=("echo", "", "null", "a,b"))),
        ("run: \"docker ps -f '{{.ID}} {{end}}'\"", Job(run="docker ps -f '{{.ID}} {{end}}'")),
        ("run: null, at: ~, after: ", Job()),
        ("after: other, ok_codes: 4", Job(after=(After(job="s/other"),), ok_codes=(4,))),
        ("after: {job: s/*, day: previous}", Job(after=(After(job="s/*", day="previous"),))),
    ],
)
def test_job_values(keys, expected):
    assert job(keys) == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("weekdays: [Monday, MON, mon, Tues]", DayRule(weekdays=(*[Weekday(0)] * 3, Weekday(1)))),
        ("months: [January, SEPT, 12]", DayRule(months=(1, 9, 12))),
        ("workdays: -1, dates: 2027-3-1", DayRule(workdays=(-1,), dates=(date(2027, 3, 1),))),
        (
            "rrule: 'rrule:freq=daily;until=20271231T000000Z', from: 2027-01-01",
            DayRule(rrule="FREQ=DAILY;UNTIL=20271231", first=date(2027, 1, 1)),
        ),
    ],
)
def test_rule_values(keys, expected):
    assert stream(f"schedule: {{{keys}}}, jobs: ").schedule == (expected,)


def test_defaults():
    jobs = read("""
        workstations: {a: {pools: p}}
        streams:
          s:
            schedule: daily
            defaults:
              workstation: a
              every: 1h
              after: [first]
              at: 01:00
              env: {A: 1, B: 2}
              late: {duration: 1m}
              schedule: {weekdays: mon}
            jobs:
              first:
              second:
                pool: p
                cron: 0 * * * *
                at: null
                env: {B: 3}
                late: {end: 03:00}
                schedule: {days: 1}
    """).streams["s"].jobs  # fmt: skip
    assert jobs["first"] == Job(
        workstation="a",
        every=3600,
        at=clock(1),
        env={"A": "1", "B": "2"},
        late=Late(duration=60),
        schedule=(DayRule(weekdays=(Weekday(0),)),),
    )
    assert jobs["second"] == Job(
        pool="p",
        cron="0 * * * *",
        after=(After(job="s/first"),),
        env={"A": "1", "B": "3"},
        late=Late(duration=60, end=clock(3)),
        schedule=(DayRule(days=(1,)),),
    )


def test_a_default_link_to_the_previous_day_is_kept():
    jobs = stream("schedule: daily, defaults: {after: {job: j, day: previous}}, jobs: {j: }").jobs
    assert jobs["j"].after == (After(job="s/j", day="previous"),)


def test_anchors_are_read_anew_in_each_place():
    streams = read("""
        x-parts:
          - &patient {retries: 3, priority: 1}
          - &urgent {priority: 90, confirm: true}
        streams:
          a:
            schedule: daily
            defaults: {user: ann}
            jobs: &jobs
              one: {<<: [*patient, *urgent], confirm: false}
              two: {after: one}
          b: {schedule: daily, jobs: *jobs}
    """).streams
    assert streams["a"].jobs["one"] == Job(retries=3, priority=1, user="ann")
    assert streams["b"].jobs["two"] == Job(after=(After(job="b/one"),))


@pytest.mark.parametrize(
    ("text", "domains", "workstations"),
    [
        ("", {"root": Domain(manager="main")}, {"main": Workstation()}),
        ("# nothing\n---\nstreams:", {"root": Domain(manager="main")}, {"main": Workstation()}),
        (
            "workstations: {main: {slots: 8}}",
            {"root": Domain(manager="main")},
            {"main": Workstation(slots=8)},
        ),
        (
            "workstations: {db: }",
            {"root": Domain(manager="main")},
            {"main": Workstation(), "db": Workstation()},
        ),
        (
            "domains: {eu: {parent: hq, manager: b, backup: c}, hq: {manager: a}}",
            {"hq": Domain(manager="a"), "eu": Domain(parent="hq", manager="b", backup="c")},
            {n: Workstation(domain=d) for n, d in (("a", "hq"), ("b", "eu"), ("c", "eu"))},
        ),
    ],
)
def test_the_tree_is_supplied(text, domains, workstations):
    assert read(text) == Definitions(domains=domains, workstations=workstations)


def test_files_and_documents_merge_by_section():
    site = read_definitions(
        {
            "a.yaml": "site: {services: 1}\n"
            "streams: {a: {schedule: daily, jobs: {j: {after: b/j}}}}",
            "b.yaml": "site: {days_ahead: 5}\n---\nstreams: {b: {schedule: daily, jobs: {j: }}}",
            "empty.yaml": "",
        }
    )
    assert (site.site.services, site.site.days_ahead, list(site.streams)) == (1, 5, ["a", "b"])


def test_collect_finds_yaml_files_once(tmp_path):
    wanted = ["a.yaml", "b.YML", "sub/c.yml"]
    for name in [*wanted, ".d.yaml", ".git/e.yaml", "a.yaml~", "#a.yaml#", "~$a.yaml", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"# {name}")
    (tmp_path / "sub/circle").symlink_to(tmp_path)
    (tmp_path / "z.yaml").symlink_to("a.yaml")
    (tmp_path / ".#a.yaml").symlink_to("someone@host.123")
    os.mkfifo(tmp_path / "pipe.yaml")
    assert collect(tmp_path) == {str(tmp_path / name): f"# {name}" for name in wanted}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_saved_on_windows(tmp_path, encoding):
    text = EVERY_KEY.read_text(encoding="utf-8").replace(
        "./extract.sh", "|\n          ./extract.sh"
    )
    (tmp_path / "site.yaml").write_text("\ufeff" + text, encoding=encoding, newline="\r\n")
    assert read_definitions(collect(tmp_path)) == read(text)


def test_collect_refuses_what_it_cannot_read(tmp_path):
    with pytest.raises(InvalidError, match=r"holds no \.yaml"):
        collect(tmp_path)
    with pytest.raises(InvalidError, match=r"cannot read .*absent: No such file"):
        collect(tmp_path / "absent")
    file = tmp_path / "site.yaml"
    file.symlink_to("moved.yaml")
    with pytest.raises(InvalidError, match=r"cannot read .*site\.yaml"):
        collect(tmp_path)
    file.write_bytes("site:\n  description: Zürich".encode("latin-1"))
    with pytest.raises(DefinitionsError, match=r"site\.yaml:2: .*save the file as UTF-8"):
        collect(file)
    os.truncate(file, MAX_SIZE + 1)
    with pytest.raises(DefinitionsError, match="larger than 64 MiB"):
        collect(file)


def test_the_collector_is_left_as_it_was():
    with pytest.raises(DefinitionsError):
        read("[" * 100)
    assert gc.isenabled()


def test_a_simple_file_loads_no_heavy_library():
    script = (
        "import sys; from daybreak.schema.reading import read_definitions;"
        "read_definitions({'a': 'streams: {s: {schedule: daily, jobs: {j: {run: x}}}}'});"
        "print({'holidays', 'dateutil', 're2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
