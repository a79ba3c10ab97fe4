from pathlib import Path

import yaml

from daybreak.schema.definitions import Definitions
from daybreak.schema.differences import compare
from daybreak.schema.language import record_of
from daybreak.schema.reading import read_definitions
from daybreak.schema.views import Difference

EVERY_KEY = Path(__file__).with_name("every_key.yaml").read_text(encoding="utf-8")


def read(text):
    return read_definitions({"site.yaml": text})


def test_the_first_version_adds_everything():
    assert compare(None, read("streams: {s: {schedule: daily, jobs: {a: , b: }}}")) == [
        Difference("added", "domain root", ["manager: main"]),
        Difference("added", "workstation main", []),
        Difference("added", "stream s", ["2 jobs"]),
    ]


def test_spelling_and_order_make_no_difference():
    old = read("streams: {s: {schedule: {weekdays: mon}, jobs: {a: {timeout: 60s}, b: {env: {}}}}}")
    new = read("streams: {s: {schedule: [{weekdays: [Monday]}], jobs: {b: , a: {timeout: 1m}}}}")
    assert compare(old, new) == []


def test_changes_are_shown_as_users_write_them():
    old = read("""
        resources: {db: 4, tape: 1}
        streams:
          gone: {schedule: manual, jobs: {j: }}
          s:
            schedule: manual
            jobs:
              same: {run: x}
              old:
              load: {run: ./load a, at: 2:00, env: {A: 1, B: 2}}
    """)
    new = read(r"""
        site: {new_day: 07:00}
        resources: {db: 5}
        streams:
          s:
            schedule: {weekdays: [fri#-1], months: July}
            jobs:
              same: {run: x}
              new: {run: [echo, "a, b"], confirm: yes}
              load:
                run: "one\ntwo\e"
                at: 03:00+1
                after: [same, {job: new, state: ended}]
                timeout: 90m
                env: {A: 1, C: ""}
    """)
    assert compare(old, new) == [
        Difference("changed", "site", ["new_day: 00:00 -> 07:00"]),
        Difference("changed", "resource db", ["count: 4 -> 5"]),
        Difference("removed", "resource tape"),
        Difference(
            "changed", "stream s", ["schedule: manual -> [{weekdays: [fri#-1], months: [jul]}]"]
        ),
        Difference("added", "job s/new", ['run: [echo, "a, b"]', "confirm: true"]),
        Difference(
            "changed",
            "job s/load",
            [
                r'run: ./load a -> "one\ntwo\u001b"',
                "at: 02:00 -> 03:00+1",
                "after: [] -> [s/same, {job: s/new, state: ended}]",
                "timeout: (not set) -> 1h30m",
                "env.B: 2 -> (not set)",
                'env.C: (not set) -> ""',
            ],
        ),
        Difference("removed", "job s/old"),
        Difference("removed", "stream gone", ["1 job"]),
    ]


def test_every_written_value_reads_back_the_same():
    site = read(EVERY_KEY)
    assert read(yaml.safe_dump(record_of(Definitions).write(site))) == site
